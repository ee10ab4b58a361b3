"""Ways to turn one of torch's functions into a table entry.

`torch.compile` traces the entries themselves, so they stay plain Python and leave NumPy alone.
"""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends import tables
from fuzzgrad.backends.tables import OpTable, Spelling, need

_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "axis1": "dim1", "axis2": "dim2"}


def renamed(function: Spelling, **names: str) -> Spelling:
    """Passes each attribute under torch's name for it."""
    return tables.renamed(function, **{**_KEYWORDS, **names})


def same_name(namespace: Any, names: str) -> OpTable:
    return {name: renamed(getattr(namespace, name)) for name in names.split()}


def in_place(name: str) -> Spelling:
    """The method that overwrites its tensor, on a copy. Its rule has to save other values than the function's."""

    def entry(x: Any, *others: Any, **attrs: Any) -> Any:
        need(is_tensor(x) and all(_fits(y.shape, x.shape) for y in others if is_tensor(y)), "it cannot grow in place")
        return getattr(x.clone(), f"{name}_")(*others, **attrs)

    return entry


def _fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    return len(shape) <= len(target) and all(n in (1, m) for n, m in zip(shape[::-1], target[::-1], strict=False))


def is_tensor(x: Any) -> bool:
    return not isinstance(x, (int, float, complex))


def one_axis(axis: Any) -> bool:
    return need(not isinstance(axis, tuple), "torch takes one axis here")


def listed(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
