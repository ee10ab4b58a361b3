"""Every Relax op that has a gradient rule, and Relay's conveniences on top of them."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.numpy_like import numpy_table
from fuzzgrad.backends.recording import Symbol
from fuzzgrad.backends.tables import OpTable, Spelling, need, wrapped
from fuzzgrad.ops.arrays import bias_shape
from fuzzgrad.ops.windows import per_axis

_SAME = """negative abs sqrt exp log sin cos tanh add subtract multiply divide power maximum minimum greater
greater_equal less less_equal equal not_equal where expand_dims broadcast_to cumsum matmul"""


def _shape(x: Any) -> tuple[int, ...]:
    """Relax keeps a tensor's shape in its type."""
    return vars(x)["shape"] if isinstance(x, Symbol) else tuple(map(int, x.ty.shape))


def _reduction(function: Spelling) -> Spelling:
    def entry(x: Any, **attrs: Any) -> Any:
        need(attrs.keys() <= {"axis", "keepdims"}, "Relax reductions take only axis and keepdims")
        return function(x, **attrs)

    return entry


def _pooling(function: Spelling, **defaults: Any) -> Spelling:
    def entry(x: Any, kernel_size: Any, stride: Any = None, **attrs: Any) -> Any:
        need(len(_shape(x)) == 4, "pooling needs a batch axis")
        need("divisor_override" not in attrs, "pooling has no divisor_override")
        # TVM logs this refusal, and then fails to compile.
        need(per_axis(attrs.get("dilation", 1), 2) == (1, 1), "dilation is not supported in TOPI's pool_grad")
        return function(x, kernel_size, strides=stride or kernel_size, **{**defaults, **attrs})

    return entry


def _entries(relax: Any) -> OpTable:
    op, nn = relax.op, relax.op.nn

    def take(x: Any, indices: Any, axis: int | None = None, mode: str = "wrap") -> Any:
        # Relax's default mode leaves negative indices undefined. On indices within bounds, wrap is NumPy's default.
        need(axis is not None or len(_shape(x)) == 1, "take needs an axis unless the operand is a vector")
        return op.take(x, indices, axis=axis, mode=mode)

    def split(x: Any, sections: Any, pick: int, **attrs: Any) -> Any:
        pieces = op.split(x, sections, **attrs)
        return pieces if sections == 1 else pieces[pick]  # A single piece comes without a tuple.

    def bias_add(x: Any, bias: Any, ndim: int, axis: int) -> Any:
        return op.add(x, op.reshape(bias, bias_shape(ndim, axis)))

    def conv2d(x: Any, weight: Any, bias: Any = None, stride: Any = 1, **attrs: Any) -> Any:
        y = nn.conv2d(x, weight, strides=stride, **attrs)
        return y if bias is None else bias_add(y, bias, 4, 1)

    return {
        **numpy_table(op, _SAME),
        **numpy_table(nn, "relu silu softmax log_softmax nll_loss cross_entropy_with_logits"),
        "expit": op.sigmoid,
        "cast": op.astype,
        "cast_like": lambda x, like: op.astype(x, like.ty.dtype),
        "zeros_like": (op.zeros_like, lambda x: op.zeros(x.ty.shape, x.ty.dtype)),
        "ones_like": (op.ones_like, lambda x: op.ones(x.ty.shape, x.ty.dtype)),
        "full_like": (
            lambda x, fill_value: op.full_like(x, relax.const(fill_value, x.ty.dtype)),
            lambda x, fill_value: op.full(x.ty.shape, relax.const(fill_value, x.ty.dtype)),
        ),
        "sum": _reduction(op.sum),
        "mean": _reduction(op.mean),
        "var": _reduction(op.variance),
        "exclusive_cumsum": lambda x, **attrs: op.cumsum(x, **attrs, exclusive=True),
        "reshape": lambda x, shape, order="C": need(order == "C", "reshape has no order") and op.reshape(x, shape),
        "reshape_like": lambda x, like: op.reshape(x, like.ty.shape),
        "batch_flatten": lambda x: op.reshape(x, (_shape(x)[0], -1)),
        "transpose": op.permute_dims,
        "concatenate": lambda *xs, axis=0: need(axis is not None, "concat does not flatten") and op.concat([*xs], axis),
        "split": split,
        "triu": lambda x, **attrs: need(len(_shape(x)) > 1, "triu takes no vector") and op.triu(x, **attrs),
        "take": take,
        "bias_add": lambda x, bias, axis: bias_add(x, bias, len(_shape(x)), axis),
        "dense": op.linear,
        "conv2d": conv2d,
        "max_pool2d": _pooling(nn.max_pool2d),
        "avg_pool2d": _pooling(nn.avg_pool2d, count_include_pad=True),
    }


def table(relax: Any, emit: Any) -> OpTable:
    def emitted(spelling: Spelling) -> Spelling:
        """Relax has no Python scalars, and a call gets its type only when it is bound to a variable."""

        def entry(*operands: Any, **attrs: Any) -> Any:
            # The last tensor, since the first operand of `where` is its mask.
            dtype = [x for x in operands if not isinstance(x, int | float)][-1].ty.dtype
            tensors = [relax.const(x, dtype) if isinstance(x, int | float) else x for x in operands]
            return emit(spelling(*tensors, **attrs))

        return entry

    entries = _entries(relax)
    return wrapped(entries, entries, emitted)
