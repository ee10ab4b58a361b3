"""Put one case of a user's function on trial, in each mode that was asked for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fuzzgrad.arrays.values import norm, rms
from fuzzgrad.errors import Unsupported, brief
from fuzzgrad.functions.call import UserCall
from fuzzgrad.judge.function_reference import FunctionReference
from fuzzgrad.judge.outcome import Outcome, doubted, failure
from fuzzgrad.judge.point import Point
from fuzzgrad.judge.trial import Trial
from fuzzgrad.observe.case import Case, random_cotangents
from fuzzgrad.observe.subject import Refused, Subject
from fuzzgrad.program.dtypes import epsilon, widen

REVERSE, FORWARD, SECOND = "reverse mode", "forward mode", "second order"
FORWARD_OVER_REVERSE = "second order, forward over reverse"
# Each mode as the mode that is on trial, and the mode whose result it differentiates, if any.
MODES: dict[str, tuple[str, str | None]] = {
    REVERSE: (REVERSE, None),
    FORWARD: (FORWARD, None),
    SECOND: (REVERSE, REVERSE),
    FORWARD_OVER_REVERSE: (FORWARD, REVERSE),
    "second order, reverse over forward": (REVERSE, FORWARD),
    "second order, forward over forward": (FORWARD, FORWARD),
}
# Two calls of a function may add its terms in another order, which changes at most this share of its result.
_REORDERED = 1e-5


class Fatal(BaseException):
    """A call ended the isolated process, or hung it. Not an `Exception`, or the judge would see a refusal."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.failure = replace(failure(kind, reason), mode=REVERSE)
        # Set by whoever knows the user's case, and not just one that the judge derived from it.
        self.case: Case | None = None

    def at(self, case: Case) -> Found:
        return Found(case, Judged(failure=self.failure))


@dataclass
class Judged:
    """The outcome for each input in each mode, with its trial if it had one, up to the first `failure`."""

    inputs: list[tuple[Outcome, Trial | None]] = field(default_factory=list)
    failure: Outcome | None = None
    cause: BaseException | None = None
    unchecked: dict[str, str] = field(default_factory=dict)
    # The trial that gave the failure.
    trial: Trial | None = None

    def located(self) -> Outcome:
        """The failure with its wrong elements, which take more calls."""
        assert self.failure is not None
        if self.trial is None:
            return self.failure
        found = self.trial.located(self.failure)
        if self.trial.subject.basis is None or not found.mismatches:
            return found
        # Those are coordinates along the tangents, which mean nothing to the user.
        worst = found.mismatches[0]
        slopes = f"along a random tangent it gives {worst.analytic:.6g}, and the slope is {worst.numeric:.6g}"
        return replace(self.failure, reason=f"{found.reason}: {slopes}")

    @property
    def passed(self) -> bool:
        return not self.failure and bool(self.inputs) and all(outcome.passed for outcome, _ in self.inputs)


class Found(NamedTuple):
    """A failing case, and how it was judged."""

    case: Case
    judged: Judged

    @property
    def failure(self) -> Outcome:
        assert self.judged.failure is not None
        return self.judged.failure


class FunctionChecker:
    """Judges cases of one call. The size of each gradient at its first pass, mostly the example, is its usual size."""

    def __init__(self, call: UserCall, modes: Sequence[str], floor: float) -> None:
        self.call, self.modes, self.floor = call, tuple(modes), floor
        # Whether a case has extreme values, which a search knows.
        self.is_extreme: Callable[[Case], bool] = lambda case: False
        # The outputs that reverse mode has shown to be held constant, as a norm's saved mean is.
        self._constant: set[str] = set()
        self._extreme = False
        self._known_error: dict[str, float] = {}
        self._usual: dict[tuple[str, ...], dict[str, float]] = {}

    def __call__(self, case: Case, *, mode: str = "", only: str | None = None, hasty: bool = False) -> Judged:
        """In one `mode` or in all, and for the input `only` or for all. Raises `Refused` if the forward pass does.

        `hasty` is explained in `Trial.hasty`.
        """
        judged, wanted = Judged(), (mode,) if mode else self.modes
        self.call.on_case(case)
        self._extreme = self.is_extreme(case)
        try:
            outputs = self.call.subject.evaluate(case)
            if doubt := self._obstacle(case, outputs, repeat=not hasty):
                judged.inputs = [(replace(doubt, input=case.names[i], mode=wanted[0]), None) for i in case.live]
                return judged
            for mode in wanted:
                if not (judged.failure or _rests_on(mode) & judged.unchecked.keys()):
                    self._try_mode(judged, mode, _fitted(case, outputs), only, hasty)
        except Fatal as fatal:
            judged.failure = replace(fatal.failure, mode=mode or wanted[0])
        return judged

    def drop(self, unchecked: Collection[str]) -> None:
        """Ask no more for these modes, or for those that rest on them."""
        self.modes = tuple(mode for mode in self.modes if not {mode, *_rests_on(mode)} & set(unchecked))

    def _try_mode(self, judged: Judged, mode: str, case: Case, only: str | None, hasty: bool) -> None:
        if mode != REVERSE and case.cotangents.keys() & self._constant:
            case = replace(case, cotangents={k: w for k, w in case.cotangents.items() if k not in self._constant})
            if not case.cotangents:
                return
        try:
            for subject, reference, variant in self._variants(mode, case, only):
                if not judged.failure:
                    self._try(judged, mode, subject, reference, variant, only, hasty)
        except Unsupported as error:
            judged.unchecked[mode] = str(error)
        except Refused as error:
            judged.failure = failure("backward-error", f"differentiating raises {error}")
            judged.cause = error.__cause__
        judged.failure = judged.failure and replace(judged.failure, mode=mode)

    def _obstacle(self, case: Case, outputs: dict[str, np.ndarray], repeat: bool) -> Outcome | None:
        if any(np.isnan(y).any() for y in outputs.values()):
            return doubted("not finite", "the function's result is NaN here")
        used = [y for name, y in outputs.items() if name in case.cotangents and y.size]
        if used and not any(np.isfinite(y).any() for y in used):
            return doubted("not finite", "the function's result is infinite here")
        again = self.call.subject.evaluate(case) if repeat else outputs
        if again.keys() != outputs.keys() or any(_differ(y, again[name]) for name, y in outputs.items()):
            reason = "the function's results do not repeat, although the random generators in reach were replayed"
            return doubted("not repeatable", reason)
        return None

    def _variants(self, mode: str, case: Case, only: str | None) -> Iterator[tuple[Subject, Subject | None, Case]]:
        """Forward mode and second order are reverse mode of another subject, so one judge serves them all."""
        (outer, inner), subject, reference = MODES[mode], self.call.subject, self.call.reference
        if inner:

            def derive(subject: Subject) -> tuple[Subject, Case]:
                return subject.derivative(case) if inner == REVERSE else subject.tangent(case, outer == FORWARD)

            (subject, variant), reference = derive(subject), reference and derive(reference)[0]
            try:
                outputs = subject.evaluate(variant)
            except Refused as refusal:
                # Many backward passes cannot be differentiated, and saying so is no failure.
                if isinstance(refusal.__cause__, Exception) and subject.refuses(refusal.__cause__):
                    raise Unsupported(str(refusal)) from refusal
                raise
            cotangents = random_cotangents(outputs, np.random.default_rng([case.seed, 2]))
            case = _fitted(replace(variant, cotangents=cotangents), outputs)
        if outer == REVERSE:
            yield subject, reference, case
        else:
            for i in _wanted(case, only):
                forward, variant = subject.forward_mode(case, i)
                yield forward, reference and reference.forward_mode(case, i)[0], variant

    def _try(
        self, judged: Judged, mode: str, subject: Subject, reference: Any, case: Case, only: str | None, hasty: bool
    ) -> None:
        def make_reference(trial: Trial) -> FunctionReference:
            try:
                return FunctionReference(reference, Point(subject, trial.case))
            except Exception as error:
                raise _NoReference(str(error) if isinstance(error, Refused) else brief(error)) from error

        usual = self._usual.setdefault((mode, *case.cotangents), {})
        rng = np.random.default_rng(case.seed)
        trial = Trial(
            subject, case, rng, reference and make_reference, usual, self.floor, locate=False, extreme=self._extreme
        )
        trial.known_error = self._known_error.get(mode, 0.0)
        trial = trial.hasty() if hasty else trial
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
            judged.failure, judged.cause, judged.trial = _worded(outcome), trial.cause, trial
            return
        names = [case.names[i] for i in _wanted(case, only)]
        if not (names or only):  # The backward pass has kept its contracts, and no element can be wrong.
            judged.inputs += [(Outcome("pass", mode=mode, input=case.names[i], resolution=0), None) for i in case.live]
        for each in outcome.inputs or [replace(outcome, input=name) for name in names]:
            judged.inputs.append((replace(each, mode=mode), trial))
            self._known_error[mode] = self._known_error.get(mode) or each.known_error
            if each.passed and each.input and (weight := rms(trial.point.weights)):
                usual.setdefault(each.input, rms(trial.claims[trial.point.names.index(each.input)]) / weight)
        if mode == REVERSE:
            left_out = case.cotangents.keys() - trial.case.cotangents.keys()
            self._constant |= left_out
            judged.unchecked |= dict.fromkeys(sorted(left_out), "this output does not require a gradient")


class _NoReference(Exception):
    """The user's reference cannot be run or differentiated in float64."""


def _wanted(case: Case, only: str | None) -> list[int]:
    """The differentiated inputs that have elements, or the one of them that is named `only`."""
    return [i for i in case.live if case.arrays[i].size and only in (None, case.names[i])]


def _rests_on(mode: str) -> set[str]:
    """The modes that a nesting with forward mode needs. If one of them is unchecked, the nesting is skipped quietly."""
    outer, inner = MODES[mode]
    return {FORWARD, SECOND if inner == REVERSE else FORWARD} if inner and FORWARD in (outer, inner) else set()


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


def _worded(outcome: Outcome) -> Outcome:
    if outcome.kind == "backward-error":
        return replace(outcome, reason=f"differentiating raises {outcome.reason}")
    if outcome.kind == "forward-mismatch":
        return replace(outcome, reason=f"the function is not its reference: {outcome.reason}")
    hint = " (if that is meant, see wrt=)" * outcome.reason.startswith("no gradient reaches")
    return replace(outcome, reason=outcome.reason + hint)
