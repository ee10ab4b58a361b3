"""Losses that compare two arrays element by element. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import CLEAR, Array, cached_by_value, same_shape
from fuzzgrad.ops.choices import chosen
from fuzzgrad.ops.domains import EDGE, POSITIVE, PROBABILITY, REAL, Domain, Interval, Shape
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.registry import op

REDUCTIONS = ("mean", "mean", "sum", "none")
# An interval keeps a margin inside its ends, so this one holds exactly 0 to 1.
LABELS = Interval(-EDGE, 1 + EDGE, probe=(0.0, 1.0))


def reduced(loss: Array, reduction: str) -> Array:
    if reduction == "none":
        return loss
    return loss.sum() / {"mean": loss.size, "sum": 1}[reduction]


def signs(d: Draw, shape: Shape) -> Slot:
    """An integer operand of ones and minus ones."""
    return d.constant(np.where(d.mask(shape), 1, -1))


@cached_by_value
def is_plus(target: Array) -> Array:
    if (np.abs(target) != 1).any():
        raise ValueError("each target must be 1 or -1")
    return target == 1


def _weighted(loss: Array, weight: Array | None) -> Array:
    if weight is None:
        return loss
    weighted = loss * weight
    same_shape(weighted, loss)
    return weighted


def _pair(**options: tuple[Any, ...]) -> Callable[[Draw], Call]:
    def draw(d: Draw) -> Call:
        x = d.array()
        target = x if d.chance(0.05) else d.shaped(*x.shape)
        return call(x, target, **chosen(d, **{"reduction": REDUCTIONS, **options}))

    return draw


@op(_pair(), kinks=lambda x, target, **_: x - target)
def l1_loss(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    same_shape(x, target)
    return reduced(np.abs(x - target), reduction)


@op(_pair())
def mse_loss(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    same_shape(x, target)
    return reduced((x - target) ** 2, reduction)


@op(_pair(delta=(1.0, 1.0, 0.5, 2.0)))
def huber_loss(x: Array, target: Array, *, reduction: str = "mean", delta: float = 1.0) -> Array:
    same_shape(x, target)
    gap = np.abs(x - target)
    near = np.minimum(gap, delta)
    return reduced(near * (gap - near / 2), reduction)


@op(_pair(beta=(1.0, 1.0, 0.5, 2.0, 0.0)), kinks=lambda x, target, beta=1.0, **_: CLEAR if beta else x - target)
def smooth_l1_loss(x: Array, target: Array, *, reduction: str = "mean", beta: float = 1.0) -> Array:
    if beta == 0:
        return l1_loss(x, target, reduction=reduction)
    return huber_loss(x, target, reduction=reduction, delta=beta) / beta


def _binary(most_weights: int) -> Callable[[Draw], Call]:
    def draw(d: Draw) -> Call:
        x = d.array()
        weights = [Slot(d.narrower(x.shape), fixed=True) for _ in range(d.integer(0, most_weights))]
        return call(x, d.shaped(*x.shape), *weights, reduction=d.choice(*REDUCTIONS))

    return draw


@op(_binary(1), domain=(PROBABILITY, PROBABILITY, POSITIVE))
def binary_cross_entropy(x: Array, target: Array, weight: Array | None = None, *, reduction: str = "mean") -> Array:
    """The weight is never differentiated."""
    same_shape(x, target)
    return reduced(_weighted(-target * np.log(x) - (1 - target) * np.log1p(-x), weight), reduction)


@op(_binary(2), domain=(REAL, LABELS, POSITIVE, POSITIVE))
def binary_cross_entropy_with_logits(
    x: Array, target: Array, weight: Array | None = None, pos_weight: Array | None = None, *, reduction: str = "mean"
) -> Array:
    """Neither weight is differentiated."""
    same_shape(x, target)
    loss = _weighted(target * np.logaddexp(0, -x), pos_weight) + (1 - target) * np.logaddexp(0, x)
    return reduced(_weighted(loss, weight), reduction)


@op(
    _pair(reduction=(*REDUCTIONS, "batchmean"), log_target=(False, True)),
    domain=lambda x, target, log_target=False, **_: (REAL, REAL if log_target else POSITIVE),
)
def kl_div_loss(x: Array, target: Array, *, reduction: str = "mean", log_target: bool = False) -> Array:
    """`x` holds logarithms. "batchmean" divides the sum by the length of axis 0. SciPy's `kl_div` is another op."""
    same_shape(x, target)
    loss = np.exp(target) * (target - x) if log_target else target * (np.log(target) - x)
    return loss.sum() / (len(x) if x.ndim else 1) if reduction == "batchmean" else reduced(loss, reduction)


def _poisson_domain(x: Any, target: Any, log_input: bool = True, full: bool = False, **_: Any) -> tuple[Domain, Domain]:
    return REAL if log_input else POSITIVE, Interval(-EDGE, avoid=(1.0,) if full else ())


@op(_pair(log_input=(True, False), full=(False, False, True), eps=(1e-8, 1e-8, 0.125)), domain=_poisson_domain)
def poisson_nll_loss(
    x: Array, target: Array, *, log_input: bool = True, full: bool = False, eps: float = 1e-8, reduction: str = "mean"
) -> Array:
    """`full` adds Stirling's term for targets above 1."""
    same_shape(x, target)
    loss = np.exp(x) - target * x if log_input else x - target * np.log(x + eps)
    if full:
        count = np.maximum(target, 1)
        loss = loss + (target > 1) * (count * np.log(count) - count + np.log(2 * np.pi * count) / 2)
    return reduced(loss, reduction)


def _gaussian(d: Draw) -> Call:
    x = d.array(1)
    var = d.shaped(*d.choice(x.shape, x.shape, x.shape[:-1], (*x.shape[:-1], 1)))
    return call(x, d.shaped(*x.shape), var, full=d.chance(0.3), reduction=d.choice(*REDUCTIONS))


@op(_gaussian, domain=(REAL, REAL, POSITIVE))
def gaussian_nll_loss(x: Array, target: Array, var: Array, *, full: bool = False, reduction: str = "mean") -> Array:
    """The variance may lack the last axis, or have length 1 along it."""
    same_shape(x, target)
    if var.shape not in (x.shape, x.shape[:-1], (*x.shape[:-1], 1)):
        raise ValueError("the variance does not fit the input")
    var = var if var.ndim == x.ndim else var[..., None]
    return reduced((np.log(var) + (x - target) ** 2 / var + full * math.log(math.tau)) / 2, reduction)


def _signed(count: int, **options: tuple[Any, ...]) -> Callable[[Draw], Call]:
    def draw(d: Draw) -> Call:
        x = d.array()
        others = [d.shaped(*x.shape) for _ in range(count - 1)]
        return call(x, *others, signs(d, x.shape), **chosen(d, reduction=REDUCTIONS, **options))

    return draw


@op(_signed(1))
def soft_margin_loss(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Each target is the integer 1 or -1, as in the two losses below."""
    same_shape(x, target)
    return reduced(np.logaddexp(0, np.where(is_plus(target), -x, x)), reduction)


@op(
    _signed(1, margin=(1.0, 1.0, 0.5, 0.0)),
    kinks=lambda x, target, margin=1.0, **_: np.where(target == 1, 1.0, margin - x),
)
def hinge_embedding_loss(x: Array, target: Array, *, margin: float = 1.0, reduction: str = "mean") -> Array:
    same_shape(x, target)
    return reduced(np.where(is_plus(target), x, np.maximum(margin - x, 0)), reduction)


@op(_signed(2, margin=(0.0, 0.5, 1.0)), kinks=lambda x, y, target, margin=0.0, **_: margin - target * (x - y))
def margin_ranking_loss(x: Array, y: Array, target: Array, *, margin: float = 0.0, reduction: str = "mean") -> Array:
    same_shape(x, y, target)
    return reduced(np.maximum(margin - np.where(is_plus(target), x - y, y - x), 0), reduction)
