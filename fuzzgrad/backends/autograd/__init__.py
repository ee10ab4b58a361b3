"""HIPS autograd."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.numpy_like import conveniences, same_name
from fuzzgrad.backends.tables import OpTable, need

_SAME = """negative conjugate real real_if_close nan_to_num square reciprocal sqrt fabs exp exp2 expm1 log log2
log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh sinc deg2rad rad2deg radians
degrees imag angle sign floor ceil trunc rint maximum minimum fmax fmin logaddexp logaddexp2 hypot arctan2
floor_divide greater where clip zeros_like ones_like sum prod mean var std max min cumsum sort diff gradient reshape
ravel squeeze expand_dims atleast_1d atleast_2d atleast_3d transpose swapaxes moveaxis rollaxis flipud fliplr rot90 roll
broadcast_to full tile repeat pad concatenate stack hstack vstack column_stack append split array_split vsplit
hsplit dsplit tril triu diag diagonal trace dot inner outer kron tensordot einsum cross"""


def table(anp: Any, special: Any) -> OpTable:
    return {
        **same_name(anp, _SAME),
        **conveniences(anp),
        "abs": (anp.abs, abs),
        "add": (anp.add, lambda x, y: x + y),
        "subtract": (anp.subtract, lambda x, y: x - y),
        "multiply": (anp.multiply, lambda x, y: x * y),
        "divide": (anp.divide, lambda x, y: x / y),
        "power": (anp.power, lambda x, y: x**y),
        "remainder": (anp.remainder, lambda x, y: x % y),
        "matmul": (anp.matmul, lambda x, y: x @ y),
        "copy": lambda x: anp.array(x),
        "cast": lambda x, dtype: x.astype(dtype),
        "cast_like": lambda x, like: x.astype(like.dtype),
        "partition": lambda x, kth, axis=-1: need(x.ndim == 1, "only vectors") and anp.partition(x, kth, axis)[kth],
        "linspace": lambda start, stop, num, **attrs: anp.linspace(start, stop, num, **attrs),
        "relu": lambda x: anp.maximum(x, 0),
        "expit": special.expit,
        "log_softmax": lambda x, axis: x - special.logsumexp(x, axis=axis, keepdims=True),
    }


BACKEND = Backend(
    name="autograd",
    table=table,
    driver="fuzzgrad.backends.autograd.driver",
    package="autograd",
    requirement="autograd",
    modes={"eager": Mode(), "jvp": Mode(), "second_order": Mode(order=2)},
    dtypes=("float64", "float32", "float16"),
    # A rule that lacks a keyword says so by name, and some assert what they support.
    refusals=r"^NotImplementedError|^TypeError: .*unexpected keyword|^AssertionError: Only constant mode",
)
