"""`check_program`: judge one generated program, in the caller's own process."""

from __future__ import annotations

import os
import warnings
from functools import lru_cache
from pathlib import Path

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import resolve
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import Signature
from fuzzgrad.errors import GradientMismatch, UsageError
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.subject import as_case
from fuzzgrad.generated.triage import faulty_ops, is_known
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.judge.report import CheckReport, percent, warn_if_imprecise
from fuzzgrad.judge.trial import FLOOR
from fuzzgrad.oracle import Name, Verdict
from fuzzgrad.program.graph import Program

_SHOWN = 3


def check_program(
    program: Program, backend: str = "numpy", mode: str = "eager", corpus: str | os.PathLike[str] | None = None
) -> CheckReport:
    """Judge the gradients that `backend` gives for a program from `fuzzgrad.strategies.programs`.

    Raises `GradientMismatch` if they are wrong, unless an open or accepted entry in the folder `corpus` explains that.
    Any other verdict is returned: a pass, which may be imprecise, or an inconclusive or unsupported program.

    >>> from hypothesis import find
    >>> from fuzzgrad.strategies import programs
    >>> str(check_program(find(programs(ops=["tanh"]), lambda program: True)).verdict)
    'pass'
    """
    __tracebackhide__ = True
    if not isinstance(program, Program):
        raise UsageError(f"the first argument is a program drawn from programs(), got {type(program).__name__}")
    if not (isinstance(backend, str) and isinstance(mode, str)):
        raise UsageError(f"backend and mode must be names, got {backend!r} and {mode!r}")
    checker = ProgramChecker(Target(backend := resolve(backend), mode))
    checker.backend.require_mode(mode)
    known = _known_signatures(corpus)
    outcome = checker(program)
    # Each op is tried alone where that could show a failure behind a doubt, or a new bug beside a known one.
    explained = outcome.failed and is_known(checker.backend, program, outcome, known, composition=True)
    if outcome.verdict == "inconclusive" or (outcome.failed and known):
        for own, part, alone in faulty_ops(checker, program):
            if alone.failed and not is_known(checker.backend, part, alone, known):
                if (again := own(part)).failed:
                    program, outcome, explained = part, again, False
                    break
            elif alone.failed:
                outcome, explained = outcome if outcome.failed else alone, True
    report = _report(program, backend, outcome, explained)
    if outcome.failed and not explained:
        raise GradientMismatch(str(report), report)
    if outcome.kind and not is_known(checker.backend, program, outcome, known):
        warn_if_imprecise(f"a program on {backend}", outcome, FLOOR, stacklevel=2)
    return report


def _known_signatures(corpus: object) -> tuple[Signature, ...]:
    if corpus is None:
        return ()
    if not isinstance(corpus, str | os.PathLike) or Path(corpus).is_file():
        raise UsageError(f"corpus must be a folder, got {corpus!r}")
    paths, skipped = store.files(Path(corpus).absolute()) if Path(corpus).exists() else ([], {})
    for problem in skipped.values():
        warnings.warn(problem, stacklevel=3)
    entries = (_read(path, _stamp(path)) for path in paths)
    return tuple(signature for signature, status in entries if status != "fixed")


def _stamp(path: Path) -> tuple[int, int, int]:
    try:
        stat = path.stat()
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    return stat.st_mtime_ns, stat.st_size, stat.st_ino


@lru_cache(maxsize=10_000)
def _read(path: Path, stamp: tuple[int, int, int]) -> tuple[Signature, str]:
    """A Hypothesis test asks for each example, so a file is read again only when its `stamp` has changed."""
    finding = store.read(path)
    return finding.signature, finding.status


def _report(program: Program, backend: str, outcome: Outcome, explained: bool) -> CheckReport:
    case, passes = as_case(program), [each for each in outcome.inputs if each.passed]
    resolutions: dict[Name, float] = {each.input or "": each.resolution for each in passes}
    reason = (
        outcome.reason or f"an error of {percent(outcome.resolution)} of a gradient's norm would have been reported"
    )
    rows = [("program", line) for line in program.listing()] * bool(outcome.kind)
    rows += [("worst element", str(mismatch)) for mismatch in outcome.mismatches[:_SHOWN]]
    return CheckReport(
        Verdict(outcome.verdict),
        outcome.resolution,
        resolutions,
        {each.input or "": each.scale for each in passes},
        outcome.mismatches,
        f"{outcome.verdict} on {backend} ({outcome.mode}, {program.dtype}): {reason}",
        outcome.pattern,
        cases=1,
        undecided=int(not (outcome.passed or outcome.failed)),
        notes=("an entry in the corpus explains this failure",) * explained,
        kind=outcome.kind or None,
        inputs=dict(zip(case.names, case.arrays, strict=True)) if outcome.kind else {},
        cotangents=case.cotangents if outcome.kind else {},
        _rows=tuple(rows),
    )
