"""tinygrad."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.tables import OpTable
from fuzzgrad.backends.tinygrad.arrays import elementwise, indexing, products, reductions, shapes
from fuzzgrad.backends.tinygrad.layers import activations, layers, losses, modules
from fuzzgrad.backends.tinygrad.missing import UNSUPPORTED


def table(Tensor: Any, nn: Any, holding: Any) -> OpTable:
    arrays = {**elementwise(), **reductions(), **shapes(Tensor), **indexing(), **products(Tensor)}
    return {**arrays, **activations(), **layers(), **modules(nn, holding), **losses()}


BACKEND = Backend(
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
