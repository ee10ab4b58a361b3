"""What `check` and `fuzz` hand back, and how it reads."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fuzzgrad.functions.cases import REVERSE, Case, Failure, Outcome, Passed
from fuzzgrad.functions.subject import Subject
from fuzzgrad.oracle import Report, Verdict
from fuzzgrad.oracle.report import Name
from fuzzgrad.strategies.spec_domains import is_inexact, widen

# An input must be decided in this share of the cases, or the few that were say little about the function.
_ENOUGH = 0.2
# Passes kept for each input, of which the middle one is reported. Each holds on to its arrays.
_KEPT = 31
_SHOWN = 6
_CONTEXTS = {
    "fan-out": "with a residual branch that shares the cotangent",
    "twice": "used twice in one graph",
    "interleaved": "called again before the backward pass",
}


@dataclass(frozen=True, repr=False)
class FunctionReport(Report):
    """A `Report` on a function. `docs/functions.md` describes the fields."""

    cases: int = 0
    undecided: int = 0
    unchecked: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    seed: int = 0
    kind: str | None = None
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    cotangents: dict[str, np.ndarray] = field(default_factory=dict)
    passes_when: str | None = None
    saved: Path | None = None
    _rows: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        rows = [*self._rows, *(("not checked", f"{name}: {why}") for name, why in self.unchecked.items())]
        rows += [("note", note) for note in self.notes]
        lines, last = [self.reason], None
        for title, text in rows:
            lines.append(f"  {'' if title == last else title:15}{text}")
            last = title
        return "\n".join(lines)

    __repr__ = __str__


def _share(value: float) -> str:
    return f"{100 * value:.2g}%" if 0.995 > value >= 1e-4 else f"{value:.1e}"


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


class Tally:
    """Adds up the outcomes of a call."""

    def __init__(self, subject: Subject, seed: int) -> None:
        self.subject, self.seed = subject, seed
        self.cases = self.undecided = 0
        self.unchecked: dict[str, str] = {}
        self.notes: list[str] = []
        self._passes: dict[str, list[Passed]] = {}
        self._tried: Counter[str] = Counter()
        self._reasons: dict[str, Counter[str]] = {}

    def add(self, outcome: Outcome) -> None:
        self.cases += 1
        self.undecided += not (outcome.passed or outcome.failure)
        self.unchecked = outcome.unchecked | self.unchecked
        for (name, mode), ruling in outcome.rulings.items():
            name = name if mode == REVERSE else f"{name} ({mode})"
            self._tried[name] += 1
            if not isinstance(ruling, Passed):
                self._reasons.setdefault(name, Counter())[ruling.reason] += 1
                continue
            if len(passes := self._passes.setdefault(name, [])) < _KEPT:
                passes.append(ruling)
            if ruling.note:
                self.notes.append(ruling.note)

    def _report(self, verdict: Verdict, reason: str, **fields: object) -> FunctionReport:
        return FunctionReport(
            verdict,
            reason=reason,
            calls=self.subject.calls,
            cases=self.cases,
            undecided=self.undecided,
            unchecked=self.subject.unchecked | self.unchecked,
            notes=tuple(dict.fromkeys([*self.subject.notes, *self.notes])),
            seed=self.seed,
            **fields,  # type: ignore[arg-type]
        )

    def _confirmed(self, name: str) -> tuple[float, float] | None:
        """The resolution and the scale of a typical case, once injected noise of that size has been caught there."""
        passes = sorted(self._passes[name], key=lambda ruling: ruling.resolution)
        for ruling in passes[len(passes) // 2 :: -1][:3]:
            resolution = max(ruling.resolution, 1e-16)
            while (resolution := _round_up(resolution)) < 1:
                if ruling.catches(resolution * ruling.scale):
                    return resolution, ruling.scale
                resolution *= 3
        return None

    def conclude(self, doubt: str | None = None) -> FunctionReport:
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
            reason = f"{self.subject.name} is inconclusive: {why}"
            return self._report(Verdict.INCONCLUSIVE, reason, resolutions=resolutions, scales=scales, _rows=tuple(rows))
        worst = sorted(resolutions, key=resolutions.__getitem__, reverse=True)[:_SHOWN]
        caught = ", ".join(f"{name} {_share(resolutions[name])}" for name in resolutions if name in worst)
        if len(resolutions) > _SHOWN:
            caught += f", and less in {len(resolutions) - _SHOWN} more"
        count = f" {self.cases - self.undecided} cases, {self.undecided} undecided" if self.cases > 1 else ""
        reason = f"{self.subject.name} passed{count}; would have caught errors above: {caught}"
        return self._report(
            Verdict.PASS, reason, resolution=resolutions[worst[0]], resolutions=resolutions, scales=scales
        )

    def failed(
        self, case: Case, failure: Failure, title: str, passes_when: str | None = None, saved: Path | None = None
    ) -> FunctionReport:
        setup, leaves = case.setup, self.subject.leaves
        # Of a module's many parameters, only the one at fault is worth the room.
        crowded = len(leaves) > _SHOWN
        shown = [i for i, leaf in enumerate(leaves) if not (crowded and leaf.in_module) or leaf.name == failure.input]
        rows = [(title, _show(setup.names[i], case.arrays[i], setup.layouts[i])) for i in shown]
        rows += [(title, _show(f"cotangent of {n}", c, setup.cotangent_layout)) for n, c in case.cotangents.items()]
        if setup.context != "alone":
            rows.append((title, _CONTEXTS[setup.context]))
        complex_inputs = {name for name, x in zip(setup.names, case.arrays, strict=True) if x.dtype.kind == "c"}
        for mismatch in failure.mismatches[:3]:
            part = " (the last index is 0 for the real part, 1 for the imaginary)" * (mismatch.input in complex_inputs)
            rows.append(("worst element", f"{mismatch}{part}"))
        optional = (("pattern", failure.pattern), ("passes when", passes_when), ("saved", saved), ("seed", self.seed))
        rows += [(name, str(value)) for name, value in optional if value is not None]
        dtypes = "/".join(
            dict.fromkeys(case.arrays[i].dtype.name for i in setup.live if is_inexact(case.arrays[i].dtype))
        )
        return self._report(
            Verdict.FAIL,
            f"{self.subject.name} ({self.subject.adapter.name}, {failure.mode}, {dtypes}): {failure.reason}",
            mismatches=failure.mismatches,
            pattern=failure.pattern,
            kind=failure.kind,
            inputs=dict(zip(setup.names, case.arrays, strict=True)),
            cotangents=case.cotangents,
            passes_when=passes_when,
            saved=saved,
            _rows=tuple(rows),
        )
