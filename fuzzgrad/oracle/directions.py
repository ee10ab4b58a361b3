"""Families of random directions, each of which moves every element of its part of an input."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fuzzgrad.oracle.subject import Slot


def scatter(rng: np.random.Generator, shape: int | tuple[int, int]) -> np.ndarray:
    """Entries of either sign and of size 0.5 to 1, so that no element hides."""
    entries = rng.random(shape, dtype=np.float32)
    entries -= 0.5
    entries += np.copysign(np.float32(0.5), entries)
    return entries


@dataclass(frozen=True)
class Family:
    """Directions whose entries are `lengths` times 0.5 to 1.

    A step of 1 is as long as the input is large, and no step is longer than `ceiling`. Below `bottom`, some
    element no longer moves. A one-sided family keeps the signs of `lengths`, which point away from the bounds.
    """

    slot: Slot
    lengths: float | np.ndarray
    shortest: float
    bottom: float
    ceiling: float
    one_sided: bool = False

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        entries = scatter(rng, self.slot.x.size)
        # A direction need not be exact, so where float32 has the range it saves half the memory.
        dtype = np.float32 if self.shortest > 1e-15 and self.slot.largest < 1e15 else np.float64
        direction = np.multiply(np.abs(entries) if self.one_sided else entries, self.lengths, dtype=dtype)
        return self.slot.allowed(direction)

    def along(self, element: int) -> np.ndarray:
        """The direction that moves one element alone, as far as a projection lets it."""
        direction = np.zeros(self.slot.x.size)
        direction[element] = self.length(element)
        return self.slot.allowed(direction)

    def length(self, element: int) -> float:
        return float(self.lengths[element]) if isinstance(self.lengths, np.ndarray) else self.lengths

    @property
    def exposure(self) -> float:
        """The slope that an error of norm 1 shows along a direction, at the least or else with high probability."""
        # Entries of one sign let errors of opposite signs nearly cancel, and so may a projection.
        return self.shortest * (0.125 if self.one_sided or self.slot.project else 0.5)


def parts(slot: Slot) -> list[Iterator[Family]]:
    """The parts of an input that are judged apart, each with the families to try on it, in order."""
    if slot.bounds is None:
        return [_families(slot, None, one_sided=False)]
    below, above = slot.x - slot.bounds[0], slot.bounds[1] - slot.x
    pinned = np.minimum(below, above) < 0.1 * slot.precision.eps ** (1 / 3) * slot.magnitude
    inward = np.where(above > below, 1.0, -1.0) * (pinned & (np.maximum(below, above) > 0))
    found = [] if pinned.all() else [_families(slot, ~pinned * 1.0, one_sided=False)]
    return found + ([_families(slot, inward, one_sided=True)] if inward.any() else [])


def _families(slot: Slot, signs: np.ndarray | None, *, one_sided: bool) -> Iterator[Family]:
    """Equal steps show every error equally. Steps in proportion to each element stay clear of a kink or pole at 0."""
    ulps = 2.5 * slot.precision.eps
    length = slot.magnitude
    bottom = max(ulps * slot.largest or 1e-18, 4 * slot.least) / length
    ceiling = max(1.0, 1 / length)
    yield Family(slot, length if signs is None else length * signs, length, bottom, ceiling, one_sided)
    if slot.project is None:
        sizes = np.abs(slot.x)
        smallest = float(sizes.min(where=(sizes > 0) & np.isfinite(sizes), initial=math.inf))
        if 4 * smallest < slot.largest:
            np.clip(sizes, smallest, slot.largest, out=sizes)
            sizes[np.isnan(sizes)] = smallest
            yield Family(slot, sizes if signs is None else sizes * signs, smallest, ulps, 0.9, one_sided)
