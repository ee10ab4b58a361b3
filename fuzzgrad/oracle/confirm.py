"""Everything that must hold before a residual slope is called a wrong gradient."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzgrad.oracle.directions import Family, parts
from fuzzgrad.oracle.irregular import CLEARLY
from fuzzgrad.oracle.objective import Variable
from fuzzgrad.oracle.slope import (
    Obstacle,
    Slope,
    kink_matters,
    measure,
    measure_briefly,
    measure_roughly,
    measure_unexplained,
    quick_kink,
    quick_residual,
)
from fuzzgrad.oracle.steps import SPARE, StepSequence

_BEYOND_CHANCE = 10  # A residual of so many error bars needs one repetition, and a smaller one needs two.
_RETRIES = 3  # A fresh sequence may meet the edge of the domain or of the format, and then proves nothing.
_TINY_TIE = 1e-3  # Slopes that add up to within this share of the residual leave no tie that could explain it.
_INDEX_BITS = 8  # A split by each bit of the index separates every pair of elements. Larger inputs split at random.


@dataclass(frozen=True)
class Refuted:
    """The gradient is wrong along `direction`, by `slope`, provided that `kink_or_tie` finds nothing."""

    family: Family
    direction: np.ndarray
    slope: Slope

    def repeat(self, target: float, rng: np.random.Generator) -> Slope:
        """The same slope if fresh steps, which round differently, find it too. Otherwise one that does not differ."""
        slope, ratio = self.slope, self.family.var.precision.ratio

        def confirms(again: Slope) -> bool:
            return again.differs and abs(again.residual - slope.residual) <= again.error + slope.error

        needed = 1 if abs(slope.residual) > _BEYOND_CHANCE * slope.error else 2
        for attempt in range(needed + _RETRIES):
            seq = StepSequence.fresh(self.family, self.direction, rng, slope.step * ratio ** (0.5 * (attempt < needed)))
            if not confirms(again := measure_briefly(seq, slope.order)):
                again = measure(seq)
            if again.obstacle in (Obstacle.NO_ROOM, Obstacle.NOT_FINITE):
                continue
            if again.obstacle:
                return replace(slope, obstacle=again.obstacle)
            if not confirms(again):
                widest = max(abs(slope.residual), abs(again.residual), again.error)
                return slope.overruled_by(replace(slope, residual=0.0, error=widest), target)
            needed -= 1
            if not needed:
                return slope
        return replace(slope, obstacle=Obstacle.NO_ROOM)

    def kink_or_tie(self, others: Sequence[Variable], rng: np.random.Generator) -> Obstacle | None:
        """Why the function is not differentiable here, although it is smooth along this one direction."""
        family, slope, var = self.family, self.slope, self.family.var
        size = max(abs(slope.residual), slope.error)
        # Kinks of opposite signs can cancel along one direction, as in |x| - |y|. Entries of about equal size make
        # that likely, so the later directions leave some elements nearly still.
        for power in (0, 0, 2, 2) if var.x.size > 1 else ():
            uneven = rng.random(var.x.size, dtype=np.float32) ** power
            direction = var.allowed(family.draw(rng) * (uneven / uneven.max()))
            if not kink_matters(CLEARLY * quick_kink(family, direction, slope), size, var.typical_slope(direction)):
                continue
            seq = StepSequence.fresh(family, direction, rng, slope.step * var.precision.ratio)
            while len(seq.pairs) < slope.order + SPARE and seq.add_smaller():
                pass
            found = seq.estimates()
            suspect = found is None or not (found.kink <= found.kink_error).all()
            if suspect and kink_matters(measure_unexplained(seq).kink, size, var.typical_slope(self.direction)):
                return Obstacle.KINK
        return None if self._is_additive(size, rng) and self._is_independent(others, size, rng) else Obstacle.TIE

    def _is_additive(self, size: float, rng: np.random.Generator) -> bool:
        """Whether the slopes along two parts of the direction add up. For the median of equal values they do not."""
        family, slope, var, slack = self.family, self.slope, self.family.var, _TINY_TIE * size
        for share in _shares(var.x.size, rng):
            total = sum(quick_residual(family, var.allowed(self.direction * s), slope) for s in (share, 1 - share))
            if abs(total - slope.residual) <= max(slack, slope.cheap_error):
                continue
            directions = (var.allowed(self.direction * side) for side in (share, 1 - share))
            halves = [StepSequence.fresh(family, direction, rng, slope.step) for direction in directions]
            # Mostly it was the quick estimate that erred, which a few steps are enough to show.
            one, two = (measure_briefly(seq, slope.order) for seq in halves)
            if abs(one.residual + two.residual - slope.residual) + one.error + two.error <= slack:
                continue
            one, two = map(measure, halves)
            apart = abs(one.residual + two.residual - slope.residual) > one.error + two.error + slope.error + slack
            if apart or kink_matters(max(one.kink, two.kink), size):
                return False
        return True

    def _is_independent(self, others: Sequence[Variable], size: float, rng: np.random.Generator) -> bool:
        """Whether the slope stays the same when the other inputs move too. For median(a, b, c) at a tie it does not."""
        slope, slack = self.slope, _TINY_TIE * size

        def apart(joint: Slope) -> bool:
            return abs(joint.residual - slope.residual) > joint.error + slope.error + slack

        families = [f for var in others for part in parts(var)[:1] if not (f := next(part)).one_sided]
        # Shorter moves put this input on the outside of a tie, and equal ones may put it in the middle.
        for length in (0.3, 1.0)[: len(families)]:
            drawn = [(family.var, length * family.draw(rng)) for family in families]
            for sign in (1.0, -1.0):
                also = [(var, sign * move) for var, move in drawn]
                quick = StepSequence(self.family, self.direction, slope.cheap[0], also).extrapolate(slope.cheap[1])
                if abs(quick - slope.residual) <= max(slack, slope.cheap_error):
                    continue
                seq = StepSequence(self.family, self.direction, slope.step, also)
                if not apart(rough := measure_roughly(seq, size / CLEARLY)) and rough.error <= size / CLEARLY:
                    continue
                joint = measure(seq) if apart(plain := measure_unexplained(seq)) else plain
                if (apart(joint) and not joint.obstacle) or kink_matters(joint.kink, size):
                    return False
        return True


def _shares(size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Ways to split a direction in two: each element's share of the first part."""
    bits = (size - 1).bit_length()
    for bit in range(min(bits, _INDEX_BITS)):
        yield (np.arange(size) >> bit) & 1 if bits <= _INDEX_BITS else rng.integers(2, size=size, dtype=np.int8)
    for _ in range(min(bits, 2)):
        yield rng.random(size, dtype=np.float32)
