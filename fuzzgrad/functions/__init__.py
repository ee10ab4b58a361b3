"""Check a user's own function: `check` at one point, `fuzz` at many."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fuzzgrad.functions.api import check, fuzz

__all__ = ["check", "fuzz"]


# The pytest plugin imports `session` from this package in every pytest run, and must not pay for NumPy.
def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module("fuzzgrad.functions.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
