"""The Hypothesis strategies for programs. A recipe is a list of instructions, which shrinks by dropping ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.ops.registry import catalogue, find_op
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.program.graph import Program
from fuzzgrad.strategies.builder import Space, build

T = TypeVar("T")
_SEEDS = 2**24
# Hypothesis mixes in numbers from the source of whatever is imported, which would change what a seed means.
# No source has numbers in this range.
_FIRST = 12345 * _SEEDS


def recipes(min_ops: int, max_ops: int) -> st.SearchStrategy[list[int]]:
    """One number for each op: `instructions` reads both the op and its seed from it."""
    return st.lists(st.integers(_FIRST, _FIRST + _SEEDS - 1), min_size=min_ops, max_size=max_ops)


def instructions(recipe: Sequence[int], ops: Sequence[str], salt: int = 0) -> list[tuple[str, int]]:
    return [(ops[(number - _FIRST + salt) % len(ops)], number + _SEEDS * salt) for number in recipe]


def programs(
    *,
    ops: Sequence[str] | None = None,
    dtype: str = "float64",
    min_ops: int = 1,
    max_ops: int = 8,
    max_size: int = 300,
) -> st.SearchStrategy[Program]:
    """Random compositions of `ops` (default: the catalogue), with inputs that avoid every singularity.

    >>> from hypothesis import given
    >>> @given(programs(ops=["tanh", "matmul"], max_ops=3))
    ... def test_is_short(program):
    ...     assert program.op_count <= 3
    >>> test_is_short()
    """
    if isinstance(ops, str) or (ops is not None and not ops):
        raise UsageError(f"ops must be a list of at least one name, got {ops!r}")
    names = sorted(catalogue()) if ops is None else [find_op(name).name for name in ops]
    if dtype not in FLOATS:
        raise unknown_name("dtype", dtype, FLOATS)
    if not 1 <= min_ops <= max_ops or max_size < 1:
        raise UsageError(f"need 1 <= min_ops <= max_ops and max_size >= 1; got {min_ops}, {max_ops} and {max_size}")
    space = Space(dtype=dtype, max_size=max_size)
    built = recipes(min_ops, max_ops).map(lambda recipe: build(instructions(recipe, names), space))
    return built.filter(lambda program: program is not None and program.op_count >= min_ops)  # type: ignore[return-value]


def sample(strategy: st.SearchStrategy[T], count: int, number: int) -> list[T]:
    """About `count` examples, from the seed `number`. Nothing fails here, so a search goes on after a finding."""
    drawn: list[T] = []

    @seed(number)
    @settings(
        max_examples=count + 1,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(example: T) -> None:
        drawn.append(example)

    collect()
    return drawn[1:]  # The first is the simplest example, whatever the seed.
