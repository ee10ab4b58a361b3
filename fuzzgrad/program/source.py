"""Plain data as Python source. Only known types are written, each as a literal, so data never becomes code."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from fuzzgrad.program.dtypes import NAMES, widen

# The dtypes that NumPy infers from Python's numbers, which need not be written.
_INFERRED = ("float64", "complex128", "int64", "bool")


class Code:
    """Source text that fuzzgrad itself made. No file can produce one."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def literal(value: Any) -> str:
    """An expression that evaluates to `value`, given NumPy as `np` (and `ml_dtypes`, for bfloat16)."""
    if type(value) in (int, bool, str) or isinstance(value, Code):
        return repr(value)
    if isinstance(value, np.generic):
        return literal(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return "np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf"
    if isinstance(value, complex):  # A sum loses the sign of a zero, and has no word for NaN.
        plain = cmath.isfinite(value) and "-0.0" not in (str(value.real), str(value.imag))
        return f"({value.real}{value.imag:+}j)" if plain else f"complex({literal(value.real)}, {literal(value.imag)})"
    if value is Ellipsis:
        return "..."
    if value is None or isinstance(value, float | slice):
        return repr(value)
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, np.ndarray):
        return array_literal(value)
    raise TypeError(f"a {type(value).__name__} cannot be written into a script")


def array_literal(array: np.ndarray, layout: str = "c") -> str:
    """An expression for `array`, with its dtype and the given memory layout."""
    name = NAMES.get(array.dtype, array.dtype.name)
    dtype = "ml_dtypes.bfloat16" if name == "bfloat16" else repr(name)
    if array.size == 0:
        return f"np.zeros({array.shape}, {dtype})"
    text = f"np.array({literal(widen(array).tolist())}{'' if name in _INFERRED else f', {dtype}'})"
    if layout == "c" or array.ndim == 0:
        return text
    return f"{text}.copy(order='F')" if layout == "fortran" else f"np.repeat({text}, 2, axis=-1)[..., ::2]"


def describe(array: np.ndarray, layout: str, most: int | None) -> str:
    """An array for people to read, with whatever is unusual about it in a comment."""
    remarks = [word for word in (NAMES[array.dtype], layout) if word not in (*_INFERRED, "c")]
    shown = most is None or array.size <= most
    text = literal(widen(array).tolist()) if shown else f"<array of shape {array.shape}>"
    return f"{text}  # {', '.join(remarks)}" if remarks else text
