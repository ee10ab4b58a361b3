"""From a profile and flags to the lanes of a run, or to one clear error."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.registry import backend_names, find_backend, load_backend
from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.ops.registry import find_op
from fuzzgrad.program.dtypes import HALVES, INEXACT
from fuzzgrad.report.summary import Lane
from fuzzgrad.strategies.profiles import Profile


@dataclass(frozen=True)
class Plan:
    """A run lasts `seconds`, or until `examples` programs are judged, whichever comes first."""

    profile: Profile
    corpus: Path
    seed: int
    workers: int = 1
    seconds: float | None = None
    examples: int | None = None
    device: str | None = None
    scheduler: str | None = None
    strict: bool = False
    excluded: tuple[str, ...] = ()
    lanes: list[Lane] = field(default_factory=list)
    ops: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.corpus.exists() and not self.corpus.is_dir():
            raise UsageError(f"{self.corpus}: a corpus must be a folder")
        if self.device is not None and not re.fullmatch(r"[a-z]+(:\d{1,3})?", self.device):
            raise UsageError(f"a device is a name such as cpu, cuda or cuda:1; got {self.device!r}")
        backends = _backends(self.profile.backends)
        for op in (*self.profile.ops, *self.excluded):
            find_op(op)
        _check_names(self.profile, backends)
        for backend in backends:
            try:
                self._add(backend)
            except UsageError as error:
                if "all" not in self.profile.backends:
                    raise
                self.notes.append(f"left out: {error}")
        if not self.lanes:
            raise UsageError(f"nothing to run ({'; '.join(self.notes)})")

    def _add(self, backend: Backend) -> None:
        if self.device not in (None, "cpu") and not backend.devices:
            raise UsageError(f"back end {backend.name!r} runs only on the CPU")
        asked = [op for op in self.profile.ops or backend.spellings if op not in self.excluded]
        if not asked:
            raise UsageError(f"--exclude-ops leaves {backend.name} no op")
        ops = tuple(op for op in asked if op in backend.spellings)
        if not ops:
            raise UsageError(f"back end {backend.name!r} does not support {asked[0]}: {backend.why_not(asked[0])}")
        pairs = [(mode, dtype) for mode in self._modes(backend) for dtype in self._dtypes(backend)]
        lanes = [Lane(backend.name, m, d) for m, d in pairs if backend.modes[m].order == 1 or d not in HALVES]
        if not lanes:
            raise UsageError("second order is not judged in 16-bit floats")
        self.notes.extend(
            f"{backend.name} does not support {op}: {backend.why_not(op)}" for op in asked if op not in ops
        )
        self.lanes.extend(lanes)
        self.ops[backend.name] = ops

    def _modes(self, backend: Backend) -> list[str]:
        asked, chosen = self.profile.modes, []
        for name, mode in backend.modes.items():
            if name in asked or "all" in asked or ("compiled" in asked and mode.compiled):
                obstacle = mode.obstacle()
                if obstacle is None:
                    chosen.append(name)
                elif name in asked:
                    raise UsageError(f"mode {name!r} of {backend.name} is unavailable: {obstacle}")
                else:
                    self.notes.append(f"mode {name} of {backend.name} is unavailable: {obstacle}")
        if not chosen:
            raise UsageError(
                f"back end {backend.name!r} has no mode {', '.join(asked)}; it has {', '.join(backend.modes)}"
            )
        return chosen

    def _dtypes(self, backend: Backend) -> list[str]:
        asked = {backend.dtypes[0] if name == "best" else name for name in self.profile.dtypes}
        chosen = [name for name in backend.dtypes if name in asked or "all" in asked]
        if not chosen:
            raise UsageError(
                f"back end {backend.name!r} has no {', '.join(sorted(asked))}; it has {', '.join(backend.dtypes)}"
            )
        return chosen


def _backends(asked: tuple[str, ...]) -> list[Backend]:
    installed = [name for name in backend_names() if "all" in asked and find_backend(name).version()]
    return [load_backend(name) for name in dict.fromkeys([*installed, *asked]) if name != "all"]


def _check_names(profile: Profile, backends: list[Backend]) -> None:
    for dtype in set(profile.dtypes) - {*INEXACT, "all", "best"}:
        raise unknown_name("dtype", dtype, INEXACT)
    modes = {mode for backend in backends for mode in backend.modes}
    for mode in set(profile.modes) - {*modes, "all", "compiled"}:
        raise unknown_name(f"mode of {', '.join(backend.name for backend in backends)}:", mode, modes)
