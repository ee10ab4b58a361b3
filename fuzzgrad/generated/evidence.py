"""The whole numeric gradient of a failing program, by a method apart from the oracle's: `scipy.differentiate`."""

from __future__ import annotations

import contextlib

import numpy as np

from fuzzgrad.corpus.finding import Evidence
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.judge.outcome import FATAL, Outcome
from fuzzgrad.judge.point import Point
from fuzzgrad.judge.trial import quietly
from fuzzgrad.program.dtypes import widen
from fuzzgrad.program.graph import Program

_MOST_ELEMENTS = 2000
# Well inside the distance that generation keeps from kinks.
_STEP = 1e-4


def gather(checker: ProgramChecker, program: Program, outcome: Outcome) -> tuple[Evidence, ...]:
    """The evidence for each variable. A program that kills its process is not run."""
    reference, fatal = ProgramReference(program, np.random.default_rng(0)), outcome.kind in FATAL
    trial = checker.begin(reference, outcome.mode)
    analytic: list[np.ndarray | None] = [None] * len(reference.inputs)
    numeric = list(analytic)
    with quietly():
        if not fatal:
            with contextlib.suppress(Exception):  # That may be the finding.
                pairs = zip(reference.inputs, trial.observation.gradients, strict=True)
                analytic = [np.zeros(x.shape) if g is None else widen(g) for x, g in pairs]
        # At second order it is the back end's own gradient that is differenced.
        if sum(x.size for x in reference.inputs) <= _MOST_ELEMENTS and (trial.reference or not fatal):
            numeric = [_differences(trial.point, k) for k in range(len(reference.inputs))]
    return tuple(Evidence(a, n) for a, n in zip(analytic, numeric, strict=True))


def _differences(point: Point, k: int) -> np.ndarray:
    from scipy.differentiate import derivative

    def moved(step: float, position: int) -> float:
        x = point.inputs[k].copy()
        x.flat[int(position)] += step
        return float(point.weights @ (point([*point.inputs[:k], x, *point.inputs[k + 1 :]]) - point.value))

    x = point.inputs[k]
    options = {"initial_step": _STEP, "order": 4, "maxiter": 1, "args": (np.arange(x.size),)}
    return derivative(np.vectorize(moved, otypes=[float]), np.zeros(x.size), **options).df.reshape(x.shape)
