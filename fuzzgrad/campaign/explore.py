"""A slice of the search: draw programs, judge them, and stop at the first failure that no known bug explains.

Modes of one back end and dtype can search together. The one that has had the least time draws a program, and the
others judge it too, with no need to build or difference it again.
"""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import psutil

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign import child
from fuzzgrad.campaign.job import Job, SliceResult
from fuzzgrad.campaign.lane import LaneSearch
from fuzzgrad.campaign.steering import Drawn
from fuzzgrad.errors import UsageError, brief
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.judge.trial import quietly

T = TypeVar("T")
# A slice ends early when it has grown by this many bytes, so that the worker can be replaced.
_SLICE_GROWTH = 200 * 2**20
# How often a slice reports its progress and checks its memory.
_CHECK_SECONDS = 0.1
# A slice gives up after this many draws for each program that it was asked for.
_MOST_DRAWS = 20
# A lane skips a shared program if it has used this many seconds more than the lane that drew it, which keeps their
# times even. One program takes far less.
_AHEAD = 0.1


def explore(job: Job, backend: Backend | None = None) -> SliceResult:
    return explore_together([job], backend)[0]


def explore_together(jobs: Sequence[Job], backend: Backend | None = None) -> list[SliceResult]:
    """For the `seconds` of the first job. Each tally has the time that its lane took."""
    backend = backend or load_backend(jobs[0].target.backend)
    lanes = [LaneSearch(job, backend) for job in jobs]
    results, process = [lane.found for lane in lanes], psutil.Process()
    end, memory, checked = time.monotonic() + jobs[0].seconds, process.memory_info().rss, time.monotonic()
    with quietly():
        for _ in range(_MOST_DRAWS * sum(job.count for job in jobs)):
            if not (wanting := [lane for lane in lanes if lane.found.tally.programs < lane.job.count]):
                break
            _share_one(*sorted(wanting, key=_time_used))
            if any(found.findings for found in results) or (now := time.monotonic()) > end:
                break
            if now > checked + _CHECK_SECONDS:
                checked = now
                child.report([SliceResult(found.tally, errors=found.errors) for found in results])
                if process.memory_info().rss > memory + _SLICE_GROWTH:
                    break
    if missing := ", ".join(backend.missing):
        results[0].notes.append(f"this {backend.name} lacks {missing}, so what needs that is unsupported")
    return results


def _time_used(lane: LaneSearch) -> float:
    return lane.found.tally.seconds / lane.job.share


def _share_one(first: LaneSearch, *others: LaneSearch) -> None:
    """Only a program that passes is handed on, since a bug of one mode mostly shows in all."""
    limit = _time_used(first) + _AHEAD / first.job.share
    if not (shared := _timed(first, partial(_draw_and_judge, first))):
        return
    for lane in others:
        # For the plain path, a lane with a shortcut draws its own program, which may have to be smaller.
        if _time_used(lane) < limit and lane.shortcut == lane.has_shortcut and lane.steering.wants(shared[0]):
            outcome = _timed(lane, partial(lane.judge, *shared))
            if outcome is None or outcome.failed:
                return


def _draw_and_judge(lane: LaneSearch) -> tuple[Drawn, ProgramReference] | None:
    child.note(None)
    if drawn := lane.steering.draw(lane.shortcut):
        reference = ProgramReference(drawn.program, lane.rng)
        if (outcome := lane.judge(drawn, reference)).passed and not outcome.kind:
            return drawn, reference
    return None


def _timed(lane: LaneSearch, work: Callable[[], T]) -> T | None:
    start = time.monotonic()
    try:
        return work()
    except UsageError:
        raise
    except Exception as error:  # Our own fault, or a plug-in's: say so, and go on.
        where = traceback.extract_tb(error.__traceback__)[-1]
        lane.found.lose(f"{brief(error)} (in {where.name}, line {where.lineno})")
        return None
    finally:
        lane.found.tally.seconds += time.monotonic() - start
