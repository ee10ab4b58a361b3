"""Programs to and from JSON data. JSON alone loses tuples, slices, empty shapes, NaN, and 1.0 against 1."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.program.dtypes import DTYPES, NAMES, is_float, widen
from fuzzgrad.program.graph import LAYOUTS, Body, Leaf, Node, Program, Step

T = TypeVar("T")
MAX_STEPS = 2000
MAX_ELEMENTS = 100_000
MAX_NESTING = 6
MAX_ITEMS = 20_000
_WORDS = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_REQUIRED: Any = object()


def field(data: Any, key: str, kind: type[T], default: T = _REQUIRED) -> T:
    """`data[key]`, which must be of type `kind`."""
    if not isinstance(data, dict):
        raise UsageError(f"expected an object with the key {key!r}, got {type(data).__name__}")
    if key not in data or data[key] is None:
        if default is _REQUIRED:
            raise UsageError(f"the key {key!r} is missing")
        return default
    if type(data[key]) is not kind:
        raise UsageError(f"{key!r} must be of type {kind.__name__}, got {type(data[key]).__name__}")
    return data[key]


def one_of(data: Any, key: str, known: Collection[str], default: str = _REQUIRED) -> str:
    value = field(data, key, str, default)
    if value not in known:
        raise unknown_name(key, value[:80], known)
    return value


def encode_number(x: Any) -> Any:
    return str(x) if isinstance(x, float) and not math.isfinite(x) else x


def decode_number(data: Any) -> float:
    if type(data) is float or (type(data) is int and abs(data) < 2**63):
        return float(data)
    if isinstance(data, str) and data in _WORDS:
        return _WORDS[data]
    raise UsageError(f"expected a number, got {type(data).__name__}")


def encode_array(array: np.ndarray) -> dict[str, Any]:
    flat = widen(array).ravel()
    data = [encode_number(x) for x in (flat.view(np.float64) if flat.dtype.kind == "c" else flat).tolist()]
    return {"dtype": NAMES[array.dtype], "shape": list(array.shape), "data": data}


def decode_array(data: Any) -> np.ndarray:
    dtype, shape, items = DTYPES[one_of(data, "dtype", DTYPES)], field(data, "shape", list), field(data, "data", list)
    if len(shape) > 16 or not all(type(n) is int and 0 <= n <= MAX_ELEMENTS for n in shape):
        raise UsageError(f"a shape is at most 16 whole numbers from 0 to {MAX_ELEMENTS:,}")
    # An empty array counts too: a sum along its empty axis has the size of the other axes.
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise UsageError(f"an array of shape {shape} is beyond the limit of {MAX_ELEMENTS:,} elements")
    if len(items) != math.prod(shape) * (parts := 1 + (dtype.kind == "c")):
        raise UsageError(f"an array of shape {shape} holds {len(items)} values" + ", two for each" * (parts - 1))
    if dtype.kind not in "ib":
        try:
            with np.errstate(over="raise"):
                flat = np.array([decode_number(x) for x in items])
                return (flat.view(np.complex128) if parts == 2 else flat).astype(dtype).reshape(shape)
        except FloatingPointError:
            raise UsageError(f"an array of {dtype} holds a value that is too large for it") from None
    if not all(type(x) is (bool if dtype.kind == "b" else int) and abs(x) < 2**31 for x in items):
        raise UsageError(f"an array of {dtype} holds a value that is not one")
    return np.array(items, dtype).reshape(shape)


def encode_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        return encode_value(value.item())
    if isinstance(value, float) and (not math.isfinite(value) or value.is_integer()):
        return {"float": encode_number(value)}
    if isinstance(value, complex):
        return {"complex": [encode_number(value.real), encode_number(value.imag)]}
    if isinstance(value, Body):
        return {"arity": value.arity, "steps": list(map(_encode_step, value.nodes)), "results": list(value.results)}
    if isinstance(value, tuple | list):
        return [encode_value(item) for item in value]
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    if isinstance(value, np.ndarray):
        return encode_array(value)
    return {"ellipsis": True} if value is Ellipsis else value


def decode_value(data: Any, depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        raise UsageError(f"an attribute is nested more than {MAX_NESTING} deep")
    if isinstance(data, list):
        if len(data) > MAX_ITEMS:
            raise UsageError(f"a list in an attribute has more than {MAX_ITEMS:,} items")
        return tuple(decode_value(item, depth + 1) for item in data)
    if isinstance(data, str) and len(data) > MAX_ITEMS:
        raise UsageError(f"a string in an attribute has more than {MAX_ITEMS:,} characters")
    if type(data) is int and abs(data) > MAX_ELEMENTS:
        raise UsageError(f"a whole number in an attribute is beyond {MAX_ELEMENTS:,}")
    if not isinstance(data, dict):
        return data
    if "float" in data:
        return decode_number(data["float"])
    if "complex" in data:
        if len(parts := field(data, "complex", list)) != 2:
            raise UsageError("a complex number is two numbers")
        return complex(*map(decode_number, parts))
    if "slice" in data:
        ends = field(data, "slice", list)
        if len(ends) != 3 or not all(end is None or type(end) is int for end in ends):
            raise UsageError("a slice is three whole numbers or nulls")
        return slice(*ends)
    return Ellipsis if "ellipsis" in data else decode_array(data)


def _encode_step(step: Step) -> dict[str, Any]:
    if isinstance(step, Node):
        attrs = {key: encode_value(value) for key, value in step.attrs.items()}
        return {
            "op": step.op,
            "args": list(step.args),
            "attrs": attrs,
            "spelling": step.spelling,
            "repair": step.repair,
        }
    if step.is_scalar:
        return {"scalar": encode_value(step.value)}
    return {"variable": step.variable, "layout": step.layout, **encode_array(step.value)}


def _decode_body(data: Any, arity: int) -> Body:
    listed, results = field(data, "steps", list), field(data, "results", list)
    if field(data, "arity", int) != arity:
        raise UsageError(f"a body's 'arity' must be the number of its call's operands, {arity}")
    if len(listed) > MAX_STEPS:
        raise UsageError(f"a body has {len(listed):,} steps; the limit is {MAX_STEPS:,}")
    steps = [_decode_step(item, arity + k, nested=True) for k, item in enumerate(listed)]
    if len(nodes := tuple(step for step in steps if isinstance(step, Node))) < len(steps):
        raise UsageError("the steps of a body must be ops")
    if not (0 < len(results) <= min(2, arity) and all(type(i) is int and 0 <= i < arity + len(nodes) for i in results)):
        raise UsageError("a body's 'results' must list one or two of its values")
    return Body(arity, nodes, tuple(results))


def _decode_step(data: Any, position: int, nested: bool = False) -> Step:
    if isinstance(data, dict) and "op" in data:
        args = field(data, "args", list)
        if not args or not all(type(a) is int and 0 <= a < position for a in args):
            raise UsageError("'args' must list earlier steps")
        if len(args) > MAX_STEPS:
            raise UsageError(f"'args' lists {len(args):,} steps; the limit is {MAX_STEPS:,}")
        attrs = {}
        for key, value in sorted(field(data, "attrs", dict, {}).items()):
            if (is_body := isinstance(value, dict) and "steps" in value) and nested:
                raise UsageError("a body cannot hold another")
            attrs[key] = _decode_body(value, len(args)) if is_body else decode_value(value)
        spelling, repair = field(data, "spelling", int, 0), field(data, "repair", bool, False)
        return Node(field(data, "op", str), tuple(args), attrs, spelling, repair)
    if isinstance(data, dict) and "scalar" in data:
        value = decode_value(data["scalar"])
        if type(value) not in (int, float, complex):
            raise UsageError("a scalar must be a number")
        return Leaf(value)
    leaf = Leaf(decode_array(data), field(data, "variable", bool, False), one_of(data, "layout", LAYOUTS, "c"))
    if leaf.variable and not is_float(leaf.value):
        raise UsageError("a variable must hold floats")
    return leaf


def encode_program(program: Program) -> dict[str, Any]:
    return {
        "steps": [_encode_step(step) for step in program.steps],
        "outputs": list(program.outputs),
        "cotangents": [{"layout": w.layout, **encode_array(w.value)} for w in program.cotangents],
    }


def decode_program(data: Any) -> Program:
    """The program in `data`, well formed as a graph. Raises a `UsageError` that names the fault."""
    listed = field(data, "steps", list)
    if len(listed) > MAX_STEPS:
        raise UsageError(f"the program has {len(listed):,} steps; the limit is {MAX_STEPS:,}")
    steps = []
    for position, item in enumerate(listed):
        try:
            steps.append(_decode_step(item, position))
        except UsageError as error:
            raise UsageError(f"step {position}: {error}") from None
    outputs = field(data, "outputs", list)
    if not all(type(i) is int and 0 <= i < len(steps) and isinstance(steps[i], Node) for i in outputs):
        raise UsageError("'outputs' must list steps that are ops")
    cotangents = [
        Leaf(decode_array(w), False, one_of(w, "layout", LAYOUTS, "c")) for w in field(data, "cotangents", list)
    ]
    program = Program(tuple(steps), tuple(outputs), tuple(cotangents))
    if not (program.variables and 0 < len(set(outputs)) == len(outputs) == len(cotangents)):
        raise UsageError("a program needs a variable, an output, and one cotangent for each output")
    return program
