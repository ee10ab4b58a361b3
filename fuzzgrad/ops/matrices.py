"""Domains of matrices, and the structured matrices that rules tend to get wrong. The last two axes are the matrix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, identity, lower_triangle, tril, triu, unchanged
from fuzzgrad.ops.domains import REAL, Domain, Shape

Rng = np.random.Generator


def symmetrised(x: Any, conj: Callable[[Any], Any] = unchanged, xp: Any = np) -> Any:
    """The symmetric or Hermitian part. Routines that read one triangle disagree about the gradient of anything else."""
    return (x + conj(xp.swapaxes(x, -1, -2))) / 2


def _spectrum(shape: Shape, rng: Rng) -> Array:
    """Positive values, well apart, along the last axis."""
    return 0.5 + (np.arange(shape[-1]) + rng.uniform(0.2, 0.8, shape)) * max(0.4, 2 / shape[-1])


def _conditioned(shape: Shape, rng: Rng) -> Array:
    u, s, vh = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    return (u * _spectrum(s.shape, rng)[..., None, :]) @ vh


def _with_eigenvalues(shape: Shape, rng: Rng, shift: float, skew: float) -> Array:
    q, noise = np.linalg.qr(rng.normal(size=shape))[0], rng.uniform(-skew, skew, shape)
    values = _spectrum(shape[:-1], rng) + shift
    return (q * values[..., None, :]) @ q.swapaxes(-1, -2) + noise - noise.swapaxes(-1, -2)


def _dominant(shape: Shape, rng: Rng) -> Array:
    diagonal = rng.uniform(1, 2.5, shape) * rng.choice((-1, 1), shape)
    return np.where(identity(shape[-1]), diagonal, rng.uniform(-1, 1, shape) * min(1, 3 / shape[-1]))


def _structured(x: Array, rng: Rng) -> Array:
    """A relative of `x` with exact zeros, repeated values or another scale."""
    eye = np.broadcast_to(np.eye(*x.shape[-2:]), x.shape)
    diagonal = eye * rng.permuted(_spectrum(x.shape, rng), axis=-1)
    styles: list[Callable[[], Array]] = [
        lambda: eye * rng.choice((1.0, 1.0, 2.0, -1.0)),
        lambda: diagonal,
        lambda: rng.permutation(diagonal, axis=-2),
        lambda: rng.permutation(eye, axis=-2),
        lambda: triu(x, 1) + diagonal,
        lambda: tril(x, -1) + diagonal,
        lambda: np.where(rng.random(x.shape) < 0.3, 0.0, x),
        lambda: np.round(2 * x),
        lambda: x * rng.choice((0.4, 3.0, 10.0)),
        lambda: symmetrised(x) if x.shape[-1] == x.shape[-2] else -x,
    ]
    return styles[rng.integers(len(styles))]() + 0.0


def singular(n: int, rng: Rng) -> Array:
    """An exactly singular matrix, mostly of rank `n - 1`, with the dependence in any row or column."""
    whole = rng.random() < 0.6
    m = rng.integers(-3, 4, (n, n)).astype(float) if whole else rng.integers(-32, 33, (n, n)) / 16
    i, j, k = rng.permutation(n)[np.arange(3) % n]
    style = rng.random()
    if n == 1 or style < 0.2:
        m[i] = 0
    elif style < 0.55:
        m[i] = m[j] * rng.choice((1, 1, -1, 2))
    elif style < 0.7:
        m[i] = m[j] + m[k] * (k != i)
    elif style < 0.85:
        m = triu(m) + np.diag(np.diag(m) == 0)
        m[i, i] = 0
    else:
        rank = rng.integers(n)
        m = rng.integers(-2, 3, (n, rank)) @ rng.integers(-1, 2, (rank, n))
    return (m.T if rng.random() < 0.5 else m) + 0.0


@dataclass(frozen=True)
class Matrices(Domain):
    """Finite matrices that pass `test`, which `generic` ones almost always do."""

    test: Callable[[Array], bool]
    generic: Callable[[Shape, Rng], Array]

    def contains(self, x: Array) -> bool:
        return x.ndim >= 2 and bool(np.isfinite(x).all() and self.test(x))

    def sample(self, shape: Shape, rng: Rng) -> Array:
        return self.generic(shape, rng)

    def special(self, shape: Shape, rng: Rng) -> Array:
        return _structured(self.sample(shape, rng), rng)

    def made_complex(self, x: Array, rng: Rng) -> Array:
        """Quarter turns of rows and columns keep the spectrum, and any exact structure. Noise makes it generic."""
        turns = rng.choice((1, 1j, -1, -1j), max(x.shape[-2:]))
        turned = x * turns[: x.shape[-2], None] * turns[: x.shape[-1]].conj()
        structured = not x.all() or (x * 16 % 1 == 0).all()
        return turned + (0.0 if structured else 1j * rng.uniform(-0.6, 0.6, x.shape) / max(x.shape[-2:]))


class _AnySquare(Matrices):
    def special(self, shape: Shape, rng: Rng) -> Array:
        if rng.random() < 0.25:
            return super().special(shape, rng)
        x = self.sample(shape, rng).reshape(-1, *shape[-2:]).copy()
        for k in {rng.integers(len(x)), *np.flatnonzero(rng.random(len(x)) < 0.4)}:
            x[k] = singular(shape[-1], rng)
        return x.reshape(shape)


def _clear_of_zero(ascending: Array) -> bool:
    """Whether the smallest of each row is not small, in itself or against the largest."""
    return bool((ascending[..., 0] >= np.maximum(0.15, ascending[..., -1] / 40)).all())


def _apart(ascending: Array) -> bool:
    largest = np.maximum(-ascending[..., :1], ascending[..., -1:])
    return bool((ascending[..., 1:] - ascending[..., :-1] >= np.maximum(0.1, largest / 60)).all())


def singular_values(x: Array) -> Array:
    return np.linalg.svd(x, compute_uv=False)


def _full_rank(x: Array) -> bool:
    return _clear_of_zero(singular_values(x)[..., ::-1])


def _simple(x: Array) -> bool:
    s = singular_values(x)[..., ::-1]
    return _clear_of_zero(s) and _apart(s)


def _diagonalisable(x: Array) -> bool:
    w, v = np.linalg.eig(x)
    gaps = np.abs(w[..., None] - w[..., None, :])[..., lower_triangle(x.shape[-1:], -1)]
    s = singular_values(v)
    return bool((gaps >= max(0.2, np.abs(w).max() / 40)).all() and (s[..., 0] < 12 * s[..., -1]).all())


def _leading_columns(shape: Shape, rng: Rng) -> Array:
    x, k = rng.uniform(-1.5, 1.5, shape), min(shape[-2:])
    x[..., :k] = _conditioned((*shape[:-1], k), rng)
    return x


def _triangles(x: Array) -> bool:
    unit = identity(x.shape[-1])
    return _full_rank(np.array([tril(x), triu(x), tril(x, -1) + unit, triu(x, 1) + unit]))


def _eigenvalues(x: Array) -> Array:
    return np.linalg.eigvalsh(symmetrised(x, np.conj))


SQUARE = _AnySquare(lambda x: True, REAL.sample)
FULL_RANK = Matrices(_full_rank, _conditioned)
# Full rank, and no singular value twice.
SIMPLE = Matrices(_simple, _conditioned)
# The leading square or tall block has full rank, as a factorisation without column pivots needs.
LEADING_RANK = Matrices(lambda x: _full_rank(x[..., : x.shape[-2]]), _leading_columns)
# Either triangle is well conditioned, with its own diagonal or with ones.
TRIANGLES = Matrices(_triangles, _dominant)
DIAGONALISABLE = Matrices(_diagonalisable, lambda shape, rng: _with_eigenvalues(shape, rng, -1.5, rng.choice((0.1, 1))))
# These two speak of the symmetric part.
DEFINITE = Matrices(lambda x: _clear_of_zero(_eigenvalues(x)), lambda shape, rng: _with_eigenvalues(shape, rng, 0, 0.3))
DISTINCT = Matrices(lambda x: _apart(_eigenvalues(x)), lambda shape, rng: _with_eigenvalues(shape, rng, -1.5, 0.3))
