"""Samples of the function along one direction, at steps in a geometric sequence, and the slopes that they give.

Everything here is a residual: what the function did, less what the gradient predicted for the step as it was really
taken. A right gradient leaves a slope of zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzgrad.oracle.directions import Family
from fuzzgrad.oracle.objective import Variable
from fuzzgrad.oracle.precision import norm
from fuzzgrad.oracle.richardson import powers, solve, windows

# A fit can match one or two spare samples by luck. With this many, its misfit measures the noise.
SPARE = 3
# Estimates of one noise from a few samples can be the first factor apart. Beyond the second, a change is no noise.
NEAR_NOISE, ABOVE_NOISE = 4, 8
_MOST_STEPS = 64  # At an input of zero, the format would allow hundreds.
_ROUNDING = 0.3  # The standard deviation of one rounding, in units of the last place.
# A function that does not move shows no noise, as cos(x) - 1 near zero. Assume this many roundings of numbers near 1.
_HIDDEN_ROUNDINGS = 4


class SamplePair(NamedTuple):
    """The samples at +t and -t. `size` is that of the outputs that moved, and `moves` is how far f went each way."""

    odd: float
    even: float
    size: float
    moves: tuple[float, float]


class Estimates(NamedTuple):
    """What each window of a sequence says, a window to each entry."""

    step: np.ndarray  # The window's largest.
    order: np.ndarray
    proven: np.ndarray  # Whether it has enough spare samples to support a fail.
    slope: np.ndarray
    error: np.ndarray  # A bound on the error of the slope.
    deviation: np.ndarray  # One observed deviation of the slope, without the margin.
    misfit: np.ndarray  # The scatter about the fit, in units of the function.
    floor: np.ndarray  # The least scatter that rounding must cause.
    kink: np.ndarray  # Half the gap between the slopes on the left and on the right.
    kink_error: np.ndarray
    flat: np.ndarray  # Whether the function does not move at all.


class StepSequence:
    """The samples taken so far along one direction, from the step `top` downwards.

    The inputs in `also` move too, and their own effect is subtracted. That changes no slope of a smooth function.
    """

    def __init__(
        self, family: Family, direction: np.ndarray, top: float, also: Sequence[tuple[Variable, np.ndarray]] = ()
    ) -> None:
        self.family, self.var, self.direction, self.also = family, family.var, direction, also
        self.ratio = self.var.precision.ratio
        reaches = (var.reach(d, both_ways=not family.one_sided) for var, d in [(self.var, direction), *also])
        self.max_step = min(family.max_step, *reaches)
        self.top = min(top, self.max_step)
        self.pairs: list[SamplePair] = []
        self.met_non_finite = False
        self.granularity = 0.0  # The height of the jumps in which f is known to move, if it rounds coarsely inside.
        self._touched = np.zeros(self.var.objective.value.size, bool)

    @classmethod
    def fresh(cls, family: Family, direction: np.ndarray, rng: np.random.Generator, top: float = 0.0) -> StepSequence:
        """A sequence from about `top`, whose steps, and so whose rounding errors, no other sequence shares."""
        precision = family.var.precision
        return cls(family, direction, (top or precision.first_step) * precision.ratio ** rng.uniform(-0.5, 0.5))

    @property
    def next_step(self) -> float:
        return float(self.top / self.ratio ** len(self.pairs))

    @property
    def room(self) -> int:
        """How many smaller steps the format still has."""
        levels = math.log(self.next_step / self.family.min_step, self.ratio) if self.next_step > 0 else -1
        return max(min(math.floor(levels) + 1, _MOST_STEPS - len(self.pairs)), 0)

    def add_smaller(self) -> bool:
        """Sample a smaller step, if there is room. One at which f is not finite discards all the larger ones."""
        if not self.room:
            return False
        if pair := self._pair(self.next_step):
            self.pairs.append(pair)
        else:
            self.top = self.max_step = self.next_step / self.ratio
            self.pairs = []
        return True

    def add_larger(self) -> bool:
        """Sample a larger step, if there is room and f is finite there."""
        step = self.top * self.ratio
        if not 0 < step <= self.max_step or len(self.pairs) >= _MOST_STEPS:
            return False
        if pair := self._pair(step):
            self.pairs, self.top = [pair, *self.pairs], step
        else:
            self.max_step = self.top
        return pair is not None

    def extrapolate(self, order: int) -> float:
        """The slope from the fewest samples that determine it, with no estimate of its error."""
        model, top = powers(order, self.family.one_sided), self.top
        while len(self.pairs) < len(model):
            if not self.add_smaller() or self.top != top:
                return math.nan
        weights = solve(self.ratio, len(model), model)[0]
        return float(weights @ [pair.odd for pair in self.pairs[: len(model)]]) / top

    def residual(self, step: float) -> float:
        """One sample at any step, which is not kept."""
        return self._sample(step)[0]

    def _sample(self, step: float) -> tuple[float, float, float]:
        objective = self.var.objective
        others = {var.position: var.move(direction, step)[0] for var, direction in self.also}
        base = objective({i: x.copy() for i, x in others.items()}) if others else objective.value
        moved, predicted = self.var.move(self.direction, step)
        value = objective({**others, self.var.position: moved})
        if value.size == 1:
            # Plain floats, since array calls would cost more than most scalar functions do.
            now, before, weight = float(value[0]), float(base[0]), float(objective.weights[0])
            if now != before:
                self._touched[0] = True
            change = weight * (now - before)
            return change - predicted, change, abs(weight) * max(abs(now), abs(before)) * (now != before)
        gaps = value - base
        touched = gaps != 0
        self._touched |= touched
        change = float(objective.weights.dot(gaps))
        return change - predicted, change, norm(objective.weights * np.maximum(np.abs(value), np.abs(base)) * touched)

    def _pair(self, step: float) -> SamplePair | None:
        ahead, forth, size = self._sample(step)
        if self.family.one_sided:
            pair = SamplePair(ahead, 0.0, size, (forth, forth))
        else:
            behind, back, other = self._sample(-step) if math.isfinite(ahead) else (math.nan,) * 3
            pair = SamplePair((ahead - behind) / 2, (ahead + behind) / 2, max(size, other), (forth, back))
        if math.isfinite(pair.odd + pair.even + pair.size):
            return pair
        self.met_non_finite = True
        return None

    def estimates(self) -> Estimates | None:
        """The slopes of all windows, or None while there are too few samples to test any."""
        if len(self.pairs) <= len(powers(1, self.family.one_sided)):
            return None
        objective, precision, room = self.var.objective, self.var.precision, self.room
        (first, order, spare), odd_fit, even_fit = windows(self.ratio, len(self.pairs), self.family.one_sided)
        odd, even, sizes = np.array([pair[:3] for pair in self.pairs]).T

        # An output that moves at a large step and not at a small one is being rounded at both.
        moving = np.maximum(sizes, norm(objective.weights * objective.value * self._touched))
        known = max(objective.variation, self.granularity / 2, self.var.tiny)
        floor = np.maximum.accumulate(np.maximum(_ROUNDING * precision.eps * moving, known)[::-1])[::-1][first]
        flat = np.logical_and.accumulate([not any(pair.moves) for pair in self.pairs[::-1]])[::-1][first]
        floor = np.maximum(floor, flat * (_HIDDEN_ROUNDINGS * self.var.ordinary_rounding))

        misfit = odd_fit.misfit(odd)
        kink = kink_gain = np.zeros(len(misfit))
        if even_fit is not None:
            misfit = np.maximum(misfit, even_fit.misfit(even))
            kink, kink_gain = np.abs(even_fit.weights @ even) / self.top, even_fit.gain / self.top
        noise = np.maximum(misfit, floor)
        # An output that never moved may still have swallowed a change of less than its last digit, as x + 1e22 does.
        swallowed = _ROUNDING * precision.eps * norm(objective.weights * objective.value * ~self._touched) / self.top
        deviation = noise * odd_fit.gain / self.top + swallowed
        error = precision.margin * deviation + 2 * kink
        # A 16-bit format has only about five steps in all. A window that could never prove an error gives no pass.
        needed = SPARE - 1 if len(self.pairs) + room < 2 * SPARE else SPARE
        error[np.isnan(error) | (spare + room < needed)] = np.inf
        step, proven = self.top / self.ratio**first, spare >= (SPARE if room else needed)
        slope, kink_error = odd_fit.weights @ odd / self.top, precision.margin * noise * kink_gain
        return Estimates(step, order, proven, slope, error, deviation, misfit, floor, kink, kink_error, flat)
