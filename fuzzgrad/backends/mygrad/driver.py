"""Runs a program on MyGrad."""

from __future__ import annotations

from typing import Any

import mygrad as mg
import numpy as np
from mygrad import nnet

__all__ = ["classes", "eager", "forward", "mg", "nnet"]


def tensors(arrays: Any, constant: bool) -> Any:
    """Tensors that share the memory and the strides of `arrays`. MyGrad takes masks and indices as they are."""
    return [mg.astensor(array, constant=constant) if array.dtype.kind == "f" else array for array in arrays]


def classes(target: Any) -> Any:
    """`target`, unless it marks a sample as ignored, which MyGrad's losses have no way to do."""
    if target.min() < 0:
        raise NotImplementedError("a loss cannot ignore a sample")
    return target


def forward(f: Any) -> Any:
    def run(variables: Any, constants: Any) -> Any:
        return [mg.asarray(y) for y in f(*tensors(variables, True), *tensors(constants, True))]

    return run


def eager(f: Any) -> Any:
    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        xs = tensors(variables, False)
        ys = [mg.astensor(y) for y in f(*xs, *tensors(constants, True))]
        if len(ys) == 1:
            ys[0].backward(cotangents[0])
        else:  # A call of `backward` clears the graph, so several outputs need one root.
            total: Any = sum(mg.sum(y * w) for y, w in zip(ys, cotangents, strict=True))
            total.backward()
        return [y.data for y in ys], [np.zeros_like(x.data) if x.grad is None else x.grad for x in xs]

    return run
