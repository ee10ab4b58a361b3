"""What can be read off a user's callable: its name, its arguments' names, and the variables around it."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

# A search for the name of a tensor gives up after this many objects.
_MOST_VISITED = 20_000


def _without_partial(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def owner(fn: Any) -> Any:
    """The object or class that `fn` is a method of, or else `fn`, without `functools.partial`."""
    fn = _without_partial(fn)
    return fn.__self__ if inspect.ismethod(fn) else fn


def identify(fn: Any) -> tuple[str, str]:
    """A short name for messages, and a long one that stays the same from run to run."""
    fn, holder = _without_partial(fn), owner(fn)
    named = holder if hasattr(holder, "__name__") else type(holder)
    identity = str(getattr(named, "__qualname__", named.__name__))
    # Methods of one class, and lambdas of one scope, must not share their saved cases.
    if inspect.ismethod(fn) and fn.__name__ not in ("apply", "forward", "__call__"):
        identity += f".{fn.__name__}"
    elif inspect.isfunction(fn) and fn.__name__ == "<lambda>":
        used = (name for code in nested_code(fn.__code__) for name in (*code.co_names, *code.co_freevars))
        identity += f"({', '.join(used)})"
    return str(named.__name__), identity


def argument_names(fn: Any, count: int) -> list[str]:
    holder = owner(fn)
    # A torch Module and `Function.apply` take `*args`, and leave the names to `forward`. Keras leaves them to `call`.
    indirect = hasattr(holder, "forward") and (fn is holder or getattr(fn, "__name__", "") == "apply")
    named = fn.call if hasattr(fn, "built") and hasattr(fn, "call") else holder.forward if indirect else fn
    try:
        parameters = list(inspect.signature(named).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    if indirect and isinstance(holder, type) and not _overrides(holder, "setup_context"):
        parameters = parameters[1:]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [name or f"arg{i}" for i, name in itertools.zip_longest(range(count), names[:count])]


def _overrides(kind: type, method: str) -> bool:
    return sum(method in vars(base) for base in kind.__mro__) > 1


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions and comprehensions inside it."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from nested_code(inner)


def captured(fn: Any) -> dict[str, Any]:
    """The variables that `fn` reads from around it."""
    found: dict[str, Any] = {}
    while isinstance(fn, functools.partial):
        found |= {f"partial[{i}]": value for i, value in enumerate(fn.args)} | fn.keywords
        fn = fn.func
    if inspect.isfunction(fn := fn.__func__ if inspect.ismethod(fn) else fn):
        # Not `co_names`, which holds attributes too: `F.linear` does not read a global called `linear`.
        steps = (step for code in nested_code(fn.__code__) for step in dis.get_instructions(code))
        names = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
        found |= {name: fn.__globals__[name] for name in names if name in fn.__globals__}
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # Not yet assigned.
                found[name] = cell.cell_contents
    return found


def paths_from(roots: Mapping[str, Any], wanted: Iterable[Any]) -> dict[int, str]:
    """The shortest way to each wanted object, by its id, through attributes, items and functions' variables."""
    missing, queue = set(map(id, wanted)), deque(roots.items())
    found: dict[int, str] = {}
    seen: set[int] = set()
    while queue and missing and len(seen) < _MOST_VISITED:
        path, value = queue.popleft()
        if id(value) in missing:
            missing.remove(id(value))
            found[id(value)] = path
        elif id(value) not in seen:
            seen.add(id(value))
            queue.extend(itertools.islice(_children(path, value), _MOST_VISITED))
    return found


def _children(path: str, value: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(value, dict):
        return ((path + step(key), child) for key, child in value.items())
    if isinstance(value, list | tuple):
        return ((path + step(k), child) for k, child in enumerate(value))
    if inspect.isfunction(value) or inspect.ismethod(value) or isinstance(value, functools.partial):
        return [(path, owner(value)), *captured(value).items()]
    if isinstance(value, staticmethod):
        return [(path, value.__func__)]
    if isinstance(value, ModuleType) or not hasattr(value, "__dict__"):
        return ()
    # A torch Module keeps its children and parameters in tables, and finds them as attributes.
    tables = [vars(value).get(table, {}) for table in ("_modules", "_parameters")]
    attributes = ChainMap(*tables, dict(vars(value)), dict(vars(type(value))))
    return ((f"{path}.{name}", child) for name, child in attributes.items() if not name.startswith("__"))


def step(key: Any) -> str:
    """The way from a container to its item, as part of a name."""
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]"
