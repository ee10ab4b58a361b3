"""Tell a backward pass that is an adaptive solver, as an adjoint is, from one that is a formula.

A formula gives twice the gradient for twice the cotangents, to the last bit. A solver takes other steps.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from fuzzgrad.arrays.values import flatten, norm
from fuzzgrad.judge.contracts import real_gradients
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Subject
from fuzzgrad.program.dtypes import epsilon, widen

# Whatever a solver's tolerance, an error beyond this share is a failure. A rule that clips its cotangents departs from
# a formula by more than this.
MOST = 0.01
# A power of two, so that the scaled cotangents round alike.
_SCALE = 16
# A smaller departure may come from this many roundings.
_ROUNDINGS = 12
# The slope of a solver's forward pass is far rougher than its values. In torchdiffeq's dopri5, the gap between that
# slope and the adjoint is well under this many times the square root of the departure.
_ROUGHER = 30


def tolerance(subject: Subject, case: Case) -> float:
    """The share by which the gradient may be off because of a solver, or 0 if there is none."""
    if wide := subject.in_float64():
        with contextlib.suppress(Exception):
            return _tolerance(wide, case.in_float64())
    with contextlib.suppress(Exception):
        return _tolerance(subject, case)
    return 0.0


def _tolerance(subject: Subject, case: Case) -> float:
    def gradient(factor: float) -> np.ndarray:
        scaled = {name: np.asarray(widen(w) * factor).astype(w.dtype) for name, w in case.cotangents.items()}
        return flatten(real_gradients(subject, case, subject.observe(replace(case, cotangents=scaled)).gradients))

    small, plain, again, large = map(gradient, (1 / _SCALE, 1, 1, _SCALE))
    # A constant that a wrong rule adds cancels here too.
    departure = norm(large - (_SCALE + 1) * plain + _SCALE * small) / _SCALE / norm(plain)
    rounding = max(epsilon(case.arrays[i].dtype) for i in case.live) + norm(again - plain) / norm(plain)
    return min(MOST, _ROUGHER * math.sqrt(departure)) if _ROUNDINGS * rounding < departure < MOST else 0.0
