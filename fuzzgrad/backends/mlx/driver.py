"""The primitives of MLX."""

from __future__ import annotations

from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx.utils import tree_flatten, tree_unflatten

TUNED = False


def tensor(array: Any) -> Any:
    """Without a dtype, float64 would become float32."""
    if array.dtype.name == "bfloat16":
        return mx.array(array.astype(np.float32)).astype(mx.bfloat16)
    if np.isfortran(array):
        return tensor(array.T).T
    return mx.array(array, dtype=getattr(mx, array.dtype.name.replace("bool", "bool_")))


def to_numpy(x: Any) -> Any:
    return np.array(x.astype(mx.float32)).astype("bfloat16") if x.dtype == mx.bfloat16 else np.array(x)


def on_numpy(step: Any) -> Any:
    def run(*groups: Any) -> Any:
        with mx.stream(mx.cpu):  # A GPU has no float64.
            results = step(*[[tensor(array) for array in group] for group in groups])
            mx.eval(results)  # An error that arose while NumPy reads an array would abort the process.
            return [[to_numpy(x) for x in group] for group in results]

    return run


def separated(ys: Any) -> Any:
    """An array that is returned twice loses a cotangent, and an op with nothing to do returns its operand.

    So that this bug is not blamed on each such op, only outputs that are one Python object stay one array.
    """
    copies = {id(y): y * 1 for y in ys}
    return [copies[id(y)] for y in ys] if len(ys) > 1 else list(ys)


def value_and_vjp(f: Any, xs: Any, differentiable: bool = False) -> Any:
    """MLX wants the cotangents at once, so `f` is traced again. Nothing is computed twice, since it is lazy."""
    return f(*xs), lambda ws: mx.vjp(lambda *xs: separated(f(*xs)), list(xs), list(ws))[1]


def value_and_jvp(f: Any, xs: Any, tangents: Any) -> Any:
    return mx.jvp(lambda *xs: list(f(*xs)), list(xs), list(tangents))


def batched_vjp(f: Any, xs: Any, ws: Any) -> Any:
    return mx.vmap(lambda xs, ws: mx.vjp(lambda *xs: separated(f(*xs)), xs, ws))(xs, ws)


def compile_pass(pass_of: Any, f: Any, mode: str) -> Any:
    compiled = mx.compile(pass_of(f))

    def step(*groups: Any) -> Any:
        mx.enable_compile()
        try:
            return compiled(*groups)
        finally:
            if TUNED:
                mx.disable_compile()

    return step


def tune() -> None:
    """Most functions of `mlx.nn` compile themselves, which takes seconds. A search leaves that to the compiled mode."""
    global TUNED
    TUNED = True
    mx.disable_compile()


def get_weights(module: Any) -> dict[str, tuple[Any, bool]]:
    if not isinstance(module, nn.Module):
        return {}
    trained = dict(tree_flatten(module.trainable_parameters()))
    return {name: (x, name in trained) for name, x in tree_flatten(module.parameters())}


def set_weights(module: Any, tensors: dict[str, Any]) -> None:
    module.update(tree_unflatten(list(tensors.items())))
