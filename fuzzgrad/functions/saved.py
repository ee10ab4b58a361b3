"""Where the failing cases of one function are kept, and which of them still apply."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil

from fuzzgrad.corpus import function_format, store
from fuzzgrad.corpus.finding import ACCEPTED, Finding, Signature
from fuzzgrad.corpus.function_format import SavedCase
from fuzzgrad.errors import UsageError
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import REVERSE
from fuzzgrad.functions.template import describe
from fuzzgrad.judge.outcome import FATAL, Outcome, failure
from fuzzgrad.observe.case import Case
from fuzzgrad.program.files import write_text

_DIED = replace(failure("crash", "the process died, or was killed, while it ran this case"), mode=REVERSE)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _process(pid: int) -> str:
    """A name for a process that no later one has, though it may get the same id."""
    try:
        return f"{pid}-{int(psutil.Process(pid).create_time())}"
    except psutil.Error:
        return ""


class SavedCases:
    """The files of one function's failures. Their names leave out its source file, so that the code can be moved."""

    def __init__(self, corpus: Path, call: UserCall, floor: float) -> None:
        self.call, self.floor, self.folder = call, floor, corpus / store.FUNCTIONS
        # The names also leave out the inputs that the first release did not see, or its files would not be found.
        named = [each for each in call.arguments if not (each.discovered or each.sparse)]
        inputs = [(each.name, each.example.dtype.name, each.example.ndim) for each in named]
        self._name = re.sub(r"[^A-Za-z0-9_]+", "", call.name)[:60] or "function"
        self.prefix = f"{self._name}-{_digest(call.identity, call.hooks.backend.name, inputs)[:8]}"

    def _saved(self, case: Case, failure: Outcome) -> SavedCase:
        backend = self.call.hooks.backend
        signature = Signature(backend.name, self.call.identity, failure.kind, failure.mode)
        finding = Finding(signature, case, failure.reason, backend.version() or "unknown", failure.mismatches)
        return SavedCase(finding, failure.input, self.floor)

    def save(self, case: Case, failure: Outcome, culprit: str | None = None) -> Path:
        """One file for each kind of failure of each input."""
        path = self.folder / f"{self.prefix}-{_digest(failure.kind, failure.mode, failure.input)[:4]}.json"
        saved = replace(self._saved(case, failure), culprit=culprit, call=describe(self.call))
        saved = replace(saved, timeout=self.call.timeout)
        with contextlib.suppress(UsageError):  # An earlier case, if there is one, hands on its link and its note.
            old = store.read_function_case(path).finding
            saved = replace(saved, finding=replace(saved.finding, upstream=old.upstream, note=old.note))
        write_text(path, function_format.dumps(saved))
        return path

    def load(self) -> dict[Path, SavedCase]:
        found = {path: store.read_function_case(path) for path in sorted(self.folder.glob(f"{self.prefix}-*.json"))}
        return {path: saved for path, saved in found.items() if saved.finding.status != ACCEPTED}

    def _for_any_arguments(self) -> Iterator[tuple[Path, SavedCase]]:
        for path in sorted(self.folder.glob(f"{self._name}-*.json")):
            with contextlib.suppress(UsageError):  # It may be another function's.
                signature = (saved := store.read_function_case(path)).finding.signature
                if signature.op in self.call.identities and signature.backend == self.call.hooks.backend.name:
                    yield path, saved

    def accepted(self) -> list[SavedCase]:
        return [saved for _, saved in self._for_any_arguments() if saved.finding.status == ACCEPTED]

    def for_other_arguments(self) -> Iterator[Path]:
        """The cases of this function that were saved when its arguments had other names, dtypes or numbers of axes."""
        for path, saved in self._for_any_arguments():
            own = saved.finding.signature.op == self.call.identity and saved.finding.status != ACCEPTED
            if own and not path.name.startswith(self.prefix):
                yield path

    def deaths(self) -> dict[Path, SavedCase]:
        """The cases that earlier processes were running when they died, from the journals that they left."""
        found = {}
        for path in sorted(self.folder.glob(f".{self.prefix}.*.journal")):
            process = path.suffixes[-2][1:]
            with contextlib.suppress(UsageError, ValueError):  # The process died while it wrote the file.
                if _process(int(process.partition("-")[0])) != process:
                    found[path] = store.read_function_case(path)
        return found

    def fatal(self) -> list[SavedCase]:
        return [saved for saved in (self.load() | self.deaths()).values() if saved.finding.signature.kind in FATAL]

    @contextlib.contextmanager
    def journal(self) -> Iterator[None]:
        """Keep the case that is running in one file, which is left behind only if the process dies."""
        path = self.folder / f".{self.prefix}.{_process(os.getpid())}.journal"
        made = [folder for folder in (self.folder, *self.folder.parents) if not folder.exists()]
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # A corpus that cannot be written to is reported with a failure.
                self.folder.mkdir(parents=True, exist_ok=True)
                stack.callback(_remove, path, made)
                file = stack.enter_context(path.open("wb", buffering=0))

                def note(case: Case) -> None:
                    with contextlib.suppress(OSError):
                        file.seek(0)
                        file.write(function_format.dumps(self._saved(case, _DIED), binary=True).encode())
                        file.truncate()

                self.call.on_case = note
            yield


def _remove(path: Path, folders: list[Path]) -> None:
    with contextlib.suppress(OSError):  # A folder that now holds something stays.
        path.unlink(missing_ok=True)
        for folder in folders:
            folder.rmdir()
