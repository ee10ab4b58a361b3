"""The quick way to a pass in float64: one small central difference along each of five directions.

Agreement needs no error estimate, because an error of ours would not cancel one of the gradient along five random
directions. Anything short of agreement goes to the step sequences, so nothing here can cause a fail.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzgrad.oracle.directions import CANCELLING_SENSITIVITY, SENSITIVITY, random_entries
from fuzzgrad.oracle.objective import BLOCK, Variable, signed_sum
from fuzzgrad.oracle.precision import EPS64, norm

Pair = tuple[float, float]
DIRECTIONS = 5
# The stated resolution is this many times the least error that is sure to show above the error bar.
SAFETY = 2.0
# Inputs move together if their tolerances are within this factor, or the rounding of one would exceed another's.
_ALIKE = 40
_SHORTEST, _LONGEST = 1e-8, 1e-4  # Steps, as shares of the input. Beyond them, rounding or curvature spoils the goal.
_LEAST_ULPS = 1e3  # A step moves even the largest element by so many units of its last place.
_ROUNDING_SHARE = 1e-10  # The step is chosen so that one rounding is this share of the slope, far below the goal.
_ROUNDINGS, _TRUNCATION = 8, 1.6e-9  # The tolerance: so many roundings, and this share of the slope for curvature.
_SAMPLE_ROUNDINGS = 64  # At a stationary zero, the only rounding is that of the samples themselves.
# Two directions that agree within this share of the tolerance hide an error as seldom as five that just meet it. They
# would often hide a tie, so they suffice only at a regular point.
_CLOSELY = 0.1
# A miss by up to so many tolerances may be curvature. Shorter steps are tried, at which it would leave this share.
_CURVED, _LEFT = 200, 0.25


class Round(NamedTuple):
    """Samples that are taken together: each one's direction, and its multiple of the step."""

    along: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, directions: int, wide: bool) -> Round:
        """With `wide`, the first two samples are further out along the first direction, to expose a kink."""
        along = np.repeat([0] * wide + [*range(directions)], 2)
        return cls(along, np.array([3.0, -3.0] * wide + [1.0, -1.0] * directions))


_TWO, _THE_REST, _ALL = Round.of(2, False), Round.of(DIRECTIONS - 2, False), Round.of(DIRECTIONS, True)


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


def plan(var: Variable) -> Screen | None:
    """The screen for an input, or None where it could not be sharp. It depends on no random draw."""
    if not (var.precision.eps == EPS64 and var.finite and var.dtype == np.float64) or var.fixed is not None:
        return None
    size = var.objective.sizes[var.position]
    noise = EPS64 * (size + norm(var.g * var.x))
    longest = _LONGEST * max(var.magnitude, 1.0)
    shortest = max(_SHORTEST * var.magnitude, _LEAST_ULPS * EPS64 * var.largest) if var.largest else _LONGEST / 100
    # The shortest step at which rounding stays well below the goal keeps furthest from any kink or pole.
    step = min(max(noise / (_ROUNDING_SHARE * var.norm), shortest), longest) if var.norm > 1e-290 else longest / 10
    if var.bounds is not None and var.reach(np.ones(var.x.size), both_ways=True) < 4 * step:
        return None

    sensitivity = CANCELLING_SENSITIVITY if var.project else SENSITIVITY
    negligible = var.norm * max(var.magnitude, 1.0) <= var.precision.negligible * EPS64 * size
    scale = var.natural_scale(unit=True) if negligible else var.norm
    own_error = _ROUNDINGS * noise / step + _TRUNCATION * var.norm
    # The goal is a share of the function's own size, or a tiny function would pass with any tiny gradient.
    sharp = 2 * var.precision.goal * (var.natural_scale(unit=False) if negligible else scale)
    allowance = var.rounding * var.norm + (0.0 if var.uncertainty is None else signed_sum(var.uncertainty))
    if not own_error <= max(sharp, allowance) or var.has_coarse_gradient:
        return None
    tolerance = own_error + allowance
    return Screen(step, tolerance, SAFETY * tolerance / sensitivity, scale)


def cleared(screens: Mapping[Variable, Screen], rng: np.random.Generator) -> set[Variable]:
    """The small inputs that pass when they move together, which takes no more calls than one of them alone."""
    groups: list[dict[Variable, Screen]] = []
    strictest = -1.0
    for var in sorted(filter(_is_small, screens), key=lambda var: screens[var].residual):
        if screens[var].residual > _ALIKE * strictest:
            groups.append({})
            strictest = screens[var].residual
        groups[-1][var] = screens[var]
    return {var for group in groups if len(group) > 1 and agrees(group, rng) for var in group}


def agrees(screens: Mapping[Variable, Screen], rng: np.random.Generator) -> bool:
    """Each input takes its own step, and the strictest tolerance holds for all, so none hides behind another."""
    miss, smooth = _miss(screens, rng, 1.0), next(iter(screens)).objective.smooth
    return miss <= 1 or (miss <= _CURVED and not smooth and _miss(screens, rng, math.sqrt(_LEFT / miss)) <= 1)


def _miss(screens: Mapping[Variable, Screen], rng: np.random.Generator, length: float) -> float:
    """The disagreement as a multiple of the tolerance, at steps of this share of their length. Infinite at a kink."""
    tolerated = length * min(screen.residual for screen in screens.values())
    if next(iter(screens)).objective.regular:
        miss = _worst(_samples(screens, rng, _TWO, length), tolerated)
        return _worst(_samples(screens, rng, _THE_REST, length), tolerated) if _CLOSELY < miss <= 1 else miss
    samples = _samples(screens, rng, _ALL, length)
    wide, first = next(samples), next(samples)
    miss = _worst(itertools.chain([first], samples), tolerated)
    return math.inf if miss <= 1 and not _is_unkinked(wide, first, tolerated) else miss


def _worst(pairs: Iterable[Pair], tolerated: float) -> float:
    """The largest gap as a multiple of its limit, or the first that is over it."""
    worst = 0.0
    for ahead, behind in pairs:
        gap, limit = abs(ahead - behind), _limit(tolerated, ahead, behind)
        if not gap <= limit < math.inf:
            return gap / limit if 0 < limit < math.inf else math.inf
        worst = max(worst, gap and gap / limit)
    return worst


def clean_error(var: Variable, screen: Screen, rng: np.random.Generator) -> float:
    """About the norm of the error that these steps see in the gradient, or 0 if the function is not straight there."""
    wide, *pairs = _samples({var: screen}, rng, _ALL, 1.0)
    gaps = [ahead - behind for ahead, behind in pairs]
    straight = abs(wide[0] - wide[1] - 3 * gaps[0]) <= 4 * _limit(screen.residual, *pairs[0])
    if not (straight and _is_unkinked(wide, pairs[0], screen.residual)):
        return 0.0
    return math.hypot(*gaps) / math.sqrt(DIRECTIONS) / (2 * screen.step)


def _limit(tolerated: float, ahead: float, behind: float) -> float:
    return tolerated + _SAMPLE_ROUNDINGS * EPS64 * (abs(ahead) + abs(behind))


def _is_unkinked(wide: Pair, narrow: Pair, tolerated: float) -> bool:
    """Curvature grows ninefold at three times the step and cancels here. A kink grows threefold and does not."""
    return abs(9 * sum(narrow) - sum(wide)) <= 6 * _limit(tolerated, *narrow)


def _samples(
    screens: Mapping[Variable, Screen], rng: np.random.Generator, taken: Round, length: float
) -> Iterator[Pair]:
    """The residuals ahead and behind, as they are asked for."""
    steps = {var: length * screen.step for var, screen in screens.items()}
    var = next(iter(steps))
    residuals = _at_once(steps, rng, taken) if _is_small(var) else _one_by_one(var, steps[var], rng, taken)
    return zip(residuals, residuals, strict=True)


def _is_small(var: Variable) -> bool:
    return max(var.x.size, var.objective.value.size) <= BLOCK


def _one_by_one(var: Variable, step: float, rng: np.random.Generator, taken: Round) -> Iterator[float]:
    """What the function did less what the gradient predicted, at each sample."""
    objective = var.objective
    for number in range(taken.along[-1] + 1):
        direction = var.allowed(random_entries(rng, var.x.size))
        for multiple in taken.steps[taken.along == number]:
            moved, predicted = var.move(direction, step * multiple)
            yield float(objective.weights @ (objective({var.position: moved}) - objective.value)) - predicted


def _at_once(steps: Mapping[Variable, float], rng: np.random.Generator, taken: Round) -> Iterator[float]:
    """The same with all the steps in one array, since on small inputs NumPy's cost is in the number of calls."""
    ends = list(itertools.accumulate([var.x.size for var in steps]))
    spans = {var: slice(end - var.x.size, end) for var, end in zip(steps, ends, strict=True)}
    directions = random_entries(rng, (taken.along[-1] + 1, ends[-1])).astype(np.float64)
    for var, span in spans.items():
        if var.project is not None:
            directions[:, span] = [var.allowed(direction) for direction in directions[:, span]]
        directions[:, span] *= steps[var]
    x = np.concatenate([var.x for var in steps])
    points = x + directions[taken.along] * taken.steps[:, None]
    for var, span in spans.items():
        if var.bounds is not None:
            points[:, span] = points[:, span].clip(*var.bounds)
    predictions = (points - x).dot(np.concatenate([var.g for var in steps]))
    objective = var.objective
    stacks = {var.position: points[:, span].reshape(-1, *var.shape) for var, span in spans.items()}
    if (values := objective.at_each(stacks)) is not None:
        return iter(((values - objective.value).dot(objective.weights) - predictions).tolist())
    rows = (objective({i: stack[k, ...] for i, stack in stacks.items()}) for k in range(len(points)))
    return (float((row - objective.value) @ objective.weights - p) for row, p in zip(rows, predictions, strict=True))
