"""Time and memory of a verdict at ten times the usual program length, and at ten times the usual tensor size."""

from __future__ import annotations

import time
import tracemalloc

from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign.explore import Job, explore
from fuzzgrad.judge.outcome import Target
from fuzzgrad.strategies.profiles import Profile

CASES = {
    "5 ops": (Profile(min_ops=5, max_ops=5), 200),
    "50 ops": (Profile(min_ops=50, max_ops=50), 30),
    "5 ops, up to 3000 elements": (Profile(min_ops=5, max_ops=5, max_size=3000), 200),
}


def measure(profile: Profile, count: int) -> tuple[float, float]:
    """Processor milliseconds for each program, and the peak of allocated MiB."""

    def search(count: int) -> int:
        ops = tuple(load_backend("numpy").spellings)
        return explore(Job(Target("numpy"), "float64", ops, profile, 0, count, float("inf"))).tally.programs

    search(2)
    start, programs = time.process_time(), search(count)
    seconds = time.process_time() - start
    tracemalloc.start()
    search(count // 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1000 * seconds / programs, peak / 2**20


if __name__ == "__main__":
    results = {name: measure(*case) for name, case in CASES.items()}
    base_time, base_memory = results["5 ops"]
    for name, (ms, mib) in results.items():
        print(f"{name:28} {ms:7.1f} ms ({ms / base_time:4.1f}x)  {mib:6.1f} MiB ({mib / base_memory:4.1f}x)")
