"""Programs of one call, which show an op or test one entry of a table."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.fitting import expresses
from fuzzgrad.program.graph import Node, Program, Step
from fuzzgrad.strategies.builder import Space, build

# A table may decline most calls of an op, so this many seeds are tried for each program.
_SEEDS, _SPARE_SEEDS = 4, 20


def single_op_programs(
    backend: Backend, op: str, dtype: str, count: int, max_size: int = 40, spelling: int | None = None
) -> list[Program]:
    """Up to `count` programs of `op` alone that the back end's table accepts, in any spelling or in the given one."""

    def accept(node: Node, steps: Sequence[Step], values: Sequence[Any], attempt: int) -> bool:
        wanted = spelling is None or node.op != op or node.spelling == spelling
        return wanted and expresses(backend, node, steps, values, dtype)

    space = Space(dtype, backend.dtypes, min(max_size, backend.max_size or max_size), None, backend.spellings, accept)
    programs = (build([(op, seed)], space) for seed in range(_SEEDS * count + _SPARE_SEEDS))
    return list(itertools.islice(filter(None, programs), count))
