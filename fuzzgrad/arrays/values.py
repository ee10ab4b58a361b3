"""Sizes and other forms of arrays, which may be complex or hold infinities."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from fuzzgrad import oracle
from fuzzgrad.program.dtypes import widen


def norm(x: np.ndarray) -> float:
    """Euclidean, over the finite elements, and safe from overflow."""
    flat = np.asarray(as_real(x), np.float64).ravel()
    return size if math.isfinite(size := oracle.norm(flat)) else oracle.norm(flat[np.isfinite(flat)])


def rms(x: np.ndarray) -> float:
    return norm(x) / math.sqrt(max(x.size, 1))


def finite_part(x: np.ndarray) -> np.ndarray:
    """`x` in double precision, with 0 for each NaN or infinity."""
    return np.where(np.isfinite(x), widen(x), 0.0)


def as_real(x: np.ndarray) -> np.ndarray:
    """A complex array gets a last axis of real and imaginary parts."""
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def from_real(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The way back from `as_real`, for an array that had `dtype`."""
    return np.asarray(x[..., 0] + 1j * x[..., 1]).astype(dtype) if dtype.kind == "c" else x


def flatten(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """All the elements as one real vector, which keeps their dtype if they share one."""
    parts = [as_real(x).ravel() for x in arrays]
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts if len({part.dtype for part in parts}) == 1 else [np.zeros(0), *map(widen, parts)])


def refit(array: np.ndarray, shape: tuple[int, ...], from_end: bool = False) -> np.ndarray:
    """`array` cut down or repeated to `shape`."""
    if array.ndim != len(shape) or not array.size:
        return np.resize(array, shape)
    for axis, (old, new) in enumerate(zip(array.shape, shape, strict=True)):
        array = np.take(array, (np.arange(new) + (old - new if from_end else 0)) % old, axis)
    return array
