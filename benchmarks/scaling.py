"""Calls of the function and processor time for a pass, from 10 to a million elements, beside torch's `gradcheck`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

import fuzzgrad

SIZES = [10**power for power in range(1, 7)]
# Plain `gradcheck` takes two calls for each element, which beyond this would take minutes and then hours.
MOST_FOR_GRADCHECK = 10**4
ROUNDS = 5
CHECKERS: dict[str, Callable[..., object]] = {
    "check": fuzzgrad.check,
    "gradcheck": torch.autograd.gradcheck,
    "fast_mode": partial(torch.autograd.gradcheck, fast_mode=True),
}


def cost(checker: Callable[..., object], size: int) -> tuple[int, float]:
    x, calls = torch.randn(size, dtype=torch.float64, requires_grad=True), 0

    def function(x: torch.Tensor) -> torch.Tensor:
        nonlocal calls
        calls += 1
        return torch.sin(x).sum()

    start = time.process_time()
    checker(function, x)
    return calls, time.process_time() - start


if __name__ == "__main__":
    torch.manual_seed(0)
    for checker in CHECKERS.values():
        cost(checker, 3)  # Each imports modules on its first call.
    print(f"{'elements':>9}", *(f"{name:>26}" for name in CHECKERS))
    for size in SIZES:
        names = [name for name in CHECKERS if name != "gradcheck" or size <= MOST_FOR_GRADCHECK]
        # The checkers take turns, so that a change of load hits all.
        rounds = [{name: cost(CHECKERS[name], size) for name in names} for _ in range(ROUNDS)]
        middle = {name: statistics.median_low(each[name] for each in rounds) for name in names}
        cells = {name: f"{calls:,} calls, {1000 * seconds:,.1f} ms" for name, (calls, seconds) in middle.items()}
        print(f"{size:9,}", *(f"{cells.get(name, 'not run'):>26}" for name in CHECKERS))
    print(
        f"check takes {middle['check'][1] / middle['fast_mode'][1]:.1f} times as long as fast_mode at the largest size"
    )
