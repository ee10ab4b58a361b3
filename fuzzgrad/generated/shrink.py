"""What a smaller program is, and the order in which its edits are tried."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.fitting import is_runnable
from fuzzgrad.corpus.finding import program_traits
from fuzzgrad.generated import body_edits, edits
from fuzzgrad.generated.blame import is_one_op
from fuzzgrad.oracle import Mismatch
from fuzzgrad.program.dtypes import is_float, widen
from fuzzgrad.program.graph import Program
from fuzzgrad.shrink import Shrinker
from fuzzgrad.strategies.builder import Space, build

# New calls of an op that are drawn for each limit on their size, and how many of them are tried.
_REDRAWN, _REDRAWN_SIZES, _MOST_TRIED = 150, (12, 36), 16


def shrinker_for(program: Program, backend: Backend, fails: Callable[[Program], bool], seconds: float) -> Shrinker:
    """It moves only to programs that the generator could have made."""

    def key(program: Program) -> str:
        return repr((program.listing(None), [node.spelling for node in program.calls]))

    return Shrinker(program, lambda p: is_runnable(backend, p) and fails(p), partial(_size, backend), key, seconds)


def shrink(shrinker: Shrinker[Program], backend: Backend, worst: Mismatch | None = None) -> Program:
    """`worst` is a wrong element, if one is known."""
    first: list[Callable[[Program], edits.Edits]] = [
        edits.structure,
        body_edits.bodies,
        partial(edits.settings, dtypes=backend.dtypes),
    ]
    with np.errstate(all="ignore"):
        if worst is not None and not shrinker.take_first(edits.around(shrinker.best, worst.input, worst.index)):
            shrinker.take_first(edits.reached_by(shrinker.best, worst.input))
        shrinker.run(first)
        for attempt in range(len(_REDRAWN_SIZES)):
            shrinker.take_first(_redrawn(shrinker, backend, attempt))
            shrinker.run([*first, edits.attributes, edits.shapes, edits.numbers])
    return shrinker.best


def _size(backend: Backend, program: Program) -> tuple[int, int, int, int]:
    """Ops, then traits, then elements, then digits."""
    leaves = [leaf.value for leaf in (*program.leaves.values(), *program.cotangents)]
    floats = [x for v in leaves if is_float(v) or isinstance(v, float | complex) for x in np.ravel(widen(v)).tolist()]
    return (
        len(program.calls),
        sum(map(len, program_traits(program, backend.dtypes[0]).values())),
        sum(np.size(v) + np.ndim(v) for v in leaves)
        + sum(len(n.attrs) + n.attrs.get("trips", 0) for n in program.calls),
        sum(len(f"{x:.7g}") for x in floats),
    )


def _redrawn(shrinker: Shrinker[Program], backend: Backend, attempt: int) -> edits.Edits:
    """Small new calls of the op, which respect whatever ties its shapes and attributes together.

    None has a trait that the failing call lacks, so the search does not move on to another bug of the op.
    """
    if not is_one_op(best := shrinker.best):
        return
    (node,), (allowed,) = best.nodes.values(), program_traits(best, backend.dtypes[0]).values()
    space = Space(best.dtype, backend.dtypes, _REDRAWN_SIZES[attempt])
    simplest: dict[frozenset[str], list[tuple[tuple[int, ...], int, Program]]] = {}
    for seed in range(attempt * _REDRAWN, (attempt + 1) * _REDRAWN):
        if shrinker.out_of_time:
            return
        try:
            program = edits.as_plain_as(build([(node.op, seed)], space), best)
            (found,) = program_traits(program, backend.dtypes[0]).values()
        except Exception:  # The draw needed an attribute that was taken away, or a second op.
            continue
        # Values are cheap to mend afterwards, and nearly every draw has a negative one.
        if found - {"negative value"} <= allowed:
            simplest.setdefault(found, []).append((_size(backend, program), seed, program))
    for _, _, program in sorted(entry for group in simplest.values() for entry in sorted(group)[:2])[:_MOST_TRIED]:
        yield partial(lambda program: program, program)
