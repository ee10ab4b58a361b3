"""Reads and writes at chosen positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import (
    CLEAR,
    Array,
    Key,
    along,
    cached_by_value,
    has_repeats,
    joined,
    numbered,
    same_shape,
)
from fuzzgrad.ops.domains import Shape
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.registry import op

# For each `reduce`, the function of two values and its identity.
_COMBINATIONS: dict[str, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0),
    "mean": (np.add, 0),
    "prod": (np.multiply, 1),
    "amax": (np.maximum, -np.inf),
    "amin": (np.minimum, np.inf),
}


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
    return has_repeats(numbered(shape)[key])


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
    return x.take(indices, axis, mode=mode)


def _along(d: Draw, unique: bool = False, negative: bool = False) -> tuple[Slot, Slot, int]:
    """An operand, an index array of its shape except along one axis, and that axis."""
    x = d.array(1, 4)
    axis = d.axis(x.ndim)
    n = x.shape[axis]
    rest = tuple(side for k, side in enumerate(x.shape) if k != axis % x.ndim)
    indices = d.indices(n, (*rest, min(n, d.side()) if unique else d.side()), unique, negative)
    return x, d.constant(np.moveaxis(indices, -1, axis).copy()), axis


@cached_by_value
def _places(indices: Array, shape: Shape, axis: int) -> Array:
    """The flat positions that `indices` name along one axis of an array of this shape."""
    return np.take_along_axis(numbered(shape), indices, axis)


def _take_along_axis(d: Draw) -> Call:
    x, indices, axis = _along(d, negative=True)
    return call(x, indices, axis=axis)


@op(_take_along_axis)
def take_along_axis(x: Array, indices: Array, *, axis: int) -> Array:
    return x.take(_places(indices, x.shape, axis))


def _scatter(d: Draw, unique: bool = False) -> Call:
    x, indices, axis = _along(d, unique)
    return call(x, indices, d.shaped(*indices.shape), axis=axis)


def _targets(x: Array, indices: Array, values: Array, axis: int) -> Array:
    places = _places(indices, x.shape, axis)
    same_shape(places, indices, values)
    return places


@op(lambda d: _scatter(d, unique=True))
def put_along_axis(x: Array, indices: Array, values: Array, *, axis: int) -> Array:
    """A copy of `x` with the values written in. No position is named twice."""
    places = _targets(x, indices, values, axis)
    if has_repeats(places):
        raise ValueError("a position is written twice")
    return setitem(x.ravel(), values, key=(places,)).reshape(x.shape)


@op(_scatter)
def scatter_add(x: Array, indices: Array, values: Array, *, axis: int) -> Array:
    return scatter_reduce(x, indices, values, axis=axis, reduce="sum")


def _scatter_reduce(d: Draw) -> Call:
    operands, attrs = _scatter(d)
    return call(*operands, **attrs, reduce=d.choice("sum", "prod", "mean", "amax", "amin"), include_self=d.chance())


def _scatter_ties(
    x: Array, indices: Array, values: Array, *, axis: int, reduce: str, include_self: bool = True
) -> Array:
    """The gaps between the values that compete for one position."""
    if reduce not in ("amax", "amin"):
        return CLEAR
    places = _targets(x, indices, values, axis).ravel()
    entries = values.ravel()
    if include_self:
        places, entries = joined(places, np.arange(x.size)), joined(entries, x)
    order = np.lexsort((entries, places))
    return np.diff(entries[order])[np.diff(places[order]) == 0]


@op(_scatter_reduce, kinks=_scatter_ties)
def scatter_reduce(
    x: Array, indices: Array, values: Array, *, axis: int, reduce: str, include_self: bool = True
) -> Array:
    """Positions that receive nothing keep the value of `x`, whatever `include_self` says."""
    combine, start = _COMBINATIONS[reduce]
    out, places = x.flatten(), _targets(x, indices, values, axis).ravel()
    if not include_self:
        out[places] = start
    combine.at(out, places, values.ravel())
    if reduce == "mean":
        out /= np.maximum(np.bincount(places, minlength=x.size) + include_self, 1)
    return out.reshape(x.shape)


def _index_add(d: Draw) -> Call:
    x = d.array(1, 4)
    axis, count = d.axis(x.ndim), d.side()
    shape = tuple(count if k == axis % x.ndim else n for k, n in enumerate(x.shape))
    return call(x, d.constant(d.indices(x.shape[axis], (count,), negative=False)), d.shaped(*shape), axis=axis)


@op(_index_add)
def index_add(x: Array, indices: Array, values: Array, *, axis: int) -> Array:
    """Adds slice `i` of the values to slice `indices[i]` of a copy of `x`."""
    out = x.copy()
    key: Key = along(axis, x.ndim, indices)
    np.add.at(out, key, values)
    return out


def _masked_fill(d: Draw) -> Call:
    x = d.array()
    return call(x, d.constant(d.mask(d.narrower(x.shape))), d.choice(d.shaped(), d.constant(d.choice(0.0, -1.5))))


@op(_masked_fill)
def masked_fill(x: Array, mask: Array, value: Array) -> Array:
    return np.where(mask, value, x)
