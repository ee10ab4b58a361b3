"""The evidence that a gradient is wrong, and the further questions that can be asked of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fuzzgrad.oracle.locate import mismatches
from fuzzgrad.oracle.patterns import pattern
from fuzzgrad.oracle.proof import glance, start
from fuzzgrad.oracle.report import Mismatch, label
from fuzzgrad.oracle.slope import sketch
from fuzzgrad.oracle.subject import Slot, Subject
from fuzzgrad.oracle.trial import Refuted

# One random direction may show a tenth of an error by chance. With this many more, that is rare.
_MORE_DIRECTIONS = 4


class Witness:
    """Along `direction`, the function's slope exceeds the claimed one by `residual`, and the function is smooth.

    Everything else costs calls of the function, and is worked out when it is asked for.
    """

    def __init__(self, proof: Refuted, rng: np.random.Generator) -> None:
        self._proof, self._rng, self._slot = proof, rng, proof.family.slot
        self.residual = proof.slope.residual

    @cached_property
    def direction(self) -> np.ndarray:
        """In float64 and in the input's shape, which takes a copy as large as the input."""
        return self._proof.direction.astype(np.float64, copy=False).reshape(self._slot.shape)

    @cached_property
    def mismatches(self) -> list[Mismatch]:
        """The elements that are proven wrong, worst first."""
        return mismatches(self._proof, self._rng)

    @cached_property
    def pattern(self) -> str | None:
        return pattern(self._proof, self.mismatches, self._rng)

    def typical_slopes(self) -> tuple[float, float]:
        """The usual size of the residual, and of the true slope, along directions like this one."""
        family, slope = self._proof.family, self._proof.slope
        directions = [family.draw(self._rng) for _ in range(_MORE_DIRECTIONS if self._slot.x.size > 1 else 0)]
        pairs = [(self._proof.direction, self.residual), *((d, glance(family, d, slope)) for d in directions)]
        found = np.array([(r, r + self._slot.g @ d) for d, r in pairs if math.isfinite(r)])
        error, true = (math.hypot(*column) / math.sqrt(len(found)) for column in found.T)
        return error, true

    def at(
        self, f: Callable[[list[np.ndarray]], Any], inputs: Sequence[np.ndarray], weights: np.ndarray, grad: np.ndarray
    ) -> tuple[float, float]:
        """The residual along the same direction at a nearby point, and its error bar, which may be infinite."""
        old, slope = self._slot, self._proof.slope
        bounds = old.bounds and (old.bounds[0].reshape(old.shape), old.bounds[1].reshape(old.shape))
        slot = Slot(Subject(f, inputs, weights), old.position, old.name, grad, 0.0, bounds, old.project)
        ladder = start(replace(self._proof.family, slot=slot), self._proof.direction, self._rng, slope.step)
        found = sketch(ladder, slope.order)
        return found.residual, found.error

    def reason(self, *, located: bool) -> str:
        """The fault in words. If the wrong elements were `located` and none was found, it gives the slopes."""
        slot, proof = self._slot, self._proof
        where = "from one side, at a bound" if proof.family.one_sided else "here"
        if not slot.finite:
            count = int(np.count_nonzero(~np.isfinite(slot.claim)))
            return (
                f"the gradient of {label(slot.name)} is NaN or infinite in {count} of {slot.x.size} elements,"
                f" but the function is finite and smooth {where}"
            )
        text = f"the gradient of {label(slot.name)} is wrong, and the function is smooth {where}"
        if located and not self.mismatches:
            length = float(np.abs(proof.direction).max())
            claimed = float(slot.g @ proof.direction) / length
            text += (
                f": along a random direction it gives a slope of {claimed:.6g}, which is off by"
                f" {abs(proof.slope.residual) / length:.2g} +/- {proof.slope.error / length:.1g},"
                " too thinly spread to prove on any one element"
            )
        return text
