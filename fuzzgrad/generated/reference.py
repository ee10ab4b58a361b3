"""A program as the catalogue computes it in float64, with its sensitivity to rounding by Monte Carlo arithmetic."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fuzzgrad.arrays.values import as_real, flatten, rms
from fuzzgrad.generated.noisy import STEP, NoisyRun, signs
from fuzzgrad.generated.subject import as_case
from fuzzgrad.judge.non_finite import HEADROOM
from fuzzgrad.judge.point import Proven, Reference, op_error
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Subject
from fuzzgrad.ops.reference import apply_to, evaluate, step_dtypes, unrolled
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import COMPLEX, EPS, LARGEST, is_complex, is_float, precision_of, widen
from fuzzgrad.program.graph import Node, Program, interpret
from fuzzgrad.strategies.builder import BuiltProgram

# Noisy runs for the first figure of each error, and for the figure that confirms a mismatch.
_FEW, _MANY = 2, 12
# In low precision, the second figure also has runs that round: to the nearest number, and up or down at random.
_SNAPS = (0.0, 0.5, 0.5, 0.5)
# If such a run's tangent is off by this share of the outputs, the function bends there, and may be far steeper.
_BENT = 0.05
# Outputs may be off by this many of their spreads, and a gradient by this many before a mismatch is confirmed.
_OUTPUT_MARGIN, _GRADIENT_MARGIN = 8, 2.5
# In float64, outputs that agree this closely show that rounding is far below any resolution, so none is measured.
_EXACT = 1e-13
# A forward pass is approximate, and not wrong, within this many of its tolerances: in float64, to about 1e-6.
_APPROXIMATE = {"float64": 1e7, "float32": 100.0, "float16": 4.0, "bfloat16": 4.0}
# The same, as a share of the largest operand, for a formula that cancels. It is about half of the dtype's digits.
_CANCELLED = {"float64": 3e-8, "float32": 2e-5, "float16": 2e-3, "bfloat16": 6e-3}
# The finest steps run from so many roundings of long double to so many of float64, where the oracle's own begin.
_FINEST_ROUNDINGS, _ORACLE_ROUNDINGS, _FINE_STEPS = 8, 128, 8
# A second derivative has about this many times the terms of the first, and so of its rounding.
_SECOND_ORDER_GAIN = 4


class ProgramReference(Reference):
    """`program` has the loops and branches of `source` written out.

    `values` holds the value of each of its steps, and `dtypes` the dtype that a back end should give it. Towards the
    judge, a complex array has a last axis of real and imaginary parts.
    """

    # The share of each element of a gradient that is allowed beyond its rounding.
    slack = 0.0

    def __init__(self, source: Program, rng: np.random.Generator, case: Case | None = None) -> None:
        """`case` has other values for the program's arrays and cotangents."""
        self.source, self.program = source, (program := unrolled(source))
        self.rng, self.variables = rng, list(program.variables)
        if case is None and isinstance(program, BuiltProgram) and program.evaluated:
            self.values, self.dtypes = program.evaluated
        else:
            others = zip(self.variables, map(widen, case.arrays if case else ()), strict=False)
            self.values = evaluate(program.steps, dict(others))
            self.dtypes = step_dtypes(program.steps, self.values)
        self.precision = precision_of(max(EPS.keys() & self.dtypes, key=EPS.__getitem__))
        self._complex = not COMPLEX.keys().isdisjoint(self.dtypes)
        # By name, the step of each output.
        self.results = {source.names[i]: j for i, j in zip(source.outputs, program.outputs, strict=True)}
        super().__init__(Subject(), case or as_case(source), {name: self.values[i] for name, i in self.results.items()})
        self.inputs, self.graph, self.regular = [as_real(self.values[i]) for i in self.variables], self, True
        sizes = {i: as_real(self.values[i]).size for i in program.outputs}
        ends = itertools.accumulate(sizes.values())
        self.places = {i: slice(end - size, end) for (i, size), end in zip(sizes.items(), ends, strict=True)}
        # As `proven`, for the product of the Hessian with the directions.
        self.proven_second: dict[int, Proven] = {}
        self._after: dict[tuple[int, ...], list[tuple[int, Node]]] = {}
        self._runs: list[NoisyRun] = []
        # Whether the outputs were too far off to pass without a measurement of rounding.
        self._needs_noise = False

    def after(self, *steps: int) -> list[tuple[int, Node]]:
        """The nodes that depend on these steps."""
        if steps not in self._after:
            stale = self.program.downstream(steps).difference(steps)
            self._after[steps] = [(i, node) for i, node in self.program.nodes.items() if i in stale]
        return self._after[steps]

    def outputs_with(self, changes: Mapping[int, np.ndarray]) -> np.ndarray:
        """All outputs as one vector. Only what depends on a changed step is computed again."""
        values = self.values.copy()
        for i, x in changes.items():
            values[i] = np.asarray(x)
        interpret(self.after(*changes), values, lambda _, node, operands: apply_to(node, operands))
        return self.joined([values[i] for i in self.program.outputs])

    def joined(self, outputs: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(list(map(as_real, outputs)) if self._complex else outputs, axis=None)

    def _as_value(self, i: int, x: np.ndarray) -> np.ndarray:
        """The way back from `as_real` for the variable at step `i`, which keeps a long double."""
        return np.asarray(x[..., 0] + 1j * x[..., 1]) if self._complex and is_complex(self.values[i]) else x

    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        triples = zip(self.variables, inputs, self.inputs, strict=True)
        changes = {i: self._as_value(i, x) for i, x, old in triples if x is not old}
        return self.outputs_with(changes) if changes else self.value

    def at_each(self, stacks: Mapping[int, np.ndarray]) -> np.ndarray:
        """The outputs at many points, op by op. An elementwise op takes them all in one call."""
        moved = {self.variables[k]: self._as_value(self.variables[k], stack) for k, stack in stacks.items()}
        count = len(next(iter(stacks.values())))

        def apply(position: int, node: Node, operands: list[Any]) -> np.ndarray:
            op, pairs = catalogue()[node.op], zip(node.args, operands, strict=True)
            if op.elementwise:
                rank = self.values[position].ndim
                return apply_to(node, [self.values[a] if x is None else _of_rank(x, rank) for a, x in pairs])
            columns = [[self.values[a]] * count if x is None else _rows(x) for a, x in pairs]
            return np.array([op.forward(*row, **node.attrs) for row in zip(*columns, strict=True)])

        stacked = interpret(self.after(*moved), [moved.get(i) for i in range(len(self.values))], apply)
        outputs = np.empty((count, self.value.size))
        outputs[:] = self.value
        for i, place in self.places.items():
            if (stack := stacked[i]) is not None:
                outputs[:, place] = as_real(stack).reshape(count, place.stop - place.start)
        return outputs

    @cached_property
    def sizes(self) -> list[float]:
        """For each input, the norm of the weighted outputs that it can move. Only their rounding can hide its slope."""
        weighted = self.weights * self.value
        squares = {i: weighted[place].dot(weighted[place]) for i, place in self.places.items()}
        return [math.sqrt(sum(squares.get(i, 0.0) for i, _ in self.after(v))) for v in self.variables]

    def eps(self, k: int) -> float:
        if self.precision == precision_of(self.dtypes[self.variables[k]]):
            return EPS[self.precision]
        involved = self.program.upstream([self.variables[k], *(i for i, _ in self.after(self.variables[k]))])
        return max(EPS.get(self.dtypes[i], 0.0) for i in involved)

    def _noisy_runs(self, count: int) -> list[NoisyRun]:
        self._runs += [NoisyRun(self) for _ in range(len(self._runs), count)]
        return self._runs[:count] + (self._snapped_runs if count == _MANY else [])

    @cached_property
    def _snapped_runs(self) -> list[NoisyRun]:
        return [] if self.precision == "float64" else [NoisyRun(self, snap) for snap in _SNAPS]

    def _spread(self, k: int, count: int, cancelling: bool = False) -> float:
        """The typical error that rounding leaves in an element of a gradient."""
        i, squares = self.variables[k], 0.0
        for run in self._noisy_runs(count):
            step = STEP * signs(self.values[i], self.rng)
            true = self.outputs_with({i: self.values[i] + step}) - self.value
            noisy, lost = run.tangent(i, step, cancelling)
            if run.snapped and np.abs(noisy - true).max() > _BENT * (1 + np.abs(self.value).max()):
                return math.inf
            error = self.weights * (noisy - true) / run.gain
            squares += (error.dot(error) + lost * lost) / (STEP**2 * self.inputs[k].size)
        return math.sqrt(squares / count)

    def output_tolerances(self) -> Iterator[Any]:
        if self.precision == "float64":
            yield _EXACT * (1 + np.abs(self.value).max(initial=0))
        for count in (_FEW, _MANY):
            self._needs_noise, runs = True, self._noisy_runs(count)
            spread = np.sqrt(sum(((run.outputs - self.value) / run.gain) ** 2 for run in runs) / count)
            spread += flatten([np.full(spread[place].size, rms(spread[place])) for place in self.places.values()])
            tolerance = _OUTPUT_MARGIN * (spread + EPS[self.precision])
            # Where rounding alone can overflow, or leave an op's domain, any value may come out.
            self._tolerance = np.where(tolerance < LARGEST[self.precision], tolerance, np.inf)
            yield self._tolerance

    def approximation(self) -> np.ndarray:
        allowed = _APPROXIMATE[self.precision] * self._tolerance
        for i, place in self.places.items():
            operands = [self.values[a] for a in self.program.upstream([i]) - {i} if is_float(self.values[a])]
            allowed[place] += _CANCELLED[self.precision] * max(np.abs(x).max(initial=0) for x in operands)
        return allowed

    def gradient_error(self, k: int, claim: np.ndarray) -> Any:
        if not self._needs_noise:
            return self.slack and self.slack * np.abs(claim)
        return self._spread(k, _FEW) + (self.slack + self.eps(k) / 2) * np.abs(claim)

    def careful_error(self, k: int, claim: np.ndarray) -> Any:
        return _GRADIENT_MARGIN * (self._spread(k, _MANY) + self.eps(k) / 2 * np.abs(claim))

    def terms(self, k: int) -> float:
        return self._spread(k, _MANY, cancelling=True) / op_error(self.eps(k))

    def second_order_rounding(self) -> float:
        """What float32 may leave in a second derivative, from what it is measured to leave in the first."""
        if self.precision == "float64" or not self.value.size:
            return 0.0
        spreads = [self._spread(k, _FEW, cancelling=True) for k, x in enumerate(self.inputs) if x.size]
        return _SECOND_ORDER_GAIN * max(spreads, default=0.0)

    def may_overflow(self, name: str) -> bool:
        step = self.results[name] if name in self.results else self.variables[self.names.index(name)]
        if step in self.program.nodes:
            nodes = self.program.upstream([step]).intersection(self.program.nodes)
            unbounded = np.isinf(self._tolerance[self.places[step]]).any()
            return bool(unbounded) or any(i in self._unsafe or self._partial_overflows(i) for i in nodes)
        nodes = {i for i, _ in self.after(step)}
        return any(i in self._unsafe or self._partial_overflows(i) or self._cotangent_overflows(i) for i in nodes)

    @cached_property
    def _unsafe(self) -> set[int]:
        """The nodes that rounding alone can make NaN or infinite, by taking an operand out of their domain."""
        runs = self._noisy_runs(_MANY)
        return {i for run in runs for i in self.program.nodes if not np.isfinite(run.values[i]).all()}

    def _partial_overflows(self, i: int) -> bool:
        """Whether an op would leave its dtype's range but for its small operands, as 800**14 * 0 does in float32."""
        node = self.program.nodes[i]
        operands = [self.values[a] for a in node.args]
        # An attribute can be such an operand too, as the initial value of a product is.
        attrs = {key: value or 1.0 if isinstance(value, float) else value for key, value in node.attrs.items()}
        for wide in (np.float64, np.longdouble):
            raised = [_at_least_one(x, wide) if is_float(x) else x for x in operands]
            with contextlib.suppress(Exception):  # That left the op's domain, or it has no long double.
                if np.isfinite(largest := np.abs(apply_to(replace(node, attrs=attrs), raised)).max()):
                    return bool(largest > LARGEST.get(self.dtypes[i], math.inf))
        return False

    def _cotangent_overflows(self, i: int) -> bool:
        """Whether what a node hands back to an operand comes near the end of its dtype's range, as in float16 it may.

        Each use of an operand counts alone, since two infinite shares do not cancel.
        """
        node = self.program.nodes[i]
        operands = [self.values[a] for a in node.args]
        for position, (a, x) in enumerate(zip(node.args, operands, strict=True)):
            if is_float(x) and is_float(self.values[i]):
                moved = [*operands[:position], np.asarray(x + STEP * signs(x, self.rng)), *operands[position + 1 :]]
                changes = self.weights * (self.outputs_with({i: apply_to(node, moved)}) - self.value)
                if np.linalg.norm(changes) / STEP > LARGEST[self.dtypes[a]] / HEADROOM:
                    return True
        return False

    def finest_steps(self, k: int, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In long double, where there is one, from a few last digits of each element up to the oracle's own steps.

        Behind a slope of 5e11, tan oscillates so fast that steps in float64 see only noise.
        """
        x, eps, moving = self.inputs[k], float(np.finfo(np.longdouble).eps), direction != 0
        unit = float(np.abs(x[moving] / direction[moving]).max() or 1.0)
        steps = np.geomspace(_FINEST_ROUNDINGS * eps, _ORACLE_ROUNDINGS * EPS["float64"], _FINE_STEPS)
        return x.astype(np.longdouble), direction, unit * steps


def _at_least_one(x: np.ndarray, wide: Any) -> np.ndarray:
    if is_complex(x):
        return np.asarray(np.where(abs(x) < 1, 1, x), np.result_type(wide, complex))
    return np.asarray(np.copysign(np.maximum(abs(x), 1), x), wide)


def _of_rank(stack: np.ndarray, rank: int) -> np.ndarray:
    """The stack with axes of length 1 before each row's own, as broadcasting would add them."""
    return stack.reshape(len(stack), *[1] * (rank + 1 - stack.ndim), *stack.shape[1:])


def _rows(stack: np.ndarray) -> Iterable[np.ndarray]:
    """Iterating over a vector would give scalars, where ops take 0-d arrays."""
    return stack if stack.ndim > 1 else map(np.asarray, stack)
