"""The core of a neural network: dense layers, biases, softmax and convolution."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.reductions import along_axis
from fuzzgrad.ops.registry import op, unary

Array = np.ndarray
Ints = int | tuple[int, ...]

unary("relu", lambda x: np.maximum(x, 0), kinks=lambda x: x)
unary("expit", lambda x: np.exp(-np.logaddexp(0, -x)))


@op(along_axis)
def log_softmax(x: Array, *, axis: int) -> Array:
    shifted = x - np.max(x, axis, keepdims=True)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@op(along_axis)
def softmax(x: Array, *, axis: int) -> Array:
    return np.exp(log_softmax(x, axis=axis))


def _bias_add(d: Draw) -> Call:
    x = d.array(1)
    axis = d.axis(x.ndim)
    return call(x, d.shaped(x.shape[axis]), axis=axis)


def bias_shape(ndim: int, axis: int) -> tuple[int, ...]:
    """The shape that lines a vector up with `axis`."""
    return (-1,) + (1,) * (ndim - 1 - axis % ndim)


@op(_bias_add)
def bias_add(x: Array, bias: Array, *, axis: int) -> Array:
    return x + bias.reshape(bias_shape(x.ndim, axis))


def _dense(d: Draw) -> Call:
    x, units = d.array(1, 4), d.side()
    return call(x, d.shaped(units, x.shape[-1]), d.shaped(units) if d.chance(0.4) else None)


@op(_dense)
def dense(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """The weight has a row for each output unit."""
    return x @ weight.T if bias is None else x @ weight.T + bias


def per_axis(value: Ints, count: int) -> tuple[int, ...]:
    """A stride, padding or dilation as one number for each spatial axis."""
    return (value,) * count if isinstance(value, int) else tuple(value)


def spatial(d: Draw, count: int, *options: int) -> Ints:
    """One of `options` for all spatial axes, or one for each."""
    return d.choice(*options) if d.chance(0.6) else tuple(d.choice(*options) for _ in range(count))


def windows(x: Array, kernel: tuple[int, ...], stride: Ints, dilation: Ints) -> Array:
    """A view of shape (batch, channels, *positions, *kernel) of an input that is already padded."""
    count = len(kernel)
    gaps = per_axis(dilation, count)
    spans = tuple((k - 1) * gap + 1 for k, gap in zip(kernel, gaps, strict=True))
    view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(-count, 0)))
    return view[tuple(slice(None, None, n) for n in (*[1] * (x.ndim - count), *per_axis(stride, count), *gaps))]


def padded(x: Array, padding: Ints, count: int, fill: float = 0.0) -> Array:
    """`x` with `fill` on both sides of its last `count` axes. Several times faster than `np.pad`."""
    widths = per_axis(padding, count)
    sides = list(zip(x.shape[-count:], widths, strict=True))
    out = np.full((*x.shape[:-count], *(n + 2 * p for n, p in sides)), fill, x.dtype)
    out[(slice(None),) * (x.ndim - count) + tuple(slice(p, p + n) for n, p in sides)] = x
    return out


def convolution(count: int) -> Callable[[Draw], Call]:
    """The `draw` of a convolution over `count` spatial axes."""

    def draw(d: Draw) -> Call:
        stride, padding = spatial(d, count, 1, 1, 2, 2, 3), spatial(d, count, 0, 0, 1, 2)
        dilation = spatial(d, count, 1, 1, 2)
        kernel = tuple(d.integer(1, 3 if count < 3 else 2) for _ in range(count))
        triples = zip(kernel, per_axis(dilation, count), per_axis(padding, count), strict=True)
        least = [max(1, (k - 1) * gap + 1 - 2 * p) for k, gap, p in triples]
        x = d.reuse(lambda s: len(s) == count + 2 and all(n >= m for n, m in zip(s[2:], least, strict=True)))
        room = 3 if d.max_size <= 300 else round(d.max_size ** (1 / count) / 3)
        x = x or Slot((d.choice(1, 1, 2), d.choice(1, 2, 2, 3, 4), *(m + d.integer(0, room) for m in least)))
        groups = d.choice(*(g for g in (1, 1, 2, 3, 4) if x.shape[1] % g == 0))
        units = groups * d.integer(1, 2)
        weight, bias = d.shaped(units, x.shape[1] // groups, *kernel), d.shaped(units) if d.chance(0.4) else None
        return call(x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups)

    return draw


def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlation of (batch, channels, *space) with (units, channels / groups, *kernel), padded with zeros."""
    count = x.ndim - 2
    if x.shape[1] != weight.shape[1] * groups or (bias is not None and bias.shape != weight.shape[:1]):
        raise ValueError("the weight or the bias does not fit the channels")
    view = windows(padded(x, padding, count), weight.shape[2:], stride, dilation)
    positions = view.shape[2 : 2 + count]
    columns = np.moveaxis(view, range(2, 2 + count), range(-count, 0)).reshape(len(x), groups, weight[0].size, -1)
    out = (weight.reshape(groups, -1, weight[0].size) @ columns).reshape(len(x), len(weight), *positions)
    return out if bias is None else out + bias.reshape(bias_shape(out.ndim, 1))


def _add_convolution(count: int) -> None:
    @op(convolution(count), f"conv{count}d")
    @wraps(conv)
    def ranked(x: Array, *operands: Array, **attrs: Any) -> Array:
        if x.ndim != count + 2:
            raise ValueError(f"conv{count}d takes an input of rank {count + 2}")
        return conv(x, *operands, **attrs)


for _count in (1, 2, 3):
    _add_convolution(_count)
