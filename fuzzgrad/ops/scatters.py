"""torch's `*_scatter` family: a copy of an array, with values written over one part of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, along, has_repeats, numbered, same_shape
from fuzzgrad.ops.domains import Shape
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import op


def _scattered(x: Array, values: Array, positions: Array) -> Array:
    same_shape(np.asarray(positions), values)
    out = x.flatten()
    out[positions] = values
    return out.reshape(x.shape)


def _slice(d: Draw) -> Call:
    x = d.array(1, 4)
    n = x.shape[axis := d.axis(x.ndim)]
    first = d.integer(0, n - 1)
    start, end, step = (
        d.choice(None, d.signed(first, n)),
        d.choice(None, d.integer(first + 1, n + 1)),
        d.choice(1, 1, 2),
    )
    target = np.empty(x.shape)[along(axis, x.ndim, slice(start, end, step))].shape
    return call(x, d.shaped(*target), axis=axis, start=start, end=end, step=step)


@op(_slice)
def slice_scatter(
    x: Array, values: Array, *, axis: int, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    return _scattered(x, values, numbered(x.shape)[along(axis, x.ndim, slice(start, end, step))])


def _select(d: Draw) -> Call:
    x = d.array(1, 4)
    axis = d.axis(x.ndim)
    return call(x, d.shaped(*np.delete(x.shape, axis).tolist()), axis=axis, index=d.axis(x.shape[axis]))


@op(_select)
def select_scatter(x: Array, values: Array, *, axis: int, index: int) -> Array:
    return _scattered(x, values, numbered(x.shape)[along(axis, x.ndim, index)])


def _diagonal(d: Draw) -> Call:
    x = d.array(2, 4)
    axis1, axis2 = d.choice((0, 1), d.distinct_axes(x.ndim, 2), d.distinct_axes(x.ndim, 2))
    offset = d.integer(max(-2, 1 - x.shape[axis1]), min(2, x.shape[axis2] - 1))
    return call(
        x, d.shaped(*np.empty(x.shape).diagonal(offset, axis1, axis2).shape), offset=offset, axis1=axis1, axis2=axis2
    )


@op(_diagonal)
def diagonal_scatter(x: Array, values: Array, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return _scattered(x, values, numbered(x.shape).diagonal(offset, axis1, axis2))


def _masked(d: Draw) -> Call:
    x = d.array(0, 4)
    mask = d.mask(d.narrower(x.shape))
    needed = int(np.broadcast_to(mask, x.shape).sum())
    return call(x, d.constant(mask), d.shaped(*d.reshaped(max(1, needed + d.choice(0, 0, 1, 3)))))


@op(_masked)
def masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    """The first elements of the source, in order, go where the mask is true."""
    positions = numbered(x.shape)[np.broadcast_to(mask, x.shape).astype(bool, casting="no")]
    return _scattered(x, source.ravel()[: positions.size], positions)


def _strided_positions(size: Shape, stride: Shape, offset: int) -> Array:
    return offset + np.tensordot(stride, np.indices(size), 1)


def _strided(d: Draw) -> Call:
    x = d.array(1, 3)
    room = x.size - (offset := d.integer(0, x.size // 3))
    step = d.integer(1, min(2, room))
    size, stride = [d.integer(1, min(3, (room - 1) // step + 1))], [step]
    span = (size[0] - 1) * step + 1
    if d.chance():
        gap = span + d.integer(0, 1)
        size, stride = [d.integer(1, min(3, (room - span) // gap + 1)), *size], [gap, step]
    order = d.shuffled(range(len(size)))
    sides, steps = (tuple(each[k] for k in order) for each in (size, stride))
    return call(x, d.shaped(*sides), stride=steps, offset=offset)


@op(_strided)
def as_strided_scatter(x: Array, values: Array, *, stride: Any, offset: int = 0) -> Array:
    """The strides count the elements of `x` in C order, and name none twice."""
    if min(*stride, offset) < 0 or has_repeats(positions := _strided_positions(values.shape, stride, offset)):
        raise ValueError("the strides must lead forward, and to no element twice")
    return _scattered(x, values, positions)
