"""Ops that keep every element once, and change the axes or the order along them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, Ints, copied, moved
from fuzzgrad.ops.draw import Call, Draw, Slot, call, one_array
from fuzzgrad.ops.registry import op


def _reshape(d: Draw) -> Call:
    x = d.array()
    shape = list(d.reshaped(x.size))
    if shape and d.chance(0.4):
        shape[d.integer(0, len(shape) - 1)] = -1
    return call(x, shape=tuple(shape), order=_order(d))


def _order(d: Draw) -> str:
    return "F" if d.chance(0.2) else "C"


@op(_reshape)
def reshape(x: Array, *, shape: tuple[int, ...], order: Any = "C") -> Array:
    return x.reshape(shape, order=order)


def _reshape_like(d: Draw) -> Call:
    x = d.array()
    return call(x, d.shaped(*d.reshaped(x.size)))


@op(_reshape_like)
def reshape_like(x: Array, like: Array) -> Array:
    return x.reshape(like.shape)


@op(lambda d: call(d.array(), order=_order(d)))
def ravel(x: Array, *, order: Any = "C") -> Array:
    return np.ravel(x, order=order)


@op(one_array(1))
def batch_flatten(x: Array) -> Array:
    return x.reshape(x.shape[0], -1)


def _squeeze(d: Draw) -> Call:
    x = d.reuse(lambda shape: 1 in shape) or Slot(tuple(1 if d.chance() else n for n in d.shape(1)))
    ones = [d.signed(k, x.ndim) for k in d.shuffled(range(x.ndim)) if x.shape[k] == 1]
    if not ones or d.chance(0.2):
        return call(x)
    return call(x, axis=ones[0] if d.chance(0.3) else tuple(ones[: d.integer(1, len(ones) + 1)]))


@op(_squeeze)
def squeeze(x: Array, *, axis: Ints | None = None) -> Array:
    return np.squeeze(x, axis=axis)


def _expand_dims(d: Draw) -> Call:
    x = d.array(0, 3)
    return call(x, axis=d.axis(x.ndim + 1) if d.chance(0.7) else d.distinct_axes(x.ndim + 2, 2))


@op(_expand_dims)
def expand_dims(x: Array, *, axis: Ints) -> Array:
    return np.expand_dims(x, axis)


op(one_array(0, 2), "atleast_1d")(lambda x: np.atleast_1d(x))
op(one_array(0, 3), "atleast_2d")(lambda x: np.atleast_2d(x))
op(one_array(0, 4), "atleast_3d")(lambda x: np.atleast_3d(x))


def _transpose(d: Draw) -> Call:
    x = d.array()
    return call(x, axes=d.distinct_axes(x.ndim, x.ndim) if x.ndim and d.chance(0.8) else None)


@op(_transpose)
def transpose(x: Array, *, axes: tuple[int, ...] | None = None) -> Array:
    return x.transpose(axes)


def _swapaxes(d: Draw) -> Call:
    x = d.array(1)
    return call(x, axis1=d.axis(x.ndim), axis2=d.axis(x.ndim))


@op(_swapaxes)
def swapaxes(x: Array, *, axis1: int, axis2: int) -> Array:
    return x.swapaxes(axis1, axis2)


def _moveaxis(d: Draw) -> Call:
    x = d.array(1)
    if d.chance(0.6):
        return call(x, source=d.axis(x.ndim), destination=d.axis(x.ndim))
    count = d.integer(1, x.ndim)
    return call(x, source=d.distinct_axes(x.ndim, count), destination=d.distinct_axes(x.ndim, count))


@op(_moveaxis)
def moveaxis(x: Array, *, source: Ints, destination: Ints) -> Array:
    return moved(x, source, destination)


def _rollaxis(d: Draw) -> Call:
    x = d.array(1)
    return call(x, axis=d.axis(x.ndim), start=d.integer(-x.ndim if d.chance(0.3) else 0, x.ndim))


@op(_rollaxis)
def rollaxis(x: Array, *, axis: int, start: int = 0) -> Array:
    return np.rollaxis(x, axis, start)


def _flip(d: Draw) -> Call:
    x = d.array(1)
    return call(x, axis=d.axes(x.ndim))


@op(_flip)
def flip(x: Array, *, axis: Ints | None = None) -> Array:
    return np.flip(x, axis)


op(one_array(1), "flipud")(lambda x: np.flipud(x))
op(one_array(2), "fliplr")(lambda x: np.fliplr(x))


def _rot90(d: Draw) -> Call:
    x = d.array(2)
    return call(x, k=d.integer(-3, 4), axes=d.distinct_axes(x.ndim, 2) if d.chance() else (0, 1))


@op(_rot90)
def rot90(x: Array, *, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    return np.rot90(x, k, axes)


def _roll(d: Draw) -> Call:
    x = d.array(1)
    axis = d.axes(x.ndim)
    return call(
        x, shift=tuple(d.integer(-4, 7) for _ in axis) if isinstance(axis, tuple) else d.integer(-4, 7), axis=axis
    )


@op(_roll)
def roll(x: Array, *, shift: Ints, axis: Ints | None = None) -> Array:
    return copied(np.roll, x, shift, axis)
