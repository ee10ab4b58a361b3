"""Lengths, distances and angles of vectors, and the losses built on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import CLEAR, Array, broadcast, cached, gaps_to_max, joined, moved, same_shape
from fuzzgrad.ops.choices import chosen
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.losses import REDUCTIONS, is_plus, reduced, signs
from fuzzgrad.ops.registry import op

_ORDERS = (2.0, 2.0, 2.0, 1.0, 3.0, 1.5, 0.5, np.inf)


def _length(v: Array, p: float = 2.0, axis: int = -1, keepdims: bool = False) -> Array:
    if p == np.inf:
        return np.abs(v).max(axis, keepdims=keepdims)
    return (np.abs(v) ** p).sum(axis, keepdims=keepdims) ** (1 / p)


def _corners(v: Array, p: float = 2.0, axis: int = -1) -> Array:
    """The distances from where the `p`-norm is not smooth. Below 2, it has no curvature at a zero element."""
    if p == np.inf:
        sizes = np.abs(moved(v, axis, -1))
        return joined(gaps_to_max(sizes), sizes.max(-1))
    return v if p < 2 else _length(v, p, axis) / 4


def _normalize(d: Draw) -> Call:
    x = d.array(1)
    return call(x, axis=d.axis(x.ndim), **chosen(d, p=_ORDERS, eps=(1e-12, 1e-12, 1.5)))


@op(
    _normalize,
    poles=lambda x, axis, p=2.0, **_: joined(_corners(x, p, axis), _length(x, p, axis)),
    kinks=lambda x, axis, p=2.0, eps=1e-12: _length(x, p, axis) - eps,
)
def normalize(x: Array, *, axis: int, p: float = 2.0, eps: float = 1e-12) -> Array:
    return x / np.maximum(_length(x, p, axis, keepdims=True), eps)


def _cosine(d: Draw) -> Call:
    x = d.array(1)
    y = x if d.chance(0.1) else d.shaped(*(d.narrower(x.shape) if d.chance(0.3) else x.shape))
    return call(*d.shuffled([x, y]), axis=d.axis(x.ndim))


def _shorter(x: Array, y: Array, *_: Array, axis: int = -1, **__: Any) -> Array:
    x, y = broadcast(x, y)
    return np.minimum(_length(x, axis=axis), _length(y, axis=axis))


@op(_cosine, poles=_shorter)
def cosine_similarity(x: Array, y: Array, *, axis: int) -> Array:
    """The operands broadcast first."""
    x, y = broadcast(x, y)
    return (x * y).sum(axis) / np.sqrt((x * x).sum(axis) * (y * y).sum(axis))


def _cosine_loss(d: Draw) -> Call:
    x = d.array(1, 2)
    return call(
        x, d.shaped(*x.shape), signs(d, x.shape[:-1]), **chosen(d, margin=(0.0, 0.5, -0.5), reduction=REDUCTIONS)
    )


def _excess(x: Array, y: Array, target: Array, margin: float = 0.0, **_: Any) -> Array:
    return np.where(target == 1, 1.0, cosine_similarity(x, y, axis=-1) - margin)


@op(_cosine_loss, poles=_shorter, kinks=_excess)
def cosine_embedding_loss(x: Array, y: Array, target: Array, *, margin: float = 0.0, reduction: str = "mean") -> Array:
    """Each target is the integer 1 or -1. By definition, each squared length has 1e-12 added."""
    same_shape(x, y)
    cosine = (x * y).sum(-1) / np.sqrt(((x * x).sum(-1) + 1e-12) * ((y * y).sum(-1) + 1e-12))
    same_shape(cosine, target)
    return reduced(np.where(is_plus(target), 1 - cosine, np.maximum(cosine - margin, 0)), reduction)


def _pairwise(d: Draw) -> Call:
    x = d.array(1, 3)
    y = d.shaped(*d.narrower(x.shape[:-1]), x.shape[-1])
    return call(*d.shuffled([x, y]), **chosen(d, p=_ORDERS, eps=(1e-6, 0.0, 0.25), keepdims=(False, True)))


@op(_pairwise, poles=lambda x, y, p=2.0, eps=1e-6, **_: _corners(x - y + eps, p))
def pairwise_distance(x: Array, y: Array, *, p: float = 2.0, eps: float = 1e-6, keepdims: bool = False) -> Array:
    """The length of `x - y + eps` along the last axis."""
    return _length(x - y + eps, p, keepdims=keepdims)


def _cdist(d: Draw) -> Call:
    x = d.array(2, 4)
    return call(x, d.shaped(*d.narrower(x.shape[:-2]), d.side(), x.shape[-1]), p=d.choice(*_ORDERS))


def _all_pairs(x: Array, y: Array) -> Array:
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("the rows differ in length")
    return x[..., None, :] - y[..., None, :, :]


@op(_cdist, poles=lambda x, y, p=2.0: _corners(_all_pairs(x, y), p))
def cdist(x: Array, y: Array, *, p: float = 2.0) -> Array:
    """The distance from each row of `x` to each row of `y`."""
    return _length(_all_pairs(x, y), p)


_pairs = cached(np.triu_indices)


def _own_pairs(x: Array) -> Array:
    first, second = _pairs(len(x), 1)
    return x[first, :] - x[second, :]


@op(lambda d: call(d.array(2, 2, 2), p=d.choice(*_ORDERS)), poles=lambda x, p=2.0: _corners(_own_pairs(x), p))
def pdist(x: Array, *, p: float = 2.0) -> Array:
    return _length(_own_pairs(x), p)


def _triplet(d: Draw) -> Call:
    x = d.array(1, 2)
    attrs = chosen(d, margin=(1.0, 0.5, 3.0), p=_ORDERS, eps=(1e-6, 0.25), swap=(False, True), reduction=REDUCTIONS)
    return call(x, d.shaped(*x.shape), d.shaped(*x.shape), **attrs)


def _sides(anchor: Array, positive: Array, negative: Array, eps: float) -> Array:
    return np.array([anchor - positive, anchor - negative, positive - negative]) + eps


def _triplet_kinks(
    a: Array, b: Array, c: Array, margin: float = 1.0, p: float = 2.0, eps: float = 1e-6, swap: bool = False, **_: Any
) -> Array:
    near, far, other = _length(_sides(a, b, c, eps), p)
    return joined(margin + near - (np.minimum(far, other) if swap else far), far - other if swap else CLEAR)


@op(
    _triplet,
    kinks=_triplet_kinks,
    kink_terms=lambda a, b, c, p=2.0, eps=1e-6, **_: _length(_sides(a, b, c, eps), p).max(),
    poles=lambda a, b, c, p=2.0, eps=1e-6, **_: _corners(_sides(a, b, c, eps), p),
)
def triplet_margin_loss(
    anchor: Array,
    positive: Array,
    negative: Array,
    *,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Array:
    same_shape(anchor, positive, negative)
    near, far, other = _length(_sides(anchor, positive, negative, eps), p)
    return reduced(np.maximum(margin + near - (np.minimum(far, other) if swap else far), 0), reduction)
