"""A function at one case, as the oracle needs it: real arrays in, one weighted sum out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fuzzgrad.arrays.values import as_real, flatten, from_real, rms
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Subject
from fuzzgrad.oracle import Answer, Examination, Witness
from fuzzgrad.program.dtypes import EPS, epsilon, is_inexact, largest, widen

Gradients = Sequence[np.ndarray]
Errors = Sequence[Any]
# The finest step from an exact zero, well inside the smallest epsilon that functions add to a denominator.
_FINEST = 1e-18
# Fine differences clear a claim if they are within one part in this many of the mismatch, so many times in a row.
_AGREEMENT, _IN_A_ROW = 16, 3
# An element under this share of the gradient's usual element is only rounding.
RESIDUE = 1e-14
# A gradient within this share of the resolution of a proven one passes too. The resolution has a margin of two.
_NEAR = 0.125


def op_error(eps: float) -> float:
    """The relative error of one op. Library functions lose a few last digits, and 16-bit ones only round."""
    return 1e-14 if eps == EPS["float64"] else 2 * eps if eps == EPS["float32"] else eps / 2


def underflow(eps: float) -> float:
    """The absolute error of a result near zero. Compilers flush subnormal numbers to zero, except in float16."""
    return 6e-8 if eps == EPS["float16"] else 1e-307 if eps == EPS["float64"] else 1.2e-38


class Proven(NamedTuple):
    """A gradient that has passed at a point, and its outcome."""

    gradient: np.ndarray
    outcome: Outcome

    @property
    def caught(self) -> float:
        return self.outcome.resolution * self.outcome.scale

    def vouches_for(self, claim: np.ndarray) -> bool:
        """Whether each element of another gradient is so near that differences would tell nothing new."""
        if claim is self.gradient or claim.tobytes() == self.gradient.tobytes():
            return True
        near = _NEAR * self.outcome.resolution * np.abs(self.gradient) + RESIDUE * rms(self.gradient)
        return bool((np.abs(claim - self.gradient) <= near).all())


class Point:
    """The subject's own forward pass. Inputs are numbered by their place in `case.live`.

    Nothing is known of such a function's graph, so its rounding is guessed from the sizes of its numbers. A
    `Reference` measures it.
    """

    graph: Any = None

    def __init__(self, subject: Subject, case: Case, outputs: Mapping[str, np.ndarray] | None = None) -> None:
        self.subject, self.case, self.regular = subject, case, subject.regular
        self.outputs = subject.evaluate(case) if outputs is None else outputs
        self.inputs = [as_real(case.arrays[i]) for i in case.live]
        self.names = [case.names[i] for i in case.live]
        value = flatten([self.outputs[name] for name in case.cotangents])
        weights = flatten([widen(w).conj() if subject.conjugates else widen(w) for w in case.cotangents.values()])
        # An infinite output, such as a masked logit, has no slope. The rest of the result is still checked.
        self.kept = slice(None) if (finite := np.isfinite(value)).all() else finite
        self.value, self.weights = value[self.kept], weights[self.kept]
        # By input. Several modes may be judged at one point, and only the first needs differences.
        self.proven: dict[int, Proven] = {}

    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The outputs as one vector. An exception tells the oracle that a step has left the function's domain."""
        triples = zip(self.case.live, inputs, self.inputs, strict=True)
        moved = {i: from_real(new, self.case.arrays[i].dtype) for i, new, old in triples if new is not old}
        outputs = self.subject.values(self.case.with_arrays(moved))
        return flatten([outputs[name] for name in self.case.cotangents])[self.kept]

    def with_input(self, k: int, x: np.ndarray) -> np.ndarray:
        """The outputs with `x` in the place of one input."""
        return self([*self.inputs[:k], x, *self.inputs[k + 1 :]])

    def projection(self, k: int) -> Callable[[np.ndarray], np.ndarray] | None:
        """The map onto the directions in which an input may move, if it may not move in all."""
        project, dtype = self.case.domains[self.case.live[k]].project, self.case.arrays[self.case.live[k]].dtype
        if project is None or dtype.kind != "c":
            return project
        return lambda direction: as_real(project(from_real(direction, np.dtype(complex))))

    def bounds(self, k: int) -> tuple[Any, Any] | None:
        domain = self.case.domains[self.case.live[k]]
        return (domain.low, domain.high) if domain.bounded else None

    def examine(
        self, claims: Gradients, errors: Errors, only: Sequence[int], rng: np.random.Generator, smooth: bool = False
    ) -> Examination:
        """The oracle's answers on the claims for the inputs in `only`, each element of which may be off by `errors`."""
        each = range(len(self.inputs))
        return Examination(
            self,
            self.inputs,
            claims,
            names=self.names,
            weights=self.weights,
            seed=rng,
            uncertainty=errors,
            bounds=[self.bounds(k) for k in each],
            project=[self.projection(k) for k in each],
            only=only,
            smooth=smooth,
            regular=self.regular,
            graph=self.graph,
            value=self.value,
        )

    @cached_property
    def _eps(self) -> float:
        return max(epsilon(x.dtype) for x in (*self.case.arrays, *self.outputs.values()) if is_inexact(x.dtype))

    def eps(self, k: int) -> float:
        """The precision of the coarsest dtype that the subject's gradient in an input passes through."""
        return self._eps

    def gradient_error(self, k: int, claim: np.ndarray) -> Any:
        """How far rounding may move each element of a right gradient."""
        least = underflow(self.eps(k)) + self.subject.absolute_error
        return self.eps(k) * (np.abs(claim) + self.element_sizes(k, claim)) + least

    def careful_error(self, k: int, claim: np.ndarray) -> Any:
        """The same with a margin and at more cost, to confirm a mismatch. None if there is no better figure."""
        return None

    def terms(self, k: int) -> Any:
        """The size of the terms that add up to each element of a gradient, as far as it is known. They may cancel."""
        return 0.0

    def element_sizes(self, k: int, gradient: np.ndarray, least: float = 0.0) -> Any:
        """The size of a gradient's elements, taken to be at `least` this in all.

        With units, the slope in a large parameter is small, and may not hide behind the others.
        """
        size = max(rms(gradient), least)
        if self.subject.has_units and (products := rms(gradient * self.inputs[k])):
            return size * np.minimum(1, products / rms(gradient) / np.abs(widen(self.inputs[k])))
        return size

    def may_overflow(self, name: str) -> bool:
        """Whether a right formula for this output, or for the gradient of this input, may leave the dtype's range."""
        arrays = [*self.outputs.values(), *(self.case.arrays[i] for i in self.case.live)]
        # Rules square their operands.
        return any(x.size and not np.abs(widen(x)).max() < largest(x.dtype) ** 0.5 for x in arrays)

    def clears(self, k: int, claim: np.ndarray, witness: Witness) -> bool:
        """Whether steps finer than the oracle's give the claimed slope."""
        x, direction, steps = self.finest_steps(k, witness.direction)
        # The elements that these steps move must hold the mismatch.
        if direction is not witness.direction and abs(np.sum(claim * direction)) < abs(witness.residual) / 2:
            return False
        agreeing = 0
        with contextlib.suppress(Exception):  # The function takes no such values.
            for step in steps:
                ends = [np.asarray(x + sign * step * direction).astype(x.dtype) for sign in (1, -1)]
                ahead, behind = (self.with_input(k, end).astype(np.longdouble) for end in ends)
                slope = self.weights @ (ahead - behind) / (2 * step)
                residual = slope - np.sum(claim * (ends[0].astype(np.longdouble) - ends[1])) / (2 * step)
                # A function that rounds inside stands still at such steps, which clears no claim.
                agrees = abs(residual) < min(abs(witness.residual), abs(slope)) / _AGREEMENT
                agreeing = agreeing + 1 if agrees else 0
                if agreeing == _IN_A_ROW:
                    return True
        return False

    def finest_steps(self, k: int, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An input, the part of `direction` along which it can take finer steps than the oracle's, and those steps.

        Exact zeros can: x / max(norm(x), 1e-12) has its slope of 1e12 only within 1e-12 of zero.
        """
        x = self.inputs[k]
        return x, direction * (x == 0), np.geomspace(_FINEST, epsilon(x.dtype), 16)


class Reference(Point):
    """The same function at the same case, in float64 or better, with its measured sensitivity to rounding."""

    # The reference's own gradients, if it can be differentiated.
    gradients: Gradients | None = None

    def own_gradient_answer(self, k: int, share: float, rng: np.random.Generator, smooth: bool) -> Answer:
        """The oracle's answer on one of `gradients`, whose elements may be off by this `share` of their usual size."""
        raise NotImplementedError

    def output_tolerances(self) -> Iterator[Any]:
        """How far rounding may move each element of `value`. Each later figure is measured with more care."""
        raise NotImplementedError

    def approximation(self) -> Any:
        """How far each element of `value` may be off in a forward pass that is approximate, but not wrong."""
        raise NotImplementedError
