"""A reference that a framework runs: the user's `reference=`, or the function itself in float64."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuzzgrad.arrays.values import as_real, finite_part, flatten, rms
from fuzzgrad.judge.contracts import real_gradients
from fuzzgrad.judge.point import Gradients, Point, Reference, underflow
from fuzzgrad.observe.subject import Refused, Subject
from fuzzgrad.oracle import Answer
from fuzzgrad.program.dtypes import is_inexact

# Pairs of perturbed calls. The larger number is for a mismatch: rounding may carry an element over a kink, which
# only some of the perturbations reveal.
_FEW_PAIRS, _MANY_PAIRS = 3, 24
# The roundings inside a forward pass are taken to do no more than this many of its inputs would.
_INNER_ROUNDINGS = 8
# Outputs may be off by this many of their spreads, since a few perturbed calls miss the worst rounding.
_OUTPUT_MARGIN = 4


class FunctionReference(Reference):
    """`subject` in float64, at the case of `own`. Raises `Refused`, or whatever its backward pass raises.

    Its sensitivity is measured by moving the inputs and cotangents as much as rounding in the dtype of `own` would.
    """

    gradients: Gradients

    def __init__(self, subject: Subject, own: Point) -> None:
        case = own.case.in_float64()
        outputs = subject.evaluate(case)
        if [y.shape for y in outputs.values()] != [y.shape for y in own.outputs.values()]:
            raise Refused("its results have other shapes than the function's")
        # What overflows in the function's own dtype has no slope there, so it is left out here too. A result
        # that the function itself casts to bfloat16 must keep that dtype, which tells the oracle how it rounds.
        masked = {k: np.where(np.isfinite(own.outputs[k]), y, np.inf).astype(y.dtype) for k, y in outputs.items()}
        super().__init__(subject, case, masked)
        self.own, self.gradients = own, real_gradients(subject, case, subject.observe(case).gradients)
        self._output_spread = np.zeros(self.value.shape)
        self._spreads = [np.zeros(x.shape) for x in self.inputs]
        self._pairs = 0
        self._answers: dict[int, Answer] = {}
        self._pending: Iterator[tuple[int, Answer]] = iter(())
        self._next = len(self.inputs)

    def own_gradient_answer(self, k: int, share: float, rng: np.random.Generator, smooth: bool) -> Answer:
        """The later inputs are mostly asked for next, so they move along with this one. Each answer is kept."""
        if k not in self._answers and k != self._next:
            known = [finite_part(g) for g in self.gradients]
            self._pending = iter(
                self.examine(known, [share * rms(g) for g in known], range(k, len(known)), rng, smooth)
            )
        while k not in self._answers:
            position, self._answers[position] = next(self._pending)
            self._next = position + 1
        return self._answers[k]

    def _perturb(self, pairs: int) -> None:
        for number in range(self._pairs, pairs):
            for sign in (1, -1):
                case = self.case.perturbed(sign * self.eps(0), np.random.default_rng([self.case.seed, number]))
                with contextlib.suppress(Exception):  # That left the function's domain.
                    seen = self.subject.observe(case)
                    moved = zip(real_gradients(self.subject, case, seen.gradients), self.gradients, strict=True)
                    self._spreads = [np.fmax(s, abs(a - b)) for s, (a, b) in zip(self._spreads, moved, strict=True)]
                    gap = np.abs(flatten(seen.outputs)[self.kept] - self.value)
                    self._output_spread = np.fmax(self._output_spread, gap)
        self._pairs = max(self._pairs, pairs)

    def eps(self, k: int) -> float:
        return self.own.eps(k)

    def output_tolerances(self) -> Iterator[np.ndarray]:
        # A result that is small by cancellation, as exp(x) - 1 is, has the rounding of its larger parts.
        parts = max(1.0, *(rms(x) for x in self.case.arrays if is_inexact(x.dtype)))
        used = [as_real(self.outputs[name]) for name in self.case.cotangents]
        sizes = flatten([np.abs(y) + max(rms(y), parts) for y in used])[self.kept]
        for pairs in (0, _MANY_PAIRS):
            self._perturb(pairs)
            yield _OUTPUT_MARGIN * (self._output_spread + self.eps(0) * sizes)

    def approximation(self) -> np.ndarray:
        """Results round on the way too, as the logits of attention do before their softmax."""
        return _scatter(self)

    def is_within_own_rounding(self) -> bool:
        """Whether `own` is no further from this than it scatters by itself, as a norm of nearly equal numbers does."""
        scatter = _scatter(self.own)
        return bool((np.abs(self.own.value - self.value) <= scatter + rms(scatter)).all())

    def gradient_error(self, k: int, claim: np.ndarray, pairs: int = _FEW_PAIRS) -> Any:
        self._perturb(pairs)
        exact, spread = self.gradients[k], self._spreads[k]
        # A few samples of one element may be small by luck, but not those of all its neighbours.
        return 2 * spread + rms(spread) + 2 * self.eps(k) * (np.abs(exact) + rms(exact)) + underflow(self.eps(k))

    def careful_error(self, k: int, claim: np.ndarray) -> Any:
        return self.gradient_error(k, claim, _MANY_PAIRS)

    def terms(self, k: int) -> Any:
        return self._spreads[k] / self.eps(k)

    def may_overflow(self, name: str) -> bool:
        return self.own.may_overflow(name)


def _scatter(point: Point) -> np.ndarray:
    """How far each output moves when the inputs move by a few roundings."""
    reach, rng = np.zeros(point.value.shape), np.random.default_rng(point.case.seed)
    for _ in range(_MANY_PAIRS):
        with contextlib.suppress(Exception):
            moved = point.case.nearby(_INNER_ROUNDINGS * point.eps(0), rng)
            reach = np.fmax(reach, np.abs(point([as_real(moved.arrays[i]) for i in moved.live]) - point.value))
    return reach
