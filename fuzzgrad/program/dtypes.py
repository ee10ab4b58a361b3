"""The dtypes that a program may hold."""

from __future__ import annotations

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

# Most precise first.
FLOATS: dict[str, np.dtype] = {
    "float64": np.dtype(np.float64),
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}
HALVES = ("float16", "bfloat16")
DTYPES: dict[str, np.dtype] = {**FLOATS, **{name: np.dtype(name) for name in ("int64", "int32", "bool")}}
EPS = {name: float(ml_dtypes.finfo(dtype).eps) for name, dtype in FLOATS.items()}
LARGEST = {name: float(ml_dtypes.finfo(dtype).max) for name, dtype in FLOATS.items()}
# `dtype.name` builds its string anew each time, which shows in a profile.
NAMES = {dtype: name for name, dtype in DTYPES.items()}
_NUMPY = (np.ndarray, np.generic)


def is_float(value: Any) -> bool:
    """Whether `value` is an array of one of the four float dtypes. A Python scalar is not."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "iub"


def is_inexact(dtype: np.dtype) -> bool:
    """Whether `dtype` holds real or complex floats."""
    return dtype.kind in "fc" or dtype == FLOATS["bfloat16"]


@cache
def epsilon(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


@cache
def largest(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def widen(value: Any) -> Any:
    """Floats as float64 and complex numbers as complex128, without a copy if they are. Anything else as it is."""
    kind = value.dtype.kind if isinstance(value, _NUMPY) else "i"
    return value if kind in "iub" else value.astype(np.complex128 if kind == "c" else np.float64, copy=False)


def rounded(value: Any, dtype: str) -> np.ndarray:
    """The float64 array nearest to `value` that `dtype` holds exactly."""
    return np.asarray(value).astype(FLOATS[dtype], copy=False).astype(np.float64, copy=False)
