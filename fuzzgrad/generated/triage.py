"""From the outcome of a whole program to the ops at fault, and whether known bugs explain them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from fuzzgrad.backends.base import Backend
from fuzzgrad.corpus.finding import Signature, composition_signature, signatures
from fuzzgrad.generated.blame import is_one_op, isolated
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.program.graph import Program


def is_known(
    backend: Backend, program: Program, outcome: Outcome, known: Collection[Signature], *, composition: bool = False
) -> bool:
    """With `composition`, also by a bug of no op. That would explain too much before each op has been tried alone."""
    candidates = signatures(program, backend.name, backend.dtypes[0], outcome) if known else []
    if composition and len(program.nodes) > 1:
        candidates.append(composition_signature(program, backend.name, backend.dtypes[0], outcome))
    return any(old.covers(candidate) for candidate in candidates for old in known)


def faulty_ops(
    checker: ProgramChecker, program: Program, before: Callable[[Program], None] = lambda part: None
) -> Iterator[tuple[ProgramChecker, Program, Outcome]]:
    """Each op of a composition that fails or is imprecise alone, on the values that it had.

    That finds the op behind a failure, and a failure behind another op's doubt. A loop or a branch is at fault only
    if no op is.
    """
    failed = False
    for part in () if is_one_op(program) else isolated(program):
        if failed and part.has_bodies:
            return
        before(part)
        own = ProgramChecker(checker.target, checker.backend, checker.meter.on_call)
        if (outcome := own(part, locate=False)).kind and (outcome.failed or not part.has_bodies):
            failed |= outcome.failed
            yield own, part, outcome
