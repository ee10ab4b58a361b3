"""Add up the outcomes of a call of `check` or `fuzz`, and word its report."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import MODES, REVERSE, Judged
from fuzzgrad.judge.classify import floor_of
from fuzzgrad.judge.outcome import IMPRECISE, OF_ONE_INPUT, Outcome
from fuzzgrad.judge.report import CheckReport, percent
from fuzzgrad.judge.trial import Trial
from fuzzgrad.observe.case import Case
from fuzzgrad.oracle import Name, Verdict
from fuzzgrad.report.function_case import describe

# An input must be decided in this share of the cases, or the few that were say little about the function.
_ENOUGH = 0.2
# Passes kept for each input, of which the middle one is reported. Each holds on to its arrays.
_KEPT = 31
_SHOWN = 6
# A stated resolution is this many times the floor, so that an error of that size raises and is not just imprecise.
_ABOVE_FLOOR = 4
# If the injected error gets through, the resolution grows by this factor.
_COARSER = 3
# An error is injected into at most this many of an input's passes.
_MOST_TRIED = 3


def _can_move(trial: Trial, outcome: Outcome) -> bool:
    """Whether an error can be injected into this input's gradient. A mask of nothing but -inf has no place for one."""
    return bool(np.isfinite(trial.point.inputs[trial.point.names.index(outcome.input or "")]).any())


def _round_up(value: float) -> float:
    """To the two digits that are shown."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit


def _label(name: str | None, mode: str) -> str:
    return f"{name}" if mode == REVERSE else f"{name} ({mode})"


def _caught(resolutions: dict[Name, float]) -> str:
    worst = sorted(resolutions, key=resolutions.__getitem__, reverse=True)[:_SHOWN]
    caught = ", ".join(f"{name} {percent(resolutions[name])}" for name in resolutions if name in worst)
    more = f", and less in {len(resolutions) - _SHOWN} more" * (len(resolutions) > _SHOWN)
    return f"would have caught errors above: {caught}{more}"


class Failure(NamedTuple):
    """All that is known of a failure. `others` are the failures of further inputs, and `title` labels the case."""

    case: Case
    outcome: Outcome
    title: str
    others: Sequence[Outcome]
    passes_when: str | None
    culprit: str | None
    hints: Sequence[str]
    saved: Path | None


class Results:
    """`imprecise` is the outcome that has lost the most digits so far. A `doubt` forbids a pass.

    `obsolete` counts the saved cases that no longer apply.
    """

    def __init__(self, call: UserCall, floor: float) -> None:
        self.call, self.floor = call, floor
        self.doubt: str | None = None
        self.obsolete = 0
        self.cases = self.undecided = 0
        self.unchecked: dict[str, str] = {}
        self.notes: list[str] = []
        self.imprecise: Outcome | None = None
        self._imprecise_trial: Trial | None = None
        self._passes: dict[str, list[tuple[Outcome, Trial]]] = {}
        self._tried: Counter[str] = Counter()
        self._reasons: dict[str, Counter[str]] = {}

    def add(self, judged: Judged) -> None:
        self.cases += 1
        self.undecided += not (judged.passed or judged.failure)
        self.unchecked = judged.unchecked | self.unchecked
        self.add_inputs(judged)

    def forget_passes(self) -> None:
        """After a failure, only what holds in the failing case is stated."""
        self._passes, self._tried, self._reasons = {}, Counter(), {}

    def add_obsolete(self, path: Path, why: str) -> None:
        self.obsolete += 1
        self.notes.append(f"the saved case {path} no longer applies: {why}")

    def add_inputs(self, judged: Judged) -> None:
        for outcome, trial in judged.inputs:
            name = _label(outcome.input, outcome.mode)
            self._tried[name] += 1
            if not outcome.passed:
                self._reasons.setdefault(name, Counter())[outcome.reason] += 1
            elif trial and _can_move(trial, outcome) and len(passes := self._passes.setdefault(name, [])) < _KEPT:
                passes.append((outcome, trial))
            if outcome.kind == IMPRECISE and trial:
                self._add_imprecise(outcome, trial)

    def _add_imprecise(self, outcome: Outcome, trial: Trial) -> None:
        """Some drawn case makes any network lose digits. That is worth no warning, unless the loss is beyond doubt."""
        if self.cases > 1 and (trial.extreme or outcome.loss <= floor_of(trial, trial.point.eps(0))):
            outcome = replace(outcome, loss=0.0)
        if self.imprecise is None or outcome.loss > self.imprecise.loss:
            self.imprecise, self._imprecise_trial = outcome, trial

    def _report(self, verdict: Verdict, reason: str, **fields: object) -> CheckReport:
        return CheckReport(
            verdict,
            reason=reason,
            calls=self.call.calls,
            cases=self.cases,
            undecided=self.undecided,
            unchecked=self.call.unchecked | self.unchecked,
            notes=tuple(dict.fromkeys([*self.call.notes, *self.notes])),
            seed=self.call.seed,
            **fields,  # type: ignore[arg-type]
        )

    def _confirmed(self, name: str) -> tuple[float, float] | None:
        """The resolution and the scale of a typical case, once injected noise of that size has been caught there."""
        if name not in self._passes:  # It is empty, so no error can get through.
            return 0.0, 0.0
        passes = sorted(self._passes[name], key=lambda pair: pair[0].resolution)
        for outcome, trial in passes[len(passes) // 2 :: -1][:_MOST_TRIED]:
            resolution = max(outcome.resolution, _ABOVE_FLOOR * self.floor)
            while (resolution := _round_up(resolution)) < 1:
                if trial.with_injected_error(
                    outcome.input or "", resolution * outcome.scale, "element", quick=True
                ).failed:
                    return resolution, outcome.scale
                resolution *= _COARSER
        return None

    def _resolutions(self) -> tuple[dict[Name, float], dict[Name, float], list[tuple[str, str]]]:
        """The resolution and the scale of each input that passed, and a row of the message for each other one."""
        resolutions: dict[Name, float] = {}
        scales: dict[Name, float] = {}
        rows = []
        for name, tried in self._tried.items():
            reasons = self._reasons.get(name, Counter())
            if (decided := tried - reasons.total()) < _ENOUGH * tried:
                count = f" (decided in {decided} of {tried} cases)" if tried > 1 else ""
                rows.append(("undecided", f"{name}: {reasons.most_common(1)[0][0]}{count}"))
            elif confirmed := self._confirmed(name):
                resolutions[name], scales[name] = confirmed
            else:
                rows.append(("undecided", f"{name}: noise that was injected into its gradient went unnoticed"))
        for j, i in self.call.example().aliases:  # One tensor under two names.
            first, second = self.call.arguments[i].name, self.call.arguments[j].name
            for mode in (mode for mode in MODES if _label(first, mode) in resolutions):
                for table in (resolutions, scales):
                    table[_label(second, mode)] = table[_label(first, mode)]
        return resolutions, scales, rows

    def conclude(self) -> CheckReport:
        """A pass, unless too little was decided, or there is another doubt."""
        resolutions, scales, rows = self._resolutions()
        if rows or self.doubt or not resolutions:
            why = self.doubt or ("too little could be decided" if rows else "nothing could be checked")
            reason = f"{self.call.name} is inconclusive: {why}"
            return self._report(Verdict.INCONCLUSIVE, reason, resolutions=resolutions, scales=scales, _rows=tuple(rows))
        count = f" {self.cases - self.undecided} cases, {self.undecided} undecided" if self.cases > 1 else ""
        reason = f"{self.call.name} passed{count}; {_caught(resolutions)}"
        found: dict[str, object] = {
            "resolution": max(resolutions.values()),
            "resolutions": resolutions,
            "scales": scales,
        }
        if self.imprecise:
            self.notes.append(self.imprecise.reason)
            located = self._imprecise_trial.located(self.imprecise) if self._imprecise_trial else self.imprecise
            found |= {"kind": IMPRECISE, "mismatches": located.mismatches}
        return self._report(Verdict.PASS, reason, **found)

    def failed(self, found: Failure) -> CheckReport:
        case, failure = found.case, found.outcome
        rows = [("culprit", found.culprit)] if found.culprit else []
        if found.others:
            rows.append(("also wrong", ", ".join(f"{other.input}" for other in found.others)))
        resolutions, scales, undecided = self._resolutions() if failure.kind in OF_ONE_INPUT else ({}, {}, [])
        rows += [("right", _caught(resolutions))] if resolutions else []
        rows += [*undecided, *((found.title, line) for line in self._case(case, failure))]
        complex_inputs = {name for name, x in zip(case.names, case.arrays, strict=True) if x.dtype.kind == "c"}
        for mismatch in [*failure.mismatches[:3], *(m for other in found.others for m in other.mismatches[:1])]:
            part = " (the last index is 0 for the real part, 1 for the imaginary)" * (mismatch.input in complex_inputs)
            rows.append(("worst element", f"{mismatch}{part}"))
        # Of several outputs, shrinking has kept those whose cotangents the failure needs.
        output = " and ".join(case.cotangents) if list(case.cotangents) not in ([], ["out"]) else None
        optional = [("through", output), ("pattern", failure.pattern), ("passes when", found.passes_when)]
        optional += [*(("hint", hint) for hint in found.hints), ("saved", found.saved), ("seed", self.call.seed)]  # type: ignore[list-item]
        rows += [(name, str(value)) for name, value in optional if value is not None]
        return self._report(
            Verdict.FAIL,
            f"{self.call.name} ({self.call.hooks.backend.name}, {failure.mode}, {case.dtype}): {failure.reason}",
            resolutions=resolutions,
            scales=scales,
            mismatches=tuple(m for outcome in (failure, *found.others) for m in outcome.mismatches),
            pattern=failure.pattern,
            kind=failure.kind,
            inputs=dict(zip(case.names, case.aliased(case.aliases).arrays, strict=True)),
            cotangents=case.cotangents,
            passes_when=found.passes_when,
            culprit=found.culprit,
            saved=found.saved,
            _rows=tuple(rows),
        )

    def _case(self, case: Case, failure: Outcome) -> list[str]:
        # Of a module's many parameters, only the one at fault is worth the room.
        crowded = len(case.names) > _SHOWN
        return describe(case, [a.name for a in self.call.arguments if crowded and a.held and a.name != failure.input])
