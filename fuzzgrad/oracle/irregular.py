"""Ways in which differences can settle on a slope that is not the derivative, and how to recognise each.

Each test looks at the window `row` of `found`. All are heuristics, and each names an input that needs it.
"""

from __future__ import annotations

import math

import numpy as np

from fuzzgrad.oracle.directions import random_entries
from fuzzgrad.oracle.objective import BLOCK
from fuzzgrad.oracle.precision import EPS64
from fuzzgrad.oracle.steps import ABOVE_NOISE, NEAR_NOISE, Estimates, StepSequence

CLEARLY = 16  # An effect that is so many times smaller than an error can neither explain it nor hide it.
FAR = 30  # Sizes that differ by this factor have different causes, since even lucky estimates of one noise are closer.
_STEADY = 7  # A gap that survives so many bisections is a jump. At a kink it would have shrunk 64-fold.
_MOST_BISECTIONS = 60  # That exhausts the digits of float64.
_MOST_JUMPS = 100  # Many elements share the jumps, so one stair may be this many times the way to the nearest jump.
_SMALLEST_JUMP = 1e-3  # A staircase of jumps below this share of the residual's rise would have shown as noise.
_NOT_ROUNDING = 12  # Scatter of up to this many roundings is what any sum of a few terms shows.
_SMOOTH_CURVE = 0.35  # Third differences of noise exceed the noise. Below this share of it, the samples form a curve.
_GRID = 17  # Enough samples to draw a few periods of a ripple.
_ZOOMS, _ZOOMS_IF_LARGE = 12, 7  # Each is threefold. Rounding lasts through all, and a large input makes them slow.
_LAST = 4  # A trend is read from so many neighbouring steps.
_DRIFT = 0.01  # The least relative change of the difference quotient, from step to step, that is not rounding.
_STEADY_DRIFT = 1.5  # A power law drifts equally at each step. The drift from curvature shrinks far faster than this.
_FRACTION = 0.8  # An exponent that differs from 1 by more than this is that of a plain square, or of a constant.
_KINK_CANDIDATES = 6  # The windows of the two smallest steps that show a kink. Larger ones see kinks that are far off.
_ABOVE_SMALL_STEPS = 2  # Noise alone seldom scatters by this many times the most that several smaller windows show.
_SAME_POWER = 0.15  # Exponents within this distance of each other belong to one power law.
_TOO_NEAR = (1e-8, 1e-5)  # A kink that keeps its size over these steps is at the point, for all that smaller ones tell.
_SAME_KINK = 1.1  # Estimates within this factor are of one kink. Noise or curvature would change it with each step.


def other_scales(seq: StepSequence, found: Estimates, row: int) -> np.ndarray:
    """The windows that contradict this one and are more likely to show the derivative.

    In x + sin(1e4 x) / 1e4, smaller steps do. In (x + 1e4) - 1e4, small steps see no slope and larger ones see the
    claimed one. Those count if the small steps' slope is barely above the noise, or ends abruptly, as a stair does.
    """
    gap, smaller = abs(found.slope[row]), found.step < found.step[row]
    apart = np.abs(found.slope - found.slope[row]) > found.error + found.error[row]
    nearer = np.abs(found.slope) + found.deviation + found.kink < gap / 2
    if gap > FAR * found.error[row] and (apart & nearer).any():
        nearer &= smaller | (found.step >= _first_break(seq, found, row))
    return apart & (nearer | (smaller & ~found.flat))


def _first_break(seq: StepSequence, found: Estimates, row: int) -> float:
    """The smallest step above a window at which the samples abruptly stop being smooth, or infinity."""
    lines = (found.order == 1) & found.proven
    steps, noise = found.step[lines][:-1], np.maximum(found.misfit, found.floor)[lines]
    # Among the straight-line fits, curvature raises the misfit by at most ratio^4 from one step to the next.
    abrupt = (noise[:-1] > ABOVE_NOISE * seq.ratio**4 * noise[1:]) & (steps > found.step[row] / seq.ratio**4)
    return float(steps[abrupt].min(initial=math.inf))


def staircase_height(seq: StepSequence, found: Estimates, row: int) -> float:
    """The height of the jumps, if a window lies on one stair of a staircase that could make up its residual, or 0.

    In ((x + 1e4) - 1e4) + sin(x), the first term stands still at small steps, and shows no noise there either.
    It gives itself away by jumping on both sides of the point. A lone discontinuity jumps on one.
    """
    alike = np.abs(found.slope - found.slope[row]) + found.error < abs(found.slope[row]) * _SMALLEST_JUMP
    # No rounding in float64 makes a stair as wide as the input is large.
    if seq.var.precision.eps == EPS64 and (alike & found.proven & (found.step * seq.ratio >= 1)).any():
        return 0.0
    step, first = float(found.step[row]), _first_break(seq, found, row)
    first = step * seq.ratio if math.isinf(first) else first
    noise = float(max(found.misfit[row] if first > step else 0.0, found.floor[row]))
    jumps = dict.fromkeys((1.0,) if seq.family.one_sided else (1.0, -1.0), (0.0, 0.0))
    for reach in sorted({min(first * seq.ratio**k, seq.max_step) for k in (1, 2, 4)}):
        least = max(ABOVE_NOISE * noise, abs(found.slope[row]) * reach * _SMALLEST_JUMP)
        jumps = {side: jump if jump[0] else _jump(seq, side * reach, least) for side, jump in jumps.items()}
        heights, distances = zip(*jumps.values(), strict=True)
        # Jumps of two elements can cancel and mislead the bisection. Around a flat window, that is worth another try.
        if not any(heights) and not found.flat[row]:
            break
        if all(heights):
            # A jump that the residual would not make up over the input's whole size is no rounding of it.
            longest = min(_MOST_JUMPS * max(distances), max(1.0, 2 * max(distances)))
            return max(heights) if min(heights) < _typical_residual(seq, found, row) * longest else 0.0
    return 0.0


def _jump(seq: StepSequence, reach: float, least: float) -> tuple[float, float]:
    """The height and the distance of a discontinuity up to the step `reach`, or zeros if none exceeds `least`.

    Bisection follows the half that rises more, and then the half that falls more. The gap between the two halves
    fades where the function is continuous, and stays at a jump.
    """
    end, unit = seq.residual(reach), math.copysign(seq.family.min_step, reach)
    for sign in (1.0, -1.0):
        (near, here), (far, there) = (0.0, 0.0), (reach, end)
        gaps: list[float] = []
        while len(gaps) < _MOST_BISECTIONS and (len(gaps) < 3 or math.inf > max(gaps[-2:]) > least):
            middle = (near + far) / 2
            between = seq.residual(middle)
            gaps.append(abs(gap := (between - here) - (there - between)))
            near, here, far, there = (near, here, middle, between) if sign * gap > 0 else (middle, between, far, there)
            if len(gaps) >= _STEADY and min(gaps[-_STEADY:]) > max(least, max(gaps[-_STEADY:]) / 2):
                # Any steep function, such as tan near a pole, jumps from one float32 number to the next. If it goes
                # on rising on both sides, then this is the rounding of the input and no discontinuity.
                rise, beside = there - here, (here - seq.residual(near - unit), seq.residual(far + unit) - there)
                if min(side * rise for side in beside) > rise * rise / 2:
                    break
                return gaps[-1], abs(middle)
    return 0.0, 0.0


def _typical_residual(seq: StepSequence, found: Estimates, row: int) -> float:
    """The largest residual along a few directions like this one, since the elements' shares may happen to cancel."""
    rng, step, count = np.random.default_rng(0), found.step[row] / seq.ratio, 0 if seq.family.one_sided else 3
    others = (seq.direction * random_entries(rng, seq.direction.size) for _ in range(count))
    residuals = (StepSequence(seq.family, seq.var.allowed(direction), step).extrapolate(1) for direction in others)
    return max(map(abs, [float(found.slope[row]), *residuals]))


def has_ripple(seq: StepSequence, found: Estimates, row: int) -> bool:
    """Whether a window's scatter is continuous detail, which has a slope of its own, as sin(1000 x) / 1000 does."""
    scatter = float(found.misfit[row])
    floor = float(max(found.floor[row], seq.var.precision.eps * abs(found.slope[row]) * found.step[row]))
    alike = (found.order == found.order[row]) & (found.misfit > scatter / NEAR_NOISE)
    width = float(found.step[alike].min(initial=math.inf))
    # Truncation error fades within a step or two. Noise and detail persist.
    if scatter < _NOT_ROUNDING * floor or width > found.step[row] / seq.ratio**1.5:
        return False
    grid = np.linspace(0 if seq.family.one_sided else -1, 1, _GRID)
    parabolas = np.linalg.qr(np.vander(grid, 3))[0]
    # Zoom in until the scatter is either gone or drawn out into a smooth curve.
    for zoom in range(_ZOOMS if seq.var.x.size <= BLOCK else _ZOOMS_IF_LARGE):
        samples = np.array([seq.residual(min(width * seq.ratio, seq.max_step) / 3**zoom * t) for t in grid])
        detail = np.abs(samples - parabolas @ (samples @ parabolas)).max()
        if not scatter / FAR < detail < FAR * scatter:
            return False
        if np.abs(np.diff(samples, 3)).max() < _SMOOTH_CURVE * detail:
            return True
    return False


def varies_too_fast(seq: StepSequence, found: Estimates, row: int) -> bool:
    """Whether the claim may be the slope of detail that no step can follow, as in sin(1e8 x) in float32.

    The claim then dwarfs the visible slope, and at the smallest steps the function still moves by far more than
    rounding and the visible slope explain, but by no more than the claim could. One such step is enough for that,
    since another may land almost on a pole, as for 1 / x^2 at 1e-6 beside elements of size 1.
    """
    var, gap = seq.var, abs(float(found.slope[row]))
    visible = max(abs(float(var.g @ seq.direction + found.slope[row])) - float(found.error[row]), 0.0)
    if seq.room or gap < 3 * visible:
        return False
    step, moved = seq.next_step * seq.ratio**_LAST, [max(map(abs, pair.moves)) for pair in seq.pairs[-_LAST:]]
    input_rounding = var.precision.eps * max(var.largest, var.magnitude) * var.objective.unit
    explained = max(float(found.floor[np.argmin(found.step)]), input_rounding, visible * step)
    # Solving a singular system leaves no digit, and a claim that is vast beside the function is as good as any.
    no_digit = var.objective.size / _MOST_JUMPS < max(moved) < gap * math.sqrt(var.precision.eps)
    # So is any claim for a result that rounding alone decides, such as a singular vector of a singular value of zero.
    no_digit = no_digit or (not var.precision.is_16_bit and var.objective.size / CLEARLY < max(moved))
    return CLEARLY * explained < max(moved) and (no_digit or min(moved) < _MOST_JUMPS * gap * step)


def levels_off(seq: StepSequence, found: Estimates, row: int) -> bool:
    """Whether noise has driven the steps beyond a bend, as in tanh(10 x) with noise of 0.1.

    A bounded function has no slope at large steps. Its fit then misses by much of what it moves, and by far more than
    the noise that the smallest steps show. The claimed move is rounded too, and at a minimum, as of x^2 at zero, that
    rounding alone can exceed all that the function moves.
    """
    first = round(math.log(seq.top / found.step[row], seq.ratio))
    moved = max(abs(move) for pair in seq.pairs[first:] for move in pair.moves)
    lines = np.flatnonzero(found.proven & (found.order == 1))
    noise = np.maximum(found.misfit, found.floor)[lines[np.argsort(found.step[lines])[:_LAST]]].max(initial=0.0)
    rounded_claim = seq.var.precision.eps * abs(found.slope[row]) * found.step[row]
    return bool(found.misfit[row] > max(moved / CLEARLY, _ABOVE_SMALL_STEPS * noise, rounded_claim))


def jumps_at_point(seq: StepSequence, found: Estimates, row: int) -> bool:
    """Whether much of what a window moves is one jump at the point itself, as for the mantissa of frexp at 1.

    The smallest steps then all move the function by the same amount, on one side at least.
    """
    first = round(math.log(seq.top / found.step[row], seq.ratio))
    moves = np.abs([pair.moves for pair in seq.pairs[first:]])
    least, most = moves[-_LAST:].min(axis=0), moves[-_LAST:].max(axis=0)
    large = least > max(moves.max() / CLEARLY, FAR * float(found.floor[row]))
    return len(moves) > _LAST and bool((large & (most < (1 + _DRIFT) * least)).any())


def is_dense_staircase(seq: StepSequence, found: Estimates, row: int) -> bool:
    """Whether a claim of zero meets a slope that is made of jumps too large for rounding, as in floor(1e4 x)."""
    var, gap, moving = seq.var, abs(float(found.slope[row])), seq.direction != 0
    if CLEARLY * var.typical_slope(seq.direction) > gap:
        return False
    span = float(np.abs(var.x[moving] / seq.direction[moving]).max(initial=0.0))
    size = max(_typical_residual(seq, found, row) * span, var.largest * var.objective.unit)
    # Look within a few stairs of the point, so that curvature has no share in the scatter.
    near = found.step < min(FAR * found.misfit[row] / gap, found.step[row] / seq.ratio**3)
    return bool(
        found.misfit[near].max(initial=0.0) > NEAR_NOISE * max(float(found.floor[row]), var.precision.eps * size)
    )


def has_fractional_power(seq: StepSequence, found: Estimates, row: int) -> bool:
    """Whether the difference quotient drifts by a steady factor from step to step, as for sign(x) |x|^1.1 at zero."""
    last = round(math.log(seq.top / found.step[row], seq.ratio)) + int(found.order[row])
    odd = np.array([pair.odd for pair in seq.pairs[max(last - _LAST, 0) : last]])
    if abs(found.slope[row]) > FAR * found.error[row] or len(odd) < 3 or not (odd * found.slope[row] > 0).all():
        return False
    drift = np.abs(np.log(odd[:-1] / odd[1:] / seq.ratio))
    steady, fractional = drift.max() < _STEADY_DRIFT * drift.min(), drift.max() < _FRACTION * math.log(seq.ratio)
    return bool(drift.min() > _DRIFT and steady and fractional)


def is_singular(seq: StepSequence, found: Estimates, row: int) -> bool:
    """Whether what a parabola leaves over shrinks no faster than the step t, as for cbrt(x) + 100 x at zero.

    It goes as t^3 for a smooth function, as t at a kink, as t^(1/3) for cbrt, and stays the same at a jump.
    """
    ratio, flat, eps = seq.ratio, found.flat[row], seq.var.precision.eps
    first = 0 if flat else max(round(math.log(seq.top / found.step[row], ratio)) - 1, 0)
    odd, even, sizes = np.array([pair[:3] for pair in seq.pairs[first:]]).T
    for part, growth in ((odd, ratio), (even, ratio**2)):
        rest = part[:-1] - growth * part[1:]
        rest[np.abs(rest) <= eps * growth * sizes[:-1]] = np.nan
        powers = np.log(rest[:-1] / rest[1:]) / math.log(ratio)
        for size, *run in zip(rest, powers, powers[1:], powers[2:], strict=False):
            # A constant rest is no jump at the point if it is small enough for rounding, or if f is flat nearer by.
            lowest = -_SAME_POWER if abs(size) > math.sqrt(eps) * seq.var.objective.unit and not flat else _SAME_POWER
            if all(lowest < power < 1 + _SAME_POWER for power in run) and max(run) - min(run) < _SAME_POWER:
                return True
    return False


def kink(found: Estimates) -> float:
    """Half the gap between the left and right slopes, if some window proves one and no smaller one rules it out."""
    seen = found.proven & (found.kink > found.kink_error)
    # In max(x - 1e4, y - 1e4), the smallest steps are rounded away and show no kink.
    near = (found.order == 1) & (found.step > _TOO_NEAR[0]) & (found.step < _TOO_NEAR[1])
    if near.sum() > 2 and seen[near].all() and found.kink[near].max() < _SAME_KINK * found.kink[near].min():
        return float(found.kink[near].min())
    for row in np.flatnonzero(seen)[np.argsort(found.step[seen])][:_KINK_CANDIDATES]:
        smaller = found.proven & (found.step <= found.step[row])
        # Noise can fake a kink at one step, but not the same kink at the next.
        repeated = seen & (found.step != found.step[row]) & (np.abs(found.kink / found.kink[row] - 1) < 0.5)
        alone = np.ptp(found.step[found.proven]) == 0
        if (repeated.any() or alone) and (found.kink + found.kink_error / 2)[smaller].min() > found.kink[row] / 2:
            return float(found.kink[row])
    return 0.0
