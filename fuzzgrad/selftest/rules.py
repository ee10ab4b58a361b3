"""Corrupt one rule of the built-in back end, and see which op the fuzzer blames."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzgrad.autodiff.tape import Tensor
from fuzzgrad.backends.base import Backend, Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.backends.tables import OpTable
from fuzzgrad.campaign.explore import explore
from fuzzgrad.campaign.job import Job
from fuzzgrad.strategies.profiles import Profile

# From the right cotangents of the operands, and the operands, to wrong cotangents.
Fault = Callable[[Sequence[Any], Sequence[Any]], list[Any]]


def _each(change: Callable[[np.ndarray], np.ndarray]) -> Fault:
    return lambda shares, operands: [None if g is None else change(np.asarray(g)) for g in shares]


def _lose_fan_out(shares: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    return [
        None if any(x is other for other in operands[:k]) else g
        for k, (g, x) in enumerate(zip(shares, operands, strict=False))
    ]


FAULTS: dict[str, Fault] = {
    "scale": _each(lambda g: 1.001 * g),
    "sign": _each(np.negative),
    "axis": _each(lambda g: g.T.reshape(g.shape)),
    "lost fan-out": _lose_fan_out,
}
CASES = (
    ("scale", "tanh"),
    ("scale", "conv2d"),
    ("sign", "log"),
    ("sign", "max"),
    ("axis", "log_softmax"),
    ("axis", "sum"),
    ("lost fan-out", "multiply"),
    ("lost fan-out", "stack"),
)
_OTHER_OPS = 5
_PROGRAMS = 400


@dataclass(frozen=True)
class Blamed:
    """The ops that were blamed when the rule of `op` had `fault`, and the programs that it took."""

    fault: str
    op: str
    blamed: frozenset[str]
    programs: int

    @property
    def ok(self) -> bool:
        return self.blamed == {self.op}


def corrupted(op: str, fault: Fault) -> Backend:
    """The built-in back end, with `fault` in the rule of `op`."""
    original = load_backend("numpy")

    def table(apply: Any) -> OpTable:
        def entry(*operands: Any, **attrs: Any) -> Any:
            result = apply(op, *operands, **attrs)
            if isinstance(result, Tensor) and (pullback := result.pullback):
                result.pullback = lambda g: fault(pullback(g), operands)
            return result

        return {**original.table(apply), op: entry}

    return replace(original, table=table)


def hunt(fault: str, op: str, seed: int) -> Blamed:
    """Fuzz compositions of `op` and a few sound ops until something is found."""
    backend = corrupted(op, FAULTS[fault])
    ops = (op, *random.Random(f"{seed} {op}").sample(list(backend.spellings), _OTHER_OPS))
    found = explore(Job(Target("numpy"), "float64", ops, Profile(), seed, _PROGRAMS, float("inf")), backend)
    return Blamed(fault, op, frozenset(finding.signature.op for finding in found.findings), found.tally.programs)
