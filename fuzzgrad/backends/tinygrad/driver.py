"""Runs a program on tinygrad."""

from __future__ import annotations

import os
import shutil
from typing import Any

import ml_dtypes
import numpy as np
from tinygrad import Context, Device, Tensor, TinyJit, dtypes, nn

__all__ = ["Tensor", "eager", "forward", "holding", "nn", "second_order"]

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


def repeatable(step: Any) -> Any:
    """`step` on lists of arrays. Its first call is a plain one; later calls replay the same kernels on new values."""
    # A view of an input would keep its first values, and a constant has no device: each result gets its own buffer.
    replay = TinyJit(lambda *groups: [[t.clone(Device.DEFAULT) for t in group] for group in step(*groups)])

    def run(*groups: Any) -> Any:
        with Context(DEV=DEV, PARALLEL=0):  # Otherwise each worker starts a compile process for each core.
            results = replay(*[[tensor(array) for array in group] for group in groups])
            return [[to_numpy(t) for t in group] for group in results]

    return run


def pull_back(ys: Any, xs: Any, ws: Any) -> Any:
    total: Any = sum((y * w).sum() for y, w in zip(ys, ws, strict=True))
    return total.gradient(*xs)


def forward(f: Any) -> Any:
    run = repeatable(lambda xs, constants: [f(*xs, *constants)])
    return lambda variables, constants: run(variables, constants)[0]


def eager(f: Any) -> Any:
    def step(xs: Any, constants: Any, ws: Any) -> Any:
        ys = f(*xs, *constants)
        return ys, pull_back(ys, xs, ws)

    return repeatable(step)


def second_order(f: Any) -> Any:
    def step(xs: Any, constants: Any, ws: Any, directions: Any) -> Any:
        gradients = pull_back(f(*xs, *constants), xs, ws)
        return gradients, pull_back(gradients, xs, directions)

    return repeatable(step)
