"""Where the windows of a convolution or a pooling lie in the last axes of an array."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from fuzzgrad.ops.arrays import Array, Ints, cached
from fuzzgrad.ops.domains import Shape

# Along one axis, the positions in each window. Those outside the axis are padding.
Spans = tuple[range, ...]


def per_axis(value: Ints, count: int) -> tuple[int, ...]:
    """A stride, padding or dilation as one number for each spatial axis."""
    return (value,) * count if isinstance(value, int) else tuple(value)


def least_sides(count: int, kernel: Ints, padding: Ints, dilation: Ints) -> list[int]:
    """The smallest image that one window fits."""
    axes = zip(*(per_axis(v, count) for v in (kernel, padding, dilation)), strict=True)
    return [max(1, gap * (k - 1) + 1 - 2 * p) for k, p, gap in axes]


@cached
def _table(n: int, spans: Spans) -> Array:
    """The spans as rows of one length. Padding is so large that it puts any flat position past the image."""
    width, padding = max(map(len, spans)), 2**32
    return np.array([[i if 0 <= i < n else padding for i in span] + [padding] * (width - len(span)) for span in spans])


@dataclass(frozen=True)
class Windows:
    """A grid of windows over an image of shape `sides`."""

    sides: Shape
    spans: tuple[Spans, ...]

    @cached_property
    def grid(self) -> Shape:
        return tuple(map(len, self.spans))

    @cached_property
    def places(self) -> Array:
        """Flat positions, of shape (*grid, elements). Padding is at the first position past the image."""
        flat, *others = map(_table, self.sides, self.spans)
        for n, table in zip(self.sides[1:], others, strict=True):
            flat = flat[..., None, :, None] * n + table[:, None, :]
            flat = flat.reshape(*flat.shape[:-2], -1)
        return np.minimum(flat, math.prod(self.sides))

    @cached_property
    def counts(self) -> Array:
        """The number of elements in each window, without its padding."""
        return (self.places < math.prod(self.sides)).sum(-1, float)

    @cached_property
    def padded_counts(self) -> Array:
        return reduce(np.multiply.outer, [np.array([len(span) for span in axis], float) for axis in self.spans])

    def gather(self, x: Array, fill: float = 0.0) -> Array:
        """From (..., *sides) to (..., *grid, elements), with `fill` for padding."""
        outer = x.shape[: -len(self.sides)]
        flat = np.empty((*outer, math.prod(self.sides) + 1), x.dtype)
        flat[..., :-1], flat[..., -1] = x.reshape(*outer, -1), fill
        return flat.take(self.places, -1)

    def scatter(self, patches: Array) -> Array:
        """The transpose of `gather`, from (batch, channels, positions, elements) to (batch, channels, *sides)."""
        batch, channels = patches.shape[:2]
        room = math.prod(self.sides) + 1
        places = np.arange(0, batch * channels * room, room)[:, None] + self.places.ravel()
        sums = np.bincount(places.ravel(), patches.ravel(), batch * channels * room)
        return sums.reshape(-1, room)[:, :-1].reshape(batch, channels, *self.sides)


@cached
def _sliding_spans(n: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> Spans:
    span = dilation * (kernel - 1) + 1
    if n + 2 * padding < span or padding < 0 or min(kernel, stride, dilation) < 1:
        raise ValueError("the window does not fit the input")
    count = (n + 2 * padding - span + (stride - 1) * ceil_mode) // stride + 1
    count -= ceil_mode and (count - 1) * stride >= n + padding
    starts = range(-padding, count * stride - padding, stride)
    return tuple(range(start, min(start + span, n + padding), dilation) for start in starts)


@cached
def sliding(
    sides: Shape, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool = False
) -> Windows:
    """With `ceil_mode` the last window may hang over the padding, if it starts inside the input."""
    axes = zip(sides, *(per_axis(v, len(sides)) for v in (kernel, stride, padding, dilation)), strict=True)
    return Windows(sides, tuple(_sliding_spans(*axis, ceil_mode) for axis in axes))


@cached
def adaptive_spans(n: int, count: int) -> Spans:
    return tuple(range(i * n // count, -(-(i + 1) * n // count)) for i in range(count))


@cached
def adaptive(sides: Shape, grid: Ints) -> Windows:
    """Windows that cover each axis as evenly as they can."""
    return Windows(sides, tuple(adaptive_spans(n, m) for n, m in zip(sides, per_axis(grid, len(sides)), strict=True)))
