"""Ops that repeat elements: broadcasting, tiling, padding and overlapping windows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuzzgrad.ops.arrays import Array, Ints, along, copied
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import op


def _broadcast_to(d: Draw) -> Call:
    x = d.array(0, 4)
    outer = (d.side(),) if d.chance(0.4) else ()
    return call(x, shape=(*outer, *(d.side() if n == 1 else n for n in x.shape)))


@op(_broadcast_to)
def broadcast_to(x: Array, *, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(x, shape)


@op(lambda d: call(d.array(0, 0), shape=d.shape(0, 3)))
def full(fill_value: Array, *, shape: tuple[int, ...]) -> Array:
    return np.full(shape, fill_value)


def _tile(d: Draw) -> Call:
    x = d.array(0, 4)
    reps = tuple(d.choice(1, 1, 2, 2, 3) for _ in range(d.integer(1, x.ndim + 1)))
    return call(x, reps=reps if d.chance(0.7) else reps[0])


@op(_tile)
def tile(x: Array, *, reps: Ints) -> Array:
    return copied(np.tile, x, reps)


def _repeat(d: Draw) -> Call:
    x = d.array()
    axis = d.axis(x.ndim) if x.ndim and d.chance(0.75) else None
    count = x.size if axis is None else x.shape[axis]
    each = tuple(d.integer(0, 2) for _ in range(count)) if count < 7 and d.chance(0.25) else d.integer(1, 3)
    return call(x, repeats=each, axis=axis)


@op(_repeat)
def repeat(x: Array, *, repeats: Ints, axis: int | None = None) -> Array:
    return x.repeat(repeats, axis)


def _pad(d: Draw) -> Call:
    x = d.array(1, 4)
    mode = d.choice("constant", "constant", "edge", "reflect", "symmetric", "wrap")
    last = d.integer(1, x.ndim)
    widths = tuple((d.integer(0, 2), d.integer(0, 2)) if k >= x.ndim - last else (0, 0) for k in range(x.ndim))
    fill = d.choice(0.0, 1.5) if mode == "constant" else 0.0
    return call(x, pad_width=widths if d.chance(0.8) else 1, mode=mode, constant_values=fill)


@op(_pad)
def pad(x: Array, *, pad_width: Any, mode: Any = "constant", constant_values: float = 0.0) -> Array:
    return copied(np.pad, x, pad_width, mode, fill=constant_values)


def _windows(d: Draw) -> Call:
    x = d.array(1, 4)
    axis = d.axis(x.ndim)
    return call(
        x, window=d.integer(1, min(4, x.shape[axis])), axis=axis, step=d.integer(1, math.isqrt(x.shape[axis]) + 1)
    )


@op(_windows)
def sliding_window_view(x: Array, *, window: int, axis: int, step: int = 1) -> Array:
    """Every `step`th window along `axis`; a window's elements lie on a new last axis."""
    if not 0 < window <= x.shape[axis]:
        raise ValueError("the window does not fit the axis")
    starts = x[along(axis, x.ndim, slice(0, x.shape[axis] - window + 1, step))]
    return as_strided(starts, (*starts.shape, window), (*starts.strides, x.strides[axis]), writeable=False)
