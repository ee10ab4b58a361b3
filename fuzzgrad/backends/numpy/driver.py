"""Runs a program on the built-in tape."""

from __future__ import annotations

from typing import Any

from fuzzgrad.autodiff.tape import Tensor, apply, backward

__all__ = ["apply", "eager", "forward"]


def forward(f: Any) -> Any:
    def run(variables: Any, constants: Any) -> Any:
        return [y.value for y in f(*variables, *constants)]

    return run


def eager(f: Any) -> Any:
    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        xs = [Tensor(x) for x in variables]
        ys = f(*xs, *constants)
        return [y.value for y in ys], backward(ys, cotangents, xs)

    return run
