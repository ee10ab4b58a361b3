"""Ops that read or build a diagonal or a triangle."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fuzzgrad.ops.arrays import Array, copied, moved, tril, triu
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import op


def _offset(min_rank: int, max_rank: int) -> Callable[[Draw], Call]:
    return lambda d: call(d.array(min_rank, max_rank), k=d.choice(0, 0, 1, -1, 2, -2))


@op(_offset(1, 5))
def tril_(x: Array, *, k: int = 0) -> Array:
    return tril(x, k)


@op(_offset(1, 5))
def triu_(x: Array, *, k: int = 0) -> Array:
    return triu(x, k)


@op(_offset(1, 2))
def diag(x: Array, *, k: int = 0) -> Array:
    return np.diag(x, k)


@op(_offset(1, 3))
def diagflat(x: Array, *, k: int = 0) -> Array:
    return copied(np.diagflat, x, k)


def _diagonal(d: Draw) -> Call:
    x = d.array(2)
    axis1, axis2 = d.choice((0, 1), (-1, -2), d.distinct_axes(x.ndim, 2), d.distinct_axes(x.ndim, 2))
    return call(x, offset=d.choice(0, 0, 0, 1, -1, 2), axis1=axis1, axis2=axis2)


@op(_diagonal)
def diagonal(x: Array, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return x.diagonal(offset, axis1, axis2)


@op(_diagonal)
def trace(x: Array, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return x.trace(offset, axis1, axis2)


def _diag_embed(d: Draw) -> Call:
    x = d.array(1, 3)
    axis1, axis2 = d.distinct_axes(x.ndim + 1, 2) if d.chance() else d.choice((-2, -1), (-1, -2))
    return call(x, offset=d.choice(0, 0, 0, 1, -1), axis1=axis1, axis2=axis2)


@op(_diag_embed)
def diag_embed(x: Array, *, offset: int = 0, axis1: int = -2, axis2: int = -1) -> Array:
    """Matrices with the last axis of `x` on a diagonal: the transpose of `diagonal`."""
    n = x.shape[-1] + abs(offset)
    out = np.zeros((*x.shape[:-1], n * n), np.result_type(x, float))
    out[..., max(offset, -offset * n) :: n + 1][..., : x.shape[-1]] = x
    return moved(out.reshape(*x.shape[:-1], n, n), (-2, -1), (axis1, axis2))
