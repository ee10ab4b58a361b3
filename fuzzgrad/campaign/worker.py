"""What runs inside a worker process, besides the search: loading a back end, and judging one given program."""

from __future__ import annotations

import contextlib
import gc
import importlib
from dataclasses import replace

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign import child
from fuzzgrad.corpus.finding import Finding, Signature
from fuzzgrad.generated import evidence
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.codec import encode_value
from fuzzgrad.program.graph import Leaf, Program
from fuzzgrad.program.imports import use_working_folder

_MISMATCHES_KEPT = 50
_latest: dict[str, ProgramChecker] = {}


def load(name: str, imports: tuple[str, ...], tuned: bool) -> None:
    """Import the framework now, so that it does not count against a program's time limit."""
    catalogue()
    assert load_backend(name).ops
    if tuned:
        load_backend(name).tune()
    for module in imports:
        use_working_folder()
        with contextlib.suppress(Exception):  # The task that needs it will say so.
            importlib.import_module(module)
    tune_garbage_collector()


def tune_garbage_collector() -> None:
    """What is loaded stays loaded, and the collector need not walk it again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def _checker_for(target: Target, program: Program) -> ProgramChecker:
    """The latest checker if only values have changed since, which spares a compile."""
    steps = [
        (s.value if s.is_scalar else (s.value.shape, s.value.dtype, s.variable, s.layout))
        if isinstance(s, Leaf)
        else (s.op, s.args, list(map(encode_value, s.attrs.items())), s.spelling)
        for s in (*program.steps, *program.cotangents)
    ]
    key = repr((target, steps, program.outputs))
    if key not in _latest:
        _latest.clear()
        _latest[key] = ProgramChecker(target, on_call=child.beat)
    return _latest[key]


def judge(target: Target, program: Program, locate: bool = True, provoke: bool = False) -> Outcome:
    """With `provoke`, the program is built and run again and freed, which brings corrupt memory to light."""
    child.note(program)
    outcome = _checker_for(target, program)(program, locate=locate)
    for _ in range(2 * provoke):
        _latest.clear()
        gc.collect()
        child.note(program)
        ProgramChecker(target, on_call=child.beat)(program, locate=False)
    return outcome


def document(target: Target, program: Program, outcome: Outcome, signature: Signature) -> Finding:
    """The finding for a failure, with its evidence and, for one op, its rules."""
    child.note(program)
    checker = _checker_for(target, program)
    finding = record(checker, program, outcome, signature)
    if len(program.nodes) == 1:
        with contextlib.suppress(Exception):  # The rules only help to group findings.
            return replace(finding, rules=evidence.rules(checker.backend, program))
    return finding


def record(checker: ProgramChecker, program: Program, outcome: Outcome, signature: Signature) -> Finding:
    return Finding(
        signature,
        program,
        outcome.reason,
        checker.backend.version() or "unknown",
        outcome.mismatches[:_MISMATCHES_KEPT],
        evidence.gather(checker, program, outcome),
        checker.target.device,
        checker.target.agreement,
    )
