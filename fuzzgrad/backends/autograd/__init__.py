"""HIPS autograd."""

from __future__ import annotations

import operator
from typing import Any

from fuzzgrad.backends.autograd import science
from fuzzgrad.backends.autograd.unsupported import UNSUPPORTED
from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.numpy_like import conveniences, numpy_table
from fuzzgrad.backends.statements import python_control
from fuzzgrad.backends.tables import OpTable, need
from fuzzgrad.ops.arrays import unchanged

_SAME = """negative conjugate real real_if_close nan_to_num square reciprocal sqrt fabs exp exp2 expm1 log log2
log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh sinc deg2rad rad2deg radians
degrees imag angle sign floor ceil trunc rint maximum minimum fmax fmin logaddexp logaddexp2 hypot arctan2
floor_divide greater where clip zeros_like ones_like sum prod mean var std max min cumsum sort diff gradient reshape
ravel squeeze expand_dims atleast_1d atleast_2d atleast_3d transpose swapaxes moveaxis rollaxis flipud fliplr rot90 roll
broadcast_to full tile repeat pad concatenate stack hstack vstack column_stack append split array_split vsplit
hsplit dsplit tril triu diag diagonal trace dot inner outer kron tensordot einsum cross less less_equal
greater_equal equal not_equal"""


def table(anp: Any, special: Any, signal: Any, scipy_linalg: Any) -> OpTable:
    same: dict[str, Any] = numpy_table(anp, _SAME)

    def alias(function: Any) -> Any:
        return lambda x, exclude=False, **attrs: need(not exclude, "it has no exclude") and function(x, **attrs)

    def array(*arrays: Any, axis: int = 0) -> Any:
        return need(axis == 0, "array stacks along a new first axis") and anp.array(list(arrays))

    def diag_embed(x: Any, offset: int = 0, axis1: int = -2, axis2: int = -1) -> Any:
        need((offset, axis1, axis2) == (0, -1, -2), "make_diagonal takes only these axes")
        return anp.make_diagonal(x, offset, axis1, axis2)

    return {
        **same,
        **conveniences(anp),
        **science.special_functions(special),
        **science.linear_algebra(anp, scipy_linalg),
        **science.transforms(anp),
        **science.convolutions(anp, signal),
        **python_control(anp.stack, anp.sum),
        "alias": unchanged,
        "max": (same["max"], alias(anp.amax)),
        "min": (same["min"], alias(anp.amin)),
        "stack": (same["stack"], array),
        "diag_embed": diag_embed,
        "embedding": lambda weight, indices: weight[indices],
        "abs": (anp.abs, abs),
        "add": (anp.add, operator.add),
        "subtract": (anp.subtract, operator.sub),
        "multiply": (anp.multiply, operator.mul),
        "divide": (anp.divide, operator.truediv),
        "power": (anp.power, operator.pow),
        "remainder": (anp.remainder, operator.mod),
        "matmul": (anp.matmul, operator.matmul),
        "copy": lambda x: anp.array(x),
        "cast": lambda x, dtype: x.astype(dtype),
        "cast_like": lambda x, like: x.astype(like.dtype),
        "partition": lambda x, kth, axis=-1: need(x.ndim == 1, "only vectors") and anp.partition(x, kth, axis)[kth],
        "linspace": lambda start, stop, num, **attrs: anp.linspace(start, stop, num, **attrs),
        "relu": lambda x: anp.maximum(x, 0),
    }


BACKEND = Backend(
    name="autograd",
    table=table,
    driver="fuzzgrad.backends.autograd.driver",
    package="autograd",
    requirement="autograd",
    modes={
        "eager": Mode(),
        "jvp": Mode(),
        **dict.fromkeys(["second_order", "jvp_of_vjp", "vjp_of_jvp", "jvp_of_jvp"], Mode(order=2)),
        "checkpoint": Mode(),
    },
    dtypes=("float64", "float32", "float16", "complex128", "complex64"),
    conjugates=True,
    unsupported=UNSUPPORTED,
    # A rule that lacks a keyword says so by name, and some assert what they support. With three arguments or more,
    # one that has no rule is a bare KeyError of its position. A primitive with no forward rule is a KeyError of itself.
    refusals=(
        r"^NotImplementedError|^TypeError: .*unexpected keyword|^KeyError: (\d$|<function|<autograd)"
        r"|^AssertionError: (Only constant mode|Can't handle extra)"
    ),
)
