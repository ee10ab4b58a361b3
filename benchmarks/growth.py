"""Time and memory to build and judge a program, at ten times the usual length and at ten times the usual size."""

from __future__ import annotations

import itertools
import random
import statistics
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.ops.reference import evaluate
from fuzzgrad.program.graph import Program
from fuzzgrad.strategies.builder import Instruction, Space, build

OPS = list(load_backend("numpy").spellings)
ROUNDS = 5


@dataclass(frozen=True)
class Case:
    instructions: list[Instruction]
    space: Space
    program: Program

    @property
    def elements(self) -> int:
        """In all its inputs and results."""
        return sum(map(np.size, evaluate(self.program.steps)))

    def work(self) -> None:
        program = build(self.instructions, self.space)
        assert program is not None
        ProgramChecker(Target("numpy"))(program)

    def seconds(self) -> float:
        start = time.process_time()
        self.work()
        return time.process_time() - start

    def peak(self) -> int:
        tracemalloc.start()
        self.work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


def cases(length: int, space: Space) -> Iterator[Case]:
    rng = random.Random(0)
    while True:
        instructions = [(rng.choice(OPS), rng.getrandbits(32)) for _ in range(length)]
        if program := build(instructions, space):
            yield Case(instructions, space, program)


def main() -> None:
    usual = list(itertools.islice(cases(5, Space()), 500))
    size = statistics.mean(case.elements for case in usual)
    # `max_size` is only a cap, so the programs that came out large are picked.
    large = (case for case in cases(5, Space(max_size=3000)) if 7 * size < case.elements < 16 * size)
    groups = {
        "usual": usual,
        "long": list(itertools.islice(cases(50, Space()), 100)),
        "large": list(itertools.islice(large, 100)),
    }
    seconds = dict.fromkeys(groups, 0.0)
    # The groups take turns, so that a change of load hits all.
    for turn, (name, group) in itertools.product(range(ROUNDS), groups.items()):
        seconds[name] += sum(case.seconds() for case in group[turn::ROUNDS])
    means = {
        name: np.array(
            [
                statistics.mean(case.program.op_count for case in group),
                statistics.mean(case.elements for case in group),
                1000 * seconds[name] / len(group),
                statistics.mean(case.peak() for case in group[:50]) / 1024,
            ]
        )
        for name, group in groups.items()
    }
    print(" " * 6, *(f"{title:>18}" for title in ("ops", "elements", "ms", "peak KiB")))
    for name, row in means.items():
        print(f"{name:6}", *(f"{x:10.1f} ({x / base:4.1f}x)" for x, base in zip(row, means["usual"], strict=True)))


if __name__ == "__main__":
    main()
