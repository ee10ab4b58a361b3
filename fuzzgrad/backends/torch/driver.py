"""Runs a program on PyTorch."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F

__all__ = ["F", "eager", "forward", "torch"]

DEVICE = "cpu"


def tensor(array: Any) -> Any:
    """A tensor with the strides of `array`. On the CPU the two share their memory."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(DEVICE)
    return torch.from_numpy(array).to(DEVICE)


def to_numpy(t: Any) -> Any:
    if t.dtype == torch.bfloat16:
        return t.float().numpy(force=True).astype(ml_dtypes.bfloat16)
    return t.numpy(force=True)


def pull_back(ys: Any, xs: Any, ws: Any, create_graph: bool = False) -> Any:
    used = [k for k, y in enumerate(ys) if y.requires_grad]
    if not used:
        return [torch.zeros_like(x) for x in xs]
    return torch.autograd.grad(
        [ys[k] for k in used], xs, [ws[k] for k in used], create_graph=create_graph, materialize_grads=True
    )


def forward(f: Any) -> Any:
    def run(variables: Any, constants: Any) -> Any:
        return [to_numpy(y) for y in f(*map(tensor, variables), *map(tensor, constants))]

    return run


def eager(f: Any) -> Any:
    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        xs = [tensor(x).requires_grad_() for x in variables]
        ys = f(*xs, *map(tensor, constants))
        gradients = pull_back(ys, xs, [tensor(w) for w in cotangents])
        return [to_numpy(y) for y in ys], [to_numpy(g) for g in gradients]

    return run
