"""The backward pass as training code has it, where tensors are known by their identity. Scripts quote this file.

A parameter cannot be replaced by a copy: a checkpoint reads it again during the backward pass, a closure holds it, and
a compiled function guards on it. So it takes the copy's values, and the copy notes which tensor it `stands_for`.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad


def assign(held: Any, x: Any) -> None:
    """Give a tensor that the function holds the values of `x`, and its tangent if it has one."""
    held.grad, held.data, x.stands_for = None, x.detach(), held
    held.requires_grad_(x.requires_grad)
    if forward_ad.unpack_dual(x).tangent is not None:
        with torch.no_grad():
            held.copy_(x)


def value_and_vjp(f: Any, xs: Any, retain: bool = False, differentiable: bool = False, accumulate: bool = False) -> Any:
    """With `accumulate` it calls `backward`, which is all that a reentrant checkpoint allows."""
    ys = f(*[x.requires_grad_() for x in xs])
    used = [k for k, y in enumerate(ys) if y.requires_grad]

    def pullback(ws: Any) -> Any:
        leaves, found = [getattr(x, "stands_for", x) for x in xs], [None] * len(xs)
        outputs, cotangents = [ys[k] for k in used], [ws[k].to(ys[k].device) for k in used]
        if used and accumulate:
            torch.autograd.backward(outputs, cotangents)
        elif used:
            keep = retain or differentiable
            found = list(torch.autograd.grad(outputs, leaves, cotangents, keep, differentiable, allow_unused=True))
        for k, leaf in enumerate(leaves):
            # A reversible layer runs a backward pass of its own, which leaves its share in `grad`.
            if leaf.is_leaf and leaf.grad is not None:
                found[k], leaf.grad = leaf.grad if found[k] is None else found[k] + leaf.grad, None
        return [torch.zeros_like(x) if g is None and differentiable else g for x, g in zip(xs, found, strict=True)]

    return ys, pullback


def sparse_tensor(layout: str, shape: Any, indices: Any, values: Any) -> Any:
    """Its indices are checked, since they may come from a file."""
    indices = [torch.tensor(index, device=values.device) for index in indices]
    options = {"size": shape, "device": values.device, "check_invariants": True}
    if layout == "sparse_coo":
        sparse = torch.sparse_coo_tensor(*indices, values, is_coalesced=True, **options)
    else:
        sparse = torch.sparse_compressed_tensor(*indices, values, layout=getattr(torch, layout), **options)
    pattern = sparse.detach()

    def gather(_: Any, cotangents: Any) -> Any:
        """The rule of torch's constructor cannot be differentiated again, so at second order this takes its place."""
        if not torch.is_grad_enabled() or cotangents[0] is None:
            return None
        places = torch.arange(pattern.numel(), device=pattern.device).reshape(shape).sparse_mask(pattern).values()
        return (cotangents[0].to_dense().flatten()[places],)

    if sparse.grad_fn is not None:
        sparse.grad_fn.register_hook(gather)
    return sparse
