"""The classes of attribute and value that one call falls in: what coverage counts and what a signature lists.

Each trait names something awkward, so a plain call has none, and a shrunk case keeps only those that its bug needs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import has_repeats
from fuzzgrad.ops.indexing import writes_twice
from fuzzgrad.ops.matrices import Matrices, singular_values
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import EPS
from fuzzgrad.program.graph import Leaf, Node, Step

_INCIDENTAL = {"0-d", "axis of length 1", "rank 2+", "shapes differ"}


def traits(node: Node, steps: Sequence[Step], values: Sequence[Any]) -> frozenset[str]:
    entry, found = catalogue()[node.op], set(_of_operands(node, steps, values))
    for key, value in node.attrs.items():
        default = entry.parameters.get(key)
        if key == "limit" and entry.expand:
            found.update(["predicate false"] * bool(values[node.args[0]].sum() >= value))
            continue
        if type(default) is int and isinstance(value, tuple) and value and all(item == default for item in value):
            continue
        found.update(_of_attribute(key, value))
        if not isinstance(default, type):  # A required one has `Parameter.empty`.
            found.add(key)
    if "negative index" in found and _reads_twice(node, values):
        found.add("repeated index")
    if isinstance(entry.domain, Matrices) and _is_singular(values[node.args[0]]):
        found.add("singular matrix")
    if entry.expand and any(body.arity > len(body.results) for body in node.bodies.values()):
        found.add("closure")
    if node.spelling:
        found.add(f"spelling {node.spelling}")
    return frozenset(found)


def essential(found: frozenset[str]) -> frozenset[str]:
    """Without the traits that a smallest shape has by chance, which would split one bug into several."""
    if found - _INCIDENTAL:
        return found - _INCIDENTAL
    # Shapes can differ in several ways, none simpler than the rest.
    return frozenset({"shapes differ"}) if "shapes differ" in found else found


def _reads_twice(node: Node, values: Sequence[Any]) -> bool:
    """Whether two indices name one position, one of them from the end, as in [1, -2] on an axis of three."""
    shape, attrs = np.shape(values[node.args[0]]), node.attrs
    if node.op in ("getitem", "setitem"):
        return writes_twice(shape, attrs["key"])
    if node.op not in ("take", "take_along_axis") or 0 in shape:
        return False
    return has_repeats(values[node.args[1]] % (shape[attrs["axis"]] if "axis" in attrs else math.prod(shape)))


def _is_singular(x: np.ndarray) -> bool:
    if x.ndim < 2 or not x.size:
        return False
    sizes = singular_values(x)
    return bool((sizes[..., -1] <= sizes[..., 0] * max(x.shape[-2:]) * EPS["float64"]).any())


def _of_attribute(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from _of_subscripts(value) if key == "subscripts" else [f"{key}={value}"]
    elif value is None:
        yield f"None in {key}"
    elif isinstance(value, tuple | list):
        if len(value) > 1:
            yield f"{key} list"
        for item in value:
            yield from _of_attribute(key, item)
    elif isinstance(value, np.ndarray):
        yield f"{key} array"
        yield from _of_indices(value)
    elif isinstance(value, slice):
        if value.step not in (None, 1):
            yield "negative step" if value.step < 0 else "step"
    elif isinstance(value, int | float):
        if value < 0:
            yield f"negative {key}"
        if isinstance(value, float) and (value == 0 or math.isinf(value)):
            yield f"{key}={abs(value):g}"


def _of_subscripts(text: str) -> Iterator[str]:
    inputs, arrow, _ = text.replace("...", "").partition("->")
    if "..." in text:
        yield "ellipsis"
    if not arrow:
        yield "implicit output"
    if any(len(set(term)) < len(term) for term in inputs.split(",")):
        yield "repeated subscript"


def _of_indices(array: np.ndarray) -> Iterator[str]:
    if array.dtype.kind != "i":
        return
    flat = array.ravel().tolist()
    if len(set(flat)) < len(flat):
        yield "repeated index"
    if min(flat, default=0) < 0:
        yield "negative index"
    if array.ndim != 1:
        yield "index not 1-d"
    if array.itemsize == 4:
        yield "int32 index"


def _of_operands(node: Node, steps: Sequence[Step], values: Sequence[Any]) -> Iterator[str]:
    if len(set(node.args)) < len(node.args):
        yield "same tensor twice"
    shapes, numbers, kinds = set(), [], set()
    for a in dict.fromkeys(node.args):
        x, step = values[a], steps[a]
        if not isinstance(x, np.ndarray):
            yield "Python int" if isinstance(x, int) else "Python scalar"
            numbers.append(x)
            kinds.update(["c"] if isinstance(x, complex) else [])
        elif x.dtype.kind not in "fc":
            yield from ["empty"] * (not x.size)
            yield from _of_indices(x)
            shapes.update([x.shape] if x.dtype.kind == "b" else [])
        else:
            shapes.add(x.shape)
            numbers += x.ravel().tolist()
            kinds.add(x.dtype.kind)
            yield from _of_shape(x.shape)
            if isinstance(step, Leaf) and not step.variable:
                yield "constant operand"
            if step.layout != "c" if isinstance(step, Leaf) else not x.flags.c_contiguous:
                yield "not contiguous"
    if len(shapes) > 1:
        yield "shapes differ"
    distinct = set(numbers)
    if 0 in distinct:
        yield "exact zero"
    if len(distinct) < len(numbers) or len(set(node.args)) < len(node.args):
        yield "equal values"
    if "c" in kinds:
        yield from ["complex", "real and complex"][: len(kinds)]
        # A complex value counts as negative in the left half-plane.
        numbers = [part for z in distinct for part in (z.real, abs(z.imag))]
    low, high = min(numbers, default=0), max(numbers, default=0)
    if low < 0:
        yield "negative value"
    if max(-low, high) > 10:
        yield "large value"


@lru_cache(maxsize=4096)
def _of_shape(shape: tuple[int, ...]) -> tuple[str, ...]:
    holds = {"0-d": not shape, "axis of length 1": 1 in shape, "over 32 elements": math.prod(shape) > 32}
    holds["empty"] = 0 in shape
    return (*filter(holds.get, holds), *(f"rank {rank}+" for rank in range(2, len(shape) + 1)))
