"""Recognise the framework, and import no other."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from fuzzgrad.backends.hooks import Hooks
from fuzzgrad.backends.registry import backend_names, find_backend, is_plugin, load_backend, load_hooks, resolve
from fuzzgrad.backends.weights import is_keras_layer
from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.functions.callables import captured, owner


def choose(fn: Any, values: Iterable[Any], backend: str | None, jac: Any, hess: Any) -> Hooks:
    """The hooks of `backend`, or else of the arguments' framework, or else of the one that `fn` uses."""
    backend = resolve(backend) if isinstance(backend, str) else backend
    if backend is not None and backend not in backend_names():
        raise unknown_name("backend", backend, backend_names())
    found = backends_of(values, plugins=backend is None and jac is None)
    if jac is not None or backend == "numpy":
        if clash := sorted((found | {backend or "numpy"}) - {"numpy"}):
            raise UsageError(f"jac= is for NumPy functions, but {clash[0]} finds its own gradients")
        if jac is None:
            raise UsageError("a NumPy function needs jac=, since NumPy finds no gradients")
        return Hooks(load_backend("numpy"))
    if hess is not None:
        raise UsageError("hess= needs jac=; for a framework's second derivatives, pass order=2")
    if backend is not None:
        # A plug-in may run on the arrays of a framework that has a back end of its own.
        found = {backend} | {name for name in found if name != find_backend(backend).package}
    if len(found) > 1:
        raise UsageError(f"the call mixes {' and '.join(sorted(found))}; use the arrays of one framework")
    if len(found := found or backends_of([fn, owner(fn), *captured(fn).values()], plugins=True)) != 1:
        raise UsageError(
            "cannot tell where the gradient comes from: pass a framework's arrays, or jac= for a NumPy function, "
            "or a name such as backend='autograd'"
        )
    return load_hooks(load_backend(found.pop()))


def backends_of(values: Iterable[Any], *, plugins: bool = False) -> set[str]:
    """The back ends that these values come from. `plugins` are loaded only if no built-in back end is among them."""
    packages = {package for value in values for package in _packages(value)}
    ours = {name for name in backend_names() if name in packages and name != "numpy" and not is_plugin(name)}
    if ours or not plugins:
        return ours
    return {name for name in backend_names() if is_plugin(name) and find_backend(name).package in packages - {"numpy"}}


def _packages(value: Any) -> list[str]:
    if isinstance(value, ModuleType):
        modules = [value.__name__]
    elif inspect.isroutine(value):
        modules = [getattr(value, "__module__", None) or ""]
        # A primitive of autograd takes the module of the function that it wraps.
        modules += ["autograd"] if getattr(value, "_is_autograd_primitive", False) else []
    elif is_keras_layer(value):
        modules = [sys.modules["keras"].backend.backend()]
    else:
        modules = [kind.__module__ for kind in (value if isinstance(value, type) else type(value)).__mro__]
    return [str(module).partition(".")[0].replace("jaxlib", "jax") for module in modules]
