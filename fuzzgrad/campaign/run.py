"""Run a plan: a thread for each worker, until the time is up or a signal says stop."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from fuzzgrad.campaign import tasks
from fuzzgrad.campaign.child import TaskError
from fuzzgrad.campaign.cluster import Cluster
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.pool import Lost, Machine, Perform, Worker, WorkerPool
from fuzzgrad.campaign.schedule import Schedule
from fuzzgrad.errors import UsageError, brief
from fuzzgrad.report.summary import Summary

# How long a run that has lost every worker of its cluster waits for a new one.
REPLACEMENT_SECONDS = 60.0
_MOST_THREADS = 4096


@contextlib.contextmanager
def stop_on_signals(stop: threading.Event) -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP set `stop`, so that the reports are still written."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Windows has no SIGHUP, and under nohup it is ignored on purpose.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def run(
    plan: Plan,
    progress: Callable[[Summary], None] | None = None,
    stop: threading.Event | None = None,
    schedule_of: Callable[[Plan], Any] = Schedule,
) -> Summary:
    """`progress` is called a few times a second. Setting `stop` ends the run at once, with what it has.

    `schedule_of` makes what hands out the tasks, which has the methods of `Schedule`.
    """
    stop = stop or threading.Event()
    if plan.scheduler is None:
        return _run(schedule_of(plan), Machine(plan, stop), progress, stop)
    with Cluster(plan, stop) as cluster:
        return _run(
            schedule_of(replace(plan, workers=cluster.size, lanes=[], ops={}, notes=[])), cluster, progress, stop
        )


def _run(
    schedule: Schedule, pool: WorkerPool, progress: Callable[[Summary], None] | None, stop: threading.Event
) -> Summary:
    turn = threading.Condition()
    futures: list[Future[bool]] = []
    last_busy, cause = 0.0, ""
    with ThreadPoolExecutor(_MOST_THREADS) as threads:
        try:
            while True:
                futures += [threads.submit(_serve, slot, schedule, turn, stop) for slot in pool.free_slots()]
                ended, working = wait(futures, 0.25)
                if any(future.exception() for future in ended):
                    break
                if working:
                    last_busy = schedule.elapsed
                elif any(future.result() for future in ended) or schedule.elapsed >= schedule.seconds:
                    break
                elif not pool.connected or schedule.elapsed - last_busy > REPLACEMENT_SECONDS:
                    cause = "no dask worker was left"
                    break
                elif stop.wait(0.25):
                    break
                with turn:
                    schedule.summary.seconds = schedule.elapsed
                    schedule.summary.incidents += pool.incidents()
                    if progress:
                        with contextlib.suppress(OSError):  # A lost log or terminal must not end the search.
                            progress(schedule.summary)
            schedule.summary.interrupted = stop.is_set()
        finally:
            stop.set()
    summary = schedule.close("it was interrupted" if schedule.summary.interrupted else cause)
    summary.incidents += pool.incidents()
    for future in futures:
        future.result()
    if schedule.refusal and not summary.total.programs:
        raise UsageError(schedule.refusal)
    return summary


def _serve(worker: Worker, schedule: Schedule, turn: threading.Condition, stop: threading.Event) -> bool:
    """Work until the run is over. False if the slot is lost first."""
    try:
        with worker() as perform:
            _work(perform, schedule, turn, stop)
    except Lost:
        return False
    return True


def _work(perform: Perform, schedule: Schedule, turn: threading.Condition, stop: threading.Event) -> None:
    loaded = None
    while not stop.is_set():
        with turn:
            assignment = schedule.next(loaded)
            if assignment is None:
                if not schedule.waiting:
                    return
                turn.wait(0.1)
                continue
        loaded, result = assignment.lane.backend, tasks.TaskResult(stopped=True)
        try:
            result = perform(assignment.task, schedule.time_left)
        except Lost:
            with turn:
                schedule.give_back(assignment)
            raise
        except UsageError as error:
            with turn:
                schedule.abandon(loaded, str(error))
        except Exception as error:  # One task's fault must not end the run.
            result.found.lose(str(error) if isinstance(error, TaskError) else brief(error))
        with turn:
            schedule.done(assignment, result)
            turn.notify_all()
