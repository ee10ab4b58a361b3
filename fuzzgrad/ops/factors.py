"""Matrix factorisations.

Libraries may differ in the sign or the phase of a vector, or in the order of eigenvalues, so each op returns a `part`
that is the same for all of them. The `*_part` functions take any library's result, and the back ends' tables share
them. They also take the library's namespace `xp`, or for a complex matrix its `conj`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from fuzzgrad.ops.arrays import Array, tril, unchanged
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.linalg import matrix
from fuzzgrad.ops.matrices import DEFINITE, DIAGONALISABLE, DISTINCT, LEADING_RANK, SIMPLE, singular_values, symmetrised
from fuzzgrad.ops.registry import op

Conj = Callable[[Any], Any]


@op(lambda d: call(matrix(d), upper=d.chance(0.3)), domain=DEFINITE)
def cholesky(x: Array, *, upper: bool = False) -> Array:
    """Of the symmetric part of `x`."""
    lower = np.linalg.cholesky(symmetrised(x, np.conj))
    return lower.swapaxes(-1, -2).conj() if upper else lower


@op(lambda d: call(matrix(d), UPLO=d.choice("L", "L", "U")), domain=DISTINCT)
def eigvalsh(x: Array, *, UPLO: Any = "L") -> Array:
    """Of the symmetric part of `x`, ascending."""
    return np.linalg.eigvalsh(symmetrised(x, np.conj), UPLO)


def eigh_part(result: Any, part: str, conj: Conj = unchanged) -> Any:
    """The values, or each vector times the conjugate of its own first element."""
    return result[0] if part == "values" else result[1] * conj(result[1][..., :1, :])


def _eigh(d: Draw) -> Call:
    return call(matrix(d), part=d.choice("values", "vectors", "vectors"), UPLO=d.choice("L", "L", "U"))


@op(_eigh, domain=DISTINCT)
def eigh(x: Array, *, part: str, UPLO: Any = "L") -> Array:
    """Of the symmetric part of `x`."""
    return eigh_part(np.linalg.eigh(symmetrised(x, np.conj), UPLO), part, np.conj)


def eigvals_part(values: Any, xp: Any = np) -> Any:
    """The sum of the cubes, which is real and does not depend on the order."""
    return xp.real(xp.sum(values * values * values, -1))


@op(lambda d: call(matrix(d)), domain=DIAGONALISABLE)
def eigvals(x: Array) -> Array:
    return eigvals_part(np.linalg.eigvals(x))


def eig_part(result: Any, xp: Any = np) -> Any:
    """Each unit vector's projector times its value, summed: real, and free of order and phase."""
    return xp.real((result[1] * result[0][..., None, :]) @ xp.swapaxes(xp.conj(result[1]), -1, -2))


@op(lambda d: call(matrix(d)), domain=DIAGONALISABLE)
def eig(x: Array) -> Array:
    return eig_part(np.linalg.eig(x))


op(lambda d: call(matrix(d, square=False)), "svdvals", domain=SIMPLE)(singular_values)


def svd_part(result: Any, part: str, shape: tuple[int, ...], conj: Conj = unchanged) -> Any:
    """The values `s`; the leading vectors `u` or `vh`, treated as in `eigh_part`; or their product, `polar`."""
    k = min(shape[-2:])
    if part == "s":
        return result[1]
    u, vh = result[0][..., :k], result[2][..., :k, :]
    return u * conj(u[..., :1, :]) if part == "u" else vh * conj(vh[..., :1]) if part == "vh" else u @ vh


def _svd(d: Draw) -> Call:
    return call(matrix(d, square=False), part=d.choice("u", "s", "vh", "polar"), full_matrices=d.chance(0.2))


@op(_svd, domain=SIMPLE)
def svd(x: Array, *, part: str, full_matrices: bool) -> Array:
    return svd_part(np.linalg.svd(x, full_matrices), part, x.shape, np.conj)


def qr_part(result: Any, part: str, conj: Conj = unchanged, xp: Any = np) -> Any:
    """Each column of `q`, or row of `r`, times its element of the diagonal of `r`."""
    diagonal = xp.diagonal(result[1], 0, -2, -1)
    return result[0] * diagonal[..., None, :] if part == "q" else result[1] * conj(diagonal[..., None])


@op(lambda d: call(matrix(d, square=False), part=d.choice("q", "r")), domain=LEADING_RANK)
def qr(x: Array, *, part: str) -> Array:
    """Of the reduced factorisation."""
    return qr_part(np.linalg.qr(x), part, np.conj)


def _pivot_gaps(x: Array, part: str) -> Array:
    """How much smaller than its pivot each element below it is, as a fraction. At a tie the rows change places."""
    return 1 - np.abs(tril(scipy.linalg.lu(x)[1], -1))


@op(lambda d: call(matrix(d, False, batched=False), part=d.choice("l", "u")), domain=LEADING_RANK, poles=_pivot_gaps)
def lu(x: Array, *, part: str) -> Array:
    """A factor of `x = p @ l @ u`, with partial pivoting."""
    if x.ndim != 2:
        raise ValueError("lu takes one matrix")
    return scipy.linalg.lu(x)["plu".index(part)]
