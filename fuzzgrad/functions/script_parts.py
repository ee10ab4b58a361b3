"""What the script of a saved case is made of. It quotes those of these functions that it needs.

A function `f` here takes the framework's array for each input, by name, and returns a list of outputs.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import inspect
import os
import re
import subprocess
import sys
import traceback
from typing import Any

import numpy as np


def bug(text: str) -> None:
    print("BUG:", *text.split())
    sys.exit(1)


def cannot_run(*error: Any) -> None:
    traceback.print_exception(*error)
    sys.exit(2)


@contextlib.contextmanager
def exceptions_are_bugs() -> Any:
    try:
        yield
    except Exception as error:
        traceback.print_exc(file=sys.stdout)
        bug(f"{type(error).__name__}: {str(error)[:200]}")


def watch_from_outside(seconds: float) -> None:
    """The rest of the script runs in a child, which may crash or hang."""
    if "child" in sys.argv:
        print("started", flush=True)
        return faulthandler.dump_traceback_later(seconds, exit=True)
    child = subprocess.run([sys.executable, *sys.orig_argv[1:], "child"], stdout=subprocess.PIPE, text=True)
    print(child.stdout, end="")
    if "started" in child.stdout and not re.search(r"^(OK|BUG:.*)\n\Z", child.stdout, re.MULTILINE):
        bug(f"the process dies, or hangs for {seconds:g} s (exit code {child.returncode})")
    sys.exit(child.returncode)


def pick(value: Any, *steps: Any) -> Any:
    for step in steps:
        has_items = isinstance(value, dict) or not isinstance(step, str)
        value = value[step] if has_items else getattr(value, step)
    return value


def surroundings(function: Any) -> dict[Any, Any]:
    """The variables that the function can read, and as `self` the object that it belongs to."""
    around: dict[Any, Any] = {"partial": getattr(function, "args", ()), **getattr(function, "keywords", {})}
    function = function.func if isinstance(function, functools.partial) else function
    around["self"] = getattr(function, "__self__", function)
    if inspect.isfunction(function) or inspect.ismethod(function):
        code: Any = function
        around = {**code.__globals__, **inspect.getclosurevars(code).nonlocals, **around}
    return around


def named_weights(function: Any, t: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    """Each layer that the function may hold, with the inputs that may be its weights."""
    around = surroundings(function)
    prefixes = {f"{name}.": value for name, value in around.items()} | {"": around["self"]}
    return [
        (value, own)
        for prefix, value in prefixes.items()
        if (own := {name.removeprefix(prefix): x for name, x in t.items() if name.startswith(prefix)})
    ]


def held(function: Any, arguments: list[Any], *steps: Any) -> Any:
    """The tensor that the function holds under this name."""
    around = surroundings(function)
    for way in [(around["self"], *steps), (around, *steps), *((given, *steps[1:]) for given in arguments)]:
        with contextlib.suppress(LookupError, AttributeError, TypeError):
            if hasattr(found := pick(*way), "requires_grad"):
                return found
    raise LookupError(f"the function holds no tensor {'.'.join(map(str, steps))}")


def allowing_in_place(f: Any, t: dict[str, Any]) -> Any:
    try:
        return f(t)
    except RuntimeError as error:
        if not re.search("leaf Variable|a leaf Tensor", str(error)):
            raise
        return f({name: x.clone() for name, x in t.items()})


def on_arrays(mode: Any, f: Any, inputs: dict[str, Any], live: list[str], *more: Any) -> Any:
    names = [*live, *(name for name in inputs if name not in live)]
    run = mode(lambda *xs: tuple(f(dict(zip(names, xs, strict=True)))))
    arrays = [inputs[name] for name in names]
    return run(arrays[: len(live)], arrays[len(live) :], *more)


def of_live(f: Any, t: dict[str, Any], live: list[str]) -> Any:
    return lambda *xs: f(t | dict(zip(live, xs, strict=True))), [t[name] for name in live]


def first_that_works(modes: list[Any], f: Any, inputs: dict[str, Any], live: list[str], cotangents: Any) -> Any:
    """A reentrant checkpoint allows only `backward`, and a trained compiled function no second backward pass."""
    with contextlib.suppress(Exception):
        found = on_arrays(modes[0], f, inputs, live, cotangents)
        if all(g is not None for g in found[1]):
            return found
    return on_arrays(modes[1], f, inputs, live, cotangents)


def wide(x: Any) -> Any:
    x = np.asarray(x)
    return x if x.dtype.kind in "iub" else x.astype(complex if x.dtype.kind == "c" else float)


def slopes(name: str, gradient: Any, x: Any, conjugates: bool) -> Any:
    """A complex gradient gets a last axis, for the real and the imaginary part."""
    g = np.zeros(x.shape) if gradient is None else wide(gradient)
    if g.shape != x.shape:
        bug(f"{name} has shape {x.shape}, but its gradient has shape {g.shape}")
    return np.stack([g.real, -g.imag if conjugates else g.imag], -1) if x.dtype.kind == "c" else g.real


def compare(what: str, got: float, expected: float, tolerance: float) -> None:
    print(f"{what}: got {got:.9g}, expected {expected:.9g}")
    if not abs(got - expected) <= tolerance:
        bug(f"{what} is {got:.9g}, not {expected:.9g}")


def compare_with_differences(what: str, loss: Any, x: Any, gradient: Any, direction: Any, floor: float) -> None:
    """The slope comes from the three steps in a row that agree best, and their spread is its error."""
    found = []
    for step in (np.abs(wide(x)[np.isfinite(x)]).max() or 1.0) * 0.25 ** np.arange(2, 12):
        with contextlib.suppress(Exception):
            ends = [np.asarray(wide(x) + sign * step * direction).astype(x.dtype) for sign in (1, -1)]
            found.append((loss(ends[0]) - loss(ends[1])) / (2 * step))
    rows = [row for k in range(len(found) - 2) if np.isfinite(row := found[k : k + 3]).all()]
    best = min([row for row in rows if all(row)] or rows, key=np.ptp)
    moves = np.stack([direction.real, direction.imag], -1) if x.dtype.kind == "c" else direction
    got = float(np.sum(gradient * moves, where=moves != 0))
    compare(what, got, best[1], 4 * np.ptp(best) + floor * max(abs(best[1]), np.abs(moves).max() * np.std(gradient)))


def use_working_folder() -> None:
    sys.path.append(os.getcwd())
