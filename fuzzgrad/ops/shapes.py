"""Ops that move, repeat, join or drop elements, as the attributes say."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuzzgrad.ops.arrays import Array, Ints, along, cached, copied, moved, tril, triu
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


def _others(d: Draw, x: Slot, axis: int | None = None) -> list[Slot]:
    """Operands to join with `x`, of its shape except along `axis`."""
    others = []
    for _ in range(d.choice(0, 1, 1, 1, 2, 3)):
        shape = tuple(d.side() if axis is not None and k == axis % x.ndim else n for k, n in enumerate(x.shape))
        others.append(x if d.chance(0.2) else d.shaped(*shape))
    return d.shuffled([x, *others])


def _concatenate(d: Draw) -> Call:
    x = d.array(1)
    axis = d.axis(x.ndim)
    return call(*_others(d, x, axis), axis=axis if d.chance(0.9) else None)


@op(_concatenate)
def concatenate(*arrays: Array, axis: int | None = 0) -> Array:
    return np.concatenate(arrays, axis)


def _stack(d: Draw) -> Call:
    x = d.array(0, 4)
    return call(*_others(d, x), axis=d.axis(x.ndim + 1))


@op(_stack)
def stack(*arrays: Array, axis: int = 0) -> Array:
    return np.stack(arrays, axis)


def _joining(name: str, join: Callable[..., Array], max_rank: int) -> None:
    op(lambda d: call(*_others(d, d.array(0, max_rank))), name)(lambda *arrays: join(arrays))


_joining("hstack", np.hstack, 4)
_joining("vstack", np.vstack, 4)
_joining("dstack", np.dstack, 4)
_joining("column_stack", np.column_stack, 2)


def _append(d: Draw) -> Call:
    x = d.array()
    return call(x, d.shaped(*x.shape), axis=d.axis(x.ndim)) if x.ndim and d.chance() else call(x, d.array(0, 2))


@op(_append)
def append(x: Array, values: Array, *, axis: int | None = None) -> Array:
    return np.append(x, values, axis)


def _cuts(d: Draw, n: int, even: bool) -> dict[str, Any]:
    """A count of sections or a tuple of positions, and which of the pieces is the result."""
    if n > 1 and d.chance(0.4):
        cuts = tuple(sorted(d.shuffled(range(1, n))[: d.integer(1, 2)]))
        return {"sections": cuts, "pick": d.integer(0, len(cuts))}
    count = d.choice(*(k for k in range(1, min(n, 4) + 1) if n % k == 0 or not even))
    return {"sections": count, "pick": d.integer(0, count - 1)}


def _split(even: bool) -> Callable[[Draw], Call]:
    def draw(d: Draw) -> Call:
        x = d.array(1)
        axis = d.axis(x.ndim)
        return call(x, axis=axis, **_cuts(d, x.shape[axis], even))

    return draw


@cached
def _piece(n: int, sections: Ints, pick: int, even: bool) -> slice:
    piece = (np.split if even else np.array_split)(np.arange(n), sections)[pick]
    return slice(piece[0], piece[-1] + 1) if piece.size else slice(0)


@op(_split(even=True))
def split(x: Array, *, sections: Ints, pick: int, axis: int = 0) -> Array:
    """Piece number `pick`, so that the other pieces get no cotangent."""
    return x[along(axis, x.ndim, _piece(x.shape[axis], sections, pick, True))]


@op(_split(even=False))
def array_split(x: Array, *, sections: Ints, pick: int, axis: int = 0) -> Array:
    return x[along(axis, x.ndim, _piece(x.shape[axis], sections, pick, False))]


def _splitting(name: str, min_rank: int, axis: int) -> None:
    def draw(d: Draw) -> Call:
        x = d.array(min_rank)
        return call(x, **_cuts(d, x.shape[min(axis, x.ndim - 1)], even=True))

    @op(draw, name)
    def forward(x: Array, *, sections: Ints, pick: int) -> Array:
        if x.ndim < min_rank:
            raise ValueError(f"{name} takes an input of rank {min_rank} or more")
        return split(x, sections=sections, pick=pick, axis=min(axis, x.ndim - 1))


_splitting("vsplit", 2, 0)
_splitting("hsplit", 1, 1)
_splitting("dsplit", 3, 2)


def _offset(min_rank: int, max_rank: int) -> Callable[[Draw], Call]:
    return lambda d: call(d.array(min_rank, max_rank), k=d.choice(0, 0, 1, -1, 2, -2))


@op(_offset(1, 5))
def tril_(x: Array, *, k: int = 0) -> Array:
    return tril(x, k)


@op(_offset(1, 5))
def triu_(x: Array, *, k: int = 0) -> Array:
    return triu(x, k)


@op(_offset(1, 2))
def diag(x: Array, *, k: int = 0) -> Array:
    return np.diag(x, k)


@op(_offset(1, 3))
def diagflat(x: Array, *, k: int = 0) -> Array:
    return copied(np.diagflat, x, k)


def _diagonal(d: Draw) -> Call:
    x = d.array(2)
    axis1, axis2 = d.choice((0, 1), (-1, -2), d.distinct_axes(x.ndim, 2), d.distinct_axes(x.ndim, 2))
    return call(x, offset=d.choice(0, 0, 0, 1, -1, 2), axis1=axis1, axis2=axis2)


@op(_diagonal)
def diagonal(x: Array, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return x.diagonal(offset, axis1, axis2)


@op(_diagonal)
def trace(x: Array, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return x.trace(offset, axis1, axis2)


def _linspace(d: Draw) -> Call:
    start = d.array(0, 0) if d.chance(0.7) else d.array(0, 2)
    return call(start, d.shaped(*start.shape), num=d.integer(1, 5), endpoint=d.chance(0.7))


@op(_linspace)
def linspace(start: Array, stop: Array, *, num: int, endpoint: bool = True) -> Array:
    shares = np.arange(num) / max(num - endpoint, 1)
    return start + np.multiply.outer(shares, stop - start)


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
