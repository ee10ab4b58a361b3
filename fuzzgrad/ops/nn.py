"""The core of a neural network: dense layers, biases, softmax and convolution."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, Ints, bias_shape, moved
from fuzzgrad.ops.choices import along_axis, image, spatial
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import op
from fuzzgrad.ops.windows import least_sides, sliding


@op(along_axis)
def log_softmax(x: Array, *, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@op(along_axis)
def softmax(x: Array, *, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _bias_add(d: Draw) -> Call:
    x = d.array(1)
    axis = d.axis(x.ndim)
    return call(x, d.shaped(x.shape[axis]), axis=axis)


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


def _convolution(count: int) -> Callable[[Draw], Call]:
    """The `draw` of a convolution over `count` spatial axes."""

    def draw(d: Draw) -> Call:
        stride, padding = spatial(d, count, 1, 1, 2, 2, 3), spatial(d, count, 0, 0, 1, 2)
        dilation = spatial(d, count, 1, 1, 2)
        kernel = tuple(d.integer(1, 3 if count < 3 else 2) for _ in range(count))
        room = 3 if d.max_size <= 300 else round(d.max_size ** (1 / count) / 3)
        x = image(d, least_sides(count, kernel, padding, dilation), room, channels=(1, 2, 2, 3, 4))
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
    if x.shape[1] != weight.shape[1] * groups or (bias is not None and bias.shape != weight.shape[:1]):
        raise ValueError("the weight or the bias does not fit the channels")
    windows, taps = sliding(x.shape[2:], weight.shape[2:], stride, padding, dilation), math.prod(weight.shape[1:])
    columns = moved(windows.gather(x), -1, 2).reshape(len(x), groups, taps, -1)
    out = (weight.reshape(groups, -1, taps) @ columns).reshape(len(x), len(weight), *windows.grid)
    return out if bias is None else out + bias.reshape(bias_shape(out.ndim, 1))


def _add_convolution(count: int) -> None:
    @op(_convolution(count), f"conv{count}d")
    @wraps(conv)
    def ranked(x: Array, *operands: Array, **attrs: Any) -> Array:
        if x.ndim != count + 2:
            raise ValueError(f"conv{count}d takes an input of rank {count + 2}")
        return conv(x, *operands, **attrs)


for _count in (1, 2, 3):
    _add_convolution(_count)
