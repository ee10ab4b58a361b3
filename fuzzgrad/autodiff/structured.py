"""The rules of ops that mix elements: reductions, moves, scatters, products and convolution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, Axes, kept_shape, lane_length, mean_of, numbered
from fuzzgrad.ops.domains import lanes
from fuzzgrad.ops.reductions import reduced_axes, sum_to_size
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.ops.views import other_key, view_of
from fuzzgrad.ops.windows import sliding
from fuzzgrad.program.dtypes import is_complex, is_float, widen

Rule = Callable[..., Sequence[Any]]


def sum_to(g: Array, like: Array) -> Array:
    return np.asarray(sum_to_size(g, shape=like.shape))


def _collect(g: Array, places: Array, size: int) -> Array:
    """Add each element of `g` to the place that it came from."""
    if is_complex(g):
        return _collect(g.real, places, size) + 1j * _collect(g.imag, places, size)
    return np.bincount(np.ravel(places).astype(int), np.broadcast_to(g, np.shape(places)).ravel(), size)


def _moving(op: str) -> Rule:
    """The rule of an op that only copies elements: run it on their serial numbers, where 0 is any filler."""

    def rule(g: Array, y: Array, *xs: Any, **attrs: Any) -> list[Any]:
        starts = np.cumsum([1, *(x.size * is_float(x) for x in xs)]).tolist()
        numbers = [numbered(x.shape, start) if is_float(x) else x for x, start in zip(xs, starts, strict=False)]
        attrs.pop("constant_values", None)
        total = _collect(g, catalogue()[op].forward(*numbers, **attrs), starts[-1])
        pairs = zip(xs, starts, strict=False)
        return [total[start : start + x.size].reshape(x.shape) if is_float(x) else None for x, start in pairs]

    return rule


def _with_kept_axes(g: Array, x: Array, axis: Axes) -> Array:
    """The cotangent of a reduction, with the reduced axes put back at length 1."""
    return np.reshape(g, kept_shape(x.shape, axis))


def _sum(g: Array, y: Array, x: Array, axis: Axes = None, where: Any = True, **_: Any) -> list[Any]:
    return [np.broadcast_to(_with_kept_axes(g, x, axis) * where, x.shape)]


def _mean(g: Array, y: Array, x: Array, axis: Axes = None, where: Any = True, **_: Any) -> list[Any]:
    used = np.broadcast_to(where, x.shape)
    return [_with_kept_axes(g, x, axis) * used / np.sum(used, axis, keepdims=True)]


def _prod(
    g: Array, y: Array, x: Array, axis: Axes = None, where: Any = True, initial: float = 1, **_: Any
) -> list[Any]:
    if not x.size:
        return []
    # The products before and after each element need no division, so zeros are safe.
    rows = lanes(widen(np.where(where, x, 1)), axis)
    ones = np.ones_like(rows[..., :1])
    before = np.cumprod(np.concatenate([ones, rows[..., :-1]], -1), -1)
    after = np.cumprod(np.concatenate([ones, rows[..., :0:-1]], -1), -1)[..., ::-1]
    others = _collect(before * after, lanes(numbered(x.shape), axis), x.size).reshape(x.shape)
    return [_with_kept_axes(g, x, axis) * others * where * initial]


def _var(g: Array, y: Array, x: Array, axis: Axes = None, ddof: int = 0, **_: Any) -> list[Any]:
    return [2 * _with_kept_axes(g, x, axis) * (x - mean_of(x, axis, True)).conj() / (lane_length(x.shape, axis) - ddof)]


def _extreme(g: Array, y: Array, x: Array, axis: Axes = None, exclude: bool = False, **_: Any) -> list[Any]:
    axis = reduced_axes(x.ndim, axis, exclude)
    return _mean(g, y, x, axis, x == _with_kept_axes(y, x, axis))


def _ptp(g: Array, y: Array, x: Array, axis: Axes = None, **_: Any) -> list[Any]:
    return [_extreme(g, np.max(x, axis), x, axis)[0] - _extreme(g, np.min(x, axis), x, axis)[0]]


def _cumsum(g: Array, y: Array, x: Array, axis: int | None = None) -> list[Any]:
    return [np.flip(np.cumsum(np.flip(g, axis), axis), axis).reshape(x.shape)]


def _sort(g: Array, y: Array, x: Array, axis: int = -1) -> list[Any]:
    return [np.take_along_axis(g, np.argsort(np.argsort(x, axis), axis), axis)]


def _diff(g: Array, y: Array, x: Array, n: int = 1, axis: int = -1) -> list[Any]:
    for _ in range(n):
        g = -np.diff(g, axis=axis, prepend=0, append=0)
    return [g]


def _trace(g: Array, y: Array, x: Array, **attrs: Any) -> list[Any]:
    return [_collect(g[..., None], np.diagonal(numbered(x.shape), **attrs), x.size).reshape(x.shape)]


def _write(g: Array, x: Array, values: Array, update: str = "assign", read: str = "base", **view: Any) -> list[Any]:
    """The cotangents of the base as it was, and of the values."""
    places, base = view_of(numbered(x.shape), **view), numbered(x.shape)
    total = _collect(g, {"base": base, "view": places, "other": base[other_key(x.shape)]}[read], x.size)
    written = total[places]
    total[places] = 0 if update == "assign" else written if update == "add" else written * values
    return [total.reshape(x.shape), written * x.ravel()[places] if update == "multiply" else written]


def _write_overlap(g: Array, y: Array, x: Array, source: Any, **attrs: Any) -> list[Any]:
    dx, share = _write(g, x, x[source] / 2, **attrs)
    dx[source] += sum_to(share, x[source]) / 2
    return [dx]


def _sparse_matmul(g: Array, y: Array, values: Array, dense: Array, pattern: Array, **_: Any) -> list[Any]:
    matrix = np.zeros(pattern.shape, values.dtype)
    matrix[pattern] = values
    of_matrix, of_dense = _matmul(g, y, matrix, dense)
    return [of_matrix[pattern], of_dense]


def _matmul(g: Array, y: Array, a: Array, b: Array) -> list[Any]:
    left, right = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    g = g.reshape(*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    da, db = g @ np.swapaxes(right, -1, -2), np.swapaxes(left, -1, -2) @ g
    return [sum_to(da, left).reshape(a.shape), sum_to(db, right).reshape(b.shape)]


def _dense(g: Array, y: Array, x: Array, weight: Array, bias: Array | None = None) -> list[Any]:
    return [g @ weight, np.tensordot(g, x, (range(x.ndim - 1), range(x.ndim - 1))), g]


def _conv(
    g: Array, y: Array, x: Array, weight: Array, bias: Array | None = None, groups: int = 1, **attrs: Any
) -> list[Any]:
    if not (y.size and x.size):
        return [None, None, np.sum(g, (0, *range(2, g.ndim)))]
    settings = attrs.get("stride", 1), attrs.get("padding", 0), attrs.get("dilation", 1)
    windows, taps = sliding(x.shape[2:], weight.shape[2:], *settings), math.prod(weight.shape[2:])
    grouped = g.reshape(len(x), groups, len(weight) // groups, -1)
    filters = weight.reshape(groups, len(weight) // groups, weight.shape[1], taps)
    patches = windows.gather(x).reshape(len(x), groups, weight.shape[1], -1, taps)
    shares = np.einsum("ngup,guck->ngcpk", grouped, filters).reshape(*x.shape[:2], -1, taps)
    dx = windows.scatter(shares.real) + (1j * windows.scatter(shares.imag) if is_complex(shares) else 0)
    dw = np.einsum("ngup,ngcpk->guck", grouped, patches).reshape(weight.shape)
    return [dx, dw, np.sum(g, (0, *range(2, g.ndim)))]


_MOVES = """reshape reshape_like ravel batch_flatten squeeze expand_dims atleast_1d atleast_2d atleast_3d transpose
swapaxes moveaxis rollaxis flip flipud fliplr rot90 roll broadcast_to full tile repeat pad concatenate stack hstack
vstack dstack column_stack append split array_split vsplit hsplit dsplit tril triu diag diagflat diagonal
sliding_window_view getitem setitem take take_along_axis put_along_axis slice_scatter select_scatter diagonal_scatter
masked_scatter as_strided_scatter"""

RULES: dict[str, Rule] = {
    **{name: _moving(name) for name in _MOVES.split()},
    "sum": _sum,
    "nansum": _sum,
    "mean": _mean,
    "nanmean": _mean,
    "prod": _prod,
    "var": _var,
    "std": lambda g, y, x, **attrs: _var(g / (2 * y), y, x, **attrs),
    "max": _extreme,
    "min": _extreme,
    "ptp": _ptp,
    "cumsum": _cumsum,
    "sort": _sort,
    "diff": _diff,
    "sum_to_size": lambda g, y, x, shape: [np.broadcast_to(g, x.shape)],
    "trace": _trace,
    "scatter_add": lambda g, y, x, indices, values, axis: [g, None, np.take_along_axis(g, indices, axis)],
    "index_add": lambda g, y, x, indices, values, axis: [g, None, np.take(g, indices, axis)],
    "write_view": lambda g, y, x, values, **attrs: _write(g, x, values, **attrs),
    "write_overlap": _write_overlap,
    "sparse_matmul": _sparse_matmul,
    "matmul": _matmul,
    "vdot": lambda g, y, a, b: [np.conj(g * b.reshape(a.shape)), g * a.conj().reshape(b.shape)],
    "outer": lambda g, y, a, b: [(g @ b.ravel()).reshape(a.shape), (a.ravel() @ g).reshape(b.shape)],
    "dense": _dense,
    "conv2d": _conv,
}
