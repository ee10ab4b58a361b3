"""The primitives of MyGrad."""

from __future__ import annotations

from typing import Any

import mygrad as mg
from mygrad import nnet

__all__ = ["classes", "mg", "nnet"]


def classes(target: Any) -> Any:
    """`target`, unless it marks a sample as ignored, which MyGrad's losses have no way to do."""
    if target.min() < 0:
        raise NotImplementedError("a loss cannot ignore a sample")
    return target


def on_numpy(step: Any) -> Any:
    """Tensors share the memory and the strides of their arrays. MyGrad takes masks and indices as they are."""

    def run(*groups: Any) -> Any:
        tensors = [[mg.astensor(x, constant=True) if x.dtype.kind == "f" else x for x in group] for group in groups]
        return [[None if t is None else mg.asarray(t) for t in group] for group in step(*tensors)]

    return run


def value_and_vjp(f: Any, xs: Any) -> Any:
    xs = [mg.astensor(x.data, constant=False) for x in xs]
    ys = [mg.astensor(y) for y in f(*xs)]

    def pullback(ws: Any) -> Any:
        if len(ys) == 1:
            ys[0].backward(ws[0].data)
        else:  # A call of `backward` clears the graph, so several outputs need one root.
            total: Any = sum(mg.sum(y * w) for y, w in zip(ys, ws, strict=True))
            total.backward()
        return [x.grad for x in xs]

    return ys, pullback
