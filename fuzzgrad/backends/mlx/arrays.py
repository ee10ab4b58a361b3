"""The table for `mlx.core`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from fuzzgrad.backends import limited, merged, named, need, numpy_table, python_control

_ELEMENTWISE = """negative positive conjugate real imag square reciprocal sqrt rsqrt abs exp log log2 log10 log1p
sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh radians degrees sign floor ceil trunc round add
subtract multiply divide maximum minimum logaddexp arctan2 remainder floor_divide greater less less_equal greater_equal
equal not_equal power where clip zeros_like ones_like erf erfinv astype"""
_REAL = "float64 float32 float16 bfloat16"
_SINGLE = "float32 complex64"


def elementwise(mx: Any) -> dict[str, Any]:
    others = {
        "negative": operator.neg,
        "abs": abs,
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "divide": operator.truediv,
        "power": operator.pow,
        "remainder": (operator.mod, lambda x, y: mx.divmod(x, y)[1]),
        "floor_divide": lambda x, y: mx.divmod(x, y)[0],
        "expm1": limited(mx.expm1, dtypes=_REAL),
        "copy": (mx.array, mx.contiguous),
        "alias": lambda x: x,
        "deg2rad": mx.radians,
        "rad2deg": mx.degrees,
        "nan_to_num": limited(mx.nan_to_num, dtypes="float32 float16 bfloat16"),
        "cast_like": lambda x, like: x.astype(like.dtype),
        "full_like": lambda x, fill_value: mx.full_like(x, fill_value),
    }
    control = python_control(mx.stack)
    # Neither a batch nor a compiled function has a value to branch on.
    branching = limited({name: control[name] for name in ("while_loop", "if_else")}, modes="eager jvp second_order")
    return merged(numpy_table(mx, _ELEMENTWISE), others, control | branching)


def reductions(mx: Any) -> dict[str, Any]:
    def scans(function: Any) -> tuple[Any, ...]:
        """The options that only MLX has are undone by moves, which leaves the catalogue's op."""

        def backwards(x: Any, axis: int | None = None) -> Any:
            need(axis is not None, "it needs an axis")
            return mx.flip(function(mx.flip(x, axis), axis, reverse=True), axis)

        def exclusive(x: Any, axis: int | None = None) -> Any:
            need(axis is not None and x.shape[axis] > 0, "it needs an axis with elements")
            longer = mx.concatenate([x, mx.ones_like(mx.take(x, mx.array([0]), axis))], axis)
            return mx.split(function(longer, axis, inclusive=False), [1], axis)[1]

        return function, backwards, exclusive

    def topk(x: Any, k: int, axis: int = -1) -> Any:
        """Their order is left open."""
        return mx.flip(mx.sort(mx.topk(x, k, axis), axis), axis)

    def exclusive_backwards(x: Any, axis: int | None = None) -> Any:
        need(axis is not None, "it needs an axis")
        return mx.flip(mx.cumsum(mx.flip(x, axis), axis, reverse=True, inclusive=False), axis)

    def extreme(side: int) -> Any:
        return limited(lambda x, **attrs: mx.minmax(x, **attrs)[side], lacks="exclude")

    others = {
        **{name: scans(getattr(mx, name)) for name in ("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")},
        "exclusive_cumsum": (lambda x, **attrs: mx.cumsum(x, **attrs, inclusive=False), exclusive_backwards),
        "min": extreme(0),
        "max": extreme(1),
        "topk": limited(topk, lacks="largest"),
        "logsumexp": lambda a, b=None, **attrs: need(b is None, "it takes no weights") and mx.logsumexp(a, **attrs),
    }
    plain = numpy_table(mx, "var std max min median sort partition diff")
    return merged(plain, limited(numpy_table(mx, "sum prod mean"), lacks="where initial"), others)


def shapes(mx: Any) -> dict[str, Any]:
    def pad(x: Any, pad_width: Any, mode: str = "constant", **attrs: Any) -> Any:
        need(mode != "wrap", "it does not wrap")
        return mx.pad(x, pad_width if isinstance(pad_width, int) else list(pad_width), mode, **attrs)

    def windows(x: Any, window: int, axis: int, step: int = 1) -> Any:
        shape, strides = list(x.shape), [math.prod(x.shape[k + 1 :]) for k in range(x.ndim)]
        shape[axis], inner = (shape[axis] - window) // step + 1, strides[axis]
        strides[axis] *= step
        return mx.as_strided(x, [*shape, window], [*strides, inner])

    def repeat(x: Any, repeats: Any, **attrs: Any) -> Any:
        return need(isinstance(repeats, int), "it takes one count") and mx.repeat(x, repeats, **attrs)

    def triangle(function: Any) -> Any:
        return lambda x, k=0: need(x.ndim > 1, "only matrices") and function(x, k)

    names = """squeeze expand_dims atleast_1d atleast_2d atleast_3d transpose swapaxes flip roll broadcast_to full tile
    diag diagonal trace concatenate stack split"""
    return {
        **numpy_table(mx, names),
        **limited({**numpy_table(mx, "reshape"), "ravel": mx.flatten}, lacks="order"),
        "reshape_like": lambda x, like: x.reshape(like.shape),
        "batch_flatten": lambda x: need(x.ndim > 1, "it needs two axes") and mx.flatten(x, 1),
        "moveaxis": lambda x, source, destination: (
            need(isinstance(source, int), "it moves one axis") and mx.moveaxis(x, source, destination)
        ),
        "tril": triangle(mx.tril),
        "triu": triangle(mx.triu),
        "repeat": repeat,
        "pad": pad,
        "sliding_window_view": limited(windows, modes="eager jvp second_order compile"),
    }


def indexing(mx: Any) -> dict[str, Any]:
    def native(key: tuple[Any, ...]) -> tuple[Any, ...]:
        need(not any(isinstance(k, np.ndarray) and k.dtype == bool for k in key), "an index cannot hold a mask")
        return tuple(mx.array(k) if isinstance(k, np.ndarray) else k for k in key)

    def setitem(x: Any, values: Any, key: tuple[Any, ...]) -> Any:
        out = named("out", mx.array(x))
        out[native(key)] = values
        return out

    def along(x: Any, axis: int, index: Any) -> tuple[Any, ...]:
        return (slice(None),) * (axis % x.ndim) + (index,)

    def positions(indices: Any, axis: int) -> tuple[Any, ...]:
        grid = np.indices(indices.shape, sparse=True)
        return tuple(indices if k == axis % indices.ndim else mx.array(each) for k, each in enumerate(grid))

    def scatter_reduce(x: Any, indices: Any, values: Any, axis: int, reduce: str) -> Any:
        need(reduce != "mean", "there is no mean")
        method = {"sum": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}[reduce]
        return getattr(x.at[positions(indices, axis)], method)(values)

    def slice_scatter(x: Any, values: Any, axis: int, start: Any = None, end: Any = None, step: int = 1) -> Any:
        return setitem(x, values, along(x, axis, slice(start, end, step)))

    def slice_update(x: Any, values: Any, axis: int, start: int = 0, end: Any = None) -> Any:
        return need(start >= 0, "it counts from the start") and mx.slice_update(x, values, mx.array([start]), [axis])

    def dynamic_slice(x: Any, key: tuple[Any, ...]) -> Any:
        need(all(isinstance(k, slice) and k.step is None for k in key), "it takes only whole runs")
        runs = [range(n)[k] for n, k in zip(x.shape, key, strict=False)]
        sizes = [*map(len, runs), *x.shape[len(runs) :]]
        return mx.slice(x, mx.array([run.start for run in runs]), list(range(len(runs))), sizes)

    def masked_scatter(x: Any, mask: Any, source: Any) -> Any:
        out = named("out", mx.array(x))
        out[mx.broadcast_to(mask, x.shape)] = mx.flatten(source)
        return out

    def write(x: Any, values: Any, key: Any = (...,), update: str = "assign") -> Any:
        if update == "assign":
            return setitem(x, values, key)
        return getattr(x.at[key], update)(values)

    return {
        "getitem": (lambda x, key: x[native(key)], dynamic_slice),
        "setitem": limited(setitem, open_winner=True),
        **limited(numpy_table(mx, "take"), lacks="mode"),
        **numpy_table(mx, "take_along_axis put_along_axis"),
        "scatter_add": lambda x, indices, values, axis: scatter_reduce(x, indices, values, axis, "sum"),
        "scatter_reduce": limited(scatter_reduce, lacks="include_self"),
        "index_add": (
            lambda x, indices, values, axis: x.at[along(x, axis, indices)].add(values),
            lambda x, indices, values, axis: x.at[along(x, axis, indices)].subtract(-values),
        ),
        "masked_fill": lambda x, mask, value: mx.where(mask, value, x),
        "slice_scatter": (slice_scatter, limited(slice_update, lacks="step")),
        "select_scatter": lambda x, values, axis, index: setitem(x, values, along(x, axis, index)),
        "masked_scatter": masked_scatter,
        "embedding": lambda weight, indices: weight[indices],
        "write_view": limited(write, lacks="shape swap diagonal read"),
    }


def linear_algebra(mx: Any) -> dict[str, Any]:
    """MLX differentiates no factorisation, and so no determinant of more than three rows."""

    def tensordot(x: Any, y: Any, axes: Any = 2) -> Any:
        sides = axes if isinstance(axes, int) else [[side] if isinstance(side, int) else list(side) for side in axes]
        return mx.tensordot(x, y, sides)

    def gathered(x: Any, y: Any) -> Any:
        need(min(x.ndim, y.ndim) > 1, "it takes matrices")
        return mx.gather_mm(x, y)

    def masked(x: Any, y: Any) -> Any:
        need(min(x.ndim, y.ndim) > 1, "it takes matrices")
        return mx.block_masked_mm(x, y, 32, mx.ones((-(-x.shape[-2] // 32), -(-y.shape[-1] // 32)), mx.bool_))

    def norm(x: Any, ord: Any = None, axis: Any = None, **attrs: Any) -> Any:
        of_matrix = isinstance(axis, tuple) or (axis is None and x.ndim == 2)
        need(not (of_matrix and ord in (2, -2, "nuc")), "the singular values have no gradient")
        return mx.real(mx.linalg.norm(x, ord, axis, **attrs))

    def vector_norm(x: Any, ord: float = 2, axis: Any = None, **attrs: Any) -> Any:
        need(isinstance(axis, int) or x.ndim == 1, "it takes one axis")
        return mx.real(mx.linalg.norm(x, ord, axis, **attrs))

    transforms = "fft.fft fft.ifft fft.fftn fft.ifftn fft.rfft fft.irfft"
    return {
        **numpy_table(mx, "inner outer kron einsum linalg.cross fft.fftshift fft.ifftshift"),
        **limited(numpy_table(mx, transforms), dtypes=_SINGLE),
        "matmul": (mx.matmul, operator.matmul, *limited((gathered, masked), dtypes="float32")),
        "dot": lambda x, y: need(x.ndim and 0 < y.ndim < 3, "only where it equals matmul") and mx.matmul(x, y),
        "vdot": lambda x, y: need(x.ndim == y.ndim == 1, "only vectors") and mx.vecdot(x, y),
        **limited(numpy_table(mx, "convolve"), dtypes=_REAL),
        "tensordot": tensordot,
        **limited(
            numpy_table(mx, "linalg.det linalg.slogdet"), dtypes="float64 float32", when=lambda x: x.shape[-1] < 4
        ),
        "solve": limited(
            mx.linalg.solve, dtypes="float64 float32", constant=(0,), when=lambda a, b: b.ndim > 1 or a.ndim == 2
        ),
        "norm": norm,
        "vector_norm": vector_norm,
    }
