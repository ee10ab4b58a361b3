"""Check one Relax op's gradient rule, as the helper in TVM's own tests does. TVM is imported at the first call."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from fuzzgrad.compat.numerical import check_numerical_grads
from fuzzgrad.errors import GradientMismatch, UsageError
from fuzzgrad.oracle import Verdict, compare_gradients


def relax_check_gradients(
    op_func: Callable[..., Any],
    inputs_numpy: Sequence[Any],
    target: Any,
    dev: Any,
    tuple_input: bool = False,
    ignore_grads: Collection[int] = (),
    **kwargs: Any,
) -> None:
    """Raise AssertionError unless the rule of the op that `op_func(*inputs, **kwargs)` calls is numerically right.

    Compiles the op and its rule for `target`, runs both on `dev`, and weights the outputs at random. With
    `tuple_input`, the op gets all the inputs as one tuple. `ignore_grads` lists the arguments of the Relax call for
    which the rule must return `no_grad`; that includes an argument made from a keyword, such as reshape's `shape`.

    The verdict is that of `check_numerical_grads`, which allows 10%. A smaller error that can be proven is a warning.

    Example::

        x = np.random.uniform(size=(3, 4)).astype("float32")
        relax_check_gradients(relax.op.reshape, [x], "llvm", tvm.cpu(), ignore_grads=[1], shape=(2, 6))
    """
    from tvm import relax

    if isinstance(inputs_numpy, np.ndarray):
        raise UsageError("inputs_numpy must be a list of arrays; for a single array, write [x]")
    inputs = [np.asarray(x) for x in inputs_numpy]
    params = [relax.Var(f"x{k}", relax.TensorType(x.shape, x.dtype.name)) for k, x in enumerate(inputs)]
    call = op_func(relax.Tuple(params), **kwargs) if tuple_input else op_func(*params, **kwargs)
    rule = _rule_of(call)
    checked = [k for k in range(len(inputs)) if k not in ignore_grads]

    forward, output_types = _compile(params, lambda builder: builder.emit(call), target, dev)
    rng = np.random.default_rng(0)
    weights = [np.asarray(rng.random([int(n) for n in ty.shape])).astype(str(ty.dtype)) for ty in output_types]
    cotangents = [relax.Var(f"w{k}", ty) for k, ty in enumerate(output_types)]

    def apply_rule(builder: Any) -> Any:
        output = builder.emit(call)
        several = isinstance(output.ty, relax.TupleType)
        partials = list(
            rule(output, call, builder.emit(relax.Tuple(cotangents) if several else cotangents[0]), builder)
        )
        _check_ignored(call.op.name, partials, ignore_grads)
        if tuple_input and checked:
            partials = _members(builder.emit(partials[0]))
        if missing := [k for k in checked if k >= len(partials)]:
            raise GradientMismatch(f"the rule of {call.op.name} returns no gradient for input {missing[0]}")
        return builder.emit(relax.Tuple([partials[k] for k in checked]))

    backward, _ = _compile(params + cotangents, apply_rule, target, dev)
    # By name, so that a message counts the inputs as the caller does, with the ignored ones.
    values = {f"inputs_numpy[{k}]": x for k, x in enumerate(inputs)}
    grads = dict(zip((f"inputs_numpy[{k}]" for k in checked), backward(inputs + weights), strict=True))

    def loss(**given: np.ndarray) -> float:
        outputs = forward([given[name] for name in values])
        return sum(float(np.sum(w.astype(np.float64) * y)) for w, y in zip(weights, outputs, strict=True))

    check_numerical_grads(loss, values, grads)
    if grads and (report := compare_gradients(loss, values, grads)).verdict is Verdict.FAIL:
        warnings.warn(f"the gradient of {call.op.name} is within TVM's tolerance, but wrong. {report}", stacklevel=2)


def _rule_of(call: Any) -> Callable[..., Any]:
    import tvm

    if not (isinstance(call, tvm.ir.Call) and isinstance(call.op, tvm.ir.Op)):
        raise UsageError(f"op_func must return the call of one Relax op, got {type(call).__name__}")
    if (rule := call.op.get_attr("FPrimalGradient")) is None:
        raise UsageError(f"{call.op.name} has no gradient rule (FPrimalGradient)")
    return rule


def _check_ignored(name: str, partials: Sequence[Any], ignore_grads: Collection[int]) -> None:
    import tvm

    for k, partial in enumerate(partials):
        blocked = isinstance(partial, tvm.ir.Call) and partial.op.same_as(tvm.ir.Op.get("relax.grad.no_grad"))
        if blocked and k not in ignore_grads:
            raise GradientMismatch(f"argument {k} of {name} gets no_grad, but is not in ignore_grads")
        if not blocked and k in ignore_grads:
            raise GradientMismatch(f"argument {k} of {name} is in ignore_grads, so its gradient should be no_grad")


def _members(value: Any) -> list[Any]:
    """The fields of a Relax tuple, or else the tensor alone."""
    from tvm import relax

    return [value[k] for k in range(len(value.ty.fields))] if isinstance(value.ty, relax.TupleType) else [value]


def _compile(
    params: list[Any], body: Callable[[Any], Any], target: Any, dev: Any
) -> tuple[Callable[[list[np.ndarray]], list[np.ndarray]], list[Any]]:
    """What `body(builder)` emits, as a function from arrays to a list of arrays, and the type of each result."""
    import tvm
    from tvm import relax

    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            results = builder.emit_output(relax.Tuple(_members(body(builder))))
        builder.emit_func_output(results)
    machine = relax.VirtualMachine(tvm.compile(builder.get(), target), dev)

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        return [y.numpy() for y in machine["main"](*(tvm.runtime.tensor(x, dev) for x in arrays))]

    return run, list(results.ty.fields)
