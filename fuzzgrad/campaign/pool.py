"""Where a campaign's tasks run: the slots of this machine, and what a cluster's have in common with them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Protocol

from fuzzgrad.campaign import tasks
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.sandbox import Sandbox

# Runs a task within so many seconds, and returns its result.
Perform = Callable[[tasks.Task, float], tasks.TaskResult]
Worker = Callable[[], contextlib.AbstractContextManager[Perform]]


class Lost(Exception):
    """A slot's machine is gone, through no fault of the task that it had."""


class WorkerPool(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def connected(self) -> bool:
        """Whether a lost slot can still be replaced."""

    def free_slots(self) -> list[Worker]:
        """The slots that have come up since the last call."""

    def incidents(self) -> list[str]:
        """What went wrong since the last call."""


class Machine:
    """`plan.workers` sandboxes here."""

    connected = True

    def __init__(self, plan: Plan, stop: threading.Event) -> None:
        self.size = self._free = plan.workers
        self._timeout, self._stop = plan.profile.timeout, stop

    def free_slots(self) -> list[Worker]:
        free, self._free = self._free, 0
        return [self._worker] * free

    def incidents(self) -> list[str]:
        return []

    @contextlib.contextmanager
    def _worker(self) -> Iterator[Perform]:
        with Sandbox(self._timeout, self._stop) as sandbox:
            yield lambda task, seconds: tasks.perform(task, sandbox, seconds)
