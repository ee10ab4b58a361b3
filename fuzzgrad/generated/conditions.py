"""Which traits of a shrunk case are one choice among several that fail alike, and so no condition of the bug."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.fitting import is_runnable
from fuzzgrad.generated import edits
from fuzzgrad.program.dtypes import HALVES
from fuzzgrad.program.graph import Program
from fuzzgrad.strategies.builder import Space, build

# So many calls of an op are drawn to learn the strings that an attribute takes, and so many of those are tried.
_DRAWS, _MOST_WORDS = 40, 6


def needless(program: Program, backend: Backend, fails: Callable[[Program], bool]) -> set[str]:
    """Such as `reduce=amax`, where `reduce=amin` fails too. Shrinking cannot tell, since neither is simpler."""
    found: set[str] = set()
    for trait, make in _alternatives(program, backend):
        try:
            other = make()
        except Exception:  # The edit made a malformed call.
            continue
        if trait not in found and is_runnable(backend, other) and fails(other):
            found.add(trait)
    return found


def _alternatives(program: Program, backend: Backend) -> Iterator[tuple[str, Callable[[], Program]]]:
    for dtype in set(HALVES).intersection(backend.dtypes) - {program.dtype} if program.dtype in HALVES else ():
        yield program.dtype, partial(edits.in_dtype, program, dtype)
    for i, node in program.nodes.items():
        for key, value in node.attrs.items():
            for word in sorted(_words(node.op, key) - {value})[:_MOST_WORDS] if isinstance(value, str) else ():
                change = {i: replace(node, attrs={**node.attrs, key: word})}
                yield f"{key}={value}", partial(edits.changed, program, change)


def _words(op: str, key: str) -> set[str]:
    """The strings that the generator gives an attribute."""
    drawn = filter(None, (build([(op, seed)], Space(max_size=24)) for seed in range(_DRAWS)))
    values = [node.attrs.get(key) for program in drawn for node in program.nodes.values() if node.op == op]
    return {value for value in values if isinstance(value, str)}
