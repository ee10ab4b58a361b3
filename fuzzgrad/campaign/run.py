"""Run a plan: a thread for each worker, until the time is up or a signal says stop."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from fuzzgrad.campaign import tasks
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.sandbox import Sandbox
from fuzzgrad.campaign.schedule import Schedule
from fuzzgrad.errors import UsageError
from fuzzgrad.judge.verdict import brief
from fuzzgrad.report.summary import Summary

# Runs a task within so many seconds, and returns its result.
Perform = Callable[[tasks.Task, float], tasks.Result]
Worker = Callable[[], contextlib.AbstractContextManager[Perform]]


@contextlib.contextmanager
def stop_on_signals(stop: threading.Event) -> Iterator[None]:
    """Ctrl-C and SIGTERM set `stop`, so that the reports are still written."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _local_worker(timeout: float, stop: threading.Event) -> Iterator[Perform]:
    with Sandbox(timeout, stop) as sandbox:
        yield lambda task, seconds: tasks.perform(task, sandbox, seconds)


def run(plan: Plan, progress: Callable[[Summary], None] | None = None, stop: threading.Event | None = None) -> Summary:
    """`progress` is called a few times a second. Setting `stop` ends the run at once, with what it has."""
    stop = stop or threading.Event()
    schedule, turn = Schedule(plan), threading.Condition()
    workers: list[Worker] = [partial(_local_worker, plan.profile.timeout, stop)] * plan.workers
    with ThreadPoolExecutor(len(workers)) as threads:
        futures = [threads.submit(_serve, worker, schedule, turn, stop) for worker in workers]
        try:
            while wait(futures, 0.25).not_done:
                with turn:
                    schedule.summary.seconds = schedule.elapsed
                    if progress:
                        progress(schedule.summary)
            schedule.summary.interrupted = stop.is_set()
        finally:
            stop.set()
    summary = schedule.close()
    for future in futures:
        future.result()
    if schedule.refusal and not summary.total.programs:
        raise UsageError(schedule.refusal)
    return summary


def _serve(worker: Worker, schedule: Schedule, turn: threading.Condition, stop: threading.Event) -> None:
    loaded = None
    with worker() as perform:
        while not stop.is_set():
            with turn:
                ticket = schedule.next(loaded)
                if ticket is None:
                    if not schedule.waiting:
                        return
                    turn.wait(0.1)
                    continue
            loaded, result = ticket.lane.backend, tasks.Result(stopped=True)
            try:
                result = perform(ticket.task, schedule.time_left)
            except UsageError as error:
                with turn:
                    schedule.abandon(loaded, str(error))
            except Exception as error:  # One task's fault must not end the night.
                result.haul.errors.append(f"internal error, {brief(error)}")
            finally:
                with turn:
                    schedule.done(ticket, result)
                    turn.notify_all()
