"""Sample one direction until its slope is known, and say why when it cannot be. The constants are heuristics."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from fuzzgrad.oracle import irregular
from fuzzgrad.oracle.directions import Family
from fuzzgrad.oracle.irregular import CLEARLY, FAR
from fuzzgrad.oracle.steps import ABOVE_NOISE, NEAR_NOISE, SPARE, Estimates, StepSequence

_TIED = 1.01  # Error bars within this factor count as equal, so that their last bits never choose a window.
_TINY_KINK = 1e-3  # A kink below this share of the slope cannot explain an error that is CLEARLY larger than it.
_SHARP = 0.01  # A slope that is known to this share of itself is finite, even if the function is not twice smooth.
_OWN_SHARE = 0.25  # Refining stops once our error is this share of what the gradient's own rounding is allowed.
_IN_RANGE = 0.25  # One element may be steeper than a direction shows, so this share of the format's limit may overflow.
_BATCH = 4  # A fit costs more than a sample, so a long descent takes so many steps between fits.
_HINT = 3  # So many deviations do not prove a kink, but they forbid calling the point smooth.


class Obstacle(Enum):
    """Why a slope proves nothing. The value completes the sentence "the function ..."."""

    KINK = "has a kink or a tie here, or too near to step around: its slope differs on the left and on the right"
    TIE = "has a tie here: its slopes along different directions do not add up"
    NOT_FINITE = "is NaN or infinite at the smallest steps: the point is at a pole or on the edge of the domain"
    NO_ROOM = "cannot be sampled: the format or the bounds leave room for too few steps"
    UNRESOLVED = "varies faster than the smallest step can follow: a jump, a pole or a fast oscillation"
    CUSP = "has no slope that settles as the step shrinks, as at a jump, a cusp or a fractional power of zero"
    STAIRCASE = "is flat at small steps and sloped at large ones: it rounds inside, or is a staircase"
    NOISY = "is too noisy, or too near a kink, a jump or a pole, for this precision"
    UNCONFIRMED = "shows an error in the gradient that could not be confirmed: it may be rounding inside the function"
    COARSE_GRADIENT = "is far more precise than the 16 bits in which its gradient is stored"
    OVERFLOW = "is so steep that its gradient may overflow the format"
    BOUND = "is judged from one side at a bound, and the gradient is what a kink on that bound would give"


@dataclass(frozen=True)
class Slope:
    """The true slope along a direction less the claimed one, which is within `error` of `residual`.

    `step` and `order` name the window that gave it. `cheap` names the one of lowest order that still shows it.
    """

    residual: float = 0.0
    error: float = math.inf
    obstacle: Obstacle | None = None
    step: float = 0.0
    order: int = 1
    cheap: tuple[float, int] = (0.0, 1)
    cheap_error: float = math.inf
    noise: float = 0.0
    kink: float = 0.0
    flat: bool = False

    @property
    def differs(self) -> bool:
        return self.obstacle is None and abs(self.residual) > self.error

    @property
    def differs_plainly(self) -> bool:
        return self.obstacle is None and abs(self.residual) > 2 * self.error

    def widest_pass(self, target: float) -> float:
        """The widest error bar with which another measurement may still pass the gradient.

        If this one shows an error, a bar that is merely wide enough to hide it would reward the gradient for being
        wrong. So the other must meet the target, or be sharp enough to show that this one saw a different slope.
        """
        return max(target, abs(self.residual) / ABOVE_NOISE) if abs(self.residual) > self.error else math.inf

    def overruled_by(self, agreeing: Slope, target: float) -> Slope:
        return agreeing if agreeing.error <= self.widest_pass(target) else replace(self, obstacle=Obstacle.UNCONFIRMED)


def measure(seq: StepSequence, target: float = 0.0) -> Slope:
    """The slope along a direction: to within `target` where it agrees with the claim, and with care where not."""
    allowance = seq.var.allowance(seq.direction)
    target = max(target, _OWN_SHARE * allowance)
    early = Slope()
    if (found := _refine(seq, target)) is not None:
        best = int(np.argmin(found.error))
        if found.error[best] <= target and abs(found.slope[best]) <= found.error[best] + allowance:
            return _slope(found, best, allowance)
        if found.error[best] <= target < abs(found.slope[best]):
            early = _slope(found, best, allowance)
        if seq.var.objective.smooth and early.differs_plainly:
            return early
        found = _complete(seq, found, allowance)
    if found is None or not found.proven.any():
        return Slope(obstacle=Obstacle.NOT_FINITE if seq.met_non_finite else Obstacle.NO_ROOM)
    sharpest, slope = _slope(found, _best(found, found.proven), allowance), _interpret(seq, found, allowance)
    if slope.obstacle or slope.differs:
        return slope
    return (sharpest if sharpest.differs else early).overruled_by(slope, target + allowance)


def measure_briefly(seq: StepSequence, order: int) -> Slope:
    """A slope with its error from a few steps, for scales that `measure` has already found trustworthy."""
    for _ in range(order + SPARE + 2):
        seq.add_smaller()
    found = seq.estimates()
    if found is None or not found.proven.any():
        return Slope(obstacle=Obstacle.NO_ROOM)
    return _slope(found, _best(found, found.proven), seq.var.allowance(seq.direction))


def measure_roughly(seq: StepSequence, target: float) -> Slope:
    """A slope to within `target` if that can be had, with no search for what could make it a false one."""
    found = _refine(seq, target)
    return Slope() if found is None else _slope(found, int(np.argmin(found.error)), 0.0)


def measure_unexplained(seq: StepSequence) -> Slope:
    """The slope and the `kink` at all the scales of `measure`, without the calls that explain a wrong slope."""
    allowance = seq.var.allowance(seq.direction)
    found = _complete(seq, _refine(seq, _OWN_SHARE * allowance), allowance)
    if found is None or not found.proven.any():
        return Slope()
    return replace(_slope(found, _best(found, found.proven), allowance), kink=irregular.kink(found))


def quick_residual(family: Family, direction: np.ndarray, like: Slope) -> float:
    """The residual along another direction, from the fewest calls that showed `like`. It has no error bar."""
    return StepSequence(family, direction, like.cheap[0]).extrapolate(like.cheap[1])


def quick_kink(family: Family, direction: np.ndarray, like: Slope) -> float:
    """The kink that two small steps show, with their rounding and all, or infinity if they cannot be taken.

    From one step to the next, curvature shrinks by the square of their ratio, and cancels here. A kink does not.
    """
    seq = StepSequence(family, direction, like.step / family.var.precision.ratio**SPARE)
    if family.one_sided or not (seq.add_smaller() and seq.add_smaller()) or len(seq.pairs) < 2:
        return math.inf
    wide, narrow = seq.pairs
    return (abs(seq.ratio**2 * narrow.even - wide.even) + seq.ratio**2 * like.noise) / (seq.top * (seq.ratio - 1))


def finite_slope(seq: StepSequence, usual: float = 0.0) -> Slope:
    """A slope without an obstacle if the function is smooth along a direction, however roughly the slope is known.

    A slope of zero, as that of |x|^1.5 at 0, can only be sharp beside the `usual` slope of other elements.
    """
    var, precision = seq.var, seq.var.precision
    while seq.add_smaller() or seq.add_larger():
        pass
    found = seq.estimates()
    if found is None or not found.proven.any():
        return Slope(obstacle=Obstacle.NOT_FINITE if seq.met_non_finite else Obstacle.NO_ROOM)
    if irregular.kink(found):
        return Slope(obstacle=Obstacle.KINK)
    among, flat = found.proven, found.proven & found.flat
    # sqrt(1 - (1 + x)) is finite on both sides of zero only for as long as rounding swallows the step.
    if flat.any() and seq.met_non_finite and seq.top * np.abs(seq.direction).max() < FAR * precision.eps:
        return Slope(obstacle=Obstacle.NOT_FINITE)
    if flat.any():
        # Is the function really flat here, as floor is, or is its smallest move a rounding that could hide a kink?
        smallest = next((move for pair in seq.pairs[::-1] if (move := max(map(abs, pair.moves)))), math.inf)
        if smallest > ABOVE_NOISE * found.floor[flat].max():
            among = flat
        else:
            seq.granularity = smallest
            found = seq.estimates() or found
    row = _best(found, among)
    slope = _slope(found, row, 0.0)
    if irregular.is_singular(seq, found, row):
        return Slope(obstacle=Obstacle.CUSP)
    true = abs(slope.residual + float(var.g @ seq.direction))
    if (true + slope.error) / seq.family.shortest > _IN_RANGE * var.largest_gradient():
        return Slope(obstacle=Obstacle.OVERFLOW)
    size = true if precision.is_16_bit else max(true, usual)  # In 16 bits, a kink could hide beside the usual slope.
    if slope.error < max(_SHARP * size, precision.eps * var.objective.unit * seq.family.shortest):
        return slope
    sharpest = np.argmin(np.where(found.proven, found.kink_error, np.inf))
    kinked = found.kink[sharpest] > _HINT * found.kink_error[sharpest] / precision.margin
    # A slope of zero is never known to a share of itself. Then a polynomial must fit to within a few roundings.
    rounding = max(found.floor[row], var.ordinary_rounding * min(1.0, slope.step / precision.first_step))
    settled = slope.error < true / 2 or found.misfit[row] <= NEAR_NOISE * rounding
    return slope if settled and not kinked else Slope(obstacle=Obstacle.NOISY)


def _refine(seq: StepSequence, target: float) -> Estimates | None:
    """Add smaller steps while they could help, and then larger ones while those do."""
    found = seq.estimates()
    while seq.add_smaller():
        found = seq.estimates() if len(seq.pairs) > 2 else None
        if found is not None and (least := found.error.min()) <= target:
            return found
        # Rounding alone would make the next step far worse than the best window.
        if found is not None and _noise(found) / seq.next_step * seq.var.precision.margin > least * seq.ratio**SPARE:
            break
    while found is not None and found.error.min() > target:
        # A larger step helps only if one of the two largest is still the best.
        if found.step[_best(found, found.step > 0)] < seq.top / seq.ratio**1.5 or not seq.add_larger():
            break
        found = seq.estimates()
    return found


def _noise(found: Estimates) -> float:
    return float(found.floor[np.argmin(found.step)])


def _complete(seq: StepSequence, found: Estimates | None, allowance: float) -> Estimates | None:
    """Sample every scale at which the function could show the slope that the gradient claims."""
    while True:
        last = math.inf
        if found is not None and found.proven.any():
            best = _best(found, found.proven)
            gap, error = abs(found.slope[best]), found.error[best]
            if gap > error + allowance and seq.add_larger():
                while seq.add_larger():
                    pass
                found = seq.estimates()
                continue
            # Rounding hides the gap below the step noise / gap, and a window there needs its spare samples too.
            last = _noise(found) / (max(gap, error) * seq.ratio**2)
            if seq.next_step < last:
                return found
        if not seq.add_smaller():
            return found
        for _ in range(_BATCH):
            if seq.next_step >= last:
                seq.add_smaller()
        found = seq.estimates()


def _best(found: Estimates, among: np.ndarray) -> int:
    """The window with the narrowest error bar, and of equally good ones that with the largest step."""
    rows = np.flatnonzero(among & (found.error <= _TIED * found.error[among].min()))
    return int(rows[np.argmax(found.step[rows])])


def _slope(found: Estimates, row: int, allowance: float) -> Slope:
    residual, error = float(found.slope[row]), float(found.error[row]) + allowance
    enough = np.maximum(found.error, np.abs(found.slope - residual)) < abs(residual) / CLEARLY
    cheap = _best(found, enough & (found.order == found.order[enough].min())) if enough.any() else row
    window, cheap_window = ((float(found.step[i]), int(found.order[i])) for i in (row, cheap))
    noise, flat = float(max(found.misfit[row], found.floor[row])), bool(found.flat[row])
    return Slope(residual, error, None, *window, cheap_window, float(found.error[cheap]), noise, flat=flat)


def _interpret(seq: StepSequence, found: Estimates, allowance: float) -> Slope:
    """Choose the window to believe. If the sharpest contradicts the claim, first look for another explanation."""

    def differs(row: int) -> bool:
        return bool(abs(found.slope[row]) > found.error[row] + allowance)

    usable, best, kink = found.proven, _best(found, found.proven), irregular.kink(found)
    if kink and kink_matters(kink, float(found.slope[best]), seq.var.typical_slope(seq.direction)):
        return replace(_slope(found, best, allowance), obstacle=Obstacle.KINK, kink=kink)
    if differs(best) and (others := usable & irregular.other_scales(seq, found, best)).any():
        best = _best(found, others)
    elif differs(best) and irregular.has_ripple(seq, found, best):
        # Only the windows that are small enough to follow the ripple can be believed.
        usable = usable & (found.misfit < np.maximum(found.misfit[best] / FAR, NEAR_NOISE * found.floor))
        if not usable.any():
            return Slope(obstacle=Obstacle.UNRESOLVED)
        best = _best(found, usable)
    if differs(best) and (height := irregular.staircase_height(seq, found, best)):
        seq.granularity = height
        found = seq.estimates() or found
        best = _best(found, found.proven)

    slope = replace(_slope(found, best, allowance), kink=kink)
    if slope.differs:
        tests = {
            irregular.varies_too_fast: Obstacle.UNRESOLVED,
            irregular.levels_off: Obstacle.NOISY,
            irregular.is_dense_staircase: Obstacle.STAIRCASE,
            irregular.has_fractional_power: Obstacle.CUSP,
            irregular.jumps_at_point: Obstacle.CUSP,
        }
        return replace(slope, obstacle=next((name for test, name in tests.items() if test(seq, found, best)), None))
    # Zero agrees with a function that is flat at small steps, but so it would with any slope that is rounded away.
    if slope.flat and (usable & (np.abs(found.slope) > NEAR_NOISE * found.error + allowance + slope.error)).any():
        return replace(slope, obstacle=Obstacle.STAIRCASE)
    return slope


def kink_matters(kink: float, residual: float, claimed: float = math.inf) -> bool:
    """Whether a kink forbids a verdict. One that is tiny beside the gradient and beside the error does not."""
    return kink > _TINY_KINK * claimed or kink > abs(residual) / CLEARLY
