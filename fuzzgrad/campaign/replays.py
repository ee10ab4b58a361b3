"""The saved entries that a run has yet to replay, and the time that they may take from its search."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Iterable

from fuzzgrad.campaign.plan import Plan
from fuzzgrad.judge.outcome import FATAL
from fuzzgrad.report.summary import Entry, Lane

# The share of a back end's time for open entries, and for fixed ones, whose return fails the run.
_SHARE, _SHARE_IF_FIXED = 0.1, 0.5


class ReplayQueue:
    """An entry that is not reached still counts as known."""

    def __init__(self, plan: Plan, entries: Iterable[Entry]) -> None:
        self.waiting = [(entry, lane) for entry in entries if (lane := _lane_of(entry, plan.lanes))]
        # In another order for each seed, so that short runs reach them all in turn. A death costs a new process.
        random.Random(plan.seed).shuffle(self.waiting)
        self.waiting.sort(key=lambda item: (not _is_fixed(item[0]), item[0].finding.signature.kind in FATAL))
        modes = Counter(backend for backend, _ in {lane[:2] for lane in plan.lanes})
        whole = (plan.seconds or math.inf) * plan.workers
        self._seconds = {backend: whole * count / modes.total() for backend, count in modes.items()}
        self._spent = dict.fromkeys(modes, 0.0)
        # Where time is short the search comes first, unless a number of programs could end the run before any replay.
        self._released = set() if plan.examples is None else set(modes)

    def release(self, backend: str) -> None:
        """The back end has had a slice of the search."""
        self._released.add(backend)

    def take(self, backend: str) -> tuple[Entry, Lane] | None:
        item = next((item for item in self.waiting if item[1].backend == backend), None)
        if item is None or backend not in self._released:
            return None
        if self._spent[backend] >= self._seconds[backend] * (_SHARE_IF_FIXED if _is_fixed(item[0]) else _SHARE):
            return None
        self.waiting.remove(item)
        return item

    def put_back(self, entry: Entry, lane: Lane) -> None:
        self.waiting.insert(0, (entry, lane))

    def charge(self, backend: str, seconds: float) -> None:
        self._spent[backend] += seconds


def _is_fixed(entry: Entry) -> bool:
    return entry.finding.status == "fixed"


def _lane_of(entry: Entry, lanes: list[Lane]) -> Lane | None:
    """The lane that replays a saved entry, if the run has the entry's mode."""
    signature = entry.finding.signature
    own = [lane for lane in lanes if lane.backend == signature.backend]
    return next((lane for lane in own if signature.mode in (lane.mode, "eager")), None)
