"""Which calls of an op a back end refuses, learnt during a run so that they are seldom drawn again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.graph import Node, Step

Features = frozenset[str]
# Each refusal halves the chance that a call like it is drawn, down to this. The rest can prove a rule wrong.
_LEAST_CHANCE = 0.02
_MOST_RULES, _MOST_TAKEN = 8, 24


def features(node: Node, steps: Sequence[Step], traits: frozenset[str]) -> Features:
    """The traits of a call, and what else a refusal may depend on."""

    def more() -> Iterator[str]:
        yield f"spelling {node.spelling}"
        yield from (f"default {key}" for key in catalogue()[node.op].parameters if key not in node.attrs)
        yield from (f"{key}={value}" for key, value in node.attrs.items() if isinstance(value, int | float))
        for k, step in enumerate(steps[a] for a in node.args):
            if isinstance(step, Node) or step.variable:
                yield f"operand {k} varies"

    return traits.union(more())


@dataclass(frozen=True)
class Refusals:
    """Each of the `rules` is what some refused calls have in common, with their number. No call in `taken` has that."""

    rules: tuple[tuple[Features, int], ...] = ()
    taken: tuple[Features, ...] = ()

    def chance(self, call: Features) -> float:
        """That such a call is still to be drawn."""
        return max(_LEAST_CHANCE, 0.5 ** sum(count for needs, count in self.rules if needs <= call))

    def refused(self, call: Features) -> Refusals:
        for k, (needs, count) in enumerate(self.rules):
            if not any(needs & call <= other for other in self.taken):
                return replace(self, rules=(*self.rules[:k], (needs & call, count + 1), *self.rules[k + 1 :]))
        if any(call <= other for other in self.taken):
            return self  # The features do not tell the cause.
        return replace(self, rules=(*self.rules, (call, 1))[-_MOST_RULES:])

    def took(self, call: Features) -> Refusals:
        rules = tuple((needs, count) for needs, count in self.rules if not needs <= call)
        # A call that has proved a rule wrong is the one to remember.
        if len(rules) == len(self.rules) and len(self.taken) >= _MOST_TAKEN:
            return self
        return Refusals(rules, (*self.taken, call)[-2 * _MOST_TAKEN :])
