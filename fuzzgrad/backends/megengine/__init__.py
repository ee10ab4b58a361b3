"""MegEngine."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.megengine import arrays, layers
from fuzzgrad.backends.megengine.unsupported import UNSUPPORTED
from fuzzgrad.backends.statements import python_control
from fuzzgrad.backends.tables import OpTable, Spelling, wrapped
from fuzzgrad.ops.arrays import unchanged

# These answer float16 with float32.
_WIDENING = """arctan mean var std interpolate l1_loss mse_loss binary_cross_entropy binary_cross_entropy_with_logits
cross_entropy"""


def _cast_back(spelling: Spelling) -> Spelling:
    def entry(x: Any, *rest: Any, **attrs: Any) -> Any:
        y = spelling(x, *rest, **attrs)
        return y.astype("float16") if "float16" in str(x.dtype) else y

    return entry


def table(mge: Any, F: Any, classes: Any, total: Any, holding: Any) -> OpTable:
    entries = {
        **arrays.elementwise(F),
        **arrays.reductions(F),
        **arrays.shapes(F),
        **arrays.indexing(F),
        **arrays.products(F),
        **layers.activations(F),
        **layers.convolutions(F),
        **layers.pooling(F),
        **layers.resampling(F),
        **layers.norms(F),
        **layers.losses(mge, F, classes),
        # `F.stack` gives scalars one axis too many.
        **python_control(lambda xs: F.concat([F.expand_dims(x, 0) for x in xs]), total),
        **layers.recurrent(mge, holding),
        "alias": unchanged,
    }
    return wrapped(entries, _WIDENING.split(), _cast_back)


class _MegEngine(Backend):
    uncompilable = frozenset([("while_loop", 0), ("if_else", 0)])


BACKEND = _MegEngine(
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
