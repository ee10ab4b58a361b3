"""The embedded default: fuzzgrad's own tape over NumPy."""

from __future__ import annotations

from functools import partial
from typing import Any

from fuzzgrad.autodiff.rules import RULES
from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.numpy.unsupported import UNSUPPORTED
from fuzzgrad.backends.tables import OpTable
from fuzzgrad.program.dtypes import FLOATS


def table(apply: Any) -> OpTable:
    return {name: partial(apply, name) for name in RULES}


BACKEND = Backend(
    name="numpy",
    table=table,
    driver="fuzzgrad.backends.numpy.driver",
    package="numpy",
    requirement="numpy",
    dtypes=tuple(FLOATS),
    unsupported=UNSUPPORTED,
)
