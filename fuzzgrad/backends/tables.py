"""What the op tables share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuzzgrad.errors import Unsupported

Spelling = Callable[..., Any]
# An entry is called as the catalogue's forward is, with attributes at their default left out. A tuple holds
# several spellings of one op; saved findings refer to them by position, so a new one goes last.
OpTable = dict[str, Spelling | tuple[Spelling, ...]]


def need(condition: object, what: str) -> bool:
    """Refuse a call that the framework has no way to express: `need(step == 1, "no step") and framework.op(x)`."""
    if not condition:
        raise Unsupported(what)
    return True


def by_reason(groups: dict[str, str]) -> dict[str, str]:
    """A back end's `unsupported`, from each reason and the names, split at spaces, that it holds for."""
    return {name: reason for reason, names in groups.items() for name in names.split()}
