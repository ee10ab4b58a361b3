"""PyTorch."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.tables import OpTable
from fuzzgrad.backends.torch import arrays, control, layers, moves, science, sequences
from fuzzgrad.backends.torch.unsupported import UNSUPPORTED
from fuzzgrad.program.dtypes import INEXACT
from fuzzgrad.program.graph import Program

_SCALARS = """add subtract multiply divide power float_power remainder fmod floor_divide copysign where clip masked_fill
greater greater_equal less less_equal equal not_equal xlogy xlog1py zeta"""
_REFUSALS = (
    r"^NotImplementedError",
    r"derivative for .* is not implemented",
    r"Double backward is unsupported",
    r"^RuntimeError: (vmap: |.* not yet have a batching rule)",
    r"^RuntimeError: (Sparse CSR tensors do not have|.* is unsupported for Sparse)",
    # A rule that gives a tangent of the wrong shape is told that "this is not supported".
    r"^(Torch)?RuntimeError: (?!.*different size).*"
    r"(?i:(not|n't) (implemented|supported)|do(es)?( not|n't) (currently )?support)",
    r"^RuntimeError: .*(not differentiable with respect|must implement the jvp|once_differentiable)",
    r"^RuntimeError: .*cannot have requires_grad",
    # What the compiler cannot put into one graph.
    r"^(Unsupported|UserError|FailOnRecompileLimitHit): ",
)


def table(torch: Any, F: Any, seeded: Any) -> OpTable:
    return {
        **arrays.elementwise(torch),
        **arrays.reductions(torch),
        **arrays.products(torch),
        **moves.shapes(torch, F),
        **moves.indexing(torch),
        **science.linalg(torch),
        **science.special(torch),
        **layers.activations(torch, F),
        **layers.losses(F),
        **layers.norms(F),
        **layers.layers(torch, F),
        **layers.images(torch, F),
        **layers.dropouts(torch, F, seeded),
        **moves.scatters(torch),
        **sequences.table(torch, F),
        **science.sparse(torch),
        **control.table(torch),
    }


def _no_compiler() -> str | None:
    """Inductor looks for the compiler under the same names."""
    name = os.environ.get("CXX") or {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return None if shutil.which(name) else f"inductor needs a C++ compiler, and {name} was not found; set CXX"


class _Torch(Backend):
    compiling = frozenset((name, 1) for name in ("scan", "while_loop", "if_else"))
    uncompilable = frozenset([("while_loop", 0), ("if_else", 0), ("sparse_matmul", 0), ("sparse_matmul", 1)])

    def function(self, program: Program) -> Callable[..., tuple[Any, ...]]:
        # A higher-order op compiles its bodies. They all share one code object, and so one limit on recompiles.
        if any((node.op, node.spelling) in self.compiling for node in program.nodes.values()):
            self.module.torch.compiler.reset()
        return super().function(program)


BACKEND = _Torch(
    name="torch",
    table=table,
    driver="fuzzgrad.backends.torch.driver",
    package="torch",
    requirement="torch",
    modes={
        "eager": Mode(),
        "jvp": Mode(),
        "second_order": Mode(order=2),
        **dict.fromkeys(["jvp_of_vjp", "vjp_of_jvp", "jvp_of_jvp"], Mode(order=2)),
        "vmap": Mode(),
        "checkpoint": Mode(),
        "aot_eager": Mode(compiled=True),
        "inductor": Mode(compiled=True, unavailable=_no_compiler),
        "aot_eager_jvp": Mode(compiled=True),
        "inductor_jvp": Mode(compiled=True, unavailable=_no_compiler),
    },
    dtypes=tuple(INEXACT),
    unsupported=UNSUPPORTED,
    refusals="|".join(_REFUSALS),
    scalars=frozenset(_SCALARS.split()),
    devices=True,
)
