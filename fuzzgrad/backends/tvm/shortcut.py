"""The module that the Gradient pass returns, evaluated in NumPy. Only the ops that the table below lacks are compiled.

That skips the kernels of plain ops, LLVM's optimiser, memory planning, and the VM's work between ops.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from scipy import special
from tvm import relax

from fuzzgrad.backends.tvm.driver import forward_module, gradient_module

_SAME = """negative abs sqrt exp log sin cos tanh add subtract multiply divide power maximum minimum greater
greater_equal less less_equal equal not_equal where matmul triu"""
_QUICK_TARGET = {"kind": "llvm", "opt-level": 0, "cl-opt": ["-fast-isel"]}


def _axes(axes: Any) -> Any:
    return None if axes is None else tuple(map(int, axes))


def _collapse_sum(call: Any, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(k for k, n in enumerate(shape) if n == 1), keepdims=True)


def _cumsum(call: Any, x: np.ndarray) -> np.ndarray:
    axis = call.attrs.axis
    return np.cumsum(x, axis) - (x.ravel() if axis is None else x) * bool(call.attrs.exclusive)


def _split(call: Any, x: np.ndarray) -> Any:
    where = call.attrs.indices_or_sections
    pieces = np.split(x, int(where) if isinstance(where, tvm.tirx.IntImm) else _axes(where), call.attrs.axis)
    return pieces if isinstance(call.ty, relax.TupleType) else pieces[0]


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda call, *operands: function(*operands)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda call, x: function(x, _axes(call.attrs.axis), keepdims=call.attrs.keepdims)


# Each takes the call and the values of its arguments.
_RULES: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(np, name)) for name in _SAME.split()},
    **{name: _plain(getattr(np, name)) for name in ("reshape", "broadcast_to", "zeros", "ones", "full")},
    **{name: _plain(getattr(np, name)) for name in ("zeros_like", "ones_like", "full_like")},
    "astype": _plain(np.asarray),
    "flatten": _plain(np.ravel),
    "sigmoid": _plain(special.expit),
    "sum": _reduction(np.sum),
    "mean": _reduction(np.mean),
    "variance": _reduction(np.var),
    "cumsum": _cumsum,
    "collapse_sum_to": _collapse_sum,
    "split": _split,
    "concat": lambda call, xs: np.concatenate(xs, call.attrs.axis),
    "permute_dims": lambda call, x: x.transpose(_axes(call.attrs.axes)),
    "expand_dims": lambda call, x: np.expand_dims(x, _axes(call.attrs.axis)),
    "squeeze": lambda call, x: x.squeeze(_axes(call.attrs.axis)),
    "nn.relu": lambda call, x: np.maximum(x, 0),
    "nn.silu": lambda call, x: x * special.expit(x),
    "nn.softmax": lambda call, x: special.softmax(x, call.attrs.axis),
    "nn.log_softmax": lambda call, x: special.log_softmax(x, call.attrs.axis),
    "nn.cross_entropy_with_logits": lambda call, x, y: -np.sum(x * y) / (len(x) if x.ndim > 1 else 1),
}


def _compiled(call: Any) -> Callable[..., Any]:
    """A rule that runs TVM's own kernel."""
    places = [k for k, argument in enumerate(call.args) if isinstance(argument.ty, relax.TensorType)]
    inputs, builder = {k: relax.Var(f"x{k}", call.args[k].ty) for k in places}, relax.BlockBuilder()
    with builder.function("main", list(inputs.values())):
        arguments = [inputs.get(k, argument) for k, argument in enumerate(call.args)]
        builder.emit_func_output(builder.emit(tvm.ir.Call(call.op, arguments, call.attrs)))
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        machine = relax.VirtualMachine(relax.build(builder.get(), tvm.target.Target(_QUICK_TARGET)), tvm.cpu())
    return lambda _, *operands: machine["main"](*[tvm.runtime.tensor(operands[k]) for k in places]).numpy()


def _typed(ty: Any) -> Callable[[Any], Any]:
    """What holds a value to its type in the module."""
    if not isinstance(ty, relax.TensorType):
        return lambda value: value
    dtype, shape = str(ty.dtype), _axes(ty.shape)

    def typed(value: Any) -> np.ndarray:
        if np.shape(value) != shape:
            raise ValueError(f"NumPy gives the shape {np.shape(value)} where TVM has {shape}")
        return np.asarray(value, dtype, order="C")

    return typed


def _staged(expr: Any, places: dict[Any, int]) -> Callable[[list[Any]], Any]:
    """`expr` as a function of the values of the variables. Reading TVM's objects takes longer than NumPy does."""
    if isinstance(expr, relax.Var):
        place = places[expr]
        return lambda values: values[place]
    if isinstance(expr, relax.Tuple):
        fields = [_staged(field, places) for field in expr.fields]
        return lambda values: [field(values) for field in fields]
    if isinstance(expr, relax.TupleGetItem):
        whole = _staged(expr.tuple_value, places)
        return lambda values: whole(values)[expr.index]
    if isinstance(expr, tvm.ir.Call):
        rule, typed = _RULES.get(expr.op.name.removeprefix("relax.")) or _compiled(expr), _typed(expr.ty)
        operands = [_staged(argument, places) for argument in expr.args]
        return lambda values: typed(rule(expr, *[operand(values) for operand in operands]))
    value = _axes(expr) if isinstance(expr, relax.ShapeExpr) else expr.value
    constant = value.numpy() if isinstance(value, tvm.runtime.Tensor) else value
    return lambda values: constant


def _runner(make_module: Any, f: Any) -> Any:
    steps: list[Callable[[list[Any]], Any]] = []

    def run(*groups: Any) -> Any:
        if not steps:
            main = make_module(f, *groups)["main"]
            bindings = [binding for block in main.body.blocks for binding in block.bindings]
            places = {var: k for k, var in enumerate([*main.params, *(binding.var for binding in bindings)])}
            steps[:] = [_staged(expr, places) for expr in (*(binding.value for binding in bindings), main.body.body)]
        values = [x for group in groups for x in group]
        for step in steps:
            values.append(step(values))
        return values[-1]

    return run


def forward(f: Any) -> Any:
    run = _runner(forward_module, f)
    return lambda variables, constants: run(variables, constants)[0]


def eager(f: Any) -> Any:
    return _runner(gradient_module, f)
