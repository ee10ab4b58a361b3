"""torch's own OpInfo and ModuleInfo databases as a source of examples."""

from __future__ import annotations

import copy
import importlib
import itertools
import random
from collections.abc import Iterator
from functools import cache
from typing import Any

from fuzzgrad.errors import UsageError
from fuzzgrad.functions.arguments import Request
from fuzzgrad.functions.checker import FORWARD, FORWARD_OVER_REVERSE, REVERSE, SECOND

# So many of a function's samples are made, and one is passed over if it has more elements than this.
_SAMPLES, _LARGEST = 60, 2000
MODULES = ("torch.testing._internal.common_methods_invocations", "torch.testing._internal.common_modules")


@cache
def _database() -> dict[str, Any]:
    try:
        of_ops, of_modules = map(importlib.import_module, MODULES)
    except ImportError as error:
        raise UsageError(f"torch's databases cannot be imported ({error}); run: pip install expecttest") from None
    variants = [(op, f"[{op.variant_test_name}]" if op.variant_test_name else "") for op in of_ops.op_db]
    ops = {f"torch.{op.name.removeprefix('torch.')}{variant}": op for op, variant in variants}
    return ops | {f"torch.{info.name}": info for info in of_modules.module_db}


def listing() -> dict[str, str]:
    """Each function, with the reason why it is not searched, or an empty one."""
    import torch

    def obstacle(info: Any) -> str:
        if hasattr(info, "module_cls"):
            return "a lazy Module has no parameters yet" * info.is_lazy
        if not info.supports_autograd:
            return "torch declares no gradient"
        return "" if {torch.float64, torch.float32} & info.supported_backward_dtypes("cpu") else "no gradient on a CPU"

    return {name: obstacle(info) for name, info in _database().items()}


def example(name: str, turn: int) -> tuple[Request, list[str]]:
    """One of the function's samples, and the modes that it declares. Each `turn` gives another."""
    import torch

    info = _database()[name]
    torch.manual_seed(turn)
    if hasattr(info, "module_cls"):
        requests, modes = _of_module(name, info, training=turn % 2 == 0), [REVERSE, *[SECOND] * info.supports_gradgrad]
    else:
        declared = {
            REVERSE: True,
            FORWARD: info.supports_forward_ad,
            SECOND: info.supports_gradgrad,
            FORWARD_OVER_REVERSE: info.supports_fwgrad_bwgrad,
        }
        requests, modes = _of_op(name, info), [mode for mode, has in declared.items() if has]
    sized = [
        (size, request) for request in itertools.islice(requests, _SAMPLES) if (size := _size(request)) <= _LARGEST
    ]
    # A sample of one element or none leaves no axis to vary.
    usable = [request for size, request in sized if size > 1] or [request for _, request in sized]
    if not usable:
        raise UsageError("torch has no small sample of it")
    return random.Random(turn).choice(usable), modes


def _size(request: Request) -> int:
    import torch

    leaves = torch.utils._pytree.tree_leaves([request.args, dict(request.kwargs)])
    return max((x.numel() for x in leaves if isinstance(x, torch.Tensor) and x.requires_grad), default=0)


def _of_op(name: str, info: Any) -> Iterator[Request]:
    import torch

    dtype = torch.float64 if torch.float64 in info.supported_backward_dtypes("cpu") else torch.float32
    for sample in info.sample_inputs("cpu", dtype, requires_grad=True):
        args = (sample.input, *sample.args)
        yield Request(_as_tested(info, sample), args, sample.kwargs, backend="torch", identity=name)


def _as_tested(info: Any, sample: Any) -> Any:
    """torch's tests wrap some ops, to keep an input symmetric or to drop what is not unique of an output."""
    op, process = info.get_op(), sample.output_process_fn_grad
    # The defaults of both are lambdas that do nothing, made where the classes are defined.
    if all(
        (each.__module__, getattr(each, "__name__", "")) == (type(sample).__module__, "<lambda>")
        for each in (info.gradcheck_wrapper, process)
    ):
        return op
    return lambda *args, **kwargs: process(info.gradcheck_wrapper(op, *args, **kwargs))


def _of_module(name: str, info: Any, training: bool) -> Iterator[Request]:
    import torch

    options = {"device": "cpu", "dtype": torch.float64, "requires_grad": True, "training": training}
    for sample in info.module_inputs_func(info, **options):
        if sample.forward_input is not None:
            made, given = copy.deepcopy(sample.constructor_input), sample.forward_input
            module = info.module_cls(*made.args, **made.kwargs).double().train(training)
            yield Request(module, tuple(given.args), given.kwargs, backend="torch", identity=name)
