"""Walk one ladder until its slope is known, and say why when it cannot be."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from fuzzgrad.oracle import texture
from fuzzgrad.oracle.ladder import SPARE, Estimates, Ladder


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
    DISPUTED = "shows a small error in the gradient that could not be confirmed: it may be rounding inside the function"
    COARSE = "is far more precise than the 16 bits in which its gradient is stored"
    OVERFLOW = "is so steep that its gradient may overflow the format"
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
    cheap_error: float = math.inf
    noise: float = 0.0
    kink: float = 0.0
    flat: bool = False

    @property
    def differs(self) -> bool:
        return self.doubt is None and abs(self.residual) > self.error

    @property
    def differs_plainly(self) -> bool:
        return self.doubt is None and abs(self.residual) > 2 * self.error


def measure(ladder: Ladder, target: float) -> Slope:
    """The slope along a ladder: to within `target` where it agrees with the claim, and with care where it does not."""
    allowance = ladder.slot.allowance(ladder.direction)
    target = max(target, allowance / 4)
    found = _refine(ladder, target)
    early = Slope()
    if found is not None:
        best = int(np.argmin(found.error))
        if found.error[best] <= target and abs(found.slope[best]) <= found.error[best] + allowance:
            return _slope(found, best, allowance)
        if found.error[best] <= target < abs(found.slope[best]):
            early = _slope(found, best, allowance)
        if ladder.slot.subject.smooth and early.differs_plainly:
            return early
        found = _complete(ladder, found, allowance)
    if found is None or not found.proven.any():
        return Slope(doubt=Doubt.NOT_FINITE if ladder.met_non_finite else Doubt.NO_ROOM)
    slope = _interpret(ladder, found, allowance)
    if slope.doubt is not None or slope.differs:
        return slope
    sharpest = _slope(found, _best(found, found.proven), allowance)
    return overrule(sharpest if sharpest.differs else early, slope, target + allowance)


def overrule(sharp: Slope, agreeing: Slope, target: float) -> Slope:
    if not sharp.differs or not coarser(agreeing.error, sharp, target):
        return agreeing
    return replace(sharp, doubt=Doubt.DISPUTED)


def coarser(error: float, sharp: Slope, target: float) -> bool:
    return error > max(target, abs(sharp.residual) / 8)


def sketch(ladder: Ladder, order: int) -> Slope:
    """A slope with its error from a few rungs, for scales that `measure` has already found trustworthy."""
    for _ in range(order + SPARE + 2):
        ladder.descend()
    found = ladder.estimates()
    if found is None or not found.proven.any():
        return Slope(doubt=Doubt.NO_ROOM)
    return _slope(found, _best(found, found.proven), ladder.slot.allowance(ladder.direction))


def finite_slope(ladder: Ladder) -> Slope:
    slot, form = ladder.slot, ladder.slot.precision
    while ladder.descend() or ladder.climb():
        pass
    found = ladder.estimates()
    if found is None or not found.proven.any():
        return Slope(doubt=Doubt.NOT_FINITE if ladder.met_non_finite else Doubt.NO_ROOM)
    if texture.kink(found):
        return Slope(doubt=Doubt.KINK)
    still = found.proven & found.flat
    moves = [move for rung in ladder.rungs if (move := max(map(abs, rung.moves)))]
    tread = still.any() and (not moves or moves[-1] > 8 * found.floor[still].max())
    if still.any() and not tread:
        ladder.quantum = moves[-1]
        found = ladder.estimates() or found
    row = _best(found, still if tread else found.proven)
    slope = _slope(found, row, 0.0)
    if texture.power_law(ladder, found, row):
        return Slope(doubt=Doubt.CREEP)
    true = abs(slope.residual + float(slot.g @ ladder.direction))
    if (true + slope.error) / ladder.family.shortest > slot.overflow / 4:
        return Slope(doubt=Doubt.OVERFLOW)
    if slope.error < max(0.01 * true, form.eps * slot.subject.unit * ladder.family.shortest):
        return slope
    keenest = np.argmin(np.where(found.proven, found.kink_error, np.inf))
    if found.kink[keenest] > found.kink_error[keenest] * 3 / form.margin:
        return Slope(doubt=Doubt.NOISY)
    ordinary = form.eps * slot.subject.unit * max(slot.largest, 1.0) * min(1.0, slope.step / form.top)
    straight = found.misfit[row] <= 4 * max(found.floor[row], ordinary)
    return slope if straight or slope.error < true / 2 else Slope(doubt=Doubt.NOISY)


def _refine(ladder: Ladder, target: float) -> Estimates | None:
    """Descend while a finer rung could help, and then climb while a coarser one does."""
    found = ladder.estimates()
    while ladder.descend():
        found = ladder.estimates() if len(ladder.rungs) > 2 else None
        if found is not None:
            least = found.error.min()
            if least <= target:
                return found
            if _rounding(ladder, found) * ladder.slot.precision.margin > least * ladder.ratio**3:
                break
    while found is not None and found.error.min() > target:
        # An error that all windows share, as that of an output which has not moved, falls only with the top step.
        coarsest = found.step[found.error <= 1.01 * found.error.min()].max()
        if coarsest < ladder.top / ladder.ratio**1.5 or not ladder.climb():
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
        if found is not None and found.proven.any():
            best = _best(found, found.proven)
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
    rows = np.flatnonzero(among & (found.error <= 1.01 * found.error[among].min()))
    return int(rows[np.argmax(found.step[rows])])


def _slope(found: Estimates, row: int, allowance: float) -> Slope:
    residual, error = float(found.slope[row]), float(found.error[row]) + allowance
    enough = (found.error < abs(residual) / 16) & (np.abs(found.slope - residual) < abs(residual) / 16)
    cheap = _best(found, enough & (found.order == found.order[enough].min())) if enough.any() else row
    return Slope(
        residual,
        error,
        step=float(found.step[row]),
        order=int(found.order[row]),
        cheap=(float(found.step[cheap]), int(found.order[cheap])),
        cheap_error=float(found.error[cheap]),
        noise=float(max(found.misfit[row], found.floor[row])),
        flat=bool(found.flat[row]),
    )


def _interpret(ladder: Ladder, found: Estimates, allowance: float) -> Slope:
    """Choose the window to believe, giving the claim the benefit of every doubt."""

    def differs(row: int) -> bool:
        return bool(abs(found.slope[row]) > found.error[row] + allowance)

    claimed = ladder.slot.claimed(ladder.direction)
    usable = found.proven
    best = _best(found, usable)
    kink = texture.kink(found)
    if kink and matters(kink, float(found.slope[best]), claimed):
        return replace(_slope(found, best, allowance), doubt=Doubt.KINK, kink=kink)
    if differs(best) and (rivals := usable & _rivals(ladder, found, best)).any():
        best = _best(found, rivals)
    elif differs(best) and texture.ripples(ladder, found, best):
        usable = usable & (found.misfit < np.maximum(found.misfit[best] / 30, 4 * found.floor))
        if not usable.any():
            return Slope(doubt=Doubt.UNRESOLVED)
        best = _best(found, usable)
    if differs(best) and (height := texture.tread(ladder, found, best)):
        ladder.quantum = height
        found = ladder.estimates() or found
        best = _best(found, found.proven)

    slope = replace(_slope(found, best, allowance), kink=kink)
    if slope.differs:
        tests = (texture.outruns, Doubt.UNRESOLVED), (texture.counts, Doubt.STAIRS), (texture.creeps, Doubt.CREEP)
        return replace(slope, doubt=next((doubt for test, doubt in tests if test(ladder, found, best)), None))
    if slope.flat and (usable & (np.abs(found.slope) > 4 * found.error + allowance + slope.error)).any():
        return replace(slope, doubt=Doubt.STAIRS)
    return slope


def matters(kink: float, residual: float, claimed: float) -> bool:
    """Whether a kink forbids a verdict. One that is tiny beside the gradient and beside the error does not."""
    return kink > 1e-3 * claimed or kink > abs(residual) / 16


def _rivals(ladder: Ladder, found: Estimates, best: int) -> np.ndarray:
    """The windows at another scale that contradict the best one, and have the better right.

    A finer one is the truth under a ripple. A coarser one that favours the claim is the truth over a part of f that
    rounds coarsely, if the fine slope ends as a tread does: abruptly, or soon after it has risen above the noise.
    """
    gap, finer = abs(found.slope[best]), found.step < found.step[best]
    apart = np.abs(found.slope - found.slope[best]) > found.error + found.error[best]
    nearer = np.abs(found.slope) + found.deviation + found.kink < gap / 2
    if gap > 30 * found.error[best] and (apart & nearer).any():
        nearer &= finer | (found.step >= texture.break_above(ladder, found, best))
    return apart & (nearer | (finer & ~found.flat))
