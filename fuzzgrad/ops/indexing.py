"""Reads and writes at chosen positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.domains import Shape
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.registry import op

Array = np.ndarray
Key = tuple[Any, ...]


def _slice(d: Draw, n: int) -> slice:
    start = d.integer(0, n - 1)
    if d.chance(0.2):
        return slice(d.choice(None, d.signed(start, n)), None, d.choice(-1, -2))
    return slice(
        d.choice(None, d.signed(start, n)), d.choice(None, d.integer(start + 1, n + 1)), d.choice(None, None, 2)
    )


def _key(d: Draw, shape: Shape, arrays: float) -> Key:
    """An index of integers, slices, new axes and an ellipsis; with chance `arrays`, of index arrays or a mask too."""
    count = d.integer(1, len(shape))
    from_end = d.chance(0.2)
    sides = shape[-count:] if from_end else shape[:count]
    key: list[Any] = [d.choice(d.axis(n), _slice(d, n), _slice(d, n), slice(None)) for n in sides]
    if d.chance(arrays):
        places = d.shuffled(range(count))[: d.choice(1, 1, 2)]
        picks = d.choice((d.integer(1, 4),), (d.integer(2, 4),), (2, 2))
        for k in places:
            key[k] = d.mask((sides[k],)) if len(places) == 1 and d.chance(0.2) else d.indices(sides[k], picks)
    elif d.chance(0.2):
        key.insert(d.integer(0, count), None)
    return (..., *key) if from_end else tuple(key)


def _getitem(d: Draw) -> Call:
    x = d.array(1)
    return call(x, key=_key(d, x.shape, 0.5))


@op(_getitem)
def getitem(x: Array, *, key: Key) -> Array:
    return x[key]


def _setitem(d: Draw) -> Call:
    x = d.array(1, 4)
    key = _key(d, x.shape, 0.7)
    target = np.empty(x.shape)[key].shape
    return call(x, d.shaped(*(d.narrower(target) if d.chance(0.3) else target)), key=key)


@op(_setitem)
def setitem(x: Array, values: Array, *, key: Key) -> Array:
    """A copy of `x` with `x[key] = values`. Of several writes to one position, the last wins."""
    out = x.copy()
    out[key] = values
    return out


def writes_twice(shape: Shape, key: Key) -> bool:
    """Whether `key` names a position twice. Most frameworks leave the result of that write open."""
    positions = np.arange(np.prod(shape, dtype=int)).reshape(shape)[key]
    return np.unique(positions).size < positions.size


def _take(d: Draw) -> Call:
    x = d.array(1, 4)
    axis = d.axis(x.ndim) if d.chance(0.85) else None
    n = x.size if axis is None else x.shape[axis]
    mode = d.choice("raise", "raise", "raise", "wrap", "clip")
    shape = d.choice((d.side(),), (d.side(),), (d.side(),), (), (2, d.side()))
    return call(
        x, d.constant(d.indices(n if mode == "raise" else n + 2, shape, negative=mode != "clip")), axis=axis, mode=mode
    )


@op(_take)
def take(x: Array, indices: Array, *, axis: int | None = None, mode: Any = "raise") -> Array:
    return np.take(x, indices, axis, mode=mode)


def _along(d: Draw, unique: bool = False, negative: bool = False) -> tuple[Slot, Slot, int]:
    """An operand, an index array of its shape except along one axis, and that axis."""
    x = d.array(1, 4)
    axis = d.axis(x.ndim)
    n = x.shape[axis]
    rest = tuple(side for k, side in enumerate(x.shape) if k != axis % x.ndim)
    indices = d.indices(n, (*rest, min(n, d.side()) if unique else d.side()), unique, negative)
    return x, d.constant(np.moveaxis(indices, -1, axis).copy()), axis


def _take_along_axis(d: Draw) -> Call:
    x, indices, axis = _along(d, negative=True)
    return call(x, indices, axis=axis)


@op(_take_along_axis)
def take_along_axis(x: Array, indices: Array, *, axis: int) -> Array:
    return np.take_along_axis(x, indices, axis)


def _scatter(d: Draw, unique: bool = False) -> Call:
    x, indices, axis = _along(d, unique)
    return call(x, indices, d.shaped(*indices.shape), axis=axis)


def _positions(x: Array, indices: Array, values: Array, axis: int) -> Key:
    grid: list[Any] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = indices
    if values.shape != indices.shape or np.take_along_axis(x, indices, axis).shape != indices.shape:
        raise ValueError("indices must have the shape of the values, and of x except along the axis")
    return tuple(grid)


@op(lambda d: _scatter(d, unique=True))
def put_along_axis(x: Array, indices: Array, values: Array, *, axis: int) -> Array:
    """A copy of `x` with the values written in. No position is named twice."""
    key = _positions(x, indices, values, axis)
    if writes_twice(x.shape, key):
        raise ValueError("a position is written twice")
    return setitem(x, values, key=key)


@op(_scatter)
def scatter_add(x: Array, indices: Array, values: Array, *, axis: int) -> Array:
    out = x.copy()
    np.add.at(out, _positions(x, indices, values, axis), values)
    return out


def _scatter_reduce(d: Draw) -> Call:
    operands, attrs = _scatter(d)
    return call(*operands, **attrs, reduce=d.choice("sum", "prod", "mean", "amax", "amin"), include_self=d.chance())


def _rivals(x: Array, indices: Array, values: Array, *, axis: int, reduce: str, include_self: bool = True) -> Array:
    """The gaps between the values that compete for one position."""
    if reduce not in ("amax", "amin"):
        return np.ones(1)
    places = np.arange(x.size).reshape(x.shape)[_positions(x, indices, values, axis)].ravel()
    entries = values.ravel()
    if include_self:
        places, entries = np.append(places, np.arange(x.size)), np.append(entries, x)
    order = np.lexsort((entries, places))
    return np.diff(entries[order])[np.diff(places[order]) == 0]


@op(_scatter_reduce, kinks=_rivals)
def scatter_reduce(
    x: Array, indices: Array, values: Array, *, axis: int, reduce: str, include_self: bool = True
) -> Array:
    """Positions that receive nothing keep the value of `x`, whatever `include_self` says."""
    combine, start = {"prod": (np.multiply, 1), "amax": (np.maximum, -np.inf), "amin": (np.minimum, np.inf)}.get(
        reduce, (np.add, 0)
    )
    key = _positions(x, indices, values, axis)
    out, counts = x.copy(), np.ones(x.shape)
    if not include_self:
        out[key], counts[key] = start, 0
    combine.at(out, key, values)
    np.add.at(counts, key, 1)
    return out / counts if reduce == "mean" else out


def _index_add(d: Draw) -> Call:
    x = d.array(1, 4)
    axis, count = d.axis(x.ndim), d.side()
    shape = tuple(count if k == axis % x.ndim else n for k, n in enumerate(x.shape))
    return call(x, d.constant(d.indices(x.shape[axis], (count,), negative=False)), d.shaped(*shape), axis=axis)


@op(_index_add)
def index_add(x: Array, indices: Array, values: Array, *, axis: int) -> Array:
    """Adds slice `i` of the values to slice `indices[i]` of a copy of `x`."""
    out = x.copy()
    key: Key = (slice(None),) * (axis % x.ndim) + (indices,)
    np.add.at(out, key, values)
    return out


def _masked_fill(d: Draw) -> Call:
    x = d.array()
    return call(x, d.constant(d.mask(d.narrower(x.shape))), d.choice(d.shaped(), d.constant(d.choice(0.0, -1.5))))


@op(_masked_fill)
def masked_fill(x: Array, mask: Array, value: Array) -> Array:
    return np.where(mask, value, x)
