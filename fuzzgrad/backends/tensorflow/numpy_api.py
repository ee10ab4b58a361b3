"""The table for `tf.experimental.numpy`, without the global switch that changes how every tensor promotes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.backends import limited, numpy_table

_NAMES = """negative positive copy conjugate real square reciprocal sqrt cbrt abs fabs exp exp2 expm1 log log2 log10
log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh sinc deg2rad rad2deg imag sign floor ceil
add subtract multiply divide maximum minimum logaddexp logaddexp2 hypot arctan2 remainder floor_divide power float_power
where full_like heaviside max min ptp nansum nanmean cumsum cumprod sort diff squeeze atleast_1d atleast_2d atleast_3d
transpose swapaxes moveaxis flipud fliplr rot90 roll broadcast_to full tile repeat diag diagflat diagonal trace stack
hstack vstack dstack append split vsplit hsplit dsplit take_along_axis matmul dot inner vdot outer kron tensordot einsum
polyval vander linspace reshape"""


def table(tnp: Any) -> dict[str, Any]:
    def some(names: str, **limits: Any) -> dict[str, Any]:
        return limited(numpy_table(tnp, names), **limits)

    def one_axis(*operands: Any, axis: Any = None, **_: Any) -> bool:
        return not isinstance(axis, tuple)

    def fits(x: Any, pad_width: Any, mode: str = "constant", **_: Any) -> Any:
        """It neither repeats an edge nor wraps, and mirrors only once."""
        widths = np.broadcast_to(pad_width, (x.ndim, 2)).max(1)
        return mode == "constant" or (
            mode in ("reflect", "symmetric") and widths <= np.subtract(x.shape, mode == "reflect")
        )

    entries = {
        **numpy_table(tnp, _NAMES),
        **some("sum prod mean", lacks="where initial"),
        **some("var std", lacks="ddof"),
        **some("cross", dtypes="float64 float32 float16"),
        **some("ravel", lacks="order"),
        **some("angle", dtypes="float32 complex64"),
        **some("expand_dims flip", when=one_axis),
        **some("average", lacks="keepdims", when=one_axis),
        **some("concatenate", when=lambda *arrays, axis=0: axis is not None),
        **some("tril triu", when=lambda x, **_: x.ndim > 1),
        **some("pad", when=fits),
        **some("clip", when=lambda x, low, high: low <= high),
        # Its default is to clip, and it cannot raise.
        **some("take", when=lambda x, indices, mode="raise", **_: mode != "raise"),
        "trunc": tnp.fix,
    }
    return limited(entries, dtypes="float64 float32 float16 complex128 complex64")
