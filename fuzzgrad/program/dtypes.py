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
# Each complex dtype, with that of its two parts.
COMPLEX = {"complex128": "float64", "complex64": "float32"}
INEXACT: dict[str, np.dtype] = {**FLOATS, **{name: np.dtype(name) for name in COMPLEX}}
DTYPES: dict[str, np.dtype] = {**INEXACT, **{name: np.dtype(name) for name in ("int64", "int32", "bool")}}
EPS = {name: float(ml_dtypes.finfo(dtype).eps) for name, dtype in INEXACT.items()}
LARGEST = {name: float(ml_dtypes.finfo(dtype).max) for name, dtype in INEXACT.items()}
# `dtype.name` builds its string anew each time, which shows in a profile.
NAMES = {dtype: name for name, dtype in DTYPES.items()}
_NUMPY = (np.ndarray, np.generic)


def is_float(value: Any) -> bool:
    """Whether `value` is an array of real or complex floats. A Python scalar is not."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "iub"


def is_complex(value: Any) -> bool:
    """Whether `value` is a complex array or a complex Python number."""
    return value.dtype.kind == "c" if isinstance(value, np.ndarray) else isinstance(value, complex)


def precision_of(dtype: str) -> str:
    """The real dtype with as many digits."""
    return COMPLEX.get(dtype, dtype)


def of_kind(dtype: str, complex: bool) -> str:
    """The real or the complex dtype with the precision of `dtype`. No complex one has as few as 16 bits a part."""
    return ("complex128" if precision_of(dtype) == "float64" else "complex64") if complex else precision_of(dtype)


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


def narrowed(value: Any, dtype: str) -> np.ndarray:
    """A copy of `value` with the precision of `dtype`. It stays real or complex."""
    array = np.asarray(value)
    return array.astype(INEXACT[of_kind(dtype, array.dtype.kind == "c")])


def rounded(value: Any, dtype: str) -> np.ndarray:
    """The array in double precision that is nearest to `value`, of those that `dtype` holds exactly."""
    return widen(narrowed(value, dtype))
