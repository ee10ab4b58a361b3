"""A confirmed mismatch is reported, unless it is measured to be rounding. This decides: `imprecise`, or a failure."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fuzzgrad.arrays.values import finite_part, norm, rms
from fuzzgrad.judge import solver
from fuzzgrad.judge.contracts import real_gradients
from fuzzgrad.judge.outcome import IMPRECISE, Outcome, doubted, failure
from fuzzgrad.judge.point import Point, Reference, op_error
from fuzzgrad.observe.case import TAME, Case
from fuzzgrad.oracle import Agreed, Mismatch, Witness
from fuzzgrad.program.dtypes import EPS, is_inexact

if TYPE_CHECKING:
    from fuzzgrad.judge.trial import Trial

# An error beyond this share of a gradient's terms, and beyond this many roundings, is wrong whatever its cause. A sum
# that is kept in bfloat16 stops growing at 256, and float64 would cure that too.
_LARGE, _LARGE_ROUNDINGS = 0.05, 12
# A rule that subtracts terms, as 1 - tanh(x)**2 does, may be off by this many of their roundings.
_CANCELLED_ROUNDINGS = 4
# The share of a first derivative that is rounding in float64, with the 1e-13 that some rules add before a logarithm.
_LAST_DIGITS = 1e-11
# Points nearby at which rounding gets a chance to show its other sign, and how many suffice if the error never moves.
_NEARBY, _STEADY = 16, 4
# A claim within this factor of the slope has its size.
_FOLLOWS = 4
# The number of wrong elements that are listed.
_MOST_LISTED = 20
# Rounding error in float64 is far under this share of that in float32.
_VANISHED = 1e-6
# How much a function magnifies rounding is measured at so many points, each within so many roundings of the case.
# A few may all round alike by chance, so a failure takes the larger number.
_ROUNDED_ANEW, _ROUNDINGS_MOVED = (6, 24), 2
# The usual range of six samples, in standard deviations.
_RANGE = 2.5
# The first move to a point nearby, in roundings. It grows until the gradient changes by this many times the error, or
# it would round the same way; but by no more than this share of itself, or the error of a wrong rule would change too.
_FIRST_MOVE, _MOVE_ERRORS, _MOVE_SHARE = 8, 4, 0.1
# One random sample of an error may differ from its usual size by up to this factor.
_UNLUCKY = 30
# An error nearby has the other sign if it is beyond these shares of the usual error and of its own error bar, and has
# swung by the third share. It is steady if it has moved by less than the fourth.
_OPPOSITE, _OPPOSITE_BAR, _SWING, _UNMOVED = 1 / 8, 1 / 3, 0.8, 1 / 4
# Where the true slope has moved by more than this share of itself, a wrong factor's error may have turned with it.
_STILL_NEAR = 0.35
# A check of an approximate forward pass clears an error only if its resolution is within this many times that error.
_SHARP_ENOUGH = 4


@dataclass(frozen=True)
class Discrepancy:
    """Along `direction`, the true slope exceeds the claimed one by `residual`.

    `sizes()` gives the usual size of the residual and of the true slope along such directions. `at(trial)` gives the
    residual in another trial, with its error bar. `located()` gives the wrong elements and their pattern.
    `clearest()` gives the same error along a direction that shows more of it, where this one was drawn at random.
    """

    point: Point
    direction: np.ndarray
    residual: float
    sizes: Callable[[], tuple[float, float]]
    at: Callable[[Trial], tuple[float, float]]
    located: Callable[[], tuple[Sequence[Mismatch], str | None]]
    clearest: Callable[[], Discrepancy] | None = None

    @staticmethod
    def of(witness: Witness, k: int, point: Point) -> Discrepancy:
        """From differences of `point`."""

        def at(trial: Trial) -> tuple[float, float]:
            there = _counterpart(point, trial)
            return witness.at(there, there.inputs, there.weights, trial.claims[k])

        located = lambda: (witness.mismatches, witness.pattern)  # noqa: E731
        clearest = lambda: Discrepancy.of(witness.clearest(), k, point)  # noqa: E731
        return Discrepancy(point, witness.direction, witness.residual, witness.typical_slopes, at, located, clearest)

    @staticmethod
    def between(reference: Reference, k: int, gap: np.ndarray, claim: np.ndarray, allowed: np.ndarray) -> Discrepancy:
        """From the `gap` to a reference's own gradient, in the element that is furthest beyond what is `allowed`."""
        excess = np.abs(gap) / allowed
        wrong = [np.unravel_index(j, gap.shape) for j in np.argsort(-excess, axis=None)[:_MOST_LISTED]]
        found = [
            Mismatch(
                reference.names[k], tuple(map(int, j)), float(claim[j]), float((claim + gap)[j]), float(allowed[j])
            )
            for j in wrong
            if excess[j] > 1
        ]
        direction = np.zeros(gap.shape)
        direction[wrong[0]] = 1.0
        direction = (reference.projection(k) or np.asarray)(direction)
        residual = float(gap[wrong[0]])

        def at(trial: Trial) -> tuple[float, float]:
            there = _counterpart(reference, trial)
            assert isinstance(there, Reference) and there.gradients is not None
            return float(np.sum((there.gradients[k] - trial.claims[k]) * direction)), 0.0

        sizes = abs(residual), abs(found[0].numeric)
        return Discrepancy(reference, direction, residual, lambda: sizes, at, lambda: (found, None))


def _counterpart(point: Point, trial: Trial) -> Point:
    """What `point` is in another trial."""
    there = (trial.reference or trial.in_float64) if isinstance(point, Reference) else trial.own
    assert there is not None
    return there


def floor_of(trial: Trial, eps: float) -> float:
    """A constant of five digits is as good as exact in float32, so a dtype has a floor too: about half its digits."""
    return max(trial.floor, math.sqrt(eps) / 4)


def classify(trial: Trial, k: int, found: Discrepancy, element_sizes: object = None) -> Outcome:
    """`element_sizes` is given where the root mean square of the whole gradient is not their measure."""
    name, claim = found.point.names[k], trial.claims[k]
    if trial.detect_only:
        claimed = float(np.sum(claim * found.direction))
        scale = max(abs(claimed + found.residual), norm(claim * found.direction), abs(found.residual))
        return _failure(trial, k, found, "wrong-gradient", abs(found.residual) / scale)
    sizes, eps, kind = _measure(trial, k, found, element_sizes), found.point.eps(k), "wrong-gradient"
    if _is_magnified_rounding(trial, k, found, sizes):
        return doubted("magnified rounding", f"rounding alone moves the gradient of {name} as far as it is off", name)
    cause = _small_cause(trial, k, found, sizes)
    if cause is None and _is_lost_by_first_derivative(trial, k, found, sizes.error):
        cause = "its error is within the rounding of the first derivative"
    # An error of this share would be imprecise at other inputs too.
    known_error = trial.floor if sizes.error <= trial.floor * sizes.true else 0.0
    may_solve = (
        found.point.graph is None and (cause is None or known_error) and sizes.error <= solver.MOST * sizes.usual
    )
    if may_solve and sizes.error <= (tolerance := solver.tolerance(trial.subject, trial.case)) * sizes.usual:
        cause, known_error = (
            cause or "its backward pass is a solver that stops at a tolerance",
            max(known_error, tolerance),
        )
    if cause is None and _varies(trial, k, found, sizes):
        kind = "nondeterministic"
    elif cause is None and sizes.error <= max(_LARGE * sizes.terms, _LARGE_ROUNDINGS * eps * sizes.terms, sizes.hidden):
        if _scatters(trial, k, found, sizes.error, sizes.true):
            cause = "its error changes sign between nearby points, as rounding does"
        elif _fits_own_forward(trial, k, found, sizes.error):
            cause = "it is the slope of a forward pass that is itself an approximation"
    share = sizes.error / max(sizes.true, sizes.claimed, sizes.error)
    if cause is None:
        return _failure(trial, k, found, kind, share)
    digits = round(-math.log10(share))
    reason = (
        f"the gradient of {name} is imprecise: it keeps {digits or 'no'} digit{'s' * (digits > 1)} here, and {cause}"
    )
    outcome = Outcome("pass", reason, IMPRECISE, input=name, resolution=share, scale=norm(claim) or 1.0)
    return trial.mismatch(replace(outcome, loss=sizes.error / sizes.terms, known_error=known_error), found.located)


def _failure(trial: Trial, k: int, found: Discrepancy, kind: str, loss: float) -> Outcome:
    outcome = failure(kind, _reason(trial, k, kind), found.point.names[k])
    return trial.mismatch(replace(outcome, loss=loss), found.located)


class _Sizes(NamedTuple):
    """Each is a typical slope along the direction of a discrepancy."""

    error: float
    true: float
    claimed: float
    # What the gradient is at ordinary points, if that is more than here.
    usual: float
    # The terms that add up to the gradient, if they are larger still.
    terms: float
    # The rounding of terms that may be hidden inside a rule.
    hidden: float


def _measure(trial: Trial, k: int, found: Discrepancy, element_sizes: object) -> _Sizes:
    point, claim, direction = found.point, trial.claims[k], found.direction
    if element_sizes is None:
        element_sizes = point.element_sizes(k, claim, trial.usual_size(k))
    (error, true), claimed = found.sizes(), norm(claim * direction)
    usual = max(true, claimed, norm(element_sizes * direction))
    hidden = _CANCELLED_ROUNDINGS * point.eps(k) * norm(_hidden_terms(point, k) * direction)
    return _Sizes(error, true, claimed, usual, max(usual, norm(point.terms(k) * direction)), hidden)


def _hidden_terms(point: Point, k: int) -> np.ndarray:
    """Terms that no measurement of the function shows, because they cancel inside a rule.

    The rules of sinc and layer_norm subtract terms as large as the result over the input, or over the input's spread.
    That of logcumsumexp adds the input to a logarithm, and takes it off again.
    """
    x, results = finite_part(point.inputs[k]), np.abs(point.weights * point.value)
    spread = x.std(-1, keepdims=True) if x.ndim else 0.0
    divisors = np.minimum(np.abs(x), np.where(spread > 0, spread, np.inf))
    results = results.reshape(x.shape) if results.size == x.size else np.full(x.shape, rms(results))
    return results / np.where(divisors > 0, divisors, np.inf) + np.abs(x) * rms(point.weights) / 2


def _reason(trial: Trial, k: int, kind: str) -> str:
    name = trial.point.names[k]
    if kind == "nondeterministic":
        return f"the gradient of {name} is wrong, and two calls of the backward pass give different ones"
    if trial.observation.gradients[k] is None:
        return f"no gradient reaches {name}, though the result depends on it"
    return f"the gradient of {name} is wrong"


def _small_cause(trial: Trial, k: int, found: Discrepancy, sizes: _Sizes) -> str | None:
    """Why the error is too small to be a failure, if it is."""
    eps, error = found.point.eps(k), sizes.error
    if error <= (floor := floor_of(trial, eps)) * max(sizes.true, sizes.claimed):
        return f"its error is under the floor, {floor:.1g} of its norm"
    if error > max(floor * sizes.terms, sizes.hidden):
        return None
    if (wide := _claim_in_float64(trial, k, found)) is not None:
        if _cures(wide, trial.claims[k], found):
            return "it is right in float64"
        # An error that stays in float64 is held to what float64 allows.
        eps = EPS["float64"]
    elif eps > EPS["float32"] and _is_cured_by_float32(trial, k, found):
        return "it is right in float32"
    if error <= _CANCELLED_ROUNDINGS * op_error(eps) * sizes.terms:
        return "its error is the rounding of larger terms that cancel"
    # A claim that follows the slope into a tail, but with another sign or factor, is no approximation of it.
    follows = error > _LARGE * sizes.true and sizes.true / _FOLLOWS < sizes.claimed < _FOLLOWS * sizes.true
    if error <= floor_of(trial, eps) * sizes.usual and not follows:
        return "its error is under the floor, beside the gradient's usual size"
    return None


def _is_lost_by_first_derivative(trial: Trial, k: int, found: Discrepancy, error: float) -> bool:
    """Where a softmax rounds to 1, its gradient has lost a term, whose slope the second derivative still has.

    Such a term is a rounding of products of large inputs. A wrong rule is mostly wrong at small inputs too. At any
    inputs, a second derivative of zero may keep the last digits of the first.
    """
    if not trial.subject.is_derivative:
        return False
    largest, first = _largest(trial.case), norm(found.point.weights * found.point.value)
    if error * max(largest, 1.0) <= _LAST_DIGITS * first * rms(found.direction):
        return True
    terms = norm(found.point.weights) * norm(found.direction) * largest * largest
    if largest <= TAME or error > _CANCELLED_ROUNDINGS * op_error(found.point.eps(k)) * terms:
        return False
    try:
        tame = trial.case.tamed(trial.rng)
        return _largest(tame) <= TAME and not trial.at(tame).outcome(found.point.names[k]).failed
    except Exception:  # The function takes no such values.
        return False


def _largest(case: Case) -> float:
    return max(float(np.abs(finite_part(x)).max(initial=0.0)) for x in case.arrays if is_inexact(x.dtype))


def _varies(trial: Trial, k: int, found: Discrepancy, sizes: _Sizes) -> bool:
    """Whether a second backward pass gives another gradient, beyond what a new order of additions does."""
    change = (trial.repeated_claims[k] - trial.claims[k]) * found.direction
    return not np.isfinite(change).all() or norm(change) > _LARGE_ROUNDINGS * found.point.eps(k) * sizes.terms


def _claim_in_float64(trial: Trial, k: int, found: Discrepancy) -> np.ndarray | None:
    """None if the subject has no more precision to offer."""
    if found.point.eps(k) == EPS["float64"] or not (wide := trial.subject.in_float64()):
        return None
    try:
        case = trial.case.in_float64()
        return real_gradients(wide, case, wide.observe(case).gradients)[k]
    except Exception:
        return None


def _is_cured_by_float32(trial: Trial, k: int, found: Discrepancy) -> bool:
    with contextlib.suppress(Exception):
        if wide := trial.subject.in_float32():
            case = trial.case.in_float32()
            return _cures(real_gradients(wide, case, wide.observe(case).gradients)[k], trial.claims[k], found)
    return False


def _cures(wide: np.ndarray, claim: np.ndarray, found: Discrepancy) -> bool:
    return bool(abs(found.residual - np.sum((wide - claim) * found.direction)) < abs(found.residual) / 2)


def _is_magnified_rounding(trial: Trial, k: int, found: Discrepancy, sizes: _Sizes) -> bool:
    """Whether the error is no more than the function makes of a few roundings, where no share of a gradient is small.

    That is so of a gradient of zero, such as a bias has before a batch norm, and at `extreme` inputs, which leave the
    attention of a float32 transformer no digit. Float64 must cure the error, and shows how much is magnified. With no
    more precision to be had, only the cotangents move: other inputs could leave the very point where a rule is wrong.
    """
    claim, direction, eps = trial.claims[k], found.direction, found.point.eps(k)
    if not trial.extreme and sizes.true > sizes.claimed:
        return False
    wide = _claim_in_float64(trial, k, found)
    if wide is None:
        # Garbage also dwarfs the slope, and changes with each rounding. What rounding leaves of a zero is small.
        size = max(norm(found.point.weights * found.point.value), rms(found.point.weights)) * rms(direction)
        is_zero = _FOLLOWS * sizes.true < sizes.claimed < size
    else:
        is_zero = norm(wide * direction) <= _VANISHED * sizes.claimed
    if not (trial.extreme or is_zero) or (wide is not None and not _cures(wide, claim, found)):
        return False
    if wide is None and _varies(trial, k, found, sizes):
        return False
    case, fine = (trial.case, eps) if wide is None else (trial.case.in_float64(), EPS["float64"])
    subject = trial.subject if wide is None else trial.subject.in_float64() or trial.subject

    def rounded_anew() -> np.ndarray:
        # Cotangents that move by only a few roundings often round alike. A common factor changes only the roundings.
        factor = 1 + math.sqrt(eps) / 4 * trial.rng.random() if wide is None else 1.0
        moved = case.perturbed(_ROUNDINGS_MOVED * fine, trial.rng, factor)
        moved = replace(moved, arrays=case.arrays) if wide is None else moved
        return real_gradients(subject, moved, subject.observe(moved).gradients)[k] * direction / factor

    with contextlib.suppress(Exception):
        samples: list[np.ndarray] = []
        for count in _ROUNDED_ANEW:
            samples += [rounded_anew() for _ in range(len(samples), count)]
            noise = _RANGE * norm(np.std(samples, axis=0, ddof=1))
            if sizes.error <= _CANCELLED_ROUNDINGS * noise * eps / fine < math.inf:
                return True
    return False


def _scatters(trial: Trial, k: int, found: Discrepancy, error: float, true: float) -> bool:
    """Whether the error is coarse rounding, as of a tensor that is saved in half precision.

    At points nearby, a wrong rule keeps its error, and one that is wrong at a special value loses it. Only rounding
    gives an error of the other sign.
    """

    def nearby(share: float, factor: float = 1.0) -> Trial:
        return trial.at(trial.case.perturbed(share, trial.rng, factor))

    # A direction that lies almost across the error would show it as steady, whatever it does.
    if found.clearest and abs(found.residual) < _SWING * error / 2:
        found = found.clearest()
    share, steady = _FIRST_MOVE * found.point.eps(k), 0
    enough = min(_MOVE_ERRORS * error, _MOVE_SHARE * norm(trial.claims[k] * found.direction))
    with contextlib.suppress(Exception):  # That left the function's domain.
        while (
            share < _LARGE and (change := norm((nearby(share).claims[k] - trial.claims[k]) * found.direction)) <= enough
        ):
            # The change grows with the move, but one random move may show only a small part of it.
            share *= max(3, enough / change / _UNLUCKY if change else 0)
    for tried in range(1, _NEARBY + 1):
        with contextlib.suppress(Exception):
            # Any rule is linear in the cotangents, so a common factor changes nothing but the roundings.
            factor = trial.rng.uniform(1, 2)
            there = nearby(min(share, _LARGE), factor)
            residual, bar = (value / factor for value in found.at(there))
            claim_moved = np.sum((there.claims[k] / factor - trial.claims[k]) * found.direction)
            if abs(claim_moved + residual - found.residual) > max(_STILL_NEAR * true, _OPPOSITE * error, bar):
                continue
            opposite = residual * math.copysign(1, found.residual) < -max(_OPPOSITE * error, _OPPOSITE_BAR * bar)
            # A far larger error is that of a rule which is not linear after all, such as one that clips.
            if opposite and _SWING * error < abs(residual - found.residual) < _UNLUCKY * error:
                # Twice the cotangents round alike, so a factor near 1 cannot hide a clip that barely bites.
                doubled = nearby(0.0, 2.0).claims[k] / 2 - trial.claims[k]
                return norm(doubled * found.direction) < _UNLUCKY * error
            steady += abs(residual - found.residual) < _UNMOVED * error
        if steady == tried == _STEADY:
            break
    return False


def _fits_own_forward(trial: Trial, k: int, found: Discrepancy, error: float) -> bool:
    """Whether differences of the subject's own values agree with its gradient, sharply enough to see the error."""
    if not isinstance(found.point, Reference) or not found.point.regular:
        return False
    claims = [finite_part(g) for g in trial.claims]
    try:
        ((_, answer),) = trial.own.examine(claims, [0.0] * len(claims), [k], trial.rng)
    except Exception:  # With no forward pass to difference, the reference stands.
        return False
    longest = float(np.abs(found.direction).max())
    return isinstance(answer, Agreed) and answer.caught * longest < _SHARP_ENOUGH * error
