"""Convolutions and rearrangements of arrays of shape (batch, channels, *space)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, Ints, bias_shape, cached, moved
from fuzzgrad.ops.choices import image, spatial
from fuzzgrad.ops.domains import Shape
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.registry import op
from fuzzgrad.ops.windows import Windows, least_sides, per_axis, sliding


def _transposed(count: int) -> Callable[[Draw], Call]:
    def draw(d: Draw) -> Call:
        stride, padding = spatial(d, count, 1, 1, 2, 2, 3), spatial(d, count, 0, 0, 0, 1, 2)
        dilation = spatial(d, count, 1, 1, 2)
        kernel = [d.integer(1, 3 if count < 3 else 2) for _ in range(count)]
        axes = list(zip(kernel, *(per_axis(v, count) for v in (stride, padding, dilation)), strict=True))
        x = image(d, [1 + max(0, math.ceil((2 * p - gap * (k - 1)) / s)) for k, s, p, gap in axes], 4 - count)
        extra = tuple(d.integer(0, max(s, gap) - 1) for _, s, _, gap in axes) if d.chance(0.4) else 0
        groups, units = d.choice(*(g for g in (1, 1, 2, 3, 4) if x.shape[1] % g == 0)), d.integer(1, 2)
        weight, bias = d.shaped(x.shape[1], units, *kernel), d.shaped(groups * units) if d.chance(0.4) else None
        attrs = {"stride": stride, "padding": padding, "output_padding": extra, "dilation": dilation, "groups": groups}
        return call(x, weight, bias, **attrs)

    return draw


@cached
def _reached(sides: Shape, kernel: Shape, stride: Ints, padding: Ints, output_padding: Ints, dilation: Ints) -> Windows:
    """The window of the output that each position of the input adds to."""
    settings = [per_axis(v, len(sides)) for v in (stride, padding, output_padding, dilation)]
    axes = list(zip(sides, kernel, *settings, strict=True))
    if any(extra >= max(s, gap) for _, _, s, _, extra, gap in axes):
        raise ValueError("the output padding is too large")
    size = tuple((n - 1) * s - 2 * p + gap * (k - 1) + extra + 1 for n, k, s, p, extra, gap in axes)
    # The output padding may leave room for further windows.
    spans = sliding(size, kernel, stride, padding, dilation).spans
    return Windows(size, tuple(axis[:n] for axis, n in zip(spans, sides, strict=True)))


def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Array:
    """The transpose of a convolution. The weight has shape (channels, units / groups, *kernel)."""
    if len(weight) != x.shape[1]:
        raise ValueError("the weight does not fit the channels")
    windows = _reached(x.shape[2:], weight.shape[2:], stride, padding, output_padding, dilation)
    units, shared = weight.shape[1] * groups, len(weight) // groups
    inputs = x.reshape(len(x), groups, 1, shared, -1).swapaxes(-1, -2)
    patches = inputs @ weight.reshape(groups, shared, weight.shape[1], -1).swapaxes(1, 2)
    out = windows.scatter(patches.reshape(len(x), units, *patches.shape[-2:]))
    return out if bias is None else out + bias.reshape(units).reshape(bias_shape(out.ndim, 1))


for _count in (1, 2, 3):
    op(_transposed(_count), f"conv_transpose{_count}d")(conv_transpose)


def _patches(d: Draw) -> tuple[list[int], dict[str, Any]]:
    """The attributes of `unfold` and `fold`, and the smallest image that they fit."""
    attrs = {
        "kernel_size": spatial(d, 2, 1, 2, 2, 3),
        "dilation": spatial(d, 2, 1, 1, 2),
        "padding": spatial(d, 2, 0, 0, 1),
        "stride": spatial(d, 2, 1, 2, 3),
    }
    return least_sides(2, attrs["kernel_size"], attrs["padding"], attrs["dilation"]), attrs


def _unfold(d: Draw) -> Call:
    least, attrs = _patches(d)
    return call(image(d, least, 2), **attrs)


@op(_unfold)
def unfold(x: Array, *, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Array:
    """The windows of an image as columns: (batch, channels * kernel, positions)."""
    patches = sliding(x.shape[-2:], kernel_size, stride, padding, dilation).gather(x)
    return patches.transpose(0, 1, 4, 2, 3).reshape(len(x), -1, patches.shape[2] * patches.shape[3])


def _fold(d: Draw) -> Call:
    least, attrs = _patches(d)
    size = tuple(n + d.integer(0, 2) for n in least)
    columns = unfold(np.zeros((d.choice(1, 1, 2), d.choice(1, 1, 2), *size)), **attrs)
    return call(d.shaped(*columns.shape), output_size=size, **attrs)


@op(_fold)
def fold(
    x: Array, *, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Array:
    """The transpose of `unfold`."""
    windows = sliding(per_axis(output_size, 2), kernel_size, stride, padding, dilation)
    taps = windows.places.shape[-1]
    return windows.scatter(x.reshape(len(x), x.shape[1] // taps, taps, math.prod(windows.grid)).swapaxes(2, 3))


def _blocks(d: Draw, channels: int, side: int) -> Slot:
    """An operand whose last three axes are multiples of `channels`, `side` and `side`."""
    found = d.reuse(lambda s: len(s) > 2 and not (s[-3] % channels or s[-2] % side or s[-1] % side))
    outer = d.choice((), (1,), (1,), (2,), (2, 1))
    return found or Slot((*outer, *(n * d.integer(1, 2) for n in (channels, side, side))))


@op(lambda d: call(_blocks(d, (r := d.choice(1, 2, 2, 3)) ** 2, 1), upscale_factor=r))
def pixel_shuffle(x: Array, *, upscale_factor: int) -> Array:
    *outer, channels, height, width = x.shape
    r = upscale_factor
    blocks = x.reshape(*outer, channels // r**2, r, r, height, width)
    return moved(blocks, (-4, -3), (-3, -1)).reshape(*outer, -1, height * r, width * r)


@op(lambda d: call(_blocks(d, 1, r := d.choice(1, 2, 2, 3)), downscale_factor=r))
def pixel_unshuffle(x: Array, *, downscale_factor: int) -> Array:
    *outer, channels, height, width = x.shape
    r = downscale_factor
    blocks = x.reshape(*outer, channels, height // r, r, width // r, r)
    return moved(blocks, (-3, -1), (-4, -3)).reshape(*outer, -1, height // r, width // r)


def _channel_shuffle(d: Draw) -> Call:
    groups = d.choice(1, 2, 2, 3)
    x = d.reuse(lambda s: len(s) > 2 and s[1] % groups == 0)
    space = [d.integer(1, 3) for _ in range(d.integer(1, 2))]
    return call(x or Slot((d.integer(1, 2), groups * d.integer(1, 3), *space)), groups=groups)


@op(_channel_shuffle)
def channel_shuffle(x: Array, *, groups: int) -> Array:
    return x.reshape(len(x), groups, x.shape[1] // groups, -1).swapaxes(1, 2).reshape(x.shape)
