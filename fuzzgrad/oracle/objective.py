"""The function under test and its inputs, as the rest of the oracle sees them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from fuzzgrad.errors import FuzzgradError, UsageError
from fuzzgrad.oracle.precision import finfo, limits, norm, precision
from fuzzgrad.oracle.report import Name, label

# Large inputs are worked on in blocks of this many elements, so that no temporary is as large as they are.
BLOCK = 1 << 14
_GRADIENT_ROUNDINGS = 8  # No gradient is computed more exactly than a few roundings of its own format.
# In a saturated tail, 1 - tanh(x) is exactly 0 while its gradient is a tiny number that is right. An element may be
# such a tail if it is within this many roundings of 1, and below this share of the gradient's norm.
_TAIL_ROUNDINGS, _TAIL_SHARE = 16, 1e-4


class KnownGraph(Protocol):
    """A function whose graph is known, which makes a check of it sharper and quicker."""

    @property
    def sizes(self) -> Sequence[float]:
        """For each input, the norm of those weighted outputs that depend on it."""

    def at_each(self, stacks: Mapping[int, np.ndarray]) -> np.ndarray:
        """A row of outputs for each point. The inputs that move are stacked on a new first axis."""


class Objective:
    """The scalar `weights @ f`. It counts the calls, and knows the value at the point. `unit` is the largest weight."""

    def __init__(
        self,
        f: Callable[[list[np.ndarray]], Any],
        inputs: Sequence[np.ndarray],
        weights: np.ndarray | None,
        smooth: bool = False,
        regular: bool = False,
        graph: KnownGraph | None = None,
        result: np.ndarray | None = None,
    ) -> None:
        self.f, self.inputs, self.calls = f, list(inputs), int(result is None)
        self.smooth, self.regular = smooth, regular
        self.raised: str | None = None
        try:
            result = f(list(inputs)) if result is None else result
        except FuzzgradError:
            raise
        except Exception as error:
            raise UsageError(f"f raised {type(error).__name__} at the given inputs: {error}") from error
        value = _numbers(result)
        self.weights = np.ones(1) if weights is None else np.asarray(weights, np.float64).ravel()
        if value.size != self.weights.size:
            if weights is None:
                raise UsageError(f"f must return a scalar, got shape {value.shape}; return a weighted sum of it")
            raise UsageError(f"f returned {value.size} values for {self.weights.size} weights")
        self.eps = limits(value.dtype)[0]
        self.value = value.astype(np.float64).ravel()
        self.size = norm(self.weights * self.value)
        self.graph, self.sizes = graph, graph.sizes if graph else [self.size] * len(self.inputs)
        self.unit = float(np.abs(self.weights).max(initial=0.0)) or 1.0
        self.variation = 0.0

    def __call__(self, replaced: dict[int, np.ndarray]) -> np.ndarray:
        """The flat float64 output with some inputs replaced. Where f raises, it is outside its domain: NaN."""
        self.calls += 1
        arrays = self.inputs.copy()
        for i, x in replaced.items():
            arrays[i] = x
        try:
            value = np.array(self.f(arrays), np.float64).ravel()
        except Exception as error:
            self.raised = f"{type(error).__name__}: {error}"
            return np.full(self.value.size, np.nan)
        return value if value.size == self.value.size else np.full(self.value.size, np.nan)

    def at_each(self, stacks: Mapping[int, np.ndarray]) -> np.ndarray | None:
        """As `KnownGraph.at_each`, or None if the points must be taken one by one."""
        if self.graph is not None:
            with contextlib.suppress(Exception):  # Point by point, it gives NaN where it raises.
                rows = self.graph.at_each(stacks)
                self.calls += len(rows)
                return rows
        return None

    def repeat(self, times: int) -> None:
        """Call f at the point again, and keep in `variation` how far it has strayed."""
        for _ in range(times):
            gap = norm(self.weights * (self({}) - self.value))
            self.variation = max(self.variation, gap if math.isfinite(gap) else math.inf)


def _numbers(result: Any) -> np.ndarray:
    try:
        value = np.asarray(result)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"f must return a real scalar, got {type(result).__name__}: {error}") from error
    if value.dtype.kind not in "fiub" and value.dtype.name != "bfloat16":
        raise UsageError(f"f must return a real scalar, got {type(result).__name__} of dtype {value.dtype}")
    return value


class Variable:
    """One input, flattened: its point `x`, its `claim` (which is `g` with zeros for NaN), and where it may move."""

    def __init__(
        self,
        objective: Objective,
        position: int,
        name: Name,
        grad: np.ndarray,
        uncertainty: float | np.ndarray,
        bounds: tuple[ArrayLike, ArrayLike] | None,
        project: Callable[[np.ndarray], np.ndarray] | None,
    ) -> None:
        point = np.asarray(objective.inputs[position])
        self.objective, self.position, self.name, self.project = objective, position, name, project
        self.shape = point.shape
        self.dtype = np.dtype(np.float64) if point.dtype.kind in "iub" else point.dtype
        self.x = point.astype(np.float64, copy=False).ravel()
        self._blocks = [slice(start, start + BLOCK) for start in range(0, self.x.size, BLOCK)]
        spacing, self.tiny = limits(self.dtype)
        self.precision = precision(max(spacing, objective.eps))

        self.claim = grad.astype(np.float64, copy=False).ravel()
        self.g, self.norm = self.claim, norm(self.claim)
        self.finite = math.isfinite(self.norm)
        if not self.finite:
            self.g = np.where(np.isfinite(self.claim), self.claim, 0.0)
            self.norm = norm(self.g)
        self.rounding = _GRADIENT_ROUNDINGS * max(limits(grad.dtype)[0], self.precision.eps)
        self.uncertainty = self._spread(uncertainty, "uncertainty") if np.count_nonzero(uncertainty) else None
        self._grad_dtype = grad.dtype

        self.largest = float(np.abs(self.x).max())
        # Infinite elements, such as a mask of -inf before a softmax, stay where they are.
        self.fixed = None if math.isfinite(self.largest) else ~np.isfinite(self.x)
        moving = self.x if self.fixed is None else np.where(self.fixed, 0.0, self.x)
        if self.fixed is not None:
            self.largest = float(np.abs(moving).max())
        self.magnitude = norm(moving) / math.sqrt(moving.size) or 1.0
        self.bounds = None if bounds is None else self._inward(*bounds)
        self._plain = self.x.size <= BLOCK and self.dtype == np.float64 and bounds is None and self.fixed is None

    def _spread(self, value: ArrayLike, what: str) -> np.ndarray:
        try:
            array = np.asarray(value, np.float64)
            return (array if array.shape == self.shape else np.broadcast_to(array, self.shape)).ravel()
        except ValueError as error:
            raise UsageError(f"the {what} of {label(self.name)} must broadcast to shape {self.shape}") from error

    def _inward(self, low: ArrayLike | None, high: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
        """The bounds as numbers of the input's format, so that rounding a step cannot cross them."""
        ends = []
        for bound, sign in ((low, 1), (high, -1)):
            exact = self._spread(-sign * np.inf if bound is None else bound, "bounds")
            near = exact.astype(self.dtype)
            if np.any(sign * (self.x - near.astype(np.float64)) < 0):
                raise UsageError(f"{label(self.name)} lies outside its bounds")
            inner = np.nextafter(near, np.array(sign * np.inf, self.dtype))
            near = np.where(sign * (near.astype(np.float64) - exact) < 0, inner, near).astype(np.float64)
            ends.append(np.minimum(near, self.x) if sign > 0 else np.maximum(near, self.x))
        return ends[0], ends[1]

    def allowed(self, direction: np.ndarray) -> np.ndarray:
        """The part of a direction along which the input may move."""
        if self.project is not None:
            # Projected in float32, a direction would leave the domain by far more than a float64 function rounds.
            wide = direction.astype(np.float64, copy=False).reshape(self.shape)
            direction = np.asarray(self.project(wide), np.float64).ravel()
        return direction if self.fixed is None else np.where(self.fixed, 0.0, direction)

    def reach(self, direction: np.ndarray, *, both_ways: bool) -> float:
        """The longest step along a direction that stays within the bounds."""
        if self.bounds is None:
            return math.inf
        below, above = self.x - self.bounds[0], self.bounds[1] - self.x
        room = np.minimum(below, above) if both_ways else np.where(direction > 0, above, below)
        moves = direction != 0
        return float((room[moves] / np.abs(direction[moves])).min(initial=math.inf))

    def move(self, direction: np.ndarray, step: float) -> tuple[np.ndarray, float]:
        """The input after a step, and the change that the gradient predicts for the step as it was rounded."""
        if self._plain:
            point = np.multiply(direction, step, dtype=np.float64) + self.x
            return point.reshape(self.shape), float(self.g.dot(point - self.x))
        moved, predicted = np.empty(self.x.size, self.dtype), 0.0
        for block in self._blocks:
            x = self.x[block]
            exact = np.multiply(direction[block], step, dtype=np.float64)
            exact += x
            moved[block] = exact if self.bounds is None else exact.clip(self.bounds[0][block], self.bounds[1][block])
            taken = np.subtract(moved[block].astype(np.float64, copy=False), x, out=exact)
            if self.fixed is not None:
                taken[self.fixed[block]] = 0.0
            predicted += float(self.g[block] @ taken)
        return moved.reshape(self.shape), predicted

    def typical_slope(self, direction: np.ndarray) -> float:
        """The typical size of the claimed slope along directions like this one, whatever their signs."""
        return math.hypot(*(norm(self.g[block] * direction[block]) for block in self._blocks))

    def allowance(self, direction: np.ndarray) -> float:
        """How far the claimed slope along a direction may be off through the gradient's own rounding."""
        declared = 0.0 if self.uncertainty is None else signed_sum(self.uncertainty * direction)
        return self.rounding * self.typical_slope(direction) + declared

    def saturated_slope(self, direction: np.ndarray) -> float:
        """How much of the claimed slope comes from elements whose effect the function may round away."""
        tiny = min(_TAIL_ROUNDINGS * self.precision.eps * self.objective.unit, _TAIL_SHARE * self.norm)
        tail = (-tiny < self.g) & (self.g < tiny)
        return signed_sum(self.g[tail] * direction[tail])

    def natural_scale(self, *, unit: bool) -> float:
        """The function's size over the input's, to stand in for a norm of zero. With `unit`, f counts as at least 1."""
        size = max(self.objective.size, self.objective.unit if unit else 0.0)
        return size / max(self.magnitude, 1.0)

    @property
    def ordinary_rounding(self) -> float:
        """One rounding of an intermediate value that is as large as the input, or as 1."""
        return self.precision.eps * self.objective.unit * max(self.largest, 1.0)

    @property
    def has_coarse_gradient(self) -> bool:
        """Whether a wider function has a 16-bit gradient, whose rounding of several percent no caller declared."""
        is_short = self._grad_dtype.itemsize == 2 and self._grad_dtype.kind not in "iu"
        return is_short and not self.precision.is_16_bit and self.uncertainty is None

    def largest_gradient(self) -> float:
        return min(float(finfo(dtype).max) for dtype in (self.dtype, self._grad_dtype))


def signed_sum(terms: np.ndarray) -> float:
    """A bound on the sum of the terms under random signs: the worst case, or six deviations if that is less."""
    return min(float(np.abs(terms).sum()), 6 * norm(terms)) if terms.size else 0.0
