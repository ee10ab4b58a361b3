"""Activation functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from fuzzgrad.ops.domains import POSITIVE, Interval
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.nn import softmax
from fuzzgrad.ops.reductions import along_axis
from fuzzgrad.ops.registry import op, unary

Array = np.ndarray
# The distances of a call that has no kink or pole.
CLEAR = np.ones(1)


def pick(d: Draw, **options: tuple[Any, ...]) -> dict[str, Any]:
    """One of the options for each attribute."""
    return {key: d.choice(*values) for key, values in options.items()}


def _with(**options: tuple[Any, ...]) -> Callable[[Draw], Call]:
    return lambda d: call(d.array(), **pick(d, **options))


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


unary("relu6", lambda x: np.clip(x, 0, 6), kinks=lambda x: np.abs(x - 3) - 3)
unary("selu", lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772), kinks=lambda x: x)
unary("log_expit", lambda x: -np.logaddexp(0, -x))
unary("silu", lambda x: x * special.expit(x))
unary("quick_gelu", lambda x: x * special.expit(1.702 * x))
unary("mish", lambda x: x * np.tanh(np.logaddexp(0, x)))
unary("softsign", lambda x: x / (1 + np.abs(x)))
unary("tanhshrink", lambda x: x - np.tanh(x))
unary("hardsigmoid", lambda x: np.clip(x / 6 + 0.5, 0, 1), kinks=lambda x: np.abs(x) - 3)
unary("hardswish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1), kinks=lambda x: np.abs(x) - 3)
unary("sparse_sigmoid", lambda x: np.clip((x + 1) / 2, 0, 1), kinks=lambda x: np.abs(x) - 1)
unary("sparse_plus", lambda x: np.where(x >= 1, x, np.maximum(x + 1, 0) ** 2 / 4), domain=Interval(probe=(-1.0, 1.0)))
unary("log1mexp", lambda x: np.log1p(-np.exp(-x)), domain=POSITIVE)


@op(_with(alpha=(1.0, 1.0, 1.0, 0.5, 2.0, -0.5)), kinks=lambda x, alpha=1.0: CLEAR if alpha == 1 else x)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    """The slopes on either side of 0 agree where `alpha` is 1."""
    return _elu(x, alpha)


@op(_with(alpha=(1.0, 1.0, 0.5, 2.0, -1.5)))
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0) / alpha))


@op(_with(approximate=("none", "tanh")))
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    return x * special.ndtr(x)


@op(
    _with(beta=(1.0, 1.0, 1.0, 2.0, 0.5, -1.5), threshold=(None, None, None, 1.0, 5.0)),
    poles=lambda x, beta=1.0, threshold=None: CLEAR if threshold is None else x - threshold / beta,
)
def softplus(x: Array, *, beta: float = 1.0, threshold: float | None = None) -> Array:
    """It jumps to the identity where `beta * x` is above `threshold`."""
    soft = np.logaddexp(0, beta * x) / beta
    return soft if threshold is None else np.where(beta * x > threshold, x, soft)


@op(_with(b=(4.0, 4.0, 1.0, 0.25)))
def squareplus(x: Array, *, b: float = 4.0) -> Array:
    return (x + np.sqrt(x * x + b)) / 2


@op(
    _with(negative_slope=(0.01, 0.01, 0.25, 0.0, 1.0, 2.0, -0.5)),
    kinks=lambda x, negative_slope=0.01: CLEAR if negative_slope == 1 else x,
)
def leaky_relu(x: Array, *, negative_slope: float = 0.01) -> Array:
    return np.where(x > 0, x, negative_slope * x)


@op(_with(lower=(0.125, 0.0, -0.25), upper=(1 / 3, 0.5)), kinks=lambda x, **_: x)
def rrelu(x: Array, *, lower: float = 0.125, upper: float = 1 / 3) -> Array:
    """Outside training, where the negative slope is the middle of its range."""
    return leaky_relu(x, negative_slope=(lower + upper) / 2)


def _prelu(d: Draw) -> Call:
    x = d.array()
    return call(x, d.shaped(x.shape[1] if x.ndim > 1 and d.chance(0.7) else 1))


@op(_prelu, kinks=lambda x, weight: x)
def prelu(x: Array, weight: Array) -> Array:
    """The weight is a vector with one slope, or with one for each position along axis 1."""
    if weight.shape not in ((1,), x.shape[1:2] or (1,)):
        raise ValueError("the weight does not fit the channels")
    return np.where(x > 0, x, x * weight.reshape((-1,) + (1,) * (x.ndim - 2) if x.ndim else ()))


@op(
    _with(min_val=(-1.0, -1.0, -0.5, 0.0), max_val=(1.0, 1.0, 0.25, 2.0)),
    kinks=lambda x, min_val=-1.0, max_val=1.0: np.minimum(np.abs(x - min_val), np.abs(x - max_val)),
)
def hardtanh(x: Array, *, min_val: float = -1.0, max_val: float = 1.0) -> Array:
    return np.clip(x, min_val, max_val)


@op(_with(lambd=(0.5, 0.5, 1.0, 0.0)), poles=lambda x, lambd=0.5: np.abs(x) - lambd if lambd else CLEAR)
def hardshrink(x: Array, *, lambd: float = 0.5) -> Array:
    return np.where(np.abs(x) > lambd, x, 0.0)


@op(_with(lambd=(0.5, 0.5, 1.0, 0.0)), kinks=lambda x, lambd=0.5: np.abs(x) - lambd if lambd else CLEAR)
def softshrink(x: Array, *, lambd: float = 0.5) -> Array:
    return x - np.clip(x, -lambd, lambd)


@op(_with(threshold=(0.0, 0.5, -1.0), value=(0.0, 2.0, -1.0)), poles=lambda x, threshold, value: x - threshold)
def threshold(x: Array, *, threshold: float, value: float) -> Array:
    return np.where(x > threshold, x, value)


def _glu(d: Draw) -> Call:
    x = d.array(1)
    axis = d.axis(x.ndim)
    if x.shape[axis] % 2:
        x = Slot(tuple(n + (k == axis % x.ndim) for k, n in enumerate(x.shape)))
    return call(x, axis=axis)


@op(_glu)
def glu(x: Array, *, axis: int = -1) -> Array:
    """The first half along `axis`, gated by the second."""
    value, gate = np.split(x, 2, axis)
    return value * special.expit(gate)


@op(along_axis)
def softmin(x: Array, *, axis: int) -> Array:
    return softmax(-x, axis=axis)


def _logmeanexp(d: Draw) -> Call:
    x = d.array()
    return call(x, axis=d.axes(x.ndim), keepdims=d.chance(0.4))


@op(_logmeanexp)
def logmeanexp(x: Array, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Array:
    top = np.max(x, axis, keepdims=True)
    out = top + np.log(np.mean(np.exp(x - top), axis, keepdims=True))
    return out if keepdims else np.squeeze(out, axis)
