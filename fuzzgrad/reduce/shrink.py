"""Shrink a failing program. It works on the program, not on a seed, so it serves crashes and saved cases too."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.fitting import is_runnable
from fuzzgrad.judge.finding import program_traits
from fuzzgrad.oracle import Mismatch
from fuzzgrad.program.dtypes import is_float, widen
from fuzzgrad.program.graph import Program
from fuzzgrad.reduce import edits
from fuzzgrad.strategies.builder import Space, build

Score = tuple[int, int, int, int]
_REDRAWN = 150


class Shrinker:
    """Greedy descent on (ops, traits, elements, digits). `best` always fails, so the search may stop at any time."""

    def __init__(self, program: Program, backend: Backend, fails: Callable[[Program], bool]) -> None:
        self.best, self.backend, self.fails = program, backend, fails
        self.score = self._score(program)
        self._tried: set[str] = set()

    def run(self, seconds: float, worst: Mismatch | None = None) -> Program:
        """`worst` is a wrong element, if one is known."""
        self._deadline = time.monotonic() + seconds
        settings = partial(edits.settings, dtypes=self.backend.dtypes)
        passes: list[Callable[[Program], edits.Edits]] = [
            edits.structure,
            settings,
            edits.attributes,
            edits.shapes,
            edits.numbers,
        ]
        with np.errstate(all="ignore"):
            if worst is not None and not self._first(edits.around(self.best, worst.input, worst.index)):
                self._first(edits.reached_by(self.best, worst.input))
            for attempt in range(6):
                before = self.score
                for make in passes:
                    if make is edits.attributes and attempt < 2:
                        self._first(self._redrawn(attempt))
                    while self._first(make(self.best)):
                        pass
                if self.score == before and attempt:
                    break
        return self.best

    def _score(self, program: Program) -> Score:
        leaves = [leaf.value for leaf in (*program.leaves.values(), *program.cotangents)]
        floats = [x for v in leaves if is_float(v) or isinstance(v, float) for x in np.ravel(widen(v)).tolist()]
        return (
            len(program.nodes),
            sum(map(len, program_traits(program, self.backend.dtypes[0]).values())),
            sum(np.size(v) + np.ndim(v) for v in leaves) + sum(len(n.attrs) for n in program.nodes.values()),
            sum(len(f"{x:.7g}") for x in floats),
        )

    def _first(self, candidates: edits.Edits) -> bool:
        """Move to the first candidate that is simpler, regular and still failing."""
        for make in candidates:
            if time.monotonic() > self._deadline:
                return False
            try:
                program = make()
                score = self._score(program)
                if not (score < self.score and is_runnable(self.backend, program)):
                    continue
            except Exception:  # The edit made a malformed call.
                continue
            key = repr((program.listing(None), [node.spelling for node in program.nodes.values()]))
            if key not in self._tried:
                self._tried.add(key)
                if self.fails(program):
                    self.best, self.score = program, score
                    return True
        return False

    def _redrawn(self, attempt: int) -> edits.Edits:
        """Small new calls of the op, which respect whatever ties its shapes and attributes together.

        None has a trait that the failing call lacks, so the search does not slip to another bug of the op.
        """
        if len(self.best.nodes) > 1:
            return
        backend, (node,) = self.backend, self.best.nodes.values()
        (allowed,) = program_traits(self.best, backend.dtypes[0]).values()
        space = Space(self.best.dtype, backend.dtypes, 12 + 24 * attempt)
        simplest: dict[frozenset[str], list[tuple[Score, int, Program]]] = {}
        for seed in range(attempt * _REDRAWN, (attempt + 1) * _REDRAWN):
            if time.monotonic() > self._deadline:
                return
            try:
                program = edits.as_plain_as(build([(node.op, seed)], space), self.best)
                (found,) = program_traits(program, backend.dtypes[0]).values()
            except Exception:  # The draw needed an attribute that was taken away, or a second op.
                continue
            # Values are cheap to mend afterwards, and nearly every draw has a negative one.
            if found - {"negative value"} <= allowed:
                simplest.setdefault(found, []).append((self._score(program), seed, program))
        for _, _, program in sorted(entry for group in simplest.values() for entry in sorted(group)[:2])[:16]:
            yield partial(lambda program: program, program)
