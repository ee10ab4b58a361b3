"""One lane during a slice: judge a program, confirm on the plain path what a shortcut says, and keep what is new."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable

import numpy as np

from fuzzgrad.backends.base import Backend
from fuzzgrad.campaign import child, worker
from fuzzgrad.campaign.job import Job, SliceResult
from fuzzgrad.campaign.steering import Drawn, Steering
from fuzzgrad.corpus.finding import ACCEPTED, signatures
from fuzzgrad.generated.blame import blame, is_one_op, isolated
from fuzzgrad.generated.checker import GROSS, ProgramChecker, has_shortcut
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.generated.triage import faulty_ops, is_known
from fuzzgrad.judge.outcome import Outcome, doubted
from fuzzgrad.program.graph import Program
from fuzzgrad.strategies.revalue import revalue

# Where there is a shortcut, one program in so many still takes the plain path, and the first does.
PLAIN_EVERY = 20
# The share of passes that the self-test judges again. Each takes as long as ten passes.
_SELF_TEST_SHARE = 0.0025
# It also takes the first pass of a slice, if the lane is costly or has judged fewer programs than this.
_FEW_PROGRAMS = 50
# A program that takes longer than this was compiled, and is worth judging at more points.
_COSTLY_SECONDS = 0.05
# The most further points, and the share of the first one's time that they may take.
_POINTS, _POINTS_IF_COMPILED, _POINTS_ON_A_SHORTCUT = (24, 0.7), (100, 0.7), (24, 0.15)
# Where each op costs seconds, a long program would take a whole run and be slow to shrink.
_SLOWEST_SECONDS = 4.0
# Reasons that differ only in a number count as one. The digits in a name, such as float32, stay.
_NUMBER = re.compile(r"\b(0x[0-9a-f]+|[0-9][0-9.e+-]*)")

Judged = tuple[ProgramChecker, Program, Outcome]


class LaneSearch:
    """Use it inside `quietly`. Each program is noted in the journal with the lane's mode."""

    def __init__(self, job: Job, backend: Backend) -> None:
        self.job, self.backend, self.found = job, backend, SliceResult(longest=job.longest)
        self.steering, self.rng = Steering(job, backend, self.found), np.random.default_rng(job.seed)
        self.ops, self.has_shortcut = frozenset(job.ops), has_shortcut(backend, job.target)
        self.compiled = backend.modes[job.target.mode].compiled

    @property
    def shortcut(self) -> bool:
        """Whether the next program takes it."""
        return self.has_shortcut and (self.job.judged + self.found.tally.programs) % PLAIN_EVERY > 0

    def judge(self, drawn: Drawn, reference: ProgramReference) -> Outcome:
        self.steering.count(drawn)
        checker = self._checker(self.shortcut)
        program, outcome = self._at_more_points(checker, drawn.program, self._at(checker, reference))
        if checker.shortcut and not self._is_settled(program, outcome):
            checker, program, outcome = self._confirmed(checker, program, outcome)
        if outcome.verdict == "unsupported":
            self._find_refusal(program, outcome)
        elif (outcome.kind or outcome.doubt) and not checker.shortcut:
            outcome = self._triage(checker, program, outcome)
        if outcome.failed and is_known(self.backend, program, outcome, self.job.accepted, composition=True):
            outcome = doubted(ACCEPTED, "the behaviour is meant")
        if outcome.passed:
            self.steering.took(drawn)
        self._tally(drawn.program, outcome, checker.shortcut and not self.compiled)
        return outcome

    def _checker(self, shortcut: bool = False) -> ProgramChecker:
        return ProgramChecker(self.job.target, self.backend, child.beat, shortcut)

    def _note(self, program: Program) -> None:
        child.note(program, self.job.target.mode)

    def _at(self, checker: ProgramChecker, reference: ProgramReference) -> Outcome:
        program, tally = reference.source, self.found.tally
        self._note(program)
        # To prove a known imprecision again would take as long as twenty passes, and tell nothing.
        outcome = checker.at(reference, any(node.op in self.steering.imprecise for node in program.calls))
        tally.points += 1
        due = not tally.injected and (self.job.costly or self.job.judged < _FEW_PROGRAMS)
        sampled = self.steering.random.random() < _SELF_TEST_SHARE
        if (sampled or due) and outcome.passed and outcome.inputs and not outcome.kind:
            tally.injected += 1
            if checker.self_test(outcome).kind:
                tally.rejected += 1
            elif checker.self_test(outcome, GROSS).passed:
                tally.escaped += 1
                self.found.errors.append(f"a corrupted gradient passed: {'; '.join(program.listing(None))}"[:20_000])
        return outcome

    def _at_more_points(self, checker: ProgramChecker, program: Program, outcome: Outcome) -> tuple[Program, Outcome]:
        """The point with the outcome that counts. What the first one cost also tunes the lane."""
        job, found, cost, start = self.job, self.found, checker.meter.seconds, time.process_time()
        found.costly += 1 if cost > _COSTLY_SECONDS else -1
        if found.longest is not None and not checker.shortcut:
            affordable = int(program.op_count * _SLOWEST_SECONDS / (cost + 1e-9))
            found.longest = max(job.profile.min_ops, min(affordable, job.profile.max_ops))
        if job.costly and cost > _COSTLY_SECONDS and outcome.verdict in ("pass", "inconclusive"):
            most, share = (
                _POINTS_IF_COMPILED if self.compiled else _POINTS_ON_A_SHORTCUT if checker.shortcut else _POINTS
            )
            for _ in range(most):
                other = revalue(program, self.rng, self.steering.space())
                again = self._at(checker, ProgramReference(other, self.rng))
                if again.kind or (again.passed and not outcome.passed):
                    program, outcome = other, again
                if outcome.failed or time.process_time() - start > share * cost:
                    break
        return program, outcome

    def _is_settled(self, program: Program, outcome: Outcome) -> bool:
        return outcome.passed and (not outcome.kind or self._is_known(program, outcome))

    def _alone(self, part: Program, shortcut: bool = False) -> Judged:
        self._note(part)
        checker = self._checker(shortcut)
        return checker, part, checker(part, locate=False)

    def _parts(self, program: Program, outcome: Outcome) -> list[Program]:
        """The ops that are worth trying alone. A compiler refuses a program far sooner than it compiles each op."""
        refused = self.compiled and outcome.verdict == "unsupported"
        return list(isolated(program)) if not (is_one_op(program) or refused) else []

    def _confirmed(self, checker: ProgramChecker, program: Program, outcome: Outcome) -> Judged:
        """What the plain path says where the shortcut gave no pass: of one op if that shows it, and else of all.

        A doubt or an imprecision that none of the ops explains is no finding, and stays the shortcut's.
        """
        parts = self._parts(program, outcome)
        suspects: Iterable[Program] = [part for part in parts if outcome.kind and self._is_known(part, outcome)]
        if not suspects:
            tried = (self._alone(part, shortcut=True) for part in parts)
            suspects = (part for _, part, alone in tried if alone.kind or alone.verdict == "unsupported")
        for own, part, alone in map(self._alone, suspects):
            if alone.failed or (alone.verdict == outcome.verdict and (alone.kind or alone.verdict == "unsupported")):
                return own, part, alone
        if outcome.doubt or (outcome.passed and parts):
            return checker, program, outcome
        return self._alone(program)

    def _find_refusal(self, program: Program, outcome: Outcome) -> None:
        if is_one_op(program):
            return self.steering.refused(program)
        refusing = self.steering.refusals.keys()
        parts = self._parts(program, outcome)
        for part in sorted(parts, key=lambda part: refusing.isdisjoint(node.op for node in part.nodes.values())):
            if self._alone(part)[2].verdict == "unsupported":
                return self.steering.refused(part)

    def _tally(self, program: Program, outcome: Outcome, shortcut: bool) -> None:
        tally = self.found.tally
        tally.ops += program.op_count
        tally.approximate += outcome.approximate
        tally.shortcut += shortcut
        if outcome.passed or outcome.failed:
            tally.verdicts[outcome.verdict] += 1
            # The operands of a flat op stay outputs, so a gradient reaches every op.
            tally.covered.update(self.ops.intersection([node.op for node in program.calls]))
            tally.resolutions += [outcome.resolution] if outcome.inputs and not outcome.kind else []
        else:
            why = outcome.doubt or _NUMBER.sub("#", outcome.reason)[:110]
            tally.count_undecided(outcome.verdict, why)

    def _triage(self, checker: ProgramChecker, program: Program, outcome: Outcome) -> Outcome:
        """Record the ops that are at fault alone, or else the composition. Returns the outcome that counts."""
        # A second bug of the same program will turn up in others, which cost less than trying each op alone.
        if outcome.kind and self._is_known(program, outcome):
            return outcome
        alone = [self._record(*each) for each in faulty_ops(checker, program, self._note)]
        if failures := [each for each in alone if each.failed]:
            return failures[0]
        # A composition that is imprecise where none of its ops is has only added up their roundings.
        if outcome.failed or (outcome.kind and is_one_op(program)):
            return self._record(checker, program, outcome)
        return outcome

    def _is_known(self, program: Program, outcome: Outcome, composition: bool = False) -> bool:
        known = [*self.job.known, *self.job.muted, *(finding.signature for finding in self.found.findings)]
        return is_known(self.backend, program, outcome, known, composition=composition)

    def _record(self, checker: ProgramChecker, program: Program, outcome: Outcome) -> Outcome:
        """Judge again, as a replay will, and keep the finding if it is still one."""
        if self._is_known(program, outcome, composition=True):
            return outcome
        self._note(program)
        if not (again := checker(program)).kind:
            return doubted("not confirmed", "the mismatch does not recur") if outcome.failed else again
        candidates = signatures(program, self.backend.name, self.backend.dtypes[0], again)
        self.found.findings.append(
            worker.record(checker, program, again, blame(program, again, candidates, self.job.known))
        )
        return again
