"""NumPy's part of the catalogue in tinygrad's words. Nearly every op is a method of `Tensor`."""

from __future__ import annotations

import operator
from itertools import pairwise
from typing import Any

import numpy as np

from fuzzgrad.backends.tables import OpTable, Spelling, need, pad_pairs, row_major, take_by_indexing
from fuzzgrad.ops.factors import qr_part
from fuzzgrad.ops.reductions import reduced_axes

_SAME = """square reciprocal sqrt rsqrt abs exp exp2 log log2 log10 sin cos tan sinh cosh tanh sign floor ceil trunc
lerp clip zeros_like ones_like full_like"""
_RENAMED = {
    "copy": "clone",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arcsinh": "asinh",
    "arccosh": "acosh",
    "arctanh": "atanh",
    "rint": "round",
}
_PAD_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


def method(name: str, **options: Any) -> Spelling:
    """Calls a method of the first operand."""

    def entry(x: Any, *rest: Any, **attrs: Any) -> Any:
        need(not isinstance(x, int | float), "a method's first operand is a tensor")
        return getattr(x, name)(*rest, **attrs, **options)

    return entry


def elementwise() -> OpTable:
    return {
        **{name: method(name) for name in (*_SAME.split(), "maximum", "minimum", "logaddexp", "copysign", "fmod")},
        **{name: method(theirs) for name, theirs in _RENAMED.items()},
        "negative": operator.neg,
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "divide": operator.truediv,
        "power": operator.pow,
        "remainder": operator.mod,
        "floor_divide": operator.floordiv,
        "greater": operator.gt,
        "less": operator.lt,
        "less_equal": operator.le,
        "greater_equal": operator.ge,
        "equal": method("eq"),
        "not_equal": method("ne"),
        "where": method("where"),
        "cast": lambda x, dtype: x.cast(dtype),
        "cast_like": lambda x, like: x.cast(like.dtype),
    }


def reductions() -> OpTable:
    def reduction(name: str) -> Spelling:
        def entry(x: Any, axis: Any = None, keepdims: bool = False, exclude: bool = False, **rest: Any) -> Any:
            need(not rest, "a reduction takes no mask and no initial value")
            return getattr(x, name)(reduced_axes(x.ndim, axis, exclude), keepdims)

        return entry

    def spread(name: str) -> Spelling:
        return lambda x, axis=None, keepdims=False, ddof=0: getattr(x, name)(axis, keepdims, correction=ddof)

    def logsumexp(x: Any, b: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        need(b is None and (keepdims or not isinstance(axis, tuple)), "takes no weights, and drops only one axis")
        return x.logsumexp(axis, keepdims)

    def scan(name: str) -> Spelling:
        return lambda x, axis=None: getattr(x.flatten(), name)(0) if axis is None else getattr(x, name)(axis)

    return {
        **{name: reduction(name) for name in ("sum", "prod", "mean", "max", "min")},
        **{name: spread(name) for name in ("var", "std")},
        **{name: scan(name) for name in ("cumsum", "cumprod", "logcumsumexp")},
        "logsumexp": logsumexp,
        "cummax": lambda x, axis: x.cummax(axis)[0],
        "cummin": lambda x, axis: x.cummin(axis)[0],
        "sort": lambda x, axis=-1: x.sort(axis)[0],
        "topk": lambda x, k, axis=-1, largest=True: x.topk(k, axis, largest)[0],
    }


def shapes(Tensor: Any) -> OpTable:
    def one(axis: Any) -> bool:
        return need(not isinstance(axis, tuple), "one axis at a time")

    def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: float = 0.0) -> Any:
        need(mode in _PAD_MODES, f"no {mode} padding")
        widths = pad_pairs(pad_width, x.ndim)
        if mode in ("reflect", "wrap"):
            fits = (max(pair) <= n - (mode == "reflect") for pair, n in zip(widths, x.shape, strict=True))
            need(all(fits), "the padding must fit in the input")
        return x.pad(widths, _PAD_MODES[mode], constant_values)

    def tile(x: Any, reps: Any) -> Any:
        counts = (reps,) if isinstance(reps, int) else reps
        return x.repeat((1,) * (x.ndim - len(counts)) + counts)

    def split(x: Any, sections: Any, pick: int, axis: int = 0) -> Any:
        if isinstance(sections, int):
            return x.chunk(sections, axis)[pick]
        return x.split([b - a for a, b in pairwise((0, *sections, x.shape[axis]))], axis)[pick]

    return {
        "reshape": lambda x, shape, order="C": row_major(order) and x.reshape(shape),
        "reshape_like": lambda x, like: x.reshape(like.shape),
        "ravel": lambda x, order="C": row_major(order) and x.flatten(),
        "batch_flatten": lambda x: x.reshape(x.shape[0], -1),
        "squeeze": lambda x, axis=None: one(axis) and x.squeeze(axis),
        "expand_dims": lambda x, axis: one(axis) and x.unsqueeze(axis),
        "transpose": lambda x, axes=None: x.permute(tuple(reversed(range(x.ndim))) if axes is None else axes),
        "swapaxes": lambda x, axis1, axis2: x.transpose(axis1, axis2),
        "flip": lambda x, axis=None: x.flip(tuple(range(x.ndim)) if axis is None else axis),
        "roll": lambda x, shift, axis=None: x.roll(shift, axis),
        "broadcast_to": lambda x, shape: x.expand(shape),
        "tile": tile,
        "repeat": lambda x, repeats, axis=None: (
            need(isinstance(repeats, int), "one count for all elements") and x.repeat_interleave(repeats, axis)
        ),
        "pad": pad,
        "concatenate": lambda *xs, axis=0: need(axis is not None, "needs an axis") and Tensor.cat(*xs, dim=axis),
        "stack": lambda *xs, axis=0: Tensor.stack(*xs, dim=axis),
        "split": split,
        "tril": lambda x, k=0: need(x.ndim > 1, "only matrices") and x.tril(k),
        "triu": lambda x, k=0: need(x.ndim > 1, "only matrices") and x.triu(k),
        "diag": lambda x, k=0: need(x.ndim == 1 and k == 0, "only a vector, on the main diagonal") and x.diag(),
        "diagonal": lambda x, offset=0, axis1=0, axis2=1: x.diagonal(offset, axis1, axis2),
        "sliding_window_view": lambda x, window, axis, step=1: x.unfold(axis, window, step),
    }


def indexing() -> OpTable:
    def listed(key: tuple[Any, ...]) -> tuple[Any, ...]:
        need(not any(isinstance(k, np.ndarray) and k.dtype == bool for k in key), "no masks in an index")
        return tuple(k.tolist() if isinstance(k, np.ndarray) else k for k in key)

    def setitem(x: Any, values: Any, key: Any) -> Any:
        out = x.clone()
        out[listed(key)] = values
        return out

    return {
        "getitem": lambda x, key: x[listed(key)],
        "setitem": setitem,
        "take": take_by_indexing("flatten"),
        # `gather` reads 0 at a negative position, and an entry cannot see the indices.
        "take_along_axis": lambda x, indices, axis: x.gather(axis, indices % x.shape[axis]),
        "put_along_axis": lambda x, indices, values, axis: x.scatter(axis, indices, values),
        "scatter_add": lambda x, indices, values, axis: x.scatter_reduce(axis, indices, values, "sum"),
        "scatter_reduce": lambda x, indices, values, axis, **attrs: x.scatter_reduce(axis, indices, values, **attrs),
        "masked_fill": method("masked_fill"),
    }


def products(Tensor: Any) -> OpTable:
    def qr(x: Any, part: str) -> Any:
        k, factors = min(x.shape[-2:]), x.qr()
        return qr_part((factors[0][..., :k], factors[1][..., :k, :]), part, xp=Tensor)

    return {
        "qr": qr,
        "matmul": operator.matmul,
        "dot": lambda x, y: need(x.ndim and 0 < y.ndim < 3, "only where it equals matmul") and x.dot(y),
        "einsum": lambda *operands, subscripts: Tensor.einsum(subscripts, *operands),
    }
