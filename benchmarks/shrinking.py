"""What `programs(backend="numpy")` draws, and how far Hypothesis alone shrinks a bug that is planted in one op."""

from __future__ import annotations

import argparse
import random
import statistics
import time
from typing import Any
from unittest import mock

import numpy as np
from hypothesis import find, given, seed, settings

from fuzzgrad import GradientMismatch, check_program
from fuzzgrad.autodiff.rules import RULES
from fuzzgrad.program.graph import Program
from fuzzgrad.strategies import programs

PLANTED = ("cumsum", "tanh", "multiply", "matmul", "sum", "softmax", "exp", "transpose")


def draws(number: int) -> None:
    found: list[tuple[int, bool]] = []

    @seed(number)
    @settings(max_examples=500, deadline=None, database=None)
    @given(programs(backend="numpy"))
    def collect(program: Program) -> None:
        found.append((program.op_count, check_program(program).verdict == "pass"))

    collect()
    lengths, passes = zip(*found, strict=True)
    print(f"{len(found)} draws of {statistics.mean(lengths):.1f} ops on average; {statistics.mean(passes):.1%} pass")


def fails(program: Program) -> bool:
    try:
        check_program(program)
    except GradientMismatch:
        return True
    return False


def shrunk(op: str, number: int) -> None:
    rule, start = RULES[op], time.process_time()

    def flipped(*arguments: Any, **attrs: Any) -> list[Any]:
        return [None if g is None else -g for g in rule(*arguments, **attrs)]

    with mock.patch.dict(RULES, {op: flipped}):
        options = settings(max_examples=5000, deadline=None, database=None)
        program = find(programs(backend="numpy"), fails, settings=options, random=random.Random(number))
    elements = sum(np.size(leaf.value) for leaf in program.leaves.values())
    print(f"{op:10} {len(program.nodes)} op, {elements} elements, in {time.process_time() - start:.0f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    number = parser.parse_args().seed
    draws(number)
    for k, name in enumerate(PLANTED):
        shrunk(name, 100 * number + k)
