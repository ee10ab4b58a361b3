"""tinygrad."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.statements import python_control
from fuzzgrad.backends.tables import OpTable
from fuzzgrad.backends.tinygrad import arrays, layers
from fuzzgrad.backends.tinygrad.unsupported import UNSUPPORTED
from fuzzgrad.ops.arrays import unchanged


def table(Tensor: Any, nn: Any, holding: Any) -> OpTable:
    return {
        **arrays.elementwise(),
        **arrays.reductions(),
        **arrays.shapes(Tensor),
        **arrays.indexing(),
        **arrays.products(Tensor),
        **layers.activations(),
        **layers.layers(),
        **layers.modules(nn, holding),
        **layers.losses(),
        **layers.recurrent(Tensor, nn, holding),
        "scan": python_control(Tensor.stack)["scan"],
        "alias": unchanged,
    }


class _Tinygrad(Backend):
    shortcut_driver = "fuzzgrad.backends.tinygrad.shortcut"


BACKEND = _Tinygrad(
    name="tinygrad",
    table=table,
    driver="fuzzgrad.backends.tinygrad.driver",
    package="tinygrad",
    requirement="tinygrad",
    modes={"eager": Mode(), "second_order": Mode(order=2)},
    dtypes=("float64", "float32", "float16", "bfloat16"),
    unsupported=UNSUPPORTED,
    max_size=16,
)
