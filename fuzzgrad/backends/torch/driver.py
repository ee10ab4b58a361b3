"""Runs a program on PyTorch."""

from __future__ import annotations

import os
from typing import Any

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

__all__ = ["F", "aot_eager", "eager", "forward", "inductor", "jvp", "second_order", "torch", "vmap"]

DEVICE = "cpu"
torch.set_num_threads(1)
# On a GPU, float32 convolutions would otherwise keep only ten bits.
torch.backends.cudnn.allow_tf32 = False


def tensor(array: Any) -> Any:
    """A tensor with the strides of `array`. On the CPU the two share their memory."""
    if array.dtype == ml_dtypes.bfloat16:
        t = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    else:
        t = torch.from_numpy(array)
    return t if DEVICE == "cpu" else torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=DEVICE).copy_(t)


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


def jvp(f: Any) -> Any:
    """Forward mode, one input element at a time."""

    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        inputs = [tensor(x) for x in (*variables, *constants)]
        gradients = [np.zeros(x.shape) for x in variables]
        for k, x in enumerate(variables):
            for index in np.ndindex(x.shape):
                tangent = torch.zeros_like(inputs[k])
                tangent[index] = 1
                with forward_ad.dual_level():
                    duals = f(*inputs[:k], forward_ad.make_dual(inputs[k], tangent), *inputs[k + 1 :])
                    pairs = [forward_ad.unpack_dual(y) for y in duals]
                for w, (_, t) in zip(cotangents, pairs, strict=True):
                    if t is not None:
                        gradients[k][index] += np.sum(w.astype(float) * to_numpy(t.double()))
        return [to_numpy(y) for y, _ in pairs], gradients

    return run


def second_order(f: Any) -> Any:
    def run(variables: Any, constants: Any, cotangents: Any, directions: Any) -> Any:
        xs = [tensor(x).requires_grad_() for x in variables]
        gradients = pull_back(f(*xs, *map(tensor, constants)), xs, [tensor(w) for w in cotangents], create_graph=True)
        products = pull_back(gradients, xs, [tensor(v).to(x.dtype) for v, x in zip(directions, xs, strict=True)])
        return [to_numpy(g) for g in gradients], [to_numpy(h) for h in products]

    return run


def vmap(f: Any) -> Any:
    """The second of a batch of two. The first lies close by, since some ops raise outside their domain."""

    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        fixed = [tensor(c) for c in constants]

        def outputs(*inputs: Any) -> Any:
            try:
                return list(f(*inputs, *fixed))
            except RuntimeError as error:
                # Most in-place ops refuse this by name; a few only fail to broadcast.
                if str(error).startswith("output with shape"):
                    raise NotImplementedError("vmap cannot write a batch into an unbatched tensor") from error
                raise

        def member(xs: Any, ws: Any) -> Any:
            ys, pull = torch.func.vjp(outputs, *xs)
            return ys, pull(ws)

        ys, gradients = torch.vmap(member)(
            [torch.stack([x * 0.999, x]) for x in map(tensor, variables)],
            [torch.stack([0.25 - w, w]) for w in map(tensor, cotangents)],
        )
        return [to_numpy(y[1]) for y in ys], [to_numpy(g[1]) for g in gradients]

    return run


def compiled(f: Any, backend: str) -> Any:
    # All programs share one code object, and so one limit on recompiles.
    torch.compiler.reset()
    traced = torch.compile(
        lambda *xs: (f(*xs), torch.compiler.is_compiling()), backend=backend, fullgraph=True, dynamic=False
    )

    def proven(*xs: Any) -> Any:
        ys, was_compiled = traced(*xs)
        if not was_compiled:
            raise NotImplementedError("torch.compile ran the program eagerly")
        return ys

    return eager(proven)


def aot_eager(f: Any) -> Any:
    return compiled(f, "aot_eager")


def inductor(f: Any) -> Any:
    from torch._inductor import config

    config.compile_threads = 1
    # Without this variable, which a parent process may have set, the cache goes into the temporary folder.
    os.environ.pop("TORCHINDUCTOR_CACHE_DIR", None)
    return compiled(f, "inductor")
