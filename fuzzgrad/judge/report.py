"""What `check`, `fuzz` and `check_program` hand back."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fuzzgrad.judge.outcome import IMPRECISE, Outcome
from fuzzgrad.oracle import Report


@dataclass(frozen=True, repr=False)
class CheckReport(Report):
    """A `Report` with what is known beyond one gradient at one point. `docs/functions.md` describes the fields."""

    cases: int = 0
    undecided: int = 0
    unchecked: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    seed: int = 0
    kind: str | None = None
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    cotangents: dict[str, np.ndarray] = field(default_factory=dict)
    passes_when: str | None = None
    saved: Path | None = None
    culprit: str | None = None
    _rows: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        rows = [*self._rows, *(("not checked", f"{name}: {why}") for name, why in self.unchecked.items())]
        rows += [("note", note) for note in self.notes]
        lines, last = [self.reason], None
        for title, text in rows:
            lines.append(f"  {'' if title == last else title:15}{text}")
            last = title
        return "\n".join(lines)

    __repr__ = __str__


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if 0.995 > share >= 1e-4 else f"{share:.1e}"


def warn_if_imprecise(subject: str, outcome: Outcome | None, floor: float, stacklevel: int) -> None:
    """Only above the floor, since some test suites turn warnings into errors."""
    if outcome is not None and outcome.kind == IMPRECISE and outcome.loss > floor:
        warnings.warn(f"{subject}: {outcome.reason}", stacklevel=stacklevel + 1)
