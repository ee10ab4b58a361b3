"""What the whole judge reports, when the built-in back end's gradient of one input comes in spoiled."""

from __future__ import annotations

import argparse
import random
import statistics
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from fuzzgrad import GradientMismatch, check_program, noise
from fuzzgrad.arrays.values import as_real, from_real
from fuzzgrad.backends.fitting import expresses_with_repairs
from fuzzgrad.backends.numpy import BACKEND, driver
from fuzzgrad.ops.registry import default_ops
from fuzzgrad.program.dtypes import widen
from fuzzgrad.program.graph import Program
from fuzzgrad.strategies.builder import Space, build


def drawn(dtype: str, seed: int) -> Iterator[Program]:
    rng, ops = random.Random(f"{seed} {dtype}"), default_ops(BACKEND.spellings, dtype)
    space = Space(dtype, accept=partial(expresses_with_repairs, BACKEND, dtype))
    while True:
        program = build([(rng.choice(ops), rng.getrandbits(64)) for _ in range(rng.randint(1, 8))], space)
        # An empty gradient has no element to spoil.
        if program and all(np.size(leaf.value) for leaf in program.leaves.values()):
            yield program


def is_reported(program: Program, position: int, error: Any) -> bool:
    """As a failure, or as imprecise."""
    honest = driver.backward

    def backward(*arguments: Any) -> list[np.ndarray]:
        return [widen(g) + error if k == position else g for k, g in enumerate(honest(*arguments))]

    with mock.patch.object(driver, "backward", backward):
        try:
            return check_program(program).kind == "imprecise"
        except GradientMismatch:
            return True


def measure(dtype: str, count: int, seed: int) -> str:
    rng = np.random.default_rng(seed)
    resolutions, errors, nans = [], [], []
    for _, program in zip(range(count), drawn(dtype, seed), strict=False):
        report, position = check_program(program), int(rng.integers(len(program.variables)))
        x = list(program.variables.values())[position].value
        nans.append(is_reported(program, position, np.nan))
        if report.verdict == "pass":
            name, zeros = f"x{position}", np.zeros(as_real(x).shape)
            size = 3 * report.resolutions[name] * report.scales[name]
            error = noise.corrupt(zeros, size, noise.KINDS[rng.integers(2)], rng)
            errors.append(is_reported(program, position, from_real(error, widen(x).dtype)))
            resolutions.append(report.resolution)
    return (
        f"{dtype:10} {len(errors)} of {count} pass, at a median resolution of {statistics.median(resolutions):.2g};"
        f" reported: three times the resolution {np.mean(errors):.1%}, NaN {np.mean(nans):.1%}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=500, help="for each dtype")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in BACKEND.dtypes:
        print(measure(name, arguments.programs, arguments.seed), flush=True)
