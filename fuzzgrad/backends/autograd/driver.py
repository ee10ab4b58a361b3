"""Runs a program on HIPS autograd."""

from __future__ import annotations

from typing import Any

import autograd
import autograd.numpy as anp
import autograd.scipy.linalg as scipy_linalg
import autograd.scipy.signal as signal
import autograd.scipy.special as special
import numpy as np
from autograd.builtins import tuple as traced_tuple

__all__ = ["anp", "eager", "forward", "jvp", "scipy_linalg", "second_order", "signal", "special"]


def forward(f: Any) -> Any:
    def run(variables: Any, constants: Any) -> Any:
        return f(*variables, *constants)

    return run


def pull_back(f: Any, variables: Any, constants: Any, cotangents: Any) -> Any:
    vjp, outputs = autograd.make_vjp(lambda *xs: traced_tuple(f(*xs, *constants)), tuple(range(len(variables))))(
        *variables
    )
    return outputs, vjp(tuple(cotangents))


def eager(f: Any) -> Any:
    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        return pull_back(f, variables, constants, cotangents)

    return run


def jvp(f: Any) -> Any:
    """Forward mode, one input element at a time."""

    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        gradients = [np.zeros(x.shape) for x in variables]
        for k, x in enumerate(variables):
            push = autograd.make_jvp(lambda *xs: traced_tuple(f(*xs, *constants)), k)(*variables)
            for index in np.ndindex(x.shape):
                tangent = np.zeros_like(x)
                tangent[index] = 1
                outputs, tangents = push(tangent)
                for w, t in zip(cotangents, tangents, strict=True):
                    assert np.shape(t) == w.shape, f"a tangent has shape {np.shape(t)}, its output {w.shape}"
                    gradients[k][index] += np.sum(w.astype(float) * t)
        return outputs, gradients

    return run


def second_order(f: Any) -> Any:
    def run(variables: Any, constants: Any, cotangents: Any, directions: Any) -> Any:
        return pull_back(lambda *xs: pull_back(f, xs, constants, cotangents)[1], variables, [], directions)

    return run
