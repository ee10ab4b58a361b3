"""MLX, on the public plug-in interface alone."""

from __future__ import annotations

import os
import shutil
from typing import Any

from fuzzgrad.backends import Backend, Mode, merged
from fuzzgrad.backends.mlx import arrays, layers

_REFUSALS = (
    r"^NotImplementedError",
    r"Cannot calculate VJP with respect to indices",
    r"^(ValueError|RuntimeError): .*(?i:not (yet )?implemented|not yet supported|unsupported (data ?)?type|NYI)",
)


def table(mx: Any, nn: Any) -> dict[str, Any]:
    return merged(
        arrays.elementwise(mx),
        arrays.reductions(mx),
        arrays.shapes(mx),
        arrays.indexing(mx),
        arrays.linear_algebra(mx),
        layers.activations(mx, nn),
        layers.losses(mx, nn),
        layers.dense_and_norms(mx, nn),
        layers.images(mx, nn),
    )


def _no_compiler() -> str | None:
    return None if os.name == "nt" or shutil.which("g++") else "mx.compile needs g++ on the CPU, and it was not found"


BACKEND = Backend(
    name="mlx",
    table=table,
    driver="fuzzgrad.backends.mlx.driver",
    package="mlx",
    requirement="mlx[cpu]",
    modes={
        "eager": Mode(),
        "jvp": Mode(),
        "second_order": Mode(order=2),
        "vmap": Mode(),
        "compile": Mode(compiled=True, unavailable=_no_compiler),
    },
    dtypes=("float64", "float32", "float16", "bfloat16", "complex64"),
    refusals="|".join(_REFUSALS),
)
