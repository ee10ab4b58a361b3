"""The Hypothesis strategy for programs. It runs the builder with a Hypothesis draw behind each choice."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Real

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from fuzzgrad.backends.fitting import expresses_with_repairs, require_support
from fuzzgrad.backends.registry import find_backend, resolve
from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.ops.draw import BYTE, DrawnChoices
from fuzzgrad.ops.registry import catalogue, default_ops, find_op
from fuzzgrad.program.dtypes import INEXACT
from fuzzgrad.program.graph import Program
from fuzzgrad.strategies.builder import Builder, Space

_EXTRA_OPS = (0, 1, 2, 3, 4, 5, 6, 7, 7, 7)  # Beyond `min_ops`. Many are 7, as Hypothesis keeps early examples small.
_ONE_MORE_OP = 0.85  # The chance of each op beyond those, if `max_ops` allows it.
_MOST_DRAWN_OPS = 32  # Later ops come from a seed, since Hypothesis limits the draws of one example to 8 KB.
_FOLD_ONE_IN = 11  # The shrinker zeroes draws of up to 10 before all else, so it soon has only one op to test.
_below = lru_cache(lambda n: st.integers(0, n - 1))  # Hypothesis's own cache would slow each draw by a third.


def programs(
    *,
    backend: str | None = None,
    ops: Sequence[str] | None = None,
    dtype: str | None = None,
    min_ops: int = 1,
    max_ops: int = 8,
    max_size: int = 300,
) -> st.SearchStrategy[Program]:
    """Random compositions of `ops` (default: all), with inputs that avoid every singularity.

    With `backend`, only calls that its table can express are drawn. `dtype` defaults to its best, or else to float64.

    >>> from hypothesis import find
    >>> program = find(programs(backend="torch", ops=["tanh", "matmul"]), lambda program: True)
    >>> [node.op for node in program.nodes.values()]
    ['tanh']
    """
    if ops is not None and (isinstance(ops, str) or not isinstance(ops, Iterable) or not ops):
        raise UsageError(f"ops must be a list of at least one name, got {ops!r}")
    if not isinstance(backend, str | None):
        raise UsageError(f"backend must be a name, got {backend!r}")
    for option, value in {"min_ops": min_ops, "max_ops": max_ops, "max_size": max_size}.items():
        if not isinstance(value, Real):
            raise UsageError(f"{option} must be a number, got {value!r}")
    if dtype is not None and dtype not in INEXACT:
        raise unknown_name("dtype", dtype, INEXACT)
    if not 1 <= min_ops <= max_ops or max_size < 1:
        raise UsageError(f"need 1 <= min_ops <= max_ops and max_size >= 1; got {min_ops}, {max_ops} and {max_size}")
    names = [find_op(name).name for name in ops or ()]
    space = Space(dtype or "float64", max_size=max_size)
    if backend is not None:
        table = find_backend(resolve(backend))
        require_support(table, names, dtype := dtype or table.dtypes[0])
        size, accept = min(max_size, table.max_size or max_size), partial(expresses_with_repairs, table, dtype)
        space = Space(dtype, table.dtypes, size, None, table.spellings, accept)
    names = names or default_ops(space.spellings or catalogue(), space.dtype)
    return _program(replace(space, inner=tuple(names)), tuple(names), min_ops, max_ops)


@st.composite
def _program(draw: st.DrawFn, space: Space, names: tuple[str, ...], min_ops: int, max_ops: int) -> Program:
    builder = Builder(space, choices := DrawnChoices(lambda n: draw(_below(n))))
    length = min(min_ops + choices.choice(*_EXTRA_OPS), max_ops)
    while min_ops + _EXTRA_OPS[-1] <= length < max_ops and choices.chance(_ONE_MORE_OP, simplest=False):
        length += 1
    folds = {k for k in range(min(max_ops, _MOST_DRAWN_OPS)) if draw(_below(_FOLD_ONE_IN)) == 0}
    spare = length - min_ops  # How many more ops may be left out.
    with np.errstate(all="ignore"):
        for position in range(length):
            builder.choices = choices if position < _MOST_DRAWN_OPS else choices.bulk
            spare -= not draw(_call(builder, names, spare > 0, spare > 0 and position in folds))
    return (spare >= 0 and builder.finish()) or reject()


@st.composite
def _call(draw: st.DrawFn, builder: Builder, names: tuple[str, ...], optional: bool, fold: bool) -> bool:
    """Add one op, in a span of its own, and say whether it stays in the program.

    Zeroing the span skips the op. Folding it into an input of the same value lets later draws keep their meaning.
    """
    key, seed = (bytes([draw(_below(BYTE)), draw(_below(BYTE))]) for _ in range(2))
    if draw(_below(BYTE)) == 0 and optional:
        return False
    name = _op_for(key, names)
    builder.choices.bulk.seed(int.from_bytes(seed + name.encode(), "big"))
    return builder.add(catalogue()[name], fold) and not fold


@lru_cache(maxsize=1024)
def _op_for(key: bytes, names: tuple[str, ...]) -> str:
    """Rendezvous hashing: unlike a position, a key in the example database keeps its op when others are added."""
    return max(names, key=lambda name: hashlib.blake2s(key + name.encode()).digest()) if any(key) else names[0]
