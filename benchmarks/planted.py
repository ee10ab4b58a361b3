"""The median processor time to find each planted bug, beside `hypothesis.extra.numpy` with autograd's `check_grads`.

Both sides are told the op; fuzzgrad then searches again with all the bugs planted at once among all of autograd's ops.
Neither side shrinks. A failure counts only if it goes away with the bug. One that stays is a false alarm of the peer's.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import math
import time
import warnings
from collections.abc import Sequence
from statistics import median
from typing import Any

import autograd.numpy as anp
import hypothesis
import numpy as np
from autograd.test_util import check_grads
from planted_bugs import BUGS, Bug

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign import coverage
from fuzzgrad.campaign.explore import explore
from fuzzgrad.campaign.job import Job
from fuzzgrad.corpus import store
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.program.files import shipped
from fuzzgrad.strategies.profiles import load_profile

TARGET = Target("autograd")
KNOWN = tuple(finding.signature for finding in store.load(shipped("corpus")).entries.values())


def with_fuzzgrad(bugs: Sequence[Bug], ops: Sequence[str], seed: int, limit: float) -> dict[str, float]:
    """When each bug was found. One that has been is taken out."""
    start, profile = time.process_time(), load_profile("quick")
    found = dict.fromkeys((bug.op for bug in bugs), math.inf)
    seen: coverage.Coverage = {}
    for turn in itertools.count(1000 * seed):
        left, seconds = [bug for bug in bugs if found[bug.op] == math.inf], limit - (time.process_time() - start)
        if not left or seconds <= 0:
            break
        with contextlib.ExitStack() as stack:
            for bug in left:
                stack.enter_context(bug.planted())
            result = explore(
                Job(TARGET, "float64", tuple(ops), profile, turn, 10**9, min(seconds, 3), KNOWN, seen=seen)
            )
        coverage.merge(seen, result.gained)
        for finding in result.findings:
            if found.get(finding.signature.op) == math.inf and not ProgramChecker(TARGET)(finding.case).failed:
                found[finding.signature.op] = time.process_time() - start
    return found


def peer_passes(op: str, arrays: tuple[np.ndarray, ...], options: dict[str, Any]) -> bool:
    try:
        check_grads(lambda xs: getattr(anp, op)(*xs, **options), modes=["rev"], order=1)(arrays)
    except AssertionError:
        return False
    return True


def sample(strategy: hypothesis.strategies.SearchStrategy[Any], count: int, seed: int) -> list[Any]:
    """About `count` examples. Nothing fails here, so the search goes on after a false alarm."""
    drawn: list[Any] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count + 1,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(example: Any) -> None:
        drawn.append(example)

    collect()
    return drawn[1:]  # The first is the simplest example, whatever the seed.


def with_peer(bug: Bug, seed: int, limit: float) -> tuple[float, int]:
    """When the bug was found, and the false alarms until then."""
    np.random.seed(seed)
    start, alarms = time.process_time(), 0
    for turn in itertools.count(1000 * seed):
        # Hypothesis's usual hundred examples. A test would stop at the failing one, so the rest are not charged.
        drawing = time.process_time()
        calls = sample(bug.calls, 100, turn)
        each = (time.process_time() - drawing) / len(calls)
        for used, (arrays, options) in enumerate(calls, 1):
            with bug.planted():
                passed = peer_passes(bug.op, arrays, options)
            if not passed and bug.when(*arrays, **options) and peer_passes(bug.op, arrays, options):
                return time.process_time() - start - each * (len(calls) - used), alarms
            alarms += not passed
        if time.process_time() - start > limit:
            break
    return math.inf, alarms


def main(bugs: Sequence[Bug]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--limit", type=float, default=5, help="seconds for one op; twenty times that for all")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds, limit = range(arguments.seeds), arguments.limit
    with_fuzzgrad(bugs[:1], [bugs[0].op], 0, 1)  # Imports are not charged.
    blind = [with_fuzzgrad(bugs, list(load_backend("autograd").spellings), seed, 20 * limit) for seed in seeds]

    def cell(times: Sequence[float]) -> str:
        middle = "none" if median(times) == math.inf else f"{median(times):.2f} s"
        return f"{middle:>8} ({sum(map(math.isfinite, times))}/{len(times)})"

    print(f"{'':56}{'peer':>15}{'false alarms':>14}{'fuzzgrad':>15}{'among all ops':>15}")
    for bug in bugs:
        theirs, alarms = zip(*(with_peer(bug, seed, limit) for seed in seeds), strict=True)
        ours = [with_fuzzgrad([bug], [bug.op], seed, limit)[bug.op] for seed in seeds]
        cells = cell(theirs), sum(alarms), cell(ours), cell([found[bug.op] for found in blind])
        print(f"{bug.op + ': ' + bug.words:56}" + "{:>15}{:>14}{:>15}{:>15}".format(*cells), flush=True)


if __name__ == "__main__":
    main(BUGS)
