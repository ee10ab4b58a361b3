"""Products and contractions."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, mean_of, moved
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.registry import op


def _pair(d: Draw, x: Slot, *shape: int) -> tuple[Slot, Slot]:
    return x, x if shape == x.shape and d.chance(0.4) else d.shaped(*shape)


def _matmul(d: Draw) -> Call:
    x = d.array(1, 4)
    if d.chance(0.2):
        return call(*_pair(d, x, x.shape[-1]))
    batch = d.partner(x.shape[:-2]) if d.chance(0.6) else d.shape(1, 2)[: max(0, 3 - x.ndim)]
    return call(*_pair(d, x, *(min(n, 6) if x.ndim < 3 else n for n in batch), x.shape[-1], d.side()))


op(_matmul, "matmul")(np.matmul)


def _dot(d: Draw) -> Call:
    x = d.array(0, 3)
    if x.ndim == 0 or d.chance(0.1):
        return call(x, d.array(0, 2) if x.ndim == 0 else d.shaped())
    return call(*_pair(d, x, *d.choice((x.shape[-1],), (x.shape[-1], d.side()), (d.side(), x.shape[-1], d.side()))))


op(_dot, "dot")(lambda x, y: np.dot(x, y))


def _inner(d: Draw) -> Call:
    x = d.array(0, 3)
    return call(*_pair(d, x, *d.shape(0, 2), *x.shape[-1:]))


op(_inner, "inner")(lambda x, y: np.inner(x, y))


def _vdot(d: Draw) -> Call:
    x = d.array()
    return call(*_pair(d, x, *(x.shape if d.chance(0.7) else d.reshaped(x.size))))


op(_vdot, "vdot")(lambda x, y: np.vdot(x, y))


def _any_two(d: Draw, max_rank: int) -> Call:
    x = d.array(0, max_rank)
    return call(*_pair(d, x, *(x.shape if d.chance(0.3) else d.shape(0, max_rank))))


op(lambda d: _any_two(d, d.choice(1, 1, 2)), "outer")(lambda x, y: np.outer(x, y))


@op(lambda d: _any_two(d, 3))
def kron(x: Array, y: Array) -> Array:
    rank = max(x.ndim, y.ndim)
    left, right = ((1,) * (rank - v.ndim) + v.shape for v in (x, y))
    blocks = x.reshape([k for n in left for k in (n, 1)]) * y.reshape([k for n in right for k in (1, n)])
    return blocks.reshape([n * m for n, m in zip(left, right, strict=True)])


def _tensordot(d: Draw) -> Call:
    x = d.array(0, 4)
    count = d.integer(0, min(x.ndim, 3))
    free = [d.side() for _ in range(d.integer(0, 2))]
    if d.chance(0.35):
        return call(*_pair(d, x, *x.shape[x.ndim - count :], *free), axes=count)
    left, right = d.distinct_axes(x.ndim, count), d.distinct_axes(count + len(free), count)
    shape = [d.side() for _ in range(count + len(free))]
    for i, j in zip(left, right, strict=True):
        shape[j] = x.shape[i]
    return call(*_pair(d, x, *shape), axes=(left[0], right[0]) if count == 1 and d.chance() else (left, right))


@op(_tensordot)
def tensordot(x: Array, y: Array, *, axes: Any = 2) -> Array:
    return np.tensordot(x, y, axes)


def _einsum(d: Draw) -> Call:
    sizes = {letter: d.side() for letter in "ijkl"}
    batch = tuple(d.side() for _ in range(d.integer(0, 2))) if d.chance(0.3) else None
    terms, operands = [], []
    for _ in range(d.choice(1, 1, 2, 2, 2, 3)):
        letters = d.shuffled("ijkl")[: d.integer(0, 3)]
        if letters and d.chance(0.2):
            letters.insert(d.integer(0, len(letters)), letters[0])
        shape = [sizes[letter] for letter in letters]
        if batch is not None and d.chance(0.8):
            place = d.choice(0, len(letters))
            shape[place:place] = d.narrower(batch)
            letters.insert(place, "...")
        terms.append("".join(letters))
        operands.append(d.shaped(*shape))
    text = ",".join(terms)
    if d.chance(0.75):
        kept = [letter for letter in d.shuffled("ijkl") if letter in text and d.chance(0.6)]
        text += "->" + "..." * ("..." in text) + "".join(kept)
    return call(*operands, subscripts=text)


@op(_einsum)
def einsum(*operands: Array, subscripts: str) -> Array:
    return np.einsum(subscripts, *operands)


def _cross(d: Draw) -> Call:
    rest = d.shape(0, 2)
    if d.chance():
        return call(*_pair(d, d.shaped(*rest, 3), *d.partner(rest), 3))
    place = d.integer(0, len(rest))
    shape = (*rest[:place], 3, *rest[place:])
    return call(*_pair(d, d.shaped(*shape), *shape), axis=d.signed(place, len(shape)))


@op(_cross)
def cross(x: Array, y: Array, *, axis: int = -1) -> Array:
    if x.shape[axis] != 3 or y.shape[axis] != 3:
        raise ValueError("cross takes vectors of three elements")
    x, y, ahead, behind = moved(x, axis, -1), moved(y, axis, -1), np.array([1, 2, 0]), np.array([2, 0, 1])
    return moved(x.take(ahead, -1) * y.take(behind, -1) - x.take(behind, -1) * y.take(ahead, -1), -1, axis)


def _signals(d: Draw) -> Call:
    return call(*_pair(d, d.array(1, 1), d.side()), mode=d.choice("full", "same", "valid"))


@op(_signals)
def convolve(x: Array, y: Array, *, mode: Any) -> Array:
    return np.convolve(x, y, mode)


@op(_signals)
def correlate(x: Array, y: Array, *, mode: Any) -> Array:
    return np.correlate(x, y, mode)


@op(lambda d: call(d.shaped(d.side()), d.array()))
def polyval(coefficients: Array, x: Array) -> Array:
    return np.polyval(coefficients, x)


@op(lambda d: call(d.array(1, 1), N=d.integer(1, 4), increasing=d.chance()))
def vander(x: Array, *, N: int, increasing: bool = False) -> Array:
    return np.vander(x, N, increasing)


@op(lambda d: call(d.array(2, 2, min_side=2), rowvar=d.chance(0.6), ddof=d.integer(0, 1)))
def cov(x: Array, *, rowvar: bool = True, ddof: int = 1) -> Array:
    rows = np.atleast_2d(x if rowvar else x.T)
    centred = rows - mean_of(rows, 1, keepdims=True)
    return (centred @ centred.T.conj() / max(rows.shape[1] - ddof, 0)).squeeze()
