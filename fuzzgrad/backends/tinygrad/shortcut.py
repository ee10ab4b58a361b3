"""tinygrad's own graph of both passes, evaluated in NumPy. That skips its scheduler, simplifier and code generator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from tinygrad import Context, dtypes

from fuzzgrad.backends.tinygrad.driver import DEV, tensor, value_and_vjp

__all__ = ["on_numpy", "value_and_vjp"]

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "EXP2": np.exp2,
    "LOG2": np.log2,
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "RECIPROCAL": np.reciprocal,
    "NEG": np.negative,
    "TRUNC": np.trunc,
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "FDIV": np.divide,
    "POW": np.power,
    "MAX": np.maximum,
    "FLOORDIV": np.floor_divide,
    "FLOORMOD": np.mod,
    "CMOD": np.fmod,
    "CDIV": lambda x, y: (x - np.fmod(x, y)) // y,
    "CMPLT": np.less,
    "CMPNE": np.not_equal,
    "CMPEQ": np.equal,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "SHL": np.left_shift,
    "SHR": np.right_shift,
    "WHERE": np.where,
    "STACK": lambda *xs: np.stack(xs),
    **dict.fromkeys(["CAST", "COPY", "DETACH", "CONTIGUOUS", "CONTIGUOUS_BACKWARD"], lambda x: x),
}
# Each takes a node and the value of its first source. Any further sources only spell out the node's argument.
_OF_ONE_SOURCE: dict[str, Callable[[Any, np.ndarray], Any]] = {
    "RESHAPE": lambda u, x: x.reshape(u.shape),
    "EXPAND": lambda u, x: np.broadcast_to(x, u.shape),
    "PERMUTE": lambda u, x: x.transpose(u.marg),
    "FLIP": lambda u, x: np.flip(x, tuple(np.flatnonzero(u.marg))),
    "SHRINK": lambda u, x: x[tuple(slice(start, start + size) for start, size in u.marg)],
    "PAD": lambda u, x: np.pad(
        x, [(start, size - start - n) for (start, size), n in zip(u.marg, x.shape, strict=True)]
    ),
    "BITCAST": lambda u, x: x.copy().view(_dtype(u)),
    "REDUCE": lambda u, x: _ELEMENTWISE[u.arg[0].name].reduce(x, tuple(range(u.arg[1]))),  # type: ignore[attr-defined]
}
_WITHOUT_FORMAT = {dtypes.bfloat16: ml_dtypes.bfloat16, dtypes.weakfloat: np.float64, dtypes.weakint: np.int64}


def _dtype(u: Any) -> Any:
    return _WITHOUT_FORMAT.get(u.dtype) or np.dtype(u.dtype.fmt)


def _sources(u: Any) -> Any:
    if u.op.name == "AFTER" and len(u.src) == 2 and u.src[1].op.name == "STORE" and u.src[1].src[0] is u.src[0]:
        return u.src[1].src[1:]  # A clone has the value that is stored in it.
    return u.src if u.op.name in _ELEMENTWISE else u.src[:1] if u.op.name in _OF_ONE_SOURCE else ()


def _apply(u: Any, operands: list[np.ndarray]) -> Any:
    if (name := u.op.name) in _ELEMENTWISE:
        return _ELEMENTWISE[name](*operands)
    if name in _OF_ONE_SOURCE:
        return _OF_ONE_SOURCE[name](u, *operands)
    if name == "AFTER" and operands:
        return np.broadcast_to(operands[0], u.shape)
    if name == "CONST":
        return u.arg
    if name == "BUFFER" and u.buffer.is_allocated():
        return u.buffer.numpy()
    raise LookupError(f"there is no shortcut for {name}")


def _evaluate(result: Any, values: dict[Any, np.ndarray]) -> np.ndarray:
    pending = [result]
    while pending:
        if (u := pending.pop()) not in values:
            if waiting := [source for source in _sources(u) if source not in values]:
                pending += [u, *waiting]
            else:
                value = _apply(u, [values[source] for source in _sources(u)])
                values[u] = np.asarray(value).astype(_dtype(u), copy=False)
    return values[result]


def on_numpy(step: Any) -> Any:
    """The graph is built at the first call, and later calls give its inputs new values."""
    inputs: list[Any] = []
    results: list[list[Any]] = []

    def run(*groups: Any) -> Any:
        if not results:
            # Neither tinygrad's checks of each node nor its notes of the calls change the graph.
            with Context(DEV=DEV, PARALLEL=0, SPEC=0, TRACEMETA=0):
                tensors = [[tensor(array) for array in group] for group in groups]
                inputs[:] = [t.uop for group in tensors for t in group]
                results[:] = [[t.uop for t in group] for group in step(*tensors)]
        values = dict(zip(inputs, (array for group in groups for array in group), strict=True))
        return [[_evaluate(u, values) for u in group] for group in results]

    return run
