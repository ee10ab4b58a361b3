"""Where an operand may lie. A domain knows its members, how to draw them, and how to move an array inside."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Shape = tuple[int, ...]
# The distance kept from an edge or a pole, where slopes grow without bound.
EDGE = 0.04
# Numbers at which rules take a special branch.
_ROUND = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0)
# Magnitudes at which exp saturates or overflows, from float16 up to float64.
_LARGE = (12.0, 25.0, 40.0, 60.0, 100.0, 800.0)
_MAGNIFIED, _REDUCED = (3.0, 5.0, 10.0), (0.1, 0.01)
# The styles of awkward values, with their percentages. Exact zeros come first, since they expose the most bugs.
_STYLE_SHARES = {"zeros": 30, "round": 20, "large": 16, "magnified": 14, "reduced": 6, "one sign": 7, "repeats": 7}
_STYLE_SHARES["matrix"] = 6
# How a real array becomes complex: by new imaginary parts, by a random phase, or on the real or imaginary axis.
_COMPLEX_STYLES = ("new parts",) * 14 + ("phase",) * 3 + ("real",) * 2 + ("imag",)
STYLES = tuple(style for style, share in _STYLE_SHARES.items() for _ in range(share))
# Awkward values replace only this share of the elements, so that the others still give a gradient to compare.
_AWKWARD_SHARE = 0.3
# The chances that they replace every element instead: an input that is all zero has a norm of zero.
_ALL_ZEROS, _ALL_ROUND = 0.15, 0.6
# The chance that an op's own delicate points take the place of zero.
_PROBED = 0.6
# The share of elements that `tied` copies: enough for a tie in a small array, and not all.
_TIED_SHARE = 0.6
# Plain values lie within this distance of zero, where activations are not saturated, or else in a range this wide.
_REACH, _WIDTH = 2.0, 3.0
# Up to this many elements are drawn independently. Strata would give so few always the same signs.
_UNSTRATIFIED = 3
# The share of a stratum that is left empty at each end, which keeps neighbours apart.
_STRATUM_MARGIN = 0.2


def pick(options: Sequence[T], rng: np.random.Generator) -> T:
    """One of `options`, in a twentieth of the time of `rng.choice`."""
    return options[int(rng.random() * len(options))]


def tied(x: np.ndarray, other: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`x` with some elements taken from `other`: from the same places, or its largest or its least."""
    aligned = np.resize(other, x.shape)
    source = pick((aligned, aligned, other.max(), other.min()), rng)
    return np.where(rng.random(x.shape) < _TIED_SHARE, source, x)


class Domain(ABC):
    """A set of arrays on which an op is smooth, less a margin."""

    @abstractmethod
    def contains(self, x: np.ndarray) -> bool:
        """Whether the float64 array `x` is inside."""

    @abstractmethod
    def sample(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        """A generic member: no zeros, no ties, moderate size."""

    def special(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        """A member that rules tend to get wrong. One that falls outside is drawn again."""
        return self.sample(shape, rng)

    def styled(self, style: str, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        """Like `special`, in one of `STYLES`. A domain with awkward members of its own ignores the style."""
        return self.special(shape, rng)

    def repair(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A member that keeps what it can of `x`."""
        return self.sample(x.shape, rng)

    def made_complex(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A complex array that is awkward where the real member `x` is."""
        style = pick(_COMPLEX_STYLES, rng)
        if style == "new parts":
            return np.where(x == 0, 0, x + 1j * REAL.sample(x.shape, rng))
        factor = np.exp(2j * np.pi * rng.random(x.shape)) if style == "phase" else 1j if style == "imag" else 1 + 0j
        return np.asarray(x * factor + 0.0)  # Adding zero turns -0.0 into 0.0.


@dataclass(frozen=True)
class Interval(Domain):
    """Each element between `low` and `high`, and clear of the poles in `avoid`.

    `probe` adds values that are smooth but delicate; 0, 1 and other round numbers are always tried.
    """

    low: float = -math.inf
    high: float = math.inf
    avoid: tuple[float, ...] = ()
    probe: tuple[float, ...] = ()

    def inside(self, x: np.ndarray) -> np.ndarray:
        good = (x >= self.low + EDGE) & (x <= self.high - EDGE)
        for pole in self.avoid:
            good = good & (np.abs(x - pole) >= EDGE)
        return good

    def contains(self, x: np.ndarray) -> bool:
        return self is REAL or np.count_nonzero(self.inside(x)) == x.size

    @cached_property
    def _window(self) -> tuple[float, float]:
        low, high = self.low + 2 * EDGE, self.high - 2 * EDGE
        start = max(low, min(-_REACH, high - _WIDTH))
        return start, min(high, max(_REACH, start + _WIDTH))

    def sample(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        return self._stratified(shape, rng, *self._window)

    def _stratified(self, shape: Shape, rng: np.random.Generator, low: float, high: float) -> np.ndarray:
        # One value in each of n strata, so that no two are close and both sides of a kink are reached.
        n = math.prod(shape)
        unit = rng.random(n)
        if n > _UNSTRATIFIED:
            width = (high - low) / n
            x = (rng.random(n).argsort() + (1 - 2 * _STRATUM_MARGIN) * unit) * width + (low + _STRATUM_MARGIN * width)
        else:
            x = low + (high - low) * unit
        for pole in self.avoid:
            near = np.abs(x - pole) < 2 * EDGE
            x = np.where(near, x + np.copysign(2 * EDGE, x - pole), x)
        return x.reshape(shape)

    def special(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        return self._restyled(self.sample(shape, rng), pick(STYLES, rng), rng)

    def styled(self, style: str, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        if type(self).special is not Interval.special:
            return self.special(shape, rng)
        return self._restyled(self.sample(shape, rng), style, rng)

    def _restyled(self, x: np.ndarray, style: str, rng: np.random.Generator) -> np.ndarray:
        shape = x.shape
        some = (rng.random(x.size) < _AWKWARD_SHARE).reshape(shape)
        some.flat[pick(range(x.size), rng)] = True
        new: float | np.ndarray
        if style == "zeros":
            points = self.probe if self.probe and rng.random() < _PROBED else (0.0,)
            new = pick(points, rng)
            some |= rng.random() < _ALL_ZEROS
        elif style == "round":
            points = _ROUND + self.probe
            new, some = np.array(points)[rng.integers(len(points), size=shape)], some | (rng.random() < _ALL_ROUND)
        elif style == "large":
            # Each is within 5% of the magnitude, so that no two tie, and has either sign.
            new = pick(_LARGE, rng) * np.copysign(0.95 + 0.1 * rng.random(shape), rng.random(shape) - 0.5)
        elif style == "magnified":
            new, some = x * pick(_MAGNIFIED, rng), some | True
        elif style == "reduced":
            new, some = x * pick(_REDUCED, rng), some | True
        elif style == "one sign":
            new, some = np.abs(x) * pick((-1, 1), rng), some | True
        elif style == "matrix" and x.ndim > 1:
            eye = np.eye(*shape[-2:])
            new, some = pick((eye, eye * x + 0.0, rng.permutation(eye)), rng), some | True
        else:
            new = x.flat[pick(range(x.size), rng)]
        return np.where(some if self is REAL else some & self.inside(np.asarray(new)), new, x)

    def repair(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.where(self.inside(x), x, self.sample(x.shape, rng))


REAL = Interval()
POSITIVE = Interval(0)
NONZERO = Interval(avoid=(0.0,))
UNIT = Interval(-1, 1)
PROBABILITY = Interval(0, 1)


def neighbour_gaps(x: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """The gaps between sorted neighbours along `axis`, on a new last axis. A zero is a tie."""
    ordered = np.sort(lanes(x, axis), axis=-1)
    return ordered[..., 1:] - ordered[..., :-1]


def lanes(x: np.ndarray, axis: int | tuple[int, ...] | None) -> np.ndarray:
    """`x` with the axes that a reduction would remove gathered into one last axis."""
    if axis is None or x.ndim == 0:
        return x.reshape(-1)
    axes = (axis,) if isinstance(axis, int) else tuple(axis)
    last = [k % x.ndim for k in axes]
    moved = x.transpose([k for k in range(x.ndim) if k not in last] + last)
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], -1)


def from_integers(x: np.ndarray) -> np.ndarray:
    """The signed distance to the nearest whole number."""
    return x - np.round(x)
