"""Array helpers that the families share.

The checker calls each forward dozens of times on tiny arrays, where NumPy's Python wrappers cost more than the
arithmetic. So forwards use methods and ufuncs, and cache what depends only on shapes and attributes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import numpy as np

from fuzzgrad.ops.domains import Shape

Array = np.ndarray
Ints = int | tuple[int, ...]
Axes = Ints | None
Key = tuple[Any, ...]
# What `kinks` or `poles` returns for a call that has none: one distance that is beyond every margin.
CLEAR = np.ones(1)
# A cached array is shared: it is never written to, and never a forward's result.
cached = lru_cache(maxsize=256)


def cached_by_value(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `cached`, where the first argument is an array that the checker never varies, such as labels."""

    @cached
    def from_bytes(data: bytes, dtype: np.dtype, shape: Shape, *args: Any) -> Any:
        return function(np.frombuffer(data, dtype).reshape(shape), *args)

    return wraps(function)(lambda x, *args: from_bytes(x.tobytes(), x.dtype, x.shape, *args))


def same_shape(first: Array, *others: Array) -> None:
    for other in others:
        if other.shape != first.shape:
            raise ValueError("the operands must have one shape")


def broadcast(x: Array, y: Array) -> tuple[Array, ...]:
    return (x, y) if x.shape == y.shape else tuple(np.broadcast_arrays(x, y))


def bias_shape(ndim: int, axis: int) -> Shape:
    """The shape that lines a vector up with `axis`."""
    return (-1,) + (1,) * (ndim - 1 - axis % ndim)


def along(axis: int, ndim: int, index: int | slice | Array) -> tuple[int | slice | Array, ...]:
    """The key that applies `index` to one axis."""
    return (slice(None),) * range(ndim)[axis] + (index,)


def numbered(shape: Shape, start: int = 0) -> Array:
    """Each element's flat position, plus `start`."""
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def has_repeats(positions: Array) -> bool:
    return len(set(positions.ravel().tolist())) < positions.size


@cached
def _sources(move: Callable[..., Array], shape: Shape, *args: Any) -> Array:
    return move(numbered(shape, 1), *args)


def copied(move: Callable[..., Array], x: Array, *args: Any, fill: float = 0.0) -> Array:
    """`move(x, *args)`, for a `move` that only copies elements and zeros. `fill` takes the place of its zeros."""
    flat = np.empty(1 + x.size, x.dtype)
    flat[0], flat[1:] = fill, x.ravel()
    return flat[_sources(move, x.shape, *args)]


@cached
def _order(ndim: int, source: Ints, destination: Ints) -> Shape:
    # Each side of this empty array is the number of its axis.
    return np.moveaxis(np.empty(range(ndim)), source, destination).shape


def moved(x: Array, source: Ints, destination: Ints) -> Array:
    """As `np.moveaxis`."""
    return x.transpose(_order(x.ndim, source, destination))


def _named(ndim: int, axis: Axes) -> list[int]:
    every = list(range(ndim))
    return every if axis is None else [every[k] for k in ((axis,) if isinstance(axis, int) else axis)]


@cached
def kept_shape(shape: Shape, axis: Axes, keepdims: bool = True) -> Shape:
    """The shape that a reduction leaves."""
    gone = _named(len(shape), axis)
    return tuple(1 if k in gone else n for k, n in enumerate(shape) if keepdims or k not in gone)


@cached
def lane_length(shape: Shape, axis: Axes) -> int:
    """How many elements a reduction combines into each of its results."""
    return math.prod(shape[k] for k in _named(len(shape), axis))


def mean_of(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    return x.sum(axis, keepdims=keepdims) / lane_length(x.shape, axis)


def variance(x: Array, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Array:
    centred = x - mean_of(x, axis, True)
    return (centred * centred.conj()).real.sum(axis, keepdims=keepdims) / max(lane_length(x.shape, axis) - ddof, 0)


def unchanged(x: Any) -> Any:
    """The identity: the entry for `alias`, and the conjugate of a real array of any framework."""
    return x


def part_of(result: Any, part: str, xp: Any = np) -> Any:
    """The "real" or the "imag" part of a complex result, or the "whole"."""
    # `part` may come from a file, so the dict keeps it from naming any other function.
    return result if part == "whole" else getattr(xp, {"real": "real", "imag": "imag"}[part])(result)


def clamped(x: Array, low: Array | float, high: Array | float) -> Array:
    """As `np.clip`."""
    return np.minimum(np.maximum(x, low), high)


identity = cached(np.eye)


@cached
def lower_triangle(sides: Shape, k: int = 0) -> Array:
    """The mask of the elements on and below diagonal `k`. One side stands for a square."""
    return np.tri(sides[0], sides[-1], k, bool)


def tril(x: Array, k: int = 0) -> Array:
    return np.where(lower_triangle(x.shape[-2:], k), x, 0)


def triu(x: Array, k: int = 0) -> Array:
    return np.where(lower_triangle(x.shape[-2:], k - 1), 0, x)


def gaps_to_max(x: Array) -> Array:
    """How far the largest along the last axis is ahead of each of the others. Ties further down are smooth."""
    ordered = np.sort(x)
    return ordered[..., -1:] - ordered[..., :-1]


def joined(*arrays: Array) -> Array:
    return np.concatenate(arrays, axis=None)
