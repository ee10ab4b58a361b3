"""Run saved entries again, each in a worker process, since some of them crash."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from fuzzgrad.backends.registry import backend_names, find_backend, load_backend
from fuzzgrad.campaign.child import TaskError
from fuzzgrad.campaign.ledger import standing
from fuzzgrad.campaign.sandbox import Sandbox
from fuzzgrad.campaign.tasks import Replay
from fuzzgrad.corpus.finding import Finding, Signature
from fuzzgrad.errors import UsageError, is_misspelt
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
                yield Entry(finding, path, "not run", str(error), problem=not _is_for_elsewhere(finding.signature))


def _is_for_elsewhere(signature: Signature) -> bool:
    """Whether an entry needs a framework, a plug-in or a compiler that this machine does not have."""
    if signature.backend not in backend_names():
        return not is_misspelt(signature.backend, backend_names())
    try:
        backend = find_backend(signature.backend)
    except UsageError:
        return False
    mode = backend.modes.get(signature.mode)
    return mode is not None and (backend.version() is None or mode.obstacle() is not None)
