"""Steps, interpolation, phases and Fourier transforms. Of a complex result, `part` picks "real", "imag" or "whole"."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, along, copied, part_of
from fuzzgrad.ops.domains import POSITIVE, REAL, Domain, Shape, from_integers
from fuzzgrad.ops.draw import Call, Draw, broadcasting, call
from fuzzgrad.ops.registry import binary, op
from fuzzgrad.program.dtypes import is_complex

binary("heaviside", np.heaviside, poles=lambda x, at_zero: x, flat=True)


class _Increasing(Domain):
    def contains(self, x: Array) -> bool:
        return x.ndim == 1 and x.size > 1 and bool((x[1:] - x[:-1] >= 0.15).all())

    def sample(self, shape: Shape, rng: np.random.Generator) -> Array:
        x = np.cumsum(rng.uniform(0.25, 1, shape))
        return x - x.mean()


def _interp(d: Draw) -> Call:
    n = d.side(2)
    return call(
        d.array(0, 3), d.shaped(n), d.shaped(n), left=d.choice(None, None, 1.5), right=d.choice(None, None, 0.0)
    )


def _from_knots(x: Array, xp: Array, fp: Array, **_: Any) -> Array:
    return np.abs(x[..., None] - xp).min(-1)


@op(_interp, domain=(REAL, _Increasing(), REAL), poles=_from_knots)
def interp(x: Array, xp: Array, fp: Array, *, left: float | None = None, right: float | None = None) -> Array:
    return np.interp(x, xp, fp, left, right)


def _linspace(d: Draw) -> Call:
    start = d.array(0, 0) if d.chance(0.7) else d.array(0, 2)
    return call(start, d.shaped(*start.shape), num=d.integer(1, 5), endpoint=d.chance(0.7))


@op(_linspace)
def linspace(start: Array, stop: Array, *, num: int, endpoint: bool = True) -> Array:
    shares = np.arange(num) / max(num - endpoint, 1)
    return start + np.multiply.outer(shares, stop - start)


def _unwrap(d: Draw) -> Call:
    x = d.array(1)
    return call(x, axis=d.axis(x.ndim), period=d.choice(math.tau, 2.0, 3.0))


@op(_unwrap, poles=lambda x, axis=-1, period=math.tau: from_integers(np.diff(x, axis=axis) / period + 0.5))
def unwrap(x: Array, *, axis: int = -1, period: float = math.tau) -> Array:
    """Whole periods are taken from each element, to leave it within half a period of the one before."""
    earlier, later = along(axis, x.ndim, slice(-1)), along(axis, x.ndim, slice(1, None))
    out = x.copy()
    out[later] -= period * np.rint((x[later] - x[earlier]) / period).cumsum(axis)
    return out


def _shift(d: Draw) -> Call:
    x = d.array(1)
    return call(x, axes=d.axes(x.ndim))


@op(_shift)
def fftshift(x: Array, *, axes: Any = None) -> Array:
    return copied(np.fft.fftshift, x, axes)


@op(_shift)
def ifftshift(x: Array, *, axes: Any = None) -> Array:
    return copied(np.fft.ifftshift, x, axes)


def _scaling(d: Draw) -> str | None:
    return d.choice(None, None, None, "ortho", "forward", "backward")


def _part(d: Draw) -> str:
    return d.choice("whole", "whole", "whole", "real", "imag") if d.complex else d.choice("real", "imag")


@op(lambda d: call(*broadcasting(scalars=False)(d)[0], part=_part(d)), domain=(POSITIVE, REAL), elementwise=True)
def polar(radius: Array, angle: Array, *, part: str) -> Array:
    return part_of(radius * np.exp(1j * angle), part)


def _transform(d: Draw) -> Call:
    x = d.array(1, 4)
    n = d.integer(1, 8) if d.chance(0.35) else None
    return call(x, part=_part(d), n=n, axis=d.axis(x.ndim), norm=_scaling(d))


@op(_transform)
def fft(x: Array, *, part: str, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    return part_of(np.fft.fft(x, n, axis, norm), part)


@op(_transform)
def ifft(x: Array, *, part: str, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    return part_of(np.fft.ifft(x, n, axis, norm), part)


def _transform_of_axes(d: Draw) -> Call:
    x = d.array(1, 4)
    axes = d.distinct_axes(x.ndim, d.integer(1, min(x.ndim, 3)))
    sides = tuple(d.integer(1, 5) for _ in axes) if d.chance(0.3) else None
    return call(x, part=_part(d), s=sides, axes=axes, norm=_scaling(d))


@op(_transform_of_axes)
def fftn(x: Array, *, part: str, axes: Any, s: Any = None, norm: Any = None) -> Array:
    return part_of(np.fft.fftn(x, s, _distinct(axes, x.ndim), norm), part)


@op(_transform_of_axes)
def ifftn(x: Array, *, part: str, axes: Any, s: Any = None, norm: Any = None) -> Array:
    return part_of(np.fft.ifftn(x, s, _distinct(axes, x.ndim), norm), part)


def _distinct(axes: tuple[int, ...], ndim: int) -> tuple[int, ...]:
    if not 0 < len({k % ndim for k in axes}) == len(axes):
        raise ValueError("a transform takes one axis or more, and none twice")
    return axes


@op(_transform)
def rfft(x: Array, *, part: str, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    return part_of(np.fft.rfft(x, n, axis, norm), part)


def draw_irfft(d: Draw, whole: bool = False) -> Call:
    x = d.array(1, 4, min_side=2)
    n = d.integer(2, 8) if d.chance(0.35) else None
    return call(x, None if whole else d.shaped(*x.shape), n=n, axis=d.axis(x.ndim), norm=_scaling(d))


@op(draw_irfft)
def irfft(real: Array, imag: Any = None, *, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    """Of `real + 1j * imag`, or of one complex operand."""
    if real.shape[axis] < 2 or is_complex(real) != (imag is None) or (imag is not None and real.shape != imag.shape):
        raise ValueError("the two parts need one shape, with two elements or more along the axis")
    return np.fft.irfft(real if imag is None else real + 1j * imag, n, axis, norm)
