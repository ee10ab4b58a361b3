"""The primitives of tinygrad."""

from __future__ import annotations

import os
import shutil
from typing import Any

import ml_dtypes
import numpy as np
from tinygrad import Context, Device, Tensor, TinyJit, dtypes, nn

__all__ = ["Tensor", "holding", "nn"]

# The CPU device needs clang. The Python device interprets the same kernels.
DEV = os.environ.get("DEV") or ("CPU" if shutil.which(os.environ.get("CC", "clang")) else "PYTHON")


def tensor(array: Any) -> Any:
    """A tensor with a buffer of its own. A 0-d array would become a literal, and equal literals are one node."""
    if array.dtype == ml_dtypes.bfloat16:
        return Tensor(array.flatten().view(np.uint16)).bitcast(dtypes.bfloat16).reshape(array.shape).contiguous()
    return Tensor(array.flatten()).reshape(array.shape)


def to_numpy(t: Any) -> Any:
    return t.numpy().astype(ml_dtypes.bfloat16) if t.dtype == dtypes.bfloat16 else t.numpy().copy()


def holding(layer: Any, **parameters: Any) -> Any:
    vars(layer).update(parameters)
    return layer


def on_numpy(step: Any) -> Any:
    """The first call is a plain one; later calls replay the same kernels on new values."""
    # A view of an input would keep its first values, and a constant has no device: each result gets its own buffer.
    replay = TinyJit(lambda *groups: [[t.clone(Device.DEFAULT) for t in group] for group in step(*groups)])

    def run(*groups: Any) -> Any:
        with Context(DEV=DEV, PARALLEL=0):  # Otherwise each worker starts a compile process for each core.
            results = replay(*[[tensor(array) for array in group] for group in groups])
            return [[to_numpy(t) for t in group] for group in results]

    return run


def value_and_vjp(f: Any, xs: Any, differentiable: bool = False) -> Any:
    ys = f(*xs)

    def pullback(ws: Any) -> Any:
        total: Any = sum((y * w).sum() for y, w in zip(ys, ws, strict=True))
        return total.gradient(*xs)

    return ys, pullback
