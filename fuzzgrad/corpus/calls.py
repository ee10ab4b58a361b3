"""Whether the calls of a program from a file are well formed and affordable. Each is checked before it is evaluated."""

from __future__ import annotations

import inspect
import math
import re
import warnings
from typing import Any

import numpy as np

from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.ops import reference
from fuzzgrad.ops.registry import find_op
from fuzzgrad.ops.work import work
from fuzzgrad.program.codec import MAX_ELEMENTS, one_of
from fuzzgrad.program.dtypes import INEXACT, is_complex, is_float
from fuzzgrad.program.graph import Body, Node, Program

# The elements that one call, and a whole program, may work on. At the largest `max_size`, a call takes up to 1,600,000.
MAX_WORK, MAX_TOTAL_WORK = 4_000_000, 20_000_000
_NUMBER = re.compile(r"(bool|int|float)( \| None)?")


def check_calls(program: Program) -> None:
    """Raises a `UsageError` that names the fault."""
    for node in program.calls:
        _check_attributes(node)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            unrolled, values = _evaluate(program)
        reference.step_dtypes(unrolled.steps, values)
    except UsageError:
        raise
    except Exception as error:  # NumPy and SciPy refuse a malformed call in many ways.
        raise UsageError(f"the program cannot be evaluated: {str(error)[:200] or type(error).__name__}") from None
    for i, j, w in zip(program.outputs, unrolled.outputs, program.cotangents, strict=True):
        y = values[j]
        if not (is_float(y) and is_float(w.value) and (y.shape, is_complex(y)) == (w.value.shape, is_complex(w.value))):
            raise UsageError(f"the cotangent of step {i} must be {'complex ' * is_complex(y)}floats of shape {y.shape}")


def _check_attributes(node: Node) -> None:
    op = find_op(node.op[:80])
    for key, value in node.attrs.items():
        if key not in op.parameters:
            raise unknown_name(f"attribute of {node.op}", key[:80], op.parameters)
        # An array in the place of a number would be broadcast, and a string repeated, beyond what `work` expects.
        declared = str(inspect.signature(op.forward).parameters[key].annotation)
        if _NUMBER.fullmatch(declared) and isinstance(value, tuple | str | np.ndarray):
            raise UsageError(f"the attribute {key!r} of {node.op} must be of type {declared}")
        if (declared == "Body") != isinstance(value, Body):
            raise UsageError(f"the attribute {key!r} of {node.op} must {'not ' * (declared != 'Body')}be a body")
    if node.op == "cast":
        one_of(dict(node.attrs), "dtype", INEXACT)


def _evaluate(program: Program) -> tuple[Program, list[Any]]:
    total = 0.0

    def apply(position: int, node: Node, operands: list[Any]) -> np.ndarray:
        nonlocal total
        total += (needed := work(node.op, operands, dict(node.attrs)))
        if not needed <= MAX_WORK:
            raise UsageError(f"step {position}: {node.op} works on {needed:,.0f} elements; the limit is {MAX_WORK:,}")
        if total > MAX_TOTAL_WORK:
            raise UsageError(f"step {position}: the program works on more than {MAX_TOTAL_WORK:,} elements in all")
        entry = find_op(node.op)
        entry.for_operands(operands)  # This raises for a complex operand of a real op.
        if not (entry.takes_empty or all(map(np.size, operands))):
            raise UsageError(f"step {position}: an operand of {node.op} is empty")
        value = reference.apply_to(node, operands)
        if math.prod(filter(None, value.shape)) > MAX_ELEMENTS:
            raise UsageError(f"step {position}: {node.op} makes more than {MAX_ELEMENTS:,} elements")
        return value

    return reference.unroll(program, apply)
