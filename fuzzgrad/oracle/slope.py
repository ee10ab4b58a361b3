"""Walk one ladder until its slope is known, and say why when it cannot be."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from fuzzgrad.oracle.ladder import Estimates, Ladder
from fuzzgrad.oracle.precision import norm

# Rungs beyond those that the fit needs, before a window's scatter counts as a measurement of the noise.
_SPARE_FOR_PROOF = 3


class Doubt(Enum):
    """Why a slope proves nothing. The value completes the sentence "the function ..."."""

    KINK = "has a kink or a tie here, or too near to step around: its slope differs on the left and on the right"
    TIE = "has a tie here: its slopes along different directions do not add up"
    NOT_FINITE = "is NaN or infinite at the smallest steps: the point is at a pole or on the edge of the domain"
    NO_ROOM = "cannot be sampled: the format or the bounds leave room for too few steps"
    UNRESOLVED = "varies faster than the smallest step can follow: a jump, a pole or a fast oscillation"
    CREEP = "has no slope that settles as the step shrinks, as at a cusp or a fractional power of zero"
    STAIRS = "is flat at small steps and sloped at large ones: it rounds inside, or is a staircase"
    NOISY = "is too noisy, or too near a kink, a jump or a pole, for this precision"
    BOUND = "is judged from one side at a bound, and the gradient is what a kink on that bound would give"


@dataclass(frozen=True)
class Slope:
    """The true slope along a direction less the claimed one, which is within `error` of `residual`.

    `step` and `order` name the window that gave it, and `cheap` the least such pair that would still show it.
    """

    residual: float = 0.0
    error: float = math.inf
    doubt: Doubt | None = None
    step: float = 0.0
    order: int = 1
    cheap: tuple[float, int] = (0.0, 1)
    noise: float = 0.0
    kink: float = 0.0
    flat: bool = False

    @property
    def differs(self) -> bool:
        return self.doubt is None and abs(self.residual) > self.error


def measure(ladder: Ladder, target: float) -> Slope:
    """The slope along a ladder: to within `target` where it agrees with the claim, and with care where it does not."""
    allowance = ladder.slot.allowance(ladder.direction)
    target = max(target, allowance / 4)
    found = _refine(ladder, target)
    if found is not None:
        best = int(np.argmin(found.error))
        if found.error[best] <= target and abs(found.slope[best]) <= found.error[best] + allowance:
            return _slope(found, best, allowance)
        found = _complete(ladder, found, allowance)
    if found is None or not (found.spare >= _SPARE_FOR_PROOF).any():
        return Slope(doubt=Doubt.NOT_FINITE if ladder.met_non_finite else Doubt.NO_ROOM)
    return _interpret(ladder, found, allowance)


def sketch(ladder: Ladder, order: int) -> Slope:
    """A slope with its error from a few rungs, for scales that `measure` has already found trustworthy."""
    for _ in range(order + _SPARE_FOR_PROOF + 2):
        ladder.descend()
    found = ladder.estimates()
    if found is None or not (usable := found.spare >= _SPARE_FOR_PROOF).any():
        return Slope(doubt=Doubt.NO_ROOM)
    return _slope(found, _best(found, usable), ladder.slot.allowance(ladder.direction))


def _refine(ladder: Ladder, target: float) -> Estimates | None:
    """Descend while a finer rung could help, and then climb while a coarser one does."""
    found = None
    while ladder.descend():
        found = ladder.estimates() if len(ladder.rungs) > 2 else None
        if found is not None:
            least = found.error.min()
            if least <= target:
                return found
            if _rounding(ladder, found) * ladder.slot.precision.margin > least * ladder.ratio**3:
                break
    while found is not None and found.error.min() > target:
        if found.step[np.argmin(found.error)] < ladder.top / ladder.ratio**1.5 or not ladder.climb():
            break
        found = ladder.estimates()
    return found


def _rounding(ladder: Ladder, found: Estimates) -> float:
    """The least error that rounding would cause in the slope at the next rung down."""
    return float(found.floor[np.argmin(found.step)]) / ladder.next_step


def _complete(ladder: Ladder, first: Estimates, allowance: float) -> Estimates | None:
    """Sample every scale at which the function could show the slope that the gradient claims."""
    found: Estimates | None = first
    climbed = False
    while True:
        last = math.inf
        if found is not None and (found.spare >= _SPARE_FOR_PROOF).any():
            best = _best(found, found.spare >= _SPARE_FOR_PROOF)
            gap, error = abs(found.slope[best]), found.error[best]
            if gap > error + allowance and not climbed:
                while ladder.climb():
                    pass
                found, climbed = ladder.estimates(), True
                continue
            # A window needs its spare rungs, which lie below the last step that can show anything.
            last = _rounding(ladder, found) * ladder.next_step / (max(gap, error) * ladder.ratio**2)
            if ladder.next_step < last:
                return found
        if not ladder.descend():
            return found
        # A fit costs more than a rung, so take several at a time while the end is far.
        for _ in range(4):
            if ladder.next_step >= last:
                ladder.descend()
        found = ladder.estimates()


def _best(found: Estimates, among: np.ndarray) -> int:
    rows = np.flatnonzero(among)
    return int(rows[np.argmin(found.error[rows])])


def _slope(found: Estimates, row: int, allowance: float) -> Slope:
    residual, error = float(found.slope[row]), float(found.error[row]) + allowance
    enough = (found.error < abs(residual) / 16) & (np.abs(found.slope - residual) < abs(residual) / 16)
    cheap = _best(found, enough & (found.order == found.order[enough].min())) if enough.any() else row
    kinked = found.spare[row] >= _SPARE_FOR_PROOF and found.kink[row] > found.kink_error[row]
    return Slope(
        residual,
        error,
        step=float(found.step[row]),
        order=int(found.order[row]),
        cheap=(float(found.step[cheap]), int(found.order[cheap])),
        noise=float(max(found.misfit[row], found.floor[row])),
        kink=float(found.kink[row]) if kinked else 0.0,
        flat=bool(found.flat[row]),
    )


def _interpret(ladder: Ladder, found: Estimates, allowance: float) -> Slope:
    """Choose the window to believe, giving the claim the benefit of every doubt."""
    usable = found.spare >= _SPARE_FOR_PROOF
    claimed = norm(ladder.slot.g * ladder.direction)
    if found.flat.any() and _is_tread(ladder, claimed):
        usable &= ~found.flat
        if not usable.any():
            return Slope(doubt=Doubt.STAIRS)
    best = _best(found, usable)
    slope = _slope(found, best, allowance)
    if slope.differs and (rivals := _rivals(ladder, found, best) & usable).any():
        slope = _slope(found, _best(found, rivals), allowance)
    if slope.flat and not slope.differs:
        sloped = usable & (np.abs(found.slope) > found.error + allowance + slope.error)
        if sloped.any():
            return replace(slope, doubt=Doubt.STAIRS)
    if matters(slope.kink, slope.residual, claimed):
        return replace(slope, doubt=Doubt.KINK)
    if slope.differs and _is_unresolved(ladder, found, slope):
        return replace(slope, doubt=Doubt.UNRESOLVED)
    if slope.differs and _creeps(ladder, slope):
        return replace(slope, doubt=Doubt.CREEP)
    return slope


def matters(kink: float, residual: float, claimed: float) -> bool:
    """Whether a kink forbids a verdict. One that is tiny beside the gradient and beside the error does not."""
    return kink > 1e-3 * claimed or kink > abs(residual) / 16


def _is_tread(ladder: Ladder, claimed: float) -> bool:
    """Whether f is flat at fine steps only because the claimed change is less than its last digit."""
    moves = np.abs([rung.moves for rung in ladder.rungs])
    if not moves.any(axis=0).all():
        return False
    last = int(np.flatnonzero(moves.any(axis=1))[-1])
    return bool(moves[last].max() < 30 * claimed * ladder.top / ladder.ratio**last)


def _rivals(ladder: Ladder, found: Estimates, best: int) -> np.ndarray:
    """The windows at another scale that are clearly nearer to the claim than the best one is.

    A finer one is the truth under a ripple. A coarser one is the truth over a part of f that rounds coarsely, but
    only if the fine slope ends as a tread does: abruptly, or soon after it has risen above the noise.
    """
    gap = abs(found.slope[best])
    nearer = np.abs(found.slope) + found.deviation + found.kink < gap / 2
    finer = found.step <= found.step[best]
    if gap > 30 * found.error[best]:
        # Among the straight-line fits, curvature raises the misfit by at most ratio^4 a rung.
        lines = (found.order == 1) & (found.spare >= _SPARE_FOR_PROOF)
        noise = np.maximum(found.misfit, found.floor)[lines]
        breaks = found.step[lines][:-1][noise[:-1] > 8 * ladder.ratio**4 * noise[1:]]
        nearer &= finer | (found.step >= breaks.min(initial=math.inf))
    return nearer


def _is_unresolved(ladder: Ladder, found: Estimates, slope: Slope) -> bool:
    """Whether the scatter at the finest rungs is more than rounding, and may be the very slope that is missing."""
    slot = ladder.slot
    lines = np.flatnonzero(found.spare == _SPARE_FOR_PROOF)
    finest = lines[np.argmin(found.misfit[lines])]
    scatter = found.misfit[finest]
    if not ladder.exhausted or 30 * abs(slope.residual) * found.step[finest] < found.misfit.min():
        return False
    # Rounding acts on the output, on the inputs, and on what the true slope makes of the inputs.
    length = float(np.abs(ladder.direction).max())
    true = abs(float(slot.g @ ladder.direction) + slope.residual) / length
    smallest = float(np.abs(slot.x).min(where=ladder.direction != 0, initial=math.inf))
    inside = slot.precision.eps * max(smallest * slot.subject.unit, true * slot.largest)
    return bool(scatter > 16 * max(found.floor[finest], inside))


def _creeps(ladder: Ladder, slope: Slope) -> bool:
    """Whether the difference quotients follow a fractional power of the step, which no polynomial extrapolates."""
    last = round(math.log(ladder.top / slope.step) / math.log(ladder.ratio)) + slope.order
    odd = np.array([rung.odd for rung in ladder.rungs[max(last - 5, 0) : last]])
    if len(odd) < 4 or not (odd * slope.residual > 0).all():
        return False
    drift = np.abs(np.log(odd[:-1] / odd[1:] / ladder.ratio))
    return bool(drift.min() > 0.01 and drift.max() < min(1.5 * drift.min(), 0.8 * math.log(ladder.ratio)))
