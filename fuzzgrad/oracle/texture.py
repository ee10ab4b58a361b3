"""Ways in which a ladder can converge on a slope that is not the derivative, and how to recognise each."""

from __future__ import annotations

import math

import numpy as np

from fuzzgrad.oracle.ladder import Estimates, Ladder
from fuzzgrad.oracle.subject import BLOCK


def jump(ladder: Ladder, reach: float, least: float) -> tuple[float, float]:
    """The height and the distance of a discontinuity up to the step `reach`, or zeros if none exceeds `least`.

    Bisection follows the half that rises more, and then the half that falls more. The gap between the two halves
    fades where the function is continuous, and stays at a jump.
    """
    end = ladder.residual(reach)
    for sign in (1.0, -1.0):
        (near, here), (far, there) = (0.0, 0.0), (reach, end)
        gaps: list[float] = []
        while len(gaps) < 60 and (len(gaps) < 3 or math.inf > max(gaps[-2:]) > least):
            middle = (near + far) / 2
            between = ladder.residual(middle)
            gap = (between - here) - (there - between)
            if sign * gap > 0:
                far, there = middle, between
            else:
                near, here = middle, between
            gaps.append(abs(gap))
            if len(gaps) >= 7 and min(gaps[-7:]) > max(least, max(gaps[-7:]) / 2):
                rise, width = there - here, math.copysign(ladder.family.bottom, reach)
                beside = here - ladder.residual(near - width), ladder.residual(far + width) - there
                if min(side * rise for side in beside) > rise * rise / 2:
                    break
                return gaps[-1], abs(middle)
    return 0.0, 0.0


def break_above(ladder: Ladder, found: Estimates, row: int) -> float:
    """The finest step above a window at which the samples abruptly stop being smooth, or infinity."""
    lines = (found.order == 1) & found.proven
    steps, noise = found.step[lines][:-1], np.maximum(found.misfit, found.floor)[lines]
    # Among the straight-line fits, curvature raises the misfit by at most ratio^4 a rung.
    abrupt = (noise[:-1] > 8 * ladder.ratio**4 * noise[1:]) & (steps > found.step[row] / ladder.ratio**4)
    return float(steps[abrupt].min(initial=math.inf))


def tread(ladder: Ladder, found: Estimates, row: int) -> float:
    """The height of the steps, if a window lies on one tread of a staircase that could make up its residual.

    A term that passes through a coarse rounding, as in (x + 1e4) - 1e4, stands still at fine steps, and shows no
    noise there either. It gives itself away by jumping on both sides. A lone discontinuity jumps on one.
    """
    slope, ratio = float(found.slope[row]), ladder.ratio
    first = break_above(ladder, found, row)
    first = float(found.step[row]) * ratio if math.isinf(first) else first
    least = 8 * float(max(found.misfit[row] if first > found.step[row] else 0.0, found.floor[row]))
    sides = (1.0,) if ladder.family.one_sided else (1.0, -1.0)
    jumps = dict.fromkeys(sides, (0.0, 0.0))
    for reach in sorted({min(first * ratio**k, ladder.ceiling) for k in (1, 2, 4)}):
        for side in sides:
            if not jumps[side][0]:
                jumps[side] = jump(ladder, side * reach, max(least, abs(slope) * reach / 1000))
        heights, distances = zip(*jumps.values(), strict=True)
        if not any(heights):
            break
        if all(heights):
            rate = max(abs(slope), *_residuals_nearby(ladder, found, row))
            # Many elements share the jumps, so a tread may be far longer than the way to the nearest one. But a
            # jump that the residual would not make up over the input's whole size is no rounding of it.
            longest = min(100 * max(distances), max(1.0, 2 * max(distances)))
            return max(heights) if min(heights) < rate * longest else 0.0
    return 0.0


def _residuals_nearby(ladder: Ladder, found: Estimates, row: int) -> list[float]:
    """The residual with other signs on the same steps, since the elements' shares may happen to cancel."""
    if ladder.family.one_sided:
        return [0.0]
    signs = np.random.default_rng(0)
    flipped = (ladder.direction * signs.choice(np.array([-1, 1], np.int8), ladder.direction.size) for _ in range(3))
    ladders = (Ladder(ladder.family, ladder.slot.allowed(d), found.step[row] / ladder.ratio) for d in flipped)
    return [abs(other.extrapolate(1)) for other in ladders]


def ripples(ladder: Ladder, found: Estimates, row: int) -> bool:
    """Whether a window's scatter is not rounding but continuous detail.

    Detail such as sin(1000 x) / 1000 passes for a little noise at coarse steps, yet it has a slope of its own.
    """
    scatter = float(found.misfit[row])
    floor = float(max(found.floor[row], ladder.slot.precision.eps * abs(found.slope[row]) * found.step[row]))
    alike = (found.order == found.order[row]) & (found.misfit > scatter / 4)
    width = float(found.step[alike].min(initial=math.inf))
    # Truncation error fades within a rung or two. Noise and detail persist.
    if scatter < 12 * floor or width > found.step[row] / ladder.ratio**1.5:
        return False
    # Zoom in until the scatter is either gone or drawn out into a smooth curve, which rounding never is.
    grid = np.linspace(0 if ladder.family.one_sided else -1, 1, 17)
    parabolas = np.linalg.qr(np.vander(grid, 3))[0]
    reach = min(width * ladder.ratio, ladder.ceiling)
    # Rounding lasts through every zoom, and on a large input the calls are dear.
    for _ in range(12 if ladder.slot.x.size <= BLOCK else 7):
        samples = np.array([ladder.residual(reach * t) for t in grid])
        detail = np.abs(samples - parabolas @ (samples @ parabolas)).max()
        if not scatter / 30 < detail < 30 * scatter:
            return False
        if np.abs(np.diff(samples, 3)).max() < 0.35 * detail:
            return True
        reach /= 3
    return False


def outruns(ladder: Ladder, found: Estimates, row: int) -> bool:
    """Whether the function leaps between neighbouring numbers, and the claim is that slope and not the visible one."""
    slot, gap = ladder.slot, abs(float(found.slope[row]))
    true = max(abs(float(slot.g @ ladder.direction + found.slope[row])) - float(found.error[row]), 0.0)
    if not ladder.exhausted or gap < 3 * true:
        return False
    step = ladder.next_step * ladder.ratio**4
    moved = float(np.abs([rung.moves for rung in ladder.rungs[-4:]]).max())
    inputs = slot.precision.eps * max(slot.largest, slot.magnitude) * slot.subject.unit
    return 16 * max(float(found.floor[np.argmin(found.step)]), inputs, true * step) < moved < 100 * gap * step


def counts(ladder: Ladder, found: Estimates, row: int) -> bool:
    """Whether a claim of zero meets a slope that is made of jumps too large for rounding, like floor's far from 0."""
    slot, gap = ladder.slot, abs(float(found.slope[row]))
    if 16 * slot.claimed(ladder.direction) > gap:
        return False
    moving = ladder.direction != 0
    span = float(np.abs(slot.x[moving] / ladder.direction[moving]).max(initial=0.0))
    rate = max(gap, *_residuals_nearby(ladder, found, row))
    rounding = max(float(found.floor[row]), slot.precision.eps * max(rate * span, slot.largest * slot.subject.unit))
    # Within a few treads of the point, so that curvature has no share in the scatter.
    near = found.step < min(30 * found.misfit[row] / gap, found.step[row] / ladder.ratio**3)
    return bool(found.misfit[near].max(initial=0.0) > 4 * rounding)


def creeps(ladder: Ladder, found: Estimates, row: int) -> bool:
    """Whether the difference quotients follow a fractional power of the step, which no polynomial extrapolates."""
    last = round(math.log(ladder.top / found.step[row]) / math.log(ladder.ratio)) + int(found.order[row])
    odd = np.array([rung.odd for rung in ladder.rungs[max(last - 4, 0) : last]])
    if abs(found.slope[row]) > 30 * found.error[row] or len(odd) < 3 or not (odd * found.slope[row] > 0).all():
        return False
    drift = np.abs(np.log(odd[:-1] / odd[1:] / ladder.ratio))
    return bool(drift.min() > 0.01 and drift.max() < min(1.5 * drift.min(), 0.8 * math.log(ladder.ratio)))


def power_law(ladder: Ladder, found: Estimates, row: int) -> bool:
    ratio, flat = ladder.ratio, found.flat[row]
    first = 0 if flat else max(round(math.log(ladder.top / found.step[row], ratio)) - 1, 0)
    odd, even, sizes = np.array([rung[:3] for rung in ladder.rungs[first:]]).T
    jump = math.sqrt(ladder.slot.precision.eps) * ladder.slot.subject.unit
    for part, power in ((odd, 1), (even, 2)):
        rest = part[:-1] - ratio**power * part[1:]
        rest[np.abs(rest) <= ladder.slot.precision.eps * ratio**power * sizes[:-1]] = np.nan
        exponents = np.log(rest[:-1] / rest[1:]) / math.log(ratio)
        for size, *run in zip(rest, exponents, exponents[1:], exponents[2:], strict=False):
            lowest = -0.1 if abs(size) > jump and not flat else 0.1
            if all(lowest < e < 1.2 for e in run) and max(run) - min(run) < 0.15:
                return True
    return False


def kink(found: Estimates) -> float:
    """Half the gap between the left and right slopes, if some window proves one and no finer window rules it out."""
    seen = found.proven & (found.kink > found.kink_error)
    for row in np.flatnonzero(seen)[np.argsort(found.step[seen])][:6]:
        finer = found.proven & (found.step <= found.step[row])
        # Noise can fake a kink at one step, but not the same kink at the next.
        echoed = seen & (found.step != found.step[row]) & (np.abs(found.kink / found.kink[row] - 1) < 0.5)
        alone = np.ptp(found.step[found.proven]) == 0
        if (echoed.any() or alone) and (found.kink + found.kink_error / 2)[finer].min() > found.kink[row] / 2:
            return float(found.kink[row])
    return 0.0
