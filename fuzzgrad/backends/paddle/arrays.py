"""The table for elementwise ops, reductions, products, loops and branches."""

from __future__ import annotations

import operator
from typing import Any

from fuzzgrad.backends import limited, merged, need, numpy_table, python_control, renamed
from fuzzgrad.backends.paddle.calls import in_place, is_tensor, one_axis, tensors, with_keepdim

_PLAIN = """negative positive conj angle nan_to_num square reciprocal sqrt rsqrt abs exp expm1 log log2 log10
log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sinc deg2rad rad2deg sign floor ceil trunc round frac
maximum minimum fmax fmin logaddexp hypot atan2 copysign floor_divide less_equal greater_equal equal not_equal heaviside
zeros_like ones_like full_like"""
_OVERWRITING = """square reciprocal sqrt rsqrt abs exp log log2 log10 log1p sin cos tan sinh cosh tanh sinc frac
nan_to_num hypot copysign add subtract multiply divide"""


def elementwise(paddle: Any) -> dict[str, Any]:
    def scale(x: Any, y: Any) -> Any:
        return need(is_tensor(x) and isinstance(y, float), "it takes a tensor and a number") and paddle.scale(x, y)

    def add_n(x: Any, y: Any) -> Any:
        return need(x.shape == y.shape, "it does not broadcast") and paddle.add_n([x, y])

    def power(x: Any, y: Any) -> Any:
        return need(is_tensor(x), "the base must be a tensor") and paddle.pow(x, y)

    def clip(x: Any, low: Any, high: Any) -> Any:
        need(
            is_tensor(x) and not is_tensor(low) and not is_tensor(high) and low <= high, "it takes two numbers in order"
        )
        return paddle.clip(x, low, high)

    def lerp(start: Any, end: Any, weight: Any) -> Any:
        return need(is_tensor(start) and is_tensor(end), "the ends must be tensors") and paddle.lerp(start, end, weight)

    others = {
        "negative": operator.neg,
        "add": (operator.add, tensors(paddle.add), tensors(add_n)),
        "subtract": (operator.sub, tensors(paddle.subtract)),
        "multiply": (operator.mul, tensors(paddle.multiply), scale),
        "divide": (operator.truediv, tensors(paddle.divide)),
        "power": (operator.pow, power),
        "remainder": (operator.mod, tensors(paddle.remainder)),
        **limited(numpy_table(paddle, "real imag"), dtypes="complex128 complex64"),
        "sign": paddle.sgn,
        "greater": paddle.greater_than,
        "less": paddle.less_than,
        "fabs": paddle.abs,
        "radians": paddle.deg2rad,
        "degrees": paddle.rad2deg,
        "ldexp": paddle.ldexp,
        "where": tensors(paddle.where),
        "clip": clip,
        "lerp": lerp,
        "copy": (paddle.clone, paddle.assign),
        "alias": lambda x: x,
        "cast": paddle.cast,
        "cast_like": lambda x, like: x.astype(like.dtype),
    }
    overwriting = {name: in_place(name) for name in _OVERWRITING.split()}
    overwriting |= {f"arc{name}": in_place(f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
    control = python_control(paddle.stack)
    branching = limited({name: control[name] for name in ("while_loop", "if_else")}, modes="eager second_order")
    return merged(numpy_table(paddle, _PLAIN), others, overwriting, control | branching)


def reductions(paddle: Any) -> dict[str, Any]:
    def spread(function: Any) -> Any:
        def entry(x: Any, ddof: int = 0, **attrs: Any) -> Any:
            return need(ddof < 2, "it is biased or not") and with_keepdim(function)(x, unbiased=bool(ddof), **attrs)

        return entry

    def median(x: Any, **attrs: Any) -> Any:
        return one_axis(attrs.get("axis")) and with_keepdim(paddle.median)(x, **attrs)

    def quantile(function: Any) -> Any:
        def entry(x: Any, axis: Any = None, **attrs: Any) -> Any:
            return with_keepdim(function, method="interpolation")(
                x, axis=list(axis) if isinstance(axis, tuple) else axis, **attrs
            )

        return entry

    def cumprod(x: Any, axis: int | None = None) -> Any:
        return paddle.cumprod(x.flatten(), 0) if axis is None else paddle.cumprod(x, axis)

    def logsumexp(a: Any, b: Any = None, **attrs: Any) -> Any:
        return need(b is None, "it takes no weights") and with_keepdim(paddle.logsumexp)(a, **attrs)

    def first(function: Any) -> Any:
        return lambda x, **attrs: function(x, **attrs)[0]

    def trapezoid(y: Any, x: Any = None, **attrs: Any) -> Any:
        return paddle.trapezoid(y, x, **attrs if x is None else {"axis": attrs.get("axis", -1)})

    masked = {name: with_keepdim(getattr(paddle, name)) for name in ("sum", "prod", "mean")}
    extremes = {
        name: (with_keepdim(getattr(paddle, name)), with_keepdim(getattr(paddle, f"a{name}")))
        for name in ("max", "min")
    }
    return {
        **limited(masked, lacks="where initial"),
        **limited(extremes, lacks="exclude"),
        **{name: with_keepdim(getattr(paddle, name)) for name in ("nansum", "nanmean")},
        **numpy_table(paddle, "cumsum logcumsumexp sort"),
        "diff": lambda x, **attrs: (
            need(attrs.get("n") != 0, "it takes one difference or more") and paddle.diff(x, **attrs)
        ),
        **{name: first(getattr(paddle, name)) for name in ("cummax", "cummin", "topk")},
        "var": spread(paddle.var),
        "std": spread(paddle.std),
        "median": (median, with_keepdim(paddle.nanmedian)),
        "quantile": (quantile(paddle.quantile), quantile(paddle.nanquantile)),
        "cumprod": cumprod,
        "partition": lambda x, kth, axis=-1: paddle.kthvalue(x, kth + 1, axis)[0],
        "logsumexp": logsumexp,
        "trapezoid": trapezoid,
        "sum_to_size": lambda x, shape: paddle.reduce_as(x, paddle.zeros(shape, x.dtype)),
    }


def products(paddle: Any) -> dict[str, Any]:
    def transposed(x: Any, y: Any) -> Any:
        return need(min(x.ndim, y.ndim) > 1, "only matrices") and paddle.matmul(x.mT, y.mT, True, True)

    def batched(x: Any, y: Any) -> Any:
        return need(x.ndim == y.ndim == 3 and x.shape[0] == y.shape[0], "only equal batches") and paddle.bmm(x, y)

    def dot(x: Any, y: Any) -> Any:
        name = {(1, 1): "dot", (2, 1): "mv", (2, 2): "mm"}.get((x.ndim, y.ndim), "")
        return need(name, "Paddle has dot, mv and mm") and getattr(paddle, name)(x, y)

    def multi_dot(x: Any, y: Any) -> Any:
        return need(x.ndim == y.ndim == 2, "only matrices") and paddle.linalg.multi_dot([x, y])

    def tensordot(x: Any, y: Any, axes: Any = 2) -> Any:
        sides = axes if isinstance(axes, int) else [[side] if isinstance(side, int) else list(side) for side in axes]
        return paddle.tensordot(x, y, sides)

    def cross(x: Any, y: Any, axis: int = -1) -> Any:
        return need(x.shape == y.shape, "it does not broadcast") and paddle.cross(x, y, axis)

    def cov(x: Any, rowvar: bool = True, ddof: int = 1) -> Any:
        return need(ddof < 2, "it is biased or not") and paddle.linalg.cov(x, rowvar, bool(ddof))

    return {
        **numpy_table(paddle, "inner outer kron einsum"),
        "matmul": (paddle.matmul, operator.matmul, transposed, batched),
        "dot": (dot, multi_dot),
        "vdot": lambda x, y: need(x.ndim == y.ndim == 1, "only vectors") and paddle.vecdot(x, y),
        "tensordot": tensordot,
        "cross": cross,
        "vander": renamed(paddle.vander, N="n"),
        "cov": cov,
    }
