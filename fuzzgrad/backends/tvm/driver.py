"""Builds a program as a Relax module, differentiates it with the Gradient pass, and runs it on TVM's VM.

That pass takes a whole module, so there is no VJP to compose modes from, and each mode has a function of its own.
"""

from __future__ import annotations

from typing import Any

import tvm
from tvm import relax

__all__ = ["compiled", "eager", "emit", "forward", "fused", "relax"]

DEVICE = "cpu"


def emit(call: Any) -> Any:
    return relax.BlockBuilder.current().emit(call)


def parameters(letter: str, arrays: Any) -> Any:
    return [relax.Var(f"{letter}{k}", relax.TensorType(x.shape, x.dtype.name)) for k, x in enumerate(arrays)]


def forward_module(f: Any, variables: Any, constants: Any) -> Any:
    builder = relax.BlockBuilder()
    inputs = parameters("x", variables) + parameters("c", constants)
    with builder.function("main", inputs):
        with builder.dataflow():
            outputs = [builder.emit_output(y) for y in f(*inputs)]
        builder.emit_func_output(relax.Tuple([relax.Tuple(outputs)]))
    return builder.get()


def gradient_module(f: Any, variables: Any, constants: Any, cotangents: Any) -> Any:
    """A module whose `main` returns the outputs and the gradients. The pass differentiates only a scalar loss."""
    builder = relax.BlockBuilder()
    xs, cs, ws = parameters("x", variables), parameters("c", constants), parameters("w", cotangents)
    with builder.function("main", xs + cs + ws):
        with builder.dataflow():
            outputs = [builder.emit_output(y) for y in f(*xs, *cs)]
            terms = [emit(relax.op.sum(y * w)) for y, w in zip(outputs, ws, strict=True)]
            terms = [t if t.ty.dtype == terms[0].ty.dtype else relax.op.astype(t, terms[0].ty.dtype) for t in terms]
            loss = builder.emit_output(sum(terms[1:], terms[0]))
        builder.emit_func_output([loss, *outputs])
    adjoint = relax.transform.Gradient("main", xs, target_index=0)(builder.get())["main_adjoint"]
    # Nobody reads the loss, so its kernels need not be compiled.
    values, gradients = adjoint.body.body.fields
    result = builder.normalize(relax.Tuple([relax.Tuple(values.fields[1:]), gradients]))
    main = relax.Function(adjoint.params, relax.SeqExpr(adjoint.body.blocks, result), result.ty)
    module = relax.transform.Normalize()(tvm.IRModule({"main": main.with_attr("global_symbol", "main")}))
    return relax.transform.DeadCodeElimination()(module)


def build(module: Any, device: Any, exec_mode: str, fuse: bool) -> Any:
    if not device.exist:
        raise RuntimeError(f"this build of TVM has no device {device}")
    # LLVM's optimiser stays on, as users have it: some wrong gradients do not show without it.
    target = tvm.target.Target("llvm") if device == tvm.cpu() else tvm.target.Target.from_device(device)
    pipeline = relax.get_default_pipeline(target) if fuse else "default"
    # A kernel's checks of its own arguments take most of the compile time. The VM still checks those of `main`.
    with tvm.transform.PassContext(config={"tirx.disable_assert": not fuse}):
        executable = relax.build(module, target, relax_pipeline=pipeline, exec_mode=exec_mode)
    if exec_mode == "compiled" and "vm_tir_func" not in executable.as_text():
        raise NotImplementedError("TVM left the function as bytecode")
    return relax.VirtualMachine(executable, device)


def runner(make_module: Any, f: Any, exec_mode: str = "bytecode", fuse: bool = False) -> Any:
    device, machine = tvm.device(DEVICE), None

    def run(*groups: Any) -> Any:
        nonlocal machine
        if machine is None:
            machine = build(make_module(f, *groups), device, exec_mode, fuse)
        results = machine["main"](*[tvm.runtime.tensor(x, device) for group in groups for x in group])
        return [[tensor.numpy() for tensor in group] for group in results]

    return run


def forward(f: Any) -> Any:
    run = runner(forward_module, f)
    return lambda variables, constants: run(variables, constants)[0]


def eager(f: Any) -> Any:
    """One kernel for each op, called by the bytecode interpreter."""
    return runner(gradient_module, f)


def compiled(f: Any) -> Any:
    """The VM's other executor: the function that calls the kernels is machine code too."""
    return runner(gradient_module, f, exec_mode="compiled")


def fused(f: Any) -> Any:
    """The target's own pipeline, which folds constants and fuses ops, with every check left in."""
    return runner(gradient_module, f, fuse=True)
