"""torch: functions, custom `autograd.Function`s and Modules."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.autograd import forward_ad

from fuzzgrad.errors import Unsupported, UsageError
from fuzzgrad.functions.adapters.base import (
    Adapter,
    Arrays,
    Call,
    Lend,
    Program,
    Pulled,
    Setup,
    gradient_names,
    substitute,
)

_REFUSAL = re.compile(
    r"not implemented|not differentiable with respect|(does not|doesn't|do not) (currently )?support|not supported"
    r"|must implement the jvp|once_differentiable|cannot have requires_grad",
    re.IGNORECASE,
)


class Torch(Adapter):
    name = "torch"
    layouts = ("transposed", "strided")
    cotangent_layouts = ("transposed", "strided", "broadcast")
    contexts = ("fan-out", "twice", "interleaved")
    differentiates_numbers = False

    def owns(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def to_numpy(self, value: Any) -> np.ndarray:
        if not self.owns(value):
            return np.array(value)
        if torch.nn.parameter.is_lazy(value):
            raise UsageError("a lazy module has no parameters yet; call it once before it is checked")
        if value.layout != torch.strided or value.is_nested or value.is_quantized or value.is_meta:
            raise Unsupported("sparse, nested, quantized and meta tensors are unsupported")
        if value.dtype == torch.bfloat16:
            return value.detach().float().numpy(force=True).astype(ml_dtypes.bfloat16)
        try:
            return value.numpy(force=True).copy()
        except TypeError:
            raise Unsupported(f"{value.dtype} is unsupported") from None

    def from_numpy(self, array: np.ndarray, like: Any, layout: str) -> Any:
        if array.dtype == ml_dtypes.bfloat16:
            x = torch.from_numpy(array.astype(np.float32, order="C")).bfloat16()
        else:
            x = torch.from_numpy(np.array(array, order="C"))
        if self.owns(like) and not like.is_cpu:
            x = x.to(like.device)
        if layout == "contiguous" or not x.ndim:
            return x
        if layout == "transposed":
            order = tuple(reversed(range(x.ndim)))
            return x.permute(order).contiguous().permute(order)
        if layout == "strided":
            return x.new_zeros((*x.shape[:-1], 2 * x.shape[-1] + 1))[..., 1::2].copy_(x)
        if layout == "broadcast":
            # Stride 0, as `sum` hands back, but over a whole buffer: a kernel that ignores strides reads no further.
            return (x + 1).flatten().index_copy_(0, x.new_zeros(1).long(), x.flatten()[:1])[0].expand(x.shape)
        if self.owns(like) and like.shape == x.shape and not like.is_contiguous() and not _overlaps(like):
            return torch.empty_strided(x.shape, like.stride(), dtype=x.dtype, device=x.device).copy_(x)
        return x

    def layout_of(self, value: Any) -> str:
        return "given" if self.owns(value) and not value.is_contiguous() else "contiguous"

    def wants_gradient(self, value: Any) -> bool:
        return self.owns(value) and value.requires_grad

    def modules(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if isinstance(value, torch.nn.Module)}

    def state(self, module: Any) -> Iterator[tuple[str, Any]]:
        yield from module.named_parameters()
        yield from module.named_buffers()

    def is_parameter(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Parameter)

    def lender(self, modules: Sequence[Any], originals: Sequence[Any]) -> Lend:
        # What `torch.func.functional_call` does, without its search of the modules, which costs more than most calls.
        number = {id(value): k for k, value in enumerate(originals)}
        parts = {id(part): part for module in modules for part in module.modules()}.values()
        tables = [table for part in parts for table in (part._parameters, part._buffers)]
        homes = [(table, name, value) for table in tables for name, value in table.items() if id(value) in number]

        def lend(arrays: Sequence[Any], run: Callable[[], Any]) -> Any:
            try:
                for table, name, value in homes:
                    table[name] = arrays[number[id(value)]]
                return run()
            finally:
                for table, name, value in homes:
                    table[name] = value

        return lend

    def refuses(self, error: Exception) -> bool:
        return super().refuses(error) or (isinstance(error, RuntimeError) and bool(_REFUSAL.search(str(error))))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        with super().scope(), torch.random.fork_rng(devices), torch.inference_mode(False), torch.enable_grad():
            yield

    def reseed(self, seed: int) -> None:
        super().reseed(seed)
        # Not `torch.manual_seed`, which is slow and queues a reseeding of devices that are not yet in use.
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)

    def rewind(self, value: Any) -> Callable[[], None] | None:
        if isinstance(value, torch.Generator):
            state = value.get_state()
            return lambda: value.set_state(state)
        return super().rewind(value)

    def bind(self, call: Call, likes: Sequence[Any]) -> Program:
        return _Program(self, call, likes)


def _overlaps(x: Any) -> bool:
    reach = 1
    for stride, size in sorted((stride, size) for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _dense(x: Any) -> Any:
    return x.to_dense() if isinstance(x, torch.Tensor) and x.layout != torch.strided else x


def _attached(y: Any) -> bool:
    return isinstance(y, torch.Tensor) and y.requires_grad


class _Entry(torch.autograd.Function):
    """The identity. A function may work in place on its result, as on any activation, but not on a leaf or a view."""

    @staticmethod
    def forward(ctx: Any, leaf: Any, values: list[Any]) -> Any:
        return values[0]

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return grad, None


class _Program(Program):
    # Set once the function has turned out to work in place.
    in_place = False

    def _run(self, arrays: Arrays, setup: Setup) -> tuple[list[Any], list[Any], dict[str, Any]]:
        """Values are taken with gradients on as well: torch picks other kernels when they are off."""
        inputs = self.inputs(arrays, setup)
        leaves = []
        for i in setup.live:
            leaves.append(inputs[i].detach().requires_grad_())
            inputs[i] = _Entry.apply(leaves[-1], [inputs[i].detach()]) if self.in_place else leaves[-1]
        try:
            return leaves, inputs, {name: _dense(y) for name, y in self.call(inputs).items()}
        except RuntimeError as error:
            if self.in_place or not re.search("leaf Variable|a leaf Tensor", str(error)):
                raise
        self.in_place = True
        return self._run(arrays, setup)

    def values(self, arrays: Arrays, setup: Setup) -> dict[str, np.ndarray]:
        return {name: self.adapter.to_numpy(y) for name, y in self._run(arrays, setup)[2].items()}

    def pull(self, arrays: Arrays, cotangents: Sequence[np.ndarray | None], setup: Setup) -> Pulled:
        leaves, inputs, outputs = self._run(arrays, setup)
        # An in-place op that autograd knows of gives its operand a new history, and is in order.
        silent = [i for i in setup.live if inputs[i].is_leaf or inputs[i].grad_fn.name() == "_EntryBackward"]
        names = [setup.names[i] for i in silent]
        self.require_unchanged([inputs[i] for i in silent], [arrays[i] for i in silent], names, "the forward pass")
        if setup.context == "interleaved":
            with contextlib.suppress(Exception):
                self._run([np.flip(x) if i in setup.live else x for i, x in enumerate(arrays)], setup)
        before = [self.adapter.to_numpy(x) for x in inputs]
        detached = [name for name, y in outputs.items() if not _attached(y)]
        used = {
            name: (y, c)
            for (name, y), c in zip(outputs.items(), cotangents, strict=True)
            if c is not None and _attached(y)
        }
        if not used:
            return Pulled([None] * len(leaves), detached=detached)
        if setup.context == "twice" and not self.in_place:
            # Fresh copies of all but the leaves, as the first call may have updated running statistics.
            fresh = substitute(self.inputs(arrays, setup), setup.live, leaves)
            second = self.call(fresh)
            # 2y - y is y without rounding, and gives the two backward passes different cotangents.
            used = {name: (2 * y - _dense(second[name]), c) for name, (y, c) in used.items()}
        grads = self._backward(leaves, used, setup)
        self.require_unchanged(inputs, before, setup.names, "the backward pass")
        try:
            again = self._backward(leaves, used, setup) if setup.repeat else None
        except Exception:  # A backward pass may free or reuse what the forward pass saved, and say so.
            again = None
        return Pulled(grads, again, detached)

    def _backward(self, leaves: list[Any], used: dict[str, Any], setup: Setup) -> list[np.ndarray | None]:
        ys, arrays = [y for y, _ in used.values()], [c for _, c in used.values()]
        seeds = [self.adapter.from_numpy(c, y, setup.cotangent_layout) for y, c in used.values()]
        names = [f"the cotangent of {name}" for name in used]
        if setup.context == "fan-out":
            # Addition hands one buffer to both of its branches, which is where a residual network shares it.
            branches = [torch.zeros_like(y, requires_grad=True) for y in ys]
            totals = [y + branch for y, branch in zip(ys, branches, strict=True)]
            found = torch.autograd.grad(totals, leaves + branches, seeds, retain_graph=True, allow_unused=True)
            self.require_unchanged(found[len(leaves) :], arrays, names, "the backward pass")
        else:
            found = torch.autograd.grad(ys, leaves, seeds, retain_graph=True, allow_unused=True)
        self.require_unchanged(seeds, arrays, names, "the backward pass")
        return [None if g is None else self.adapter.to_numpy(_dense(g)) for g in found[: len(leaves)]]

    def push(self, arrays: Arrays, index: int, tangent: np.ndarray, setup: Setup) -> list[np.ndarray]:
        with forward_ad.dual_level():
            inputs = self.inputs(arrays, setup)
            inputs[index] = forward_ad.make_dual(
                inputs[index], self.adapter.from_numpy(tangent, inputs[index], "contiguous")
            )
            pairs = [forward_ad.unpack_dual(torch.as_tensor(y)) for y in self.call(inputs).values()]
            return [self.adapter.to_numpy(torch.zeros_like(y) if t is None else t.clone()) for y, t in pairs]

    def derivative(self, setup: Setup, outputs: int) -> Program:
        def backward(values: list[Any]) -> dict[str, Any]:
            values = [x if x.requires_grad or i not in setup.live else x.requires_grad_() for i, x in enumerate(values)]
            leaves = [values[i] for i in setup.live]
            results = self.call([x.clone() if self.in_place else x for x in values[:-outputs]]).values()
            used = [
                (_dense(y), c.requires_grad_()) for y, c in zip(results, values[-outputs:], strict=True) if _attached(y)
            ]
            grads = torch.autograd.grad(
                [y for y, _ in used], leaves, [c for _, c in used], create_graph=True, allow_unused=True
            )
            _require_twice_differentiable([g for g in grads if g is not None])
            dense = [torch.zeros_like(x) if g is None else _dense(g) for x, g in zip(leaves, grads, strict=True)]
            return dict(zip(gradient_names(setup), dense, strict=True))

        device = next((like for like in self.likes if self.adapter.owns(like)), None)
        return _Program(self.adapter, backward, [*self.likes, *[device] * outputs])


def _require_twice_differentiable(grads: list[Any]) -> None:
    """torch says nothing about these when it is asked for the gradient of chosen inputs; it returns a wrong one."""
    if not any(g.requires_grad for g in grads):
        raise Unsupported("the backward pass is not recorded by autograd")
    stack, seen = [g.grad_fn for g in grads], set()
    while stack:
        if (node := stack.pop()) is None or node in seen:
            continue
        if node.name() == "torch::autograd::Error":
            raise Unsupported("the backward pass is once_differentiable")
        seen.add(node)
        stack += [child for child, _ in node.next_functions]
