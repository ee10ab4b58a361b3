"""The part of JAX's table that copies NumPy: elementwise functions, reductions, shapes, indexing and products."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fuzzgrad.backends.limits import limited
from fuzzgrad.backends.numpy_like import conveniences, numpy_table
from fuzzgrad.backends.tables import OpTable, need
from fuzzgrad.ops.arrays import along, unchanged

_SAME = """positive copy conjugate real nan_to_num square reciprocal sqrt cbrt fabs exp expm1 exp2 log log2 log10 log1p
sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh sinc deg2rad rad2deg radians degrees imag angle
sign floor ceil trunc rint maximum minimum fmax fmin logaddexp logaddexp2 hypot arctan2 copysign fmod floor_divide
greater float_power ldexp where clip full_like zeros_like ones_like heaviside sum prod mean var std max min ptp median
quantile nansum nanmean cumsum cumprod sort diff trapezoid reshape ravel squeeze expand_dims atleast_1d atleast_2d
atleast_3d transpose swapaxes moveaxis rollaxis flip flipud fliplr rot90 roll broadcast_to full tile pad concatenate
stack hstack vstack dstack column_stack append split array_split vsplit hsplit dsplit diag diagflat diagonal
trace linspace take take_along_axis dot inner vdot outer kron tensordot einsum cross convolve correlate polyval vander
cov interp unwrap less less_equal greater_equal equal not_equal"""
# These have an implementation of their own that passes over NaN, and so other gradients.
_NAN_AWARE = "prod var std median quantile cumsum cumprod"


def _positions(indices: Any, axis: int) -> tuple[Any, ...]:
    """The key that reads `indices` along `axis`, and every position along the other axes."""
    grid = np.indices(indices.shape, sparse=True)
    return tuple(indices if k == axis % indices.ndim else each for k, each in enumerate(grid))


def _scatter_reduce(x: Any, indices: Any, values: Any, axis: int, reduce: str, include_self: bool = True) -> Any:
    need(include_self and reduce != "mean", "a scatter always includes its operand, and has no mean")
    place = x.at[_positions(indices, axis)]
    if reduce == "prod":
        need(indices.shape[axis] == 1, "a product has a gradient only if the indices are known to be unique")
        return place.multiply(values, unique_indices=True)
    return getattr(place, {"sum": "add", "amax": "max", "amin": "min"}[reduce])(values)


def _setitem(**promises: bool) -> Any:
    return limited(lambda x, values, key: x.at[key].set(values, **promises), open_winner=True)


def numpy_functions(jnp: Any, lax: Any) -> OpTable:
    same = numpy_table(jnp, _SAME)

    def topk(x: Any, k: int, axis: int = -1, largest: bool = True) -> Any:
        return need(largest, "top_k takes only the largest") and lax.top_k(x, k, axis=axis)[0]

    def gradient(x: Any, axis: int, edge_order: int = 1) -> Any:
        return need(edge_order == 1, "gradient has no edge_order") and jnp.gradient(x, axis=axis)

    def repeat(x: Any, repeats: Any, **attrs: Any) -> Any:
        return jnp.repeat(x, np.array(repeats) if isinstance(repeats, tuple) else repeats, **attrs)

    def exclusive_cumsum(x: Any, axis: int | None = None) -> Any:
        need(axis is not None or x.ndim < 2, "cumulative_sum does not flatten")
        sums = jnp.cumulative_sum(x if x.ndim else x[None], axis=axis, include_initial=True)
        return lax.slice_in_dim(sums, 0, -1, axis=axis or 0)

    def scan(function: Any, ufunc: Any) -> Any:
        # lax takes no negative axis, so only the ufunc can be given one.
        return (
            lambda x, axis: need(axis >= 0, "lax takes no negative axis") and function(x, axis),
            lambda x, axis: ufunc.accumulate(x, axis),
        )

    def triangle(function: Any) -> Any:
        return lambda x, **attrs: need(x.ndim > 1, "a triangle needs a matrix") and function(x, **attrs)

    def slice_scatter(x: Any, values: Any, axis: int, start: Any = None, end: Any = None, step: int = 1) -> Any:
        return x.at[along(axis, x.ndim, slice(start, end, step))].set(values)

    def update_slice(x: Any, values: Any, axis: int, start: Any = None, end: Any = None, step: int = 1) -> Any:
        return need(step == 1, "it takes no step") and lax.dynamic_update_slice_in_dim(x, values, start or 0, axis)

    def diagonal_scatter(x: Any, values: Any, **attrs: Any) -> Any:
        need(x.ndim == 2 and not attrs, "only the main diagonal of one matrix")
        return jnp.fill_diagonal(x, values, inplace=False)

    def masked_scatter(x: Any, mask: Any, source: Any) -> Any:
        return jnp.place(x, jnp.broadcast_to(mask, x.shape), source, inplace=False)

    def either(name: str, other: Any) -> Any:
        return same[name], other

    return {
        **same,
        **conveniences(jnp),
        **{name: either(name, getattr(jnp, f"nan{name}")) for name in _NAN_AWARE.split()},
        "negative": (jnp.negative, operator.neg),
        "abs": (jnp.abs, abs),
        "rsqrt": lax.rsqrt,
        "exp2": either("exp2", lax.exp2),
        "frac": lambda x: jnp.modf(x)[0],
        "add": (jnp.add, operator.add),
        "subtract": (jnp.subtract, operator.sub),
        "multiply": (jnp.multiply, operator.mul),
        "divide": (jnp.divide, operator.truediv),
        "power": (jnp.power, operator.pow),
        "remainder": (jnp.remainder, lambda x, y: jnp.divmod(x, y)[1]),
        "matmul": (jnp.matmul, operator.matmul),
        "cast": lambda x, dtype: x.astype(dtype),
        "cast_like": lambda x, like: x.astype(like.dtype),
        **numpy_table(jnp, "average"),
        "cummax": scan(lax.cummax, jnp.maximum),
        "cummin": scan(lax.cummin, jnp.minimum),
        "logcumsumexp": scan(lax.cumlogsumexp, jnp.logaddexp),
        **numpy_table(jnp, "partition"),
        "exclusive_cumsum": exclusive_cumsum,
        "tril": triangle(jnp.tril),
        "triu": triangle(jnp.triu),
        "topk": topk,
        "gradient": gradient,
        "repeat": repeat,
        "setitem": (_setitem(), _setitem(unique_indices=True)),
        "put_along_axis": lambda x, indices, values, axis: jnp.put_along_axis(x, indices, values, axis, inplace=False),
        "scatter_add": lambda x, indices, values, axis: x.at[_positions(indices, axis)].add(values),
        "scatter_reduce": _scatter_reduce,
        "index_add": lambda x, indices, values, axis: x.at[along(axis, x.ndim, indices)].add(values),
        "masked_fill": lambda x, mask, value: jnp.where(mask, value, x),
        **numpy_table(jnp, "fft.fftshift fft.ifftshift fft.fft fft.rfft fft.ifft fft.fftn fft.ifftn"),
        "irfft": lambda x, *imag, **attrs: jnp.fft.irfft(lax.complex(x, *imag) if imag else x, **attrs),
        "alias": unchanged,
        "slice_scatter": (slice_scatter, update_slice),
        "select_scatter": lambda x, values, axis, index: lax.dynamic_update_index_in_dim(x, values, index, axis),
        "diagonal_scatter": diagonal_scatter,
        "masked_scatter": masked_scatter,
    }
