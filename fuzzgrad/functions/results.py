"""Add up the outcomes of a call of `check` or `fuzz`, and word its report."""

from __future__ import annotations

import math
from collections import Counter
from pathlib import Path

import numpy as np

from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import REVERSE, Judged
from fuzzgrad.judge.outcome import IMPRECISE, Outcome
from fuzzgrad.judge.report import CheckReport, percent
from fuzzgrad.judge.trial import Trial
from fuzzgrad.observe.case import Case
from fuzzgrad.oracle import Name, Verdict
from fuzzgrad.program.dtypes import is_inexact, widen

# An input must be decided in this share of the cases, or the few that were say little about the function.
_ENOUGH = 0.2
# Passes kept for each input, of which the middle one is reported. Each holds on to its arrays.
_KEPT = 31
_SHOWN = 6
# A stated resolution is this many times the floor, so that an error of that size raises and is not just imprecise.
_ABOVE_FLOOR = 4
# If the injected error gets through, the resolution grows by this factor. So many passes get a chance to confirm one.
_COARSER, _MOST_TRIED = 3, 3
_CONTEXTS = {
    "fan-out": "with a residual branch that shares the cotangent",
    "twice": "used twice in one graph",
    "interleaved": "called again before the backward pass",
}


def _round_up(value: float) -> float:
    """To the two digits that are shown."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit


def _show(name: str, x: np.ndarray, layout: str) -> str:
    strides = {"contiguous": "", "given": ", strided as given"}.get(layout, f", {layout}")
    text = f"{name}: {x.dtype.name} {x.shape}{strides}"
    if not 0 < x.size <= 12:
        return text
    # The shortest digits that give the same number back.
    shown = np.array2string(widen(x) if x.dtype.name == "bfloat16" else x, separator=", ", formatter={"all": str})
    return f"{text} = {' '.join(shown.split())}"


class Results:
    """`imprecise` is the outcome that has lost the most digits so far, if any has."""

    def __init__(self, call: UserCall, floor: float, seed: int) -> None:
        self.call, self.floor, self.seed = call, floor, seed
        self.cases = self.undecided = 0
        self.unchecked: dict[str, str] = {}
        self.notes: list[str] = []
        self.imprecise: Outcome | None = None
        self._passes: dict[str, list[tuple[Outcome, Trial]]] = {}
        self._tried: Counter[str] = Counter()
        self._reasons: dict[str, Counter[str]] = {}

    def add(self, judged: Judged) -> None:
        self.cases += 1
        self.undecided += not (judged.passed or judged.failure)
        self.unchecked = judged.unchecked | self.unchecked
        for outcome, trial in judged.inputs:
            name = f"{outcome.input}" if outcome.mode == REVERSE else f"{outcome.input} ({outcome.mode})"
            self._tried[name] += 1
            if not (outcome.passed and trial):
                self._reasons.setdefault(name, Counter())[outcome.reason] += 1
            elif len(passes := self._passes.setdefault(name, [])) < _KEPT:
                passes.append((outcome, trial))
            if outcome.kind == IMPRECISE and (self.imprecise is None or outcome.loss > self.imprecise.loss):
                self.imprecise = outcome

    def _report(self, verdict: Verdict, reason: str, **fields: object) -> CheckReport:
        return CheckReport(
            verdict,
            reason=reason,
            calls=self.call.calls,
            cases=self.cases,
            undecided=self.undecided,
            unchecked=self.call.unchecked | self.unchecked,
            notes=tuple(dict.fromkeys([*self.call.notes, *self.notes])),
            seed=self.seed,
            **fields,  # type: ignore[arg-type]
        )

    def _confirmed(self, name: str) -> tuple[float, float] | None:
        """The resolution and the scale of a typical case, once injected noise of that size has been caught there."""
        passes = sorted(self._passes[name], key=lambda pair: pair[0].resolution)
        for outcome, trial in passes[len(passes) // 2 :: -1][:_MOST_TRIED]:
            resolution = max(outcome.resolution, _ABOVE_FLOOR * self.floor)
            while (resolution := _round_up(resolution)) < 1:
                if trial.spoiled(outcome.input or "", resolution * outcome.scale, "element", quick=True).failed:
                    return resolution, outcome.scale
                resolution *= _COARSER
        return None

    def conclude(self, doubt: str | None = None) -> CheckReport:
        """A pass, unless too little was decided, or there is another `doubt`."""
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
        if rows or doubt or not resolutions:
            why = doubt or ("too little could be decided" if rows else "nothing could be checked")
            reason = f"{self.call.name} is inconclusive: {why}"
            return self._report(Verdict.INCONCLUSIVE, reason, resolutions=resolutions, scales=scales, _rows=tuple(rows))
        worst = sorted(resolutions, key=resolutions.__getitem__, reverse=True)[:_SHOWN]
        caught = ", ".join(f"{name} {percent(resolutions[name])}" for name in resolutions if name in worst)
        if len(resolutions) > _SHOWN:
            caught += f", and less in {len(resolutions) - _SHOWN} more"
        count = f" {self.cases - self.undecided} cases, {self.undecided} undecided" if self.cases > 1 else ""
        reason = f"{self.call.name} passed{count}; would have caught errors above: {caught}"
        found: dict[str, object] = {"resolution": resolutions[worst[0]], "resolutions": resolutions, "scales": scales}
        if self.imprecise:
            self.notes.append(self.imprecise.reason)
            found |= {"kind": IMPRECISE, "mismatches": self.imprecise.mismatches}
        return self._report(Verdict.PASS, reason, **found)

    def failed(
        self, case: Case, failure: Outcome, title: str, passes_when: str | None = None, saved: Path | None = None
    ) -> CheckReport:
        arguments = self.call.arguments
        # Of a module's many parameters, only the one at fault is worth the room.
        crowded = len(arguments) > _SHOWN
        shown = [
            i
            for i, argument in enumerate(arguments)
            if not (crowded and argument.in_module) or argument.name == failure.input
        ]
        rows = [(title, _show(case.names[i], case.arrays[i], case.layouts[i])) for i in shown]
        rows += [(title, _show(f"cotangent of {n}", c, case.cotangent_layout)) for n, c in case.cotangents.items()]
        if case.context != "alone":
            rows.append((title, _CONTEXTS[case.context]))
        complex_inputs = {name for name, x in zip(case.names, case.arrays, strict=True) if x.dtype.kind == "c"}
        for mismatch in failure.mismatches[:3]:
            part = " (the last index is 0 for the real part, 1 for the imaginary)" * (mismatch.input in complex_inputs)
            rows.append(("worst element", f"{mismatch}{part}"))
        optional = (("pattern", failure.pattern), ("passes when", passes_when), ("saved", saved), ("seed", self.seed))
        rows += [(name, str(value)) for name, value in optional if value is not None]
        dtypes = "/".join(
            dict.fromkeys(case.arrays[i].dtype.name for i in case.live if is_inexact(case.arrays[i].dtype))
        )
        return self._report(
            Verdict.FAIL,
            f"{self.call.name} ({self.call.hooks.backend.name}, {failure.mode}, {dtypes}): {failure.reason}",
            mismatches=failure.mismatches,
            pattern=failure.pattern,
            kind=failure.kind,
            inputs=dict(zip(case.names, case.arrays, strict=True)),
            cotangents=case.cotangents,
            passes_when=passes_when,
            saved=saved,
            _rows=tuple(rows),
        )
