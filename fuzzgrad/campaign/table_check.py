"""Test a table's forward values against the reference, entry by entry, and say what to mend."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzgrad.backends.base import Backend, Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign import child
from fuzzgrad.campaign.sandbox import Died, Sandbox
from fuzzgrad.corpus.finding import Signature
from fuzzgrad.errors import Unsupported, brief, unknown_name
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.generated.triage import is_known
from fuzzgrad.judge.contracts import compare_outputs
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.judge.trial import quietly
from fuzzgrad.ops.registry import catalogue, default_ops
from fuzzgrad.program.graph import Program
from fuzzgrad.report.script import function_source
from fuzzgrad.strategies.single import single_op_programs

# Each entry gets so many calls, with inputs of up to so many elements, and so many seconds for each.
_CALLS, _LARGEST, _TIMEOUT = 12, 12, 20.0
_COMPARISONS = ("greater", "greater_equal", "less", "less_equal", "equal", "not_equal")
# What to do about each fault, by a pattern for its reason. Any other exception is the framework's refusal.
_ADVICE = {
    r"the reference gives": "follow the definition, which `fuzzgrad ops {op}` shows, unless the framework is wrong",
    r"^it returned": "keep the operands' dtype, or declare limited(..., dtypes=...)",
    r"^this version has no": "correct the name, or leave the op out",
    r"^the process died|^no answer": "the framework has a bug, unless the call is malformed",
    r"^TypeError: .*(unexpected keyword|incompatible function arguments|positional arguments?)": (
        "translate the attribute with renamed(), or declare limited(..., lacks=...)"
    ),
    r"^(NameError|AttributeError|KeyError|UnboundLocalError)": "correct the entry",
}


@dataclass(frozen=True)
class Remark:
    """One with `advice` is something to mend. Any other tells of calls that the framework refuses."""

    subject: str
    text: str
    advice: str = ""
    program: Program | None = None


def check_table(
    backend: Backend, ops: Sequence[str], dtypes: Sequence[str], known: Sequence[Signature]
) -> Iterator[Remark]:
    """Each op is tried in all of `dtypes`, or else in the first that it takes. `known` mismatches are passed over."""
    yield from _missing_inserted_ops(backend)
    with Sandbox(_TIMEOUT) as sandbox:
        for op in ops:
            if op not in catalogue():
                yield Remark(op, str(unknown_name("op", op, catalogue())), "use a name that `fuzzgrad ops` lists")
                continue
            for spelling in range(backend.spellings[op]):
                for choices in [[dtype] for dtype in dtypes if default_ops([op], dtype)] if dtypes else [[]]:
                    try:
                        yield from sandbox.call(backend.name, check_entry, backend.name, op, spelling, choices, known)
                    except Died as death:
                        program = next(filter(None, death.recent), None)
                        yield Remark(_label(op, spelling, choices), death.reason, _advice(death.reason, op), program)


def _missing_inserted_ops(backend: Backend) -> Iterator[Remark]:
    """The generator inserts these ops between the others."""
    needed = {
        "add": "it shifts a result into the next op's domain",
        "where": "it uses the result of a comparison" * any(op in backend.spellings for op in _COMPARISONS),
        "real": "it hands a complex value to a real op" * any("complex" in dtype for dtype in backend.dtypes),
    }
    for op, why in needed.items():
        if why and op not in backend.spellings:
            yield Remark(op, "the table has no entry", f"add one, since {why}")


def check_entry(name: str, op: str, spelling: int, dtypes: Sequence[str], known: Sequence[Signature]) -> list[Remark]:
    """Of one spelling, in the first of `dtypes` for which the table takes a call. By default that may be any."""
    backend, label = load_backend(name), _label(op, spelling, dtypes)
    try:
        drawn = (
            single_op_programs(backend, op, dtype, _CALLS, _LARGEST, spelling) for dtype in dtypes or backend.dtypes
        )
        programs = next(filter(None, drawn), [])
        for program in programs:
            function_source(backend, program)
    except Exception as error:
        return [
            Remark(label, f"it raises on stand-ins: {brief(error)}", _advice(brief(error), op) or "correct the entry")
        ]
    if not programs:
        return [] if dtypes else [Remark(label, "it declines every call", "loosen its conditions, or leave it out")]
    faults: dict[str, list[tuple[Program, str]]] = {}
    for program in programs:
        child.note(program)
        outcome = judge_forward(name, program)
        if outcome.verdict in ("fail", "unsupported") and not (
            outcome.failed and is_known(backend, program, outcome, known)
        ):
            faults.setdefault(_advice(outcome.reason, op), []).append((program, outcome.reason))
    remarks = []
    for advice, found in faults.items():
        program, reason = min(found, key=lambda pair: len(repr(pair[0])))
        if not advice and len(found) == len(programs):
            advice = "correct the call, declare limited(..., dtypes=...), or leave the op out"
        remarks.append(Remark(label, f"{len(found)} of {len(programs)} calls: {reason}", advice, program))
    return remarks


def _label(op: str, spelling: int, dtypes: Sequence[str]) -> str:
    return ", ".join([op, *[f"spelling {spelling}"] * bool(spelling), *dtypes])


def _advice(reason: str, op: str) -> str:
    return next((advice.format(op=op) for pattern, advice in _ADVICE.items() if re.search(pattern, reason)), "")


def judge_forward(name: str, program: Program) -> Outcome:
    """The outcome of the forward values alone. Any exception is unsupported."""
    reference = ProgramReference(program, np.random.default_rng(0))
    subject = ProgramChecker(Target(name)).begin(reference, "eager").subject
    with quietly():
        try:
            return replace(compare_outputs(reference, list(subject.values(reference.case).values())), mode="eager")
        except Exception as error:
            return Outcome("unsupported", str(error) if isinstance(error, Unsupported) else brief(error))
