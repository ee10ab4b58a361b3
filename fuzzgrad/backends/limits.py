"""What a table declares about an entry: its dtypes and modes, the attributes that it lacks, and its conventions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzgrad.errors import unknown_name
from fuzzgrad.ops.indexing import writes_twice
from fuzzgrad.program.dtypes import INEXACT, is_complex, is_float
from fuzzgrad.program.graph import Node


@dataclass(frozen=True)
class Limit:
    dtypes: tuple[str, ...] | None
    modes: tuple[str, ...] | None
    lacks: tuple[str, ...]
    constant: tuple[int, ...]
    open_winner: bool
    promotes: bool
    when: Callable[..., Any] | None

    def allows(self, mode: str | None) -> bool:
        return mode is None or self.modes is None or mode in self.modes

    def obstacle(
        self, node: Node, operands: Sequence[Any], dtypes: Sequence[str], varies: Callable[[int], bool]
    ) -> str | None:
        """Why the call is declined in every mode. `varies` tells whether a gradient flows back from a step."""
        for dtype in dtypes:
            if self.dtypes is not None and dtype in INEXACT and dtype not in self.dtypes:
                return f"{node.op} takes no {dtype}"
        for key in self.lacks:
            if key in node.attrs:
                return f"{node.op} takes no {key}"
        for k in self.constant:
            if k < len(node.args) and varies(node.args[k]):
                return f"{node.op} has no gradient for operand {k}"
        if self.open_winner and node.op == "setitem" and writes_twice(operands[0].shape, node.attrs["key"]):
            return "the winner of two writes to one position is left open"
        if (
            not self.promotes
            and any(map(is_complex, operands))
            and any(is_float(x) and not is_complex(x) for x in operands)
        ):
            return f"{node.op} does not mix real and complex arrays"
        if self.when is not None and not np.all(self.when(*operands, **node.attrs)):
            return f"{node.op} has another convention for these operands"
        return None


@dataclass(frozen=True)
class Limited:
    entry: Callable[..., Any]
    limits: tuple[Limit, ...]


def limited(
    entries: Any,
    *,
    dtypes: str | Collection[str] | None = None,
    modes: str | Collection[str] | None = None,
    lacks: str | Collection[str] = (),
    constant: Collection[int] = (),
    open_winner: bool = False,
    promotes: bool = True,
    when: Callable[..., Any] | None = None,
) -> Any:
    """An entry, a tuple of spellings or a whole table, whose other calls are never drawn.

    `lacks` names attributes that must be at their default, and `constant` the positions of operands that get no
    gradient. With `open_winner`, `setitem` writes to no position twice. Unless it `promotes`, no real array meets
    a complex operand. `when` gets the call with NumPy operands, and must be true throughout. Names may be one string,
    split at spaces.

    >>> table = {"sum": limited(np.sum, dtypes="float32 float64", lacks="where initial")}
    """
    limit = Limit(
        None if dtypes is None else _words(dtypes),
        None if modes is None else _words(modes),
        _words(lacks),
        tuple(constant),
        open_winner,
        promotes,
        when,
    )
    for dtype in set(limit.dtypes or ()) - set(INEXACT):
        raise unknown_name("dtype", dtype, INEXACT)
    return _with_limit(entries, limit)


def _words(names: str | Collection[str]) -> tuple[str, ...]:
    return tuple(names.split() if isinstance(names, str) else names)


def _with_limit(entries: Any, limit: Limit) -> Any:
    if isinstance(entries, dict):
        return {name: _with_limit(entry, limit) for name, entry in entries.items()}
    if isinstance(entries, tuple):
        return tuple(_with_limit(entry, limit) for entry in entries)
    if isinstance(entries, Limited):
        return Limited(entries.entry, (*entries.limits, limit))
    return Limited(entries, (limit,))
