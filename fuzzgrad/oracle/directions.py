"""Families of random directions, each of which moves every element of its part of an input."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fuzzgrad.oracle.objective import Variable

# The slope that an error of norm 1 is all but sure to show along one of several directions with entries up to 1.
# It is less where errors of opposite signs can nearly cancel: if all entries have one sign, or under a projection.
SENSITIVITY, CANCELLING_SENSITIVITY = 0.5, 0.125
_LEAST_ULPS = 2.5  # The smallest step, in units of the last place. Half of it must still move an element.
_LEAST_AT_ZERO = 1e-18  # An input of zeros has no last place. This step is lost beside 1 in every format.
_ROOM = 0.1  # An element is on its bound if it is nearer than this share of the usual step, eps^(1/3).
_UNEVEN = 4  # Unless the elements differ in size by this factor, proportional steps are much like equal ones.
_KEEPS_SIGN = 0.9  # A proportional step stays below 1, so that no element crosses zero.


def random_entries(rng: np.random.Generator, shape: int | tuple[int, int]) -> np.ndarray:
    """Entries of either sign and of size 0.5 to 1, so that no element hides."""
    entries = rng.random(shape, dtype=np.float32)
    entries -= 0.5
    entries += np.copysign(np.float32(0.5), entries)
    return entries


@dataclass(frozen=True)
class Family:
    """Directions whose entries are `lengths` times 0.5 to 1.

    A step of 1 is as long as the input is large, and no step is longer than `max_step`. Below `min_step`, some
    element no longer moves. A one-sided family keeps the signs of `lengths`, which point away from the bounds.
    """

    var: Variable
    lengths: float | np.ndarray
    shortest: float
    min_step: float
    max_step: float
    one_sided: bool = False

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        entries = random_entries(rng, self.var.x.size)
        # A direction need not be exact, so where float32 has the range it saves half the memory.
        dtype = np.float32 if self.shortest > 1e-15 and self.var.largest < 1e15 else np.float64
        direction = np.multiply(np.abs(entries) if self.one_sided else entries, self.lengths, dtype=dtype)
        return self.var.allowed(direction)

    def along(self, element: int) -> np.ndarray:
        """The direction that moves one element alone, as far as a projection lets it."""
        direction = np.zeros(self.var.x.size)
        direction[element] = self.length(element)
        return self.var.allowed(direction)

    def length(self, element: int) -> float:
        return float(self.lengths[element]) if isinstance(self.lengths, np.ndarray) else self.lengths

    @property
    def sensitivity(self) -> float:
        """The slope that an error of norm 1 shows along a direction, at the least or else with high probability."""
        return self.shortest * (CANCELLING_SENSITIVITY if self.one_sided or self.var.project else SENSITIVITY)


def parts(var: Variable) -> list[Iterator[Family]]:
    """The parts of an input that are judged apart, each with the families to try on it, in order."""
    if var.bounds is None:
        return [_families(var, None, one_sided=False)]
    below, above = var.x - var.bounds[0], var.bounds[1] - var.x
    pinned = np.minimum(below, above) < _ROOM * var.precision.eps ** (1 / 3) * var.magnitude
    inward = np.where(above > below, 1.0, -1.0) * (pinned & (np.maximum(below, above) > 0))
    found = [] if pinned.all() else [_families(var, ~pinned * 1.0, one_sided=False)]
    return found + ([_families(var, inward, one_sided=True)] if inward.any() else [])


def _families(var: Variable, signs: np.ndarray | None, *, one_sided: bool) -> Iterator[Family]:
    """Equal steps show every error equally. Steps in proportion to each element stay clear of a kink or pole at 0."""
    ulps, length = _LEAST_ULPS * var.precision.eps, var.magnitude
    min_step = max(ulps * var.largest or _LEAST_AT_ZERO, 4 * var.tiny) / length
    max_step = max(1.0, 1 / length)
    yield Family(var, length if signs is None else length * signs, length, min_step, max_step, one_sided)
    if var.project is None:
        sizes = np.abs(var.x)
        smallest = float(sizes.min(where=(sizes > 0) & np.isfinite(sizes), initial=math.inf))
        if _UNEVEN * smallest < var.largest:
            np.clip(sizes, smallest, var.largest, out=sizes)
            sizes[np.isnan(sizes)] = smallest
            yield Family(var, sizes if signs is None else sizes * signs, smallest, ulps, _KEEPS_SIGN, one_sided)
