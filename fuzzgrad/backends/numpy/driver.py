"""The primitives of the built-in tape."""

from __future__ import annotations

from typing import Any

from fuzzgrad.autodiff.tape import Tensor, apply, backward

__all__ = ["apply"]


def on_numpy(step: Any) -> Any:
    return lambda *groups: [[getattr(t, "value", t) for t in group] for group in step(*groups)]


def value_and_vjp(f: Any, xs: Any) -> Any:
    xs = [Tensor(x) for x in xs]
    ys = f(*xs)
    return ys, lambda ws: backward(ys, ws, xs)
