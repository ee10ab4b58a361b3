"""Least-squares polynomials through a ladder of samples, for every choice of top rung and order at once.

A window takes one rung and all the finer ones, so whatever happens at a smaller scale shows in its misfit. The odd
part of the samples is fitted by t, t^3, ..., which gives the slope. The even part is fitted by |t|, t^2, t^4, ...,
and the coefficient of |t| is half the gap between the slopes on the left and on the right.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

ORDERS = (1, 2, 3)
_WIDTH = max(ORDERS) + 1


def powers(order: int, one_sided: bool) -> tuple[int, ...]:
    return tuple(range(1, order + 2)) if one_sided else tuple(range(1, 2 * order, 2))


@cache
def solve(ratio: float, rungs: int, exponents: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For steps 1, 1/ratio, ...: the weights that give the first coefficient, and an orthonormal basis of the fit."""
    steps = ratio ** -np.arange(float(rungs))
    basis, triangle = np.linalg.qr(steps[:, None] ** np.array(exponents))
    return np.linalg.solve(triangle, basis.T)[0], basis


@dataclass(frozen=True)
class Fitter:
    """One model on all the windows of a ladder, a window to each row."""

    weights: np.ndarray
    gain: np.ndarray
    basis: np.ndarray
    inside: np.ndarray

    def misfit(self, samples: np.ndarray) -> np.ndarray:
        fitted = ((self.basis @ samples)[:, None, :] @ self.basis)[:, 0]
        return np.abs(self.inside * samples - fitted).max(axis=1)


@dataclass(frozen=True)
class Windows:
    """The windows of a ladder whose first step is 1. `spare` counts the rungs that only test the fit."""

    top: np.ndarray
    order: np.ndarray
    spare: np.ndarray
    odd: Fitter
    even: Fitter | None


@lru_cache(maxsize=128)
def windows(ratio: float, rungs: int, one_sided: bool) -> Windows:
    choices = [(k, p) for p in ORDERS for k in range(rungs - len(powers(p, one_sided)))]
    top, order = np.array(choices).T
    models = [powers(p, one_sided) for _, p in choices]
    spare = rungs - top - np.array([len(model) for model in models])
    kinked = [(1, *range(2, 2 * p + 1, 2)) for _, p in choices]
    even = None if one_sided else _fitter(ratio, rungs, top, kinked)
    return Windows(top, order, spare, _fitter(ratio, rungs, top, models), even)


def _fitter(ratio: float, rungs: int, tops: np.ndarray, models: list[tuple[int, ...]]) -> Fitter:
    weights, basis = np.zeros((len(tops), rungs)), np.zeros((len(tops), _WIDTH, rungs))
    for row, (top, model) in enumerate(zip(tops.tolist(), models, strict=True)):
        first, columns = solve(ratio, rungs - top, model)
        weights[row, top:], basis[row, : len(model), top:] = first * ratio**top, columns.T
    return Fitter(weights, np.linalg.norm(weights, axis=1), basis, 1.0 * (np.arange(rungs) >= tops[:, None]))
