"""Table entries for any namespace that copies NumPy's API."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.tables import OpTable, Spelling
from fuzzgrad.ops.arrays import bias_shape
from fuzzgrad.ops.reductions import reduced_axes


def with_exclude(reduction: Spelling) -> Spelling:
    """Gives a reduction the `exclude` attribute of `max` and `min`."""

    def entry(x: Any, exclude: bool = False, **attrs: Any) -> Any:
        return reduction(x, **{**attrs, "axis": reduced_axes(x.ndim, attrs["axis"], True)} if exclude else attrs)

    return entry


def _joining(function: Spelling) -> Spelling:
    return lambda *arrays, **attrs: function(list(arrays), **attrs)


def _splitting(function: Spelling) -> Spelling:
    return lambda x, sections, pick, **attrs: function(x, sections, **attrs)[pick]


def _leading(function: Spelling, key: str) -> Spelling:
    """Passes one attribute by position, where libraries name it differently."""
    return lambda x, **attrs: function(x, attrs[key], **{k: v for k, v in attrs.items() if k != key})


_WRAPPERS = {
    **dict.fromkeys(("max", "min"), with_exclude),
    **dict.fromkeys(("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"), _joining),
    **dict.fromkeys(("split", "array_split", "vsplit", "hsplit", "dsplit"), _splitting),
    "reshape": lambda function: _leading(function, "shape"),
    "broadcast_to": lambda function: _leading(function, "shape"),
    "full": lambda function: lambda x, shape: function(shape, x),
    "einsum": lambda function: lambda *operands, subscripts: function(subscripts, *operands),
    "pad": lambda function: lambda x, pad_width, mode="constant", **attrs: function(x, pad_width, mode, **attrs),
}


def same_name(xp: Any, names: str) -> OpTable:
    """An entry for each of `names`, split at spaces, that calls the function of that name in `xp`."""
    return {name: _WRAPPERS.get(name, lambda function: function)(getattr(xp, name)) for name in names.split()}


def conveniences(xp: Any) -> OpTable:
    """Relay's conveniences, each mapped onto the nearest native op."""
    return {
        "reshape_like": lambda x, like: xp.reshape(x, like.shape),
        "batch_flatten": lambda x: xp.reshape(x, (x.shape[0], -1)),
        "bias_add": lambda x, bias, axis: x + xp.reshape(bias, bias_shape(x.ndim, axis)),
        "dense": lambda x, w, b=None: xp.matmul(x, w.T) if b is None else xp.matmul(x, w.T) + b,
        "getitem": lambda x, key: x[key],
    }
