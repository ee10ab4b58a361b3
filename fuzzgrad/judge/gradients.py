"""The outcome for each input: screen its gradient, confirm a mismatch, and hand that on to be classified."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fuzzgrad.arrays.values import finite_part, norm, rms
from fuzzgrad.judge import elements, non_finite
from fuzzgrad.judge.classify import Discrepancy, classify, floor_of
from fuzzgrad.judge.outcome import IMPRECISE, Outcome, doubted, passed
from fuzzgrad.judge.point import Point, Proven, Reference
from fuzzgrad.oracle import Agreed, Answer, Doubted, Witness, goal

if TYPE_CHECKING:
    from fuzzgrad.judge.trial import Trial

# Coarser than this, a pass in the function's own dtype is worth a second look in float64.
_SHARP = 0.01
# With this many inputs, as a module has, float64 is asked first.
_MANY_INPUTS = 4
# The oracle allows six deviations of the sum of the errors that it is given.
_DEVIATIONS = 6
# A residual of this many error bars needs no second look with better ones.
_PLAIN = 30
# The name of the doubt that the function has another gradient in float64.
_DIFFERS = "float64 differs"


def judge(trial: Trial, wanted: Sequence[int], forward: Outcome) -> list[Outcome]:
    """An outcome for each input in `wanted`, up to the first wrong gradient. `forward` is that of the outputs."""
    point, found = trial.point, []
    if not forward.passed:
        found = [replace(forward, input=point.names[k]) for k in wanted if point.may_overflow(point.names[k])]
        wanted = [k for k in wanted if not point.may_overflow(point.names[k])]
    finite = [k for k in wanted if math.isfinite(trial.claims[k].sum())]
    if trial.reference is None:
        outcomes = _by_own_values(trial, finite)
    elif trial.reference.gradients is None:
        outcomes = _by_reference_values(trial, point, finite)
    else:
        outcomes = (_by_exact_gradient(trial, trial.reference, k) for k in finite)
    for outcome in outcomes:
        found.append(outcome)
        if outcome.failed:
            return found
    return found + non_finite.judge(trial, [k for k in wanted if k not in finite], found)


def _by_reference_values(trial: Trial, point: Point, wanted: Sequence[int]) -> Iterator[Outcome]:
    """Differences of the reference, for the inputs whose gradient is not one that has passed there already."""
    known = {k for k in wanted if k in point.proven and point.proven[k].vouches_for(trial.claims[k])}
    fresh = _by_differences(trial, point, [k for k in wanted if k not in known])
    for k in wanted:
        outcome = point.proven[k].outcome if k in known else next(fresh)
        if outcome.passed and not (outcome.kind or trial.detect_only):
            point.proven.setdefault(k, Proven(trial.claims[k], outcome))
        yield outcome


def _by_own_values(trial: Trial, wanted: Sequence[int]) -> Iterator[Outcome]:
    """Differences in the function's own dtype, and in float64 where those decide little or would take long."""
    # In float64 all inputs pass in the calls of one. Another dtype may have to be compiled, which takes longer still.
    many = len(trial.claims) >= _MANY_INPUTS and not trial.subject.compiles
    done, sharp = 0, goal(trial.own.eps(0)) if many else _SHARP
    if not (many and (len(wanted) > 1 or trial.has_tried_float64) and trial.in_float64):
        for k, own in zip(wanted, _by_differences(trial, trial.own, wanted), strict=False):
            done += 1
            yield (best := own if _coarseness(own) <= sharp else _better(own, _in_float64(trial, k)))
            # Differences that do not converge take ten times the calls, and the other inputs are likely the same.
            if best is not own:
                break
    for k in wanted[done:]:
        wide = _in_float64(trial, k)
        yield wide if _coarseness(wide) <= sharp else _better(next(_by_differences(trial, trial.own, [k])), wide)


def _in_float64(trial: Trial, k: int) -> Outcome:
    return _by_exact_gradient(trial, wide, k) if (wide := trial.in_float64) else doubted("", "")


def _coarseness(outcome: Outcome) -> float:
    return 0.0 if outcome.kind else outcome.resolution


def _better(own: Outcome, wide: Outcome) -> Outcome:
    """A gap to float64 that the function's own dtype is too coarse to show is no proof, but it is not kept quiet."""
    if own.passed and not own.kind and wide.doubt == _DIFFERS and wide.loss:
        reason = f"the gradient of {own.input} is off by {wide.loss:.1g} of its size from that in float64"
        return replace(own, kind=IMPRECISE, loss=wide.loss, reason=f"{reason}; reference= can decide")
    return min(own, wide, key=_coarseness)


def _by_differences(trial: Trial, point: Point, wanted: Sequence[int]) -> Iterator[Outcome]:
    claims = [g if k in wanted else finite_part(g) for k, g in enumerate(trial.claims)]
    errors = [point.gradient_error(k, g) if k in wanted else 0.0 for k, g in enumerate(claims)]
    if trial.known_error:
        errors = [error + trial.known_error * rms(g) / _DEVIATIONS for error, g in zip(errors, claims, strict=True)]
    unknown = [k for k in wanted if not np.isfinite(errors[k]).all()]
    errors = [0.0 if k in unknown else error for k, error in enumerate(errors)]
    answers = iter(
        point.examine(claims, errors, [k for k in wanted if k not in unknown], trial.rng, trial.known_smooth)
    )
    for k in wanted:
        answer = None if k in unknown else next(answers)[1]
        if isinstance(answer, Witness) and (careful := point.careful_error(k, claims[k])) is not None:
            if not math.isfinite(bar := norm(careful * answer.direction) + np.sum(0 * careful)):
                answer = None
            elif abs(answer.residual) < _PLAIN * bar:
                wider = [careful if j == k else 0.0 for j in range(len(claims))]
                ((_, answer),) = point.examine(claims, wider, [k], trial.rng, trial.known_smooth)
        yield _conclude(trial, point, k, answer)


def _conclude(trial: Trial, point: Point, k: int, answer: Answer | None) -> Outcome:
    name, claim = point.names[k], trial.claims[k]
    if answer is None:
        return doubted("rounding", f"rounding alone can take {name} out of range, or out of an op's domain", name)
    if isinstance(answer, Doubted):
        return doubted(answer.name, answer.reason, name)
    if isinstance(answer, Agreed):
        outcome = passed(name, answer.caught, answer.scale)
    elif point.clears(k, claim, answer):
        return doubted("too steep", f"in {name}, the function varies too fast for ordinary steps to follow", name)
    elif (
        trial.reference is None
        and point is trial.own
        and not trial.detect_only
        and (wide := _cleared_in_float64(trial, k, answer))
    ):
        return wide
    else:
        outcome = classify(trial, k, Discrepancy.of(answer, k, point))
    return outcome if outcome.failed else elements.hidden_failure(trial, point, k) or outcome


def _cleared_in_float64(trial: Trial, k: int, witness: Witness) -> Outcome | None:
    """Where float64 gives the same gradient, its differences have the last word.

    A step in float32 may cross many small kinks, such as a network's ReLUs, and they add up to a bias.
    """
    if (wide := trial.in_float64) is None:
        return None
    gap = float(np.sum((wide.gradients[k] - trial.claims[k]) * witness.direction))
    return _by_exact_gradient(trial, wide, k) if abs(gap) < abs(witness.residual) / 2 else None


def _by_exact_gradient(trial: Trial, reference: Reference, k: int) -> Outcome:
    """Differences prove the reference's own gradient, and the claim is then compared with it element by element.

    That is far sharper than differences of a function that rounds to 8 bits.
    """
    assert reference.gradients is not None
    name, claim, exact = reference.names[k], trial.claims[k], reference.gradients[k]
    floor = max(floor_of(trial, reference.eps(k)), trial.known_error)
    if not np.isfinite(exact).all():
        return doubted(_DIFFERS, f"the gradient of {name} is not finite in float64", name)
    answer = reference.own_gradient_answer(k, floor / _DEVIATIONS, trial.rng, trial.known_smooth)
    if isinstance(answer, Doubted):
        return doubted(answer.name, answer.reason, name)
    if isinstance(answer, Witness):
        # The reference's gradient is wrong, but it is the subject's that is on trial.
        (outcome,) = _by_differences(trial, reference, [k])
        return outcome if outcome.kind else doubted(_DIFFERS, f"the gradient of {name} is wrong in float64 only", name)

    gap = (reference.projection(k) or np.asarray)(exact - claim)
    # The scale is the norm of the gradient, unless that is zero, as it is for a bias before a batch norm.
    slack = floor * answer.scale / math.sqrt(exact.size) + 2 * reference.eps(k) * trial.usual_size(k)
    for measure in (reference.gradient_error, reference.careful_error):
        tolerance = measure(k, claim) + slack
        if (np.abs(gap) <= tolerance).all():
            return passed(name, max(answer.caught, 2 * norm(tolerance)), answer.scale)
    outcome = classify(trial, k, Discrepancy.between(reference, k, gap, claim, tolerance))
    if outcome.failed and reference is not trial.reference and not trial.detect_only:
        # The function may treat each dtype in its own way, so a gap between the two proves nothing.
        doubt = doubted(_DIFFERS, f"the gradient of {name} is another in float64; reference= can decide", name)
        return replace(doubt, loss=outcome.loss)
    return outcome
