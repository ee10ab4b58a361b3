"""NumPy's part of the catalogue in MyGrad's words."""

from __future__ import annotations

import operator
from typing import Any

from fuzzgrad.backends.numpy_like import conveniences, numpy_table, with_exclude
from fuzzgrad.backends.statements import python_control, view_writes
from fuzzgrad.backends.tables import OpTable, Spelling, need, row_major, take_by_indexing
from fuzzgrad.ops.arrays import unchanged
from fuzzgrad.ops.linalg import is_matrix_norm

_SAME = """square reciprocal sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh
tanh arcsinh arccosh arctanh sinc maximum minimum logaddexp logaddexp2 arctan2 where clip zeros_like ones_like full_like
greater greater_equal less less_equal equal not_equal"""


def elementwise(mg: Any) -> OpTable:
    return {
        **numpy_table(mg, _SAME),
        "negative": (mg.negative, operator.neg),
        "positive": (mg.positive, operator.pos),
        "abs": mg.abs,
        "add": (mg.add, operator.add, mg.add_sequence),
        "subtract": (mg.subtract, operator.sub),
        "multiply": (mg.multiply, operator.mul, mg.multiply_sequence),
        "divide": (mg.divide, operator.truediv),
        "power": (mg.power, operator.pow),
        # `astype` starts a new graph, as documented. A ufunc's `dtype` is the cast that gradients pass through.
        "cast": lambda x, dtype: mg.positive(x, dtype=dtype),
        "cast_like": lambda x, like: mg.positive(x, dtype=like.dtype),
        "masked_fill": lambda x, mask, value: mg.where(mask, value, x),
    }


def reductions(mg: Any) -> OpTable:
    def unmasked(function: Spelling) -> Spelling:
        def entry(x: Any, **attrs: Any) -> Any:
            need(not {"where", "initial"} & set(attrs), "a reduction takes no mask and no initial value")
            return function(x, **attrs)

        return with_exclude(entry)

    def reduction(name: str) -> tuple[Spelling, Spelling]:
        return unmasked(getattr(mg, name)), unmasked(lambda x, **attrs: getattr(x, name)(**attrs))

    def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        need(not is_matrix_norm(x.ndim, ord, axis), "no matrix norms")
        return mg.linalg.norm(x, ord, axis, keepdims)

    def vector_norm(x: Any, ord: Any = 2, axis: Any = None, keepdims: bool = False) -> Any:
        need(x.ndim == 1 if axis is None else isinstance(axis, int) or len(axis) == 1, "only along one axis")
        return mg.linalg.norm(x, ord, axis, keepdims)

    names = ("sum", "prod", "mean", "var", "std", "max", "min", "cumsum", "cumprod")
    return {**{name: reduction(name) for name in names}, "norm": norm, "vector_norm": vector_norm}


def shapes(mg: Any) -> OpTable:
    def setitem(x: Any, values: Any, key: Any) -> Any:
        out = mg.positive(x, constant=False)  # A constant tensor stays so, as documented, whatever is written into it.
        out[key] = values
        return out

    return {
        **numpy_table(mg, "expand_dims atleast_1d atleast_2d atleast_3d swapaxes moveaxis roll broadcast_to repeat"),
        **numpy_table(mg, "concatenate stack"),
        **conveniences(mg),
        "reshape": (
            lambda x, shape, order="C": row_major(order) and mg.reshape(x, shape),
            lambda x, shape, order="C": row_major(order) and x.reshape(shape),
        ),
        "ravel": (
            lambda x, order="C": row_major(order) and mg.ravel(x),
            lambda x, order="C": row_major(order) and x.flatten(),
        ),
        "squeeze": (mg.squeeze, lambda x, **attrs: x.squeeze(**attrs)),
        "transpose": (
            lambda x, axes=None: mg.transpose(x) if axes is None else mg.transpose(x, axes),
            lambda x, axes=None: x.T if axes is None else x.transpose(*axes),
        ),
        "setitem": setitem,
        "alias": unchanged,
        **view_writes(lambda x: x.flatten(constant=False).reshape(x.shape), diagonals=False),
        **python_control(mg.stack, lambda x: x.data.sum()),
        "take": take_by_indexing("ravel"),
    }


def products(mg: Any) -> OpTable:
    def einsum(**options: Any) -> Spelling:
        return lambda *operands, subscripts: mg.einsum(subscripts, *operands, **options)

    def chain(x: Any, y: Any) -> Any:
        return need(max(x.ndim, y.ndim) < 3, "only vectors and matrices") and mg.multi_matmul([x, y])

    return {"matmul": (mg.matmul, operator.matmul, chain), "einsum": (einsum(), einsum(optimize=True))}
