"""What the oracle does differently in each floating-point format."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

EPS64 = 2.0**-52


@dataclass(frozen=True)
class Precision:
    """The steps and the margins for functions that are computed in one format. The values are heuristics."""

    eps: float
    ratio: float  # From one step to the next. It is no power of two, since such steps would all round alike.
    first_step: float  # As a share of the input's magnitude.
    margin: float  # An error bar is this many observed deviations. Widely spaced steps hide more bias, and need more.
    goal: float  # The resolution at which a check stops refining, and the finest that it states.
    negligible: float  # A gradient that moves the function by fewer roundings than this counts as zero.
    is_16_bit: bool = False


@cache
def precision(eps: float) -> Precision:
    if eps == EPS64:
        return Precision(eps, ratio=3.87, first_step=0.01, margin=24.0, goal=1e-8, negligible=256.0)
    short = eps > float(np.finfo(np.float32).eps)
    goal = 0.05 if short else 5e-4
    return Precision(eps, ratio=2.13, first_step=0.2, margin=7.0, goal=goal, negligible=4.0, is_16_bit=short)


def goal(eps: float) -> float:
    """The finest resolution that differences state in a format."""
    return precision(eps).goal


def finfo(dtype: np.dtype) -> np.finfo:
    """Integers are exact, and nothing is finer than our own arithmetic, so both count as float64."""
    return ml_dtypes.finfo(np.float64 if dtype.kind in "iub" or dtype.itemsize > 8 else dtype)


@cache
def limits(dtype: np.dtype) -> tuple[float, float]:
    """The spacing of a format at 1, and its least normal number."""
    return float(finfo(dtype).eps), float(finfo(dtype).tiny)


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
