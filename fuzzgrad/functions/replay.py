"""Run a saved case again, outside the test that found it."""

from __future__ import annotations

import contextlib

from fuzzgrad.corpus.function_format import SavedCase
from fuzzgrad.errors import unknown_name
from fuzzgrad.functions import template
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.callables import identify
from fuzzgrad.functions.checker import MODES
from fuzzgrad.functions.isolation import CannotIsolate, IsolatedCall
from fuzzgrad.functions.search import run
from fuzzgrad.judge.outcome import Outcome


def belongs_to(saved: SavedCase, function: str) -> bool:
    identity = identify(template.load(function, "--function"))[1]
    return saved.import_name == function or saved.finding.signature.op == identity


def replay(saved: SavedCase, function: str, jac: str | None, timeout: float) -> Outcome:
    """In a worker, if the function can be sent to one. The outcome's reason is the whole report."""
    finding = saved.finding
    if finding.signature.mode not in MODES:
        raise unknown_name("mode", finding.signature.mode, MODES)

    def outcome(call: UserCall) -> Outcome:
        report = run(call, [finding.signature.mode], saved.floor, lambda search: search.replay(saved))[1]
        return Outcome(str(report.verdict), str(report), report.kind or "")

    request = template.request(saved, function, jac)
    with contextlib.suppress(CannotIsolate):
        return outcome(IsolatedCall(request, finding.case.seed, min(timeout, saved.timeout or timeout)))
    return outcome(UserCall(request, finding.case.seed))
