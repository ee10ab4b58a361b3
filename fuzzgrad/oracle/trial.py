"""The verdict on one input."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzgrad.oracle import screen
from fuzzgrad.oracle.directions import Family, parts
from fuzzgrad.oracle.ladder import Ladder
from fuzzgrad.oracle.precision import COARSEST, norm
from fuzzgrad.oracle.proof import repeats, roughness, start
from fuzzgrad.oracle.slope import Doubt, Slope, finite_slope, measure, overrule
from fuzzgrad.oracle.subject import Slot


@dataclass(frozen=True)
class Agreed:
    """An error of Euclidean size `caught` would have been found. `scale` is what to compare it with."""

    caught: float
    scale: float


@dataclass(frozen=True)
class Refuted:
    """The gradient is wrong along `direction`, by `slope`."""

    family: Family
    direction: np.ndarray
    slope: Slope


@dataclass(frozen=True)
class Undecided:
    doubt: Doubt
    caught: float = math.inf
    veto: float = math.inf


Outcome = Agreed | Refuted | Undecided


def judge(judged: Sequence[Slot], slots: Sequence[Slot], rng: np.random.Generator) -> Iterator[tuple[Slot, Outcome]]:
    """Each input in `judged` with its outcome, worked out only when it is asked for. All the `slots` may move."""
    screens = {slot: quick for slot in judged if (quick := screen.plan(slot))}
    cleared = screen.cleared(screens, rng)
    for slot in judged:
        quick = screens.get(slot)
        if quick is not None and (slot in cleared or screen.agrees({slot: quick}, rng)):
            yield slot, _stated(slot, Agreed(quick.caught, quick.scale))
        else:
            yield slot, _judge_by_ladders(slot, quick, [other for other in slots if other is not slot], rng)


def _judge_by_ladders(
    slot: Slot, quick: screen.Screen | None, others: Sequence[Slot], rng: np.random.Generator
) -> Outcome:
    slot.subject.repeat(1)
    outcomes = []
    for families in parts(slot):
        outcome = _judge_part(families, others, rng)
        if isinstance(outcome, Refuted):
            return outcome
        outcomes.append(outcome)
    agreed = [outcome for outcome in outcomes if isinstance(outcome, Agreed)]
    if not outcomes or len(agreed) < len(outcomes):
        return next((o for o in outcomes if isinstance(o, Undecided)), Undecided(Doubt.NO_ROOM))
    if slot.coarse:
        return Undecided(Doubt.COARSE)
    caught = math.hypot(*(outcome.caught for outcome in agreed))
    scale = max(outcome.scale for outcome in agreed)
    if quick is not None:
        # Ladders that a jump has made coarse cannot vouch for a gradient in which the screen sees a finer error.
        finest = max(quick.caught, slot.precision.goal * scale)
        if caught > finest and finest / 2 < screen.clean_error(slot, quick, rng) < caught:
            return Undecided(Doubt.NOISY, caught)
        # With another seed, the screen might have let through anything below its own resolution.
        caught = max(caught, quick.caught)
    return _stated(slot, Agreed(caught, scale))


def _stated(slot: Slot, outcome: Agreed) -> Agreed:
    """Refining stops at the goal, so doing better than that was luck, which the next check may not have."""
    return replace(outcome, caught=max(outcome.caught, slot.precision.goal * outcome.scale))


def _judge_part(families: Iterable[Family], others: Sequence[Slot], rng: np.random.Generator) -> Outcome:
    outcomes = []
    for family in families:
        slot = family.slot
        outcome = _judge_family(family, others, rng) if slot.finite else _judge_non_finite(family, others, rng)
        if isinstance(outcome, Refuted):
            return outcome
        if isinstance(outcome, Agreed) and outcome.caught <= 2 * slot.precision.goal * outcome.scale:
            return outcome
        # Other steps can avoid a near kink or pole, but not these. A second try would only be a chance to miss them.
        if isinstance(outcome, Undecided) and outcome.doubt in (Doubt.TIE, Doubt.CREEP, Doubt.STAIRS):
            return outcome
        outcomes.append(outcome)
    best = min(outcomes, key=lambda outcome: (isinstance(outcome, Undecided), outcome.caught))
    return next((o for o in outcomes if isinstance(o, Undecided) and o.veto < best.caught), best)


def _judge_family(family: Family, others: Sequence[Slot], rng: np.random.Generator) -> Outcome:
    """Climb the whole ladder along one direction, and reuse its steps along the others for as long as they agree."""
    slot = family.slot
    per_slope = screen.SAFETY / family.exposure
    target = slot.precision.goal * (slot.norm or slot.own_scale(unit=False)) / per_slope
    known: Slope | None = None
    error, number, needed = 0.0, 0, screen.DIRECTIONS if slot.x.size > 1 else 2
    while number < needed:
        number += 1
        direction = family.draw(rng)
        if known is None:
            ladder = start(family, direction, rng)
        else:
            ladder = Ladder(family, direction, known.step)
            if abs(ladder.extrapolate(known.order)) <= max(error, target):
                continue
        slope = measure(ladder, target)
        if slope.differs and abs(slope.residual) <= slope.error + slot.saturated(direction):
            slope = overrule(slope, replace(slope, error=abs(slope.residual)), target)
        if slot.subject.smooth and slope.differs_plainly:
            return Refuted(family, direction, slope)
        if slope.differs:
            slope = repeats(family, direction, slope, target, rng)
        if slope.differs:
            slope = replace(slope, doubt=roughness(family, direction, slope, others, rng))
        if slope.differs:
            return Refuted(family, direction, slope)
        if slope.doubt is not None:
            disputed = abs(slope.residual) > slope.error
            veto = per_slope * max(target, abs(slope.residual) / 8) if disputed else math.inf
            return Undecided(slope.doubt, veto=veto)
        known, error = slope, max(error, slope.error)
        # Near the limit, an error that is merely large could slip past five directions.
        if error * per_slope > 0.01 * _scale(slot, slope)[0] and slot.x.size > 1:
            needed = 16 if error * per_slope < 5 * COARSEST * _scale(slot, slope)[0] else screen.DIRECTIONS
    assert known is not None
    caught, (scale, coarsest) = max(error, target) * per_slope, _scale(slot, known)
    return Agreed(caught, scale) if caught <= coarsest * scale else Undecided(Doubt.NOISY, caught)


def _scale(slot: Slot, slope: Slope) -> tuple[float, float]:
    """The norm that a resolution is a share of, and the largest share that still makes a pass."""
    form = slot.precision
    doubted = 0.0 if slot.uncertainty is None else norm(slot.uncertainty)
    if slot.norm > doubted and slot.norm * min(slot.magnitude, 1.0) > form.residue * slope.noise:
        return slot.norm, COARSEST
    vanishes = slope.flat or slot.norm <= doubted or slot.subject.size < 4 * slope.noise
    scale = max(slot.own_scale(unit=vanishes), slot.norm)
    # A resolved gradient keeps its own norm, however small it is beside the function.
    if slope.error * screen.SAFETY < 0.5 * COARSEST * slot.norm * slot.magnitude:
        return slot.norm, COARSEST
    return scale, COARSEST if doubted else min(1e3 * form.goal, 0.02)


def _judge_non_finite(family: Family, others: Sequence[Slot], rng: np.random.Generator) -> Outcome:
    """NaN or infinity is wrong wherever a finite slope is certain. The ladders see such elements as zeros."""
    slot = family.slot
    broken = ~np.isfinite(slot.claim)
    needed = 3 if slot.precision.eps > 1e-6 and slot.x.size > 1 else 1
    for _ in range(needed + 2):
        direction = family.draw(rng)
        if not direction[broken].any():
            return Undecided(Doubt.NOT_FINITE)
        slope = finite_slope(start(family, direction, rng))
        doubt = slope.doubt
        if doubt is None and not broken.all():
            doubt = finite_slope(start(family, slot.allowed(direction * broken), rng)).doubt
        needed -= doubt is None
        if not needed or doubt not in (None, Doubt.NOISY):
            break
    doubt = (doubt or Doubt.NOISY) if needed else roughness(family, direction, slope, others, rng)
    return Refuted(family, direction, slope) if doubt is None else Undecided(doubt)
