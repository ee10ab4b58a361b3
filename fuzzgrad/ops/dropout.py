"""Dropout, made repeatable."""

from __future__ import annotations

import numpy as np

from fuzzgrad.ops.arrays import Array, same_shape
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import op

# For these rates p, both 1 - p and 1 / (1 - p) are exact in any dtype.
_RATES = (0.5, 0.75, 0.0)


def _masked(d: Draw) -> Call:
    x = d.array()
    return call(x, d.constant(d.mask(x.shape)), p=d.choice(*_RATES))


@op(_masked)
def dropout(x: Array, mask: Array, *, p: float) -> Array:
    """The elements that the mask keeps are scaled, as if a share `p` had been dropped."""
    same_shape(x, mask)
    return np.where(mask, x / (1 - p), 0)


@op(lambda d: call(d.array(), p=d.choice(*_RATES), key=d.integer(0, 99)), elementwise=True)
def keyed_dropout(x: Array, *, p: float, key: int) -> Array:
    """The framework's own random dropout under a fixed key, whose mask the reference cannot know.

    So a table undoes it: what is kept is scaled back, and what is dropped is taken from `x`. The gradient is that of
    the identity only if the backward pass has the forward pass's mask and scale.
    """
    if not 0 <= p < 1 or key < 0:
        raise ValueError("p must be from 0 to below 1, and the key not negative")
    return x
