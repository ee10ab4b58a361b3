"""One run of Monte Carlo arithmetic: the reference again, with noise of each step's own precision.

That takes in conditioning, and cancellation between ops, with no table of tolerances.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzgrad.arrays.values import as_real, norm, rms
from fuzzgrad.judge.point import op_error, underflow
from fuzzgrad.ops.reference import apply_to
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import EPS, is_complex, is_float, rounded
from fuzzgrad.program.graph import Node, interpret

if TYPE_CHECKING:
    from fuzzgrad.generated.reference import ProgramReference

# The length of a tangent, well inside the distance that generation keeps from kinks.
STEP = 1e-6
# Noise at float64's level would drown in the reference's own rounding, so it is magnified to this.
_LEAST_NOISE = 1e-7
# Generation keeps about this far from a pole, so no term with the distance in its denominator is larger.
_LEAST_CLEARANCE = 0.01


def _jitter(like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Noise of about unit size that is never near zero, so that a few samples suffice."""
    if is_complex(like):
        return _jitter(like.real, rng) + 1j * _jitter(like.real, rng)
    unit = rng.uniform(-0.75, 0.75, like.shape)
    return unit + np.copysign(0.5, unit)


def signs(like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if is_complex(like):
        return signs(like.real, rng) + 1j * signs(like.real, rng)
    return np.copysign(1.0, rng.random(like.shape) - 0.5)


def _or_nan(node: Node, operands: list[Any], like: np.ndarray) -> np.ndarray:
    """Noise may have made an operand NaN, at which some ops raise, as svd does."""
    try:
        return apply_to(node, operands)
    except (ValueError, IndexError):
        return np.full(like.shape, np.nan, like.dtype)


class NoisyRun:
    """Each use of a value gets its own noise, so that nothing cancels exactly. All of it is `gain` times too large.

    With `snap`, each operand is instead moved by up to so many roundings, and then rounded to its dtype. Unlike noise,
    that finds the very numbers that a framework gets: in bfloat16, frac(40.95) is 0, and tan(142.6) is tan(143).
    """

    def __init__(self, reference: ProgramReference, snap: float | None = None) -> None:
        self.reference, self.rng, program = reference, reference.rng, reference.program
        self.gain = max(1.0, _LEAST_NOISE / op_error(EPS[reference.precision]))
        self.levels = [op_error(EPS[dtype]) * self.gain if dtype in EPS else 0.0 for dtype in reference.dtypes]
        self.snapped = snap is not None
        self.operands: dict[int, list[Any]] = {}

        def operand(x: Any, step: int) -> Any:
            if snap is None or not is_float(x):
                return self._rounded(x, step)
            dtype = reference.dtypes[step]
            return rounded(x * (1 + snap * EPS[dtype] * self.rng.uniform(-1, 1, x.shape)), dtype)

        def apply(i: int, node: Node, operands: list[Any]) -> np.ndarray:
            self.operands[i] = list(map(operand, operands, node.args))
            return _or_nan(node, self.operands[i], reference.values[i])

        self.values = interpret(program.nodes.items(), list(reference.values), apply)
        self.outputs = reference.joined([self._rounded(self.values[i], i) for i in program.outputs])

    def _rounded(self, x: Any, step: int) -> Any:
        return np.asarray(x * (1 + self.levels[step] * _jitter(x, self.rng))) if is_float(x) else x

    def tangent(self, source: int, step: np.ndarray, cancelling: bool) -> tuple[np.ndarray, float]:
        """How far the outputs move when the variable `source` moves by `step`.

        Also the most that an underflow of some cotangent on the way can add to their weighted sum.
        """

        def apply(i: int, node: Node, tangents: list[Any]) -> np.ndarray | None:
            moving = [t for t in tangents if t is not None]
            if not moving or not is_float(self.values[i]):
                return None
            triples = zip(node.args, self.operands[i], tangents, strict=True)
            moved = [x if t is None else np.asarray(x + self._rounded(t, a)) for a, x, t in triples]
            tangent = np.asarray(_or_nan(node, moved, self.values[i]) - self.values[i])
            incoming = sum(np.abs(t) if t.shape == tangent.shape else rms(t) for t in moving)
            size = np.abs(tangent) + incoming * self._terms(i, node, cancelling)
            return np.asarray(tangent + self.levels[i] * _jitter(tangent, self.rng) * size)

        start = [np.asarray(step) if i == source else None for i in range(len(self.values))]
        tangents, outputs = interpret(self.reference.after(source), start, apply), np.zeros(self.outputs.size)
        for i, place in self.reference.places.items():
            if (tangent := tangents[i]) is not None:
                outputs[place] = as_real(tangent).ravel()
        pairs = zip(tangents, self.reference.dtypes, strict=True)
        return outputs, max(underflow(EPS[dtype]) * norm(t) for t, dtype in pairs if t is not None)

    def _terms(self, i: int, node: Node, cancelling: bool) -> float:
        """The size of the terms inside a rule, whose rounding stays however small the slope is.

        Any rule may use its own rounded result, as 1 - y**2 does for tanh. With `cancelling`, the terms may also hold
        the reciprocal of the distance to a pole, as a norm's do, or an operand less the result, as in exp(a - y).
        """
        result = float(np.abs(self.values[i]).max(initial=0))
        if not cancelling:
            eps = EPS[self.reference.dtypes[i]]
            return max(min(1.0, result) / 2, underflow(eps) / op_error(eps))
        operands = [self.reference.values[a] for a in node.args]
        poles = catalogue()[node.op].for_operands(operands).poles
        distances = 1.0 if poles is None else poles(*operands, **node.attrs)
        clearance = max(_LEAST_CLEARANCE, float(np.min(np.abs(distances), initial=1.0)))
        return max(0.5 / clearance, min(result, max(np.abs(x).max(initial=0) for x in operands if is_float(x))) / 4)
