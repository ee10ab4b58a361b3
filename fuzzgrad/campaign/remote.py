"""What runs on a dask worker: a sandbox for each of a run's slots, kept from task to task. This imports no dask."""

from __future__ import annotations

import asyncio
import multiprocessing
import pickle
import threading

import fuzzgrad
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.campaign import tasks
from fuzzgrad.campaign.sandbox import Sandbox
from fuzzgrad.errors import UsageError

# A run that is killed cannot call `end`, so a sandbox that gets no task for this long ends itself.
IDLE_SECONDS = 30.0
_slots: dict[tuple[str, int], _RemoteWorker] = {}
_lock = threading.Lock()


class _RemoteWorker:
    def __init__(self, key: tuple[str, int], timeout: float) -> None:
        self.key, self.sandbox = key, Sandbox(timeout)
        self.busy = threading.Lock()
        self.timer: threading.Timer | None = None

    def start_idle_timer(self) -> None:
        self.timer = threading.Timer(IDLE_SECONDS, self._expire)
        self.timer.daemon = True
        self.timer.start()

    def _expire(self) -> None:
        with _lock:
            idle = self.timer is threading.current_thread() and _slots.get(self.key) is self
            if idle:
                del _slots[self.key]
        if idle:
            self.close()

    def cancel_idle_timer(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
        self.timer = None

    def close(self) -> None:
        self.sandbox.stop.set()
        with self.busy:
            self.cancel_idle_timer()
            self.sandbox.__exit__()


def versions(backends: list[str]) -> dict[str, str | None]:
    """What is installed here. Every machine of a run must give the same answer."""
    found: dict[str, str | None] = {"fuzzgrad": fuzzgrad.__version__}
    for name in backends:
        try:
            found[name] = find_backend(name).version()
        except UsageError:
            found[name] = None
    return found


def survey(backends: list[str]) -> tuple[bool, dict[str, str | None]]:
    """Whether this process is daemonic, and so may start no other; and its versions."""
    return multiprocessing.current_process().daemon, versions(backends)


def perform(run: str, number: int, timeout: float, task: bytes, seconds: float) -> bytes:
    """The task and its result travel pickled, so that dask neither walks nor rebuilds them."""
    key, work = (run, number), pickle.loads(task)
    with _lock:
        if key not in _slots:
            _slots[key] = _RemoteWorker(key, timeout)
        slot = _slots[key]
        slot.busy.acquire()
        slot.cancel_idle_timer()
    try:
        return pickle.dumps(tasks.perform(work, slot.sandbox, seconds))
    finally:
        slot.start_idle_timer()
        slot.busy.release()


async def end(run: str) -> None:
    """Stop the run's tasks here and end its sandboxes, without blocking the worker's event loop."""
    with _lock:
        slots = [_slots.pop(key) for key in list(_slots) if key[0] == run]
    await asyncio.gather(*(asyncio.to_thread(slot.close) for slot in slots))
