"""Which calls a back end can express, told from its table alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuzzgrad.backends.base import Backend
from fuzzgrad.errors import Unsupported, UsageError
from fuzzgrad.ops.reference import evaluate, is_regular
from fuzzgrad.program.dtypes import NAMES, is_complex, of_kind
from fuzzgrad.program.graph import Leaf, Node, Program, Step


def expresses(backend: Backend, node: Node, steps: Sequence[Step], values: Sequence[Any], dtype: str) -> bool:
    leaves = [steps[a] for a in node.args]
    if backend.takes_any_arrays(node) and not any(isinstance(s, Leaf) and s.is_scalar for s in leaves):
        return True
    dtypes = [
        NAMES[s.value.dtype] if isinstance(s, Leaf) and not s.is_scalar else of_kind(dtype, is_complex(values[a]))
        for a, s in zip(node.args, leaves, strict=True)
    ]
    try:
        backend.spell(node, [f"v{a}" for a in node.args], [values[a] for a in node.args], dtypes)
    except Unsupported:
        return False
    return True


def expresses_with_repairs(
    backend: Backend, dtype: str, node: Node, steps: Sequence[Step], values: Sequence[Any], attempt: int = 0
) -> bool:
    """Whether the table has the call, and also the `add` and `cast` that were inserted to make its operands fit.

    The arguments from `node` on are those of the builder's `accept`. Every `attempt` gets the same answer.
    """
    repairs = [step for a in node.args if isinstance(step := steps[a], Node) and step.repair]
    return expresses(backend, node, steps, values, dtype) and all(
        expresses_with_repairs(backend, dtype, repair, steps, values) for repair in repairs
    )


def require_support(backend: Backend, ops: Sequence[str], dtype: str) -> None:
    """Raise a `UsageError` for an op or a dtype that the back end lacks."""
    for op in ops:
        if op not in backend.spellings:
            raise UsageError(f"back end {backend.name!r} does not support {op}: {backend.why_not(op)}")
    if dtype not in backend.dtypes:
        raise UsageError(f"back end {backend.name!r} has no {dtype}; it has {', '.join(backend.dtypes)}")


def expresses_all(backend: Backend, program: Program) -> bool:
    values = evaluate(program.steps)
    return all(expresses(backend, node, program.steps, values, program.dtype) for node in program.nodes.values())


def is_runnable(backend: Backend, program: Program) -> bool:
    """Whether an edited program is still one that the generator could have made for this back end."""
    return bool(program.variables) and is_regular(program) and expresses_all(backend, program)
