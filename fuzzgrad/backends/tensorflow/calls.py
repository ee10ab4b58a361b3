"""The conditions on a call that several parts of TensorFlow's table share."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends import need


def tensors(function: Any) -> Any:
    """For a function that would make a float32 tensor of a Python number."""

    def entry(*xs: Any, **attrs: Any) -> Any:
        return need(all(hasattr(x, "shape") for x in xs), "it takes only tensors") and function(*xs, **attrs)

    return entry


def last_axis(x: Any, axis: int) -> bool:
    return need(axis in (-1, x.ndim - 1), "only the last axis")


def is_complex(x: Any) -> bool:
    return "complex" in str(x.dtype)
