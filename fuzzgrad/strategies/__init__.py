"""Hypothesis strategies for programs and tensors, for your own `@given` tests."""

from __future__ import annotations

import importlib
from typing import Any

# Loaded on first use, so that reading a profile does not import Hypothesis.
_LAZY = {"programs": "compositions", "tensors": "specs"}

__all__ = list(_LAZY)


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
