"""Losses over classes. Scores have shape (classes,) or (batch, classes, ...); class weights are not differentiated."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, cached_by_value, mean_of, moved, same_shape
from fuzzgrad.ops.choices import chosen
from fuzzgrad.ops.domains import POSITIVE, PROBABILITY, REAL, Shape
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.losses import LABELS, REDUCTIONS, binary_cross_entropy_with_logits, reduced
from fuzzgrad.ops.nn import log_softmax, softmax
from fuzzgrad.ops.registry import op


def _labelled(d: Draw, x: Slot) -> tuple[Array, Slot | None]:
    """A class for each sample of `x`, and at times a weight for each class."""
    classes = x.shape[min(1, x.ndim - 1)]
    target = d.indices(classes, x.shape[:1] + x.shape[2:] if x.ndim > 1 else (), negative=False).astype(np.int64)
    return target, Slot((classes,), fixed=True) if d.chance(0.4) else None


def _by_class(x: Array, weight: Array | None) -> Array:
    """`x` with its classes last, times their weights."""
    x = moved(x, min(1, x.ndim - 1), -1)
    if weight is not None and weight.shape != x.shape[-1:]:
        raise ValueError("the weight does not fit the classes")
    return x if weight is None else x * weight


@cached_by_value
def _one_hot(target: Array, shape: Shape, ignore_index: int | None = None) -> Array:
    """A mask of the scores' `shape` with each sample's class, unless that is ignored."""
    hot = target[..., None] == np.arange(shape[-1])
    if hot.shape != shape or not (hot.any(-1) | (target == ignore_index)).all():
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
    scores = _by_class(x, weight)
    hot = _one_hot(target, scores.shape, ignored)
    loss = -scores.sum(-1, where=hot)
    if smoothing:
        loss = (1 - smoothing) * loss - smoothing * mean_of(scores, -1) * (target != ignored)
    if reduction != "mean":
        return reduced(loss, reduction)
    return loss.sum() / (np.count_nonzero(hot) if weight is None else (hot * weight).sum())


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
    scores = _by_class(logs, weight)
    shares = (1 - label_smoothing) * _by_class(target, None) + label_smoothing / scores.shape[-1]
    return reduced(-(scores * shares).sum(-1), reduction)


def _softmax_cross_entropy(d: Draw) -> Call:
    x = d.array(1)
    classes = d.constant(d.indices(x.shape[-1], x.shape[:-1], negative=False))
    return call(x, d.choice(d.shaped(*x.shape), d.shaped(*x.shape), classes))


@op(_softmax_cross_entropy)
def softmax_cross_entropy(x: Array, labels: Array) -> Array:
    """One loss for each row of scores along the last axis. The labels are classes, or else have the shape of `x`.

    Float labels pass through a softmax too, since kernels take for granted that they add up to 1.
    """
    if labels.dtype.kind == "i":
        return -log_softmax(x, axis=-1).sum(-1, where=_one_hot(labels, x.shape))
    same_shape(x, labels)
    return -(softmax(labels, axis=-1) * log_softmax(x, axis=-1)).sum(-1)


@op(lambda d: call(x := d.array(1, 2), d.shaped(*x.shape)))
def cross_entropy_with_logits(x: Array, labels: Array) -> Array:
    """Minus the sum of the products, over the batch size. It takes no softmax: `x` holds logarithms already."""
    same_shape(x, labels)
    return -np.vdot(x, labels) / (len(x) if x.ndim > 1 else 1)


def _focal(d: Draw) -> Call:
    x = d.array(2, 2, min_side=2)
    return call(x, d.constant(_labelled(d, x)[0]), **chosen(d, alpha=(1.0, 0.25), gamma=(0.0, 0.5, 1.0, 2.0)))


@op(_focal, domain=PROBABILITY)
def focal_loss(x: Array, target: Array, *, alpha: float = 1.0, gamma: float = 0.0) -> Array:
    """One loss for each row of probabilities."""
    p = x[_one_hot(target, x.shape)]
    return -alpha * (1 - p) ** gamma * np.log(p)


@op(_focal, poles=lambda x, target, **_: 10 * softmax(x, axis=-1)[_one_hot(target, x.shape)])
def softmax_focal_loss(x: Array, target: Array, *, alpha: float = 1.0, gamma: float = 0.0) -> Array:
    logs = log_softmax(x, axis=-1)[_one_hot(target, x.shape)]
    return -alpha * np.abs(np.expm1(logs)) ** gamma * logs


def _multi_margin(d: Draw) -> Call:
    x = d.array(1, 2)
    target, weight = _labelled(d, x)
    return call(x, d.constant(target), weight, **chosen(d, p=(1, 1, 2), margin=(1.0, 0.5, 2.0), reduction=REDUCTIONS))


def _violations(x: Array, target: Array, *_: Array, margin: float = 1.0, **__: Any) -> Array:
    hot = _one_hot(target, x.shape)
    return np.where(hot, -1.0, margin + x - x[hot].reshape(*target.shape, 1))


@op(_multi_margin, domain=(REAL, REAL, POSITIVE), kinks=_violations)
def multi_margin_loss(
    x: Array, target: Array, weight: Array | None = None, *, p: int = 1, margin: float = 1.0, reduction: str = "mean"
) -> Array:
    """The hinges of the wrong classes, summed and divided by the number of classes."""
    hinges = np.maximum(_violations(x, target, margin=margin), 0) ** p
    loss = mean_of(hinges, -1)
    return reduced(loss if weight is None else loss * _by_class(_one_hot(target, x.shape), weight).sum(-1), reduction)


def _multilabel_margin(d: Draw) -> Call:
    x = d.array(1, 2)
    target = d.indices(x.shape[-1], x.shape, unique=True, negative=False).astype(np.int64)
    for row in target.reshape(-1, x.shape[-1]):
        row[d.integer(1, len(row)) :] = -1
    return call(x, d.constant(target), reduction=d.choice(*REDUCTIONS))


@cached_by_value
def _right_and_wrong(target: Array) -> Array:
    """For each pair of classes, whether the target lists the first and not the second."""
    listed = np.where(np.minimum.accumulate(target, -1) < 0, -1, target)
    hits = (listed[..., None] == np.arange(target.shape[-1])).sum(-2)
    if hits.max() > 1 or target.max() >= target.shape[-1] or target.min() < -1:
        raise ValueError("each row must list different classes")
    return hits[..., None] > hits[..., None, :]


def _pair_violations(x: Array, target: Array, **_: Any) -> Array:
    same_shape(x, target)
    return np.where(_right_and_wrong(target), 1 - x[..., None] + x[..., None, :], -1.0)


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
    return reduced(mean_of(binary_cross_entropy_with_logits(x, target, weight, reduction="none"), -1), reduction)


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
        **chosen(d, reduction=REDUCTIONS, zero_infinity=(False, True)),
    )


@cached_by_value
def _path(labels: Array, blank: int) -> tuple[Array, Array]:
    """Each row's labels with blanks between and around them; and 0 where the state before may be skipped, or -inf."""
    if (labels == blank).any():
        raise ValueError("a label is the blank")
    path = np.full((len(labels), 2 * labels.shape[1] + 3), blank)
    path[:, 3::2] = labels
    return path[:, 2:], np.where(path[:, 2:] != path[:, :-2], 0.0, -np.inf)


def _alignments(logs: Array, labels: Array, blank: int) -> Array:
    """The log-probability of being in each state: (steps taken, batch, two that are never reached + states)."""
    path, skip = _path(labels, blank)
    states = np.full((len(logs) + 1, len(path), 2 + path.shape[1]), -np.inf)
    stay, advance, jump = states[..., 2:], states[..., 1:-1], states[..., :-2]
    stay[0, :, 0] = 0.0
    for t, row in enumerate(logs[:, np.arange(len(path))[:, None], path]):
        stay[t + 1] = row + np.logaddexp(np.logaddexp(stay[t], advance[t]), jump[t] + skip)
    return states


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
    if len(targets) != x.shape[1]:
        raise ValueError("each sample needs a row of labels")
    states = _alignments(log_softmax(x, axis=2), targets, blank).swapaxes(0, 1)
    rows = zip(states, input_lengths, target_lengths, strict=True)
    # A path ends on the last label or on the blank after it.
    loss = -np.array([np.logaddexp(row[n, 2 * m + 1], row[n, 2 * m + 2]) for row, n, m in rows])
    if zero_infinity:
        loss[np.isinf(loss)] = 0.0
    return reduced(loss / np.maximum(target_lengths, 1) if reduction == "mean" else loss, reduction)
