"""The float64 reference interpreter, and the test that a program stays clear of every singularity."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.codec import MAX_ELEMENTS
from fuzzgrad.program.dtypes import EPS, NAMES, is_float, widen
from fuzzgrad.program.graph import Leaf, Node, Program, Step, interpret

# The largest magnitude that a value may have: rules square their operands, which must not overflow.
LIMITS = {"float64": 1e6, "float32": 1e4, "float16": 120.0, "bfloat16": 1e3}
# Values keep this far from a kink, or this many roundings if that is more, so that no rounding carries them over it.
_KINK_MARGIN, _KINK_ROUNDINGS = 2e-3, 6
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


def result_dtype(node: Node, dtypes: Sequence[str], value: np.ndarray) -> str:
    """The dtype that a back end should give `node`. The reference itself computes in float64 throughout."""
    if not is_float(value):
        return NAMES[value.dtype]
    if node.op == "cast_like":
        return dtypes[node.args[1]]
    return node.attrs.get("dtype") or next(dtypes[a] for a in node.args if dtypes[a] in EPS)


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
    entry = catalogue()[node.op]
    operands = [values[a] for a in node.args]
    margin = max(_KINK_MARGIN, _KINK_ROUNDINGS * EPS[dtype])
    if entry.poles is not None:
        close = ~(np.abs(entry.poles(*operands, **node.attrs)) >= max(margin, _POLE_MARGIN))
        if np.count_nonzero(close):
            return close
    if entry.kinks is not None:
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
    """Whether a result is fit to go on with: not empty, finite and of moderate size."""
    if value.size == 0 or dtype not in LIMITS:
        return value.size > 0
    # The norm is quicker to come by than the largest element, and mostly small enough.
    return bool((flat := value.ravel()).dot(flat) <= LIMITS[dtype] ** 2 or np.abs(value).max() <= LIMITS[dtype])


def is_regular(program: Program) -> bool:
    """Whether `program` is well formed, with every operand inside its domain and clear of kinks and poles."""
    try:
        values = evaluate(program.steps)
        dtypes = step_dtypes(program.steps, values)
        with np.errstate(all="ignore"):
            for i, node in program.nodes.items():
                operands = [values[a] for a in node.args]
                pairs = zip(catalogue()[node.op].domains(operands, node.attrs), operands, strict=True)
                if not all(d.contains(np.asarray(x)) for d, x in pairs if is_float(x) or isinstance(x, float)):
                    return False
                precision = dtypes[i] if dtypes[i] in EPS else program.dtype
                if too_close(node, values, precision, lambda: nudged(program.steps)) is not None:
                    return False
                if not in_range(values[i], dtypes[i]):
                    return False
    except Exception:  # NumPy and SciPy refuse a malformed call in many ways.
        return False
    live = program.downstream(program.variables)
    pairs_out = zip(program.outputs, program.cotangents, strict=True)
    return all(i in live and is_float(values[i]) and values[i].shape == w.value.shape for i, w in pairs_out)
