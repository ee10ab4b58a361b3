"""What a run found, as data. Every report is a rendering of this."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import fuzzgrad
from fuzzgrad.corpus.finding import ACCEPTED, Finding
from fuzzgrad.corpus.function_format import SavedCase
from fuzzgrad.corpus.groups import group_names
from fuzzgrad.judge.outcome import IMPRECISE, severity

# How an entry stands after a run or a replay. Only the first two fail it.
STANDINGS = ("new", "regressed", "still open", "now fixed", "fixed", ACCEPTED, "not run")
NEWS = STANDINGS[:2]
LIVE = STANDINGS[:3]
# A tally keeps so many resolutions and reasons, so that a long run does not grow without bound.
_KEPT = 2000
# Of several searches of a function, the later of these verdicts counts.
_VERDICT_ORDER = ("not searched", "inconclusive", "pass", "fail")
# The share of the self-test's errors that must be reported. A run fails if it falls short by more than chance allows,
# which is taken to be this many standard deviations.
_REPORTED, _DEVIATIONS = 0.9, 6


class Lane(NamedTuple):
    backend: str
    mode: str
    dtype: str

    def __str__(self) -> str:
        return " ".join(self)


@dataclass
class Tally:
    """Counts for one lane. A program counts once, however many `points` it was judged at.

    `covered` counts, by op, the decided programs in which a gradient flowed through it. `reasons` counts why
    programs were left undecided, by "verdict: reason". Of the errors that the self-test `injected`, those that were
    `rejected` were reported, and those that `escaped` passed even when they were made far larger.
    `lost` counts what internal errors cost, which `programs` leaves out. `shortcut` counts the programs that no plain
    path has judged.
    """

    verdicts: Counter[str] = field(default_factory=Counter)
    covered: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    resolutions: list[float] = field(default_factory=list)
    ops: int = 0
    points: int = 0
    shortcut: int = 0
    approximate: int = 0
    injected: int = 0
    rejected: int = 0
    escaped: int = 0
    lost: int = 0
    seconds: float = 0.0

    @property
    def programs(self) -> int:
        return self.verdicts.total()

    @property
    def decided(self) -> int:
        """A program that shows what is accepted has been judged, although it neither passes nor fails."""
        return self.verdicts["pass"] + self.verdicts["fail"] + self.reasons[f"inconclusive: {ACCEPTED}"]

    @property
    def resolution(self) -> float | None:
        """The median, over the latest passes, of the smallest error caught as a share of the gradient's norm."""
        return statistics.median(self.resolutions) if self.resolutions else None

    @property
    def self_test_failed(self) -> bool:
        expected = _REPORTED * self.injected
        return self.escaped > 0 or self.rejected < expected - _DEVIATIONS * math.sqrt(expected * (1 - _REPORTED))

    def count_undecided(self, verdict: str, why: str) -> None:
        self.verdicts[verdict] += 1
        self.reasons[f"{verdict}: {why}"] += 1

    def add(self, other: Tally) -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
        del self.resolutions[:-_KEPT]
        self.reasons = Counter(dict(self.reasons.most_common(_KEPT)))

    def counts(self) -> dict[str, Any]:
        return {
            "programs": self.programs,
            "passed": self.verdicts["pass"],
            "failed": self.verdicts["fail"],
            "inconclusive": self.verdicts["inconclusive"],
            "unsupported": self.verdicts["unsupported"],
            "points": self.points,
            "shortcut": self.shortcut,
            "plain": self.programs - self.shortcut,
            "approximate": self.approximate,
            "mean_ops": self.ops / self.programs if self.programs else 0.0,
            "resolution": self.resolution,
            "selftest": {"injected": self.injected, "rejected": self.rejected, "escaped": self.escaped},
        }


@dataclass
class FunctionTally:
    """What the searches of one function of a package came to. `reason` says why there is no verdict, if so."""

    verdict: str = "not searched"
    reason: str = ""
    cases: int = 0
    resolution: float | None = None

    @property
    def decided(self) -> bool:
        return self.verdict in ("pass", "fail")

    def add(self, verdict: str, reason: str, cases: int, resolution: float | None) -> None:
        self.cases += cases
        if verdict == "pass" and resolution is not None:
            self.resolution = min(resolution, self.resolution or resolution)
        if verdict == "unsupported" and self.verdict == "not searched":
            self.reason = reason
        elif verdict in _VERDICT_ORDER and _VERDICT_ORDER.index(verdict) > _VERDICT_ORDER.index(self.verdict):
            self.verdict, self.reason = verdict, reason * (verdict == "inconclusive")


@dataclass(eq=False)
class Entry:
    """A finding, its file, and one of `STANDINGS`. `detail` says why it was not run, or not saved.

    It is a `problem` if it was not run although this machine has all that it needs.
    """

    finding: Finding
    path: Path
    standing: str
    detail: str = ""
    problem: bool = False
    # If the finding is a function's.
    saved: SavedCase | None = None

    @property
    def imprecise(self) -> bool:
        """Whether it is only that. An op that was imprecise and now fails has the new kind in its `detail`."""
        return self.finding.signature.kind == IMPRECISE and not self.detail.startswith("now ")

    def as_json(self, group: str) -> dict[str, Any]:
        signature = self.finding.signature
        return {
            "backend": signature.backend,
            "op": signature.op,
            "kind": signature.kind,
            "mode": signature.mode,
            "dtype": self.finding.case.dtype,
            "traits": sorted(signature.traits),
            "status": self.standing,
            "path": str(self.path),
            "reason": self.finding.reason,
            "group": group,
        }


@dataclass(frozen=True)
class Group:
    """Entries that probably have one cause, which a report shows as one item. The most urgent comes first."""

    name: str
    entries: list[Entry]

    @property
    def first(self) -> Entry:
        return self.entries[0]

    @property
    def standing(self) -> str:
        return self.first.standing

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(entry.finding.signature.op for entry in self.entries))


@dataclass(frozen=True)
class CurvePoint:
    """A point of the self-test's curve: how often a checker failed a gradient that was off by `size` times its norm."""

    checker: str
    dtype: str
    kind: str
    size: float
    rejected: int
    trials: int

    @property
    def share(self) -> float:
        return self.rejected / self.trials


@dataclass
class Summary:
    """`problems` are work that was not done, such as a file that could not be read or the rest of a run cut short.

    `incidents` are worker deaths that no program repeats, and `errors` are faults of fuzzgrad itself. `memory` samples
    (seconds, MiB of the largest worker).
    """

    seed: int = 0
    profile: str = ""
    lanes: dict[Lane, Tally] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    available: dict[str, list[str]] = field(default_factory=dict)  # By back end, the ops that the run could draw.
    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    incidents: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    memory: list[tuple[float, float]] = field(default_factory=list)
    seconds: float = 0.0
    interrupted: bool = False
    strict: bool = False
    # In a run over a package, a program is one case of a function.
    package: str | None = None
    functions: dict[str, FunctionTally] = field(default_factory=dict)

    def sample_memory(self, elapsed: float, seconds: float, mib: float) -> None:
        """Keep the peak of each hundredth of a run that lasts `seconds`."""
        period = max(1.0, min(seconds / 100, 600.0))
        if self.memory and elapsed - self.memory[-1][0] < period:
            self.memory[-1] = self.memory[-1][0], max(self.memory[-1][1], round(mib))
        else:
            self.memory.append((round(elapsed, 1), round(mib)))

    @property
    def total(self) -> Tally:
        total = Tally()
        for tally in self.lanes.values():
            total.add(tally)
        total.resolutions = [r for tally in self.lanes.values() for r in tally.resolutions]
        return total

    def standing(self, *standings: str) -> list[Entry]:
        """The entries with one of `standings`: the news first, and within a standing the silent faults."""

        def order(entry: Entry) -> tuple[bool, int, int, str]:
            rank = 0 if entry.standing in NEWS else STANDINGS.index(entry.standing)
            return entry.imprecise, rank, -severity(entry.finding.signature.kind), str(entry.path)

        return sorted((entry for entry in self.entries if entry.standing in standings), key=order)

    def groups(self) -> list[Group]:
        """Every entry, in the order of `standing`. Only those that still fail are grouped, and the imprecise apart."""
        live = self.standing(*LIVE)
        names = dict(zip(live, group_names([entry.finding for entry in live]), strict=True))
        groups: dict[object, Group] = {}
        for entry in self.standing(*STANDINGS):
            name = names.get(entry) or group_names([entry.finding])[0]
            key = (name, entry.imprecise) if entry in names else entry
            groups.setdefault(key, Group(name, [])).entries.append(entry)
        return list(groups.values())

    def faults(self, *standings: str) -> list[Group]:
        """The groups with one of `standings`, without the imprecise ops, which reports list apart."""
        return [group for group in self.groups() if group.standing in standings and not group.first.imprecise]

    @property
    def imprecise(self) -> list[Group]:
        return [group for group in self.groups() if group.standing in (*LIVE, "now fixed") and group.first.imprecise]

    @property
    def failing(self) -> list[Entry]:
        """The entries that fail the run."""
        return [entry for entry in self.standing(*NEWS) if self.strict or not entry.imprecise]

    @property
    def self_test(self) -> str:
        total = self.total
        if self.package:
            return "Self-test: each pass was confirmed by an injected error of the size of its resolution."
        return f"Self-test: {total.rejected} of {total.injected} errors of three times the resolution were reported."

    @property
    def exit_code(self) -> int:
        total = self.total
        if not total.decided or total.self_test_failed:
            return 3
        return 1 if self.failing else 2 if self.problems else 0

    @property
    def conclusion(self) -> str:
        """The last line of every report."""
        total, failing = self.total, self.failing
        if total.self_test_failed:
            return f"This run proves nothing: {total.injected - total.rejected} corrupted gradients got through."
        if not total.decided:
            return "This run proves nothing: no program was decided."
        if failing:
            count = sum(group.first in failing for group in self.groups())
            entries = f", in {len(failing)} entries" * (len(failing) > count)
            return f"{count} new or regressed finding{'s' * (count > 1)}{entries}."
        if self.problems:
            return "Nothing new, but part of the work was not done."
        if count := len(self.standing(*NEWS)):
            return f"No new failure; {count} op{'s are' if count > 1 else ' is'} newly found imprecise."
        return "Nothing new."

    def as_json(self) -> dict[str, Any]:
        names = {entry: group.name for group in self.groups() for entry in group.entries}
        return {
            "fuzzgrad": fuzzgrad.__version__,
            **self.total.counts(),
            "findings": [entry.as_json(names[entry]) for entry in self.standing(*LIVE)],
            "now_fixed": [entry.as_json(names[entry]) for entry in self.standing("now fixed")],
            "lanes": [
                {
                    **lane._asdict(),
                    **tally.counts(),
                    "seconds": tally.seconds,
                    "covered": dict(sorted(tally.covered.items())),
                    "undecided": dict(tally.reasons.most_common(10)),
                }
                for lane, tally in self.lanes.items()
            ],
            "package": self.package,
            "functions": {name: vars(tally) for name, tally in sorted(self.functions.items())},
            **{key: getattr(self, key) for key in ("seed", "profile", "versions", "seconds", "interrupted")},
            **{key: getattr(self, key) for key in ("notes", "problems", "incidents", "errors", "memory")},
            "exit_code": self.exit_code,
        }
