"""Richardson extrapolation by least squares: polynomials through samples at steps t, t/ratio, t/ratio^2, ...

A window is one step together with all the smaller ones, so whatever happens at a smaller scale shows in its misfit.
The odd part of the samples is fitted by t, t^3, ..., and the coefficient of t is the slope. The even part is fitted by
|t|, t^2, t^4, ..., and the coefficient of |t| is half the gap between the slopes on the left and on the right.
"""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

ORDERS = (1, 2, 3)


def powers(order: int, one_sided: bool) -> tuple[int, ...]:
    return tuple(range(1, order + 2)) if one_sided else tuple(range(1, 2 * order, 2))


@cache
def solve(ratio: float, count: int, exponents: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For steps 1, 1/ratio, ...: the weights that give the first coefficient, and an orthonormal basis of the fit."""
    steps = ratio ** -np.arange(float(count))
    basis, triangle = np.linalg.qr(steps[:, None] ** np.array(exponents))
    return np.linalg.solve(triangle, basis.T)[0], basis


class Fitter(NamedTuple):
    """One model on all the windows, a window to each row. `gain` is how much the weights amplify noise."""

    weights: np.ndarray
    gain: np.ndarray
    basis: np.ndarray
    inside: np.ndarray

    def misfit(self, samples: np.ndarray) -> np.ndarray:
        fitted = ((self.basis @ samples)[:, None, :] @ self.basis)[:, 0]
        return np.abs(self.inside * samples - fitted).max(axis=1)


@lru_cache(maxsize=128)
def windows(ratio: float, count: int, one_sided: bool) -> tuple[np.ndarray, Fitter, Fitter | None]:
    """Each window's first sample, order and number of spare samples, and the fitters of the odd and the even part."""
    rows = [(k, p, count - k - len(powers(p, one_sided))) for p in ORDERS for k in range(count)]
    rows = [row for row in rows if row[2] > 0]
    odd = _fitter(ratio, count, [(k, powers(p, one_sided)) for k, p, _ in rows])
    even = None if one_sided else _fitter(ratio, count, [(k, (1, *range(2, 2 * p + 1, 2))) for k, p, _ in rows])
    return np.array(rows).T, odd, even


def _fitter(ratio: float, count: int, models: list[tuple[int, tuple[int, ...]]]) -> Fitter:
    weights, inside = np.zeros((2, len(models), count))
    basis = np.zeros((len(models), max(ORDERS) + 1, count))
    for row, (k, exponents) in enumerate(models):
        first, columns = solve(ratio, count - k, exponents)
        weights[row, k:], basis[row, : len(exponents), k:], inside[row, k:] = first * ratio**k, columns.T, 1.0
    return Fitter(weights, np.linalg.norm(weights, axis=1), basis, inside)
