"""The dtypes that a program may hold."""

from __future__ import annotations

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


def is_float(value: Any) -> bool:
    """Whether `value` is an array of one of the four float dtypes. A Python scalar is not."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "iub"


def widen(value: Any) -> Any:
    """A float array as float64; anything else as it is."""
    return value.astype(np.float64, copy=False) if is_float(value) else value


def rounded(value: Any, dtype: str) -> np.ndarray:
    """The float64 array nearest to `value` that `dtype` holds exactly."""
    return np.asarray(value).astype(FLOATS[dtype], copy=False).astype(np.float64, copy=False)
