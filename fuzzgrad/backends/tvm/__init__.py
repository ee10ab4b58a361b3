"""Apache TVM's Relax."""

from __future__ import annotations

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.recording import Recorder
from fuzzgrad.backends.tvm.table import table
from fuzzgrad.ops.registry import catalogue

_COVERED = table(*map(Recorder().symbol, ("relax", "emit")))
_REASONS = {"full": "Relax treats the fill value as a constant; full_like covers the op"}

BACKEND = Backend(
    name="tvm",
    table=table,
    driver="fuzzgrad.backends.tvm.driver",
    package="tvm",
    requirement="apache-tvm",
    modes={"eager": Mode(), "compiled": Mode(compiled=True), "fused": Mode(compiled=True)},
    dtypes=("float64", "float32", "float16"),
    unsupported={
        name: _REASONS.get(name, "Relax has no such op with a gradient rule")
        for name in catalogue()
        if name not in _COVERED
    },
    refusals=r"^NotImplementedError|FPrimalGradient has not been registered",
    devices=True,
    fragile=True,
)
