"""Second derivatives from the catalogue, for where the framework's own gradient is too coarse to be differenced."""

from __future__ import annotations

import numpy as np

from fuzzgrad.arrays.values import as_real, from_real
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.generated.subject import directions
from fuzzgrad.ops.reference import evaluate
from fuzzgrad.oracle import Mismatch
from fuzzgrad.program.dtypes import widen

# The error of a mixed central difference is least near the fourth root of float64's rounding.
_STEP = 1e-4
# The claim must be this many times closer to the catalogue than to the differences of the framework's gradient.
_CLOSER = 10


def sides_with_claim(reference: ProgramReference, mismatch: Mismatch) -> bool:
    """Whether the catalogue gives this element of the Hessian-vector product as the framework does."""
    program, k = reference.program, reference.names.index(str(mismatch.input))
    along, xs = list(map(widen, directions(reference.source))), [reference.values[i] for i in reference.variables]
    unit = np.zeros(as_real(xs[k]).shape)
    unit[mismatch.index] = 1

    def loss(across: float, ahead: float) -> float:
        moved = [np.asarray(x + ahead * v) for x, v in zip(xs, along, strict=True)]
        moved[k] = np.asarray(moved[k] + across * from_real(unit, xs[k].dtype))
        values = evaluate(program.steps, dict(zip(reference.variables, moved, strict=True)))
        pairs = zip(program.outputs, program.cotangents, strict=True)
        return sum(np.vdot(widen(w.value), values[i]).real for i, w in pairs)

    mixed = sum(a * b * loss(a * _STEP, b * _STEP) for a in (1, -1) for b in (1, -1)) / (4 * _STEP**2)
    return _CLOSER * abs(mixed - mismatch.analytic) < abs(mismatch.numeric - mismatch.analytic)
