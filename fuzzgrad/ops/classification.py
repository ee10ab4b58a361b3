"""Losses over classes. Scores have shape (classes,) or (batch, classes, ...); class weights are not differentiated."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.activations import pick
from fuzzgrad.ops.domains import POSITIVE, PROBABILITY, REAL
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.losses import LABELS, REDUCTIONS, binary_cross_entropy_with_logits, reduced, same_shape
from fuzzgrad.ops.nn import log_softmax, softmax
from fuzzgrad.ops.registry import op

Array = np.ndarray


def _labelled(d: Draw, x: Slot) -> tuple[Array, Slot | None]:
    """A class for each sample of `x`, and at times a weight for each class."""
    classes = x.shape[min(1, x.ndim - 1)]
    target = d.indices(classes, x.shape[:1] + x.shape[2:] if x.ndim > 1 else (), negative=False).astype(np.int64)
    return target, Slot((classes,), fixed=True) if d.chance(0.4) else None


def _by_class(x: Array, weight: Array | None) -> tuple[Array, Array]:
    """The scores with their classes last, and a weight for each class."""
    scores = np.moveaxis(x, min(1, x.ndim - 1), -1)
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise ValueError("the weight does not fit the classes")
    return scores, np.ones(scores.shape[-1]) if weight is None else weight


def _one_hot(scores: Array, target: Array, ignore_index: int | None = None) -> Array:
    hot = target[..., None] == np.arange(scores.shape[-1])
    if hot.shape != scores.shape or not (hot.any(-1) | (target == ignore_index)).all():
        raise ValueError("each sample needs one of the classes")
    return hot & (target != ignore_index)[..., None]


def _nll_loss(d: Draw) -> Call:
    x = d.array(2, 2) if d.chance(0.4) else d.array(1)
    target, weight = _labelled(d, x)
    ignored = d.choice(-100, -100, -1, 0, 1)
    if d.chance(0.3) and target.size > 1:
        target.flat[d.integer(0, target.size - 1)] = ignored
    return call(x, d.constant(target), weight, ignore_index=ignored, reduction=d.choice(*REDUCTIONS))


def _smoothed(x: Array, target: Array, weight: Array | None, ignored: int, reduction: str, smoothing: float) -> Array:
    scores, weights = _by_class(x, weight)
    hot = _one_hot(scores, target, ignored)
    shares = (1 - smoothing) * hot + smoothing * hot.mean(-1, keepdims=True)
    loss = -np.sum(scores * shares * weights, -1)
    return np.sum(loss) / np.sum(hot * weights) if reduction == "mean" else reduced(loss, reduction)


@op(_nll_loss, domain=(REAL, REAL, POSITIVE))
def nll_loss(
    x: Array, target: Array, weight: Array | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Array:
    """The mean divides by the total weight of the targets that are not ignored."""
    return _smoothed(x, target, weight, ignore_index, reduction, 0.0)


def _cross_entropy(d: Draw) -> Call:
    (x, target, *weight), attrs = _nll_loss(d)
    if d.chance(0.3):
        target, attrs["ignore_index"] = d.shaped(*x.shape), -100
    return call(x, target, *weight, **attrs, label_smoothing=d.choice(0.0, 0.0, 0.0, 0.125, 0.5, 1.0))


@op(_cross_entropy, domain=(REAL, LABELS, POSITIVE))
def cross_entropy(
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The target holds classes, or has the shape of `x` and holds probabilities; then the mean is over samples."""
    logs = log_softmax(x, axis=min(1, x.ndim - 1))
    if target.dtype.kind == "i":
        return _smoothed(logs, target, weight, ignore_index, reduction, label_smoothing)
    same_shape(x, target)
    scores, weights = _by_class(logs, weight)
    shares = (1 - label_smoothing) * _by_class(target, None)[0] + label_smoothing / len(weights)
    return reduced(-np.sum(scores * shares * weights, -1), reduction)


@op(lambda d: call(x := d.array(1, 2), d.shaped(*x.shape)))
def cross_entropy_with_logits(x: Array, labels: Array) -> Array:
    """Minus the sum of the products, over the batch size. It takes no softmax: `x` holds logarithms already."""
    same_shape(x, labels)
    return -np.sum(x * labels) / (len(x) if x.ndim > 1 else 1)


def _focal(d: Draw) -> Call:
    x = d.array(2, 2, min_side=2)
    return call(x, d.constant(_labelled(d, x)[0]), **pick(d, alpha=(1.0, 0.25), gamma=(0.0, 0.5, 1.0, 2.0)))


@op(_focal, domain=PROBABILITY)
def focal_loss(x: Array, target: Array, *, alpha: float = 1.0, gamma: float = 0.0) -> Array:
    """One loss for each row of probabilities."""
    p = x[_one_hot(x, target)]
    return -alpha * (1 - p) ** gamma * np.log(p)


@op(_focal, poles=lambda x, target, **_: 10 * softmax(x, axis=-1)[_one_hot(x, target)])
def softmax_focal_loss(x: Array, target: Array, *, alpha: float = 1.0, gamma: float = 0.0) -> Array:
    logs = log_softmax(x, axis=-1)[_one_hot(x, target)]
    return -alpha * np.abs(np.expm1(logs)) ** gamma * logs


def _multi_margin(d: Draw) -> Call:
    x = d.array(1, 2)
    target, weight = _labelled(d, x)
    return call(x, d.constant(target), weight, **pick(d, p=(1, 1, 2), margin=(1.0, 0.5, 2.0), reduction=REDUCTIONS))


def _violations(x: Array, target: Array, *_: Array, margin: float = 1.0, **__: Any) -> Array:
    hot = _one_hot(x, target)
    return np.where(hot, -1.0, margin + x - np.sum(x * hot, -1, keepdims=True))


@op(_multi_margin, domain=(REAL, REAL, POSITIVE), kinks=_violations)
def multi_margin_loss(
    x: Array, target: Array, weight: Array | None = None, *, p: int = 1, margin: float = 1.0, reduction: str = "mean"
) -> Array:
    """The hinges of the wrong classes, summed and divided by the number of classes."""
    hinges = np.maximum(_violations(x, target, margin=margin), 0) ** p
    return reduced(hinges.mean(-1) * _by_class(x, weight)[1][target], reduction)


def _multilabel_margin(d: Draw) -> Call:
    x = d.array(1, 2)
    target = d.indices(x.shape[-1], x.shape, unique=True, negative=False).astype(np.int64)
    for row in target.reshape(-1, x.shape[-1]):
        row[d.integer(1, len(row)) :] = -1
    return call(x, d.constant(target), reduction=d.choice(*REDUCTIONS))


def _pair_violations(x: Array, target: Array, **_: Any) -> Array:
    same_shape(x, target)
    listed = np.where(np.minimum.accumulate(target, -1) < 0, -1, target)
    hits = np.sum(listed[..., None] == np.arange(x.shape[-1]), -2)
    if hits.max() > 1 or target.max() >= x.shape[-1] or target.min() < -1:
        raise ValueError("each row must list different classes")
    return np.where(hits[..., None] > hits[..., None, :], 1 - x[..., None] + x[..., None, :], -1.0)


@op(_multilabel_margin, kinks=_pair_violations)
def multilabel_margin_loss(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Each row of the target lists the right classes, up to its first -1."""
    return reduced(np.maximum(_pair_violations(x, target), 0).sum((-1, -2)) / x.shape[-1], reduction)


def _multilabel_soft(d: Draw) -> Call:
    x = d.array(1, 2)
    return call(x, d.shaped(*x.shape), _labelled(d, x)[1], reduction=d.choice(*REDUCTIONS))


@op(_multilabel_soft, domain=(REAL, LABELS, POSITIVE))
def multilabel_soft_margin_loss(
    x: Array, target: Array, weight: Array | None = None, *, reduction: str = "mean"
) -> Array:
    return reduced(binary_cross_entropy_with_logits(x, target, weight, reduction="none").mean(-1), reduction)


def _ctc(d: Draw) -> Call:
    x = d.reuse(lambda s: len(s) == 3 and s[0] < 9 and s[2] > 1) or Slot((d.side(2), d.integer(1, 3), d.side(2)))
    steps, batch, classes = x.shape
    blank, width = d.choice(0, 0, classes - 1), d.integer(1, min(3, steps))
    labels = d.indices(classes - 1, (batch, width), negative=False)
    return call(
        x,
        d.constant(labels + (labels >= blank)),
        input_lengths=tuple(d.choice(steps, d.integer(1, steps)) for _ in range(batch)),
        target_lengths=tuple(d.choice(width, d.integer(0, width)) for _ in range(batch)),
        blank=blank,
        **pick(d, reduction=REDUCTIONS, zero_infinity=(False, True)),
    )


def _alignments(logs: Array, labels: Array, blank: int) -> float:
    """Minus the logarithm of the probability of all paths that collapse to `labels`."""
    path = np.full(2 * len(labels) + 1, blank)
    path[1::2] = labels
    skip = np.where(path != np.append([blank, blank], path)[:-2], 0.0, -np.inf)
    state = np.full(len(path) + 2, -np.inf)
    state[2] = 0.0
    for row in logs[:, path]:
        state[2:] = row + np.logaddexp(np.logaddexp(state[2:], state[1:-1]), state[:-2] + skip)
    return -np.logaddexp(state[-1], state[-2])


@op(_ctc)
def ctc_loss(
    x: Array,
    targets: Array,
    *,
    input_lengths: tuple[int, ...],
    target_lengths: tuple[int, ...],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Array:
    """Scores have shape (time, batch, classes). The softmax is inside, since the loss needs normalised inputs."""
    if max(input_lengths) > len(x) or max(target_lengths) > targets.shape[1] or (targets == blank).any():
        raise ValueError("the lengths or the labels do not fit")
    rows = zip(log_softmax(x, axis=2).swapaxes(0, 1), targets, input_lengths, target_lengths, strict=True)
    loss = np.array([_alignments(logs[:n], labels[:m], blank) for logs, labels, n, m in rows])
    loss = np.where(zero_infinity & np.isinf(loss), 0.0, loss)
    return reduced(loss / np.maximum(target_lengths, 1) if reduction == "mean" else loss, reduction)
