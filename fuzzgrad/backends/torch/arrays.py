"""The table for elementwise ops, reductions and products."""

from __future__ import annotations

import math
import operator
from typing import Any

from fuzzgrad.backends.numpy_like import with_exclude
from fuzzgrad.backends.tables import OpTable, Spelling, holds_complex, need
from fuzzgrad.backends.torch.calls import in_place, is_tensor, listed, one_axis, renamed, same_name

_WITH_METHOD = """negative nan_to_num square reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan
arcsin arccos arctan sinh cosh tanh sinc deg2rad rad2deg floor ceil trunc frac hypot arctan2 remainder ldexp lerp
clip"""
_PLAIN = """positive real angle arcsinh arccosh arctanh maximum minimum fmax fmin logaddexp logaddexp2 where zeros_like
ones_like full_like"""


def elementwise(torch: Any) -> OpTable:
    def tensor_first(function: Spelling) -> Spelling:
        return lambda x, y: need(is_tensor(x), "the first operand must be a tensor") and function(x, y)

    def real_only(function: Spelling) -> Spelling:
        return lambda x: need(not holds_complex(x), "only real tensors") and function(x)

    def float_power(x: Any, y: Any) -> Any:
        need(str((x if is_tensor(x) else y).dtype).endswith(("float64", "128")), "float_power widens its result")
        return torch.float_power(x, y)

    return {
        **same_name(torch, _PLAIN),
        **{name: (getattr(torch, name), in_place(name)) for name in _WITH_METHOD.split()},
        "imag": lambda x: need(holds_complex(x), "torch takes only complex tensors here") and torch.imag(x),
        "sign": (lambda x: (torch.sgn if holds_complex(x) else torch.sign)(x), real_only(in_place("sign"))),
        "abs": (torch.abs, real_only(in_place("abs"))),
        "copy": torch.clone,
        "conjugate": (torch.conj, torch.conj_physical),
        "fabs": torch.absolute,
        "radians": torch.deg2rad,
        "degrees": torch.rad2deg,
        "rint": torch.round,
        "add": (torch.add, operator.add, in_place("add")),
        "subtract": (torch.sub, operator.sub, in_place("sub")),
        "multiply": (torch.mul, operator.mul, in_place("mul")),
        "divide": (torch.div, operator.truediv, in_place("div")),
        "power": (torch.pow, operator.pow, in_place("pow")),
        "float_power": float_power,
        "floor_divide": lambda x, y: torch.div(x, y, rounding_mode="floor"),
        "fmod": (tensor_first(torch.fmod), in_place("fmod")),
        "copysign": (tensor_first(torch.copysign), in_place("copysign")),
        "greater": operator.gt,
        "greater_equal": operator.ge,
        "less": operator.lt,
        "less_equal": operator.le,
        "equal": tensor_first(torch.eq),
        "not_equal": tensor_first(torch.ne),
        "cast": lambda x, dtype: x.to(getattr(torch, dtype)),
        "cast_like": lambda x, like: x.type_as(like),
    }


def _unmasked(function: Spelling) -> Spelling:
    def entry(x: Any, where: Any = None, initial: Any = None, **attrs: Any) -> Any:
        need(where is None and initial is None, "torch's reductions take no mask and no initial value")
        return function(x, **attrs)

    return entry


def _over_axes(function: Spelling) -> Spelling:
    """For the reductions that take `keepdim` only beside a `dim`."""

    def entry(x: Any, **attrs: Any) -> Any:
        return renamed(function)(x, **({"axis": None, **attrs} if attrs else {}))

    return entry


def _over_one_axis(function: Spelling, indexed: bool) -> Spelling:
    """For those that reduce everything or one axis. Along an axis, an `indexed` one returns positions too."""

    def entry(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        if axis is None:
            return need(not keepdims, "torch keeps only axes that are named") and function(x)
        one_axis(axis)
        out = function(x, axis, keepdims)
        return out[0] if indexed else out

    return entry


def _median(function: Spelling) -> Spelling:
    def entry(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        count = math.prod(x.shape if axis is None else [x.shape[k] for k in listed(axis)])
        need(count % 2, "torch's median is the lower of the two middle values")
        return _over_one_axis(function, True)(x, axis, keepdims)

    return entry


def _quantile(function: Spelling) -> Spelling:
    return lambda x, q, **attrs: (
        one_axis(attrs.get("axis")) and renamed(function, method="interpolation")(x, q, **attrs)
    )


def _scan(function: Spelling) -> Spelling:
    return lambda x, axis=None: function(x.flatten(), 0) if axis is None else function(x, axis)


def reductions(torch: Any) -> OpTable:
    def spread(function: Spelling) -> Spelling:
        return lambda x, ddof=0, **attrs: _over_axes(function)(x, correction=ddof, **attrs)

    def first(function: Spelling) -> Spelling:
        return lambda *operands, **attrs: function(*operands, **attrs)[0]

    def extremes(plain: Spelling, indexed: Spelling, side: int) -> tuple[Spelling, ...]:
        def both(x: Any, **attrs: Any) -> Any:
            return one_axis(attrs.get("axis")) and renamed(torch.aminmax)(x, **attrs)[side]

        return with_exclude(renamed(plain)), with_exclude(_over_one_axis(indexed, True)), with_exclude(both)

    return {
        **same_name(torch, "logcumsumexp diff trapezoid"),
        "sum": _unmasked(_over_axes(torch.sum)),
        "mean": (_unmasked(_over_axes(torch.mean)), _unmasked(lambda x, **a: spread(torch.var_mean)(x, **a)[1])),
        "prod": _unmasked(_over_one_axis(torch.prod, False)),
        "nansum": _over_axes(torch.nansum),
        "nanmean": _over_axes(torch.nanmean),
        "var": (spread(torch.var), first(spread(torch.var_mean))),
        "std": (spread(torch.std), first(spread(torch.std_mean))),
        "max": extremes(torch.amax, torch.max, 1),
        "min": extremes(torch.amin, torch.min, 0),
        "median": (_median(torch.median), _median(torch.nanmedian)),
        "quantile": (_quantile(torch.quantile), _quantile(torch.nanquantile)),
        "cumsum": (_scan(torch.cumsum), _scan(in_place("cumsum"))),
        "cumprod": (_scan(torch.cumprod), _scan(in_place("cumprod"))),
        **{name: first(renamed(getattr(torch, name))) for name in ("cummax", "cummin", "sort", "topk", "gradient")},
        "partition": lambda x, kth, axis=-1: torch.kthvalue(x, kth + 1, axis)[0],
        "sum_to_size": lambda x, shape: x.sum_to_size(shape),
    }


def products(torch: Any) -> OpTable:
    def of_vectors(function: Spelling) -> Spelling:
        return lambda x, y: need(x.ndim == y.ndim == 1, "only vectors") and function(x, y)

    def dot(x: Any, y: Any) -> Any:
        name = {(1, 1): "dot", (2, 1): "mv", (2, 2): "mm"}.get((x.ndim, y.ndim), "")
        return need(name, "torch has dot, mv and mm") and getattr(torch, name)(x, y)

    def tensordot(x: Any, y: Any, axes: Any = 2) -> Any:
        return torch.tensordot(x, y, axes if isinstance(axes, int) else [list(listed(side)) for side in axes])

    def cross(x: Any, y: Any, **attrs: Any) -> Any:
        return need(x.ndim == y.ndim, "the ranks must agree") and renamed(torch.linalg.cross)(x, y, **attrs)

    def vander(x: Any, N: int, increasing: bool = False) -> Any:
        return need(increasing and N > 1, "only rising powers, two or more") and torch.linalg.vander(x, N=N)

    return {
        **same_name(torch, "inner kron"),
        "matmul": (torch.matmul, operator.matmul),
        "dot": dot,
        "vdot": (of_vectors(torch.vdot), of_vectors(torch.linalg.vecdot)),
        "outer": of_vectors(torch.outer),
        "tensordot": tensordot,
        "einsum": lambda *operands, subscripts: torch.einsum(subscripts, *operands),
        "cross": cross,
        "vander": (vander, torch.vander),
        "cov": lambda x, rowvar=True, ddof=1: torch.cov(x if rowvar else x.T, correction=ddof),
    }
