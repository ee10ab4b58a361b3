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

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.fitting import expresses
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign import child, coverage, worker
from fuzzgrad.errors import UsageError
from fuzzgrad.judge.finding import Finding, Signature, dtype_traits, signatures
from fuzzgrad.judge.outcome import Outcome, Target
from fuzzgrad.judge.verdict import Judge, brief
from fuzzgrad.ops.traits import traits
from fuzzgrad.program.graph import Node, Program, Step
from fuzzgrad.reduce.blame import blame, isolated
from fuzzgrad.report.summary import Tally
from fuzzgrad.strategies.builder import Space, build
from fuzzgrad.strategies.profiles import Profile
from fuzzgrad.strategies.revalue import revalue

# The chance that a program grows by one more op. Between 1 and 8 ops, that makes a mean of 4.8.
_ONE_MORE_OP = 0.85
_INJECT = 0.01
# A program that takes longer than this was compiled, and is worth judging at more points.
_COSTLY_SECONDS = 0.05
_MOST_POINTS = 24
# Where each op costs seconds, a long program would take a whole run and be slow to shrink.
_SLOWEST_SECONDS = 4.0
# A slice ends early when it has grown by this many bytes, so that the worker can be replaced.
_SLICE_GROWTH = 200 * 2**20
_WEIGHING_SECONDS = 0.1


@dataclass(frozen=True)
class Job:
    """Up to `count` programs, for up to `seconds`. `known` bugs are steered around; `muted` ones are only dropped."""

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


@dataclass
class Haul:
    """`costly` is the number of costly programs less the number of cheap ones."""

    tally: Tally = field(default_factory=Tally)
    gained: coverage.Coverage = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    costly: int = 0
    longest: int | None = None


def explore(job: Job, backend: Backend | None = None) -> Haul:
    return _Search(job, backend or load_backend(job.target.backend)).run()


class _Search:
    def __init__(self, job: Job, backend: Backend) -> None:
        self.job, self.backend, self.haul = job, backend, Haul(longest=job.longest)
        self.random, self.rng = random.Random(job.seed), np.random.default_rng(job.seed)
        self.ops = frozenset(job.ops)
        self.shunned: dict[str, list[frozenset[str]]] = {}
        granted = set() if job.dtype == backend.dtypes[0] else dtype_traits(job.dtype)
        for s in job.known:
            if s.backend == backend.name and s.mode in ("eager", job.target.mode):
                self.shunned.setdefault(s.op, []).append(s.traits - granted)
        size = min(job.profile.max_size, backend.max_size or job.profile.max_size)
        if job.target.mode == "jvp":
            size = min(size, 70)  # Forward mode takes a pass for each element.
        self.space = Space(job.dtype, backend.dtypes, size, job.profile.values, backend.spellings, self._accept)

    def run(self) -> Haul:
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
                self.haul.errors.append(f"internal error, {brief(error)} (in {where.name}, line {where.lineno})")
            enough = self.haul.tally.programs >= self.job.count or drawn >= 20 * self.job.count
            if enough or self.haul.findings or (now := time.monotonic()) > end:
                break
            if now > weighed + _WEIGHING_SECONDS:
                weighed = now
                if process.memory_info().rss > memory + _SLICE_GROWTH:
                    break
        return self.haul

    def _instructions(self) -> Iterator[list[tuple[str, int]]]:
        job = self.job
        weights = coverage.weights(job.seen, job.ops)
        # A bug that needs nothing cannot be steered around, and costs each program that it spoils a search for others.
        weights = [
            w / (6 if job.costly else 2) if frozenset() in self.shunned.get(op, ()) else w
            for op, w in zip(job.ops, weights, strict=True)
        ]
        cumulative = list(accumulate(weights))
        while True:
            # The length is geometric. Where compiling is costly, the longer of two puts more ops in each compile.
            extra = max(int(math.log(1 - self.random.random(), _ONE_MORE_OP)) for _ in range(2 if job.costly else 1))
            length = min(job.profile.min_ops + extra, job.profile.max_ops, self.haul.longest or job.profile.max_ops)
            names = self.random.choices(job.ops, cum_weights=cumulative, k=length)
            yield [(name, self.random.getrandbits(64)) for name in names]

    def _accept(self, node: Node, steps: Sequence[Step], values: Sequence[Any], attempt: int) -> bool:
        if node.repair:
            return expresses(self.backend, node, steps, values, self.job.dtype)
        found = traits(node, steps, values)
        if any(needs and needs <= found for needs in self.shunned.get(node.op, ())) and self.random.random() < 0.98:
            return False
        keys = [*found, *(coverage.AFTER + s.op for s in (steps[a] for a in node.args) if isinstance(s, Node))]
        picky = attempt < 2 if self.job.costly else attempt == 0 and self.random.random() < 0.25
        if picky and not coverage.is_rare(self.job.seen, node.op, keys):
            return False
        if not expresses(self.backend, node, steps, values, self.job.dtype):
            return False
        self.haul.gained.setdefault(node.op, Counter()).update([coverage.CALLS, *keys])
        return True

    def _try(self, program: Program) -> None:
        tally, judge = self.haul.tally, Judge(self.job.target, self.backend, child.beat)
        outcome = self._judge(judge, program)
        cost, start = judge.seconds, time.process_time()
        self.haul.costly += 1 if cost > _COSTLY_SECONDS else -1
        if self.haul.longest is not None:
            affordable = int(program.op_count * _SLOWEST_SECONDS / (cost + 1e-9))
            self.haul.longest = max(self.job.profile.min_ops, min(affordable, self.job.profile.max_ops))
        if self.job.costly and cost > _COSTLY_SECONDS and outcome.verdict in ("pass", "inconclusive"):
            for _ in range(_MOST_POINTS):
                other = revalue(program, self.rng, self.space)
                again = self._judge(judge, other)
                if again.failed or (again.verdict == "pass" and outcome.verdict != "pass"):
                    program, outcome = other, again
                if outcome.failed or time.process_time() - start > 0.7 * cost:
                    break
        if outcome.failed and not self._triage(judge, program, outcome):
            outcome = Outcome("inconclusive", "a mismatch that a closer look explains")
        tally.verdicts[outcome.verdict] += 1
        tally.ops += program.op_count
        tally.approximate += outcome.approximate
        if outcome.verdict in ("pass", "fail"):
            # The operands of a flat op stay outputs, so a gradient reaches every op.
            tally.covered.update(self.ops.intersection(node.op for node in program.nodes.values()))
            tally.resolutions += [outcome.resolution] if outcome.resolution is not None else []
        else:
            tally.reasons[f"{outcome.verdict}: {re.sub(r'[0-9][0-9.e+-]*', '#', outcome.reason)[:110]}"] += 1

    def _judge(self, judge: Judge, program: Program) -> Outcome:
        child.note(program)
        tally = self.haul.tally
        inject = self.random.random() < _INJECT or not tally.injected
        outcome = judge(program, self.rng, inject=inject, thorough=False)
        tally.points += 1
        tally.injected += outcome.rejected is not None
        tally.rejected += bool(outcome.rejected)
        if outcome.rejected is False:
            self.haul.errors.append(f"a corrupted gradient passed: {'; '.join(program.listing(None))}"[:20_000])
        return outcome

    def _triage(self, judge: Judge, program: Program, outcome: Outcome) -> bool:
        """Look for ops that fail alone, else blame the composition. False if nothing is confirmed."""
        # A second bug of the same program will turn up in others, which cost less than trying each op alone.
        if self._is_known(program, outcome):
            return True
        alone = []
        for part in isolated(program) if len(program.nodes) > 1 else ():
            child.note(part)
            own = Judge(self.job.target, self.backend, child.beat)
            if (verdict := own(part, thorough=False)).failed:
                alone.append(self._confirm(own, part, verdict))
        return any(alone) or self._confirm(judge, program, outcome)

    def _signatures(self, program: Program, outcome: Outcome) -> list[Signature]:
        return signatures(program, self.backend.name, self.backend.dtypes[0], outcome)

    def _is_known(self, program: Program, outcome: Outcome) -> bool:
        old = [*self.job.known, *self.job.muted, *(finding.signature for finding in self.haul.findings)]
        return any(s.covers(candidate) for candidate in self._signatures(program, outcome) for s in old)

    def _confirm(self, judge: Judge, program: Program, outcome: Outcome) -> bool:
        if self._is_known(program, outcome):
            return True
        child.note(program)
        outcome = judge(program)
        if outcome.failed:
            signature = blame(program, outcome, self._signatures(program, outcome), self.job.known)
            self.haul.findings.append(worker.record(judge, program, outcome, signature))
        return outcome.failed
