"""Put one case of a user's function on trial, in each mode that was asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fuzzgrad.arrays.values import norm, rms
from fuzzgrad.errors import Unsupported, brief
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.subject import ForwardMode
from fuzzgrad.judge.function_reference import FunctionReference
from fuzzgrad.judge.outcome import Outcome, doubted, failure
from fuzzgrad.judge.point import Point
from fuzzgrad.judge.trial import Trial
from fuzzgrad.observe.case import Case, random_cotangents
from fuzzgrad.observe.subject import Refused, Subject
from fuzzgrad.program.dtypes import epsilon, widen

REVERSE, FORWARD, SECOND = "reverse mode", "forward mode", "second order"
# Two calls of a function may add its terms in another order, which changes at most this share of its result.
_REORDERED = 1e-5


@dataclass
class Judged:
    """The outcome for each input in each mode, with its trial if it had one, up to the first `failure`."""

    inputs: list[tuple[Outcome, Trial | None]] = field(default_factory=list)
    failure: Outcome | None = None
    cause: BaseException | None = None
    unchecked: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.failure and bool(self.inputs) and all(outcome.passed for outcome, _ in self.inputs)


class FunctionChecker:
    """It remembers how large each gradient was when it first passed, which is mostly at the user's example."""

    def __init__(self, call: UserCall, modes: Sequence[str], floor: float) -> None:
        self.call, self.modes, self.floor = call, tuple(modes), floor
        self._usual: dict[tuple[str, ...], dict[str, float]] = {}

    def __call__(self, case: Case, *, locate: bool = True, like: Outcome | None = None) -> Judged:
        """Raises `Refused` if the forward pass does. With `like`, looks only for a failure of the same sort."""
        judged, wanted = Judged(), self.modes if like is None else (like.mode,)
        only = like.input if like and like.kind == "wrong-gradient" else None
        outputs = self.call.subject.evaluate(case)
        if doubt := self._obstacle(case, outputs):
            judged.inputs = [(replace(doubt, input=case.names[i], mode=wanted[0]), None) for i in case.live]
            return judged
        for mode in wanted:
            try:
                for subject, reference, variant in self._variants(mode, _fitted(case, outputs)):
                    if not judged.failure:
                        self._try(judged, mode, subject, reference, variant, locate, only)
            except (Unsupported, Refused) as error:
                # Few backward passes are written to be recorded, and frameworks refuse the rest with these two.
                if isinstance(error, Unsupported) or isinstance(error.__cause__, RuntimeError | TypeError | None):
                    judged.unchecked[mode] = str(error)
                else:
                    judged.failure, judged.cause = failure("backward-error", str(error)), error.__cause__
            if judged.failure:
                judged.failure = replace(judged.failure, mode=mode)
                break
        return judged

    def _obstacle(self, case: Case, outputs: dict[str, np.ndarray]) -> Outcome | None:
        if any(np.isnan(y).any() for y in outputs.values()):
            return doubted("not finite", "the function's result is NaN here")
        again = self.call.subject.evaluate(case)
        if again.keys() != outputs.keys() or any(_differ(y, again[name]) for name, y in outputs.items()):
            reason = "the function's results do not repeat, although the random generators in reach were replayed"
            return doubted("not repeatable", reason)
        return None

    def _variants(self, mode: str, case: Case) -> Iterator[tuple[Subject, Subject | None, Case]]:
        """Forward mode and second order are reverse mode of another subject, so one judge serves them all."""
        subject, reference = self.call.subject, self.call.reference
        if mode == REVERSE:
            yield subject, reference, case
        elif mode == FORWARD:
            for i in (i for i in case.live if case.arrays[i].size):
                forward, variant = subject.forward_mode(case, i)
                yield forward, reference and reference.forward_mode(case, i)[0], variant
        else:
            derivative, variant = subject.derivative(case)
            outputs = derivative.evaluate(variant)
            variant = replace(variant, cotangents=random_cotangents(outputs, np.random.default_rng([case.seed, 2])))
            yield derivative, reference and reference.derivative(case)[0], _fitted(variant, outputs)

    def _try(
        self, judged: Judged, mode: str, subject: Subject, reference: Any, case: Case, locate: bool, only: str | None
    ) -> None:
        def make_reference(trial: Trial) -> FunctionReference:
            try:
                return FunctionReference(reference, Point(subject, trial.case))
            except Exception as error:
                raise _NoReference(str(error) if isinstance(error, Refused) else brief(error)) from error

        usual = self._usual.setdefault((mode, *case.cotangents), {})
        rng = np.random.default_rng(case.seed)
        trial = Trial(subject, case, rng, reference and make_reference, usual, self.floor, locate)
        try:
            outcome = trial.outcome(only)
        except _NoReference as error:
            if mode != REVERSE:
                raise Unsupported(f"the reference: {error}") from error
            judged.unchecked["reference"] = str(error)
            outcome = doubted("no reference", f"the reference fails here: {error}")
        if outcome.verdict == "unsupported":
            raise Unsupported(outcome.reason)
        if outcome.failed:
            judged.failure, judged.cause = _worded(outcome, subject), trial.cause
            return
        names = [case.names[i] for i in case.live if case.arrays[i].size and only in (None, case.names[i])]
        for each in outcome.inputs or [replace(outcome, input=name) for name in names]:
            judged.inputs.append((replace(each, mode=mode), trial))
            if each.passed and each.input and (weight := rms(trial.point.weights)):
                usual.setdefault(each.input, rms(trial.claims[trial.point.names.index(each.input)]) / weight)
        if mode == REVERSE:
            left_out = case.cotangents.keys() - trial.case.cotangents.keys()
            judged.unchecked |= dict.fromkeys(sorted(left_out), "this output does not require a gradient")


class _NoReference(Exception):
    """The user's reference cannot be run or differentiated in float64."""


def _fitted(case: Case, outputs: dict[str, np.ndarray]) -> Case:
    """With each cotangent in its output's dtype, and zero where the output is infinite."""
    if any(name not in outputs or outputs[name].shape != w.shape for name, w in case.cotangents.items()):
        raise Refused("the shape of the result is not what it was")
    cotangents = {
        name: np.where(np.isfinite(y), w, w.dtype.type(0)).astype(y.dtype)
        for name, y in outputs.items()
        if (w := case.cotangents.get(name)) is not None
    }
    finite = all(np.isfinite(y).all() for y in outputs.values())
    return replace(case, cotangents=cotangents, cotangent_layout=case.cotangent_layout if finite else "contiguous")


def _differ(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape != b.shape or a.tobytes() == b.tobytes():
        return a.shape != b.shape
    allowed = max(epsilon(a.dtype) ** 0.5, _REORDERED) * norm(a)
    return norm(widen(a) - widen(b)) > allowed or bool(np.any(np.isfinite(a) != np.isfinite(b)))


def _worded(outcome: Outcome, subject: Subject) -> Outcome:
    if isinstance(subject, ForwardMode) and subject.basis is not None and outcome.mismatches:
        # Those are coordinates along the tangents, which mean nothing to the user.
        worst = outcome.mismatches[0]
        slopes = f"along a random tangent it gives {worst.analytic:.6g}, and the slope is {worst.numeric:.6g}"
        return failure(outcome.kind, f"{outcome.reason}: {slopes}", outcome.input)
    if outcome.kind == "backward-error":
        return replace(outcome, reason=f"differentiating raises {outcome.reason}")
    if outcome.kind == "forward-mismatch":
        return replace(outcome, reason=f"the function is not its reference: {outcome.reason}")
    hint = " (if that is meant, see wrt=)" * outcome.reason.startswith("no gradient reaches")
    return replace(outcome, reason=outcome.reason + hint)
