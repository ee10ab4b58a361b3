"""Ops that join arrays, or split one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, Ints, along, cached
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.registry import op


def _others(d: Draw, x: Slot, axis: int | None = None) -> list[Slot]:
    """Operands to join with `x`, of its shape except along `axis`."""
    others = []
    for _ in range(d.choice(0, 1, 1, 1, 2, 3)):
        shape = tuple(d.side() if axis is not None and k == axis % x.ndim else n for k, n in enumerate(x.shape))
        others.append(x if d.chance(0.2) else d.shaped(*shape))
    return d.shuffled([x, *others])


def _concatenate(d: Draw) -> Call:
    x = d.array(1)
    axis = d.axis(x.ndim)
    return call(*_others(d, x, axis), axis=axis if d.chance(0.9) else None)


@op(_concatenate)
def concatenate(*arrays: Array, axis: int | None = 0) -> Array:
    return np.concatenate(arrays, axis)


def _stack(d: Draw) -> Call:
    x = d.array(0, 4)
    return call(*_others(d, x), axis=d.axis(x.ndim + 1))


@op(_stack)
def stack(*arrays: Array, axis: int = 0) -> Array:
    return np.stack(arrays, axis)


def _joining(name: str, join: Callable[..., Array], max_rank: int) -> None:
    op(lambda d: call(*_others(d, d.array(0, max_rank))), name)(lambda *arrays: join(arrays))


_joining("hstack", np.hstack, 4)
_joining("vstack", np.vstack, 4)
_joining("dstack", np.dstack, 4)
_joining("column_stack", np.column_stack, 2)


def _append(d: Draw) -> Call:
    x = d.array()
    return call(x, d.shaped(*x.shape), axis=d.axis(x.ndim)) if x.ndim and d.chance() else call(x, d.array(0, 2))


@op(_append)
def append(x: Array, values: Array, *, axis: int | None = None) -> Array:
    return np.append(x, values, axis)


def _cuts(d: Draw, n: int, even: bool) -> dict[str, Any]:
    """A count of sections or a tuple of positions, and which of the pieces is the result."""
    if n > 1 and d.chance(0.4):
        cuts = tuple(sorted(d.shuffled(range(1, n))[: d.integer(1, 2)]))
        return {"sections": cuts, "pick": d.integer(0, len(cuts))}
    count = d.choice(*(k for k in range(1, min(n, 4) + 1) if n % k == 0 or not even))
    return {"sections": count, "pick": d.integer(0, count - 1)}


def _split(even: bool) -> Callable[[Draw], Call]:
    def draw(d: Draw) -> Call:
        x = d.array(1)
        axis = d.axis(x.ndim)
        return call(x, axis=axis, **_cuts(d, x.shape[axis], even))

    return draw


@cached
def _piece(cut: Callable[..., list[Array]], n: int, sections: Ints, pick: int) -> slice:
    piece = cut(np.arange(n), sections)[pick]
    return slice(piece[0], piece[-1] + 1) if piece.size else slice(0)


@op(_split(even=True))
def split(x: Array, *, sections: Ints, pick: int, axis: int = 0) -> Array:
    """Piece number `pick`, so that the other pieces get no cotangent."""
    return x[along(axis, x.ndim, _piece(np.split, x.shape[axis], sections, pick))]


@op(_split(even=False))
def array_split(x: Array, *, sections: Ints, pick: int, axis: int = 0) -> Array:
    return x[along(axis, x.ndim, _piece(np.array_split, x.shape[axis], sections, pick))]


def _splitting(name: str, min_rank: int, axis: int) -> None:
    def draw(d: Draw) -> Call:
        x = d.array(min_rank)
        return call(x, **_cuts(d, x.shape[min(axis, x.ndim - 1)], even=True))

    @op(draw, name)
    def forward(x: Array, *, sections: Ints, pick: int) -> Array:
        if x.ndim < min_rank:
            raise ValueError(f"{name} takes an input of rank {min_rank} or more")
        return split(x, sections=sections, pick=pick, axis=min(axis, x.ndim - 1))


_splitting("vsplit", 2, 0)
_splitting("hsplit", 1, 1)
_splitting("dsplit", 3, 2)
