"""Everything that must hold before a residual slope is called a wrong gradient."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from dataclasses import replace

import numpy as np

from fuzzgrad.oracle.directions import Family, parts
from fuzzgrad.oracle.ladder import Ladder
from fuzzgrad.oracle.slope import Doubt, Slope, matters, measure, overrule, sketch
from fuzzgrad.oracle.subject import Slot


def start(family: Family, direction: np.ndarray, rng: np.random.Generator, top: float | None = None) -> Ladder:
    """A ladder whose steps no other ladder shares."""
    form = family.slot.precision
    return Ladder(family, direction, (top or form.top) * form.ratio ** rng.uniform(-0.5, 0.5))


def glance(family: Family, direction: np.ndarray, like: Slope) -> float:
    """The residual along another direction, from the fewest calls that showed `like`. It has no error bar."""
    step, order = like.cheap
    return Ladder(family, direction, step).extrapolate(order)


def repeats(family: Family, direction: np.ndarray, slope: Slope, target: float, rng: np.random.Generator) -> Slope:
    """The same slope if fresh ladders find it too, and otherwise one whose error bar admits the claim."""
    # Noise that is independent between ladders beats a wide margin far more rarely than a narrow one.
    needed = 1 if abs(slope.residual) > 10 * slope.error else 2
    for attempt in range(needed + 3):
        ladder = start(family, direction, rng, slope.step * family.slot.precision.ratio ** (0.5 * (attempt < needed)))
        again = sketch(ladder, slope.order)
        if not again.differs or abs(again.residual - slope.residual) > again.error + slope.error:
            again = measure(ladder, 0.0)
        if again.doubt in (Doubt.NO_ROOM, Doubt.NOT_FINITE):
            continue
        if again.doubt is not None:
            return replace(slope, doubt=again.doubt)
        if not again.differs or abs(again.residual - slope.residual) > again.error + slope.error:
            widest = max(abs(slope.residual), abs(again.residual), again.error)
            return overrule(slope, replace(slope, residual=0.0, error=widest), target)
        needed -= 1
        if not needed:
            return slope
    return replace(slope, doubt=Doubt.NO_ROOM)


def roughness(
    family: Family, direction: np.ndarray, slope: Slope, others: Sequence[Slot], rng: np.random.Generator
) -> Doubt | None:
    """Why the function is not differentiable here, although it is smooth along one direction."""
    size = max(abs(slope.residual), slope.error)
    claimed = family.slot.claimed(direction)
    # Kinks of opposite signs can cancel along one direction.
    for _ in range(2 if family.slot.x.size > 1 else 0):
        ladder = start(family, family.draw(rng), rng, slope.step * family.slot.precision.ratio)
        if matters(_kink(ladder, slope), size, claimed):
            return Doubt.KINK
    if not _adds_up(family, direction, slope, size, rng) or not _ignores(family, direction, slope, size, others, rng):
        return Doubt.TIE
    return None


def _kink(ladder: Ladder, like: Slope) -> float:
    while len(ladder.rungs) < like.order + 3 and ladder.descend():
        pass
    found = ladder.estimates()
    if found is not None and (found.kink <= found.kink_error).all():
        return 0.0
    return measure(ladder, 0.0).kink


def _adds_up(family: Family, direction: np.ndarray, slope: Slope, size: float, rng: np.random.Generator) -> bool:
    """The median of three equal values is straight along every line, yet its slopes are not linear in the line."""
    slot = family.slot
    for share in _shares(slot.x.size, rng):
        total = sum(glance(family, slot.allowed(direction * side), slope) for side in (share, 1 - share))
        if abs(total - slope.residual) <= max(size / 1000, slope.cheap_error):
            continue
        ladders = [start(family, slot.allowed(direction * side), rng, slope.step) for side in (share, 1 - share)]
        # Mostly it was the glance that erred, which a few rungs are enough to show.
        one, two = (sketch(ladder, slope.order) for ladder in ladders)
        if abs(one.residual + two.residual - slope.residual) + one.error + two.error <= size / 1000:
            continue
        one, two = (measure(ladder, 0.0) for ladder in ladders)
        if any(matters(part.kink, size, math.inf) for part in (one, two)):
            return False
        if abs(one.residual + two.residual - slope.residual) > one.error + two.error + slope.error + size / 1000:
            return False
    return True


def _shares(size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Ways to split a direction in two: each element's share of the first part."""
    bits = (size - 1).bit_length()
    for bit in range(min(bits, 8)):
        # The bits of the index part every pair of elements; beyond eight, random halves almost surely do.
        yield (np.arange(size) >> bit) & 1 if bits <= 8 else rng.integers(2, size=size, dtype=np.int8)
    for _ in range(min(bits, 2)):
        yield rng.random(size, dtype=np.float32)


def _ignores(
    family: Family, direction: np.ndarray, slope: Slope, size: float, others: Sequence[Slot], rng: np.random.Generator
) -> bool:
    """Whether the slope stays the same when the other inputs move too: a tie may span several inputs."""
    firsts = (next(part) for slot in others for part in parts(slot)[:1])
    families = [other for other in firsts if not other.one_sided]
    # Shorter moves put this input on the outside of a tie, and equal ones may put it in the middle.
    for length in (0.3, 1.0)[: len(families)]:
        drawn = [(other.slot, length * other.draw(rng)) for other in families]
        for sign in (1.0, -1.0):
            company = [(slot, sign * move) for slot, move in drawn]
            step, order = slope.cheap
            glanced = Ladder(family, direction, step, company).extrapolate(order)
            if abs(glanced - slope.residual) <= max(size / 1000, slope.cheap_error):
                continue
            joint = measure(Ladder(family, direction, slope.step, company), 0.0)
            if matters(joint.kink, size, math.inf):
                return False
            if joint.doubt is None and abs(joint.residual - slope.residual) > joint.error + slope.error + size / 1000:
                return False
    return True
