"""Normalisation layers. Variances divide by n, and `eps` is added under the root."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, Axes, bias_shape, mean_of, moved, variance
from fuzzgrad.ops.choices import chosen
from fuzzgrad.ops.domains import POSITIVE, REAL, Shape
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.registry import op
from fuzzgrad.ops.windows import sliding

_EPS = (1e-5, 1e-5, 1e-3, 0.125)


def weight_and_bias(weight: Any, bias: Any, bias_only: bool) -> tuple[Any, Any]:
    """Optional operands come last, so with `bias_only` the one in the weight's place is the bias."""
    if bias_only and (weight is None or bias is not None):
        raise ValueError("bias_only needs exactly one of the two operands")
    return (None, weight) if bias_only else (weight, bias)


def _affine_call(d: Draw, operands: list[Slot], shape: Shape, **attrs: Any) -> Call:
    count = d.choice(0, 1, 2, 2, 2)
    affine = [d.shaped(*shape) for _ in range(count)]
    return call(*operands, *affine, **attrs, eps=d.choice(*_EPS), bias_only=count == 1 and d.chance(0.4))


def _lined_up(v: Array, x: Array, shape: Shape, axis: int | None) -> Array:
    if v.shape != shape:
        raise ValueError(f"a parameter has shape {v.shape}, not {shape}")
    return v if axis is None else v.reshape(bias_shape(x.ndim, axis))


def _affine(y: Array, weight: Any, bias: Any, bias_only: bool, shape: Shape, axis: int | None = None) -> Array:
    weight, bias = weight_and_bias(weight, bias, bias_only)
    y = y if weight is None else y * _lined_up(weight, y, shape, axis)
    return y if bias is None else y + _lined_up(bias, y, shape, axis)


def _last(x: Array, rank: int = 1, **_: Any) -> tuple[Array, Any]:
    return x, tuple(range(-rank, 0))


def _groups(x: Array, num_groups: int, **_: Any) -> tuple[Array, Any]:
    if x.shape[1] % num_groups:
        raise ValueError("the groups do not divide the channels")
    return x.reshape(len(x), num_groups, -1), 2


def _instances(x: Array, **_: Any) -> tuple[Array, Any]:
    return _groups(x, x.shape[1])


def _batch(x: Array, axis: int = 1, **_: Any) -> tuple[Array, Any]:
    others = list(range(x.ndim))
    del others[axis]
    return x, tuple(others)


def _deviation(grouped: Callable[..., tuple[Array, Any]]) -> Callable[..., Array]:
    """The `poles` of a norm. Equal values are smooth, and are allowed where `eps` is large enough to show it."""
    return lambda x, *_, eps=1e-5, **attrs: np.sqrt(variance(*grouped(x, **attrs)) + eps)


def _standard(x: Array, axis: Any, eps: float) -> Array:
    centred = x - mean_of(x, axis, keepdims=True)
    return centred / np.sqrt(mean_of(centred * centred, axis, keepdims=True) + eps)


def _layer_norm(d: Draw) -> Call:
    x = d.array(1)
    rank = d.choice(1, d.integer(1, x.ndim))
    return _affine_call(d, [x], x.shape[-rank:], rank=rank)


@op(_layer_norm, poles=_deviation(_last))
def layer_norm(
    x: Array, weight: Any = None, bias: Any = None, *, rank: int = 1, eps: float = 1e-5, bias_only: bool = False
) -> Array:
    """Over the last `rank` axes, whose shape the weight and the bias have."""
    return _affine(_standard(*_last(x, rank), eps), weight, bias, bias_only, x.shape[-rank:])


def _group_norm(d: Draw) -> Call:
    x = d.array(2)
    divisors = [n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0]
    return _affine_call(d, [x], x.shape[1:2], num_groups=d.choice(*divisors))


@op(_group_norm, poles=_deviation(_groups))
def group_norm(
    x: Array, weight: Any = None, bias: Any = None, *, num_groups: int, eps: float = 1e-5, bias_only: bool = False
) -> Array:
    """Channels lie along axis 1, and each has its own weight and bias."""
    y = _standard(*_groups(x, num_groups), eps).reshape(x.shape)
    return _affine(y, weight, bias, bias_only, x.shape[1:2], 1)


@op(lambda d: _affine_call(d, [x := d.array(3)], x.shape[1:2]), poles=_deviation(_instances))
def instance_norm(
    x: Array, weight: Any = None, bias: Any = None, *, eps: float = 1e-5, bias_only: bool = False
) -> Array:
    return group_norm(x, weight, bias, num_groups=x.shape[1], eps=eps, bias_only=bias_only)


def _batch_norm(d: Draw, given: int = 0) -> Call:
    x = d.array(4, 4) if d.chance(0.3) else d.array(2)
    axis = 1 if d.chance(0.7) else d.axis(x.ndim)
    statistics = [Slot((x.shape[axis],), fixed=True) for _ in range(given)]
    return _affine_call(d, [x, *statistics], (x.shape[axis],), axis=axis)


@op(_batch_norm, poles=_deviation(_batch))
def batch_norm(
    x: Array, weight: Any = None, bias: Any = None, *, axis: int = 1, eps: float = 1e-5, bias_only: bool = False
) -> Array:
    """In training: with the batch's own statistics, over every axis but `axis`."""
    return _affine(_standard(*_batch(x, axis), eps), weight, bias, bias_only, (x.shape[axis],), axis)


@op(lambda d: _batch_norm(d, given=2), domain=(REAL, REAL, POSITIVE))
def batch_norm_inference(
    x: Array,
    mean: Array,
    var: Array,
    weight: Any = None,
    bias: Any = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
    bias_only: bool = False,
) -> Array:
    """With given statistics, which are not differentiated."""
    shape = (x.shape[axis],)
    y = (x - _lined_up(mean, x, shape, axis)) / np.sqrt(_lined_up(var, x, shape, axis) + eps)
    return _affine(y, weight, bias, bias_only, shape, axis)


def _rms_norm(d: Draw) -> Call:
    x = d.array(1)
    rank = d.choice(1, d.integer(1, x.ndim))
    return call(x, d.shaped(*x.shape[-rank:]) if d.chance(0.6) else None, rank=rank, eps=d.choice(*_EPS))


def _rms(x: Array, *_: Array, rank: int = 1, eps: float = 1e-5) -> Array:
    return np.sqrt(mean_of(*_last(x * x, rank), keepdims=True) + eps)


@op(_rms_norm, poles=_rms)
def rms_norm(x: Array, weight: Any = None, *, rank: int = 1, eps: float = 1e-5) -> Array:
    return _affine(x / _rms(x, rank=rank, eps=eps), weight, None, False, x.shape[-rank:])


def _standardize(d: Draw) -> Call:
    x = d.array(1)
    return call(x, axis=d.axes(x.ndim), eps=d.choice(*_EPS))


@op(_standardize, poles=_deviation(lambda x, axis=-1: (x, axis)))
def standardize(x: Array, *, axis: Axes = -1, eps: float = 1e-5) -> Array:
    return _standard(x, axis, eps)


def _response_call(d: Draw) -> Call:
    return call(d.array(3), size=d.integer(1, 5), **chosen(d, alpha=(1e-4, 0.5, 2.0), beta=(0.75, 1.0), k=(1.0, 2.0)))


@op(_response_call)
def local_response_norm(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Array:
    """The mean square is over `size` channels along axis 1, starting `size // 2` before each."""
    squares = moved(x * x, 1, -1)
    total = sliding(x.shape[1:2], size, 1, size // 2, 1).gather(squares).sum(-1)[..., : x.shape[1]]
    return x / (k + alpha / size * moved(total, -1, 1)) ** beta
