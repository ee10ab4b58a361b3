"""What is kept with a failing program: the rules that it uses, and its whole numeric gradient.

That comes from a method apart from the oracle's: `scipy.differentiate`.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable

import numpy as np

from fuzzgrad.arrays.values import as_real
from fuzzgrad.backends.base import Backend
from fuzzgrad.corpus.finding import Evidence
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.judge.outcome import FATAL, Outcome
from fuzzgrad.judge.point import Point
from fuzzgrad.judge.trial import Trial, quietly
from fuzzgrad.ops.reference import evaluate, step_dtypes
from fuzzgrad.program.dtypes import EPS, is_complex, widen
from fuzzgrad.program.graph import Program

_MOST_ELEMENTS = 2000
# Well inside the distance that generation keeps from kinks.
_STEP = 1e-4
# The error of a difference at that step: so many roundings of the function over the step, and this share of the slope.
_ROUNDINGS, _TRUNCATION = 16, 1e-9


def gather(checker: ProgramChecker, program: Program, outcome: Outcome) -> tuple[Evidence, ...]:
    """The evidence for each variable. A program that kills its process is not run."""
    reference, fatal = ProgramReference(program, np.random.default_rng(0)), outcome.kind in FATAL
    trial = checker.begin(reference, outcome.mode)
    analytic: list[np.ndarray | None] = [None] * len(reference.inputs)
    numeric = list(analytic)
    with quietly():
        if not fatal:
            with contextlib.suppress(Exception):  # That may be the finding.
                pairs = zip(reference.case.arrays, trial.observation.gradients, strict=False)
                analytic = [_parts(np.zeros(x.shape) if g is None else widen(g), x) for x, g in pairs]
        # At second order it is the back end's own gradient that is differenced.
        if sum(x.size for x in reference.inputs) <= _MOST_ELEMENTS and (trial.reference or not fatal):
            point = trial.reference or _in_float64(trial)
            numeric = [_differences(point, k) for k in range(len(reference.inputs))]
    return tuple(Evidence(a, n) for a, n in zip(analytic, numeric, strict=True))


def _in_float64(trial: Trial) -> Point:
    wide = trial.subject.in_float64()
    return Point(wide, trial.case.in_float64()) if wide else trial.own


def _parts(gradient: np.ndarray, x: np.ndarray) -> np.ndarray:
    return as_real(np.asarray(gradient + 0j)) if is_complex(x) else gradient.real


def error_bar(program: Program) -> Callable[[float], float]:
    """From an element of a numeric gradient that `gather` gave, to about how far it may be off."""
    values, pairs = evaluate(program.steps), zip(program.outputs, program.cotangents, strict=True)
    size = max(1.0, sum(float(np.abs(values[i] * widen(w.value)).sum()) for i, w in pairs))
    return lambda slope: _ROUNDINGS * EPS["float64"] * size / _STEP + _TRUNCATION * abs(slope)


def rules(backend: Backend, program: Program) -> tuple[str, ...]:
    """The rules of a one-op program, if the driver can tell; else the functions that its table entry calls."""
    if traced := getattr(backend.module, "rules_used", None):
        arrays = [[leaf.array() for leaf in group.values()] for group in (program.variables, program.constants)]
        with quietly():
            return tuple(sorted(traced(backend.function(program), *arrays)))
    (node,), values = program.nodes.values(), evaluate(program.steps)
    operands = [[each[a] for a in node.args] for each in (values, step_dtypes(program.steps, values))]
    source = "\n".join(backend.spell(node, [f"v{a}" for a in node.args], *operands))
    # A function that takes the name of an op first, as the built-in tape's does, is another rule for each name.
    return tuple(sorted({" ".join(call).strip() for call in re.findall(r"(\w+)\((?:'(\w+)')?", source)}))


def _differences(point: Point, k: int) -> np.ndarray:
    from scipy.differentiate import derivative

    def moved(step: float, position: int) -> float:
        x = point.inputs[k].copy()
        x.flat[int(position)] += step
        return float(point.weights @ (point.with_input(k, x) - point.value))

    if not (x := point.inputs[k]).size:
        return np.zeros(x.shape)
    options = {"initial_step": _STEP, "order": 4, "maxiter": 1, "args": (np.arange(x.size),)}
    return derivative(np.vectorize(moved, otypes=[float]), np.zeros(x.size), **options).df.reshape(x.shape)
