"""New inputs for the same program, so that one compile serves many points."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fuzzgrad.ops.domains import tied
from fuzzgrad.ops.draw import RandomChoices
from fuzzgrad.ops.reference import evaluate, is_regular
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import is_complex
from fuzzgrad.program.graph import Program
from fuzzgrad.strategies.builder import Space, draw_values

_AWKWARD, _TIES = 0.75, 0.2  # Higher than in a new program, since its first point was probably plain.
_TRIES = 2  # Each try evaluates the whole program.


def revalue(program: Program, rng: np.random.Generator, space: Space) -> Program:
    """`program` with its variables drawn again, op by op, mostly awkward. A draw that meets a singularity is undone."""
    values, choices, waiting = evaluate(program.steps), RandomChoices(rng), set(program.variables)
    for node in program.nodes.values():
        operands = [values[a] for a in node.args]
        domains = catalogue()[node.op].for_operands(operands).domains(operands, node.attrs)
        todo = {a: domain for a, domain in zip(node.args, domains, strict=True) if a in waiting and values[a].size}
        waiting -= todo.keys()
        for _ in range(_TRIES if todo else 0):
            new = {
                a: draw_values(domain, values[a].shape, choices, space, _AWKWARD, is_complex(values[a]))
                for a, domain in todo.items()
            }
            if len(new) > 1 and space.values is None and rng.random() < _TIES:
                giver, taker = rng.permutation(list(new))[:2]
                new[taker] = tied(new[taker], new[giver] if is_complex(new[taker]) else new[giver].real, rng)
            leaves = program.leaves
            trial = program.with_steps(
                {a: replace(leaves[a], value=x.astype(leaves[a].value.dtype)) for a, x in new.items()}
            )
            if is_regular(trial):
                program = trial
                break
    return program
