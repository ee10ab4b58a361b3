"""Sizes and other forms of a user's arrays, which may be complex or hold infinities."""

from __future__ import annotations

import math

import numpy as np

from fuzzgrad.strategies.spec_domains import widen


def norm(x: np.ndarray) -> float:
    """Euclidean, over the finite elements, and safe from overflow."""
    x = np.abs(x if x.dtype == np.float64 else widen(x)).ravel()
    if not math.isfinite(top := float(x.max(initial=0.0))):
        return norm(x[np.isfinite(x)])
    return top * float(np.linalg.norm(x / top)) if top else 0.0


def rms(x: np.ndarray) -> float:
    return norm(x) / math.sqrt(max(x.size, 1))


def as_real(x: np.ndarray) -> np.ndarray:
    """A complex array gets a last axis of real and imaginary parts."""
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def as_complex(x: np.ndarray) -> np.ndarray:
    return np.asarray(x[..., 0] + 1j * x[..., 1])


def refit(array: np.ndarray, shape: tuple[int, ...], from_end: bool = False) -> np.ndarray:
    """`array` cut down or repeated to `shape`."""
    if array.ndim != len(shape) or not array.size:
        return np.resize(array, shape)
    for axis, (old, new) in enumerate(zip(array.shape, shape, strict=True)):
        array = np.take(array, (np.arange(new) + (old - new if from_end else 0)) % old, axis)
    return array


def finite_part(x: np.ndarray) -> np.ndarray:
    """A double-precision copy with 0 for each NaN or infinity."""
    return np.nan_to_num(widen(x), nan=0.0, posinf=0.0, neginf=0.0)
