"""TensorFlow, on the public plug-in interface alone."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends import Backend, Mode, limited, merged
from fuzzgrad.backends.tensorflow import arrays, indexing, layers, numpy_api, science

# The ops that have kernels for only some dtypes on a CPU.
_DTYPES = {
    "float64 float32": """fmod erfinv erfcinv ndtri gammainc gammaincc betainc zeta polygamma dawsn expi spence fresnel
        pinv""",
    "float64 float32 float16": "digamma i0 i0e i1 i1e j0 j1 y0 y1 gammaln loggamma betaln",
    "float64 float32 complex128 complex64": """det inv expm sqrtm qr svd svdvals cholesky eig eigvals eigh eigvalsh
        slogdet solve solve_triangular cho_solve lstsq""",
    "float64 float32 float16 bfloat16": "cross conv1d conv2d",
}
_REFUSALS = (
    r"^NotImplementedError",
    r"^LookupError: .*(gradient registry has no entry|No gradient defined|Gradient explicitly disabled)",
    r"^NotFoundError: .*(Could not find device for node|No registered)",
    r"^UnimplementedError",
    r"^(InvalidArgumentError|TypeError): .*(is not in the list of allowed values|not in list of allowed values)",
    r"^InvalidArgumentError: .*(unsupported operations when trying to compile|No OpKernel was registered)",
    r"^InvalidArgumentError: .*(do(es)? not yet support|XLA compilation requires a fixed tensor list size)",
)


def table(tf: Any, tnp: Any) -> dict[str, Any]:
    native = merged(
        arrays.elementwise(tf),
        arrays.reductions(tf),
        arrays.shapes(tf),
        arrays.control(tf),
        indexing.table(tf),
        science.special_functions(tf),
        science.products(tf),
        science.linear_algebra(tf, tnp),
        science.transforms(tf),
        layers.activations(tf),
        layers.losses(tf),
        layers.norms(tf),
        layers.images(tf),
    )
    for dtypes, names in _DTYPES.items():
        native |= limited({name: native[name] for name in names.split()}, dtypes=dtypes)
    return merged(limited(native, promotes=False), numpy_api.table(tnp))


BACKEND = Backend(
    name="tensorflow",
    table=table,
    driver="fuzzgrad.backends.tensorflow.driver",
    package="tensorflow",
    requirement="tensorflow",
    modes={
        "eager": Mode(),
        "jvp": Mode(),
        "second_order": Mode(order=2),
        "function": Mode(compiled=True),
        "xla": Mode(compiled=True),
    },
    dtypes=("float64", "float32", "float16", "bfloat16", "complex128", "complex64"),
    refusals="|".join(_REFUSALS),
)
