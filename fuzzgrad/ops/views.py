"""Writes through a view, and arrays that share their memory.

Each write is to a contiguous copy of the operand, its *base*. Afterwards the op `read`s the "base", the written "view",
or an "other" view that was taken before the write.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, Key, numbered
from fuzzgrad.ops.domains import Shape
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import op, unary

_UPDATES: dict[str, Any] = {"assign": lambda old, new: new, "add": np.add, "multiply": np.multiply}

# The very same array, which a program then returns twice.
unary("alias", lambda x: x)


def view_of(base: Any, shape: Any = None, swap: Any = None, diagonal: bool = False, key: Any = None) -> Any:
    """A chain of views of any framework's contiguous array."""
    view = base if shape is None else base.reshape(shape)
    view = view if swap is None else view.swapaxes(*swap)
    view = view.diagonal(0, -2, -1) if diagonal else view
    return view if key is None else view[key]


def other_key(shape: Shape) -> Key:
    """The key of the "other" view: the later half of the last axis."""
    return ..., slice(shape[-1] // 2, None)


def _positions(sides: Shape, **view: Any) -> Array:
    if not all(k is None or k is ... or type(k) in (int, slice) for k in view.get("key") or ()):
        raise ValueError("only integers and slices give a view")
    positions = view_of(numbered(sides), **view)
    if not (isinstance(positions, np.ndarray) and positions.size):
        raise ValueError("a view must hold elements")
    return positions


def _written(x: Array, positions: Array, values: Array, update: str, read: str) -> Array:
    flat = x.flatten()
    flat[positions] = _UPDATES[update](flat[positions], np.broadcast_to(values, positions.shape))
    base = flat.reshape(x.shape)
    return {"base": base, "view": flat[positions], "other": base[other_key(x.shape)]}[read]


def _options(d: Draw) -> dict[str, str]:
    return {"update": d.choice(*_UPDATES), "read": d.choice("base", "base", "view", "other")}


def _index(d: Draw, n: int) -> Any:
    start = d.integer(0, n - 1)
    return d.choice(slice(start, None), slice(None), d.signed(start, n), slice(start + 1), slice(start, None, 2))


def _write_view(d: Draw) -> Call:
    x = d.array(1, 4)
    view: dict[str, Any] = {"shape": (d.reshaped(x.size) or None) if d.chance(0.3) else None}
    rank = len(view["shape"] or x.shape)
    view["swap"] = d.distinct_axes(rank, 2) if rank > 1 and d.chance(0.35) else None
    view["diagonal"] = rank > 1 and d.chance(0.15)
    if d.chance(0.8):
        sides = view_of(np.empty(x.shape), **view).shape
        # With the ellipsis, even a single element is a view.
        view["key"] = (*(_index(d, n) for n in sides[: d.integer(1, len(sides))]), ...)
    target = view_of(np.empty(x.shape), **view).shape
    return call(x, d.shaped(*(d.narrower(target) if d.chance(0.3) else target)), **view, **_options(d))


@op(_write_view)
def write_view(
    x: Array,
    values: Array,
    *,
    shape: Any = None,
    swap: Any = None,
    diagonal: bool = False,
    key: Any = None,
    update: str = "assign",
    read: str = "base",
) -> Array:
    """The values are assigned to a view, added to it or multiplied into it. `view_of` makes the view."""
    return _written(x, _positions(x.shape, shape=shape, swap=swap, diagonal=diagonal, key=key), values, update, read)


def _write_overlap(d: Draw) -> Call:
    x = d.array(1, 4, min_side=2)
    lead, n = (slice(None),) * (axis := d.integer(0, x.ndim - 1)), x.shape[axis]
    shift = d.integer(1, max(1, n // 2))
    key, source = d.shuffled([(*lead, slice(shift, None)), (*lead, slice(-shift))])
    return call(x, key=key, source=d.choice(source, source, key, (*lead, slice(1))), **_options(d))


@op(_write_overlap)
def write_overlap(x: Array, *, key: Key, source: Key, update: str = "assign", read: str = "base") -> Array:
    """As `write_view`, where the values are half of another view of the same base: `b[1:] += b[:-1] / 2`."""
    return _written(x, _positions(x.shape, key=key), x.ravel()[_positions(x.shape, key=source)] / 2, update, read)
