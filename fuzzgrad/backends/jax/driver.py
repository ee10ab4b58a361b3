"""Runs a program on JAX."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
from jax import lax

__all__ = ["eager", "forward", "jax", "jit", "jnp", "jvp", "lax", "second_order", "special", "vmap"]

DEVICE = "cpu"
COMPILER_OPTIONS: dict[str, Any] = {}


def on_device(function: Any) -> Any:
    """`function` on NumPy arrays. Without x64, float64 would silently become float32."""

    def run(*groups: Any) -> Any:
        platform, _, number = DEVICE.partition(":")
        device = jax.devices(platform)[int(number or 0)]
        with jax.enable_x64(True), jax.default_device(device), jax.default_matmul_precision("highest"):
            return jax.tree.map(np.array, function(*jax.device_put(groups, device)))

    return run


def pull_back(f: Any, variables: Any, constants: Any, cotangents: Any) -> Any:
    outputs, vjp = jax.vjp(lambda *xs: f(*xs, *constants), *variables)
    return outputs, vjp(tuple(cotangents))


def forward(f: Any) -> Any:
    return on_device(lambda variables, constants: f(*variables, *constants))


def eager(f: Any) -> Any:
    return on_device(lambda *groups: pull_back(f, *groups))


def jit(f: Any) -> Any:
    """One executable for both passes. Compiled ahead of time, it cannot fall back to running op by op."""
    executables: list[Any] = []

    def run(*groups: Any) -> Any:
        if not executables:
            executables.append(jax.jit(lambda *groups: pull_back(f, *groups)).lower(*groups).compile(COMPILER_OPTIONS))
        return executables[0](*groups)

    return on_device(run)


def jvp(f: Any) -> Any:
    """Forward mode, one input element at a time."""

    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        weights = [np.asarray(w).astype(float) for w in cotangents]
        gradients = [np.zeros(x.shape) for x in variables]
        for k, x in enumerate(variables):
            for index in np.ndindex(x.shape):
                tangent = np.zeros(x.shape, x.dtype)
                tangent[index] = 1
                outputs, tangents = jax.jvp(
                    lambda v, k=k: f(*variables[:k], v, *variables[k + 1 :], *constants), [x], [jax.device_put(tangent)]
                )
                for w, t in zip(weights, tangents, strict=True):
                    gradients[k][index] += np.sum(w * np.asarray(t).astype(float))
        return outputs, gradients

    return on_device(run)


def second_order(f: Any) -> Any:
    """Forward over reverse, as `jax.hessian` does."""

    def run(variables: Any, constants: Any, cotangents: Any, directions: Any) -> Any:
        tangents = [v.astype(x.dtype) for v, x in zip(directions, variables, strict=True)]
        return jax.jvp(lambda *xs: pull_back(f, xs, constants, cotangents)[1], variables, tangents)

    return on_device(run)


def vmap(f: Any) -> Any:
    """The inputs are the second of a batch of two; the first is close enough to stay in most domains."""
    batched = on_device(jax.vmap(lambda *groups: pull_back(f, *groups), in_axes=(0, None, 0)))

    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        xs = [np.stack([x * 0.96875, x]).astype(x.dtype) for x in variables]
        ws = [np.stack([w * -0.5, w]).astype(w.dtype) for w in cotangents]
        return jax.tree.map(lambda pair: pair[1], batched(xs, constants, ws))

    return run
