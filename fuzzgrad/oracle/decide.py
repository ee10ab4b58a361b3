"""The verdict on one input: the screen first, and then step sequences along random directions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzgrad.oracle import screen
from fuzzgrad.oracle.confirm import Refuted
from fuzzgrad.oracle.directions import Family, parts
from fuzzgrad.oracle.objective import Variable
from fuzzgrad.oracle.precision import norm
from fuzzgrad.oracle.slope import Obstacle, Slope, finite_slope, measure
from fuzzgrad.oracle.steps import NEAR_NOISE, StepSequence

_COARSEST = 0.2  # A check that would miss an error of this share of the gradient is inconclusive.
# A gradient of zero is measured against a guessed scale, so it must be sharper: 1e-5 in float64, and else 2%.
_ZERO_GOALS, _ZERO_COARSEST = 1e3, 0.02
# At a resolution above 1%, even a large error could slip past five directions by chance, so more are taken.
_COARSE, _MANY_DIRECTIONS = 0.01, 16
# In 16 bits a kink barely shows, and along one direction it may cancel. So many must be smooth for a NaN to fail.
_SMOOTH_DIRECTIONS = 3


@dataclass(frozen=True)
class Agreed:
    """An error of Euclidean size `caught` would have been found. `scale` is what to compare it with."""

    caught: float
    scale: float


@dataclass(frozen=True)
class Unproven:
    """Neither a pass nor a fail. If an error was seen, other steps may pass only with a `caught` within `veto`."""

    obstacle: Obstacle
    caught: float = math.inf
    veto: float = math.inf


Conclusion = Agreed | Refuted | Unproven


def decide(
    judged: Sequence[Variable], variables: Sequence[Variable], rng: np.random.Generator
) -> Iterator[tuple[Variable, Conclusion]]:
    """Each input in `judged` with its conclusion, worked out only when it is asked for. All `variables` may move."""
    screens = {var: quick for var in judged if (quick := screen.plan(var))}
    cleared = screen.cleared(screens, rng)
    for var in judged:
        quick = screens.get(var)
        if quick is not None and (var in cleared or screen.agrees({var: quick}, rng)):
            yield var, _agreed(var, quick.caught, quick.scale)
        else:
            yield var, _by_steps(var, quick, [other for other in variables if other is not var], rng)


def _agreed(var: Variable, caught: float, scale: float) -> Agreed:
    """Refining stops at the goal, so doing better than that was luck, which the next check may not have."""
    return Agreed(max(caught, var.precision.goal * scale), scale)


def _by_steps(
    var: Variable, quick: screen.Screen | None, others: Sequence[Variable], rng: np.random.Generator
) -> Conclusion:
    var.objective.repeat(1)
    found = []
    for families in parts(var):
        found.append(_by_families(families, others, rng))
        if isinstance(found[-1], Refuted):
            return found[-1]
    agreed = [part for part in found if isinstance(part, Agreed)]
    if var.has_coarse_gradient and var.finite:
        return Unproven(Obstacle.COARSE_GRADIENT)
    if not found or len(agreed) < len(found):
        return next((part for part in found if isinstance(part, Unproven)), Unproven(Obstacle.NO_ROOM))
    caught, scale = math.hypot(*(part.caught for part in agreed)), max(part.scale for part in agreed)
    if quick is not None:
        # A near jump can make the sequences coarse. They cannot pass a gradient in which the screen sees an error.
        finest = max(quick.caught, var.precision.goal * scale)
        if caught > finest and finest / 2 < screen.clean_error(var, quick, rng) < caught:
            return Unproven(Obstacle.NOISY, caught)
        # With another seed, the screen might have let through anything below its own resolution.
        caught = max(caught, quick.caught)
    return _agreed(var, caught, scale)


def _by_families(families: Iterable[Family], others: Sequence[Variable], rng: np.random.Generator) -> Conclusion:
    """Try each family of directions until one is sharp. Failing that, take the best."""
    tried = []
    for family in families:
        found = _by_family(family, others, rng) if family.var.finite else _non_finite(family, others, rng)
        if isinstance(found, Refuted):
            return found
        if isinstance(found, Agreed) and found.caught <= 2 * family.var.precision.goal * found.scale:
            return found
        # Other steps can avoid a near kink or pole, but not these. A second try would only be a chance to miss them.
        if isinstance(found, Unproven) and found.obstacle in (Obstacle.TIE, Obstacle.CUSP, Obstacle.STAIRCASE):
            return found
        tried.append(found)
    best = min(tried, key=lambda found: (isinstance(found, Unproven), found.caught))
    return next((found for found in tried if isinstance(found, Unproven) and found.veto < best.caught), best)


def _by_family(family: Family, others: Sequence[Variable], rng: np.random.Generator) -> Conclusion:
    """Find the best steps along one direction, and reuse them along the others for as long as they agree."""
    var = family.var
    per_slope = screen.SAFETY / family.sensitivity
    target = var.precision.goal * (var.norm or var.natural_scale(unit=False)) / per_slope
    known: Slope | None = None
    veto = math.inf
    error, number, needed = 0.0, 0, screen.DIRECTIONS if var.x.size > 1 else 2
    while number < needed:
        number += 1
        direction = family.draw(rng)
        seq = StepSequence(family, direction, known.step) if known else StepSequence.fresh(family, direction, rng)
        if known and abs(seq.extrapolate(known.order)) <= max(error, target):
            continue
        slope = measure(seq, target)
        if slope.differs and abs(slope.residual) <= slope.error + var.saturated_slope(direction):
            slope = slope.overruled_by(replace(slope, error=abs(slope.residual)), target)
        proof = Refuted(family, direction, slope)
        if var.objective.smooth and slope.differs_plainly:
            return proof
        if slope.differs:
            slope = proof.repeat(target, rng)
        obstacle = proof.kink_or_tie(others, rng) if slope.differs else slope.obstacle
        if obstacle:
            veto = min(veto, slope.widest_pass(target) * per_slope)
            # An error that barely shows along one direction may be plain along the next.
            if obstacle is Obstacle.UNCONFIRMED:
                continue
            return Unproven(obstacle, veto=veto)
        if slope.differs:
            return proof
        known, error = slope, max(error, slope.error)
        caught, (scale, coarsest) = max(error, target) * per_slope, _scale(var, slope)
        if error * per_slope > _COARSE * scale and var.x.size > 1:
            needed = _MANY_DIRECTIONS if error * per_slope < scale else screen.DIRECTIONS
    if math.isfinite(veto):
        return Unproven(Obstacle.UNCONFIRMED, veto=veto)
    return Agreed(caught, scale) if caught <= coarsest * scale else Unproven(Obstacle.NOISY, caught)


def _scale(var: Variable, slope: Slope) -> tuple[float, float]:
    """The norm that a resolution is a share of, and the largest share that still makes a pass."""
    precision, doubted = var.precision, 0.0 if var.uncertainty is None else norm(var.uncertainty)
    above_noise = var.norm > doubted and var.norm * min(var.magnitude, 1.0) > precision.negligible * slope.noise
    # A gradient that the differences resolve keeps its own norm, however small it is beside the function.
    if above_noise or slope.error * screen.SAFETY < 0.5 * _COARSEST * var.norm * var.magnitude:
        return var.norm, _COARSEST
    vanishes = slope.flat or var.norm <= doubted or var.objective.size < NEAR_NOISE * slope.noise
    coarsest = _COARSEST if doubted else min(_ZERO_GOALS * precision.goal, _ZERO_COARSEST)
    return max(var.natural_scale(unit=vanishes), var.norm), coarsest


def _non_finite(family: Family, others: Sequence[Variable], rng: np.random.Generator) -> Conclusion:
    """NaN or infinity is wrong wherever the function is smooth. The residuals count such elements as zeros."""
    var, broken = family.var, ~np.isfinite(family.var.claim)
    needed = _SMOOTH_DIRECTIONS if var.precision.is_16_bit and var.x.size > 1 else 1
    # The elements' slopes may cancel along a direction and leave only noise, so two such draws are forgiven.
    for _ in range(needed + 2):
        direction = family.draw(rng)
        if not direction[broken].any():
            return Unproven(Obstacle.NOT_FINITE)
        proof = Refuted(family, direction, finite_slope(StepSequence.fresh(family, direction, rng)))
        obstacle = proof.slope.obstacle
        if not obstacle and not broken.all():
            # It must be smooth along the broken elements themselves, however little they weigh in the whole.
            alone = var.allowed(direction * broken)
            usual = abs(proof.slope.residual + float(var.g @ direction)) * norm(alone) / norm(direction)
            obstacle = finite_slope(StepSequence.fresh(family, alone, rng), usual).obstacle
        if obstacle and obstacle is not Obstacle.NOISY:
            return Unproven(obstacle)
        needed -= obstacle is None
        if not needed:
            obstacle = proof.kink_or_tie(others, rng)
            return Unproven(obstacle) if obstacle else proof
    return Unproven(Obstacle.NOISY)
