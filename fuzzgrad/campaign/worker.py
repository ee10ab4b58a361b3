"""What runs inside a worker process, besides the search: loading a back end, and judging one given program."""

from __future__ import annotations

import gc

from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign import child
from fuzzgrad.judge import evidence
from fuzzgrad.judge.finding import Finding, Signature
from fuzzgrad.judge.outcome import Outcome, Target
from fuzzgrad.judge.verdict import Judge
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.graph import Leaf, Program
from fuzzgrad.program.source import literal

_MISMATCHES_KEPT = 50
_latest: dict[str, Judge] = {}


def load(name: str) -> None:
    """Import the framework now, so that it does not count against a program's time limit."""
    catalogue()
    assert load_backend(name).ops
    settle()


def settle() -> None:
    """What is loaded stays loaded, and the collector need not walk it again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def _judge_for(target: Target, program: Program) -> Judge:
    """The latest judge if only values have changed since, which spares a compile."""
    steps = [
        (s.value if s.is_scalar else (s.value.shape, s.value.dtype, s.variable, s.layout))
        if isinstance(s, Leaf)
        else (s.op, s.args, literal(dict(s.attrs)), s.spelling)
        for s in (*program.steps, *program.cotangents)
    ]
    key = repr((target, steps, program.outputs))
    if key not in _latest:
        _latest.clear()
        _latest[key] = Judge(target, on_call=child.beat)
    return _latest[key]


def judge(target: Target, program: Program, thorough: bool = True, provoke: bool = False) -> Outcome:
    """With `provoke`, the program is built and run again and freed, which brings corrupt memory to light."""
    child.note(program)
    outcome = _judge_for(target, program)(program, thorough=thorough)
    for _ in range(2 * provoke):
        _latest.clear()
        gc.collect()
        child.note(program)
        Judge(target, on_call=child.beat)(program, thorough=False)
    return outcome


def document(target: Target, program: Program, outcome: Outcome, signature: Signature) -> Finding:
    """The finding for a failure, with its evidence."""
    child.note(program)
    return record(_judge_for(target, program), program, outcome, signature)


def record(judge: Judge, program: Program, outcome: Outcome, signature: Signature) -> Finding:
    return Finding(
        signature,
        program,
        outcome.reason,
        judge.backend.version() or "unknown",
        outcome.mismatches[:_MISMATCHES_KEPT],
        evidence.gather(judge, program, outcome),
        judge.target.device,
        judge.target.agreement,
    )
