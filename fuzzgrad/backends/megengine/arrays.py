"""NumPy's part of the catalogue in MegEngine's words."""

from __future__ import annotations

import operator
from typing import Any

from fuzzgrad.backends.limits import limited
from fuzzgrad.backends.numpy_like import numpy_table
from fuzzgrad.backends.tables import OpTable, Spelling, need, pad_pairs, row_major, take_by_indexing
from fuzzgrad.ops.factors import svd_part
from fuzzgrad.ops.reductions import reduced_axes

_SAME = """copy square sqrt exp expm1 log log1p sin cos tan sinh cosh tanh sign floor ceil maximum minimum logaddexp
greater greater_equal less less_equal equal not_equal zeros_like ones_like"""
_RENAMED = {
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arcsinh": "asinh",
    "arccosh": "acosh",
    "arctanh": "atanh",
    "arctan2": "atan2",
    "rint": "round",
}


def accumulation(x: Any) -> dict[str, str]:
    """The option that makes a product of float16 operands accumulate in float32, as the other frameworks' do."""
    return {"compute_mode": "float32"} if "float16" in str(x.dtype) else {}


def elementwise(F: Any) -> OpTable:
    def where(mask: Any, x: Any, y: Any) -> Any:
        need(not isinstance(x, float) and not isinstance(y, float), "both branches are tensors")
        need(mask.ndim or x.ndim or y.ndim, "turns a scalar into a vector")
        return F.where(mask, x, y)

    def clip(x: Any, low: Any, high: Any) -> Any:
        need(low is high or isinstance(low, float), "tensor bounds may cross, and then the lower one wins")
        return F.clip(x, low, high)

    return {
        **numpy_table(F, _SAME),
        **{name: getattr(F, theirs) for name, theirs in _RENAMED.items()},
        "negative": (F.neg, operator.neg),
        "positive": operator.pos,
        "abs": (F.abs, abs),
        "add": (F.add, operator.add),
        "subtract": (F.sub, operator.sub),
        "multiply": (F.mul, operator.mul),
        "divide": (F.div, operator.truediv),
        "power": (F.pow, operator.pow),
        "fmod": lambda x, y: need(isinstance(y, float), "the divisor is treated as a constant") and F.mod(x, y),
        "floor_divide": (F.floor_div, operator.floordiv),
        "where": where,
        "clip": clip,
        "masked_fill": lambda x, mask, value: where(mask, value, x),
        "full_like": lambda x, fill_value: F.full_like(x, fill_value),
        "cast": lambda x, dtype: x.astype(dtype),
        "cast_like": lambda x, like: x.astype(like.dtype),
    }


def reductions(F: Any) -> OpTable:
    def reduction(name: str) -> Spelling:
        def entry(x: Any, axis: Any = None, keepdims: bool = False, exclude: bool = False, **rest: Any) -> Any:
            need(not rest, "a reduction takes no mask, initial value or ddof")
            need(axis is not None or not keepdims, "keepdims needs an axis")
            return getattr(F, name)(x, reduced_axes(x.ndim, axis, exclude), keepdims)

        return entry

    def rows(x: Any, axis: int) -> bool:
        return need(x.ndim < 3 and axis in (-1, x.ndim - 1), "only along the last axis of a vector or a matrix")

    def logsumexp(x: Any, b: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        return need(b is None and axis is not None, "needs an axis, and no weights") and F.logsumexp(x, axis, keepdims)

    def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        need(isinstance(axis, int) or (axis is None and x.ndim == 1 and not keepdims), "only along one axis")
        return F.norm(x, ord, axis, keepdims)

    return {
        "logsumexp": logsumexp,
        "norm": norm,
        "vector_norm": norm,
        **{name: reduction(name) for name in ("sum", "prod", "mean", "max", "min", "var", "std")},
        "cumsum": lambda x, axis=None: F.cumsum(x.flatten(), 0) if axis is None else F.cumsum(x, axis),
        "sort": lambda x, axis=-1: rows(x, axis) and F.sort(x)[0],
        "topk": lambda x, k, axis=-1, largest=True: rows(x, axis) and F.topk(x, k, descending=largest)[0],
        "partition": lambda x, kth, axis=-1: rows(x, axis) and F.topk(x, kth + 1, descending=False, kth_only=True)[0],
    }


def shapes(F: Any) -> OpTable:
    def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: float = 0.0) -> Any:
        need(mode in ("constant", "edge", "reflect"), f"no {mode} padding")
        widths = pad_pairs(pad_width, x.ndim)
        if mode == "reflect":
            need(all(max(pair) < n for pair, n in zip(widths, x.shape, strict=True)), "reflects only once")
        return F.pad(x, widths, mode, constant_values)

    def split(x: Any, sections: Any, pick: int, axis: int = 0) -> Any:
        return F.split(x, sections if isinstance(sections, int) else list(sections), axis)[pick]

    def transpose(x: Any, axes: Any = None) -> Any:
        return x.transpose() if axes is None else need(min(axes) >= 0, "no negative axes") and F.transpose(x, axes)

    def tile(x: Any, reps: Any) -> Any:
        return need(isinstance(reps, tuple) and len(reps) == x.ndim, "a count for each axis") and F.tile(x, reps)

    def repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
        need(isinstance(repeats, int) and (axis or 0) >= 0, "one count for all elements, and no negative axis")
        return F.repeat(x, repeats, axis)

    return {
        **numpy_table(F, "expand_dims swapaxes roll broadcast_to diag"),
        "squeeze": lambda x, axis=None: need(1 in x.shape, "needs an axis to drop") and F.squeeze(x, axis),
        "tile": tile,
        "reshape": lambda x, shape, order="C": row_major(order) and F.reshape(x, shape),
        "reshape_like": lambda x, like: F.reshape(x, like.shape),
        "ravel": lambda x, order="C": row_major(order) and F.flatten(x),
        "batch_flatten": lambda x: F.reshape(x, (x.shape[0], -1)),
        "transpose": transpose,
        "repeat": repeat,
        "pad": pad,
        "concatenate": lambda *xs, axis=0: need(axis is not None, "needs an axis") and F.concat(list(xs), axis),
        "stack": lambda *xs, axis=0: F.stack(list(xs), axis),
        "split": split,
        "array_split": split,
    }


def indexing(F: Any) -> OpTable:
    def setitem(x: Any, values: Any, key: Any) -> Any:
        out = F.copy(x)
        out[key] = values
        return out

    return {
        "getitem": lambda x, key: x[key],
        "setitem": limited(setitem, open_winner=True),
        "take": take_by_indexing("flatten"),
        "take_along_axis": lambda x, indices, axis: F.gather(x, axis, indices),
        # `scatter` writes into its first operand.
        "put_along_axis": lambda x, indices, values, axis: F.scatter(F.copy(x), axis, indices, values),
    }


def products(F: Any) -> OpTable:
    def matmul(x: Any, y: Any) -> Any:
        sides = zip(x.shape[-3::-1] if x.ndim > 2 else (), y.shape[-3::-1] if y.ndim > 2 else (), strict=False)
        need(all(n == m for n, m in sides), "a batch axis of length 1 does not broadcast")
        return F.matmul(x, y, **accumulation(x))

    return {
        "matmul": matmul,
        "inv": F.matinv,
        "svd": lambda x, part, full_matrices: (
            need(not full_matrices, "only the reduced form") and svd_part(F.svd(x), part, x.shape)
        ),
        "svdvals": lambda x: F.svd(x)[1],
        "dot": lambda x, y: need(x.ndim == y.ndim < 2, "only two vectors or two scalars") and F.dot(x, y),
    }
