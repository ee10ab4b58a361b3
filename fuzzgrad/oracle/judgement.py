"""A verdict for each input, and one for all."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fuzzgrad.errors import UsageError
from fuzzgrad.oracle.locate import mismatches
from fuzzgrad.oracle.patterns import pattern
from fuzzgrad.oracle.report import Mismatch, Name, Report, Verdict, label
from fuzzgrad.oracle.slope import Doubt
from fuzzgrad.oracle.subject import Slot, Subject, Transparent
from fuzzgrad.oracle.trial import Agreed, Refuted, Undecided, judge


def examine(
    f: Callable[[list[np.ndarray]], Any],
    inputs: Sequence[np.ndarray],
    grads: Sequence[np.ndarray | None],
    *,
    names: Sequence[Name] | None = None,
    weights: np.ndarray | None = None,
    seed: int | np.random.Generator = 0,
    uncertainty: Sequence[float | np.ndarray] | None = None,
    bounds: Sequence[tuple[ArrayLike, ArrayLike] | None] | None = None,
    project: Sequence[Callable[[np.ndarray], np.ndarray] | None] | None = None,
    locate: bool = True,
    smooth: bool = False,
    insides: Transparent | None = None,
) -> Report:
    """Judge `grads` as the gradient of `f`, or of `weights @ f`, at `inputs`.

    `f` takes a list of arrays, which it must not change. An input whose gradient is None is held fixed. For each
    input, `uncertainty` is the absolute error that its gradient may have from its own rounding, `bounds` is a pair
    that no step leaves, and `project` is a linear map onto the directions in which it may move. With `locate`
    off, a fail returns at the first wrong input, without `mismatches` or `pattern`.

    `smooth` is for a point at which another gradient has just passed, as when noise is injected into that one. A slope
    that is off by twice its error bar then fails at once, with no search for the kink or tie that could excuse it.
    `insides` is what more is known of `f`, if anything.

    >>> x = np.array([1.0, 2.0])
    >>> str(examine(lambda xs: xs[0] ** 2, [x], [2 * x * [1, -1]], weights=np.array([1, -1])).verdict)
    'pass'
    """
    options = {"grads": grads, "names": names, "uncertainty": uncertainty, "bounds": bounds, "project": project}
    for option, values in options.items():
        if values is not None and len(values) != len(inputs):
            raise UsageError(f"{option} has {len(values)} entries for {len(inputs)} inputs")
    # Steps may leave the function's domain, and what it warns of there is no concern of the caller's.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        subject, slots = Subject(f, inputs, weights, smooth, insides), []
        for i, claim in enumerate(grads):
            if claim is None:
                continue
            name, grad = names[i] if names else i, np.asarray(claim)
            if grad.shape != np.shape(inputs[i]):
                reason = f"{label(name)} has shape {np.shape(inputs[i])}, but its gradient has shape {grad.shape}"
                return Report(Verdict.FAIL, reason=reason, calls=subject.calls)
            if grad.size:
                extras = uncertainty[i] if uncertainty else 0.0, bounds[i] if bounds else None
                slots.append(Slot(subject, i, name, grad, *extras, project[i] if project else None))
        if all(claim is None for claim in grads):
            return Report(Verdict.INCONCLUSIVE, reason="there is no gradient to check", calls=subject.calls)
        if not math.isfinite(subject.size):
            return Report(Verdict.INCONCLUSIVE, reason="the function is NaN or infinite here", calls=subject.calls)
        return _judge_all(subject, slots, np.random.default_rng(seed), locate)


def _judge_all(subject: Subject, slots: list[Slot], rng: np.random.Generator, locate: bool) -> Report:
    resolutions: dict[Name, float] = {}
    scales: dict[Name, float] = {}
    doubts, faults, shapes = [], [], []
    wrong: list[Mismatch] = []
    for slot, outcome in judge(slots, rng):
        if not isinstance(outcome, Agreed):
            subject.repeat(2)
        if subject.jitter > math.sqrt(slot.precision.eps) * max(subject.size, slot.norm * slot.magnitude):
            reason = f"the function is not repeatable: two calls at the same point differ by {subject.jitter:.2g}"
            return Report(Verdict.INCONCLUSIVE, reason=reason, calls=subject.calls)
        found: list[Mismatch] = []
        if isinstance(outcome, Refuted) and (locate or outcome.family.one_sided):
            found = mismatches(outcome, rng)
            if outcome.family.one_sided and found and all(map(_is_convention, found)):
                outcome = Undecided(Doubt.BOUND)

        if isinstance(outcome, Agreed):
            resolutions[slot.name], scales[slot.name] = outcome.caught / outcome.scale, outcome.scale
        elif isinstance(outcome, Undecided):
            doubts.append(_doubt(slot, outcome))
        else:
            faults.append(_fault(slot, outcome, diffuse=locate and not found))
            if not locate:
                break
            wrong += found
            if shape := pattern(outcome, found, rng):
                shapes.append(f"for {label(slot.name)}, {shape}" if len(slots) > 1 else shape)

    if faults:
        wrong.sort(key=lambda m: -abs(m.analytic - m.numeric) if math.isfinite(m.analytic) else -math.inf)
        reason, shape = "; ".join(faults), "; ".join(shapes) or None
        return Report(Verdict.FAIL, math.inf, resolutions, scales, tuple(wrong), reason, shape, subject.calls)
    if doubts:
        reason = "; ".join(doubts)
        return Report(Verdict.INCONCLUSIVE, math.inf, resolutions, scales, reason=reason, calls=subject.calls)
    resolution = max(resolutions.values(), default=0.0)
    reason = _agreement(slots, resolutions, scales)
    return Report(Verdict.PASS, resolution, resolutions, scales, reason=reason, calls=subject.calls)


def _is_convention(mismatch: Mismatch) -> bool:
    """Whether a value is what relu, abs or clip would give on a bound: none of the inward slope, or half."""
    return mismatch.analytic == 0 or abs(2 * mismatch.analytic - mismatch.numeric) <= mismatch.error


def _agreement(slots: list[Slot], resolutions: dict[Name, float], scales: dict[Name, float]) -> str:
    if not slots:
        return "the inputs are empty, so no element can be wrong"
    worst = max(slots, key=lambda slot: resolutions[slot.name])
    share, scale = resolutions[worst.name], scales[worst.name]
    if scale == worst.norm:
        return f"an error of {share:.1g} of the gradient's norm would have been caught"
    return (
        f"the gradient of {label(worst.name)} is zero to within rounding,"
        f" and an error of size {share * scale:.1g} would have been caught"
    )


def _doubt(slot: Slot, outcome: Undecided) -> str:
    text = f"in {label(slot.name)}, the function {outcome.doubt.value}"
    if outcome.doubt is Doubt.NOT_FINITE and slot.subject.raised:
        text += f" (it raised {slot.subject.raised})"
    if outcome.doubt is Doubt.NOISY and slot.subject.jitter:
        text += f" (it is not repeatable: two calls differ by {slot.subject.jitter:.2g})"
    if math.isfinite(outcome.caught) and slot.norm:
        text += f"; an error of {outcome.caught / slot.norm:.1g} times the gradient's norm could go unseen"
    return text


def _fault(slot: Slot, proof: Refuted, *, diffuse: bool) -> str:
    where = "from one side, at a bound" if proof.family.one_sided else "here"
    if not slot.finite:
        count = int(np.count_nonzero(~np.isfinite(slot.claim)))
        return (
            f"the gradient of {label(slot.name)} is NaN or infinite in {count} of {slot.x.size} elements,"
            f" but the function is finite and smooth {where}"
        )
    text = f"the gradient of {label(slot.name)} is wrong, and the function is smooth {where}"
    if diffuse:
        length = float(np.abs(proof.direction).max())
        claimed = float(slot.g @ proof.direction) / length
        text += (
            f": along a random direction it gives a slope of {claimed:.6g}, which is off by"
            f" {abs(proof.slope.residual) / length:.2g} +/- {proof.slope.error / length:.1g},"
            " too thinly spread to prove on any one element"
        )
    return text
