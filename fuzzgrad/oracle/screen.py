"""The quick way to a pass in float64: one small central difference along each of five directions.

Agreement needs no error estimate, because an error of ours would not cancel one of the gradient along five random
directions. Anything short of agreement goes to the ladders, so nothing here can cause a fail.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fuzzgrad.oracle.directions import scatter
from fuzzgrad.oracle.precision import EPS64, norm
from fuzzgrad.oracle.subject import BLOCK, Slot, signed_sum

Pair = tuple[float, float]
DIRECTIONS = 5
# The stated resolution is this many times the least error that is sure to show above the error bar.
SAFETY = 2.0
# Inputs move together if their tolerances are within this factor, or the rounding of one would exceed another's.
_ALIKE = 40
# Each sample's direction, and its multiple of the step.
_ALONG = np.array([0, 0, *np.repeat(range(DIRECTIONS), 2)])
_STEPS = np.array([3.0, -3.0, *[1.0, -1.0] * DIRECTIONS])


@dataclass(frozen=True)
class Screen:
    """A step, the residual slope that it tolerates, and the absolute error in the gradient that this exposes."""

    step: float
    tolerance: float
    caught: float
    scale: float

    @property
    def residual(self) -> float:
        """What it tolerates between the two samples of a direction."""
        return 2 * self.step * self.tolerance


def plan(slot: Slot) -> Screen | None:
    """The screen for an input, or None where it could not be sharp. It depends on no random draw."""
    if not (slot.is_float64 and slot.finite and slot.dtype == np.float64) or slot.stuck is not None:
        return None
    size = slot.subject.sizes[slot.position]
    noise = EPS64 * (size + norm(slot.g * slot.x))
    longest = 1e-4 * max(slot.magnitude, 1.0)
    shortest = max(1e-8 * slot.magnitude, 1e3 * EPS64 * slot.largest) if slot.largest else 1e-6
    # The shortest step at which rounding stays well below the goal keeps furthest from any kink or pole.
    step = min(max(noise / (1e-10 * slot.norm), shortest), longest) if slot.norm > 1e-290 else longest / 10
    if slot.bounds is not None and slot.reach(np.ones(slot.x.size), both_ways=True) < 4 * step:
        return None

    exposure = 0.125 if slot.project else 0.5
    negligible = slot.norm * max(slot.magnitude, 1.0) <= slot.precision.residue * EPS64 * size
    scale = slot.own_scale(unit=True) if negligible else slot.norm
    ours = 8 * noise / step + 1.6e-9 * slot.norm
    # The goal is a share of the function's own size, or a tiny function would pass with any tiny gradient.
    sharp = 2 * slot.precision.goal * (slot.own_scale(unit=False) if negligible else scale)
    theirs = slot.rounding * slot.norm + (0.0 if slot.uncertainty is None else signed_sum(slot.uncertainty))
    if not ours <= max(sharp, theirs) or slot.coarse:
        return None
    return Screen(step, ours + theirs, SAFETY * (ours + theirs) / exposure, scale)


def cleared(screens: Mapping[Slot, Screen], rng: np.random.Generator) -> set[Slot]:
    """The small inputs that pass when they move together, which takes no more calls than one of them alone."""
    groups: list[dict[Slot, Screen]] = []
    strictest = -1.0
    for slot in sorted(filter(_is_small, screens), key=lambda slot: screens[slot].residual):
        if screens[slot].residual > _ALIKE * strictest:
            groups.append({})
            strictest = screens[slot].residual
        groups[-1][slot] = screens[slot]
    return {slot for group in groups if len(group) > 1 and agrees(group, rng) for slot in group}


def agrees(screens: Mapping[Slot, Screen], rng: np.random.Generator) -> bool:
    """Each input takes its own step, and the strictest tolerance holds for all, so none hides behind another."""
    wide, *pairs = _samples(screens, rng)
    tolerated = min(screen.residual for screen in screens.values())
    return all(abs(a - b) <= _limit(tolerated, a, b) < math.inf for a, b in pairs) and _unkinked(
        wide, pairs[0], tolerated
    )


def clean_error(slot: Slot, screen: Screen, rng: np.random.Generator) -> float:
    """About the norm of the error that these steps see in the gradient, or 0 if the function is not straight there."""
    wide, *pairs = _samples({slot: screen}, rng)
    gaps = [ahead - behind for ahead, behind in pairs]
    straight = abs(wide[0] - wide[1] - 3 * gaps[0]) <= 4 * _limit(screen.residual, *pairs[0])
    if not (straight and _unkinked(wide, pairs[0], screen.residual)):
        return 0.0
    return math.hypot(*gaps) / math.sqrt(DIRECTIONS) / (2 * screen.step)


def _limit(tolerated: float, ahead: float, behind: float) -> float:
    # At a stationary zero, the only rounding is that of the samples themselves.
    return tolerated + 64 * EPS64 * (abs(ahead) + abs(behind))


def _unkinked(wide: Pair, narrow: Pair, tolerated: float) -> bool:
    """Curvature grows ninefold at three times the step and cancels here. A kink grows threefold and does not."""
    return abs(9 * sum(narrow) - sum(wide)) <= 6 * _limit(tolerated, *narrow)


def _samples(screens: Mapping[Slot, Screen], rng: np.random.Generator) -> list[Pair]:
    """The residuals ahead and behind: at the wide step, and then along each direction."""
    (slot, screen), *_ = screens.items()
    residuals = _at_once(screens, rng) if _is_small(slot) else _one_by_one(slot, screen.step, rng)
    return list(zip(residuals[::2], residuals[1::2], strict=True))


def _is_small(slot: Slot) -> bool:
    return max(slot.x.size, slot.subject.value.size) <= BLOCK


def _one_by_one(slot: Slot, step: float, rng: np.random.Generator) -> list[float]:
    """What the function did less what the gradient predicted, at each of `_STEPS`."""
    subject, residuals = slot.subject, []
    for number in range(DIRECTIONS):
        direction = slot.allowed(scatter(rng, slot.x.size))
        for multiple in _STEPS[number == _ALONG]:
            moved, predicted = slot.move(direction, step * multiple)
            residuals.append(float(subject.weights @ (subject({slot.position: moved}) - subject.value)) - predicted)
    return residuals


def _at_once(screens: Mapping[Slot, Screen], rng: np.random.Generator) -> list[float]:
    """The same with all the steps in one array, since on small inputs NumPy's cost is in the number of calls."""
    ends = list(itertools.accumulate(slot.x.size for slot in screens))
    spans = {slot: slice(end - slot.x.size, end) for slot, end in zip(screens, ends, strict=True)}
    directions = scatter(rng, (DIRECTIONS, ends[-1])).astype(np.float64)
    for slot, span in spans.items():
        if slot.project is not None:
            directions[:, span] = [slot.allowed(direction) for direction in directions[:, span]]
        directions[:, span] *= screens[slot].step
    x = np.concatenate([slot.x for slot in screens])
    points = x + directions[_ALONG] * _STEPS[:, None]
    for slot, span in spans.items():
        if slot.bounds is not None:
            points[:, span] = points[:, span].clip(*slot.bounds)
    predictions = (points - x).dot(np.concatenate([slot.g for slot in screens]))
    subject = slot.subject
    values = subject.at_each({slot.position: points[:, span].reshape(-1, *slot.shape) for slot, span in spans.items()})
    return ((values - subject.value).dot(subject.weights) - predictions).tolist()
