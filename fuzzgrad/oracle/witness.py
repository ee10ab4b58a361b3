"""The evidence that a gradient is wrong, and the further questions that can be asked of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fuzzgrad.oracle.confirm import Refuted
from fuzzgrad.oracle.irregular import CLEARLY
from fuzzgrad.oracle.locate import mismatches
from fuzzgrad.oracle.objective import Objective, Variable
from fuzzgrad.oracle.patterns import pattern
from fuzzgrad.oracle.report import Mismatch, label
from fuzzgrad.oracle.slope import measure_briefly, measure_roughly, quick_residual
from fuzzgrad.oracle.steps import StepSequence

# One random direction may show a tenth of an error by chance. With this many more, that is rare.
_MORE_DIRECTIONS = 4
# Their slopes are needed only to about one part in this many of the residual.
_ACCURACY = 4


class Witness:
    """Along `direction`, the function's slope exceeds the claimed one by `residual`, and the function is smooth.

    Everything else costs calls of the function, and is worked out when it is asked for.
    """

    def __init__(self, proof: Refuted, rng: np.random.Generator) -> None:
        self._proof, self._rng, self._var = proof, rng, proof.family.var
        self.residual = proof.slope.residual

    @cached_property
    def direction(self) -> np.ndarray:
        """In float64 and in the input's shape, which takes a copy as large as the input."""
        return self._proof.direction.astype(np.float64, copy=False).reshape(self._var.shape)

    @cached_property
    def mismatches(self) -> list[Mismatch]:
        """The elements that are proven wrong, worst first."""
        return mismatches(self._proof, self._rng)

    @cached_property
    def pattern(self) -> str | None:
        return pattern(self._proof, self.mismatches, self._rng)

    @cached_property
    def _alike(self) -> list[Refuted]:
        """The proof, and what other directions like its own show."""
        family, slope = self._proof.family, self._proof.slope
        size = self._var.x.size
        directions = [family.draw(self._rng) for _ in range(min(_MORE_DIRECTIONS, size) if size > 1 else 0)]
        # The steps that served one direction may cross a kink along another, so each is measured afresh.
        target = abs(self.residual) / _ACCURACY
        slopes = [measure_roughly(StepSequence.fresh(family, d, self._rng, slope.step), target) for d in directions]
        pairs = zip(directions, slopes, strict=True)
        return [self._proof, *(Refuted(family, d, s) for d, s in pairs if s.error < _ACCURACY * target)]

    def clearest(self) -> Witness:
        """Along the direction that shows most of the error."""
        return Witness(max(self._alike, key=lambda each: abs(each.slope.residual)), self._rng)

    def typical_slopes(self) -> tuple[float, float]:
        """The usual size of the residual, and of the true slope, along directions like this one."""
        found = np.array([(r := each.slope.residual, r + self._var.g @ each.direction) for each in self._alike])
        error, true = (math.hypot(*column) / math.sqrt(len(found)) for column in found.T)
        return error, true

    def at(
        self, f: Callable[[list[np.ndarray]], Any], inputs: Sequence[np.ndarray], weights: np.ndarray, grad: np.ndarray
    ) -> tuple[float, float]:
        """The residual along the same direction at a nearby point, and its error bar, which may be infinite."""
        old, slope = self._var, self._proof.slope
        bounds = old.bounds and (old.bounds[0].reshape(old.shape), old.bounds[1].reshape(old.shape))
        var = Variable(Objective(f, inputs, weights), old.position, old.name, grad, 0.0, bounds, old.project)
        seq = StepSequence.fresh(replace(self._proof.family, var=var), self._proof.direction, self._rng, slope.step)
        # Mostly the error keeps its sign, which the cheapest window is enough to show.
        rough = quick_residual(seq.family, seq.direction, slope)
        if rough / slope.residual > 0.5 and CLEARLY * slope.cheap_error < abs(slope.residual):
            return rough, slope.cheap_error
        found = measure_briefly(seq, slope.order)
        return found.residual, found.error

    def reason(self, *, located: bool) -> str:
        """The fault in words. If the wrong elements were `located` and none was found, it gives the slopes."""
        var, proof = self._var, self._proof
        where = "from one side, at a bound" if proof.family.one_sided else "here"
        if not var.finite:
            count = int(np.count_nonzero(~np.isfinite(var.claim)))
            return (
                f"the gradient of {label(var.name)} is NaN or infinite in {count} of {var.x.size} elements,"
                f" but the function is finite and smooth {where}"
            )
        text = f"the gradient of {label(var.name)} is wrong, and the function is smooth {where}"
        if located and not self.mismatches:
            length = float(np.abs(proof.direction).max())
            claimed = float(var.g @ proof.direction) / length
            text += (
                f": along a random direction it gives a slope of {claimed:.6g}, which is off by"
                f" {abs(proof.slope.residual) / length:.2g} +/- {proof.slope.error / length:.1g},"
                " too thinly spread to prove on any one element"
            )
        return text
