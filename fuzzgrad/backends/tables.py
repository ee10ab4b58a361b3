"""What the op tables share.

`torch.compile` traces the entries themselves, so these helpers stay plain Python and leave NumPy alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from fuzzgrad.errors import Unsupported
from fuzzgrad.ops.arrays import along, bias_shape, unchanged

Spelling = Callable[..., Any]
# An entry is called as the catalogue's forward is, with attributes at their default left out. A tuple holds
# several spellings of one op; saved findings refer to them by position, so a new one goes last.
OpTable = dict[str, Spelling | tuple[Spelling, ...]]


def need(condition: object, what: str) -> bool:
    """Refuse a call that the framework has no way to express: `need(step == 1, "no step") and framework.op(x)`."""
    if not condition:
        raise Unsupported(what)
    return True


def renamed(function: Spelling, /, **names: str) -> Spelling:
    """An entry that passes attributes under the framework's names for them, as in `renamed(roll, axis="dims")`."""
    return lambda *operands, **attrs: function(*operands, **{names.get(key, key): v for key, v in attrs.items()})


def merged(*tables: OpTable) -> OpTable:
    """One table, in which an op has the spellings of each of `tables`, in their order."""
    result: dict[str, Any] = {}
    for table in tables:
        for name, entry in table.items():
            result[name] = (*result.get(name, ()), *(entry if isinstance(entry, tuple) else (entry,)))
    return result


def by_reason(groups: dict[str, str]) -> dict[str, str]:
    """A back end's `unsupported`, from each reason and the names, split at spaces, that it holds for."""
    return {name: reason for reason, names in groups.items() for name in names.split()}


def wrapped(table: OpTable, names: Iterable[str], wrapper: Callable[[Spelling], Spelling]) -> OpTable:
    """`table`, in the same order, with `wrapper` around every spelling of the ops in `names`."""
    result = dict(table)
    for name in names:
        entry = table[name]
        result[name] = tuple(map(wrapper, entry)) if isinstance(entry, tuple) else wrapper(entry)
    return result


def holds_complex(x: Any) -> bool:
    return "complex" in str(x.dtype).lower()


def conj_for(x: Any, conj: Spelling = lambda y: y.conj()) -> Spelling:
    """What conjugates a result of the operand `x`. A real one needs no op."""
    return conj if holds_complex(x) else unchanged


def row_major(order: str) -> bool:
    return need(order == "C", "only row-major order")


def channels_first(x: Any, axis: int) -> bool:
    return need(axis % x.ndim == 1, "channels lie along axis 1")


def pad_pairs(pad_width: Any, ndim: int) -> tuple[tuple[int, int], ...]:
    """The widths before and after each axis."""
    return ((pad_width, pad_width),) * ndim if isinstance(pad_width, int) else pad_width


def take_by_indexing(flatten: str) -> Spelling:
    """`take` for a framework that only indexes. `flatten` names the method that makes a vector of a tensor."""

    def take(x: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Any:
        need(mode == "raise", "indexing neither wraps nor clips")
        return getattr(x, flatten)()[indices] if axis is None else x[along(axis, x.ndim, indices)]

    return take


def bias_add(x: Any, bias: Any, axis: int) -> Any:
    return x + bias.reshape(bias_shape(x.ndim, axis))
