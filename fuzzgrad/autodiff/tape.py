"""A small reverse-mode engine. Forward values come from the catalogue; `rules` holds the derivatives.

A complex cotangent multiplies a tangent as it is, as in JAX. So a holomorphic op has the same rule as for real values.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzgrad.autodiff.rules import RULES
from fuzzgrad.ops.reductions import sum_to_size
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import NAMES, is_float, narrowed, widen

_serials = itertools.count()


@dataclass(eq=False)
class Tensor:
    """A value, the operands that it came from, and the map from its cotangent to theirs."""

    value: np.ndarray
    parents: Sequence[Any] = ()
    pullback: Callable[[np.ndarray], Sequence[Any]] | None = None
    serial: int = field(default_factory=_serials.__next__)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape


def _working(x: Any) -> Any:
    # As kernels do, compute 16-bit floats in float32 and round each result.
    return x.astype(np.float32) if is_float(x) and x.itemsize == 2 else x


def apply(op: str, /, *operands: Any, **attrs: Any) -> Tensor:
    """Run an op of the catalogue on tensors, arrays and Python numbers, and record it."""
    given = [x.value if isinstance(x, Tensor) else x for x in operands]
    xs = [_working(x) for x in given]
    y = np.asarray(catalogue()[op].forward(*xs, **attrs))
    if not is_float(y):
        return Tensor(y)
    like = given[1] if op == "cast_like" else next(x for x in given if is_float(x))
    dtype = attrs["dtype"] if op == "cast" else NAMES[like.dtype]
    return Tensor(
        y if y.dtype == like.dtype and op != "cast" else narrowed(y, dtype),
        operands,
        lambda g: RULES[op](_working(g), y, *xs, **attrs),
    )


def _unbroadcast(g: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if g.shape == shape:
        return g
    g = np.broadcast_to(g, np.broadcast_shapes(g.shape, shape))
    return sum_to_size(widen(g), shape=shape)


def backward(outputs: Sequence[Tensor], cotangents: Sequence[np.ndarray], inputs: Sequence[Tensor]) -> list[np.ndarray]:
    """The gradient, for each of `inputs`, of the sum of the outputs times their cotangents."""
    pending: dict[Tensor, np.ndarray] = {}
    done = {}

    def accumulate(tensor: Any, share: Any) -> None:
        if isinstance(tensor, Tensor) and share is not None:
            x, share = tensor.value, np.asarray(share)
            share = np.asarray(_unbroadcast(share if x.dtype.kind == "c" else share.real, x.shape)).astype(
                x.dtype, copy=False
            )
            pending[tensor] = np.asarray(pending[tensor] + share) if tensor in pending else share

    for output, cotangent in zip(outputs, cotangents, strict=True):
        accumulate(output, cotangent)
    while pending:
        # A tensor is made after its operands, so the newest one has all of its cotangent.
        tensor = max(pending, key=lambda t: t.serial)
        g = done[tensor] = pending.pop(tensor)
        shares = tensor.pullback(g) if tensor.pullback else ()
        # A rule stops at its last differentiable operand.
        for parent, share in zip(tensor.parents, shares, strict=False):
            accumulate(parent, share)
    return [done[x] if x in done else np.zeros_like(x.value) for x in inputs]
