"""PaddlePaddle, on the public plug-in interface alone."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends import Backend, Mode, limited, merged
from fuzzgrad.backends.paddle import arrays, layers, moves, science

_SCALARS = "add subtract multiply divide power remainder clip masked_fill lerp where"
_REAL_ONLY = """rsqrt lerp var std cov repeat diag_embed take_along_axis put_along_axis scatter_add cholesky svdvals
cho_solve expm segment_reduce conv1d conv2d"""
_UNMIXED = "einsum solve hstack vstack dstack column_stack concatenate"
_REFUSALS = (
    r"^NotImplementedError",
    r"\(NotFound\) The kernel",
    r"\(Unavailable\) The Op \w+ doesn't have any grad ?op",
    r"\(Unimplemented\)",
    r"\(InvalidArgument\) [\w ]*grad only supports? ",
    r"`is_test = True` CANNOT be used in train program",
)


def table(paddle: Any, F: Any) -> dict[str, Any]:
    entries = merged(
        arrays.elementwise(paddle),
        arrays.reductions(paddle),
        arrays.products(paddle),
        moves.shapes(paddle, F),
        moves.indexing(paddle),
        science.special_functions(paddle),
        science.linear_algebra(paddle),
        science.segments(paddle),
        layers.activations(paddle, F),
        layers.losses(paddle, F),
        layers.dense_and_norms(paddle, F),
        layers.images(F),
    )
    entries |= limited({name: entries[name] for name in _REAL_ONLY.split()}, dtypes="float64 float32")
    return entries | limited({name: entries[name] for name in _UNMIXED.split()}, promotes=False)


BACKEND = Backend(
    name="paddle",
    table=table,
    driver="fuzzgrad.backends.paddle.driver",
    package="paddle",
    requirement="paddlepaddle",
    modes={"eager": Mode(), "second_order": Mode(order=2), "static": Mode(compiled=True)},
    dtypes=("float64", "float32", "complex128", "complex64"),
    refusals="|".join(_REFUSALS),
    fragile=True,
    forks=True,
    scalars=frozenset(_SCALARS.split()),
)
