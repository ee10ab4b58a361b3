"""A program at its inputs, as the float64 reference sees it, with its measured sensitivity to rounding."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fuzzgrad.ops import reference
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import EPS, LARGEST, is_float, widen
from fuzzgrad.program.graph import Program

# The relative error allowed to one op. Library functions in float64 and float32 lose a few last digits.
_LEVELS = {
    "float64": 1e-14,
    "float32": 2 * EPS["float32"],
    "float16": EPS["float16"] / 2,
    "bfloat16": EPS["bfloat16"] / 2,
}
_STEP = 1e-6
# A step, its forward with the positions of its operands and its attributes, and its place among the outputs.
_Call = tuple[int, Callable[..., Any], tuple[int, ...], Mapping[str, Any], slice | None]


def rms(x: np.ndarray) -> float:
    flat = x.ravel()
    return math.sqrt(flat.dot(flat) / x.size)


def finite_part(x: np.ndarray) -> np.ndarray:
    """`x` with zeros for NaN and infinity."""
    return x if math.isfinite(rms(x)) else np.where(np.isfinite(x), x, 0)


def flatten(arrays: Sequence[Any]) -> np.ndarray:
    return np.concatenate([widen(np.asarray(a)) for a in arrays], axis=None)


class Point:
    """The reference values of a program, and the function that the oracle differences."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.values = reference.evaluate(program.steps)
        self.dtypes = reference.step_dtypes(program.steps, self.values)
        self.inputs = [self.values[i] for i in program.variables]
        self.names = [program.names[i] for i in program.variables]
        self.weights = flatten([w.value for w in program.cotangents])
        self.precision = max((dtype for dtype in self.dtypes if dtype in EPS), key=EPS.__getitem__)
        self.outputs = flatten([self.values[i] for i in program.outputs])
        ends = itertools.accumulate(self.values[i].size for i in program.outputs)
        self._places = {i: slice(end - self.values[i].size, end) for i, end in zip(program.outputs, ends, strict=True)}
        self._plans: dict[tuple[int, ...], list[_Call]] = {}

    def __call__(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """All outputs as one vector. Only what depends on a changed input is computed again."""
        values, outputs, changed = self.values.copy(), self.outputs.copy(), []
        for i, x in zip(self.program.variables, arrays, strict=True):
            if x is not values[i]:
                values[i] = np.asarray(x)
                changed.append(i)
        for i, forward, args, attrs, place in self.plan(tuple(changed)):
            y = values[i] = np.asarray(forward(*map(values.__getitem__, args), **attrs))
            if place is not None:
                outputs[place] = y.ravel()
        return outputs

    def at_each(self, stacks: Mapping[int, np.ndarray]) -> np.ndarray:
        """Many points, op by op. A ufunc of one operand takes them all in one call."""
        variables, count = list(self.program.variables), len(next(iter(stacks.values())))
        moved = {variables[k]: stack for k, stack in stacks.items()}
        outputs = np.empty((count, self.outputs.size))
        outputs[:] = self.outputs
        for i, forward, args, attrs, place in self.plan(tuple(moved)):
            if len(args) == 1 and type(forward) is np.ufunc:
                moved[i] = forward(moved[args[0]])
            else:
                columns = [_rows(moved[a]) if a in moved else [self.values[a]] * count for a in args]
                moved[i] = np.array([forward(*operands, **attrs) for operands in zip(*columns, strict=True)])
            if place is not None:
                outputs[:, place] = moved[i].reshape(count, -1)
        return outputs

    def plan(self, changed: tuple[int, ...]) -> list[_Call]:
        """The calls that depend on these steps."""
        if changed not in self._plans:
            stale, nodes = self.program.downstream(changed), self.program.nodes.items()
            self._plans[changed] = [
                (i, catalogue()[n.op].forward, n.args, n.attrs, self._places.get(i)) for i, n in nodes if i in stale
            ]
        return self._plans[changed]

    @cached_property
    def sizes(self) -> list[float]:
        """For each input, the norm of the weighted outputs that it can move. Only their rounding can hide its slope."""
        weighted = self.weights * self.outputs
        squares = {i: weighted[place].dot(weighted[place]) for i, place in self._places.items()}
        reached = {i: {i} for i in self._places}
        for i, node in reversed(self.program.nodes.items()):
            for a in node.args:
                reached.setdefault(a, set()).update(reached.get(i, ()))
        return [math.sqrt(sum(squares[k] for k in reached.get(i, ()))) for i in self.program.variables]

    def rounding(self, rng: np.random.Generator, samples: int, wary: bool = False) -> tuple[np.ndarray, list[float]]:
        """The typical error that rounding leaves in each output element, and in an element of each gradient.

        The reference runs again with noise of each step's own precision added to its value and to its tangent. That
        takes in conditioning and cancellation between ops, with no table of tolerances. `wary` also allows for large
        terms that cancel inside a rule.
        """
        # Noise at float64's level would drown in the reference's own rounding, so it is magnified.
        gain = max(1.0, 1e-7 / _LEVELS[self.precision])
        levels = [_LEVELS.get(dtype, 0.0) * gain for dtype in self.dtypes]
        terms = {i: self._terms(i) if wary else 0.5 for i in self.program.nodes}
        forward, backward = np.zeros(self.outputs.size), np.zeros(len(self.inputs))
        for _ in range(samples):
            noisy = _NoisyRun(self, levels, terms, rng)
            forward += (flatten([noisy.values[i] for i in self.program.outputs]) - self.outputs) ** 2
            for k, i in enumerate(self.program.variables):
                step = _STEP * np.sign(_jitter(self.inputs[k], rng))
                true = self([*self.inputs[:k], self.inputs[k] + step, *self.inputs[k + 1 :]]) - self.outputs
                error = self.weights * (noisy.tangent(i, step) - true) / _STEP
                backward[k] += error.dot(error) / step.size
        return np.sqrt(forward / samples) / gain, (np.sqrt(backward / samples) / gain).tolist()

    def may_overflow(self) -> bool:
        """Whether an op would pass the dtype's range but for its small operands, as a product with a zero may.

        Taken in another order, its terms then do.
        """
        for node in self.program.nodes.values():
            operands = [self.values[a] for a in node.args]
            raised = [np.asarray(np.copysign(np.maximum(abs(x), 1), x)) if is_float(x) else x for x in operands]
            with contextlib.suppress(Exception):  # That left the op's domain.
                if LARGEST[self.precision] < np.abs(reference.apply_to(node, raised)).max() < math.inf:
                    return True
        return False

    def is_steep(self) -> bool:
        """Whether a step of a millionth throws some operand so far that the next op's slope may pass for noise."""
        moved = reference.nudged(self.program.steps)
        inner = {a for node in self.program.nodes.values() for a in node.args if is_float(self.values[a])}
        return any(np.abs(moved[a] - self.values[a]).max() > 100 for a in inner)

    def _terms(self, i: int) -> float:
        """How large the terms inside a rule may be, beside its slope.

        That of a norm has the reciprocal of the distance to a pole, and that of logaddexp takes its own rounded result
        from an operand of about the same size.
        """
        node = self.program.nodes[i]
        operands, poles = [self.values[a] for a in node.args], catalogue()[node.op].poles
        distances = 1.0 if poles is None else poles(*operands, **node.attrs)
        clearance = max(0.01, float(np.min(np.abs(distances), initial=1.0)))
        shared = min(np.abs(self.values[i]).max(), max(np.abs(x).max() for x in operands if is_float(x)))
        return max(0.5 / clearance, float(shared) / 4)


class _NoisyRun:
    """One evaluation with noise. Each use of a value gets its own, so that nothing cancels exactly."""

    def __init__(self, point: Point, levels: list[float], terms: dict[int, float], rng: np.random.Generator) -> None:
        self.point, self.program, self.levels, self.terms, self.rng = point, point.program, levels, terms, rng
        self.values = list(point.values)
        self.operands: dict[int, list[Any]] = {}
        for i, node in self.program.nodes.items():
            self.operands[i] = [self._rounded(self.values[a], a) for a in node.args]
            self.values[i] = reference.apply_to(node, self.operands[i])
        self.results = list(self.values)
        for i in self.program.outputs:
            self.values[i] = self._rounded(self.values[i], i)

    def _rounded(self, x: Any, step: int) -> Any:
        return np.asarray(x * (1 + self.levels[step] * _jitter(x, self.rng))) if is_float(x) else x

    def tangent(self, source: int, step: np.ndarray) -> np.ndarray:
        """How far the outputs move when the variable `source` moves by `step`."""
        tangents, outputs = {source: np.asarray(step)}, np.zeros(self.point.outputs.size)
        for i, forward, args, attrs, place in self.point.plan((source,)):
            moving = [tangents[a] for a in args if a in tangents]
            if moving and is_float(self.results[i]):
                pairs = zip(args, self.operands[i], strict=True)
                moved = [np.asarray(x + self._rounded(tangents[a], a)) if a in tangents else x for a, x in pairs]
                tangent = np.asarray(forward(*moved, **attrs)) - self.results[i]
                # A rule such as 1 - tanh(x)**2 errs in proportion to what comes in, however little goes out.
                incoming = sum(np.abs(t) if t.shape == tangent.shape else rms(t) for t in moving)
                size = np.abs(tangent) + incoming * self.terms[i]
                tangents[i] = np.asarray(tangent + self.levels[i] * _jitter(tangent, self.rng) * size)
                if place is not None:
                    outputs[place] = tangents[i].ravel()
        return outputs


def _rows(stack: np.ndarray) -> Iterable[np.ndarray]:
    """Iterating over a vector would give scalars, where ops take 0-d arrays."""
    return stack if stack.ndim > 1 else map(np.asarray, stack)


def _jitter(like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Noise of about unit size that is never near zero, so that a few samples suffice."""
    unit = rng.uniform(-0.75, 0.75, np.shape(like))
    return unit + np.copysign(0.5, unit)
