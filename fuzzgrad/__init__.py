"""A property-based gradient fuzzer. `docs/api.md` lists the public names."""

from __future__ import annotations

import importlib
from typing import Any

from fuzzgrad.errors import FuzzgradError, GradientMismatch, Inconclusive

__version__ = "0.1.0"

# Loaded on first use, so that the pytest plugin and `fuzzgrad --help` start at once.
# Type checkers and editors read `__init__.pyi` instead.
_LAZY = {
    "compare_gradients": "oracle",
    "Report": "oracle",
    "check": "functions.api",
    "fuzz": "functions.api",
    "check_program": "generated.api",
    "tensor": "strategies.specs",
}

__all__ = ["FuzzgradError", "GradientMismatch", "Inconclusive", *_LAZY]


def __getattr__(name: str) -> Any:
    if name in ("compat", "strategies"):
        return importlib.import_module(f"fuzzgrad.{name}")
    if name in _LAZY:
        return getattr(importlib.import_module(f"fuzzgrad.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'fuzzgrad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
