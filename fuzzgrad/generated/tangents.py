"""Forward mode along a few random tangents, where the whole gradient takes one for each element."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuzzgrad.arrays.values import from_real
from fuzzgrad.generated.subject import ProgramSubject
from fuzzgrad.judge.point import Proven
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Observation, SecondOrder, Subject
from fuzzgrad.oracle import DIRECTIONS, SENSITIVITY, limits, random_entries

# So many tangents, which may overlook an error of this share of the stated resolution. That has a margin of two.
# In float64 rounding is so far below it that fewer tangents with a tighter tolerance are as sure to show an error.
_TANGENTS, _TANGENTS_IN_FLOAT64 = (DIRECTIONS, 0.25), (2, 0.002)


class AlongTangents(Subject):
    """If the slopes along the tangents are those of the `proven` gradients of `case`, it gives these as its own.

    Otherwise it gathers the whole gradient, as `inner` does. Every input must have a proven gradient.
    """

    regular = True

    def __init__(
        self,
        inner: ProgramSubject | SecondOrder,
        case: Case,
        proven: Sequence[Proven],
        precision: str,
        rng: np.random.Generator,
    ) -> None:
        self.inner, self.case, self.absolute_error = inner, case, inner.absolute_error
        self.is_derivative = inner.is_derivative
        self.gradients = [each.gradient for each in proven]
        # Each input moves less as its resolution is coarser, so one tolerance serves them all.
        finest = min(each.caught for each in proven)
        count, overlooked = _TANGENTS_IN_FLOAT64 if precision == "float64" else _TANGENTS
        self.tolerance = overlooked * SENSITIVITY * finest
        stacks = [
            (random_entries(rng, (count, each.gradient.size)) * np.float64(finest / each.caught)).astype(x.real.dtype)
            for x, each in zip(case.arrays, proven, strict=False)
        ]
        self.directions = [
            {k: stack[j].reshape(proven[k].gradient.shape) for k, stack in enumerate(stacks)} for j in range(count)
        ]
        # Rules have separate code for an operand that has no tangent.
        if len(proven) > 1:
            k = int(rng.integers(len(proven)))
            self.directions.append({k: self.directions[0][k]})
        # A tangent that has underflowed could hide an error.
        self.usable = all(np.abs(stack).min() >= limits(stack.dtype)[1] for stack in stacks)
        self._residuals: np.ndarray | None = None

    def _slopes(self, gradients: dict[int, np.ndarray]) -> np.ndarray:
        return np.array([sum(np.vdot(gradients[k], d[k]) for k in d if k in gradients) for d in self.directions])

    def _agrees(self, residuals: np.ndarray) -> bool:
        return bool(np.abs(residuals).max() <= self.tolerance)

    def _as_input(self, k: int, x: np.ndarray) -> np.ndarray:
        return from_real(x, np.dtype(complex)) if self.case.arrays[k].dtype.kind == "c" else x

    def observe(self, case: Case) -> Observation:
        if case is self.case and self.usable:
            seen = self.inner.observe(case, [{k: self._as_input(k, t) for k, t in d.items()} for d in self.directions])
            residuals = np.asarray(seen.gradients[0]) - self._slopes(dict(enumerate(self.gradients)))
            if self._agrees(residuals):
                self._residuals = residuals
                return Observation(seen.outputs, [self._as_input(k, g) for k, g in enumerate(self.gradients)])
        return self.inner.observe(case)

    def overlooks(self, k: int, error: np.ndarray) -> bool:
        return self._residuals is not None and self._agrees(self._residuals + self._slopes({k: error}))

    def values(self, case: Case) -> dict[str, np.ndarray]:
        return self.inner.values(case)

    def refuses(self, error: Exception) -> bool:
        return self.inner.refuses(error)

    def in_float64(self) -> Subject | None:
        return self.inner.in_float64()
