"""PyTorch."""

from __future__ import annotations

import os
import shutil
import sys
from typing import Any

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.tables import OpTable, by_reason
from fuzzgrad.backends.torch import arrays, layers, moves, science
from fuzzgrad.program.dtypes import FLOATS

_SCALARS = """add subtract multiply divide power float_power remainder fmod floor_divide copysign where clip masked_fill
greater greater_equal less less_equal equal not_equal xlogy xlog1py zeta"""
_UNSUPPORTED = {
    "torch has no such function": """real_if_close cbrt ptp average rollaxis append convolve correlate polyval sqrtm
        solve_sylvester erfcinv dawsn owens_t wofz fresnel gamma gammasgn rgamma factorial beta betaln poch betainc
        comb jn yn iv ive expi exp1 spence expn sici hyp1f1 hyp2f1 sph_harm_y rel_entr boxcox boxcox1p interp unwrap
        quick_gelu sparse_sigmoid sparse_plus log1mexp squareplus logmeanexp standardize cross_entropy_with_logits
        focal_loss softmax_focal_loss exclusive_cumsum""",
    "torch's function of this name is kl_div_loss": "kl_div",
    "torch takes only complex tensors here": "imag",
    "torch does not differentiate it": "linspace heaviside j0 j1 y0 y1",
}
_REFUSALS = (
    r"^NotImplementedError",
    r"derivative for .* is not implemented",
    r"Double backward is unsupported",
    r"^RuntimeError: vmap: ",
    r"^RuntimeError: Batching rule not implemented",
    # What the compiler cannot put into one graph.
    r"^(Unsupported|UserError|FailOnRecompileLimitHit): ",
)


def table(torch: Any, F: Any) -> OpTable:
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
    }


def _no_compiler() -> str | None:
    """Inductor looks for the compiler under the same names."""
    name = os.environ.get("CXX") or {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return None if shutil.which(name) else f"inductor needs a C++ compiler, and {name} was not found; set CXX"


BACKEND = Backend(
    name="torch",
    table=table,
    driver="fuzzgrad.backends.torch.driver",
    package="torch",
    requirement="torch",
    modes={
        "eager": Mode(),
        "jvp": Mode(),
        "second_order": Mode(order=2),
        "vmap": Mode(),
        "aot_eager": Mode(compiled=True),
        "inductor": Mode(compiled=True, unavailable=_no_compiler),
    },
    dtypes=tuple(FLOATS),
    unsupported=by_reason(_UNSUPPORTED),
    refusals="|".join(_REFUSALS),
    scalars=frozenset(_SCALARS.split()),
    devices=True,
)
