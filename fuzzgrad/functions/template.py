"""A user's call as data, for a saved case, and the way back from that data to a call."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from fuzzgrad.arrays.layouts import lay_out
from fuzzgrad.backends.hooks import Hooks
from fuzzgrad.backends.registry import load_backend, load_hooks
from fuzzgrad.corpus.function_format import SavedCall, SavedCase, Template
from fuzzgrad.errors import UsageError
from fuzzgrad.functions.arguments import Request
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.callables import owner
from fuzzgrad.program.imports import NAME, follow, import_named


def describe(call: UserCall) -> SavedCall:
    leaves = list(call.values)
    for argument in call.arguments:
        if argument.slot is not None:
            leaves[argument.slot] = Template("input", argument.name, argument.sparse)
    args, kwargs = call.with_leaves(leaves)
    given = {key: getattr(call.request, key) for key in ("fn", "jac", "hess", "reference")}
    callables: dict[str, Any] = {key: fn is True or _import_name(fn) for key, fn in given.items() if fn is not None}
    return SavedCall(callables, Template.of(tuple(args)), Template.of(kwargs))


def _import_name(fn: Any) -> str | None:
    """As `module:name`. The running program is no such module, since to import it would run it again."""
    holder = owner(fn) if inspect.ismethod(fn) else fn
    home = getattr(holder, "__module__", None)
    # An instance is mostly made in another module than its class.
    for where in sorted(sys.modules.keys() - {"__main__", "__mp_main__"}, key=lambda name: (name != home, name)):
        if type(module := sys.modules.get(where)) is not ModuleType:
            continue
        names = [name for name, value in list(vars(module).items()) if value is holder]
        if where == home and follow(module, nested := getattr(holder, "__qualname__", "")) is holder:
            names.append(nested)
        for name in names:
            if NAME.fullmatch(found := f"{where}:{name}" + (f".{fn.__name__}" if holder is not fn else "")):
                return found
    return None


def load(name: str, flag: str) -> Callable[..., Any]:
    """The callable that the command line names as `module:name`."""
    found, (module, _, path) = import_named(name, flag, "mypackage.ops:swish"), name.partition(":")
    if not callable(found):
        raise UsageError(f"{flag}: {module} has no function {path}")
    # A custom autograd Function is called through `apply`.
    return getattr(found, "apply", found) if isinstance(found, type) else found


def request(saved: SavedCase, function: str, jac: str | None) -> Request:
    """The call of a saved case, for the `function` and the `jac` that the command line names."""
    fn, backend, case = load(function, "--function"), saved.finding.signature.backend, saved.finding.case
    call = saved.call or SavedCall.guessed(saved, lambda name: hasattr(fn, name))
    others: dict[str, Any] = {"jac": load(jac, "--jac")} if jac else {}
    for key, name in call.callables.items():
        if key == "fn" or key in others:
            continue
        # The file may name a function of the module that the command line names, and nothing else.
        module = function.partition(":")[0]
        found = name is True or (isinstance(name, str) and follow(sys.modules[module], name.partition(":")[2]))
        if found is True or getattr(found, "__module__", None) == module:
            others[key] = found
        elif key == "jac":
            raise UsageError(f"this case needs its jac, which is not in {module}; name it with --jac module:name")
    hooks = load_hooks(load_backend(backend))
    triples = zip(case.names, case.arrays, case.layouts, strict=True)
    inputs = {name: lay_out(x, stand_in(layout, x)) for name, x, layout in triples}
    args, kwargs = (_build(part, inputs, hooks) for part in call[1:])
    return Request(fn, args, kwargs, backend=backend, **others)


def stand_in(layout: str, x: np.ndarray) -> str:
    """A file does not keep the strides of the user's own array."""
    return layout if layout != "given" else "transposed" if x.ndim > 1 else "strided"


def _build(template: Template, inputs: dict[str, np.ndarray], hooks: Hooks) -> Any:
    kind, value, pattern = template
    if kind == "missing":
        raise UsageError(f"an argument of this case, a {value}, could not be saved; run its test, or `fuzzgrad repro`")
    if kind == "dict":
        return {key: _build(child, inputs, hooks) for key, child in value.items()}
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(_build(child, inputs, hooks) for child in value)
    return hooks.from_numpy(inputs[value], pattern) if kind == "input" else value
