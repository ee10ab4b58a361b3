"""PyTorch."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.tables import OpTable
from fuzzgrad.program.dtypes import FLOATS


def table(torch: Any, F: Any) -> OpTable:
    return {
        "sin": torch.sin,
        "add": (torch.add, lambda x, y: x + y),
        "cast": lambda x, dtype: x.to(getattr(torch, dtype)),
        "where": torch.where,
        "conv2d": F.conv2d,
    }


BACKEND = Backend(
    name="torch",
    table=table,
    driver="fuzzgrad.backends.torch.driver",
    package="torch",
    requirement="torch",
    dtypes=tuple(FLOATS),
    devices=True,
)
