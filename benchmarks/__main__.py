"""Run every benchmark, or the named ones, each in a process of its own: python benchmarks [NAME ...]"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

NAMES = (
    "verdicts",
    "shrinking",
    "throughput",
    "release",
    "planted",
    "scaling",
    "growth",
    "checker",
    "functions",
    "opinfo",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    names = parser.parse_args().names or NAMES
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"unknown benchmark {unknown[0]!r}; choose from {', '.join(NAMES)}")
    # With several threads, processor time would count their waiting.
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    failed = []
    for name in names:
        print(f"\n== {name}", flush=True)
        if subprocess.call([sys.executable, str(Path(__file__).with_name(f"{name}.py"))], env=environment):
            failed.append(name)
    if failed:
        print(f"\nfailed: {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
