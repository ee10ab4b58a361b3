"""The float64 reference interpreter, and the test that a program stays clear of every singularity."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.codec import MAX_ELEMENTS, MAX_STEPS
from fuzzgrad.program.dtypes import EPS, NAMES, is_complex, is_float, of_kind, precision_of, widen
from fuzzgrad.program.graph import Body, Leaf, Node, Program, Step, interpret

# The largest magnitude that a value may have: rules square their operands, which must not overflow.
LIMITS = {"float64": 1e6, "float32": 1e4, "float16": 120.0, "bfloat16": 1e3}
# Values keep this far from a kink, or this many roundings if that is more, so that no rounding carries them over it.
_KINK_MARGIN, _KINK_ROUNDINGS = 2e-3, 6
# Where an op compares terms of its own, they also keep this many roundings of those terms.
_TERM_ROUNDINGS = 2
# They keep further from a pole, near which the slope changes too fast for a step to follow.
_POLE_MARGIN = 0.02
# A change of the variables that is far inside these margins, and still breaks any tie that is there by chance.
_NUDGE = 1e-6


def apply(node: Node, values: Sequence[Any]) -> np.ndarray:
    return apply_to(node, [values[a] for a in node.args])


def apply_to(node: Node, operands: Sequence[Any]) -> np.ndarray:
    return np.asarray(catalogue()[node.op].forward(*operands, **node.attrs))


def evaluate(steps: Sequence[Step], leaves: Mapping[int, np.ndarray] | None = None) -> list[Any]:
    """The value of every step, with `leaves` in place of those steps' own values."""
    values = [widen(step.value) if isinstance(step, Leaf) else None for step in steps]
    for i, x in (leaves or {}).items():
        values[i] = x
    with np.errstate(all="ignore"):
        return interpret([(i, step) for i, step in enumerate(steps) if isinstance(step, Node)], values, _limited)


def _limited(position: int, node: Node, operands: Sequence[Any]) -> np.ndarray:
    if (value := apply_to(node, operands)).size > MAX_ELEMENTS:
        raise ValueError(f"{node.op} makes more than {MAX_ELEMENTS:,} elements")
    return value


class _Placed(NamedTuple):
    position: int
    value: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.value)


def unroll(program: Program, apply: Callable[[int, Node, list[Any]], Any] = _limited) -> tuple[Program, list[Any]]:
    """The same function with each loop and branch written out, and the value of each of its steps.

    The steps that join a body's copies are marked as repairs. `apply` is told the position in `program`.
    """
    steps: list[Step] = []
    values: list[Any] = []

    def place(step: Step, value: Any) -> _Placed:
        if len(steps) == MAX_STEPS:
            raise ValueError(f"with its loops written out, the program has more than {MAX_STEPS:,} steps")
        steps.append(step)
        values.append(value)
        return _Placed(len(steps) - 1, value)

    def emit(position: int, node: Node, operands: Sequence[Any]) -> _Placed:
        if expand := catalogue()[node.op].expand:
            return expand(lambda inner, args: emit(position, inner, args), *operands, **node.attrs)
        given = [x if isinstance(x, _Placed) else place(Leaf(x), x) for x in operands]
        node = replace(node, args=tuple(x.position for x in given))
        return place(node, apply(position, node, [x.value for x in given]))

    done: list[_Placed] = []
    with np.errstate(all="ignore"):
        for i, step in enumerate(program.steps):
            if isinstance(step, Leaf):
                done.append(place(step, widen(step.value)))
            else:
                done.append(emit(i, step, [done[a] for a in step.args]))
    return Program(tuple(steps), tuple(done[i].position for i in program.outputs), program.cotangents), values


def unrolled(program: Program) -> Program:
    """`program`, or its unrolled form if it has a loop or a branch."""
    return unroll(program)[0] if program.has_bodies else program


def varies(steps: Sequence[Step], i: int) -> bool:
    """Whether a gradient flows back from step `i`."""
    pending, seen = [i], {i}
    while pending:
        if isinstance(step := steps[pending.pop()], Leaf):
            if step.variable:
                return True
        elif not catalogue()[step.op].flat:
            # Each step is visited once, since the number of paths doubles wherever a value is used twice.
            pending += set(step.args) - seen
            seen.update(step.args)
    return False


def result_dtype(node: Node, dtypes: Sequence[str], value: np.ndarray) -> str:
    """The dtype that a back end should give `node`. The reference itself computes in float64 throughout."""
    if not is_float(value):
        return NAMES[value.dtype]
    if node.op == "cast_like":
        return dtypes[node.args[1]]
    first = next(dtypes[a] for a in node.args if dtypes[a] in EPS)
    return node.attrs.get("dtype") or of_kind(first, is_complex(value))


def step_dtypes(steps: Sequence[Step], values: Sequence[Any]) -> list[str]:
    dtypes: list[str] = []
    for step, value in zip(steps, values, strict=True):
        if isinstance(step, Node):
            dtypes.append(result_dtype(step, dtypes, value))
        else:
            dtypes.append("scalar" if step.is_scalar else NAMES[step.value.dtype])
    return dtypes


def nudged(steps: Sequence[Step]) -> list[Any]:
    """Every value after a slight, generic change of the variables. It shows which ties are structural."""
    rng = np.random.default_rng(0)
    moved = {
        i: np.asarray(widen(step.value) + _NUDGE * rng.uniform(0.1, 1, step.value.shape))
        for i, step in enumerate(steps)
        if isinstance(step, Leaf) and step.variable
    }
    return evaluate(steps, moved)


def too_close(node: Node, values: Sequence[Any], dtype: str, elsewhere: Callable[[], Sequence[Any]]) -> Any:
    """None if `node` is clear of its kinks and poles, or else a mask of the distances that are too small."""
    operands = [values[a] for a in node.args]
    if (entry := catalogue()[node.op]).takes_empty and not all(map(np.size, operands)):
        return None
    entry = entry.for_operands(operands)
    margin = max(_KINK_MARGIN, _KINK_ROUNDINGS * EPS[dtype])
    if entry.poles is not None:
        close = ~(np.abs(entry.poles(*operands, **node.attrs)) >= max(margin, _POLE_MARGIN))
        if np.count_nonzero(close):
            return close
    if entry.kinks is not None:
        if entry.kink_terms is not None:
            margin = max(margin, _TERM_ROUNDINGS * EPS[dtype] * entry.kink_terms(*operands, **node.attrs))
        gaps = np.asarray(entry.kinks(*operands, **node.attrs))
        close = ~(np.abs(gaps) >= margin)
        if not np.count_nonzero(close):
            return None
        if not gaps[close].any():
            moved = elsewhere()
            close = close & (np.asarray(entry.kinks(*[moved[a] for a in node.args], **node.attrs)) != 0)
        if close.any():
            return close
    return None


def in_range(value: np.ndarray, dtype: str) -> bool:
    """Whether a result is fit to go on with: finite and of moderate size."""
    if dtype not in EPS:
        return True
    # The norm is quicker to come by than the largest element, and mostly small enough.
    limit = LIMITS[precision_of(dtype)]
    return bool(np.vdot(value, value).real <= limit**2 or np.abs(value).max() <= limit)


def _is_clear(program: Program, i: int, values: Sequence[Any], dtypes: Sequence[str]) -> bool:
    node = program.nodes[i]
    operands, entry = [values[a] for a in node.args], catalogue()[node.op]
    if not (values[i].size if all(map(np.size, operands)) else entry.takes_empty):
        return False
    pairs = zip(entry.for_operands(operands).domains(operands, node.attrs), operands, strict=True)
    if not all(d.contains(np.asarray(x)) for d, x in pairs if is_float(x) or isinstance(x, float)):
        return False
    if not entry.mixes and len({is_complex(x) for x in operands if is_float(x)}) > 1:
        return False
    precision = dtypes[i] if dtypes[i] in EPS else program.dtype
    return too_close(node, values, precision, lambda: nudged(program.steps)) is None and in_range(values[i], dtypes[i])


def _keeps_its_state(node: Node, steps: Sequence[Step]) -> bool:
    """Whether each body gives back a state like the one that it took, as the frameworks' constructs demand."""
    values = evaluate(steps)
    dtypes, state = step_dtypes(steps, values), node.args[0]
    given = [values[a] for a in node.args], [dtypes[a] for a in node.args]
    ends = [[each[body.results[0]] for each in first_trip(body, *given)] for body in node.bodies.values()]
    return all(np.shape(value) == values[state].shape and dtype == dtypes[state] for value, dtype in ends)


def first_trip(body: Body, operands: Sequence[Any], dtypes: Sequence[str]) -> tuple[list[Any], list[str]]:
    """Each value inside a body, and its dtype, for the call's own `operands`. A second parameter is a first row."""
    values, dtypes = list(operands), list(dtypes)
    if len(body.results) == 2:
        values[1] = values[1][0, ...]
    with np.errstate(all="ignore"):
        for node in body.nodes:
            values.append(apply(node, values))
            dtypes.append(result_dtype(node, dtypes, values[-1]))
    return values, dtypes


def is_regular(program: Program) -> bool:
    """Whether `program` is well formed, with every operand inside its domain and clear of kinks and poles.

    That holds on each trip of a loop, and in both branches.
    """
    try:
        if not all(_keeps_its_state(node, program.steps) for node in program.nodes.values() if node.bodies):
            return False
        program = unrolled(program)
        values = evaluate(program.steps)
        dtypes = step_dtypes(program.steps, values)
        with np.errstate(all="ignore"):
            if not all(_is_clear(program, i, values, dtypes) for i in program.nodes):
                return False
    except Exception:  # NumPy and SciPy refuse a malformed call in many ways.
        return False
    live = program.downstream(program.variables)
    pairs_out = zip(program.outputs, program.cotangents, strict=True)
    return all(i in live and is_float(values[i]) and values[i].shape == w.value.shape for i, w in pairs_out)
