"""torch: functions, custom `autograd.Function`s and Modules."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.hooks import Call, Hooks, Swap
from fuzzgrad.backends.torch import driver
from fuzzgrad.errors import Unsupported, UsageError


class TorchHooks(Hooks):
    layouts = ("transposed", "strided")
    cotangent_layouts = ("transposed", "strided", "broadcast")
    contexts = ("fan-out", "twice", "interleaved")
    differentiates_numbers = False
    retains_graph = True

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._written: set[int] = set()

    def driver(self, originals: Sequence[Sequence[Any]]) -> Any:
        """Each tensor goes to the device of the one that it stands for."""
        devices = [[str(x.device) if self.owns(x) else "cpu" for x in group] for group in originals]

        def on_numpy(step: Any) -> Any:
            def run(*groups: Any) -> Any:
                places = [*devices, *(["cpu"] * len(group) for group in groups[2:])]
                tensors = [list(map(driver.tensor, *pair)) for pair in zip(groups, places, strict=True)]
                results = [[driver.to_numpy(t) for t in group] for group in step(*tensors)]
                for array, t in zip(itertools.chain(*groups), itertools.chain(*tensors), strict=True):
                    if not t.is_cpu:  # So that a write to it shows, as it does in shared memory.
                        array[...] = driver.to_numpy(t)
                return results

            return run

        return SimpleNamespace(**vars(driver) | {"on_numpy": on_numpy})

    def owns(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def to_numpy(self, value: Any) -> np.ndarray:
        if not self.owns(value):
            return np.array(value)
        if torch.nn.parameter.is_lazy(value):
            raise UsageError("a lazy module has no parameters yet; call it once before it is checked")
        if value.layout != torch.strided or value.is_nested or value.is_quantized or value.is_meta:
            raise Unsupported("sparse, nested, quantized and meta tensors are unsupported")
        try:
            return driver.to_numpy(value).copy()
        except TypeError:
            raise Unsupported(f"{value.dtype} is unsupported") from None

    def lay_out(self, array: np.ndarray, layout: str, original: Any) -> np.ndarray:
        if layout != "given" or not self.owns(original) or original.shape != array.shape or _overlaps(original):
            return super().lay_out(array, layout, original)
        length = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, original.stride(), strict=True))
        view = as_strided(np.zeros(length, array.dtype), array.shape, [n * array.itemsize for n in original.stride()])
        view[...] = array
        return view

    def call(self, call: Call, tensors: list[Any], live: Sequence[int]) -> dict[str, Any]:
        """A function may work in place on an argument, as on any activation, but torch forbids that on a leaf."""
        # Plain values are taken with gradients on as well: torch picks other kernels when they are off.
        tensors = [x.requires_grad_() if i in live else x for i, x in enumerate(tensors)]
        try:
            outputs = call([x.clone() if i in self._written else x for i, x in enumerate(tensors)])
        except RuntimeError as error:
            if not re.search("leaf Variable|a leaf Tensor", str(error)):
                raise
            clones = [x.clone() for x in tensors]
            outputs = call(clones)
            self._written |= {i for i in live if clones[i]._version}
        return {name: self._dense(y) for name, y in outputs.items()}

    def _dense(self, y: Any) -> Any:
        if not self.owns(y):
            return torch.from_numpy(np.array(y))
        if y.is_nested or y.is_meta or y.itemsize == 1:
            raise Unsupported("nested, meta and 8-bit results are unsupported")
        return y if y.layout == torch.strided else y.to_dense()

    def track(self, tensors: list[Any]) -> list[Any]:
        return [x.requires_grad_() for x in tensors]

    def is_detached(self, output: Any) -> bool:
        return not output.requires_grad

    def require_differentiable(self, gradients: Sequence[Any]) -> None:
        if not any(g.requires_grad for g in gradients):
            raise Unsupported("the backward pass is not recorded by autograd")
        stack, seen = [g.grad_fn for g in gradients], set()
        while stack:
            if (node := stack.pop()) is None or node in seen:
                continue
            if node.name().endswith("torch::autograd::Error"):
                raise Unsupported("the backward pass is once_differentiable")
            seen.add(node)
            stack += [child for child, _ in node.next_functions]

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

    def swapper(self, modules: Sequence[Any], originals: Sequence[Any]) -> Swap:
        # What `torch.func.functional_call` does, without its search of the modules, which costs more than most calls.
        number = {id(value): k for k, value in enumerate(originals)}
        parts = {id(part): part for module in modules for part in module.modules()}.values()
        tables = [table for part in parts for table in (part._parameters, part._buffers)]
        homes = [(table, name, value) for table in tables for name, value in table.items() if id(value) in number]

        def swap(arrays: Sequence[Any], run: Callable[[], Any]) -> Any:
            try:
                for table, name, value in homes:
                    table[name] = arrays[number[id(value)]]
                return run()
            finally:
                for table, name, value in homes:
                    table[name] = value

        return swap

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


def _overlaps(x: Any) -> bool:
    reach = 1
    for stride, size in sorted((stride, size) for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


HOOKS = TorchHooks
