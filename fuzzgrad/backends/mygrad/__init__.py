"""MyGrad."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.mygrad.arrays import elementwise, products, reductions, shapes
from fuzzgrad.backends.mygrad.layers import activations, layers, losses
from fuzzgrad.backends.mygrad.missing import UNSUPPORTED
from fuzzgrad.backends.tables import OpTable


def table(mg: Any, nnet: Any, classes: Any) -> OpTable:
    arrays = {**elementwise(mg), **reductions(mg), **shapes(mg), **products(mg)}
    return {**arrays, **activations(nnet), **layers(nnet), **losses(nnet, classes)}


BACKEND = Backend(
    name="mygrad",
    table=table,
    driver="fuzzgrad.backends.mygrad.driver",
    package="mygrad",
    requirement="mygrad",
    dtypes=("float64", "float32", "float16"),
    unsupported=UNSUPPORTED,
)
