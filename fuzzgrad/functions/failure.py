"""What becomes of a failure: it is saved, made smaller, and explained."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fuzzgrad.functions.checker import Fatal, Found, FunctionChecker
from fuzzgrad.functions.classes import CLASSES, classes_of
from fuzzgrad.functions.culprit import diagnose
from fuzzgrad.functions.explain import passes_when
from fuzzgrad.functions.progress import Progress
from fuzzgrad.functions.results import Failure, Results
from fuzzgrad.functions.saved import SavedCases
from fuzzgrad.functions.shrink import same_inputs, shrink
from fuzzgrad.functions.space import SearchSpace
from fuzzgrad.judge.outcome import FATAL, OF_ONE_INPUT, Outcome
from fuzzgrad.judge.report import CheckReport
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Refused

# The wrong elements are found for this many further inputs.
_MOST_LOCATED = 4
# Judging the other inputs, and finding the step at fault, may each take this many times as long as shrinking.
_THOROUGH = 6


@dataclass
class FailureHandler:
    """`seconds` is the time for shrinking, and `case_seconds` that for one smaller case.

    Without `explains`, only what a saved case keeps is worked out.
    """

    checker: FunctionChecker
    space: SearchSpace
    results: Results
    progress: Progress
    seconds: float
    case_seconds: float
    explains: bool

    def report(self, first: Found, title: str, kept: SavedCases | None = None, path: Path | None = None) -> CheckReport:
        """`title` labels the case, and says how much of it is shrunk. `path` is the file that it came from."""
        checker, space, call, found = self.checker, self.space, self.space.call, first.case
        path = self._save(kept, found, first.failure) or path
        self.progress.doing = "making the failing case smaller"
        limit = partial(self.progress.within, self.case_seconds)
        smallest, finished = shrink(checker, space, first, self.seconds, _CHANGES[title], limit)
        case, failure = smallest.case, smallest.judged.located()
        if not finished and title == "smallest case":
            self.results.notes.append("time ran out while the case was being made smaller")
        self._save(kept, case, failure)
        others = self._others(found, case, failure) if self.explains and failure.kind in OF_ONE_INPUT else []
        self.progress.doing = "looking for the cause"
        culprit, hints = None, list[str]()
        if failure.kind not in FATAL:
            with contextlib.suppress(Fatal):
                culprit, hints = call.apply(diagnose, case, failure, checker.floor, _THOROUGH * self.seconds)
        if culprit:
            self._save(kept, case, failure, culprit)
        for name in classes_of(space, case, classes_of(space, found))[:1] if title != "case" else ():
            hints.append(
                f"the case has {CLASSES[name].needs}; if the function is not meant for that, pass exclude={name!r}"
            )
        change = passes_when(checker, space, case, failure, self.seconds / 2) if self.explains else None
        return self.results.failed(Failure(case, failure, title, others, change, culprit, hints, path))

    def _save(self, kept: SavedCases | None, case: Case, failure: Outcome, culprit: str | None = None) -> Path | None:
        try:
            return kept.save(case, failure, culprit) if kept else None
        except OSError as error:
            self.results.notes.append(f"the case could not be saved: {error}")
            return None

    def _others(self, found: Case, smallest: Case, failure: Outcome) -> list[Outcome]:
        """The failures of the other inputs, in the case as it was `found`, since the smallest may hide them."""
        self.results.forget_passes()
        deadline = time.monotonic() + _THOROUGH * self.seconds

        def failures(names: Iterable[str], hasty: bool, late: str) -> Iterator[tuple[str, Outcome]]:
            for name in names:
                self.progress.doing = f"checking {name}"
                if time.monotonic() > deadline:
                    self.results.unchecked[name] = late
                    continue
                with contextlib.suppress(Refused):
                    judged = self.checker(found, mode=failure.mode, only=name, hasty=hasty)
                    self.results.add_inputs(judged)
                    if judged.failure and judged.failure.input == name:
                        yield name, judged.failure

        # Proving a gradient wrong takes ten times the calls, so the right ones come first.
        names = [found.names[i] for i in found.live if found.names[i] != failure.input and found.arrays[i].size]
        suspects = dict(failures(names, True, "time ran out after the failure"))
        wrong = [each for _, each in failures(suspects, False, "it looks wrong too, but time ran out to prove that")]
        for k, each in enumerate(wrong[:_MOST_LOCATED]):
            with contextlib.suppress(Refused):
                there = self.checker(smallest, mode=failure.mode, only=each.input, hasty=same_inputs(found, smallest))
                wrong[k] = replace(each, mismatches=there.located().mismatches if there.failure else ())
        return wrong


# What shrinking may change, by the title under which the case is shown.
_CHANGES = {"smallest case": ("inputs", "cotangents"), "case": ("cotangents",), "saved case": ()}
