"""Activation functions."""

from __future__ import annotations

import numpy as np
from scipy import special

from fuzzgrad.ops.arrays import CLEAR, Array, Axes, along, clamped, mean_of
from fuzzgrad.ops.choices import along_axis, reduction, with_options
from fuzzgrad.ops.domains import POSITIVE, Interval
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.nn import softmax
from fuzzgrad.ops.registry import op, unary


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


unary("relu", lambda x: np.maximum(x, 0), kinks=lambda x: x)
unary("expit", lambda x: np.exp(-np.logaddexp(0, -x)))
unary("relu6", lambda x: clamped(x, 0, 6), kinks=lambda x: np.abs(x - 3) - 3)
unary("selu", lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772), kinks=lambda x: x)
unary("log_expit", lambda x: -np.logaddexp(0, -x))
unary("silu", lambda x: x * special.expit(x))
unary("quick_gelu", lambda x: x * special.expit(1.702 * x))
unary("mish", lambda x: x * np.tanh(np.logaddexp(0, x)))
unary("softsign", lambda x: x / (1 + np.abs(x)))
unary("tanhshrink", lambda x: x - np.tanh(x))
unary("hardsigmoid", lambda x: clamped(x / 6 + 0.5, 0, 1), kinks=lambda x: np.abs(x) - 3)
unary("hardswish", lambda x: x * clamped(x / 6 + 0.5, 0, 1), kinks=lambda x: np.abs(x) - 3)
unary("sparse_sigmoid", lambda x: clamped((x + 1) / 2, 0, 1), kinks=lambda x: np.abs(x) - 1)
unary("sparse_plus", lambda x: np.where(x >= 1, x, np.maximum(x + 1, 0) ** 2 / 4), domain=Interval(probe=(-1.0, 1.0)))
unary("log1mexp", lambda x: np.log1p(-np.exp(-x)), domain=POSITIVE)


@op(
    with_options(alpha=(1.0, 1.0, 1.0, 0.5, 2.0, -0.5)),
    kinks=lambda x, alpha=1.0: CLEAR if alpha == 1 else x,
    elementwise=True,
)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    """The slopes on either side of 0 agree where `alpha` is 1."""
    return _elu(x, alpha)


@op(with_options(alpha=(1.0, 1.0, 0.5, 2.0, -1.5)), elementwise=True)
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0) / alpha))


@op(with_options(approximate=("none", "tanh")), elementwise=True)
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    return x * special.ndtr(x)


@op(
    with_options(beta=(1.0, 1.0, 1.0, 2.0, 0.5, -1.5), threshold=(None, None, None, 1.0, 5.0)),
    poles=lambda x, beta=1.0, threshold=None: CLEAR if threshold is None else x - threshold / beta,
    elementwise=True,
)
def softplus(x: Array, *, beta: float = 1.0, threshold: float | None = None) -> Array:
    """It jumps to the identity where `beta * x` is above `threshold`."""
    soft = np.logaddexp(0, beta * x) / beta
    return soft if threshold is None else np.where(beta * x > threshold, x, soft)


@op(with_options(b=(4.0, 4.0, 1.0, 0.25)), elementwise=True)
def squareplus(x: Array, *, b: float = 4.0) -> Array:
    return (x + np.sqrt(x * x + b)) / 2


@op(
    with_options(negative_slope=(0.01, 0.01, 0.25, 0.0, 1.0, 2.0, -0.5)),
    kinks=lambda x, negative_slope=0.01: CLEAR if negative_slope == 1 else x,
    elementwise=True,
)
def leaky_relu(x: Array, *, negative_slope: float = 0.01) -> Array:
    return np.where(x > 0, x, negative_slope * x)


@op(with_options(lower=(0.125, 0.0, -0.25), upper=(1 / 3, 0.5)), kinks=lambda x, **_: x, elementwise=True)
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
    with_options(min_val=(-1.0, -1.0, -0.5, 0.0), max_val=(1.0, 1.0, 0.25, 2.0)),
    kinks=lambda x, min_val=-1.0, max_val=1.0: np.minimum(np.abs(x - min_val), np.abs(x - max_val)),
    elementwise=True,
)
def hardtanh(x: Array, *, min_val: float = -1.0, max_val: float = 1.0) -> Array:
    return clamped(x, min_val, max_val)


@op(
    with_options(lambd=(0.5, 0.5, 1.0, 0.0)),
    poles=lambda x, lambd=0.5: np.abs(x) - lambd if lambd else CLEAR,
    elementwise=True,
)
def hardshrink(x: Array, *, lambd: float = 0.5) -> Array:
    return np.where(np.abs(x) > lambd, x, 0.0)


@op(
    with_options(lambd=(0.5, 0.5, 1.0, 0.0)),
    kinks=lambda x, lambd=0.5: np.abs(x) - lambd if lambd else CLEAR,
    elementwise=True,
)
def softshrink(x: Array, *, lambd: float = 0.5) -> Array:
    return x - clamped(x, -lambd, lambd)


@op(
    with_options(threshold=(0.0, 0.5, -1.0), value=(0.0, 2.0, -1.0)),
    poles=lambda x, threshold, value: x - threshold,
    elementwise=True,
)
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
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ValueError("the axis must have an even length")
    return x[along(axis, x.ndim, slice(half))] * special.expit(x[along(axis, x.ndim, slice(half, None))])


@op(along_axis)
def softmin(x: Array, *, axis: int) -> Array:
    return softmax(-x, axis=axis)


@op(reduction)
def logmeanexp(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    top = x.max(axis, keepdims=True)
    out = top + np.log(mean_of(np.exp(x - top), axis, keepdims=True))
    return out if keepdims else out.squeeze(axis)
