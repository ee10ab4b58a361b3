"""Time `fuzzgrad.check` beside `torch.autograd.gradcheck`, and check a transformer block as it comes.

    python benchmarks/functions.py

Times are CPU seconds on one thread. Exits with 1 if `check` is not 100 times as fast on every function.
"""

from __future__ import annotations

import functools
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch.nn import functional

import fuzzgrad

FUNCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
    "softmax": lambda x: functional.softmax(x, -1),
    "gelu": functional.gelu,
}


def seconds(run: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return statistics.median(times)


def main() -> int:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    x = torch.randn(16, 256, dtype=torch.float64, requires_grad=True)
    ratios = []
    for name, function in FUNCTIONS.items():
        # Both import modules on their first call.
        small = x[:1, :4].detach().requires_grad_()
        torch.autograd.gradcheck(function, small)
        fuzzgrad.check(function, small)
        theirs = seconds(functools.partial(torch.autograd.gradcheck, function, x), 1)
        fast = seconds(functools.partial(torch.autograd.gradcheck, function, x, fast_mode=True), 9)
        ours = seconds(functools.partial(fuzzgrad.check, function, x), 9)
        ratios.append(theirs / ours)
        print(
            f"{name:11} gradcheck {theirs:.2f} s (fast_mode {1000 * fast:.1f} ms)   check {1000 * ours:.1f} ms"
            f"   {ratios[-1]:.0f} times as fast"
        )
    block = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    start = time.process_time()
    report = fuzzgrad.check(block, torch.randn(2, 8, 32))
    print(f"{report}\n{len(report.resolutions)} inputs in {time.process_time() - start:.2f} s")
    return int(min(ratios) < 100)


if __name__ == "__main__":
    sys.exit(main())
