"""Table entries for any namespace that follows NumPy or the array API."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from fuzzgrad.backends.recording import named, resolved
from fuzzgrad.backends.tables import OpTable, Spelling, conj_for, renamed
from fuzzgrad.ops.arrays import bias_shape, part_of
from fuzzgrad.ops.factors import eig_part, eigh_part, eigvals_part, qr_part, svd_part
from fuzzgrad.ops.matrices import symmetrised
from fuzzgrad.ops.reductions import reduced_axes
from fuzzgrad.program.imports import follow

# The functions of NumPy that are ops.
_NUMPY = """negative positive copy conjugate real real_if_close nan_to_num square reciprocal sqrt cbrt abs fabs exp exp2
expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh sinc deg2rad rad2deg
radians degrees imag angle sign floor ceil trunc rint add subtract multiply divide maximum minimum fmax fmin logaddexp
logaddexp2 hypot arctan2 copysign remainder fmod floor_divide greater less less_equal greater_equal equal not_equal
power float_power ldexp where clip full_like zeros_like ones_like sum prod mean var std max min ptp median quantile
nansum nanmean average cumsum cumprod sort partition diff gradient trapezoid reshape ravel squeeze expand_dims
atleast_1d atleast_2d atleast_3d transpose swapaxes moveaxis rollaxis flip flipud fliplr rot90 roll broadcast_to full
tile repeat pad tril triu diag diagflat diagonal trace concatenate stack hstack vstack dstack column_stack append split
array_split vsplit hsplit dsplit take take_along_axis matmul dot inner vdot outer kron tensordot einsum cross convolve
correlate polyval vander cov i0 heaviside interp linspace unwrap linalg.det linalg.inv linalg.pinv linalg.slogdet
linalg.matrix_power linalg.solve linalg.lstsq linalg.vector_norm linalg.norm linalg.cond linalg.cholesky
linalg.eigvalsh linalg.eigh linalg.eigvals linalg.eig linalg.svdvals linalg.svd linalg.qr linalg.cross linalg.outer
fft.fft fft.ifft fft.fftn fft.ifftn fft.rfft fft.irfft fft.fftshift fft.ifftshift"""
# The op for each name in which the array API differs.
_ARRAY_API = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "conj": "conjugate",
    "pow": "power",
    "round": "rint",
    "concat": "concatenate",
    "permute_dims": "transpose",
    "cumulative_sum": "cumsum",
    "cumulative_prod": "cumprod",
    "astype": "cast",
}
# From a function and its namespace to an entry.
Adapter = Callable[[Spelling, Any], Spelling]


def numpy_table(xp: Any, names: str | None = None) -> OpTable:
    """An entry for each function of the namespace `xp` that is named as in NumPy or the array API, or as an op.

    `names` lists them, split at spaces, as in "sin acos linalg.qr". Without it, each is looked for in the framework,
    which must then be imported even to list the table.

    >>> import numpy as np
    >>> float(numpy_table(np, "sin linalg.slogdet")["slogdet"](np.eye(2)))
    0.0
    """
    if names is None:
        home = resolved(xp)
        names = " ".join(path for path in (*_NUMPY.split(), *_ARRAY_API) if callable(follow(home, path)))
    paths, table = names.split(), OpTable()
    for path in paths:
        name, function = path.rpartition(".")[2], attrgetter(path)(xp)
        if name in ("var", "std") and "concat" in paths and "concatenate" not in paths:
            function = renamed(function, ddof="correction")
        op = _ARRAY_API.get(name, name)
        adapter = _ADAPTERS.get(name) or _ADAPTERS.get(op)
        table.setdefault(op, adapter(function, xp) if adapter else function)
    return table


def with_exclude(reduction: Spelling) -> Spelling:
    """Gives a reduction the `exclude` attribute of `max` and `min`."""

    def entry(x: Any, exclude: bool = False, **attrs: Any) -> Any:
        return reduction(x, **{**attrs, "axis": reduced_axes(x.ndim, attrs["axis"], True)} if exclude else attrs)

    return entry


def _leading(key: str) -> Adapter:
    """Passes one attribute by position, where libraries name it differently."""
    return lambda f, xp: lambda x, **attrs: f(x, attrs[key], **{k: v for k, v in attrs.items() if k != key})


def _conj(x: Any, xp: Any) -> Spelling:
    return conj_for(x, lambda y: xp.conj(y))


def _factors(result: Any) -> Any:
    """A script computes them once."""
    return named("factors", result)


def _of_symmetric(f: Spelling, xp: Any) -> Spelling:
    return lambda x, **attrs: f(symmetrised(x, _conj(x, xp), xp), **attrs)


def _eigh(f: Spelling, xp: Any) -> Spelling:
    return lambda x, part, **attrs: eigh_part(_factors(_of_symmetric(f, xp)(x, **attrs)), part, _conj(x, xp))


def _svd(f: Spelling, xp: Any) -> Spelling:
    return lambda x, part, full_matrices: svd_part(
        _factors(f(x, full_matrices=full_matrices)), part, x.shape, _conj(x, xp)
    )


def _transform(f: Spelling, xp: Any) -> Spelling:
    return lambda x, part, **attrs: part_of(f(x, **attrs), part, xp)


def _joining(f: Spelling, xp: Any) -> Spelling:
    return lambda *arrays, **attrs: f(list(arrays), **attrs)


def _splitting(f: Spelling, xp: Any) -> Spelling:
    return lambda x, sections, pick, **attrs: f(x, sections, **attrs)[pick]


_ADAPTERS: dict[str, Adapter] = {
    **dict.fromkeys(("max", "min"), lambda f, xp: with_exclude(f)),
    **dict.fromkeys(("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"), _joining),
    **dict.fromkeys(("split", "array_split", "vsplit", "hsplit", "dsplit"), _splitting),
    **dict.fromkeys(("reshape", "broadcast_to"), _leading("shape")),
    **dict.fromkeys(("cholesky", "eigvalsh"), _of_symmetric),
    **dict.fromkeys(("fft", "ifft", "fftn", "ifftn", "rfft"), _transform),
    "tile": _leading("reps"),
    "repeat": _leading("repeats"),
    "matrix_power": _leading("n"),
    "full": lambda f, xp: lambda x, shape: f(shape, x),
    "einsum": lambda f, xp: lambda *operands, subscripts: f(subscripts, *operands),
    "pad": lambda f, xp: lambda x, pad_width, mode="constant", **attrs: f(x, pad_width, mode, **attrs),
    "astype": lambda f, xp: lambda x, dtype: f(x, getattr(xp, dtype)),
    "permute_dims": lambda f, xp: lambda x, axes=None: f(x, axes or tuple(range(x.ndim))[::-1]),
    "average": lambda f, xp: lambda x, weights, **attrs: f(x, weights=weights, **attrs),
    "partition": lambda f, xp: lambda x, kth, axis=-1: xp.take(f(x, kth, axis), kth, axis),
    "slogdet": lambda f, xp: lambda x: f(x)[1],
    "lstsq": lambda f, xp: lambda a, b: f(a, b)[0],
    "eigh": _eigh,
    "eigvals": lambda f, xp: lambda x: eigvals_part(named("values", f(x)), xp),
    "eig": lambda f, xp: lambda x: eig_part(_factors(f(x)), xp),
    "svd": _svd,
    "qr": lambda f, xp: lambda x, part: qr_part(_factors(f(x)), part, _conj(x, xp), xp),
    "irfft": lambda f, xp: lambda x, *imag, **attrs: f(x + 1j * imag[0] if imag else x, **attrs),
}


def conveniences(xp: Any) -> OpTable:
    """Relay's conveniences, each mapped onto the nearest native op."""
    return {
        "reshape_like": lambda x, like: xp.reshape(x, like.shape),
        "batch_flatten": lambda x: xp.reshape(x, (x.shape[0], -1)),
        "bias_add": lambda x, bias, axis: x + xp.reshape(bias, bias_shape(x.ndim, axis)),
        "dense": lambda x, w, b=None: xp.matmul(x, w.T) if b is None else xp.matmul(x, w.T) + b,
        "getitem": lambda x, key: x[key],
    }
