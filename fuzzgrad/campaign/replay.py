"""Run saved entries again, each in a worker process, since some of them crash."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign.child import TaskError
from fuzzgrad.campaign.ledger import standing
from fuzzgrad.campaign.sandbox import Sandbox
from fuzzgrad.campaign.tasks import Replay
from fuzzgrad.corpus.finding import Finding
from fuzzgrad.errors import UsageError
from fuzzgrad.report.summary import Entry


def replay_one(path: Path, finding: Finding, sandbox: Sandbox) -> Entry:
    """Raises a `UsageError` if the entry's back end or mode is not to be had here."""
    load_backend(finding.signature.backend).require_mode(finding.signature.mode)
    outcome = Replay(path, finding).perform(sandbox).outcome
    assert outcome is not None
    return Entry(finding, path, *standing(finding, outcome))


def replay(entries: Mapping[Path, Finding], timeout: float) -> Iterator[Entry]:
    with Sandbox(timeout) as sandbox:
        for path, finding in sorted(entries.items(), key=lambda item: item[1].signature.backend):
            try:
                yield replay_one(path, finding, sandbox)
            except (UsageError, TaskError) as error:
                yield Entry(finding, path, "not run", str(error))
