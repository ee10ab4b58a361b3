"""Calls of the function and processor time for a pass, from 10 to a million elements, beside torch's `gradcheck`."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import torch

import fuzzgrad

SIZES = [10**power for power in range(1, 7)]
# Plain `gradcheck` takes two calls for each element, which beyond this would take minutes and then hours.
MOST_FOR_GRADCHECK = 10**4
CHECKERS: dict[str, Callable[..., object]] = {
    "check": fuzzgrad.check,
    "gradcheck": torch.autograd.gradcheck,
    "fast_mode": partial(torch.autograd.gradcheck, fast_mode=True),
}


def cost(checker: Callable[..., object], size: int) -> str:
    x, calls = torch.randn(size, dtype=torch.float64, requires_grad=True), 0

    def function(x: torch.Tensor) -> torch.Tensor:
        nonlocal calls
        calls += 1
        return torch.sin(x).sum()

    start = time.process_time()
    checker(function, x)
    return f"{calls:,} calls, {1000 * (time.process_time() - start):,.1f} ms"


if __name__ == "__main__":
    torch.manual_seed(0)
    for checker in CHECKERS.values():
        cost(checker, 3)  # Each imports modules on its first call.
    print(f"{'elements':>9}", *(f"{name:>26}" for name in CHECKERS))
    for size in SIZES:
        skipped = {"gradcheck"} if size > MOST_FOR_GRADCHECK else set()
        print(f"{size:9,}", *(f"{'not run' if name in skipped else cost(c, size):>26}" for name, c in CHECKERS.items()))
