"""NaN or infinity in a gradient is a finding wherever the slope is finite and in the dtype's range."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fuzzgrad.judge.contracts import ASIDE
from fuzzgrad.judge.outcome import Outcome, doubted, failure
from fuzzgrad.judge.point import Point
from fuzzgrad.oracle import Doubted, Witness
from fuzzgrad.program.dtypes import largest

if TYPE_CHECKING:
    from fuzzgrad.judge.trial import Trial

# A slope within this factor of the dtype's largest number may have overflowed on the way.
HEADROOM = 16
# Equal cotangents are moved apart by up to this share of themselves.
_UNEQUAL = 0.5


def judge(trial: Trial, broken: Sequence[int], others: Sequence[Outcome]) -> list[Outcome]:
    """An outcome for each of the `broken` inputs. `others` are those of the inputs whose gradients are finite."""
    if trial.known_smooth:
        return [failure("non-finite", "", trial.point.names[k]) for k in broken]
    answers = {k: _answer(trial, k) for k in broken}
    singular = [trial.point.names.index(each.input) for each in others if each.input and not each.passed]
    singular += [k for k, answer in answers.items() if isinstance(answer, Doubted)]
    return [_outcome(trial, k, answer, singular) for k, answer in answers.items()]


def _answer(trial: Trial, k: int) -> Witness | Doubted:
    """Where the function's own dtype shows too little, float64 can stand in if it gives the NaN too."""
    answer = _examine(trial, trial.point, k)
    noisy = isinstance(answer, Doubted) and answer.name == "noisy"
    if noisy and (wide := trial.in_float64) and not np.isfinite(wide.gradients[k]).all():
        return _examine(trial, wide, k)
    return answer


def _examine(trial: Trial, point: Point, k: int) -> Witness | Doubted:
    ((_, answer),) = point.examine(trial.claims, [0.0] * len(trial.claims), [k], trial.rng)
    assert isinstance(answer, Witness | Doubted)
    return answer


def _outcome(trial: Trial, k: int, answer: Witness | Doubted, singular: Sequence[int]) -> Outcome:
    name = trial.point.names[k]
    if isinstance(answer, Doubted):
        return doubted(answer.name, answer.reason, name)
    slope = answer.typical_slopes()[1] / float(np.abs(answer.direction).max())
    if slope > largest(trial.case.arrays[trial.case.live[k]].dtype) / HEADROOM:
        return doubted("overflow", f"the gradient of {name} is near the end of its dtype's range", name)
    regular = trial.reference is not None and trial.reference.regular
    if trial.point.may_overflow(name) and (regular or not _persists(trial, k, singular, tame=True)):
        return doubted("overflow", f"a partial result may have overflowed in the gradient of {name}", name)
    # sqrt(a * b) at b = 0 is flat in a and singular in b, and 0 * inf then reaches both.
    if singular and not regular and not _persists(trial, k, singular, tame=trial.point.may_overflow(name)):
        return doubted(
            "singular point", f"the gradient of {name} is not finite at a singular point of another input", name
        )
    if not regular and isinstance(doubt := _with_unequal_cotangents(trial, k), Doubted):
        return doubted(doubt.name, doubt.reason, name)
    return trial.mismatch(failure("non-finite", answer.reason(located=False), name), lambda: (answer.mismatches, None))


def _with_unequal_cotangents(trial: Trial, k: int) -> Witness | Doubted | None:
    """Equal cotangents cancel the jumps of the outputs v and -v, and their sum then looks smooth."""
    weights = np.abs(trial.point.weights[trial.point.weights != 0])
    if trial.reference or np.unique(weights).size == weights.size:
        return None
    other = trial.at(replace(trial.case.perturbed(_UNEQUAL, trial.rng), arrays=trial.case.arrays))
    return None if np.isfinite(other.claims[k]).all() else _answer(other, k)


def _persists(trial: Trial, k: int, singular: Sequence[int], *, tame: bool) -> bool:
    """Whether the NaN is still there once the `singular` inputs have moved aside and, if `tame`, no value is large."""
    case = trial.case
    moved = replace(case, live=tuple(case.live[j] for j in singular)).nearby(ASIDE, trial.rng)
    moved = replace(moved, live=case.live)
    try:
        other = trial.at(moved.tamed(trial.rng) if tame else moved)
        return not np.isfinite(other.claims[k]).all() and not other.own.may_overflow(other.own.names[k])
    except Exception:  # The function takes no such values.
        return False
