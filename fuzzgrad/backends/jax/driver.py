"""The primitives of JAX."""

from __future__ import annotations

from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
from jax import lax

__all__ = ["jax", "jnp", "lax", "sparse", "special"]

DEVICE = "cpu"
COMPILER_OPTIONS: dict[str, Any] = {}
FORWARD_OVER_REVERSE = True  # As `jax.hessian` does.
enable_x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64


def on_numpy(step: Any) -> Any:
    """Without x64, float64 would silently become float32."""

    def run(*groups: Any) -> Any:
        platform, _, number = DEVICE.partition(":")
        device = jax.devices(platform)[int(number or 0)]
        with enable_x64(True), jax.default_device(device), jax.default_matmul_precision("highest"):
            return jax.tree.map(np.array, step(*jax.device_put(groups, device)))

    return run


def value_and_vjp(f: Any, xs: Any, differentiable: bool = False) -> Any:
    ys, pullback = jax.vjp(lambda *xs: list(f(*xs)), *xs)
    return ys, lambda ws: pullback(list(ws))


def rules_used(f: Any, variables: Any, constants: Any) -> set[str]:
    with enable_x64(True):
        return _primitives(jax.make_jaxpr(f)(*variables, *constants).jaxpr)


def _primitives(jaxpr: Any) -> set[str]:
    """A function with a rule of its own counts as one, whatever it is made of."""
    names = set()
    for equation in jaxpr.eqns:
        if "call_jaxpr" in equation.params:
            names.add(equation.params["call_jaxpr"].jaxpr.debug_info.func_name)
        elif "jaxpr" in equation.params:
            names |= _primitives(equation.params["jaxpr"].jaxpr)
        else:
            names.add(equation.primitive.name)
    return names


def value_and_jvp(f: Any, xs: Any, tangents: Any) -> Any:
    return jax.jvp(f, xs, tangents)


def rematerialised(f: Any) -> Any:
    return jax.checkpoint(f)


def sparse() -> Any:
    """It is slow to import, and few programs need it."""
    from jax.experimental import sparse

    return sparse


def batched_vjp(f: Any, xs: Any, ws: Any) -> Any:
    def member(xs: Any, ws: Any) -> Any:
        ys, pullback = value_and_vjp(f, xs)
        return ys, pullback(ws)

    return jax.vmap(member)(xs, ws)


def compile_pass(pass_of: Any, f: Any, mode: str) -> Any:
    """One executable for both passes. Compiled ahead of time, it cannot fall back to running op by op."""
    executables: list[Any] = []

    def step(*groups: Any) -> Any:
        if not executables:
            executables.append(jax.jit(pass_of(f)).lower(*groups).compile(COMPILER_OPTIONS))
        return executables[0](*groups)

    return step
