"""`fuzzgrad ops NAME`: what the author of a table needs to know of one op."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import Any

import numpy as np

from fuzzgrad.backends.base import Backend
from fuzzgrad.ops.reference import evaluate
from fuzzgrad.ops.registry import Op
from fuzzgrad.program.graph import Body, Node, Program
from fuzzgrad.program.source import describe, literal
from fuzzgrad.report.script import function_source
from fuzzgrad.report.text import table
from fuzzgrad.strategies.builder import Space, build
from fuzzgrad.strategies.single import single_op_programs

# So many small calls are drawn, and so many of each attribute's values are shown.
_CALLS, _LARGEST, _VALUES = 200, 6, 6


def describe_op(op: Op, backends: Sequence[Backend]) -> Iterator[str]:
    """Its parts. Each of `backends` gets the lines that its table makes of a call."""
    programs = list(filter(None, (build([(op.name, seed)], Space(max_size=_LARGEST)) for seed in range(_CALLS))))
    calls = [_call(program, op) for program in programs]
    yield f"{op.name}({', '.join(_parameters(op, calls))})"
    if inspect.isfunction(op.forward) and (text := inspect.getdoc(op.forward)):
        yield indent(text, "    ")
    elif isinstance(op.forward, np.ufunc) or op.forward.__module__.partition(".")[0] in ("numpy", "scipy"):
        yield f"    As `{op.forward.__name__}` in NumPy or SciPy."
    if op.parameters:
        rows = [[key, _default(default), _values(key, calls)] for key, default in op.parameters.items()]
        yield table([["attribute", "default", "drawn as"], *rows])
        yield "An attribute at its default is left out of a call."
    if any(_holds_array(value) for call in calls for value in call.attrs.values()):
        yield "An array in an attribute is a NumPy array, which an entry may have to convert."
    if programs:
        example = _example(programs, op)
        result = describe(evaluate(example.steps)[example.outputs[0]], "c", 40)
        lines = [*example.listing()[: -len(example.outputs)], f"# {example.names[example.outputs[0]]} is {result}"]
        yield "Example:\n" + indent("\n".join(lines), "    ")
    for backend in backends:
        yield f"In {backend.name}:\n" + indent(_spelled(backend, op), "    ")


def _call(program: Program, op: Op) -> Node:
    return next(node for node in program.nodes.values() if node.op == op.name)


def _parameters(op: Op, calls: Sequence[Node]) -> list[str]:
    if not inspect.isfunction(op.forward):
        return list("xyzw"[: max(len(call.args) for call in calls)])
    listed = list(inspect.signature(op.forward).parameters.values())[bool(op.expand) :]
    return [str(inspect.Signature([p.replace(annotation=p.empty) for p in listed]))[1:-1]]


def _default(default: Any) -> str:
    return "required" if default is inspect.Parameter.empty else literal(default)


def _values(key: str, calls: Sequence[Node]) -> str:
    drawn = [call.attrs[key] for call in calls if key in call.attrs]
    texts = sorted(
        {"a function" if isinstance(value, Body) else literal(value) for value in drawn}, key=lambda t: (len(t), t)
    )
    # Evenly spread, so that long values, such as tuples, show too.
    picked = dict.fromkeys(texts[k * (len(texts) - 1) // (_VALUES - 1)] for k in range(_VALUES if texts else 0))
    return " | ".join([*picked, *["..."] * (len(texts) > len(picked))])


def _holds_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (isinstance(value, tuple) and any(map(_holds_array, value)))


def _example(programs: Sequence[Program], op: Op) -> Program:
    """The shortest of those whose values are all different, and that show the most."""

    def merit(program: Program) -> tuple[int, ...]:
        call, values = _call(program, op), [x for leaf in program.variables.values() for x in leaf.value.flat]
        distinct = 1 < len(set(values)) == len(values) and len(set(call.args)) == len(call.args)
        return distinct, len(call.attrs), any(map(_holds_array, call.attrs.values())), -len(repr(program))

    return max(programs, key=merit)


def _spelled(backend: Backend, op: Op) -> str:
    if op.name not in backend.spellings:
        return backend.why_not(op.name)
    lines = []
    for spelling in range(backend.spellings[op.name]):
        drawn = (single_op_programs(backend, op.name, dtype, _VALUES, _LARGEST, spelling) for dtype in backend.dtypes)
        if programs := next(filter(None, drawn), None):
            lines += [
                line.removeprefix("    ") for line in function_source(backend, _example(programs, op)).split("\n")[1:-1]
            ]
    return "\n".join(lines)
