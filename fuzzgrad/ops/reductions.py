"""Reductions, scans, sorting and differences along axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, Axes, gaps_to_max, kept_shape, lane_length, mean_of, moved, same_shape, variance
from fuzzgrad.ops.choices import along_axis, reduction
from fuzzgrad.ops.domains import lanes, neighbour_gaps
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import op


def _with_initial(d: Draw) -> Call:
    (x,), attrs = reduction(d)
    where = d.mask(d.narrower(x.shape)) if d.chance(0.15) else None
    return call(x, **attrs, where=where, initial=d.choice(0.0, 1.5, -2.0) if d.chance(0.12) else None)


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


@op(_with_initial)
def sum_(x: Array, *, axis: Axes = None, keepdims: bool = False, where: Any = None, initial: Any = None) -> Array:
    return x.sum(axis=axis, keepdims=keepdims, **_given(where=where, initial=initial))


@op(_with_initial)
def prod(x: Array, *, axis: Axes = None, keepdims: bool = False, where: Any = None, initial: Any = None) -> Array:
    return x.prod(axis=axis, keepdims=keepdims, **_given(where=where, initial=initial))


def _masked(d: Draw) -> Call:
    (x,), attrs = reduction(d)
    where = d.mask(x.shape) if d.chance(0.15) else None
    return call(x, **attrs, where=where if where is not None and where.any(attrs["axis"]).all() else None)


@op(_masked)
def mean(x: Array, *, axis: Axes = None, keepdims: bool = False, where: Any = None) -> Array:
    return mean_of(x, axis, keepdims) if where is None else x.mean(axis, keepdims=keepdims, where=where)


def _with_ddof(d: Draw) -> Call:
    (x,), attrs = reduction(d)
    return call(x, **attrs, ddof=d.integer(0, min(2, lane_length(x.shape, attrs["axis"]) - 1)))


@op(_with_ddof)
def var(x: Array, *, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Array:
    return variance(x, axis, keepdims, ddof)


@op(_with_ddof, poles=lambda x, axis=None, **_: np.sqrt(variance(x, axis)))
def std(x: Array, *, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Array:
    return np.sqrt(variance(x, axis, keepdims, ddof))


def reduced_axes(ndim: int, axis: Axes, exclude: bool) -> Axes:
    """The axes that `max` and `min` reduce: with `exclude`, all but those named."""
    if not exclude or axis is None:
        return axis
    named = {k % ndim for k in ((axis,) if isinstance(axis, int) else axis)}
    return tuple(k for k in range(ndim) if k not in named)


def _extreme(d: Draw) -> Call:
    (x,), attrs = reduction(d)
    exclude = attrs["axis"] is not None and bool(reduced_axes(x.ndim, attrs["axis"], True)) and d.chance(0.25)
    return call(x, **attrs, exclude=exclude)


def _top_gap(x: Array, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Array:
    return gaps_to_max(lanes(x, reduced_axes(x.ndim, axis, exclude)))


@op(_extreme, kinks=_top_gap)
def max_(x: Array, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Array:
    return x.max(axis=reduced_axes(x.ndim, axis, exclude), keepdims=keepdims)


@op(_extreme, kinks=lambda x, **attrs: _top_gap(-x, **attrs))
def min_(x: Array, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Array:
    return x.min(axis=reduced_axes(x.ndim, axis, exclude), keepdims=keepdims)


@op(reduction, kinks=lambda x, **attrs: np.array([_top_gap(x, **attrs), _top_gap(-x, **attrs)]))
def ptp(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


def _ties(x: Array, axis: Axes = None, **_: Any) -> Array:
    return neighbour_gaps(x, axis)


@op(reduction, kinks=_ties)
def median(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The mean of the two middle values, where the count is even."""
    return quantile(x, q=0.5, axis=axis, keepdims=keepdims)


def _quantile(d: Draw) -> Call:
    (x,), attrs = reduction(d)
    method = d.choice("linear", "linear", "lower", "higher", "midpoint")
    # Each q is exact in binary, so that every framework picks the same pair of neighbours.
    return call(x, **attrs, q=d.choice(0.0, 0.25, 0.375, 0.5, 1.0), method=method)


@op(_quantile, kinks=_ties)
def quantile(x: Array, *, q: float, axis: Axes = None, keepdims: bool = False, method: str = "linear") -> Array:
    ordered = np.sort(lanes(x, axis))
    position = q * (ordered.shape[-1] - 1)
    share = {"linear": position % 1, "lower": 0.0, "higher": 1.0, "midpoint": 0.5}[method]
    out = (1 - share) * ordered[..., math.floor(position)] + share * ordered[..., math.ceil(position)]
    return out.reshape(kept_shape(x.shape, axis, keepdims))


@op(reduction)
def nansum(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return x.sum(axis, keepdims=keepdims, where=~np.isnan(x))


@op(reduction)
def nanmean(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    known = ~np.isnan(x)
    return x.sum(axis, keepdims=keepdims, where=known) / known.sum(axis, x.dtype, keepdims=keepdims)


def _average(d: Draw) -> Call:
    (x,), attrs = reduction(d)
    return call(x, d.shaped(*x.shape), **attrs)


@op(_average, poles=lambda x, weights, axis=None, **_: weights.sum(axis) / 10)
def average(x: Array, weights: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    same_shape(x, weights)
    return mean_of(x * weights, axis, keepdims) / mean_of(weights, axis, keepdims)


def _scan(d: Draw) -> Call:
    x = d.array()
    return call(x, axis=d.axis(x.ndim) if x.ndim and d.chance(0.8) else None)


@op(_scan)
def cumsum(x: Array, *, axis: int | None = None) -> Array:
    return x.cumsum(axis=axis)


def _exclusive(d: Draw) -> Call:
    x = d.array(1, min_side=2)
    return call(x, axis=d.axis(x.ndim) if d.chance(0.8) else None)


@op(_exclusive)
def exclusive_cumsum(x: Array, *, axis: int | None = None) -> Array:
    """The sum of the elements before each position, so the first is zero."""
    return x.cumsum(axis) - (x.ravel() if axis is None else x)


@op(_scan)
def cumprod(x: Array, *, axis: int | None = None) -> Array:
    return x.cumprod(axis=axis)


@op(along_axis, kinks=_ties)
def cummax(x: Array, *, axis: int) -> Array:
    return np.maximum.accumulate(x, axis=axis)


@op(along_axis, kinks=_ties)
def cummin(x: Array, *, axis: int) -> Array:
    return np.minimum.accumulate(x, axis=axis)


@op(along_axis)
def logcumsumexp(x: Array, *, axis: int) -> Array:
    return np.logaddexp.accumulate(x, axis=axis)


@op(along_axis, kinks=lambda x, axis=-1: _ties(x, axis))
def sort(x: Array, *, axis: int = -1) -> Array:
    return np.sort(x, axis=axis)


def _kth(d: Draw) -> Call:
    (x,), attrs = along_axis(d)
    return call(x, **attrs, kth=d.integer(0, x.shape[attrs["axis"]] - 1))


@op(_kth, kinks=lambda x, kth, axis=-1: _ties(x, axis))
def partition(x: Array, *, kth: int, axis: int = -1) -> Array:
    """Only position `kth`, without its axis: the order of the rest is left to the implementation."""
    return np.partition(x, kth, axis).take(kth, axis)


def _topk(d: Draw) -> Call:
    (x,), attrs = _kth(d)
    return call(x, axis=attrs["axis"], k=attrs["kth"] + 1, largest=d.chance(0.6))


@op(_topk, kinks=lambda x, axis=-1, **_: _ties(x, axis))
def topk(x: Array, *, k: int, axis: int = -1, largest: bool = True) -> Array:
    """Best first."""
    return (-np.sort(-x, axis) if largest else np.sort(x, axis)).take(np.arange(k), axis)


def _diff(d: Draw) -> Call:
    x = d.array(1, min_side=2)
    axis = d.axis(x.ndim)
    return call(x, n=d.integer(0, min(3, x.shape[axis] - 1)) if d.chance() else 1, axis=axis)


@op(_diff)
def diff(x: Array, *, n: int = 1, axis: int = -1) -> Array:
    return np.diff(x, n=n, axis=axis)


def _gradient(d: Draw) -> Call:
    x = d.array(1, min_side=2)
    axis = d.axis(x.ndim)
    return call(x, axis=axis, edge_order=2 if x.shape[axis] > 2 and d.chance(0.3) else 1)


@op(_gradient)
def gradient(x: Array, *, axis: int, edge_order: int = 1) -> Array:
    """Central differences, and one-sided ones of order `edge_order` at the ends."""
    x = moved(x, axis, 0)
    out = np.empty(x.shape)
    out[1:-1] = (x[2:] - x[:-2]) / 2
    out[0], out[-1] = x[1] - x[0], x[-1] - x[-2]
    if edge_order == 2:
        out[0], out[-1] = 2 * out[0] - (x[2] - x[0]) / 2, 2 * out[-1] - out[-2]
    return moved(out, 0, axis)


def _trapezoid(d: Draw) -> Call:
    y = d.array(1, min_side=2)
    if d.chance():
        return call(y, d.shaped(*y.shape), axis=d.axis(y.ndim))
    return call(y, dx=d.choice(1.0, 0.5, -2.0), axis=d.axis(y.ndim))


@op(_trapezoid)
def trapezoid(y: Array, x: Array | None = None, *, dx: float = 1.0, axis: int = -1) -> Array:
    widths = dx if x is None else np.diff(moved(x, axis, -1))
    y = moved(y, axis, -1)
    return (widths * (y[..., 1:] + y[..., :-1])).sum(-1) / 2


def _collapse(d: Draw) -> Call:
    x = d.array()
    return call(x, shape=d.narrower(x.shape))


@op(_collapse)
def sum_to_size(x: Array, *, shape: tuple[int, ...]) -> Array:
    """The transpose of broadcasting from `shape`."""
    extra = x.ndim - len(shape)
    axes = (*range(extra), *(extra + k for k, n in enumerate(shape) if n == 1))
    return x.sum(axis=axes).reshape(shape)
