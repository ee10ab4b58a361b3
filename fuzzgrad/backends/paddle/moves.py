"""The table for ops that move elements. An index reaches Paddle as it was drawn, negative or not."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuzzgrad.backends import limited, named, need, numpy_table, renamed, view_writes
from fuzzgrad.backends.paddle.calls import one_axis

_PAD_MODES = {"edge": "replicate", "reflect": "reflect", "wrap": "circular"}


def shapes(paddle: Any, F: Any) -> dict[str, Any]:
    def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: float = 0.0) -> Any:
        pairs = [(pad_width, pad_width)] * x.ndim if isinstance(pad_width, int) else pad_width
        if mode == "constant":
            return F.pad(x, [n for pair in pairs for n in pair], value=constant_values)
        need(mode in _PAD_MODES and 2 < x.ndim < 6 and not any(map(any, pairs[:2])), "only spatial axes, not symmetric")
        for n, pair in zip(x.shape, pairs, strict=True):
            need(mode == "edge" or max(pair) <= n - (mode == "reflect"), "the padding may go round only once")
        return F.pad(x, [n for pair in pairs[:1:-1] for n in pair], _PAD_MODES[mode])

    def strided(x: Any, window: int, axis: int, step: int = 1) -> Any:
        shape, strides = list(x.shape), [math.prod(x.shape[k + 1 :]) for k in range(x.ndim)]
        shape[axis], inner = (shape[axis] - window) // step + 1, strides[axis]
        strides[axis] *= step
        return paddle.as_strided(x.contiguous().clone(), [*shape, window], [*strides, inner])

    def split(x: Any, sections: Any, pick: int, axis: int = 0) -> Any:
        if isinstance(sections, int):
            return paddle.split(x, sections, axis)[pick]
        ends = (0, *sections, x.shape[axis])
        return paddle.split(x, [ends[k + 1] - ends[k] for k in range(len(sections) + 1)], axis)[pick]

    def repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
        return paddle.repeat_interleave(x, repeats if isinstance(repeats, int) else paddle.to_tensor(repeats), axis)

    def concatenate(*xs: Any, axis: int | None = 0) -> Any:
        return need(axis is not None, "it needs an axis") and paddle.concat(list(xs), axis)

    def triangle(function: Any) -> Any:
        return lambda x, k=0: need(x.ndim > 1, "only matrices") and function(x, k)

    names = """squeeze atleast_1d atleast_2d atleast_3d moveaxis rot90 diagonal trace stack hstack vstack
    dstack column_stack vsplit hsplit dsplit broadcast_to"""
    flat = {"reshape": lambda x, shape: paddle.reshape(x, shape), "ravel": (paddle.flatten, paddle.ravel)}
    return {
        **numpy_table(paddle, names),
        **limited(flat, lacks="order"),
        "reshape_like": lambda x, like: paddle.reshape(x, like.shape),
        "batch_flatten": lambda x: need(x.ndim > 1, "it needs two axes") and paddle.flatten(x, 1),
        "expand_dims": lambda x, axis: one_axis(axis) and paddle.unsqueeze(x, axis),
        "transpose": lambda x, axes=None: paddle.transpose(x, list(axes or range(x.ndim)[::-1])),
        "swapaxes": lambda x, axis1, axis2: paddle.swapaxes(x, axis1, axis2),
        "flip": lambda x, axis=None: paddle.flip(x, list(range(x.ndim)) if axis is None else axis),
        "roll": renamed(paddle.roll, shift="shifts"),
        "tile": lambda x, reps: paddle.tile(x, reps if isinstance(reps, tuple) else [reps]),
        "repeat": repeat,
        "pad": pad,
        "tril": triangle(paddle.tril),
        "triu": triangle(paddle.triu),
        "diag": renamed(paddle.diag, k="offset"),
        "diagflat": renamed(paddle.diagflat, k="offset"),
        "diag_embed": renamed(paddle.diag_embed, axis1="dim1", axis2="dim2"),
        "sliding_window_view": (lambda x, window, axis, step=1: x.unfold(axis, window, step), strided),
        "concatenate": concatenate,
        "split": split,
        "array_split": lambda x, sections, pick, **attrs: paddle.tensor_split(x, sections, **attrs)[pick],
    }


def indexing(paddle: Any) -> dict[str, Any]:
    def native(key: tuple[Any, ...]) -> tuple[Any, ...]:
        places = [i for i, k in enumerate(key) if isinstance(k, int | np.ndarray)]
        mixed = any(isinstance(k, np.ndarray) for k in key) and any(isinstance(k, int) for k in key)
        need(not mixed or places[-1] - places[0] < len(places), "Paddle applies integers before index arrays")
        return tuple(paddle.to_tensor(k) if isinstance(k, np.ndarray) else k for k in key)

    def integer_arrays(key: tuple[Any, ...]) -> bool:
        return need(all(isinstance(k, np.ndarray) and k.dtype != bool for k in key), "only indices of leading axes")

    def gather_nd(x: Any, key: tuple[Any, ...]) -> Any:
        return integer_arrays(key) and paddle.gather_nd(x, paddle.to_tensor(np.stack(key, -1)))

    def setitem(x: Any, values: Any, key: tuple[Any, ...]) -> Any:
        out = named("out", x.clone())
        out[native(key)] = values
        return out

    def index_put(x: Any, values: Any, key: tuple[Any, ...]) -> Any:
        return integer_arrays(key) and paddle.index_put(x, native(key), values)

    def scatter(x: Any, values: Any, key: tuple[Any, ...]) -> Any:
        need(integer_arrays(key) and len(key) == key[0].ndim == 1, "only a list of rows")
        return paddle.scatter(x, native(key)[0], paddle.broadcast_to(values, [len(key[0]), *x.shape[1:]]))

    def flat_take(x: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Any:
        return need(axis is None, "it takes no axis") and paddle.take(x, indices, mode)

    def selecting(function: Any, most: int) -> Any:
        def entry(x: Any, indices: Any, axis: int | None = None) -> Any:
            need(axis is not None and 1 - most <= indices.ndim <= 1, "it takes an axis and a vector")
            return function(x, indices, axis)

        return limited(entry, lacks="mode")

    def index_sample(x: Any, indices: Any, axis: int) -> Any:
        return need(x.ndim == 2 and axis in (1, -1), "only along the rows of a matrix") and paddle.index_sample(
            x, indices
        )

    def put(x: Any, indices: Any, values: Any, axis: int, reduce: str = "assign", **attrs: Any) -> Any:
        name = {"sum": "add", "prod": "mul"}.get(reduce, reduce)
        return paddle.put_along_axis(x, indices, values, axis, name, **attrs, broadcast=False)

    def rows(function: Any) -> Any:
        return lambda x, indices, values, axis: need(axis in (0, -x.ndim), "only rows") and function(x, indices, values)

    def slice_scatter(x: Any, values: Any, axis: int, start: Any = None, end: Any = None, step: int = 1) -> Any:
        return paddle.slice_scatter(x, values, [axis], [start or 0], [end or x.shape[axis]], [step])

    def masked_scatter(x: Any, mask: Any, source: Any) -> Any:
        return paddle.masked_scatter(x, paddle.broadcast_to(mask, x.shape), source)

    return {
        "getitem": (lambda x, key: x[native(key)], gather_nd),
        "setitem": limited((setitem, index_put, scatter), open_winner=True),
        "take": (flat_take, selecting(paddle.index_select, 0), selecting(paddle.gather, 1)),
        "take_along_axis": (lambda x, indices, axis: paddle.take_along_axis(x, indices, axis, False), index_sample),
        "put_along_axis": put,
        "scatter_add": (
            lambda x, indices, values, axis: put(x, indices, values, axis, "sum"),
            lambda x, indices, values, axis: paddle.scatter_add(x, axis, indices, values),
        ),
        "scatter_reduce": put,
        "index_add": (
            lambda x, indices, values, axis: paddle.index_add(x, indices, axis, values),
            rows(lambda x, indices, values: paddle.scatter_nd_add(x, indices[:, None], values)),
            rows(lambda x, indices, values: paddle.index_put(x, (indices,), values, accumulate=True)),
        ),
        "masked_fill": paddle.masked_fill,
        "slice_scatter": slice_scatter,
        **numpy_table(paddle, "select_scatter diagonal_scatter"),
        "masked_scatter": masked_scatter,
        # `+=` makes a new tensor, and a static program has no views.
        **limited(view_writes(lambda x: x.contiguous().clone()), modes="eager second_order", lacks="update"),
    }
