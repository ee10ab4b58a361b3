"""MyGrad."""

from __future__ import annotations

from functools import partial
from typing import Any

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.mygrad import arrays, layers
from fuzzgrad.backends.mygrad.unsupported import UNSUPPORTED
from fuzzgrad.backends.tables import OpTable, Spelling, wrapped

# A Python number, among the operands or inside the op, makes the result float64.
_WIDENING = """add subtract multiply divide power maximum minimum logaddexp logaddexp2 arctan2 where clip masked_fill
softsign leaky_relu hardtanh nll_loss multi_margin_loss margin_ranking_loss"""


def _cast_back(mg: Any, spelling: Spelling) -> Spelling:
    def entry(*operands: Any, **attrs: Any) -> Any:
        y = spelling(*operands, **attrs)
        dtypes = [str(x.dtype) for x in operands if not isinstance(x, int | float)]
        floats = [dtype for dtype in dtypes if dtype.startswith("float")]
        if floats[0] == "float64" or len(floats) == len(operands) > 1:
            return y
        return mg.positive(y, dtype=floats[0])

    return entry


def table(mg: Any, nnet: Any, classes: Any) -> OpTable:
    entries = {
        **arrays.elementwise(mg),
        **arrays.reductions(mg),
        **arrays.shapes(mg),
        **arrays.products(mg),
        **layers.activations(nnet),
        **layers.layers(nnet),
        **layers.losses(nnet, classes),
    }
    return wrapped(entries, _WIDENING.split(), partial(_cast_back, mg))


BACKEND = Backend(
    name="mygrad",
    table=table,
    driver="fuzzgrad.backends.mygrad.driver",
    package="mygrad",
    requirement="mygrad",
    dtypes=("float64", "float32", "float16"),
    unsupported=UNSUPPORTED,
)
