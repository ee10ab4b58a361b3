"""The units of a campaign. Each is plain data, runs beside a sandbox on any machine, and survives its death."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from fuzzgrad.backends.base import Backend, Target
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.campaign import worker
from fuzzgrad.campaign.child import TaskError
from fuzzgrad.campaign.explore import explore_together
from fuzzgrad.campaign.job import Job, SliceResult
from fuzzgrad.campaign.sandbox import Died, Sandbox, Stopped
from fuzzgrad.corpus.finding import (
    ACCEPTED,
    COMPOSITION,
    Finding,
    Signature,
    composition_signature,
    settled,
    signatures,
)
from fuzzgrad.corpus.groups import Symptom
from fuzzgrad.generated.blame import STAND_INS, blame, is_one_op, isolated, needed_nodes, replacements
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.conditions import needless
from fuzzgrad.generated.shrink import shrink, shrinker_for
from fuzzgrad.generated.triage import is_known
from fuzzgrad.judge.outcome import FATAL, IMPRECISE, Outcome, doubted
from fuzzgrad.program.graph import Program


@dataclass
class TaskResult:
    """What a task brings back, and `shared` for each partner of a search.

    If the worker `died` in a search, `recent` are the programs that ran just before.
    """

    found: SliceResult = field(default_factory=SliceResult)
    shared: list[SliceResult] = field(default_factory=list)
    outcome: Outcome | None = None
    shrunk: Finding | None = None
    recent: tuple[Program, ...] = ()
    incident: str = ""
    died: bool = False
    stopped: bool = False
    memory: float = 0.0

    @property
    def errors(self) -> list[str]:
        return [error for found in (self.found, *self.shared) for error in found.errors]


@dataclass(frozen=True)
class Explore:
    """The `partners` are other modes of the same back end and dtype."""

    job: Job
    partners: tuple[Job, ...] = ()

    @property
    def jobs(self) -> tuple[Job, ...]:
        return self.job, *self.partners

    def perform(self, sandbox: Sandbox) -> TaskResult:
        """A write out of bounds may show as any exception, so there an internal error must repeat in a new process."""
        result = self._search(sandbox)
        if not (result.errors and _backend(self.job.target).fragile):
            return result
        sandbox.retire()
        again = self._search(sandbox)
        damage = f"the memory of a {self.job.target.backend} worker seems corrupt: {result.errors[0]}"
        return again if again.errors else replace(again, incident=again.incident or damage)

    def _search(self, sandbox: Sandbox) -> TaskResult:
        if sandbox.tainted:
            sandbox.retire()
        try:
            first, *others = sandbox.call(self.job.target.backend, explore_together, self.jobs, attempts=1)
            return TaskResult(first, others)
        except Died as error:
            death = error
        first, *others = results = death.progress or [SliceResult() for _ in self.jobs]
        result = TaskResult(first, others, died=True)
        if not (recent := [program for program in death.recent if program is not None]):
            backend = self.job.target.backend
            return replace(result, incident=f"a {backend} worker ended outside any program: {death.reason}")
        k = next((k for k, job in enumerate(self.jobs) if job.target.mode == death.label), 0)
        job, target, found = self.jobs[k], self.jobs[k].target, results[k]
        if death.killed and _probe(sandbox, target, recent[0], locate=False).kind != death.kind:
            return replace(result, incident=f"a {target.backend} worker was killed: {death.reason}", died=False)
        outcome = Outcome("fail", death.reason, death.kind, target.mode)
        suspects = recent if _backend(target).fragile else recent[:1]
        found.tally.points += 1
        found.tally.ops += recent[0].op_count
        if _explained(target, suspects, outcome, job.accepted):
            found.tally.count_undecided("inconclusive", ACCEPTED)
            return result
        found.tally.verdicts["fail"] += 1
        if not _explained(target, suspects, outcome, (*job.known, *job.muted)):
            signature = blame(recent[0], outcome, _candidates(target, recent[0], outcome), job.known)
            found.findings.append(worker.record(ProgramChecker(target), recent[0], outcome, signature))
        return replace(result, recent=tuple(recent[1:]))


@dataclass(frozen=True)
class Replay:
    path: Path
    finding: Finding

    def perform(self, sandbox: Sandbox) -> TaskResult:
        """Starting a process takes longer than most replays, so one that may be tainted serves until it brings news."""
        finding, kind, tainted = self.finding, self.finding.signature.kind, sandbox.tainted
        try:
            outcome = _probe(sandbox, finding.target, finding.case, provoke=kind == "crash")
        except TaskError as error:
            if not (tainted or (kind == "crash" and _backend(finding.target).fragile)):
                raise
            # A write out of bounds may hit the checker's own arrays, and then shows as any exception.
            outcome = doubted("corrupt memory", f"the worker's memory seems corrupt: {error}")
            sandbox.retire()
        if tainted and (outcome.kind, finding.status) != (kind, "open"):
            sandbox.retire()
            return self.perform(sandbox)
        if outcome.failed and _backend(finding.target).fragile and kind != "backward-error" and sandbox.backend:
            sandbox.tainted = True
        return TaskResult(outcome=outcome)


@dataclass(frozen=True)
class Reduce:
    """Shrink a finding for about `seconds`. There is no result if the failure does not repeat."""

    finding: Finding
    known: tuple[Signature, ...]
    seconds: float
    recent: tuple[Program, ...] = ()

    def perform(self, sandbox: Sandbox) -> TaskResult:
        finding = self.finding
        if sandbox.tainted:
            sandbox.retire()
        if finding.signature.kind not in FATAL:
            return self._shrunk(sandbox, finding)
        if (found := self._pin_down(sandbox)) is None:
            ops = ", ".join(sorted({node.op for p in (finding.case, *self.recent) for node in p.nodes.values()}))
            return TaskResult(incident=f"{finding.target.backend}: {finding.reason}, near {ops}; it does not repeat")
        task = self if found.signature.mode == finding.signature.mode else replace(self, finding=found)
        return task._shrunk(sandbox, found)

    def _shrunk(self, sandbox: Sandbox, finding: Finding) -> TaskResult:
        target, backend, kind = finding.target, _backend(finding.target), finding.signature.kind
        outcomes = {finding.case: finding.outcome}

        def fails(program: Program) -> bool:
            outcome = _probe(sandbox, target, program, locate=False, provoke=kind == "crash")
            outcomes[program] = outcome
            return (outcome.kind, outcome.mode) == (kind, finding.signature.mode)

        shrinker = shrinker_for(
            finding.case, backend, fails, min(self.seconds, sandbox.deadline - time.monotonic() - 1)
        )
        try:
            shrink(shrinker, backend, next(iter(finding.mismatches), None))
            if kind not in FATAL:
                shrunk = self._confirmed(sandbox, [shrinker.best, finding.case])
                # A rule that raises for most shapes may be silently wrong for some, which is the worse news.
                loud = kind in ("backward-error", "wrong-shape")
                silent = [program for program, o in outcomes.items() if loud and o.kind == "wrong-gradient"][-1:]
                others = SliceResult(findings=self._confirmed(sandbox, silent))
                if shrunk and kind != IMPRECISE:
                    return TaskResult(others, shrunk=_widened(self._checked(sandbox, shrunk[0]), fails))
                return TaskResult(others, shrunk=next(iter(shrunk), None))
        except Stopped:
            if kind not in FATAL:
                raise
        return TaskResult(shrunk=self._checked(sandbox, self._fatal(shrinker.best, outcomes[shrinker.best])))

    def _checked(self, sandbox: Sandbox, finding: Finding) -> Finding:
        """`finding`, after other ops have been tried in the place of each of its own, if there is time."""
        target, program, outcome, old = self.finding.target, finding.case, finding.outcome, finding.signature
        backend, symptom = _backend(target), Symptom.of(outcome)
        fatal = {s.op for s in self.known if s.backend == target.backend and s.kind in FATAL}
        ops = [op for op in STAND_INS if op not in fatal]

        def fails(other: Program) -> bool:
            return _probe(sandbox, target, other, locate=False).kind == outcome.kind

        try:
            if len(program.nodes) == 1:
                others = replacements(program, min(program.nodes), backend, ops)
                seen = {node.op: Symptom.of(_probe(sandbox, target, other)) for node, other in others}
                return replace(finding, also_fails=tuple(op for op in seen if seen[op].is_like(symptom, old.traits)))
            needed = needed_nodes(program, backend, ops, fails)
        except Stopped:
            return finding
        if needed:
            return replace(finding, signature=self._signature(program, outcome, needed))
        of_no_op = composition_signature(program, backend.name, backend.dtypes[0], outcome)
        return replace(finding, signature=replace(old, op=COMPOSITION) if old.by_message else of_no_op)

    def _confirmed(self, sandbox: Sandbox, programs: list[Program]) -> list[Finding]:
        """The first of `programs` that is still a finding, in a new process if that can matter."""
        target = self.finding.target
        for program in programs:
            if _backend(target).tuning_changes_results:
                sandbox.start_untuned(target.backend)
            elif _backend(target).fragile:
                sandbox.retire()
            outcome = _probe(sandbox, target, program)
            if outcome.kind in FATAL:
                return [self._fatal(program, outcome)]
            if outcome.kind:
                signature = self._signature(program, outcome)
                try:
                    return [sandbox.call(target.backend, worker.document, target, program, outcome, signature)]
                except Died as death:
                    return [self._fatal(program, Outcome("fail", death.reason, death.kind, target.mode))]
        return []

    def _fatal(self, program: Program, outcome: Outcome) -> Finding:
        return worker.record(ProgramChecker(self.finding.target), program, outcome, self._signature(program, outcome))

    def _signature(self, program: Program, outcome: Outcome, needed: Collection[int] = ()) -> Signature:
        candidates = _candidates(self.finding.target, program, outcome)
        return settled(blame(program, outcome, candidates, self.known, needed), self.finding.signature)

    def _pin_down(self, sandbox: Sandbox) -> Finding | None:
        """The op that kills a process alone, else the program that does. Ops with a known bug are tried first.

        What dies in eager mode is filed there.
        """
        target, programs = self.finding.target, [self.finding.case, *self.recent]
        suspects = {s.op for s in self.known if s.backend == target.backend}
        modes = dict.fromkeys(["eager", target.mode])
        for program in programs:
            parts = [] if is_one_op(program) else list(isolated(program))
            parts.sort(key=lambda part: (part.has_bodies, suspects.isdisjoint(node.op for node in part.calls)))
            for part in (*parts, program):
                for mode in modes:
                    outcome = _probe(sandbox, replace(target, mode=mode), part, locate=False, provoke=True)
                    if outcome.kind == self.finding.signature.kind:
                        return self._fatal(part, outcome)
        return None


class Task(Protocol):
    def perform(self, sandbox: Sandbox) -> TaskResult: ...


def perform(task: Task, sandbox: Sandbox, seconds: float) -> TaskResult:
    """Run `task`, and give up after `seconds`."""
    sandbox.deadline, sandbox.incident = time.monotonic() + seconds, ""
    try:
        result = task.perform(sandbox)
    except Stopped:
        return TaskResult(stopped=True)
    return replace(result, incident=result.incident or sandbox.incident, memory=sandbox.memory())


def _explained(target: Target, programs: list[Program], outcome: Outcome, known: tuple[Signature, ...]) -> bool:
    """Whether a known bug, of this mode or of a simpler one, explains a death."""
    outcomes = outcome, *(replace(outcome, mode=mode) for mode in _backend(target).baselines(outcome.mode))
    return any(is_known(_backend(target), p, o, known, composition=True) for p in programs for o in outcomes)


def _widened(finding: Finding, fails: Callable[[Program], bool]) -> Finding:
    try:
        spare = needless(finding.case, _backend(finding.target), fails)
    except Stopped:
        return finding
    return replace(finding, signature=replace(finding.signature, traits=finding.signature.traits - spare))


def _backend(target: Target) -> Backend:
    return find_backend(target.backend)


def _candidates(target: Target, program: Program, outcome: Outcome) -> list[Signature]:
    return signatures(program, target.backend, _backend(target).dtypes[0], outcome)


def _probe(sandbox: Sandbox, target: Target, program: Program, locate: bool = True, provoke: bool = False) -> Outcome:
    """The verdict on one program, with a death of the worker as a failure."""
    fragile = _backend(target).fragile
    used = sandbox.calls > 0 and sandbox.backend == target.backend
    try:
        return sandbox.call(target.backend, worker.judge, target, program, locate, provoke and fragile)
    except Died as death:
        if used and fragile and death.kind == "crash":
            # An earlier program may have corrupted that process; the next one is new.
            return _probe(sandbox, target, program, locate, provoke)
        return Outcome("fail", death.reason, death.kind, target.mode)
