"""The primitives of PyTorch."""

from __future__ import annotations

import contextlib
import gc
import os
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils import checkpoint as checkpointing

__all__ = ["F", "seeded", "torch"]

DEVICE = "cpu"


def tensor(array: Any, device: Any) -> Any:
    """A tensor with the strides of `array`. On the CPU the two share their memory."""
    if array.dtype.type.__name__ == "bfloat16":
        t = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    else:
        t = torch.from_numpy(array)
    if device == "cpu":
        return t
    if 0 in t.stride():
        return t.to(device)
    return torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=device).copy_(t)


def to_numpy(t: Any) -> Any:
    if t is None:
        return None
    t = t if t.layout == torch.strided else t.to_dense()
    if t._is_zerotensor():  # A rule's zeros may have no memory, which `numpy` would read all the same.
        t = t.clone()
    if t.dtype == torch.bfloat16:
        return t.float().numpy(force=True).astype("bfloat16")
    return t.numpy(force=True)


def on_numpy(step: Any) -> Any:
    def run(*groups: Any) -> Any:
        if DEVICE != "cpu":
            torch.backends.cudnn.allow_tf32 = False  # Or float32 convolutions would keep only ten bits.
        results = step(*[[tensor(array, DEVICE) for array in group] for group in groups])
        return [[to_numpy(t) for t in group] for group in results]

    return run


def value_and_vjp(f: Any, xs: Any, retain: bool = False, differentiable: bool = False) -> Any:
    ys = f(*[x.requires_grad_() for x in xs])
    used = [k for k, y in enumerate(ys) if y.requires_grad]

    def pullback(ws: Any) -> Any:
        outputs, cotangents = [ys[k] for k in used], [ws[k].to(ys[k].device) for k in used]
        options = {"retain_graph": retain or differentiable, "create_graph": differentiable, "allow_unused": True}
        found = torch.autograd.grad(outputs, xs, cotangents, **options) if used else [None] * len(xs)
        return [torch.zeros_like(x) if g is None and differentiable else g for x, g in zip(xs, found, strict=True)]

    return ys, pullback


def rules_used(f: Any, variables: Any, constants: Any) -> set[str]:
    xs, cs = ([tensor(array, DEVICE) for array in group] for group in (variables, constants))
    pending, nodes = {y.grad_fn for y in f(*[x.requires_grad_() for x in xs], *cs)}, set[Any]()
    while pending := pending - nodes - {None}:
        nodes |= pending
        pending = {before for node in pending for before, _ in node.next_functions}
    return {node.name() for node in nodes if node.next_functions}


def value_and_jvp(f: Any, xs: Any, tangents: Any) -> Any:
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(x, t.to(x.device)) for x, t in zip(xs, tangents, strict=True)]
        pairs = [forward_ad.unpack_dual(y) for y in f(*duals)]
        return [y for y, _ in pairs], [torch.zeros_like(y) if t is None else t.clone() for y, t in pairs]


def nested_jvp(f: Any, xs: Any, tangents: Any) -> Any:
    """Only `torch.func` can take forward mode twice. It reaches no tensor that the function holds."""
    return torch.func.jvp(lambda *xs: list(f(*xs)), tuple(xs), tuple(tangents))


def rematerialised(f: Any) -> Any:
    return lambda *xs: checkpointing.checkpoint(f, *xs, use_reentrant=False)


def seeded(key: int, draw: Any) -> Any:
    """A compiler has random numbers of its own, which take no key."""
    if torch.compiler.is_compiling():
        return draw()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(key)
        return draw()


def batched_vjp(f: Any, xs: Any, ws: Any) -> Any:
    def outputs(*inputs: Any) -> Any:
        try:
            return list(f(*inputs))
        except RuntimeError as error:
            # Most in-place ops refuse this by name; a few only fail to broadcast.
            if str(error).startswith("output with shape"):
                raise NotImplementedError("vmap cannot write a batch into an unbatched tensor") from error
            raise

    def member(xs: Any, ws: Any) -> Any:
        ys, pullback = torch.func.vjp(outputs, *xs)
        return ys, pullback(ws)

    return torch.vmap(member)(xs, ws)


def call_compiled(compiled: Any, *xs: Any) -> Any:
    """Call a compiled function. If it fails, undo what the compiler has left behind, and raise a copy of its error.

    A failed compiler leaves forward mode on, and its traceback holds guards that switch autograd off when collected.
    """
    with torch._C._PreserveDispatchKeyGuard():
        try:
            return compiled(*xs)
        except Exception as error:
            copy = type(type(error).__name__, (Exception,), {})(str(error))
        with contextlib.suppress(RuntimeError):
            torch._C._exit_dual_level(0)
        torch.compiler.reset()
        gc.collect()
    raise copy


def compile_pass(pass_of: Any, f: Any, mode: str) -> Any:
    if mode == "inductor":
        from torch._inductor import config

        config.compile_threads = 1
        # Without this variable, which a parent process may have set, the cache goes into the temporary folder.
        os.environ.pop("TORCHINDUCTOR_CACHE_DIR", None)
    # All programs share one code object, and so one limit on recompiles.
    torch.compiler.reset()
    traced = torch.compile(
        lambda *xs: (f(*xs), torch.compiler.is_compiling()), backend=mode, fullgraph=True, dynamic=False
    )

    def run_compiled(*xs: Any) -> Any:
        ys, was_compiled = call_compiled(traced, *xs)
        if not was_compiled:
            raise NotImplementedError("torch.compile ran the program eagerly")
        return ys

    return pass_of(run_compiled)
