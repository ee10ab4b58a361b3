"""Kill a run's workers at random, and see that it lasts and loses no finding: python tools/kill_run.py [SECONDS [SEED]]

The back end is the tests' plug-in, with bugs whose findings are known. Exits 1 if the run falls short.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
HAZARDS = "broadcast wrong abort rough"
BROADCASTING = ("add", "subtract", "multiply", "divide", "hypot")
EXPECTED = {("sin", "crash"), ("cos", "imprecise"), *((op, "wrong-gradient") for op in ("tanh", *BROADCASTING))}
PAUSE_SECONDS = (1.0, 5.0)


def kill_workers(run: subprocess.Popen[bytes], rng: random.Random) -> int:
    """Kill one every few seconds, whatever it is doing, until the run ends. Returns how many."""
    kills, parent = 0, psutil.Process(run.pid)
    while run.poll() is None:
        time.sleep(rng.uniform(*PAUSE_SECONDS))
        with contextlib.suppress(psutil.Error, IndexError):
            rng.choice([child for child in parent.children() if "spawn_main" in " ".join(child.cmdline())]).kill()
            kills += 1
    return kills


def main(seconds: int = 300, seed: int = 1) -> int:
    env = {**os.environ, "HAZARDS": HAZARDS, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests/hazard")])}
    flags = f"--backend hazard --workers 2 --time {seconds} --seed {seed} --json summary.json".split()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fuzzgrad", "run", *flags]
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL) as run:
            kills = kill_workers(run, random.Random(seed))
        summary = json.loads(Path(folder, "summary.json").read_text())
        found = {(f["op"], f["kind"]) for f in summary["findings"] if Path(folder, f["path"]).exists()}
    print(f"{kills} kills in {summary['seconds']:.0f} s; {summary['programs']} programs, {summary['passed']} passed")
    print(f"{len(found & EXPECTED)} of {len(EXPECTED)} findings; exit code {run.returncode}")
    faults = {
        "ended early": summary["seconds"] < seconds,
        "lost": sorted(EXPECTED - found),
        "false findings": sorted(found - EXPECTED),
        "problems": summary["problems"] + summary["errors"],
    }
    print(*(f"FAULT: {name}: {value}\n" for name, value in faults.items() if value), sep="", end="")
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
