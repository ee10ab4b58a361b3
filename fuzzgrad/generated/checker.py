"""Put a program on trial in one mode of a back end, and in eager mode too where that tells whose fault it is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fuzzgrad import noise
from fuzzgrad.arrays.values import flatten, rms
from fuzzgrad.backends.base import Backend, Target
from fuzzgrad.backends.fitting import declined
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.generated.curvature import sides_with_claim
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.generated.subject import Meter, ProgramSubject, directions
from fuzzgrad.generated.tangents import AlongTangents
from fuzzgrad.judge.outcome import Outcome, doubted, failure
from fuzzgrad.judge.point import Proven
from fuzzgrad.judge.trial import FLOOR, Trial, quietly
from fuzzgrad.observe.subject import SecondOrder
from fuzzgrad.program.dtypes import HALVES
from fuzzgrad.program.graph import Program

_VALUE_KINDS = ("wrong-gradient", "non-finite", "wrong-shape", "forward-mismatch")
# The usual slope of an op. Times the floor, it is the 3e-8 by which a constant that was kept in float32 is off.
_USUAL_SLOPE = 1 / 32
# So much error in each element leaves the resolution of a pass just finer than the floor.
_UNDER_THE_FLOOR = FLOOR / 30
# The self-test injects this many times the stated resolution. What is then not reported gets the second figure, and
# a pass of that is a fault of the judge and not bad luck.
INJECTED, GROSS = 3, 100
# Forward mode gathers a whole gradient of up to so many elements, at a pass for each. A larger one takes tangents.
_MOST_GATHERED = 70
# So many wrong elements of a second derivative are compared with the catalogue.
_CONFIRMED = 3


class ProgramChecker:
    """Serves programs that differ only in their values, so that whatever the back end compiles is compiled once.

    `trial` is the latest one in the target's mode. With `shortcut`, only a pass is to be believed.
    """

    trial: Trial

    def __init__(
        self,
        target: Target,
        backend: Backend | None = None,
        on_call: Callable[[], None] | None = None,
        shortcut: bool = False,
    ) -> None:
        self.target, self.backend, self.meter = target, backend or load_backend(target.backend), Meter(on_call)
        self.shortcut = shortcut
        self._subjects: dict[str, ProgramSubject] = {}

    def __call__(self, program: Program, seed: int | np.random.Generator = 0, *, locate: bool = True) -> Outcome:
        """The outcome's `mode` is the one at fault, which is eager if eager fails too."""
        with quietly():
            return self._outcome(ProgramReference(program, np.random.default_rng(seed)), locate)

    def at(self, reference: ProgramReference, to_floor: bool) -> Outcome:
        """The same for a reference that other modes may share, without the wrong elements. Use it inside `quietly`.

        With `to_floor`, errors well under the floor, which are never failures, are not looked for.
        """
        reference.slack = _UNDER_THE_FLOOR * to_floor
        return self._outcome(reference, False)

    def begin(self, reference: ProgramReference, mode: str, locate: bool = True) -> Trial:
        """The trial of the reference's program in one mode. Nothing runs until it is asked something."""
        program, case, rng = reference.source, reference.case, reference.rng
        second = self.backend.modes[mode].order == 2
        if (first := "eager" if second else mode) not in self._subjects:
            dtypes = {name: reference.dtypes[i] for name, i in reference.results.items()}
            quick, device = self.shortcut and not self.backend.modes[first].compiled, self.target.device
            self._subjects[first] = ProgramSubject(self.backend, program, first, dtypes, device, self.meter, quick)
        if second:
            # The back end's own gradient is differenced, and its errors are those of terms as large as it is.
            subject = SecondOrder(self._subjects[first], mode, case.cotangents)
            subject.absolute_error += reference.second_order_rounding()
            along = {f"gradient of {name}": v for name, v in zip(reference.names, directions(program), strict=True)}
            usual = max(1.0, rms(reference.value)) * _USUAL_SLOPE
            return Trial(
                subject, replace(case, cotangents=along), rng, None, dict.fromkeys(case.names, usual), locate=locate
            )

        def make_reference(trial: Trial) -> ProgramReference:
            return reference if trial.case is case else ProgramReference(program, rng, trial.case)

        usuals = dict.fromkeys(reference.names, _USUAL_SLOPE)
        return Trial(self._subjects[mode], case, rng, make_reference, usuals, locate=locate)

    def _outcome(self, reference: ProgramReference, locate: bool) -> Outcome:
        self.trial, outcome = self._judged(reference, self.target.mode, locate)
        return outcome

    def _judged(self, reference: ProgramReference, name: str, locate: bool) -> tuple[Trial, Outcome]:
        mode, trial = self.backend.modes[name], self.begin(reference, name, locate)
        if why := declined(
            self.backend, reference.source, name, reference.program.steps, reference.values, reference.dtypes
        ):
            return trial, Outcome("unsupported", why, mode=name)
        if mode.order == 2:
            if not (first := self._judged(reference, "eager", locate)[1]).passed:
                return trial, first
            if reference.precision in HALVES:
                return trial, Outcome("unsupported", "second order is not judged in 16-bit floats", mode=name)
        if self.backend.gathers_tangents(name):
            self._take_tangents(trial, reference, mode.order)
        own = _worded(trial.outcome(), name)
        if mode.order == 2 and own.kind == "wrong-gradient":
            # A gradient with float32 inside is a staircase, and its differences may see only one stair.
            wrong = trial.located(own).mismatches[:_CONFIRMED]
            if wrong and all(sides_with_claim(reference, mismatch) for mismatch in wrong):
                own = replace(
                    doubted("coarse gradient", "the gradient has too few digits to be differenced"), mode=name
                )
        if mode.order == 2 and own.passed and not own.kind:
            for each in own.inputs:
                k = reference.names.index(str(each.input))
                reference.proven_second.setdefault(k, Proven(trial.claims[k], each))
        if mode.order == 2 and own.failed:
            simpler = (self._judged(reference, other, locate)[1] for other in self.backend.baselines(name)[1:])
            return trial, next((outcome for outcome in simpler if outcome.failed), own)
        if name == "eager" or mode.order == 2 or not (own.failed or (mode.compiled and own.verdict != "unsupported")):
            return trial, own
        return trial, self._beside_baseline(reference, trial, own, locate)

    def _take_tangents(self, trial: Trial, reference: ProgramReference, order: int) -> None:
        """Spare forward mode a pass for each element, where reverse mode has a gradient that passes."""
        if not self.shortcut and sum(x.size for x in reference.inputs) <= _MOST_GATHERED:
            return
        proven, count = reference.proven if order == 1 else reference.proven_second, len(reference.inputs)
        if len(proven) < count:
            self._judged(reference, "eager" if order == 1 else "second_order", False)
        if len(proven) == count:
            assert isinstance(trial.subject, ProgramSubject | SecondOrder)
            gradients = [proven[k] for k in range(count)]
            trial.subject = AlongTangents(trial.subject, trial.case, gradients, reference.precision, reference.rng)

    def _beside_baseline(self, reference: ProgramReference, trial: Trial, own: Outcome, locate: bool) -> Outcome:
        """The outcome that counts, given the mode's `own` and that of the simpler mode on which it rests."""
        name, mode, baseline = own.mode, self.backend.modes[own.mode], self.backend.baselines(own.mode)[-1]
        plain, simpler = self._judged(reference, baseline, locate)
        if simpler.failed:
            agrees = f"; the numeric gradient agrees with {name}" * own.passed
            return replace(simpler, reason=simpler.reason + agrees)
        if not mode.compiled:
            return own
        if own.failed and simpler.passed and own.kind in _VALUE_KINDS:
            return replace(own, kind="mode-mismatch", reason=f"{own.reason}; the numeric values agree with {baseline}")
        if simpler.verdict == "unsupported":
            return simpler if own.failed else own
        return own if own.failed else self._disagreement(reference, trial, plain) or own

    def _disagreement(self, reference: ProgramReference, compiled: Trial, eager: Trial) -> Outcome | None:
        """Whether compiled is further from eager than a profile's fixed tolerances allow."""
        if reference.precision not in self.target.agreement:
            return None
        atol, rtol = self.target.agreement[reference.precision]
        labels = [*reference.outputs, *(f"the gradient of {name}" for name in reference.names)]
        sides = [[*trial.observation.outputs, *trial.claims] for trial in (compiled, eager)]
        for label, *pair in zip(labels, *sides, strict=True):
            ours, theirs = (flatten([x]).astype(float) for x in pair)
            if not ((gap := np.abs(ours - theirs)) <= atol + rtol * np.abs(theirs)).all():
                reason = f"{label} is up to {gap.max():.3g} from eager, beyond atol {atol:g} and rtol {rtol:g}"
                found = failure("mode-mismatch", f"{reason}; the numeric gradient cannot tell the two apart")
                return replace(found, mode=self.target.mode)
        return None

    def self_test(self, outcome: Outcome, times: float = INJECTED) -> Outcome:
        """The latest pass again, with an error of so many `times` its resolution in the gradient of one input."""
        rng = self.trial.rng
        chosen = outcome.inputs[rng.integers(len(outcome.inputs))]
        assert chosen.input is not None
        with quietly():
            return self.trial.with_injected_error(
                chosen.input, times * chosen.resolution * chosen.scale, noise.KINDS[rng.integers(2)]
            )


def has_shortcut(backend: Backend, target: Target) -> bool:
    """Another device is there for its kernels, and fixed tolerances are for comparing with the real eager mode."""
    quicker = backend.shortcut_driver is not None or backend.gathers_tangents(target.mode)
    return quicker and target.device in (None, "cpu") and not target.agreement


def _worded(outcome: Outcome, mode: str) -> Outcome:
    reason = f"{outcome.reason}; {outcome.pattern}" if outcome.pattern else outcome.reason
    return replace(outcome, mode=mode, reason=reason)
