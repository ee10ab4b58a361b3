"""Table entries for the ops that are statements in real code: loops, branches and writes through a view."""

from __future__ import annotations

import operator
from typing import Any

from fuzzgrad.backends.loops import python_if, python_scan, python_while
from fuzzgrad.backends.recording import named, quoted
from fuzzgrad.backends.tables import OpTable, Spelling, need
from fuzzgrad.ops.views import other_key, view_of


def scanning(scan: Spelling, add: Spelling = operator.add) -> Spelling:
    """The entry for `scan(body, state, rows, reverse)`, which gives the last state and the stack of results."""

    def entry(state: Any, rows: Any, body: Any, reverse: bool = False, part: str = "state") -> Any:
        ends = named("ends", scan(body, state, rows, reverse))
        return add(ends[1], ends[0]) if part == "both" else ends[0 if part == "state" else 1]

    return entry


def python_control(
    stack: Spelling, total: Spelling = lambda x: x.sum(), row: Spelling = operator.getitem, add: Spelling = operator.add
) -> dict[str, Spelling]:
    """`stack` joins a list of tensors, and `total` gives the sum of a tensor as something that Python can compare."""

    def scan(body: Any, state: Any, rows: Any, reverse: bool) -> Any:
        ends = named("ends", quoted(python_scan, body, state, [row(rows, t) for t in range(rows.shape[0])], reverse))
        return ends[0], stack([ends[1][t] for t in range(rows.shape[0])])

    return {
        "scan": scanning(scan, add),
        "while_loop": lambda x, body, trips, limit: quoted(python_while, lambda s: total(s) < limit, body, x, trips),
        "if_else": lambda x, then, otherwise, limit: quoted(python_if, lambda s: total(s) < limit, then, otherwise, x),
    }


def view_writes(copy: Spelling, diagonals: bool = True) -> OpTable:
    """For a framework whose views and updates in place are written as NumPy's are. Its `copy` is contiguous."""

    def write(x: Any, make_values: Spelling, update: str = "assign", read: str = "base", **chain: Any) -> Any:
        need(diagonals or not chain.get("diagonal"), "a diagonal is no view")
        base = named("base", copy(x))
        view = named("view", view_of(base, **chain))
        result = named("other", base[other_key(x.shape)]) if read == "other" else view if read == "view" else base
        if update == "assign":
            view[...] = make_values(base)
        elif update == "add":
            view += make_values(base)
        else:
            view *= make_values(base)
        return result

    return {
        "write_view": lambda x, values, **attrs: write(x, lambda base: values, **attrs),
        "write_overlap": lambda x, source, **attrs: write(x, lambda base: base[source] * 0.5, **attrs),
    }
