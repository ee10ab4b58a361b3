"""A slice of the search: draw programs, judge them, and stop at the first failure that no known bug explains."""

from __future__ import annotations

import math
import random
import re
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import psutil

from fuzzgrad.backends.base import Backend, Target
from fuzzgrad.backends.fitting import expresses
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign import child, coverage, worker
from fuzzgrad.corpus.finding import ACCEPTED, Finding, Signature, dtype_traits, signatures
from fuzzgrad.errors import UsageError, brief
from fuzzgrad.generated.blame import blame
from fuzzgrad.generated.checker import GROSS, ProgramChecker
from fuzzgrad.generated.triage import faulty_ops, is_known
from fuzzgrad.judge.outcome import IMPRECISE, Outcome, doubted
from fuzzgrad.ops.traits import traits
from fuzzgrad.program.graph import Node, Program, Step
from fuzzgrad.report.summary import Tally
from fuzzgrad.strategies.builder import Space, build
from fuzzgrad.strategies.profiles import Profile
from fuzzgrad.strategies.revalue import revalue

# The chance that a program grows by one more op. Between 1 and 8 ops, that makes a mean of 4.8.
_ONE_MORE_OP = 0.85
# The share of passes that the self-test judges again. Each takes as long as ten passes.
_INJECT = 0.0025
# A program that takes longer than this was compiled, and is worth judging at more points.
_COSTLY_SECONDS = 0.05
# Those further points may take this share of the time that the first took.
_MOST_POINTS, _POINTS_SHARE = 24, 0.7
# Where each op costs seconds, a long program would take a whole run and be slow to shrink.
_SLOWEST_SECONDS = 4.0
# A slice ends early when it has grown by this many bytes, so that the worker can be replaced.
_SLICE_GROWTH = 200 * 2**20
_WEIGHING_SECONDS = 0.1
# Of the calls that meet a known bug's conditions, this share is drawn again. The rest keep the bug in sight.
_STEERED = 0.98
# This share of calls is drawn again unless it has a rare trait.
_PICKY = 0.25
# A known bug that needs nothing cannot be steered around, and spoils each program that has its op. So that op is drawn
# this many times less often, or by the second figure where programs are costly.
_RARER, _RARER_IF_COSTLY = 2, 6
# Forward mode takes a pass for each element, so its arrays have at most this many.
_FORWARD_MODE_SIZE = 70
# A slice gives up after this many draws for each program that it was asked for.
_MOST_DRAWS = 20


@dataclass(frozen=True)
class Job:
    """Up to `count` programs, for up to `seconds`. `known` bugs are steered around; `muted` ones are only dropped.

    Those of the known that are `accepted` count as no failure. A `barred` op is not even inserted as a repair.
    """

    target: Target
    dtype: str
    ops: tuple[str, ...]
    profile: Profile
    seed: int
    count: int
    seconds: float
    known: tuple[Signature, ...] = ()
    muted: tuple[Signature, ...] = ()
    seen: coverage.Coverage = field(default_factory=dict)
    costly: bool = False
    longest: int | None = None  # If given, a limit on the ops of a program that adapts to the back end's speed.
    accepted: tuple[Signature, ...] = ()
    barred: frozenset[str] = frozenset()


@dataclass
class SliceResult:
    """`costly` is the number of costly programs less the number of cheap ones."""

    tally: Tally = field(default_factory=Tally)
    gained: coverage.Coverage = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    costly: int = 0
    longest: int | None = None

    def lose(self, error: str) -> None:
        """Count a program or a task that a fault of fuzzgrad, or of a plug-in, cost."""
        self.errors.append(f"internal error, {error}")
        self.tally.lost += 1


def explore(job: Job, backend: Backend | None = None) -> SliceResult:
    return _Slice(job, backend or load_backend(job.target.backend)).run()


class _Slice:
    def __init__(self, job: Job, backend: Backend) -> None:
        self.job, self.backend, self.found = job, backend, SliceResult(longest=job.longest)
        self.random, self.rng = random.Random(job.seed), np.random.default_rng(job.seed)
        self.ops = frozenset(job.ops)
        self.shunned: dict[str, list[frozenset[str]]] = {}
        self.imprecise: set[str] = set()
        granted = set() if job.dtype == backend.dtypes[0] else dtype_traits(job.dtype)
        for s in job.known:
            if s.backend == backend.name and s.mode in ("eager", job.target.mode):
                if s.kind != IMPRECISE:
                    self.shunned.setdefault(s.op, []).append(s.traits - granted)
                elif s.traits == granted:
                    self.imprecise.add(s.op)
        size = min(job.profile.max_size, backend.max_size or job.profile.max_size)
        if job.target.mode == "jvp":
            size = min(size, _FORWARD_MODE_SIZE)
        self.space = Space(job.dtype, backend.dtypes, size, job.profile.values, backend.spellings, self._accept)

    def run(self) -> SliceResult:
        end, process = time.monotonic() + self.job.seconds, psutil.Process()
        memory, weighed = process.memory_info().rss, time.monotonic()
        for drawn, instructions in enumerate(self._instructions(), 1):
            child.note(None)
            try:
                if program := build(instructions, self.space):
                    self._try(program)
            except UsageError:
                raise
            except Exception as error:  # Our own fault, or a plug-in's: say so, and go on.
                where = traceback.extract_tb(error.__traceback__)[-1]
                self.found.lose(f"{brief(error)} (in {where.name}, line {where.lineno})")
            enough = self.found.tally.programs >= self.job.count or drawn >= _MOST_DRAWS * self.job.count
            if enough or self.found.findings or (now := time.monotonic()) > end:
                break
            if now > weighed + _WEIGHING_SECONDS:
                weighed = now
                child.report(SliceResult(self.found.tally, errors=self.found.errors))
                if process.memory_info().rss > memory + _SLICE_GROWTH:
                    break
        if missing := ", ".join(self.backend.missing):
            self.found.notes.append(f"this {self.backend.name} lacks {missing}, so what needs that is unsupported")
        return self.found

    def _instructions(self) -> Iterator[list[tuple[str, int]]]:
        job = self.job
        weights = coverage.weights(job.seen, job.ops)
        spoiling = {op for op, needs in self.shunned.items() if frozenset() in needs}
        rarer = _RARER_IF_COSTLY if job.costly else _RARER
        cumulative = list(
            accumulate(w / rarer if op in spoiling else w for op, w in zip(job.ops, weights, strict=True))
        )
        while True:
            # The length is geometric. Where compiling is costly, the longer of two puts more ops in each compile.
            extra = max(int(math.log(1 - self.random.random(), _ONE_MORE_OP)) for _ in range(2 if job.costly else 1))
            length = min(job.profile.min_ops + extra, job.profile.max_ops, self.found.longest or job.profile.max_ops)
            names = self.random.choices(job.ops, cum_weights=cumulative, k=length)
            yield [(name, self.random.getrandbits(64)) for name in names]

    def _accept(self, node: Node, steps: Sequence[Step], values: Sequence[Any], attempt: int) -> bool:
        if self.job.barred and any(isinstance(step, Node) and step.op in self.job.barred for step in steps):
            return False
        if node.repair:
            return expresses(self.backend, node, steps, values, self.job.dtype)
        found = traits(node, steps, values)
        if any(needs and needs <= found for needs in self.shunned.get(node.op, ())) and self.random.random() < _STEERED:
            return False
        keys = [*found, *(coverage.AFTER + s.op for s in (steps[a] for a in node.args) if isinstance(s, Node))]
        picky = attempt < 2 if self.job.costly else attempt == 0 and self.random.random() < _PICKY
        if picky and not coverage.is_rare(self.job.seen, node.op, keys):
            return False
        if not expresses(self.backend, node, steps, values, self.job.dtype):
            return False
        self.found.gained.setdefault(node.op, Counter()).update([coverage.CALLS, *keys])
        return True

    def _try(self, program: Program) -> None:
        tally, checker = self.found.tally, ProgramChecker(self.job.target, self.backend, child.beat)
        outcome = self._judge(checker, program)
        cost, start = checker.meter.seconds, time.process_time()
        self.found.costly += 1 if cost > _COSTLY_SECONDS else -1
        if self.found.longest is not None:
            affordable = int(program.op_count * _SLOWEST_SECONDS / (cost + 1e-9))
            self.found.longest = max(self.job.profile.min_ops, min(affordable, self.job.profile.max_ops))
        if self.job.costly and cost > _COSTLY_SECONDS and outcome.verdict in ("pass", "inconclusive"):
            for _ in range(_MOST_POINTS):
                other = revalue(program, self.rng, self.space)
                again = self._judge(checker, other)
                if again.kind or (again.passed and not outcome.passed):
                    program, outcome = other, again
                if outcome.failed or time.process_time() - start > _POINTS_SHARE * cost:
                    break
        if outcome.kind or outcome.doubt:
            outcome = self._triage(checker, program, outcome)
        if outcome.failed and is_known(self.backend, program, outcome, self.job.accepted, composition=True):
            outcome = doubted(ACCEPTED, "the behaviour is meant")
        tally.ops += program.op_count
        tally.approximate += outcome.approximate
        if outcome.passed or outcome.failed:
            tally.verdicts[outcome.verdict] += 1
            # The operands of a flat op stay outputs, so a gradient reaches every op.
            tally.covered.update(self.ops.intersection(node.op for node in program.nodes.values()))
            tally.resolutions += [outcome.resolution] if not outcome.kind else []
        else:
            why = outcome.doubt or re.sub(r"[0-9][0-9.e+-]*", "#", outcome.reason)[:110]
            tally.count_undecided(outcome.verdict, why)

    def _judge(self, checker: ProgramChecker, program: Program) -> Outcome:
        child.note(program)
        # To prove a known imprecision again would take as long as twenty passes, and tell nothing.
        to_floor = any(node.op in self.imprecise for node in program.nodes.values())
        outcome, tally = checker(program, self.rng, locate=False, to_floor=to_floor), self.found.tally
        tally.points += 1
        if (self.random.random() < _INJECT or not tally.injected) and outcome.passed and not outcome.kind:
            tally.injected += 1
            if checker.self_test(outcome).kind:
                tally.rejected += 1
            elif checker.self_test(outcome, GROSS).passed:
                tally.escaped += 1
                self.found.errors.append(f"a corrupted gradient passed: {'; '.join(program.listing(None))}"[:20_000])
        return outcome

    def _triage(self, checker: ProgramChecker, program: Program, outcome: Outcome) -> Outcome:
        """Record the ops that are at fault alone, or else the composition. Returns the outcome that counts."""
        # A second bug of the same program will turn up in others, which cost less than trying each op alone.
        if outcome.kind and self._is_known(program, outcome):
            return outcome
        alone = [self._record(*each) for each in faulty_ops(checker, program, child.note)]
        if failures := [each for each in alone if each.failed]:
            return failures[0]
        # A composition that is imprecise where none of its ops is has only added up their roundings.
        if outcome.failed or (outcome.kind and len(program.nodes) == 1):
            return self._record(checker, program, outcome)
        return outcome

    def _is_known(self, program: Program, outcome: Outcome, composition: bool = False) -> bool:
        known = [*self.job.known, *self.job.muted, *(finding.signature for finding in self.found.findings)]
        return is_known(self.backend, program, outcome, known, composition=composition)

    def _record(self, checker: ProgramChecker, program: Program, outcome: Outcome) -> Outcome:
        """Judge again, as a replay will, and keep the finding if it is still one."""
        if self._is_known(program, outcome, composition=True):
            return outcome
        child.note(program)
        if not (again := checker(program)).kind:
            return doubted("not confirmed", "the mismatch does not recur") if outcome.failed else again
        candidates = signatures(program, self.backend.name, self.backend.dtypes[0], again)
        self.found.findings.append(
            worker.record(checker, program, again, blame(program, again, candidates, self.job.known))
        )
        return again
