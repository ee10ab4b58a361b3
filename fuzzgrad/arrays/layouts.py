"""The same values with other strides, since a kernel may wrongly take its operands to be contiguous."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import as_strided


def lay_out(array: np.ndarray, layout: str) -> np.ndarray:
    """A copy of `array` that is "transposed", "strided", "broadcast" or else contiguous."""
    if layout == "transposed":
        return np.array(array, order="F")
    if layout == "strided" and array.ndim:
        view = np.zeros((*array.shape[:-1], 2 * array.shape[-1] + 1), array.dtype)[..., 1::2]
        view[...] = array
        return view
    if layout == "broadcast" and array.size:
        # Stride 0, as `sum` hands back, but over a whole buffer: a kernel that ignores strides reads no further.
        buffer = (array.ravel() + 1).astype(array.dtype)
        buffer[0] = array.flat[0]
        return as_strided(buffer, array.shape, (0,) * array.ndim)
    return np.array(array, order="C")
