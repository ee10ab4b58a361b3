"""Ops that graph compilers give a gradient rule of their own, and that no other family holds."""

from __future__ import annotations

import numpy as np

from fuzzgrad.ops.arrays import Array
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import binary, op


def _gap(x: Array, y: Array) -> Array:
    """A tensor always ties with itself, so comparing the two has no jump."""
    return np.ones(np.shape(x)) if x is y else np.subtract(x, y)


for _name in ("less", "less_equal", "greater_equal", "equal", "not_equal"):
    binary(_name, getattr(np, _name), poles=_gap, flat=True)


def _exclusive(d: Draw) -> Call:
    x = d.array(1, min_side=2)
    return call(x, axis=d.axis(x.ndim) if d.chance(0.8) else None)


@op(_exclusive)
def exclusive_cumsum(x: Array, *, axis: int | None = None) -> Array:
    """The sum of the elements before each position, so the first is zero."""
    return x.cumsum(axis) - (x.ravel() if axis is None else x)
