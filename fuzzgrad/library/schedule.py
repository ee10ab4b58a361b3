"""Which function of a package each worker searches next, and what its result changes."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzgrad.backends.registry import find_backend
from fuzzgrad.campaign.ledger import standing
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.schedule import Assignment
from fuzzgrad.campaign.tasks import TaskResult
from fuzzgrad.corpus import function_format, store
from fuzzgrad.corpus.finding import ACCEPTED
from fuzzgrad.corpus.function_format import SavedCase
from fuzzgrad.errors import UsageError
from fuzzgrad.functions.search import Budget
from fuzzgrad.judge.outcome import FATAL, Outcome
from fuzzgrad.library.examples import Recorded
from fuzzgrad.library.search import SearchFunction, SearchResult
from fuzzgrad.program.files import write_text
from fuzzgrad.report.summary import Entry, FunctionTally, Lane, Summary, Tally

# The nth search of a function has n times this many cases, up to the profile's number.
_FIRST_CASES = 12
# A search may take this share of the time that each function would get if all were alike, within these seconds.
_SHARE, _SECONDS = 0.25, (0.5, 20.0)
# One case may take this many times a search's seconds, or else an iterative solver could use up the run. That doubles
# each time that a function's example has needed more.
_CASE_SHARE = 4
# A search that is running at the end gets so many more seconds.
_GRACE = 15.0
# A function is given up after so many searches without a verdict, or if each of its examples has had one.
_MOST_UNDECIDED = 6
# A function that has failed will mostly fail in the same way again, so its time counts this many times.
_AFTER_FAILURE = 20
# A function that has no verdict yet may get this many times as much time as the others.
_WITHOUT_VERDICT = 20


@dataclass
class _Function:
    source: Recorded
    tally: FunctionTally
    cases: dict[Path, SavedCase] = field(default_factory=dict)
    cleared: set[str] = field(default_factory=set)
    # Searches that were carried out, and those whose example was not judged in time.
    turns: int = 0
    late: int = 0
    spent: float = 0.0
    busy: bool = False
    abandoned: bool = False

    @property
    def priority(self) -> tuple[bool, float]:
        """The lowest goes next: a function that has had no turn, and else the one that has had the least time."""
        return self.turns + self.late > 0, self.spent / (1 if self.tally.decided else _WITHOUT_VERDICT)

    @property
    def is_over(self) -> bool:
        fatal = self.tally.verdict == "fail" and any(s.finding.signature.kind in FATAL for s in self.cases.values())
        tried = self.turns >= (len(self.source.examples) or _MOST_UNDECIDED)
        return self.abandoned or fatal or (tried and not self.tally.decided)

    @property
    def fixed_cases(self) -> list[Path]:
        """A case may fit several examples and fail with only one, so all must have had a turn."""
        done = self.tally.verdict == "pass" and self.turns >= len(self.source.examples) > 0
        return [path for path in self.cases if done and path.name in self.cleared]


class PackageSchedule:
    """Each function is searched once, and then the one that has had the least time goes on with its next example.

    It serves `campaign.run` as `Schedule` does.
    """

    def __init__(self, plan: Plan, package: str, sources: Sequence[Recorded], modes: Sequence[str]) -> None:
        self.plan, self.package, self.modes, self.start = plan, package, tuple(modes), time.monotonic()
        self.seconds, self.refusal, self._random = plan.seconds or math.inf, "", random.Random(plan.seed)
        self.summary = summary = Summary(plan.seed, plan.profile.name, package=package)
        summary.functions = {each.name: FunctionTally(reason=each.why) for each in sources}
        summary.versions = {name: find_backend(name).version() or "unknown" for name in plan.ops}
        self._functions = {s.name: _Function(s, summary.functions[s.name]) for s in sources if not s.why}
        summary.available = {name: [s.name for s in sources if s.backend == name and not s.why] for name in plan.ops}
        self._entries: dict[Path, Entry] = {}
        self._load(plan.corpus / store.FUNCTIONS)

    def _load(self, folder: Path) -> None:
        paths, skipped = store.files(folder) if folder.is_dir() else ([], {})
        self.summary.problems += skipped.values()
        for path in paths:
            try:
                saved = store.read_function_case(path)
            except UsageError as error:
                self.summary.problems.append(str(error))
                continue
            if function := self._functions.get(saved.finding.signature.op):
                self._add(function, path, saved, ACCEPTED if saved.finding.status == ACCEPTED else "not run")

    def _add(self, function: _Function, path: Path, saved: SavedCase, status: str) -> None:
        function.cases[path] = saved
        self._entries[path] = Entry(saved.finding, path, status, saved=saved)
        self.summary.entries.append(self._entries[path])

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start

    @property
    def time_left(self) -> float:
        return self.seconds + _GRACE - self.elapsed

    @property
    def waiting(self) -> bool:
        return any(function.busy for function in self._functions.values())

    def next(self, loaded: str | None) -> Assignment | None:
        free = [function for function in self._functions.values() if not (function.busy or function.is_over)]
        left = (self.plan.examples or math.inf) - self.summary.total.programs
        if not free or left <= 0 or self.elapsed >= self.seconds:
            return None
        function = min(free, key=lambda each: each.priority)
        source, function.busy = function.source, True
        seconds = min(max(_SHARE * self.seconds * self.plan.workers / len(self._functions), _SECONDS[0]), _SECONDS[1])
        seconds = seconds if self.plan.seconds else math.inf
        cases = min(_FIRST_CASES * (function.turns + 1), self.plan.profile.function_examples, left)
        task = SearchFunction(
            self.package,
            source.name,
            str(source.backend),
            source.examples[function.turns % len(source.examples)] if source.examples else None,
            self._random.getrandbits(32),
            self.modes,
            Budget(cases, seconds, case_seconds=_CASE_SHARE * seconds * 2**function.late, explains=False),
            self._random.getrandbits(32),
            {path.name: function_format.dumps(saved) for path, saved in function.cases.items()},
        )
        return Assignment(task, Lane(task.backend, "functions", ""), time.monotonic())

    def give_back(self, assignment: Assignment) -> None:
        self._of(assignment).busy = False

    def _of(self, assignment: Assignment) -> _Function:
        assert isinstance(assignment.task, SearchFunction)
        return self._functions[assignment.task.name]

    def done(self, assignment: Assignment, result: TaskResult) -> None:
        function, summary, seconds = self._of(assignment), self.summary, time.monotonic() - assignment.started
        late = isinstance(result, SearchResult) and result.late
        function.busy, function.late = False, function.late + late
        function.turns += not (result.stopped or late)
        summary.errors += [error for error in result.found.errors if error not in summary.errors]
        summary.incidents += filter(None, [result.incident])
        summary.sample_memory(self.elapsed, self.seconds, result.memory)
        if isinstance(result, SearchResult):
            function.tally.add(result.verdict, result.reason, result.cases, result.resolution)
            function.cleared.update(result.cleared)
            if result.dtype:
                lane = assignment.lane._replace(dtype=result.dtype)
                summary.lanes.setdefault(lane, Tally()).add(_tally(function.source.name, result, seconds))
            if result.saved:
                self._failed(function, *result.saved)
        elif result.found.errors:
            function.tally.add("unsupported", result.found.errors[0], 0, None)
        function.spent += seconds * (_AFTER_FAILURE if function.tally.verdict == "fail" else 1)

    def _failed(self, function: _Function, name: str, text: str) -> None:
        """A function has one entry for each kind of failure of each input, whichever example shows it."""
        saved = function_format.loads(text)
        for path, old in function.cases.items():
            if (old.finding.signature, old.input) == (saved.finding.signature, saved.input):
                if self._entries[path].standing == "not run":
                    self._entries[path].standing = "still open" if old.finding.status == "open" else "regressed"
                return
        self._add(function, path := self.plan.corpus / store.FUNCTIONS / Path(name).name, saved, "new")
        try:
            write_text(path, text)
        except OSError as error:
            self.summary.problems.append(f"{path}: could not be saved: {error.strerror}")

    def abandon(self, backend: str, reason: str) -> None:
        self.refusal = reason
        self.summary.problems += [reason] * (reason not in self.summary.problems)
        for function in self._functions.values():
            if function.source.backend == backend:
                function.abandoned, function.tally.reason = True, reason

    def close(self, cause: str = "") -> Summary:
        self.summary.problems += [f"the run ended early: {cause}"] * bool(cause)
        for function in self._functions.values():
            for entry in map(self._entries.__getitem__, function.fixed_cases):
                entry.standing = standing(entry.finding, Outcome("pass"))[0]
            if not (function.turns or function.tally.reason):
                function.tally.reason = "the run ended before its turn"
        self.summary.seconds = self.elapsed
        return self.summary


def _tally(name: str, result: SearchResult, seconds: float) -> Tally:
    tally, failed = Tally(seconds=seconds, points=result.cases), int(result.verdict == "fail")
    tally.verdicts.update({"pass": max(0, result.cases - result.undecided - failed), "fail": failed})
    tally.verdicts["inconclusive"] += result.undecided
    if result.verdict in ("pass", "fail"):
        tally.covered[name] = tally.decided
    tally.resolutions += [result.resolution] if result.verdict == "pass" and result.resolution else []
    return tally
