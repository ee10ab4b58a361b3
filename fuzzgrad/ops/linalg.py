"""Determinants, inverses, solvers, matrix functions and norms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.linalg

from fuzzgrad.ops.arrays import CLEAR, Array, gaps_to_max, identity, joined, moved, tril, triu
from fuzzgrad.ops.domains import REAL, Shape, lanes
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.matrices import DEFINITE, FULL_RANK, SIMPLE, SQUARE, TRIANGLES, singular_values
from fuzzgrad.ops.registry import op

INF = math.inf


def matrix(d: Draw, square: bool = True, batched: bool = True) -> Slot:
    """A matrix of sides up to 8, or a stack of them."""

    def fits(shape: Shape) -> bool:
        return 2 <= len(shape) <= 2 + 2 * batched and max(shape[-2:]) <= 8 and (shape[-1] == shape[-2] or not square)

    def side() -> int:
        return min(d.choice(1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 6, 8), math.isqrt(d.max_size))

    rows = side()
    columns = rows if square or d.chance(0.25) else side()
    batch = tuple(d.choice(1, 2, 2, 3, rows) for _ in range(d.choice(0, 0, 0, 1, 1, 2) if batched else 0))
    while batch and math.prod(batch) * rows * columns > d.max_size:
        batch = batch[1:]
    return d.reuse(fits) or Slot((*batch, rows, columns))


def _square(d: Draw) -> Call:
    return call(matrix(d))


op(_square, "det", domain=SQUARE)(lambda x: np.linalg.det(x))
op(_square, "inv", domain=FULL_RANK)(lambda x: np.linalg.inv(x))


@op(lambda d: call(matrix(d, square=False)), domain=FULL_RANK)
def pinv(x: Array) -> Array:
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    return (u / s[..., None, :] @ vh).swapaxes(-1, -2).conj()


op(_square, "expm", domain=SQUARE)(lambda x: scipy.linalg.expm(x))
op(lambda d: call(matrix(d, batched=False)), "sqrtm", domain=DEFINITE)(lambda x: np.real(scipy.linalg.sqrtm(x)))


@op(_square, domain=FULL_RANK)
def slogdet(x: Array) -> Array:
    """The logarithm of the determinant's magnitude, without the sign."""
    return np.linalg.slogdet(x)[1]


@op(
    lambda d: call(matrix(d), n=d.choice(0, 1, 2, 3, 4, 5, -1, -2, -3)),
    domain=lambda x, n: FULL_RANK if n < 0 else SQUARE,
)
def matrix_power(x: Array, *, n: int) -> Array:
    return np.linalg.matrix_power(x, n)


def _system(d: Draw) -> tuple[Slot, Slot]:
    a = matrix(d)
    n, batch = a.shape[-1], a.shape[:-2]
    if d.chance(0.3):
        return a, d.shaped(n)
    if d.chance(0.08):
        return a, a
    other = batch if d.chance(0.6) else d.partner(batch)
    # With one axis fewer than the matrix, some libraries read a stack of vectors.
    return a, d.shaped(*(batch if len(other) == len(batch) - 1 else other), n, d.side())


def _solved(a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return _solved(a, b.reshape((1,) * (a.ndim - 2) + (-1, 1)))[..., 0]
    if b.ndim == a.ndim - 1:
        raise ValueError("the right-hand side could be a stack of vectors or of matrices")
    return np.linalg.solve(a, b.reshape((1,) * (a.ndim - b.ndim) + b.shape))


@op(lambda d: call(*_system(d)), domain=(FULL_RANK, REAL))
def solve(a: Array, b: Array) -> Array:
    """`b` is one vector, or else matrices whose leading axes broadcast with those of `a`."""
    return _solved(a, b)


def _triangular(d: Draw) -> Call:
    return call(*_system(d), lower=d.chance(), trans=int(d.chance(0.35)), unit_diagonal=d.chance(0.3))


@op(_triangular, domain=(TRIANGLES, REAL))
def solve_triangular(a: Array, b: Array, *, lower: bool = False, trans: int = 0, unit_diagonal: bool = False) -> Array:
    """The elements of `a` that are not read get no gradient."""
    half = tril(a, -int(unit_diagonal)) if lower else triu(a, int(unit_diagonal))
    half = half + identity(a.shape[-1]) if unit_diagonal else half
    return _solved(half.swapaxes(-1, -2) if trans else half, b)


@op(lambda d: call(*_system(d), lower=d.chance()), domain=(TRIANGLES, REAL))
def cho_solve(c: Array, b: Array, *, lower: bool) -> Array:
    """The factor is cut to its triangle inside the op, since libraries disagree about the gradient of the rest."""
    factor = tril(c) if lower else triu(c).swapaxes(-1, -2).conj()
    return _solved(factor @ factor.swapaxes(-1, -2).conj(), b)


def _least_squares(d: Draw) -> Call:
    a = matrix(d, square=False, batched=False)
    return call(a, d.shaped(a.shape[0]) if d.chance(0.3) else d.shaped(a.shape[0], d.side()))


@op(_least_squares, domain=(SIMPLE, REAL))
def lstsq(a: Array, b: Array) -> Array:
    """The solution alone, of least norm where there are many."""
    return np.linalg.lstsq(a, b, rcond=None)[0]


def _sylvester(d: Draw) -> Call:
    a, b = matrix(d, batched=False), matrix(d, batched=False)
    return call(a, b, d.shaped(a.shape[0], b.shape[0]))


@op(_sylvester, domain=(DEFINITE, DEFINITE, REAL))
def solve_sylvester(a: Array, b: Array, q: Array) -> Array:
    """The `x` of `a @ x + x @ b = q`, from the linear system in its elements."""
    n, m = q.shape
    if (a.shape, b.shape) != ((n, n), (m, m)):
        raise ValueError("the matrices do not fit the right-hand side")
    system = a[:, None, :, None] * identity(m)[:, None] + identity(n)[:, None, :, None] * b.T[:, None]
    return np.linalg.solve(system.reshape(q.size, q.size), q.ravel()).reshape(n, m)


_VECTOR_ORDERS = (2, 2, 1, 3, 4, 1.5, 0.5, -1, -2, INF, -INF)
_MATRIX_ORDERS = ("fro", "nuc", "nuc", 1, -1, 2, -2, INF, -INF)
# The matrix norms that are the largest or least sum of a row or a column.
_SUM_ORDERS = (1, -1, INF, -INF)


def _vector_kinks(x: Array, ord: Any = 2, axis: Any = None, keepdims: bool = False) -> Array:
    if ord in (INF, -INF):
        return gaps_to_max(np.abs(lanes(x, axis)) * np.sign(ord))
    return x if ord == 1 else CLEAR


def _vector_poles(x: Array, ord: Any = 2, axis: Any = None, keepdims: bool = False) -> Array:
    return x / 2 if ord < 1 else np.abs(lanes(x, axis)).max(-1)


def _vector_norm(d: Draw) -> Call:
    x = d.array(1)
    return call(x, ord=d.choice(*_VECTOR_ORDERS), axis=d.axes(x.ndim), keepdims=d.chance(0.4))


@op(_vector_norm, kinks=_vector_kinks, poles=_vector_poles)
def vector_norm(x: Array, *, ord: float = 2, axis: Any = None, keepdims: bool = False) -> Array:
    """All the axes named count as one."""
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(np.abs(x), axis=axis, keepdims=keepdims)
    return (np.abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def is_matrix_norm(ndim: int, ord: Any, axis: Any) -> bool:
    """Whether `norm` takes a matrix norm. With neither argument it takes the 2-norm of all elements."""
    return isinstance(axis, tuple) or (axis is None and ord is not None and ndim == 2)


def _norm(d: Draw) -> Call:
    keepdims = d.chance(0.3)
    if d.chance(0.55):
        x = d.array(1)
        if d.chance(0.15):
            return call(x, keepdims=keepdims)
        axis = None if x.ndim == 1 and d.chance() else d.axis(x.ndim)
        return call(x, ord=d.choice(None, *_VECTOR_ORDERS), axis=axis, keepdims=keepdims)
    x = d.array(2, 4)
    axes = None if x.ndim == 2 and d.chance() else d.distinct_axes(x.ndim, 2)
    return call(x, ord=d.choice(None, *_MATRIX_ORDERS), axis=axes, keepdims=keepdims)


def _norm_kinks(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if not is_matrix_norm(x.ndim, ord, axis):
        return _vector_kinks(x, ord, axis)
    if ord not in _SUM_ORDERS:
        return CLEAR
    sums = np.abs(moved(x, axis or (0, 1), (-2, -1))).sum(-2 if abs(ord) == 1 else -1)
    return joined(x, gaps_to_max(sums * np.sign(ord)))


def _norm_poles(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if not is_matrix_norm(x.ndim, ord, axis):
        return _vector_poles(x, ord or 2, axis)
    if ord not in ("nuc", 2, -2):
        return _vector_poles(x, 2, axis)
    # These go through a whole SVD, whose factors have no derivative at a repeated or a zero value.
    s = singular_values(moved(x, axis or (0, 1), (-2, -1)))
    return joined(s, np.diff(s)) / max(2, s.max() / 2)


@op(_norm, kinks=_norm_kinks, poles=_norm_poles)
def norm(x: Array, *, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    return np.linalg.norm(x, ord, axis, keepdims)


def _cond_kinks(x: Array, p: Any = None) -> Array:
    return joined(*(_norm_kinks(m, p, (-2, -1)) for m in (x, np.linalg.inv(x)))) if p in _SUM_ORDERS else CLEAR


@op(lambda d: call(matrix(d), p=d.choice(None, "fro", 1, -1, 2, -2, INF, -INF)), domain=SIMPLE, kinks=_cond_kinks)
def cond(x: Array, *, p: Any = None) -> Array:
    if p in (None, 2, -2):
        s = singular_values(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return np.linalg.norm(np.array([x, np.linalg.inv(x)]), p, (-2, -1)).prod(0)
