"""Watch a call of a user's function: which Modules and tensors it reaches, and which steps it takes."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import CheckpointFunction

from fuzzgrad.backends.hooks import Reached, Step


def graph(outputs: Iterable[Any]) -> list[Any]:
    """The backward nodes behind the tensors. That of a leaf has the leaf as its `variable`."""
    stack: list[Any] = [torch.autograd.graph.get_gradient_edge(y).node for y in outputs if y.requires_grad]
    seen: dict[Any, None] = {}
    while stack:
        if (node := stack.pop()) is not None and node not in seen:
            seen[node] = None
            stack += [child for child, _ in node.next_functions]
    return list(seen)


@contextlib.contextmanager
def _uncompiled() -> Iterator[None]:
    """A compiler would trace our hooks too, and hide the steps."""
    compiles = "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance")
    with torch.compiler.set_stance("force_eager") if compiles else contextlib.nullcontext():
        yield


def _custom_functions(around: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    """Inside, a custom Function is run by `around(its class, its own apply, args, kwargs)`."""
    # `Op.apply` may have been looked up long ago, but it hands over to this class's.
    base = torch.autograd.Function.__mro__[1]

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        return around(cls, super(base, cls).apply, args, kwargs)

    return mock.patch.object(base, "apply", classmethod(apply))


def _tracked(tree: Any) -> dict[int, Any]:
    return {id(x): x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad}


class _Reads(TorchFunctionMode):
    """Keeps each tensor with a gradient that is used, by its id."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[int, Any] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.tensors |= _tracked((args, kwargs))
        return func(*args, **(kwargs or {}))


def _watched(run: Callable[[], list[Any]]) -> tuple[list[Any], list[Any], dict[int, Any]]:
    """The Modules that run, the graph, and the tensors that the graph's custom Functions use but are not given.

    A reentrant checkpoint is such a Function. Its backward pass gives them gradients, although no edge leads to them.
    """
    modules: dict[Any, None] = {}
    hidden: dict[Any, dict[int, Any]] = {}

    def around(_: Any, apply: Any, args: Any, kwargs: Any) -> Any:
        with _Reads() as reads:
            result = apply(*args, **kwargs)
        given = _tracked((args, kwargs))
        for y in _tracked(result).values():
            hidden[y.grad_fn] = {key: x for key, x in reads.tensors.items() if key not in given}
        return result

    def enter(module: Any, _: Any) -> None:
        # Until a Module is known, nothing else protects its running statistics.
        for part in module.modules() if module not in modules else ():
            copies = {name: x if x is None or x.requires_grad else x.clone() for name, x in part._buffers.items()}
            undo.callback(part._buffers.update, dict(part._buffers))
            part._buffers.update(copies)
        modules[module] = None

    with (
        contextlib.ExitStack() as undo,
        _uncompiled(),
        _custom_functions(around),
        register_module_forward_pre_hook(enter),
    ):
        nodes = graph(run())
    return list(modules), nodes, {key: x for node in nodes for key, x in hidden.get(node, {}).items()}


def reached(run: Callable[[], list[Any]]) -> Reached:
    """`run` returns the outputs of a call. It is called twice, since a function does not hold what it makes anew."""
    (modules, nodes, hidden), (modules_again, nodes_again, hidden_again) = _watched(run), _watched(run)
    reused = [module for module in modules if module in modules_again]
    behind_functions = graph(x for key, x in hidden.items() if key in hidden_again)
    common = dict.fromkeys([*filter(set(nodes_again).__contains__, nodes), *behind_functions])
    inner = {part for module in reused for part in module.modules() if part is not module}
    return Reached(
        modules=[module for module in reused if module not in inner],
        tensors=[node.variable for node in common if hasattr(node, "variable")],
        stale=[
            child.variable
            for node in common
            for child, _ in node.next_functions
            if child is not None and hasattr(child, "variable")
        ],
    )


class _CallLog(TorchFunctionMode):
    """Keeps each outermost call that takes a tensor with a gradient."""

    def __init__(self, paths: Mapping[int, str]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._paths, self._inside, self._busy = paths, [""], False

    def enter(self, module: Any, _: Any) -> None:
        self._inside.append(self._paths.get(id(module), self._inside[-1]))

    def leave(self, *_: Any) -> None:
        self._inside.pop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if sys._getframe(1).f_globals.get("__name__", "").startswith("fuzzgrad."):
            return func(*args, **(kwargs or {}))
        return self.record(func, func, args, kwargs or {})

    def record(self, func: Any, run: Any, args: Any, kwargs: Any, custom: bool = False) -> Any:
        if self._busy:
            return run(*args, **kwargs)
        self._busy = True
        try:
            tracked = _tracked((args, kwargs))
            # Copies from before the call, which may work in place.
            given: tuple[Any, Any] = tree_map_only(torch.Tensor, _copy, (args, kwargs)) if tracked else ((), {})
            result = run(*args, **kwargs)
            outputs = [y for y in tree_leaves(result) if isinstance(y, torch.Tensor) and y.is_floating_point()]
            name = getattr(func, "__name__", "")
            if tracked and outputs:
                rule = next((y.grad_fn.name() for y in outputs if y.grad_fn), None)
                # The last node of a function that is made of several says nothing of its rule.
                rule = name if rule and rule.startswith(("View", "UnsafeView", "Transpose")) and not custom else rule
                step = Step(func, *given, self._inside[-1], name, rule, custom or "Generated" in str(rule), {})
                self.steps.append(step)
                for k, y in enumerate(outputs):
                    if y.grad_fn:
                        y.register_hook(functools.partial(_keep, step.cotangents, k))
            return result
        finally:
            self._busy = False


def _copy(x: Any) -> Any:
    return x.detach().clone().requires_grad_(x.requires_grad)


def _keep(cotangents: Any, k: int, w: Any) -> None:
    cotangents[k] = w if w is None else w.detach().clone()


@contextlib.contextmanager
def recording(paths: Mapping[int, str]) -> Iterator[list[Step]]:
    """The steps that are taken inside. `paths` names the Modules by their ids."""
    recorder = _CallLog(paths)

    def around(cls: Any, apply: Any, args: Any, kwargs: Any) -> Any:
        if cls is CheckpointFunction:  # Its steps are those of the function inside.
            return args[0](*args[2:])
        return recorder.record(cls.apply, apply, args, kwargs, custom=True)

    with (
        _uncompiled(),
        _custom_functions(around),
        register_module_forward_pre_hook(recorder.enter),
        register_module_forward_hook(recorder.leave, always_call=True),
        recorder,
    ):
        yield recorder.steps
