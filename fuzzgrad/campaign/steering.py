"""Which programs one lane wants: rare calls, and few that meet a known bug or that the back end refuses."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.fitting import expresses
from fuzzgrad.campaign import coverage
from fuzzgrad.campaign.job import Job, SliceResult
from fuzzgrad.campaign.refusals import Refusals, features
from fuzzgrad.corpus.finding import dtype_traits
from fuzzgrad.judge.outcome import IMPRECISE
from fuzzgrad.ops.draw import RandomChoices
from fuzzgrad.ops.reference import evaluate
from fuzzgrad.ops.registry import catalogue, default_ops
from fuzzgrad.ops.traits import traits
from fuzzgrad.program.dtypes import precision_of
from fuzzgrad.program.graph import Node, Program, Step
from fuzzgrad.strategies.builder import Builder, Space

# The chance that a program grows by one more op. Between 1 and 8 ops, that makes a mean of 4.9. Where compiling is
# costly the mean is 6.5, which puts more ops in each compile.
_ONE_MORE_OP, _ONE_MORE_OP_IF_COSTLY = 0.855, 0.94
# Of the calls that meet a known bug's conditions, this share is drawn again. The rest keep the bug in sight.
_STEERED = 0.98
# This share of calls is drawn again unless it has a rare trait.
_RARE_ONLY = 0.25
# A known bug without conditions cannot be steered around, and fails each program that has its op. So that op is drawn
# this many times less often, or by the second figure where programs are costly.
_RARER, _RARER_IF_COSTLY = 2, 6
# Only this share of slow calls is kept. In a compiled mode, they are those that the compiler is known to refuse. In any
# other, they are those that start a compiler, since each takes as long as a hundred other programs.
_SLOW_CALLS_KEPT = 0.005
# Each of these does the work of several ops, so it is drawn that many times less often.
_COMPOUND, _SEVERAL = {"scan", "while_loop", "if_else", "rnn", "lstm", "gru", "multi_head_attention"}, 3
# For each op of a program, so many may be tried.
_TRIES = 2


class Call(NamedTuple):
    """A drawn call, with its traits, and these and the ops before it as the `keys` of coverage."""

    position: int
    node: Node
    traits: frozenset[str]
    keys: list[str]


class Drawn(NamedTuple):
    program: Program
    values: list[Any]
    calls: list[Call]


class Steering:
    """What it learns goes into `found`."""

    def __init__(self, job: Job, backend: Backend, found: SliceResult) -> None:
        self.job, self.backend, self.found, self.refusals = job, backend, found, dict(job.refusals)
        self.random, self.choices = random.Random(job.seed), RandomChoices()
        self.choices.seed(self.random.getrandbits(64))
        self._bug_conditions: dict[str, list[frozenset[str]]] = {}
        self.imprecise: set[str] = set()
        granted = set() if precision_of(job.dtype) == precision_of(backend.dtypes[0]) else dtype_traits(job.dtype)
        for s in job.known:
            if s.backend == backend.name and s.mode in (*backend.baselines(job.target.mode), job.target.mode):
                if s.kind != IMPRECISE:
                    self._bug_conditions.setdefault(s.op, []).append(s.traits - granted)
                elif s.traits == granted:
                    self.imprecise.add(s.op)
        self._always_failing = {op for op, needs in self._bug_conditions.items() if frozenset() in needs}
        self.ops = job.ops if job.profile.ops else tuple(default_ops(set(job.ops), job.dtype)) or job.ops
        self.ops = tuple(op for op in self.ops if backend.has_op(op, job.target.mode, job.dtype)) or self.ops
        pairs = zip(self.ops, coverage.weights(job.seen, self.ops), strict=True)
        self._rarity = [weight / _SEVERAL if op in _COMPOUND else weight for op, weight in pairs]
        compiled = backend.modes[job.target.mode].compiled
        self._slow_calls = backend.uncompilable if compiled else frozenset() if job.profile.ops else backend.compiling
        self._cumulative: list[float] = []
        self._calls: dict[Node, Call] = {}

    def space(self) -> Space:
        job, backend = self.job, self.backend
        size = min(job.profile.max_size, backend.max_size or job.profile.max_size)
        return Space(job.dtype, backend.dtypes, size, job.profile.values, backend.spellings, self._accept, self.ops)

    def draw(self, shortcut: bool) -> Drawn | None:
        """Use it inside `quietly`."""
        job, builder, ops = self.job, Builder(self.space(), self.choices), catalogue()
        extra = int(math.log(1 - self.random.random(), _ONE_MORE_OP_IF_COSTLY if job.costly else _ONE_MORE_OP))
        longest = min(job.profile.max_ops, (not shortcut and self.found.longest) or job.profile.max_ops)
        wanted, self._calls = min(job.profile.min_ops + extra, longest), {}
        self._cumulative = self._cumulative or list(accumulate(map(self._weight, self.ops, self._rarity)))
        for name in self.random.choices(self.ops, cum_weights=self._cumulative, k=_TRIES * wanted):
            if not builder.add(ops[name]):
                self._count(name, [])  # Or an op that can seldom be placed would be asked for more and more.
            elif not (wanted := wanted - 1):
                break
        if (program := builder.finish()) is None:
            return None
        calls = [self._calls[node] for node in program.nodes.values() if node in self._calls]
        return Drawn(program, builder.values, calls)

    def wants(self, drawn: Drawn) -> bool:
        """Whether to judge a program that another lane has drawn."""
        if self._is_barred(steps := drawn.program.steps) or not all(
            limit.allows(self.job.target.mode) for node in drawn.program.calls for limit in self.backend.limits(node)
        ):
            return False
        return not any(
            self._avoids(call, steps, drawn.values, 0) or self.random.random() > self._weight(call.node.op, 1.0)
            for call in drawn.calls
        )

    def count(self, drawn: Drawn) -> None:
        for call in drawn.calls:
            if not call.node.repair:
                self._count(call.node.op, call.keys)

    def took(self, drawn: Drawn) -> None:
        """The back end has differentiated this program."""
        for i, node, found, _ in drawn.calls:
            if known := self.refusals.get(node.op):
                self._learn(node.op, known.took(features(i, drawn.program.steps, drawn.values, found)))

    def refused(self, part: Program) -> None:
        """The back end has refused this program of one op."""
        ((i, node),), values = part.nodes.items(), evaluate(part.steps)
        call = features(i, part.steps, values, traits(node, part.steps, values))
        self._learn(node.op, self.refusals.get(node.op, Refusals()).refused(call))

    def _learn(self, op: str, refusals: Refusals) -> None:
        if refusals is not self.refusals.get(op):
            before = self._weight(op, 1.0)
            self.refusals[op] = self.found.refusals[op] = refusals
            self._cumulative = self._cumulative if self._weight(op, 1.0) == before else []

    def _count(self, op: str, keys: list[str]) -> None:
        if op not in self.found.gained:
            self.found.gained[op] = Counter()
        self.found.gained[op].update([coverage.CALLS, *keys])

    def _weight(self, op: str, rarity: float) -> float:
        rarer = (_RARER_IF_COSTLY if self.job.costly else _RARER) if op in self._always_failing else 1
        return rarity / rarer * (self.refusals[op].chance(frozenset()) if op in self.refusals else 1)

    def _is_barred(self, steps: Sequence[Step]) -> bool:
        return bool(self.job.barred) and any(node.op in self.job.barred for node in Program(tuple(steps), (), ()).calls)

    def _avoids(self, call: Call, steps: Sequence[Step], values: Sequence[Any], attempt: int) -> bool:
        op = call.node.op
        if (op, call.node.spelling) in self._slow_calls and self.random.random() > _SLOW_CALLS_KEPT:
            return True
        if op in self._bug_conditions and any(needs and needs <= call.traits for needs in self._bug_conditions[op]):
            return self.random.random() < _STEERED
        if not (known := self.refusals.get(op)):
            return False
        # The op's weight has taken care of a refusal without conditions.
        chance = known.chance(features(call.position, steps, values, call.traits)) / known.chance(frozenset())
        return chance < 1 and (attempt > 0 or self.random.random() > chance)

    def _accept(self, node: Node, steps: Sequence[Step], values: Sequence[Any], attempt: int) -> bool:
        job, found = self.job, traits(node, steps, values)
        keys = [*found, *[coverage.AFTER + s.op for a in node.args if isinstance(s := steps[a], Node)]]
        self._calls[node] = call = Call(len(steps) - 1, node, found, keys)
        if self._is_barred(steps) or self._avoids(call, steps, values, attempt):
            return False
        rare_only = attempt < 2 if job.costly else attempt == 0 and self.random.random() < _RARE_ONLY
        if rare_only and not node.repair and not coverage.is_rare(job.seen, node.op, keys):
            return False
        return expresses(self.backend, node, steps, values, job.dtype, job.target.mode)
