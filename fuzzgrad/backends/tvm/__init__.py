"""Apache TVM's Relax."""

from __future__ import annotations

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.tvm.table import table
from fuzzgrad.backends.tvm.unsupported import UNSUPPORTED


class _Tvm(Backend):
    shortcut_driver = "fuzzgrad.backends.tvm.shortcut"


BACKEND = _Tvm(
    name="tvm",
    table=table,
    driver="fuzzgrad.backends.tvm.driver",
    package="tvm",
    requirement="apache-tvm",
    modes={"eager": Mode(), "compiled": Mode(compiled=True), "fused": Mode(compiled=True)},
    dtypes=("float64", "float32", "float16"),
    unsupported=UNSUPPORTED,
    refusals=r"^NotImplementedError|FPrimalGradient has not been registered",
    devices=True,
    fragile=True,
)
