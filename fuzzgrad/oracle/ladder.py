"""Samples of the function along one direction, at steps in a geometric series, and the slopes that they give.

Everything here is a residual: what the function did, less what the gradient predicted for the step as it was really
taken. A right gradient leaves a slope of zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzgrad.oracle.directions import Family
from fuzzgrad.oracle.fit import powers, solve, windows
from fuzzgrad.oracle.precision import norm
from fuzzgrad.oracle.subject import Slot

_MOST_RUNGS = 64
# Rungs beyond those that the fit needs, before a window's scatter counts as a measurement of the noise.
SPARE = 3


class Rung(NamedTuple):
    """The two samples at one step. `size` is that of the outputs that moved, and `moves` is how far f went each way."""

    odd: float
    even: float
    size: float
    moves: tuple[float, float]


@dataclass(frozen=True)
class Estimates:
    """What each window of a ladder says, a window to each entry. `error` bounds the error of `slope`."""

    step: np.ndarray
    order: np.ndarray
    # Whether the window has enough spare rungs to support a fail.
    proven: np.ndarray
    slope: np.ndarray
    error: np.ndarray
    # One observed deviation of the slope, without the margin.
    deviation: np.ndarray
    # In units of the function: the scatter about the fit, and the least that rounding must cause.
    misfit: np.ndarray
    floor: np.ndarray
    kink: np.ndarray
    kink_error: np.ndarray
    flat: np.ndarray


class Ladder:
    """The rungs sampled so far along one direction, coarsest first.

    With `company`, other inputs move too, and their own effect is subtracted: for a differentiable function that
    changes no slope.
    """

    def __init__(
        self, family: Family, direction: np.ndarray, top: float, company: Sequence[tuple[Slot, np.ndarray]] = ()
    ) -> None:
        self.family, self.slot, self.direction, self.company = family, family.slot, direction, company
        self.ratio = self.slot.precision.ratio
        both = not family.one_sided
        self.ceiling = min(family.ceiling, *(s.reach(d, both_ways=both) for s, d in [(self.slot, direction), *company]))
        self.top = min(top, self.ceiling)
        self.rungs: list[Rung] = []
        self.met_non_finite = False
        # The height of the steps in which f is known to move, if it rounds coarsely inside.
        self.quantum = 0.0
        self._touched = np.zeros(self.slot.subject.value.size, bool)

    @property
    def next_step(self) -> float:
        return float(self.top / self.ratio ** len(self.rungs))

    @property
    def exhausted(self) -> bool:
        return self.next_step < self.family.bottom or len(self.rungs) >= _MOST_RUNGS

    def descend(self) -> bool:
        """Add a finer rung, if the format has one. One that is not finite discards all those above it."""
        if self.exhausted:
            return False
        step = self.next_step
        rung = self._rung(step)
        if rung is None:
            self.rungs, self.top = [], step / self.ratio
            self.ceiling = self.top
        else:
            self.rungs.append(rung)
        return True

    def climb(self) -> bool:
        """Add a coarser rung, if there is room and the function is finite there."""
        step = self.top * self.ratio
        if not 0 < step <= self.ceiling or len(self.rungs) >= _MOST_RUNGS:
            return False
        rung = self._rung(step)
        if rung is None:
            self.ceiling = self.top
            return False
        self.rungs.insert(0, rung)
        self.top = step
        return True

    def extrapolate(self, order: int) -> float:
        """The slope from the fewest rungs that determine it, with no estimate of its error."""
        model = powers(order, self.family.one_sided)
        top = self.top
        while len(self.rungs) < len(model):
            if not self.descend() or self.top != top:
                return math.nan
        weights = solve(self.ratio, len(model), model)[0]
        return float(weights @ [rung.odd for rung in self.rungs[: len(model)]]) / top

    def residual(self, step: float) -> float:
        """One sample, off the rungs."""
        return self._sample(step)[0]

    def _sample(self, step: float) -> tuple[float, float, float]:
        subject = self.slot.subject
        others = {slot.position: slot.move(direction, step)[0] for slot, direction in self.company}
        base = subject({i: x.copy() for i, x in others.items()}) if others else subject.value
        moved, predicted = self.slot.move(self.direction, step)
        value = subject({**others, self.slot.position: moved})
        if value.size == 1:
            # Plain floats, since array calls would cost more than most scalar functions do.
            now, before, weight = float(value[0]), float(base[0]), float(subject.weights[0])
            if now != before:
                self._touched[0] = True
            change = weight * (now - before)
            return change - predicted, change, abs(weight) * max(abs(now), abs(before)) * (now != before)
        gaps = value - base
        touched = gaps != 0
        self._touched |= touched
        change = float(subject.weights.dot(gaps))
        size = norm(subject.weights * np.maximum(np.abs(value), np.abs(base)) * touched)
        return change - predicted, change, size

    def _rung(self, step: float) -> Rung | None:
        ahead, forth, size = self._sample(step)
        if self.family.one_sided:
            rung = Rung(ahead, 0.0, size, (forth, forth))
        else:
            behind, back, other = self._sample(-step) if math.isfinite(ahead) else (math.nan,) * 3
            rung = Rung((ahead - behind) / 2, (ahead + behind) / 2, max(size, other), (forth, back))
        if math.isfinite(rung.odd + rung.even + rung.size):
            return rung
        self.met_non_finite = True
        return None

    def estimates(self) -> Estimates | None:
        """The slopes of all windows, or None while there are too few rungs to test any."""
        if len(self.rungs) <= len(powers(1, self.family.one_sided)):
            return None
        subject, form = self.slot.subject, self.slot.precision
        table = windows(self.ratio, len(self.rungs), self.family.one_sided)
        odd, even, sizes = np.array([rung[:3] for rung in self.rungs]).T

        # An output that moves at a coarse step and not at a fine one is being rounded at both.
        moving = np.maximum(sizes, norm(subject.weights * subject.value * self._touched))
        floors = np.maximum(0.3 * form.eps * moving, max(subject.jitter, self.quantum / 2, self.slot.least))
        floor = np.maximum.accumulate(floors[::-1])[::-1][table.top]
        # Where f does not move at all, its noise cannot be seen: assume intermediate values of ordinary size.
        flat = np.logical_and.accumulate([not any(rung.moves) for rung in self.rungs[::-1]])[::-1][table.top]
        floor = np.maximum(floor, flat * (4 * form.eps * subject.unit * max(self.slot.largest, 1.0)))

        misfit = table.odd.misfit(odd)
        kink = kink_gain = np.zeros(len(misfit))
        if table.even is not None:
            misfit = np.maximum(misfit, table.even.misfit(even))
            kink, kink_gain = np.abs(table.even.weights @ even) / self.top, table.even.gain / self.top
        noise = np.maximum(misfit, floor)
        # An output that never moved may still have swallowed a change of less than its last digit.
        swallowed = 0.3 * form.eps * norm(subject.weights * subject.value * ~self._touched) / self.top
        deviation = noise * table.odd.gain / self.top + swallowed
        error = form.margin * deviation + 2 * kink
        room = math.floor(math.log(max(self.next_step / self.family.bottom, 1e-9), self.ratio)) + 1
        needed = SPARE - 1 if len(self.rungs) + max(room, 0) < 2 * SPARE else SPARE
        error[table.spare + max(room, 0) < needed] = np.inf
        return Estimates(
            step=self.top / self.ratio**table.top,
            order=table.order,
            proven=table.spare >= (SPARE - 1 if self.exhausted and len(self.rungs) < 2 * SPARE else SPARE),
            slope=table.odd.weights @ odd / self.top,
            error=np.where(np.isnan(error), np.inf, error),
            deviation=deviation,
            misfit=misfit,
            floor=floor,
            kink=kink,
            kink_error=form.margin * noise * kink_gain,
            flat=flat,
        )
