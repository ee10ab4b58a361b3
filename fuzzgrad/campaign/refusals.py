"""Which calls of an op a back end refuses, learnt during a run so that they are seldom drawn again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzgrad.ops.reference import varies
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.graph import Node, Step

Features = frozenset[str]
# A call like those that were refused keeps at least this chance to be drawn, which can prove a rule wrong.
_LEAST_CHANCE = 0.02
_MOST_RULES, _MOST_TAKEN = 8, 24


def features(i: int, steps: Sequence[Step], values: Sequence[Any], traits: frozenset[str]) -> Features:
    """The `traits` of the call at step `i`, and what else a refusal may depend on."""
    node = steps[i]
    assert isinstance(node, Node)

    def more() -> Iterator[str]:
        yield f"spelling {node.spelling}"
        yield from (f"default {key}" for key in catalogue()[node.op].parameters if key not in node.attrs)
        yield from (f"{key}={value}" for key, value in node.attrs.items() if isinstance(value, int | float))
        yield from (f"operand {k} varies" for k, a in enumerate(node.args) if varies(steps, a))
        shape, axis = np.shape(values[node.args[0]]), node.attrs.get("axis", -1)
        if values[i].ndim > len(shape):
            yield "more axes"
        if isinstance(axis, int) and -len(shape) <= axis < len(shape) and shape[axis] % 2:
            yield "odd length"

    return traits.union(more())


@dataclass(frozen=True)
class Refusals:
    """Each of the `rules` is what some refused calls have in common, with their number. No call in `taken` has that."""

    rules: tuple[tuple[Features, int], ...] = ()
    taken: tuple[Features, ...] = ()

    def chance(self, call: Features) -> float:
        """That such a call is still to be drawn. While no call was taken, a rare kind of call may yet be."""
        refused = sum(count for needs, count in self.rules if needs <= call)
        return max(_LEAST_CHANCE, 0.5**refused if self.taken else 2 / (2 + refused))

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
