"""Where the failing cases of one function are kept, and which of them still apply."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import Finding, Signature
from fuzzgrad.functions.space import SearchSpace
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.observe.case import Case


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


class SavedCases:
    """The function's source file is no part of their names, so that moving the code keeps them."""

    def __init__(self, corpus: Path, space: SearchSpace) -> None:
        self.space, self.folder, call = space, corpus / store.FUNCTIONS, space.call
        inputs = [(each.name, each.example.dtype.name, each.example.ndim) for each in call.arguments]
        name = re.sub(r"[^A-Za-z0-9_]+", "", call.name)[:60] or "function"
        self.prefix = f"{name}-{_digest(call.identity, call.hooks.backend.name, inputs)[:8]}"

    def save(self, case: Case, failure: Outcome) -> Path:
        """One file for each kind of failure of each input."""
        backend = self.space.call.hooks.backend
        signature = Signature(backend.name, self.space.call.identity, failure.kind, failure.mode)
        path = self.folder / f"{self.prefix}-{_digest(failure.kind, failure.mode, failure.input)[:4]}.json"
        store.write(path, Finding(signature, case, failure.reason, backend.version() or "unknown"))
        return path

    def load(self) -> Iterator[tuple[Path, Case | None]]:
        """None stands for a case that the present call rules out, as when its bounds have changed."""
        example = self.space.example
        for path in sorted(self.folder.glob(f"{self.prefix}-*.json")):
            case = replace(
                store.read_function_case(path, example.names).case, live=example.live, domains=example.domains
            )
            yield path, case if self.space.admits(case) else None
