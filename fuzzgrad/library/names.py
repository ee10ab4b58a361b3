"""The public functions and Modules of a package, by name. No name leads out of the package."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from fuzzgrad.errors import UsageError
from fuzzgrad.program.imports import follow

DOTTED = re.compile(r"(?!\d)\w+(\.(?!\d)\w+)*", re.ASCII)
_OF_TESTS = re.compile(r"tests?|conftest|test_.*|.*_test")


def require_name(package: str, flag: str) -> None:
    if not DOTTED.fullmatch(package):
        raise UsageError(f"{flag} takes the name by which a package is imported, such as kornia; got {package!r}")


def is_inside(name: object, package: str) -> bool:
    return isinstance(name, str) and (name == package or name.startswith(f"{package}."))


def is_module_class(value: Any) -> bool:
    base = getattr(sys.modules.get("torch.nn"), "Module", None)
    return base is not None and isinstance(value, type) and issubclass(value, base)


def name_of(value: Any, package: str) -> str | None:
    """The qualified name of a function or a class that the package defines, if that name leads back to it."""
    module, path = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (is_inside(module, package) and isinstance(path, str)):
        return None
    found = follow(sys.modules.get(str(module)), path)
    return f"{module}.{path}" if found is not None and inspect.unwrap(found) is inspect.unwrap(value) else None


def find(name: str, package: str) -> Any:
    """What `name_of` has named. A name from a file comes here, so it must be that of something in the package."""
    if DOTTED.fullmatch(name) and is_inside(name, package) and "__" not in name:
        parts, found = name.split("."), importlib.import_module(package)
        for k in range(package.count(".") + 1, len(parts)):
            inner = ".".join(parts[: k + 1])
            # A function may hide the module of the same name that defines it.
            is_module = k < len(parts) - 1 and hasattr(found, "__path__") and importlib.util.find_spec(inner)
            found = importlib.import_module(inner) if is_module else getattr(found, parts[k], None)  # type: ignore[assignment]
        if name_of(found, package) == name:
            return found
    raise UsageError(f"{package} has no {name}")


def loaded_modules(package: str) -> Iterator[ModuleType]:
    for name, module in list(sys.modules.items()):
        if is_inside(name, package) and not any(map(_OF_TESTS.fullmatch, name.split(".")[1:])):
            yield module


def public(package: str) -> dict[str, Any]:
    """Each function and torch Module that a public name of a loaded, public module gives, by its qualified name."""
    found, own = {}, {module.__name__: module for module in loaded_modules(package)}
    for module in (module for name, module in own.items() if "._" not in name.removeprefix(package)):
        for key, value in list(vars(module).items()):
            wanted = is_module_class(value) or (callable(value) and not isinstance(value, type))
            if wanted and not key.startswith("_") and (name := name_of(value, package)) and value.__module__ in own:
                found[name] = value
    return found
