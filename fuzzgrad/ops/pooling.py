"""Pooling over the last one, two or three axes of (batch, channels, *space). The batch axis may be missing."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from fuzzgrad.ops.domains import POSITIVE, REAL, Shape
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.nn import Ints, per_axis, spatial
from fuzzgrad.ops.registry import op
from fuzzgrad.ops.spatial import image

Array = np.ndarray
# Along one axis, the positions in each window. Those outside the axis are padding.
Spans = tuple[range, ...]


def _sliding(n: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> Spans:
    """With `ceil_mode` the last window may hang over the padding, if it starts inside the input."""
    span = dilation * (kernel - 1) + 1
    count = (n + 2 * padding - span + (stride - 1) * ceil_mode) // stride + 1
    count -= ceil_mode and (count - 1) * stride >= n + padding
    if 2 * padding > kernel or n + 2 * padding < span:
        raise ValueError("the window does not fit the input or the padding")
    starts = range(-padding, count * stride - padding, stride)
    return tuple(range(start, min(start + span, n + padding), dilation) for start in starts)


def adaptive_spans(n: int, count: int) -> Spans:
    return tuple(range(i * n // count, -(-(i + 1) * n // count)) for i in range(count))


@lru_cache(maxsize=64)
def _positions(sides: Shape, spans: tuple[Spans, ...]) -> Array:
    """Flat positions, of shape (*windows, elements), with -1 for padding."""
    flat = np.zeros((1,), int)
    for n, axis in zip(sides, spans, strict=True):
        width = max(map(len, axis))
        rows = np.array([[*span, *[-1] * (width - len(span))] for span in axis])[:, None, :]
        outer = flat[..., None, :, None]
        flat = np.where((outer < 0) | (rows < 0) | (rows >= n), -1, outer * n + rows)
        flat = flat.reshape(*flat.shape[:-2], -1)
    return flat


def _gathered(x: Array, spans: tuple[Spans, ...], fill: float) -> Array:
    """The elements of each window, on a new last axis."""
    lead = x.shape[: -len(spans)]
    if len(lead) not in (1, 2):
        raise ValueError("pooling needs channels, and at most a batch before them")
    flat = np.concatenate([x.reshape(*lead, -1), np.full((*lead, 1), fill)], -1)
    return flat[..., _positions(x.shape[len(lead) :], spans)]


def _lead(elements: Array) -> Array:
    """How far each window's largest element is ahead of the others."""
    ordered = np.sort(elements)
    return ordered[..., -1:] - ordered[..., :-1]


def _input(d: Draw, least: list[int]) -> Slot:
    x = image(d, least, (5, 3, 1)[len(least) - 1])
    return Slot(x.shape[1:]) if d.chance(0.1) else x


def _pool(d: Draw, count: int, pads: bool = True, dilates: bool = False) -> Call:
    kernel = spatial(d, count, *((1, 2, 2, 3, 3, 4), (1, 2, 2, 3, 3), (1, 2, 2, 3))[count - 1])
    sizes = per_axis(kernel, count)
    padding: Any = d.choice(0, min(sizes) // 2, tuple(d.integer(0, k // 2) for k in sizes)) if pads else 0
    dilation = spatial(d, count, 1, 1, 2) if dilates else 1
    axes = zip(sizes, per_axis(padding, count), per_axis(dilation, count), strict=True)
    x = _input(d, [max(1, gap * (k - 1) + 1 - 2 * p) for k, p, gap in axes])
    stride = None if d.chance(0.25) else spatial(d, count, 1, 2, 2, 3)
    optional = {**({"padding": padding} if pads else {}), **({"dilation": dilation} if dilates else {})}
    # Rounding up changes something only where the windows leave a remainder, so it is mostly drawn there.
    down, up = (_spans(count, x, kernel, stride, padding, dilation, ceil_mode) for ceil_mode in (False, True))
    return call(x, kernel_size=kernel, stride=stride, ceil_mode=d.chance(0.2 if down == up else 0.7), **optional)


def _spans(
    count: int,
    x: Array | Slot,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> tuple[Spans, ...]:
    settings = [per_axis(v, count) for v in (kernel_size, stride or kernel_size, padding, dilation)]
    return tuple(
        _sliding(n, k, s, p, gap, ceil_mode) for n, k, s, p, gap in zip(x.shape[-count:], *settings, strict=True)
    )


def _add_max(count: int) -> None:
    def ties(x: Array, **attrs: Any) -> Array:
        return _lead(_gathered(x, _spans(count, x, **attrs), -np.inf))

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
        return _gathered(x, _spans(count, x, kernel_size, stride, padding, dilation, ceil_mode), -np.inf).max(-1)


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
        spans = _spans(count, x, kernel_size, stride, padding, 1, ceil_mode)
        if count_include_pad:
            sizes = reduce(np.multiply.outer, [np.array([len(span) for span in axis]) for axis in spans])
        else:
            sizes = np.sum(_positions(x.shape[-count:], spans) >= 0, -1)
        return _gathered(x, spans, 0.0).sum(-1) / (divisor_override or sizes)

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

    def spans(x: Array, output_size: Ints) -> tuple[Spans, ...]:
        return tuple(adaptive_spans(n, m) for n, m in zip(x.shape[-count:], per_axis(output_size, count), strict=True))

    def ties(x: Array, output_size: Ints) -> Array:
        return _lead(_gathered(x, spans(x, output_size), -np.inf))

    @op(draw, f"adaptive_max_pool{count}d", kinks=ties)
    def adaptive_max_pool(x: Array, *, output_size: Ints) -> Array:
        return _gathered(x, spans(x, output_size), -np.inf).max(-1)

    @op(draw, f"adaptive_avg_pool{count}d")
    def adaptive_avg_pool(x: Array, *, output_size: Ints) -> Array:
        found = spans(x, output_size)
        return _gathered(x, found, 0.0).sum(-1) / np.sum(_positions(x.shape[-count:], found) >= 0, -1)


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
        flat = indices.reshape(*x.shape[:2], -1)
        if indices.shape != x.shape or not np.diff(np.sort(flat)).all():
            raise ValueError("each value needs a position of its own")
        out = np.zeros((*x.shape[:2], math.prod(sides)))
        np.put_along_axis(out, flat, x.reshape(flat.shape), -1)
        return out.reshape(*x.shape[:2], *sides)


for _count in (1, 2, 3):
    _add_max(_count)
    _add_power(_count, _add_average(_count))
    _add_adaptive(_count)
    _add_unpool(_count)
