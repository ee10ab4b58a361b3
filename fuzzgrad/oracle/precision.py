"""What the oracle does differently in each floating-point format."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

EPS64 = 2.0**-52
COARSEST = 0.2


@dataclass(frozen=True)
class Precision:
    """The ladder and the margins for functions that are computed in one format."""

    eps: float
    # From one rung to the next. Not a power of two, whose steps would all round alike.
    ratio: float
    # The first rung, as a share of the input's magnitude.
    top: float
    # Error bar over observed scatter. A wide ladder sees less of its own bias, and needs more.
    margin: float
    # The resolution at which a check stops refining, and the finest that it states.
    goal: float
    # A gradient that moves the function by fewer roundings than this counts as zero.
    residue: float


@cache
def precision(eps: float) -> Precision:
    if eps < 1e-12:
        return Precision(eps, ratio=3.87, top=0.01, margin=24.0, goal=1e-8, residue=256.0)
    return Precision(eps, ratio=2.13, top=0.2, margin=7.0, goal=5e-4 if eps < 1e-6 else 0.05, residue=4.0)


@cache
def limits(dtype: np.dtype) -> tuple[float, float]:
    """The spacing at 1 and the least normal number. Integers are exact, and nothing is finer than our own float64."""
    if dtype.kind in "iub" or dtype.itemsize > 8:
        dtype = np.dtype(np.float64)
    info = ml_dtypes.finfo(dtype)
    return float(info.eps), float(info.tiny)


@cache
def largest(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(np.float64 if dtype.kind in "iub" or dtype.itemsize > 8 else dtype).max)


def norm(vector: np.ndarray) -> float:
    """The Euclidean norm of a flat float64 array, also where the squares would overflow or vanish."""
    plain = math.sqrt(vector.dot(vector))
    if 1e-140 < plain < 1e140 or not vector.size:
        return plain
    largest = float(np.abs(vector).max())
    if not 0 < largest < math.inf:
        return largest
    scaled = vector / largest
    return largest * math.sqrt(scaled @ scaled)
