"""Which calls a back end can express, told from its table alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from fuzzgrad.backends.base import Backend
from fuzzgrad.errors import Unsupported, UsageError
from fuzzgrad.ops.reference import evaluate, is_regular, varies
from fuzzgrad.program.dtypes import NAMES, is_complex, of_kind
from fuzzgrad.program.graph import Leaf, Node, Program, Step


def expresses(
    backend: Backend, node: Node, steps: Sequence[Step], values: Sequence[Any], dtype: str, mode: str | None = None
) -> bool:
    """Without a `mode`, whether some mode has the call."""
    leaves, limits = [steps[a] for a in node.args], backend.limits(node)
    free = backend.takes_any_arrays(node) and not any(isinstance(s, Leaf) and s.is_scalar for s in leaves)
    if free and not limits:
        return True
    dtypes = [_own_dtype(s) or of_kind(dtype, is_complex(values[a])) for a, s in zip(node.args, leaves, strict=True)]
    operands = [values[a] for a in node.args]
    for limit in limits:
        if not limit.allows(mode) or limit.obstacle(node, operands, dtypes, partial(varies, steps)):
            return False
    try:
        return free or bool(backend.spell(node, [f"v{a}" for a in node.args], operands, dtypes))
    except Unsupported:
        return False


def _own_dtype(step: Step) -> str | None:
    if isinstance(step, Node):
        return step.attrs.get("dtype")
    return None if step.is_scalar else NAMES[step.value.dtype]


def declined(
    backend: Backend, source: Program, mode: str, steps: Sequence[Step], values: Sequence[Any], dtypes: Sequence[str]
) -> str | None:
    """Why the table's limits rule out a whole program, if they do. In `steps`, its loops are written out."""
    for node in source.calls:
        if not all(limit.allows(mode) for limit in backend.limits(node)):
            return f"the table has no {node.op} in mode {mode}"
    for node in (step for step in steps if isinstance(step, Node)):
        for limit in backend.limits(node):
            operands, kinds = ([each[a] for a in node.args] for each in (values, dtypes))
            if why := limit.obstacle(node, operands, kinds, partial(varies, steps)):
                return why
    return None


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
