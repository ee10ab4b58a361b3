"""Back ends by name: ours, and those of the `fuzzgrad.backends` entry-point group. Each loads on first use."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.hooks import Hooks
from fuzzgrad.errors import UsageError, unknown_name

_GROUP = "fuzzgrad.backends"


@cache
def _entry_points() -> dict[str, EntryPoint]:
    packages = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.ispkg]
    ours = {name: EntryPoint(name, f"fuzzgrad.backends.{name}:BACKEND", _GROUP) for name in ("numpy", *packages)}
    return {**ours, **{point.name: point for point in entry_points(group=_GROUP) if point.name not in ours}}


def backend_names() -> list[str]:
    return list(_entry_points())


def is_plugin(name: str) -> bool:
    return not _entry_points()[name].value.startswith(f"{__package__}.")


@cache
def find_backend(name: str) -> Backend:
    """The declaration of a back end, whether or not its framework is installed."""
    if name not in _entry_points():
        raise unknown_name("back end", name, _entry_points())
    try:
        backend = _entry_points()[name].load()
    except Exception as error:
        raise UsageError(f"the back-end plug-in {name!r} failed to load: {error!r}") from error
    if not isinstance(backend, Backend) or backend.name != name:
        raise UsageError(f"the entry point {name!r} must name a fuzzgrad.backends.Backend with that name")
    return backend


def load_backend(name: str) -> Backend:
    """A back end whose framework is installed."""
    backend = find_backend(name)
    if backend.version() is None:
        raise UsageError(f"back end {name!r} is not installed; run: {backend.install}")
    return backend


def load_hooks(backend: Backend) -> Hooks:
    """New hooks for one call of `check` or `fuzz`: those of the back end's own `hooks` module, if it has one."""
    own = Path(__file__).parent / backend.name / "hooks.py"
    assert backend.module  # If the framework cannot be imported, this says so.
    return (importlib.import_module(f"{__package__}.{backend.name}.hooks").HOOKS if own.exists() else Hooks)(backend)
