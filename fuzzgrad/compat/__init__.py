"""Drop-ins for TVM's two gradient-checking helpers. See `docs/migrating.md`."""

from __future__ import annotations

import importlib
from typing import Any

from fuzzgrad.compat.numerical import check_numerical_grads

__all__ = ["check_numerical_grads", "relax_check_gradients"]


def __getattr__(name: str) -> Any:
    # On first use, so that the helper that needs only NumPy loads nothing else.
    if name == "relax_check_gradients":
        return importlib.import_module("fuzzgrad.compat.relax").relax_check_gradients
    raise AttributeError(f"module 'fuzzgrad.compat' has no attribute {name!r}")
