"""What each worker does next, and what its result changes. One thread at a time calls this."""

from __future__ import annotations

import math
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.campaign import coverage
from fuzzgrad.campaign.job import Job, SliceResult
from fuzzgrad.campaign.ledger import Ledger
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.refusals import Refusals
from fuzzgrad.campaign.replays import ReplayQueue
from fuzzgrad.campaign.tasks import Explore, Reduce, Replay, Task, TaskResult
from fuzzgrad.judge.outcome import FATAL, IMPRECISE
from fuzzgrad.program.graph import Program
from fuzzgrad.report.summary import Entry, Lane, Summary, Tally

_SLICE_SECONDS = 3.0
_SLICE_PROGRAMS = 200
# A lane that yields no program this many times in a row is given up.
_MOST_EMPTY_SLICES = 20
_MOST_REMARKS = 20
# Each finding is shrunk for one of so many parts of the run, within these limits. A crash gets twice that, since each
# costs a new process, and an imprecise op a tenth, since it fails no run.
_SHRINK_PARTS, _SHRINK_SECONDS = 40, (4.0, 30.0)
# The last findings are shrunk for this share of the run's time past its end, within these seconds.
_GRACE, _GRACE_SECONDS = 0.04, (2.0, 20.0)
# In a short run, each lane still gets so many slices, unless they would be shorter than this many seconds.
_LEAST_SLICES, _SHORTEST_SLICE = 6, 0.3
# A lane is costly while its slow programs outnumber its fast ones. The lead of either is capped at this, since the
# first programs of a process are slow on any back end.
_MOST_LEAD = 20
# Crashes and hangs may take this share of a back end's time. Beyond it, the ops known for them are not drawn.
_DEATHS_SHARE = 0.1
# A lane's work is not done if internal errors cost it more than this share of its programs.
_LOST_SHARE = 0.1
# Fewer programs than this may all be undecided by chance.
_ENOUGH_TO_DECIDE = 10


@dataclass
class Assignment:
    """A task on its way. Its `lane` is charged for the time, and so are the `partners` of a search."""

    task: Task
    lane: Lane
    started: float
    draft: Entry | None = None
    partners: Sequence[Lane] = ()

    @property
    def lanes(self) -> list[Lane]:
        return [self.lane, *self.partners]


class Schedule:
    """New bugs are shrunk first, known ones are replayed early, and the rest of the time is shared evenly."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.start = plan, time.monotonic()
        self.summary = Summary(
            plan.seed,
            plan.profile.name,
            {lane: Tally() for lane in plan.lanes},
            notes=[*plan.notes],
            strict=plan.strict,
        )
        self.summary.versions = {name: find_backend(name).version() or "unknown" for name in plan.ops}
        self.summary.available = {name: list(ops) for name, ops in plan.ops.items()}
        self.ledger = Ledger(plan.corpus, self.summary)
        self.seconds = plan.seconds or math.inf
        self.refusal = ""
        self._random = random.Random(plan.seed)
        self._seen = {lane: coverage.load(plan.corpus, lane) for lane in plan.lanes}
        self._gained: dict[Lane, coverage.Coverage] = {lane: {} for lane in plan.lanes}
        self._refusals: dict[Lane, dict[str, Refusals]] = {lane: {} for lane in plan.lanes}
        self._dtypes = Counter(lane[:2] for lane in plan.lanes)
        self._empty_slices: Counter[Lane] = Counter()
        self._costly: Counter[Lane] = Counter()
        self._death_seconds = dict.fromkeys(plan.ops, 0.0)
        # A compiled mode pays for each program more than for each op, so it is best served by long ones.
        op_by_op = [lane for lane in plan.lanes if not find_backend(lane.backend).modes[lane.mode].compiled]
        self._longest = dict.fromkeys(op_by_op, plan.profile.min_ops)
        self._slow = {name for name in plan.ops if find_backend(name).shortcut_driver}
        self._busy: list[Assignment] = []
        self._drafts: list[tuple[Entry, Lane, tuple[Program, ...]]] = []
        self._replays = ReplayQueue(plan, self.ledger.due(plan.ops))

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start

    @property
    def time_left(self) -> float:
        """Until every task is cut off."""
        return self.seconds + min(max(_GRACE * self.seconds, _GRACE_SECONDS[0]), _GRACE_SECONDS[1]) - self.elapsed

    @property
    def waiting(self) -> bool:
        """Whether a task on its way may still bring more work."""
        return bool(self._busy)

    def next(self, loaded: str | None) -> Assignment | None:
        """Work for a worker that has the back end `loaded`, which it keeps where that is fair."""
        if self.time_left <= 0:
            return None
        team = self._least_served(loaded) if self.elapsed < self.seconds else []
        assignment = self._reduction(team[0].backend if team else None, loaded)
        if assignment := assignment or (self._search(team) if team else None):
            self._busy.append(assignment)
        return assignment

    def done(self, assignment: Assignment, result: TaskResult) -> None:
        self._busy.remove(assignment)
        task, lane, summary = assignment.task, assignment.lane, self.summary
        seconds, results = time.monotonic() - assignment.started, [result.found, *result.shared]
        # What no lane has measured for itself, such as the start of a worker, is shared evenly.
        rest = (seconds - sum(found.tally.seconds for found in results)) / len(results)
        for each, found in zip(assignment.lanes, results, strict=False):
            found.tally.seconds += rest
            summary.lanes[each].add(found.tally)
            _remark(summary.errors, found.errors)
            _remark(summary.notes, found.notes, None)
        _remark(summary.incidents, [result.incident])
        summary.sample_memory(self.elapsed, self.seconds, result.memory)
        if result.died or (isinstance(task, Replay | Reduce) and task.finding.signature.kind in FATAL):
            self._death_seconds[lane.backend] += seconds
        if isinstance(task, Replay):
            self._replays.charge(lane.backend, seconds)
            if result.outcome:
                self.ledger.replayed(task.path, result.outcome)
            elif result.found.errors:
                summary.problems.append(f"{task.path}: could not be replayed: {result.found.errors[0]}")
            elif result.stopped:
                self._replays.put_back(self.ledger.saved[task.path], lane)
        elif assignment.draft and not result.stopped:
            self.ledger.settle(assignment.draft, result.shrunk)
            # An imprecise program was counted as a pass, so it has no failure to take back.
            was_failure = assignment.draft.finding.signature.kind != IMPRECISE
            if result.shrunk is None and was_failure and summary.lanes[lane].verdicts["fail"]:
                summary.lanes[lane].verdicts["fail"] -= 1
                summary.lanes[lane].count_undecided("inconclusive", "not confirmed")
        elif isinstance(task, Explore):
            self._replays.release(lane.backend)
            # Only the first lane is sure to have drawn a program.
            self._empty_slices[lane] += 1
            for each, found in zip(assignment.lanes, results, strict=False):
                self._learn(each, found)
            # Without a fault, the lane is one in which the back end can express none of the ops.
            if self._empty_slices[lane] == _MOST_EMPTY_SLICES and (result.incident or result.found.errors):
                summary.problems.append(f"{lane} was given up: {result.incident or result.found.errors[0]}")
        for each, found in zip(assignment.lanes, results, strict=False):
            drafts = filter(None, map(self.ledger.suspect, found.findings))
            self._drafts += [(draft, each, result.recent) for draft in drafts]

    def _learn(self, lane: Lane, found: SliceResult) -> None:
        if found.tally.programs:
            self._empty_slices[lane] = 0
        self._costly[lane] = max(-_MOST_LEAD, min(_MOST_LEAD, self._costly[lane] + found.costly))
        if found.longest is not None:
            self._longest[lane] = found.longest
        self._refusals[lane] = self._refusals[lane] | found.refusals
        coverage.merge(self._seen[lane], found.gained)
        coverage.merge(self._gained[lane], found.gained)

    def give_back(self, assignment: Assignment) -> None:
        """The task's machine was lost, so another worker gets it. A slice of the search is simply drawn anew."""
        self._busy.remove(assignment)
        if isinstance(assignment.task, Replay):
            self._replays.put_back(self.ledger.saved[assignment.task.path], assignment.lane)
        elif isinstance(assignment.task, Reduce) and assignment.draft:
            self._drafts.append((assignment.draft, assignment.lane, assignment.task.recent))

    def abandon(self, backend: str, reason: str) -> None:
        """Give up a back end that cannot run. The others go on."""
        self._empty_slices.update({lane: _MOST_EMPTY_SLICES for lane in self.plan.lanes if lane.backend == backend})
        if reason not in self.summary.problems:
            self.summary.problems.append(reason)
            self.refusal = reason

    def close(self, cause: str = "") -> Summary:
        """`cause` is why the run was stopped before its end, if it was."""
        self.ledger.close()
        if not cause and self.plan.examples is None and self.elapsed < self.seconds:
            cause = "no lane was left"
        if cause:
            self.summary.problems.append(f"the run ended early: {cause}")
        self.summary.problems += self._unproductive()
        try:
            for lane, gained in self._gained.items():
                if gained:
                    coverage.save(self.plan.corpus, lane, gained)
        except OSError as error:
            self.summary.notes.append(f"coverage could not be saved in {self.plan.corpus}: {error.strerror}")
        if left := len(self._replays.waiting):
            self.summary.notes.append(f"there was no time to replay {left} saved entries")
        self.summary.seconds = self.elapsed
        return self.summary

    def _unproductive(self) -> Iterator[str]:
        """The lanes and back ends whose time gave too little to vouch for them."""
        lanes = self.summary.lanes
        for lane, tally in lanes.items():
            if tally.lost > _LOST_SHARE * (drawn := tally.lost + tally.programs):
                yield f"{lane} lost {tally.lost} of {drawn} programs to internal errors"
        for backend in self.plan.ops:
            own = [tally for lane, tally in lanes.items() if lane.backend == backend]
            if (tried := sum(t.programs for t in own)) >= _ENOUGH_TO_DECIDE and not any(t.decided for t in own):
                yield f"back end {backend!r} decided none of its {tried} programs"

    def _is_costly(self, lane: Lane) -> bool:
        return lane.backend in self._slow or self._costly[lane] > 0

    def _teams(self) -> list[list[Lane]]:
        """The lanes that have work left. Those of a team search together, and the one with the least time is first.

        A costly lane searches alone: sharing saves only the drawing and the differencing, which are little of its time.
        """
        teams: dict[object, list[Lane]] = {}
        for lane in sorted(self.plan.lanes, key=self._spent):
            if self._empty_slices[lane] < _MOST_EMPTY_SLICES and self._programs_left(lane) > 0:
                # Without a time limit a seed repeats a run, and a team's programs depend on the clock.
                shares = self.plan.seconds is not None and lane in self._longest and not self._is_costly(lane)
                teams.setdefault((lane.backend, lane.dtype) if shares else lane, []).append(lane)
        return list(teams.values())

    def _spent(self, lane: Lane) -> float:
        """A lane's time, scaled so that each mode of each back end gets one share, split among its dtypes."""
        busy = [(time.monotonic() - task.started) / len(task.lanes) for task in self._busy if lane in task.lanes]
        running = sum(max(seconds, self._slice()) for seconds in busy)
        return (self.summary.lanes[lane].seconds + running) * self._dtypes[lane[:2]]

    def _slice(self) -> float:
        share = self.seconds * self.plan.workers / len(self.plan.lanes)
        return min(_SLICE_SECONDS, max(_SHORTEST_SLICE, share / _LEAST_SLICES))

    def _programs_left(self, lane: Lane) -> float:
        """With a limit on programs, each lane gets an equal part."""
        if self.plan.examples is None:
            return math.inf
        share, extra = divmod(self.plan.examples, len(self.plan.lanes))
        searches = [(t.task, t.lanes) for t in self._busy if lane in t.lanes]
        promised = sum(task.jobs[lanes.index(lane)].count for task, lanes in searches if isinstance(task, Explore))
        return share + (self.plan.lanes.index(lane) < extra) - self.summary.lanes[lane].programs - promised

    def _least_served(self, loaded: str | None) -> list[Lane]:
        # Loading a framework takes seconds, so a worker stays with one for a fair part of that one's share.
        head_start = min(self.seconds * self.plan.workers / len(self._dtypes) / 4, 60.0)

        def spent(team: list[Lane]) -> float:
            return statistics.fmean(map(self._spent, team)) - head_start * (team[0].backend == loaded)

        return min(self._teams(), key=spent, default=[])

    def _reduction(self, due: str | None, loaded: str | None) -> Assignment | None:
        if not self._drafts:
            return None
        # The worker that found it has the framework loaded; any other takes it when that back end's turn comes.
        fitting = [item for item in self._drafts if item[1].backend in (loaded, due) or None in (loaded, due)]
        if not fitting:
            return None
        self._drafts.remove(fitting[0])
        draft, lane, recent = fitting[0]
        kind = draft.finding.signature.kind
        seconds = min(max(self.seconds / _SHRINK_PARTS, _SHRINK_SECONDS[0]), _SHRINK_SECONDS[1])
        seconds *= 2 if kind in FATAL else 0.1 if kind == IMPRECISE else 1
        return Assignment(Reduce(draft.finding, self.ledger.known(), seconds, recent), lane, time.monotonic(), draft)

    def _search(self, team: list[Lane]) -> Assignment:
        if item := self._replays.take(team[0].backend):
            return Assignment(Replay(item[0].path, item[0].finding), item[1], time.monotonic())
        seconds = min(self._slice() * len(team), _SLICE_SECONDS, self.seconds - self.elapsed)
        job, *partners = (self._job(lane, seconds) for lane in team)
        return Assignment(Explore(job, tuple(partners)), team[0], time.monotonic(), partners=team[1:])

    def _job(self, lane: Lane, seconds: float) -> Job:
        plan, timed, barred = self.plan, self.plan.seconds is not None, self._suspended_ops(lane)
        return Job(
            Target(lane.backend, lane.mode, plan.device, plan.profile.agreement),
            lane.dtype,
            tuple(op for op in plan.ops[lane.backend] if op not in barred),
            plan.profile,
            seed=self._random.getrandbits(48),
            count=int(min(self._programs_left(lane), 10**6 if timed else _SLICE_PROGRAMS)),
            seconds=seconds if timed else 60.0,
            known=self.ledger.known(),
            muted=self.ledger.muted(),
            seen={op: counts.copy() for op, counts in self._seen[lane].items()},
            costly=self._is_costly(lane),
            longest=self._longest.get(lane),
            accepted=self.ledger.accepted(),
            barred=barred | frozenset(plan.excluded),
            refusals=self._refusals[lane],
            judged=self.summary.lanes[lane].programs,
            share=1 / self._dtypes[lane[:2]],
        )

    def _suspended_ops(self, lane: Lane) -> frozenset[str]:
        """The ops that are known to crash or hang, while deaths have had more than their share of the time."""
        spent = sum(tally.seconds for other, tally in self.summary.lanes.items() if other.backend == lane.backend)
        here = (s for s in self.ledger.known() if s.backend == lane.backend and s.mode in ("eager", lane.mode))
        fatal = frozenset(s.op for s in here if s.kind in FATAL)
        if self._death_seconds[lane.backend] <= _DEATHS_SHARE * spent or fatal >= set(self.plan.ops[lane.backend]):
            return frozenset()
        notes = (f"{lane.backend} {op} sat out part of the search, since it crashes or hangs" for op in sorted(fatal))
        _remark(self.summary.notes, notes, None)
        return fatal


def _remark(kept: list[str], new: Iterable[str], most: int | None = _MOST_REMARKS) -> None:
    kept[:] = list(filter(None, dict.fromkeys([*kept, *new])))[:most]
