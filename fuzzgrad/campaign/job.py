"""What a worker is told about one lane for a slice of the search, and what it brings back."""

from __future__ import annotations

from dataclasses import dataclass, field

from fuzzgrad.backends.base import Target
from fuzzgrad.campaign.coverage import Coverage
from fuzzgrad.campaign.refusals import Refusals
from fuzzgrad.corpus.finding import Finding, Signature
from fuzzgrad.report.summary import Tally
from fuzzgrad.strategies.profiles import Profile


@dataclass(frozen=True)
class Job:
    """Up to `count` programs, for up to `seconds`. `known` bugs are steered around; `muted` ones are only dropped.

    Those of the known that are `accepted` count as no failure. A `barred` op is not even inserted as a repair.
    """

    target: Target
    dtype: str
    ops: tuple[str, ...]
    profile: Profile
    seed: int
    count: int
    seconds: float
    known: tuple[Signature, ...] = ()
    muted: tuple[Signature, ...] = ()
    seen: Coverage = field(default_factory=dict)
    costly: bool = False
    longest: int | None = None  # If given, a limit on the ops of a program that adapts to the back end's speed.
    accepted: tuple[Signature, ...] = ()
    barred: frozenset[str] = frozenset()
    refusals: dict[str, Refusals] = field(default_factory=dict)
    judged: int = 0  # The programs of the lane's earlier slices.
    share: float = 1.0  # Lanes that search together divide the time in proportion to this.


@dataclass
class SliceResult:
    """`costly` is the number of costly programs less the number of cheap ones. `refusals` has those that changed."""

    tally: Tally = field(default_factory=Tally)
    gained: Coverage = field(default_factory=dict)
    refusals: dict[str, Refusals] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    costly: int = 0
    longest: int | None = None

    def lose(self, error: str) -> None:
        """Count a program or a task that a fault of fuzzgrad, or of a plug-in, cost."""
        self.errors.append(f"internal error, {error}")
        self.tally.lost += 1
