"""Compare what a back end returned with the reference: forward values, then shapes, then gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzgrad import noise
from fuzzgrad.judge.outcome import Outcome, failure
from fuzzgrad.judge.point import Point, finite_part, flatten, rms
from fuzzgrad.oracle import Report, Verdict, examine
from fuzzgrad.program.dtypes import EPS, LARGEST, NAMES, is_float

# How far beyond its rounding error a forward may lie and still count as an approximation: in float64, to 1e-6.
_APPROXIMATE = {"float64": 1e7, "float32": 100.0, "float16": 4.0, "bfloat16": 4.0}
# Rules built on series are good to about this share of the gradient, whatever the dtype.
_RULE_ERROR = 3e-8
# Injected noise is this many times the resolution, so that an escape means a broken checker and not bad luck.
_INJECTED = 30
OVERFLOW = "a partial result may have overflowed"


@dataclass
class Claim:
    """Gradients of `weights @ function` at the point's inputs, and the error that each element is allowed."""

    point: Point
    function: Callable[[list[np.ndarray]], np.ndarray]
    weights: np.ndarray
    gradients: list[np.ndarray]
    errors: Sequence[Any]

    def examine(self, rng: np.random.Generator, locate: bool = False) -> Report:
        eps = EPS[self.point.precision]
        sizes = [np.abs(finite_part(g)) for g in self.gradients]
        bars = [e + _RULE_ERROR * rms(g) + eps / 2 * g for e, g in zip(self.errors, sizes, strict=True)]
        options: dict[str, Any] = {"names": self.point.names, "weights": self.weights, "uncertainty": bars}
        options["insides"] = self.point if self.function is self.point else None
        return examine(self.function, self.point.inputs, self.gradients, seed=rng, locate=locate, **options)

    def rejects_noise(self, report: Report, rng: np.random.Generator) -> bool | None:
        """Spoil one gradient of a pass, in one element or along a random direction, and judge it again.

        None if that is inconclusive, which is neither a rejection nor an escape.
        """
        k = int(rng.integers(len(self.gradients)))
        name = self.point.names[k]
        size = _INJECTED * report.resolutions[name] * report.scales[name]
        spoiled = noise.corrupt(self.gradients[k], size, noise.KINDS[rng.integers(len(noise.KINDS))], rng)
        gradients = [spoiled if j == k else g for j, g in enumerate(self.gradients)]
        verdict = replace(self, gradients=gradients).examine(rng).verdict
        return None if verdict is Verdict.INCONCLUSIVE else verdict is Verdict.FAIL


def check_types(point: Point, outputs: Sequence[np.ndarray]) -> Outcome | None:
    """Whether the outputs have the shapes of the reference, and the dtypes that were asked for."""
    for i, y in zip(point.program.outputs, outputs, strict=True):
        name, expected = point.program.names[i], point.values[i].shape
        if y.shape != expected:
            return failure("forward-mismatch", f"{name} has shape {y.shape}, but the reference gives {expected}")
        if NAMES.get(y.dtype) != point.dtypes[i]:
            return Outcome("unsupported", f"it returned {y.dtype} where {point.dtypes[i]} was asked for")
    return None


def check_values(point: Point, outputs: Sequence[np.ndarray], rng: np.random.Generator) -> Outcome | tuple[list, bool]:
    """A forward mismatch; or else the rounding error of each gradient, and whether the forward is approximate."""
    got, expected = flatten(outputs), point.outputs
    gap = np.abs(got - expected)
    if point.precision == "float64" and gap.max() <= 1e-13 * (1 + np.abs(expected).max()):
        return [0.0] * len(point.inputs), False
    for samples in (2, 12):
        spread, errors = point.rounding(rng, samples)
        if not (np.isfinite(errors).all() and 8 * spread.max() < LARGEST[point.precision]):
            return Outcome("inconclusive", "rounding alone can overflow, or leave the domain")
        excess = np.nan_to_num(gap / (8 * (spread + rms(spread)) + 8 * EPS[point.precision]), nan=np.inf)
        if excess.max() <= 1:
            return errors, False
    if excess.max() <= _APPROXIMATE[point.precision]:
        return [10 * excess.max() * error for error in errors], True
    operands = [point.values[a] for node in point.program.nodes.values() for a in node.args]
    if gap.max() <= tolerable_loss(point.precision) * max(np.abs(x).max() for x in operands if is_float(x)):
        return Outcome("inconclusive", "the forward is imprecise, but keeps over half the digits of its operands")
    if not np.isfinite(got).all() and point.may_overflow():
        return Outcome("inconclusive", OVERFLOW)
    worst = int(np.argmax(excess))
    ends = np.cumsum([y.size for y in outputs])
    k = int(np.searchsorted(ends, worst, side="right"))
    index = list(map(int, np.unravel_index(worst - ends[k] + outputs[k].size, outputs[k].shape)))
    where = f"{point.program.names[point.program.outputs[k]]}{index or ''}"
    return failure("forward-mismatch", f"{where} is {got[worst]:.9g}, but the reference gives {expected[worst]:.9g}")


def tolerable_loss(dtype: str) -> float:
    """A formula that cancels, but errs by less than this share of its terms, is imprecise and not wrong."""
    return max(float(EPS[dtype] ** 0.5 / 16), _RULE_ERROR)


def check_shapes(point: Point, gradients: Sequence[np.ndarray]) -> Outcome | None:
    for name, x, g in zip(point.names, point.inputs, gradients, strict=True):
        if g.shape != x.shape:
            return failure("wrong-shape", f"{name} has shape {x.shape}, but its gradient has shape {g.shape}")
    return None


def check_agreement(labelled: Sequence[tuple[str, np.ndarray, np.ndarray]], atol: float, rtol: float) -> Outcome | None:
    """Whether each (name, compiled, eager) agrees within a profile's fixed tolerances."""
    for name, compiled, eager in labelled:
        ours, theirs = flatten([compiled]), flatten([eager])
        gap = np.abs(ours - theirs)
        if not (gap <= atol + rtol * np.abs(theirs)).all():
            reason = f"{name} is up to {gap.max():.3g} from eager, beyond atol {atol:g} and rtol {rtol:g}"
            return failure("mode-mismatch", f"{reason}; the numeric gradient cannot tell the two apart")
    return None
