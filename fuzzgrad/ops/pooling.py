"""Pooling over the last one, two or three axes of (batch, channels, *space). The batch axis may be missing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, Ints, cached, cached_by_value, gaps_to_max, has_repeats, numbered, same_shape
from fuzzgrad.ops.choices import image, spatial
from fuzzgrad.ops.domains import POSITIVE, REAL, Shape
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.registry import op
from fuzzgrad.ops.windows import Windows, adaptive, least_sides, per_axis, sliding


def _sides(shape: Shape, count: int) -> Shape:
    if len(shape) - count not in (1, 2):
        raise ValueError("pooling needs channels, and at most a batch before them")
    return shape[-count:]


@cached
def _windows(
    count: int,
    shape: Shape,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Windows:
    if any(2 * p > k for p, k in zip(per_axis(padding, count), per_axis(kernel_size, count), strict=True)):
        raise ValueError("the padding is over half of the kernel")
    return sliding(_sides(shape, count), kernel_size, stride or kernel_size, padding, dilation, ceil_mode)


def _input(d: Draw, least: list[int]) -> Slot:
    x = image(d, least, (5, 3, 1)[len(least) - 1])
    return Slot(x.shape[1:]) if d.chance(0.1) else x


def _pool(d: Draw, count: int, pads: bool = True, dilates: bool = False) -> Call:
    kernel = spatial(d, count, *((1, 2, 2, 3, 3, 4), (1, 2, 2, 3, 3), (1, 2, 2, 3))[count - 1])
    sizes = per_axis(kernel, count)
    padding: Any = d.choice(0, min(sizes) // 2, tuple(d.integer(0, k // 2) for k in sizes)) if pads else 0
    dilation = spatial(d, count, 1, 1, 2) if dilates else 1
    x = _input(d, least_sides(count, kernel, padding, dilation))
    stride = None if d.chance(0.25) else spatial(d, count, 1, 2, 2, 3)
    optional = {**({"padding": padding} if pads else {}), **({"dilation": dilation} if dilates else {})}
    # Rounding up changes something only where the windows leave a remainder, so it is mostly drawn there.
    down, up = (_windows(count, x.shape, kernel, stride, padding, dilation, ceil_mode) for ceil_mode in (False, True))
    return call(x, kernel_size=kernel, stride=stride, ceil_mode=d.chance(0.2 if down == up else 0.7), **optional)


def _add_max(count: int) -> None:
    def ties(x: Array, **attrs: Any) -> Array:
        return gaps_to_max(_windows(count, x.shape, **attrs).gather(x, -np.inf))

    @op(lambda d: _pool(d, count, dilates=True), f"max_pool{count}d", kinks=ties)
    def max_pool(
        x: Array,
        *,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> Array:
        """The stride defaults to the kernel's size, and padding never wins."""
        return _windows(count, x.shape, kernel_size, stride, padding, dilation, ceil_mode).gather(x, -np.inf).max(-1)


def _add_average(count: int) -> Callable[..., Array]:
    def draw(d: Draw) -> Call:
        operands, attrs = _pool(d, count)
        divisor = d.integer(1, 5) if count > 1 and d.chance(0.2) else None
        return call(*operands, **attrs, count_include_pad=d.chance(0.6), divisor_override=divisor)

    @op(draw, f"avg_pool{count}d")
    def avg_pool(
        x: Array,
        *,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Array:
        """What `ceil_mode` lets hang over the padding is never counted."""
        windows = _windows(count, x.shape, kernel_size, stride, padding, 1, ceil_mode)
        sizes = windows.padded_counts if count_include_pad else windows.counts
        return windows.gather(x).sum(-1) / (divisor_override or sizes)

    return avg_pool


def _add_power(count: int, avg_pool: Callable[..., Array]) -> None:
    def draw(d: Draw) -> Call:
        operands, attrs = _pool(d, count, pads=False)
        return call(*operands, **attrs, norm_type=d.choice(1.0, 2.0, 2.0, 3.0, 1.5))

    def lp_pool(
        x: Array, *, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
    ) -> Array:
        """A window that hangs over the edge is scaled up to the kernel's size."""
        mean = avg_pool(x**norm_type, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode)
        return (mean * math.prod(per_axis(kernel_size, count))) ** (1 / norm_type)

    def domain(x: Any, norm_type: float, **_: Any) -> Any:
        return REAL if norm_type in (1, 2) else POSITIVE

    op(draw, f"lp_pool{count}d", domain=domain, poles=lp_pool)(lp_pool)


def _add_adaptive(count: int) -> None:
    def draw(d: Draw) -> Call:
        return call(
            _input(d, [d.integer(1, 2)] * count), output_size=spatial(d, count, *(1, 2, 2, 3, 4, 5)[: 7 - count])
        )

    def ties(x: Array, output_size: Ints) -> Array:
        return gaps_to_max(adaptive(_sides(x.shape, count), output_size).gather(x, -np.inf))

    @op(draw, f"adaptive_max_pool{count}d", kinks=ties)
    def adaptive_max_pool(x: Array, *, output_size: Ints) -> Array:
        return adaptive(_sides(x.shape, count), output_size).gather(x, -np.inf).max(-1)

    @op(draw, f"adaptive_avg_pool{count}d")
    def adaptive_avg_pool(x: Array, *, output_size: Ints) -> Array:
        windows = adaptive(_sides(x.shape, count), output_size)
        return windows.gather(x).sum(-1) / windows.counts


@cached_by_value
def _unpooled_places(indices: Array, room: int) -> Array:
    """The flat position of each value in the whole result, where each channel has `room` elements."""
    flat = indices.reshape(*indices.shape[:2], -1)
    places = numbered((*indices.shape[:2], 1)) * room + np.arange(room)[flat]
    if has_repeats(places):
        raise ValueError("each value needs a position of its own")
    return places.reshape(indices.shape)


def _add_unpool(count: int) -> None:
    def draw(d: Draw) -> Call:
        x, kernel = image(d, [1] * count, 4 - count), spatial(d, count, 1, 2, 2)
        size = math.prod(x.shape[2:])
        room = size * math.prod(per_axis(kernel, count))
        indices = d.indices(room, (*x.shape[:2], size), unique=True, negative=False).astype(np.int64)
        return call(x, d.constant(indices.reshape(x.shape)), kernel_size=kernel)

    @op(draw, f"max_unpool{count}d")
    def max_unpool(x: Array, indices: Array, *, kernel_size: Ints) -> Array:
        """Zeros, with each value at its flat position within its channel. No position is named twice."""
        sides = [n * k for n, k in zip(x.shape[2:], per_axis(kernel_size, count), strict=True)]
        same_shape(x, indices)
        out = np.zeros((*x.shape[:2], *sides))
        out.put(_unpooled_places(indices, math.prod(sides)), x)
        return out


for _count in (1, 2, 3):
    _add_max(_count)
    _add_power(_count, _add_average(_count))
    _add_adaptive(_count)
    _add_unpool(_count)
