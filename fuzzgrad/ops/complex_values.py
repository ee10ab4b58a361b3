"""The ops that take complex operands, and their branch cuts and poles. The rest of the plane is theirs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fuzzgrad.ops import signals, sparse
from fuzzgrad.ops.arrays import CLEAR, Array
from fuzzgrad.ops.domains import REAL
from fuzzgrad.ops.registry import amend


def _as_for_reals(names: str, mixes: bool = False, **changes: Any) -> None:
    amend(names, lambda op: {"on_complex": replace(op, mixes=mixes, **changes), "mixes": mixes})


def _on_the_plane(names: str, poles: Any = None) -> None:
    """`poles` gives the distances to cuts and poles. Halving them makes their margin as wide as `domains.EDGE`."""
    halved = poles and (lambda *operands: poles(*operands) / 2)
    _as_for_reals(names, mixes=True, domain=REAL, kinks=None, poles=halved, flat=False)


def _from_negative_axis(z: Any) -> Array:
    return np.hypot(np.maximum(np.real(z), 0), np.imag(z))


def _from_outer_axis(z: Array) -> Array:
    """The distance to the real numbers beyond -1 and 1."""
    return np.hypot(np.maximum(1 - np.abs(z.real), 0), z.imag)


def _power_poles(base: Any, exponent: Any) -> Array:
    if isinstance(exponent, int | float) and exponent == int(exponent):
        return CLEAR if exponent >= 0 else np.abs(base)
    return _from_negative_axis(base)


_on_the_plane("negative positive copy conjugate real imag square exp exp2 expm1 sin cos sinh cosh sinc alias")
_on_the_plane("add subtract multiply where lerp cast cast_like")
_on_the_plane("abs sign reciprocal", np.abs)
_on_the_plane("divide", lambda x, y: np.abs(y))
_on_the_plane("sqrt rsqrt log log2 log10 angle", _from_negative_axis)
_on_the_plane("log1p", lambda z: _from_negative_axis(z + 1))
_on_the_plane("arccosh", lambda z: _from_negative_axis(z - 1))
_on_the_plane("arcsin arccos arctanh", _from_outer_axis)
_on_the_plane("arctan arcsinh", lambda z: _from_outer_axis(1j * z))
# Far from their axis these are flat, and the cosine would overflow.
_on_the_plane("tan", lambda z: np.hypot(np.cos(z.real), z.imag) / 2)
_on_the_plane("tanh", lambda z: np.hypot(np.cos(z.imag), z.real) / 2)
_on_the_plane("power float_power", _power_poles)

_as_for_reals(
    """concatenate stack hstack vstack dstack column_stack append matmul dot inner vdot outer kron tensordot einsum
    cross convolve correlate polyval solve""",
    mixes=True,
)
_as_for_reals(
    """zeros_like ones_like sum prod mean var std cumsum cumprod diff sum_to_size vander cov dense conv1d conv2d
    reshape ravel squeeze expand_dims atleast_1d atleast_2d atleast_3d transpose swapaxes moveaxis rollaxis flip flipud
    fliplr rot90 roll broadcast_to full tile repeat pad sliding_window_view split array_split tril triu diag diagflat
    diagonal trace diag_embed getitem setitem take take_along_axis put_along_axis scatter_add index_add masked_fill
    slice_scatter select_scatter diagonal_scatter write_view write_overlap scan
    det inv pinv expm slogdet matrix_power solve_triangular cho_solve lstsq vector_norm norm cond cholesky eigvalsh eigh
    eigvals eig svdvals svd qr fft ifft fftn ifftn fftshift ifftshift"""
)
_as_for_reals("irfft", draw=partial(signals.draw_irfft, whole=True))
_as_for_reals("segment_reduce", draw=partial(sparse.draw_segments, reductions=("sum", "mean", "prod")))
