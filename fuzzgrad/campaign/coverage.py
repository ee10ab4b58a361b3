"""What has been tried, kept beside the corpus from run to run, and how it steers the search."""

from __future__ import annotations

import json
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from fuzzgrad.errors import UsageError
from fuzzgrad.program.files import read_text, write_text
from fuzzgrad.report.summary import Lane

# By op: its calls under CALLS, its calls with each trait, and its calls on each op's result under "after <op>".
Coverage = dict[str, Counter[str]]
CALLS = "calls"
AFTER = "after "
_VERSION = 1
_MAX_BYTES = 20_000_000
# An op's weight is ((_BASE_TRAITS + traits seen) / calls) ** _POWER. The power makes a small shortfall of calls count.
_BASE_TRAITS, _POWER = 4, 3
# No op is starved, and none takes over: its weight is within these factors of the median's.
_LEAST_WEIGHT, _MOST_WEIGHT = 0.2, 8.0
# A trait is rare in at most this share of an op's calls.
_RARE = 0.1


def merge(total: Coverage, more: Coverage) -> None:
    for op, counts in more.items():
        total.setdefault(op, Counter()).update(counts)


def weights(coverage: Coverage, ops: Sequence[str]) -> list[float]:
    """Most for the op with the fewest calls for each of its traits."""
    needs = []
    for op in ops:
        counts = coverage.get(op, Counter())
        traits = _BASE_TRAITS + sum(not key.startswith(AFTER) for key in counts)
        needs.append((traits / (1 + counts[CALLS])) ** _POWER)
    middle = statistics.median(needs)
    return [min(max(need / middle, _LEAST_WEIGHT), _MOST_WEIGHT) for need in needs]


def is_rare(coverage: Coverage, op: str, keys: Iterable[str]) -> bool:
    """Whether a call has a trait that is seldom drawn, or follows an op that it has never followed."""
    counts = coverage.get(op, Counter())
    return any(counts[key] <= (0 if key.startswith(AFTER) else _RARE * counts[CALLS]) for key in keys)


def _path(corpus: Path, lane: Lane) -> Path:
    return corpus / ".coverage" / "-".join(lane)


def load(corpus: Path, lane: Lane) -> Coverage:
    """Coverage only steers, so a file that is missing or damaged is a fresh start."""
    try:
        data = json.loads(read_text(_path(corpus, lane), _MAX_BYTES))
        if data["version"] != _VERSION:
            return {}
        ops = data["ops"].items()
        return {op: Counter({key: min(max(0, int(n)), 10**12) for key, n in counts.items()}) for op, counts in ops}
    except (UsageError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return {}


def save(corpus: Path, lane: Lane, gained: Coverage) -> None:
    """Add to what the file holds now, since another run may have written to it."""
    total = load(corpus, lane)
    merge(total, gained)
    write_text(_path(corpus, lane), json.dumps({"version": _VERSION, "ops": total}))
