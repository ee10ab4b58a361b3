"""torch: functions, custom `autograd.Function`s and Modules."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.hooks import Call, Hooks, Pattern, Reached, Step, require_built
from fuzzgrad.backends.torch import driver, tracing, training
from fuzzgrad.errors import Unsupported, UsageError

# Past its own limit of 8, a compiled function would run eagerly, and pass for the one that was to be checked.
_RECOMPILES = 256
_BY_ROWS, _BY_COLUMNS = ["crow_indices", "col_indices"], ["ccol_indices", "row_indices"]


class TorchHooks(Hooks):
    layouts = ("transposed", "strided")
    cotangent_layouts = ("transposed", "strided", "broadcast")
    contexts = ("fan-out", "twice", "interleaved")
    differentiates_numbers = False
    reverse_modes = ("repeated", "eager", "accumulated")
    has_identity = True
    second_order_refusals = (
        r"Can't call numpy\(\)|use_reentrant|out=\.\.\. arguments|leaf Variable|a leaf Tensor|functorch transforms"
        r"|Cannot access (data pointer|storage)|doesn't have storage|donated buffers|Nested forward mode"
    )

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._written: set[int] = set()
        self._held: dict[int, Any] = {}
        # The table and the name under which a Module keeps each buffer, by its place in a call.
        self._buffers: list[tuple[dict[str, Any], str, int]] = []
        self._undo = contextlib.ExitStack()
        self._outputs: dict[str, Any] = {}

    def driver(self, originals: Sequence[Sequence[Any]], nested: bool = False) -> Any:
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

        own = {"on_numpy": on_numpy, "value_and_vjp": training.value_and_vjp}
        return SimpleNamespace(**vars(driver) | own | ({"value_and_jvp": driver.nested_jvp} if nested else {}))

    def owns(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def to_numpy(self, value: Any) -> np.ndarray:
        if not self.owns(value):
            return np.array(value)
        if torch.nn.parameter.is_lazy(value):
            raise UsageError("a lazy module has no parameters yet; call it once before it is checked")
        if value.is_mkldnn or value.is_nested or value.is_quantized or value.is_meta:
            raise Unsupported("nested, quantized, MKL-DNN and meta tensors are unsupported")
        if self.is_sparse(value):
            value = _coalesced(value).values()
        try:
            return driver.to_numpy(value).copy()
        except TypeError:
            raise Unsupported(f"{value.dtype} is unsupported") from None

    def is_sparse(self, value: Any) -> bool:
        return self.owns(value) and "sparse" in str(value.layout)

    def pattern(self, sparse: Any) -> Pattern:
        layout = str(sparse.layout).removeprefix("torch.")
        names = ["indices"] if sparse.is_sparse else _BY_ROWS if layout.endswith("r") else _BY_COLUMNS
        indices = [getattr(_coalesced(sparse), name)().numpy(force=True) for name in names]
        return Pattern(layout, tuple(sparse.shape), tuple(indices))

    def with_values(self, pattern: Pattern, values: Any) -> Any:
        return training.sparse_tensor(*pattern, values)

    def from_numpy(self, array: np.ndarray, pattern: Pattern | None) -> Any:
        values = driver.tensor(array, "cpu")
        return self.with_values(pattern, values) if pattern else values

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
        self.assign(tensors)
        try:
            outputs = call([x.clone() if i in self._written else x for i, x in enumerate(tensors)])
        except RuntimeError as error:
            if not re.search("leaf Variable|a leaf Tensor", str(error)):
                raise
            clones = [x.clone() for x in tensors]
            outputs = call(clones)
            self._written |= {i for i in live if clones[i]._version}
        self._outputs = {name: self._dense(y) for name, y in outputs.items()}
        return self._outputs

    def works_in_place(self) -> bool:
        return bool(self._written)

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
        if any(re.search(r"autograd::Error$", node.name()) for node in tracing.graph(gradients)):
            raise Unsupported("the backward pass is once_differentiable")

    def layout_of(self, value: Any) -> str:
        return "given" if self.owns(value) and not (self.is_sparse(value) or value.is_contiguous()) else "contiguous"

    def strides_of(self, cotangent: Any) -> str:
        if cotangent.is_contiguous():
            return "contiguous"
        return "strided" if min(cotangent.stride()) > 1 else "transposed" if any(cotangent.stride()) else "broadcast"

    def wants_gradient(self, value: Any) -> bool:
        return self.owns(value) and value.requires_grad

    def modules(self, values: dict[str, Any]) -> dict[str, Any]:
        require_built(values.values())
        return {name: value for name, value in values.items() if isinstance(value, torch.nn.Module)}

    def paths(self, modules: Mapping[str, Any]) -> dict[int, str]:
        named = [pair for prefix, module in modules.items() for pair in module.named_modules(prefix=prefix)]
        return {id(part): path for path, part in reversed(named)}

    def state(self, module: Any) -> Iterator[tuple[str, Any]]:
        yield from module.named_parameters()
        yield from module.named_buffers()

    def is_parameter(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Parameter)

    def reached(self, run: Callable[[], Any]) -> Reached:
        def outputs() -> list[Any]:
            run()
            return list(self._outputs.values())

        return tracing.reached(outputs)

    def hold(self, modules: Sequence[Any], held: Mapping[int, Any]) -> None:
        """A buffer is replaced, since a Module may replace it too. Anything else keeps its identity."""
        places = {id(value): i for i, value in held.items()}
        for part in {part: None for module in modules for part in module.modules()}:
            self._undo.callback(part._buffers.update, dict(part._buffers))
            replaced = [name for name, x in part._buffers.items() if id(x) in places and not x.requires_grad]
            self._buffers += [(part._buffers, name, places[id(part._buffers[name])]) for name in replaced]
        buffers = {i for _, _, i in self._buffers}
        for i, x in held.items():
            if i not in buffers:
                self._held[i] = x
                self._undo.callback(_restore, x, x.data, x.grad, x.requires_grad)
                # Hooks that mask, log or apply a gradient are no part of the function.
                for hooks in filter(None, (x._backward_hooks, getattr(x, "_post_accumulate_grad_hooks", None))):
                    self._undo.callback(hooks.update, dict(hooks))
                    hooks.clear()

    def assign(self, tensors: list[Any]) -> None:
        for table, name, i in self._buffers:
            table[name] = tensors[i]
        for i, held in self._held.items():
            training.assign(held, tensors[i])

    def steps(self, forward: Callable[[], Any], backward: Callable[[], Any], paths: Mapping[int, str]) -> list[Step]:
        # The steps up to an exception are still of use.
        with tracing.recording(paths) as steps, contextlib.suppress(Exception):
            backward()
        return steps

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        with self._undo as undo:
            for context in (super().scope(), torch.random.fork_rng(devices), torch.inference_mode(False)):
                undo.enter_context(context)
            if config := getattr(sys.modules.get("torch._dynamo"), "config", None):
                undo.enter_context(config.patch(cache_size_limit=max(config.cache_size_limit, _RECOMPILES)))
            with torch.enable_grad():
                yield

    def warm_up(self) -> None:
        importlib.import_module("torch.fx.experimental.symbolic_shapes")

    def settings(self) -> dict[str, Any]:
        return {"dtype": torch.get_default_dtype(), "matmul": torch.get_float32_matmul_precision()}

    def adopt(self, settings: dict[str, Any]) -> None:
        torch.set_default_dtype(settings["dtype"])
        torch.set_float32_matmul_precision(settings["matmul"])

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


def _coalesced(sparse: Any) -> Any:
    return sparse.detach().coalesce() if sparse.is_sparse else sparse.detach()


def _restore(x: Any, data: Any, grad: Any, requires_grad: bool) -> None:
    x.grad, x.data = None, data
    x.requires_grad_(requires_grad).grad = grad


def _overlaps(x: Any) -> bool:
    reach = 1
    for stride, size in sorted((stride, size) for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


HOOKS = TorchHooks
