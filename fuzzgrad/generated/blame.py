"""Which op is at fault: each node is tried alone, on the values that it had in the program."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.fitting import is_runnable
from fuzzgrad.corpus.finding import Signature
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.ops.reference import evaluate, step_dtypes, unrolled
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import DTYPES, is_complex, is_float
from fuzzgrad.program.graph import Leaf, Node, Program

# Ops that take any real operands, with how many they take. They stand in for an op to see whether it matters.
STAND_INS = {"add": 2, "multiply": 2, "subtract": 2, "negative": 1, "sin": 1, "tanh": 1}


def as_leaf(program: Program, i: int, values: Sequence[Any], dtypes: Sequence[str]) -> Leaf:
    """An input that can stand for the result of step `i`."""
    x = values[i]
    layout = "c" if x.flags.c_contiguous else "fortran" if x.flags.f_contiguous else "strided"
    return Leaf(x.astype(DTYPES[dtypes[i]]), is_float(x) and i in program.downstream(program.variables), layout)


def with_outputs(program: Program, outputs: Sequence[int]) -> Program:
    """`program` cut down to `outputs`. A cotangent that still fits is kept."""
    values = evaluate(program.steps)
    dtypes = step_dtypes(program.steps, values)
    kept = dict(zip(program.outputs, program.cotangents, strict=True))
    cotangents = []
    for i in outputs:
        shape, old = values[i].shape, kept.get(i)
        # Irregular values that are exact in every dtype, and take no random draw.
        k = np.arange(1, values[i].size + 1).reshape(shape)
        fitting = 1 + np.round(8 * np.sin(k * k)) / 16
        fitting = fitting + 1j * (np.round(8 * np.cos(k * k)) / 16 - 1) if is_complex(values[i]) else fitting
        if old and old.value.shape == shape and is_complex(old.value) == is_complex(values[i]):
            fitting = old.value
        cotangents.append(Leaf(np.asarray(fitting).astype(DTYPES[dtypes[i]]), False, old.layout if old else "c"))
    return Program(program.steps, tuple(outputs), tuple(cotangents)).pruned()


def is_one_op(program: Program) -> bool:
    return len(program.nodes) == 1 and not program.has_bodies


def isolated(program: Program) -> Iterator[Program]:
    """A one-op program for each node that a gradient passes through.

    Each op of a body comes once for each trip. The loops and branches themselves come last.
    """
    parts = list(_each_alone(program))
    for part in parts:
        yield from _each_alone(unrolled(part), repairs=False) if part.has_bodies else [part]
    yield from (part for part in parts if part.has_bodies)


def _each_alone(program: Program, repairs: bool = True) -> Iterator[Program]:
    values = evaluate(program.steps)
    dtypes = step_dtypes(program.steps, values)
    for i, node in program.nodes.items():
        if is_float(values[i]) and (repairs or not node.repair):
            changes = {a: as_leaf(program, a, values, dtypes) for a in node.args if a in program.nodes}
            try:
                alone = with_outputs(program.with_steps({**changes, i: replace(node, repair=False)}), [i])
            except (ValueError, ArithmeticError):  # Rounding an operand made the call invalid.
                continue
            if alone.variables:
                yield alone


def replacements(program: Program, i: int, backend: Backend, ops: Collection[str]) -> Iterator[tuple[Node, Program]]:
    """Each of the stand-in `ops` that can take the place of node `i`, with the program that this makes."""
    node = program.nodes[i]
    for op in ops:
        if op != node.op and STAND_INS[op] <= len(node.args):
            other = Node(op, node.args[: STAND_INS[op]])
            try:
                changed = with_outputs(program.with_steps({i: other}), program.outputs)
            except Exception:  # A later op does not take the new shape.
                continue
            if is_runnable(backend, changed):
                yield other, changed


def needed_nodes(
    program: Program, backend: Backend, ops: Collection[str], fails: Callable[[Program], bool]
) -> set[int]:
    """The nodes of a failing composition without which it passes. The others are replaced by `ops` one by one.

    A stand-in that fails alone has a bug of its own, so it shows nothing about the op that it replaces.
    """
    needed = set()
    for i in program.nodes:
        for other, changed in replacements(program, i, backend, ops):
            if fails(changed) and not any(map(fails, isolated(changed))):
                program = program.with_steps({i: other})
                break
        else:
            needed.add(i)
    return needed


def blame(
    program: Program,
    outcome: Outcome,
    candidates: Sequence[Signature],
    known: Collection[Signature],
    needed: Collection[int] = (),
) -> Signature:
    """The likeliest of `candidates`, one for each node, where no node fails alone.

    Among the `needed` nodes that a wrong gradient passes through, first comes one that meets the conditions of a known
    bug of any kind, then one that sits on a tie (or for a NaN, on a zero), then the most awkward, then the last.
    """
    wrong = {outcome.input, *(mismatch.input for mismatch in outcome.mismatches)}
    reached = program.downstream(i for i in program.variables if program.names[i] in wrong)

    def suspicion(k: int) -> tuple[int, ...]:
        candidate, (i, node) = candidates[k], nodes[k]
        here = (s for s in known if (s.backend, s.op) == (candidate.backend, candidate.op))
        tied = catalogue()[node.op].kinks is not None and "equal values" in candidate.traits
        delicate = "exact zero" in candidate.traits if outcome.kind == "non-finite" else tied
        return (
            i in needed,
            i in reached,
            any(s.traits <= candidate.traits for s in here),
            not node.repair,
            delicate,
            len(candidate.traits),
            k,
        )

    nodes = list(program.nodes.items())
    return candidates[max(range(len(nodes)), key=suspicion)]
