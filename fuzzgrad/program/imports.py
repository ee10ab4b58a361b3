"""Objects that a user names as `module:name`. Such a name comes from a command line or from code, never from a file."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
from typing import Any

from fuzzgrad.errors import UsageError, brief

NAME = re.compile(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+(\.(?!\d)\w+)*", re.ASCII)


def follow(home: Any, path: str) -> Any:
    """The attribute at a dotted `path`, or None."""
    return functools.reduce(lambda value, name: getattr(value, name, None), path.split("."), home)


def use_working_folder() -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def import_named(name: str, flag: str, example: str) -> Any:
    """The object, or None if the module lacks it. The module may lie in the working folder."""
    if not NAME.fullmatch(name):
        raise UsageError(f"{flag} takes module:name, such as {example}; got {name!r}")
    module, _, path = name.partition(":")
    use_working_folder()
    try:
        return follow(importlib.import_module(module), path)
    except Exception as error:
        raise UsageError(f"{flag}: {module} cannot be imported: {brief(error)}") from error
