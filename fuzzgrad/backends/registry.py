"""Back ends by name: ours, those of the `fuzzgrad.backends` entry-point group, and those given as `module:NAME`."""

from __future__ import annotations

import importlib
import os
import pkgutil
import re
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.hooks import Hooks
from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.imports import import_named

_GROUP = "fuzzgrad.backends"
# It lists the back ends that are not packaged, and so tells worker processes of them.
_VARIABLE = "FUZZGRAD_BACKENDS"


def _ours() -> list[str]:
    packages = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.ispkg]
    return list(dict.fromkeys(["numpy", *packages]))


@cache
def _entry_points() -> dict[str, EntryPoint]:
    ours = {name: EntryPoint(name, f"fuzzgrad.backends.{name}:BACKEND", _GROUP) for name in _ours()}
    plugins = {point.name: point for point in entry_points(group=_GROUP) if point.name not in ours}
    return ours | plugins | {point.name: point for point in map(_unpackaged, _sources())}


def _sources() -> list[str]:
    return os.environ.get(_VARIABLE, "").replace(",", " ").split()


def _unpackaged(source: str) -> EntryPoint:
    catalogue()  # The module may add ops, which come after ours in every process.
    backend = import_named(source, "the back end", "myframework_fuzz:BACKEND")
    if not isinstance(backend, Backend):
        raise UsageError(f"{source} must name a fuzzgrad.backends.Backend")
    if backend.name in (*_ours(), "all") or not re.fullmatch(r"[A-Za-z_][\w.-]{0,63}", backend.name, re.ASCII):
        raise UsageError(f"{source} needs a name of its own, of letters, digits and underscores; got {backend.name!r}")
    return EntryPoint(backend.name, source, _GROUP)


def resolve(given: str) -> str:
    """The name of a back end that a command line or a program gives. `module:NAME` is imported, so no file may."""
    if ":" not in given:
        return given
    point = _unpackaged(given)
    if source_of(point.name) != given:
        _entry_points()[point.name] = point
        find_backend.cache_clear()
    os.environ[_VARIABLE] = ",".join([*(source for source in _sources() if source != given), given])
    return point.name


def source_of(name: str) -> str | None:
    """The `module:NAME` by which a back end was given, if it was."""
    point = _entry_points().get(name)
    return point.value if point and point.value in _sources() else None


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
