"""The whole numeric gradient of a failing program, by a method apart from the oracle's: `scipy.differentiate`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from fuzzgrad.judge.finding import Evidence
from fuzzgrad.judge.outcome import FATAL, Outcome
from fuzzgrad.judge.point import Point, flatten
from fuzzgrad.judge.verdict import Judge, directions
from fuzzgrad.program.graph import Program

_MOST_ELEMENTS = 2000


def gather(judge: Judge, program: Program, outcome: Outcome) -> tuple[Evidence, ...]:
    """The evidence for each variable. A program that kills its process is not run."""
    point, fatal = Point(program), outcome.kind in FATAL
    analytic: list[np.ndarray | None] = [None] * len(point.inputs)
    numeric = list(analytic)
    with np.errstate(all="ignore"):
        if not fatal:
            with contextlib.suppress(Exception):  # That may be the finding.
                analytic = list(judge.run(program, outcome.mode).gradients)
        if sum(x.size for x in point.inputs) <= _MOST_ELEMENTS:
            if judge.backend.modes[outcome.mode].order == 1:
                numeric = list(_differences(point, point.weights, point.inputs))
            elif not fatal:
                own = lambda xs: flatten(judge.run(program, "eager", xs).gradients)  # noqa: E731
                numeric = list(_differences(own, flatten(directions(program)), point.inputs))
    return tuple(Evidence(a, n) for a, n in zip(analytic, numeric, strict=True))


def _differences(
    f: Callable[[list[np.ndarray]], np.ndarray], weights: np.ndarray, inputs: list[np.ndarray]
) -> list[np.ndarray]:
    from scipy.differentiate import derivative

    base = f(inputs)

    def moved(step: float, k: int, position: int) -> float:
        x = inputs[k].copy()
        x.flat[position] += step
        return float(weights @ (f([*inputs[:k], x, *inputs[k + 1 :]]) - base))

    def gradient(k: int, x: np.ndarray) -> np.ndarray:
        # The step is well inside the distance that generation keeps from kinks.
        options = {"initial_step": 1e-4, "order": 4, "maxiter": 1, "args": (np.arange(x.size),)}
        along = np.vectorize(lambda step, position: moved(step, k, int(position)), otypes=[float])
        return derivative(along, np.zeros(x.size), **options).df.reshape(x.shape)

    return [gradient(k, x) for k, x in enumerate(inputs)]
