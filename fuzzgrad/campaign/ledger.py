"""A run's account of bugs: what the corpus knew, what is new, and the files that hold them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from fuzzgrad.backends.registry import find_backend
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import ACCEPTED, COMPOSITION, Finding, Signature
from fuzzgrad.errors import UsageError, is_misspelt, unknown_name
from fuzzgrad.judge.outcome import IMPRECISE, Outcome
from fuzzgrad.report.summary import Entry, Summary


def standing(finding: Finding, outcome: Outcome) -> tuple[str, str]:
    """How a saved entry stands after its replay, and any detail."""
    if finding.status == ACCEPTED:
        return ACCEPTED, "" if outcome.kind else f"it no longer shows; the verdict is {outcome.verdict}"
    # A bug that has been mended down to the last digits has not come back.
    if outcome.failed or (outcome.kind and (finding.status == "open" or finding.signature.kind == IMPRECISE)):
        changed = "" if outcome.kind == finding.signature.kind else f"now {outcome.kind}: {outcome.reason}"
        return "still open" if finding.status == "open" else "regressed", changed
    if outcome.verdict == "pass":
        return "now fixed" if finding.status == "open" else "fixed", ""
    return "not run", f"{outcome.verdict}: {outcome.reason}"


def _check_names(signature: Signature, in_use: Collection[str]) -> None:
    backend = find_backend(signature.backend)
    if backend.name in in_use and signature.mode not in backend.modes:
        raise unknown_name(f"mode of {backend.name}:", signature.mode, backend.modes)
    if backend.name in in_use and signature.op not in (*backend.spellings, COMPOSITION):
        raise unknown_name(f"op of {backend.name}:", signature.op, backend.spellings)


class Ledger:
    """A finding is written as soon as it is confirmed, and replaced when it has been shrunk."""

    def __init__(self, folder: Path, summary: Summary) -> None:
        corpus = store.load(folder) if folder.is_dir() else store.Corpus()
        self.folder, self.summary = folder, summary
        self.saved = {
            path: Entry(finding, path, ACCEPTED if finding.status == ACCEPTED else "not run")
            for path, finding in corpus.entries.items()
        }
        self.unshrunk: list[Entry] = []
        self._found: list[Entry] = []
        self._taken = {*corpus.entries, *corpus.problems}
        summary.entries += self.saved.values()
        summary.problems += corpus.problems.values()

    def due(self, ops: Mapping[str, Collection[str]]) -> Iterator[Entry]:
        """The saved entries to replay in a run of these `ops` by back end. One that no run could replay is named."""
        for path, entry in self.saved.items():
            signature = entry.finding.signature
            try:
                _check_names(signature, ops)
            except UsageError as error:
                # A name that is like none in this run may be that of a plug-in which only another run has.
                ours = is_misspelt(signature.backend, ops)
                (self.summary.problems if ours else self.summary.notes).append(f"{path}: skipped: {error}")
                continue
            in_run = signature.backend in ops and signature.op in (*ops[signature.backend], COMPOSITION)
            if in_run and entry.standing != ACCEPTED:
                yield entry

    def accepted(self) -> tuple[Signature, ...]:
        return tuple(entry.finding.signature for entry in self.saved.values() if entry.standing == ACCEPTED)

    def known(self) -> tuple[Signature, ...]:
        """The bugs that are taken to be there now, and what is accepted."""
        live = [
            entry
            for entry in self.saved.values()
            if entry.standing == "regressed" or (entry.finding.status != "fixed" and entry.standing != "now fixed")
        ]
        return tuple(entry.finding.signature for entry in (*live, *self._found))

    def muted(self) -> tuple[Signature, ...]:
        """While a failure waits to be shrunk, others of its op and kind are most likely the same."""
        return tuple(replace(entry.finding.signature, traits=frozenset()) for entry in self.unshrunk)

    def replayed(self, path: Path, outcome: Outcome) -> None:
        entry = self.saved[path]
        entry.standing, entry.detail = standing(entry.finding, outcome)

    def suspect(self, finding: Finding) -> Entry | None:
        """Keep a failure that nothing explains yet."""
        if any(s.covers(finding.signature) for s in (*self.known(), *self.muted())):
            return None
        self.unshrunk.append(entry := self._add(finding))
        return entry

    def settle(self, draft: Entry, finding: Finding | None) -> None:
        """Put the shrunk `finding` in the place of `draft`; None if the failure did not repeat."""
        self.unshrunk.remove(draft)
        stale = [draft]
        if finding is not None and not any(s.covers(finding.signature) for s in self.known()):
            # What this run found earlier, under conditions that prove needless, was the same bug.
            stale += [entry for entry in self._found if finding.signature.covers(entry.finding.signature)]
            self._found = [entry for entry in self._found if entry not in stale]
            self._found.append(self._add(finding))
            if self._found[-1].detail:
                stale = [entry for entry in stale if entry.detail]  # The old files are all that holds this bug.
        self.summary.entries = [entry for entry in self.summary.entries if entry not in stale]
        for path in {entry.path for entry in stale} - {entry.path for entry in self.summary.entries}:
            with contextlib.suppress(OSError):
                path.unlink()

    def close(self) -> None:
        """Write again what a full disk refused, or another run removed."""
        for entry in (*self._found, *self.unshrunk):
            if entry.detail or not entry.path.exists():
                self._write(entry)
            if entry.detail:
                self.summary.problems.append(entry.detail)
            elif entry in self.unshrunk:
                entry.detail = "The run ended before this case was shrunk."

    def _add(self, finding: Finding) -> Entry:
        was_fixed = any(
            entry.finding.status == "fixed" and entry.finding.signature.covers(finding.signature)
            for entry in self.saved.values()
        )
        entry = Entry(finding, store.path_for(self.folder, finding, self._taken), "regressed" if was_fixed else "new")
        self.summary.entries.append(entry)
        self._write(entry)
        return entry

    def _write(self, entry: Entry) -> None:
        try:
            store.write(entry.path, entry.finding)
            entry.detail = ""
        except OSError as error:
            entry.detail = f"{entry.path}: could not be saved: {error.strerror}"
