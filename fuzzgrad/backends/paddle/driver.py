"""The primitives of PaddlePaddle."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

F = paddle.nn.functional
PARTIAL_COMPILER = True


def tensor(array: Any) -> Any:
    """It keeps Fortran order, as a transposed view."""
    if np.isfortran(array):
        return tensor(array.T).transpose(list(range(array.ndim))[::-1])
    return paddle.to_tensor(array.copy())


def on_numpy(step: Any) -> Any:
    def run(*groups: Any) -> Any:
        # An exception in a backward pass can leave gradients switched off.
        with paddle.set_grad_enabled(True):
            results = step(*[[tensor(array) for array in group] for group in groups])
        return [[None if x is None else x.numpy() for x in group] for group in results]

    return run


def value_and_vjp(f: Any, xs: Any, differentiable: bool = False) -> Any:
    for x in xs:
        x.stop_gradient = False
    ys = f(*xs)

    def pullback(ws: Any) -> Any:
        # `paddle.grad` takes no output twice.
        pairs = [(y * 1, w) for y, w in zip(ys, ws, strict=True) if not y.stop_gradient]
        outputs, cotangents = [y for y, _ in pairs], [w for _, w in pairs]
        options = {"create_graph": differentiable, "allow_unused": True}
        found = paddle.grad(outputs, list(xs), cotangents, **options) if pairs else [None] * len(xs)
        return [paddle.zeros_like(x) if g is None and differentiable else g for x, g in zip(xs, found, strict=True)]

    return ys, pullback


def compile_pass(pass_of: Any, f: Any, mode: str) -> Any:
    """The forward pass becomes a static program, from which Paddle derives the backward one. No source is rewritten."""

    @paddle.jit.not_to_static
    def traced(xs: Any) -> Any:
        if paddle.in_dynamic_mode():
            raise NotImplementedError("to_static ran the program eagerly")
        return list(f(*xs))

    static = paddle.jit.to_static(traced, full_graph=True, backend=None)
    return pass_of(lambda *xs: static(list(xs)))


def tune() -> None:
    """Paddle's own report of a crash ends in a line that says nothing."""
    paddle.disable_signal_handler()


def get_weights(module: Any) -> dict[str, tuple[Any, bool]]:
    if not isinstance(module, paddle.nn.Layer):
        return {}
    return {name: (x, not x.stop_gradient) for name, x in [*module.named_parameters(), *module.named_buffers()]}


def set_weights(module: Any, tensors: dict[str, Any]) -> None:
    """A layer's attribute takes only a `Parameter`, which would cut the tensor off from its graph."""
    old = get_weights(module)
    new = {id(old[name][0]): x for name, x in tensors.items()}
    for layer in module.sublayers(include_self=True):
        for table in (layer._parameters, layer._buffers):
            table.update({name: new[id(x)] for name, x in table.items() if id(x) in new})
