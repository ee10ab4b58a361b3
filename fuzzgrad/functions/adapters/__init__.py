"""Recognise the framework, and import no other."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.functions.adapters.base import Adapter
from fuzzgrad.functions.adapters.scipy import Scipy
from fuzzgrad.functions.callables import captured, owner

_FRAMEWORKS = ("torch", "jax", "autograd")


def choose(fn: Any, values: Iterable[Any], backend: str | None, jac: Any, hess: Any) -> Adapter:
    """The adapter for `backend`, or else for the arguments' framework, or else for the one that `fn` uses."""
    if backend is not None and backend not in (*_FRAMEWORKS, "numpy"):
        raise unknown_name("backend", backend, (*_FRAMEWORKS, "numpy"))
    found = {_origin(value) for value in values} & set(_FRAMEWORKS)
    if jac is not None or backend == "numpy":
        if clash := sorted((found | {backend or "numpy"}) - {"numpy"}):
            raise UsageError(f"jac= is for NumPy functions, but {clash[0]} finds its own gradients")
        return Scipy(jac, hess)
    if hess is not None:
        raise UsageError("hess= needs jac=; for a framework's second derivatives, pass order=2")
    if backend is not None:
        found.add(backend)
    if len(found) > 1:
        raise UsageError(f"the call mixes {' and '.join(sorted(found))}; use the arrays of one framework")
    found = found or {_origin(value) for value in [fn, owner(fn), *captured(fn).values()]} & set(_FRAMEWORKS)
    if len(found) != 1:
        raise UsageError(
            "cannot tell where the gradient comes from: pass torch or JAX arrays, or jac= for a NumPy function, "
            "or backend='autograd', 'torch' or 'jax'"
        )
    (name,) = found
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise UsageError(f"{name} cannot be imported ({error}); try: pip install 'fuzzgrad[{name}]'") from error
    return getattr(importlib.import_module(f"{__name__}.{name}"), name.capitalize())()


def _origin(value: Any) -> str:
    if isinstance(value, ModuleType):
        modules = [value.__name__]
    elif inspect.isroutine(value):
        modules = [getattr(value, "__module__", None) or ""]
        # A primitive of autograd takes the module of the function that it wraps.
        modules += ["autograd"] if getattr(value, "_is_autograd_primitive", False) else []
    else:
        modules = [kind.__module__ for kind in (value if isinstance(value, type) else type(value)).__mro__]
    roots = [str(module).partition(".")[0].removesuffix("lib") for module in modules]
    return next((root for root in roots if root in _FRAMEWORKS), "")
