"""Reductions, scans, sorting and differences along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.domains import lanes, neighbour_gaps
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import op

Array = np.ndarray
Axes = int | tuple[int, ...] | None


def _reduction(d: Draw) -> Call:
    x = d.array()
    return call(x, axis=d.axes(x.ndim), keepdims=d.chance(0.4))


def _with_start(d: Draw) -> Call:
    (x,), attrs = _reduction(d)
    where = d.mask(d.narrower(x.shape)) if d.chance(0.15) else None
    return call(x, **attrs, where=where, initial=d.choice(0.0, 1.5, -2.0) if d.chance(0.12) else None)


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


@op(_with_start)
def sum_(x: Array, *, axis: Axes = None, keepdims: bool = False, where: Any = None, initial: Any = None) -> Array:
    return np.sum(x, axis=axis, keepdims=keepdims, **_given(where=where, initial=initial))


@op(_with_start)
def prod(x: Array, *, axis: Axes = None, keepdims: bool = False, where: Any = None, initial: Any = None) -> Array:
    return np.prod(x, axis=axis, keepdims=keepdims, **_given(where=where, initial=initial))


def _masked(d: Draw) -> Call:
    (x,), attrs = _reduction(d)
    where = d.mask(x.shape) if d.chance(0.15) else None
    return call(x, **attrs, where=where if where is not None and where.any(attrs["axis"]).all() else None)


@op(_masked)
def mean(x: Array, *, axis: Axes = None, keepdims: bool = False, where: Any = None) -> Array:
    return np.mean(x, axis=axis, keepdims=keepdims, **_given(where=where))


def _spread(d: Draw) -> Call:
    (x,), attrs = _reduction(d)
    return call(x, **attrs, ddof=d.integer(0, min(2, lanes(np.empty(x.shape), attrs["axis"]).shape[-1] - 1)))


@op(_spread)
def var(x: Array, *, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Array:
    return np.var(x, axis=axis, keepdims=keepdims, ddof=ddof)


@op(_spread, poles=lambda x, axis=None, **_: np.std(x, axis))
def std(x: Array, *, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Array:
    return np.std(x, axis=axis, keepdims=keepdims, ddof=ddof)


def reduced_axes(ndim: int, axis: Axes, exclude: bool) -> Axes:
    """The axes that `max` and `min` reduce: with `exclude`, all but those named."""
    if not exclude or axis is None:
        return axis
    named = {k % ndim for k in ((axis,) if isinstance(axis, int) else axis)}
    return tuple(k for k in range(ndim) if k not in named)


def _extreme(d: Draw) -> Call:
    (x,), attrs = _reduction(d)
    exclude = attrs["axis"] is not None and bool(reduced_axes(x.ndim, attrs["axis"], True)) and d.chance(0.25)
    return call(x, **attrs, exclude=exclude)


def _top_gap(x: Array, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Array:
    """The lead of the largest over the nearest value, ties included; ties further down are smooth."""
    ordered = np.sort(lanes(x, reduced_axes(x.ndim, axis, exclude)), axis=-1)
    return ordered[..., -1:] - ordered[..., :-1]


@op(_extreme, kinks=_top_gap)
def max_(x: Array, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Array:
    return np.max(x, axis=reduced_axes(x.ndim, axis, exclude), keepdims=keepdims)


@op(_extreme, kinks=lambda x, **attrs: _top_gap(-x, **attrs))
def min_(x: Array, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Array:
    return np.min(x, axis=reduced_axes(x.ndim, axis, exclude), keepdims=keepdims)


@op(_reduction, kinks=lambda x, **attrs: np.stack([_top_gap(x, **attrs), _top_gap(-x, **attrs)]))
def ptp(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return np.ptp(x, axis=axis, keepdims=keepdims)


def _ties(x: Array, axis: Axes = None, **_: Any) -> Array:
    return neighbour_gaps(x, axis)


@op(_reduction, kinks=_ties)
def median(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The mean of the two middle values, where the count is even."""
    return np.median(x, axis=axis, keepdims=keepdims)


def _quantile(d: Draw) -> Call:
    (x,), attrs = _reduction(d)
    method = d.choice("linear", "linear", "lower", "higher", "midpoint")
    # Each q is exact in binary, so that every framework picks the same pair of neighbours.
    return call(x, **attrs, q=d.choice(0.0, 0.25, 0.375, 0.5, 1.0), method=method)


@op(_quantile, kinks=_ties)
def quantile(x: Array, *, q: float, axis: Axes = None, keepdims: bool = False, method: Any = "linear") -> Array:
    return np.quantile(x, q, axis=axis, keepdims=keepdims, method=method)


@op(_reduction)
def nansum(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return np.nansum(x, axis=axis, keepdims=keepdims)


@op(_reduction)
def nanmean(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return np.nanmean(x, axis=axis, keepdims=keepdims)


def _average(d: Draw) -> Call:
    (x,), attrs = _reduction(d)
    return call(x, d.shaped(*x.shape), **attrs)


@op(_average, poles=lambda x, weights, axis=None, **_: np.sum(weights, axis) / 10)
def average(x: Array, weights: Array, *, axis: Axes = None, keepdims: Any = False) -> Array:
    return np.average(x, axis=axis, weights=weights, keepdims=keepdims)


def _scan(d: Draw) -> Call:
    x = d.array()
    return call(x, axis=d.axis(x.ndim) if x.ndim and d.chance(0.8) else None)


@op(_scan)
def cumsum(x: Array, *, axis: int | None = None) -> Array:
    return np.cumsum(x, axis=axis)


@op(_scan)
def cumprod(x: Array, *, axis: int | None = None) -> Array:
    return np.cumprod(x, axis=axis)


def along_axis(d: Draw) -> Call:
    """The `draw` of an op with one operand and one `axis`."""
    x = d.array(1)
    return call(x, axis=d.axis(x.ndim))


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
    return np.take(np.partition(x, kth, axis=axis), kth, axis=axis)


def _topk(d: Draw) -> Call:
    (x,), attrs = _kth(d)
    return call(x, axis=attrs["axis"], k=attrs["kth"] + 1, largest=d.chance(0.6))


@op(_topk, kinks=lambda x, axis=-1, **_: _ties(x, axis))
def topk(x: Array, *, k: int, axis: int = -1, largest: bool = True) -> Array:
    """Best first."""
    return np.take(-np.sort(-x, axis=axis) if largest else np.sort(x, axis=axis), range(k), axis=axis)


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
def gradient(x: Array, *, axis: int, edge_order: Any = 1) -> Array:
    return np.gradient(x, axis=axis, edge_order=edge_order)


def _trapezoid(d: Draw) -> Call:
    y = d.array(1, min_side=2)
    if d.chance():
        return call(y, d.shaped(*y.shape), axis=d.axis(y.ndim))
    return call(y, dx=d.choice(1.0, 0.5, -2.0), axis=d.axis(y.ndim))


@op(_trapezoid)
def trapezoid(y: Array, x: Array | None = None, *, dx: float = 1.0, axis: int = -1) -> Array:
    widths = dx if x is None else np.moveaxis(np.diff(x, axis=axis), axis, -1)
    y = np.moveaxis(y, axis, -1)
    return np.sum(widths * (y[..., 1:] + y[..., :-1]) / 2, axis=-1)


def _collapse(d: Draw) -> Call:
    x = d.array()
    return call(x, shape=d.narrower(x.shape))


@op(_collapse)
def sum_to_size(x: Array, *, shape: tuple[int, ...]) -> Array:
    """The transpose of broadcasting from `shape`."""
    lead = x.ndim - len(shape)
    axes = (*range(lead), *(lead + k for k, n in enumerate(shape) if n == 1))
    return np.sum(x, axis=axes).reshape(shape)
