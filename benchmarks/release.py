"""This checkout beside the first release: programs decided by one worker, and the time of `check` on a module.

Both run at the same time, so that they meet the same load. That takes two cores, and a clone with its history.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "91e1d74"
RUNS = {
    "jax": ["--backend", "jax"],
    "tinygrad": ["--backend", "tinygrad"],
    "tvm": ["--backend", "tvm"],
    "torch": ["--backend", "torch", "--mode", "eager,jvp,second_order,vmap"],
}
CHECK = """
import statistics, time, torch, fuzzgrad
times, resolutions = [], []
for seed in range({seed}, {seed} + 6):
    torch.manual_seed(seed)
    block, x = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), torch.randn(2, 8, 32)
    start = time.process_time()
    resolutions.append(fuzzgrad.check(block, x).resolution)
    times.append(time.process_time() - start)
print(statistics.median(times[1:]), statistics.median(resolutions))  # The first call imports modules.
"""


def python(tree: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)


def search(flags: list[str], seconds: float, seed: int, tree: Path) -> dict[str, Any]:
    """The summary of a run on a copy of the corpus that `tree` ships."""
    with tempfile.TemporaryDirectory() as folder:
        corpus = shutil.copytree(tree / "corpus", Path(folder, "corpus"), ignore=shutil.ignore_patterns(".coverage"))
        options = ["--time", seconds, "--seed", seed, "--workers", 1, "--corpus", corpus, "--json", f"{folder}/s.json"]
        done = python(tree, "-m", "fuzzgrad", "run", *flags, *options)
        if done.returncode not in (0, 1):
            sys.exit(f"the run in {tree} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return json.loads(Path(folder, "s.json").read_text())


def check(seed: int, tree: Path) -> list[float]:
    done = python(tree, "-c", CHECK.format(seed=seed))
    if done.returncode:
        sys.exit(f"check in {tree} failed:\n{done.stderr}")
    return list(map(float, done.stdout.split()))


def decided(summary: dict[str, Any]) -> int:
    return summary["passed"] + summary["failed"]


def row(summary: dict[str, Any]) -> str:
    peaks = [mib for _, mib in summary["memory"]]
    halves = max(peaks[: len(peaks) // 2]), max(peaks[len(peaks) // 2 :])
    return (
        f"{decided(summary):6,} decided, {summary.get('shortcut', 0):5,} by a shortcut, {summary['points']:6,} points,"
        f" {summary['mean_ops']:.1f} ops, resolution {summary['resolution']:.0e}, {halves[0]} then {halves[1]} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*RUNS, "check"])
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as both:
        subprocess.run(["git", "archive", "--output", f"{folder}/release.tar", RELEASE], cwd=ROOT, check=True)
        shutil.unpack_archive(f"{folder}/release.tar", folder)
        trees = Path(folder), ROOT
        for name in (name for name in RUNS if arguments.only in (None, name)):
            old, new = both.map(partial(search, RUNS[name], arguments.seconds, arguments.seed), trees)
            print(
                f"{name}: {decided(new) / decided(old):.1f} times\n  {RELEASE} {row(old)}\n  now     {row(new)}",
                flush=True,
            )
        if arguments.only in (None, "check"):
            (before, coarse), (now, fine) = both.map(partial(check, arguments.seed), trees)
            print(f"check on a float32 transformer block: {before / now:.1f} times as fast")
            print(f"  {RELEASE} {before:.2f} s, resolution {coarse:.0e}\n  now     {now:.2f} s, resolution {fine:.0e}")


if __name__ == "__main__":
    main()
