"""The embedded default: fuzzgrad's own tape over NumPy."""

from __future__ import annotations

from functools import partial
from typing import Any

from fuzzgrad.autodiff.rules import RULES
from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.numpy.unsupported import UNSUPPORTED
from fuzzgrad.backends.statements import python_control
from fuzzgrad.backends.tables import OpTable
from fuzzgrad.ops.arrays import unchanged
from fuzzgrad.program.dtypes import INEXACT


def table(apply: Any) -> OpTable:
    control = python_control(
        stack=lambda xs: apply("stack", *xs),
        total=lambda x: apply("sum", x).value,
        row=lambda rows, t: apply("getitem", rows, key=(t,)),
        add=partial(apply, "add"),
    )
    return {**{name: partial(apply, name) for name in RULES}, **control, "alias": unchanged}


BACKEND = Backend(
    name="numpy",
    table=table,
    driver="fuzzgrad.backends.numpy.driver",
    package="numpy",
    requirement="numpy",
    dtypes=tuple(INEXACT),
    conjugates=True,
    unsupported=UNSUPPORTED,
)
