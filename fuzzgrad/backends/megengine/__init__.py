"""MegEngine."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.megengine.arrays import elementwise, indexing, products, reductions, shapes
from fuzzgrad.backends.megengine.layers import activations, convolutions, losses, norms, pooling, resampling
from fuzzgrad.backends.megengine.missing import UNSUPPORTED
from fuzzgrad.backends.tables import OpTable


def table(mge: Any, F: Any, classes: Any) -> OpTable:
    arrays = {**elementwise(F), **reductions(F), **shapes(F), **indexing(F), **products(F)}
    layers = {**activations(F), **convolutions(F), **pooling(F), **resampling(F), **norms(F)}
    return {**arrays, **layers, **losses(mge, F, classes)}


BACKEND = Backend(
    name="megengine",
    table=table,
    driver="fuzzgrad.backends.megengine.driver",
    package="megengine",
    requirement='megengine "numpy<2" opencv-python-headless',
    modes={
        "eager": Mode(),
        "trace": Mode(compiled=True),
        "xla_trace": Mode(
            compiled=True, unavailable="it needs mge_xlalib, a GPU library that cannot be installed from PyPI"
        ),
    },
    dtypes=("float32", "float16"),
    unsupported=UNSUPPORTED,
    fragile=True,
)
