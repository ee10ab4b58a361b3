"""The workers of a dask.distributed scheduler, as slots for a campaign. A slot is one thread of one worker."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from functools import partial
from typing import Any, TypeVar

from fuzzgrad.campaign import remote, tasks
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.pool import Lost, Perform, Worker
from fuzzgrad.errors import UsageError, brief

T = TypeVar("T")
# For the scheduler to answer, and then for a first worker to join it.
CONNECT_SECONDS = 10.0
WORKER_SECONDS = 10.0
# For a worker to import fuzzgrad.
_SURVEY_SECONDS = 120.0
_POLL_SECONDS = 0.5
# For each step of the shutdown.
_CLOSE_SECONDS = 2.0


class _GaveUp(Exception):
    pass


class Cluster:
    """Workers may join and leave during the run. `plan.workers` caps the slots in use, unless it is 0."""

    def __init__(self, plan: Plan, stop: threading.Event) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs fuzzgrad's dask extra; run: pip install distributed") from None
        self._dask, self._plan, self._stop = distributed, plan, stop
        self._run = uuid.uuid4().hex
        self._client: Any = None
        # By address, the threads of each usable worker. Several threads read it, so it is replaced and never changed.
        self._threads: dict[str, int] = {}
        self._surveyed: set[str] = set()
        self._taken: set[tuple[str, int]] = set()
        self._remarks: list[str] = []
        self._closed = threading.Event()
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> Cluster:
        with contextlib.ExitStack() as exits:
            # What dask would log over many lines reaches the user as one error or one incident.
            logger = logging.getLogger("distributed")
            exits.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
            exits.callback(self._close)
            self._connect()
            self._exits = exits.pop_all()
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()

    @property
    def size(self) -> int:
        """The number of slots to use."""
        slots = sum(self._threads.values())
        return min(slots, self._plan.workers or slots)

    @property
    def connected(self) -> bool:
        return self._client.status != "closed"

    def free_slots(self) -> list[Worker]:
        """A worker for each slot that nobody has taken, spread over the machines."""
        slots = sorted((k, address) for address, count in self._threads.items() for k in range(count))
        free = [(address, k) for k, address in slots if (address, k) not in self._taken]
        free = free[: max(0, self.size - len(self._taken))]
        self._taken.update(free)
        return [partial(self._worker, *slot) for slot in free]

    def incidents(self) -> list[str]:
        """Those since the last call."""
        return [self._remarks.pop(0) for _ in range(len(self._remarks))]

    def _connect(self) -> None:
        address = self._plan.scheduler
        if not address or not address.strip():
            raise UsageError("--scheduler needs an address, such as tcp://127.0.0.1:8786")
        connect = partial(self._dask.Client, address, timeout=CONNECT_SECONDS, set_as_default=False, name="fuzzgrad")
        try:
            self._client = _await(connect, 2 * CONNECT_SECONDS, self._stop.is_set)
            end = time.monotonic() + WORKER_SECONDS
            while not (threads := _await(self._client.nthreads, CONNECT_SECONDS, self._stop.is_set)):
                if self._stop.wait(0.1) or time.monotonic() > end:
                    break
            faults = _await(partial(self._admit, threads), _SURVEY_SECONDS, self._stop.is_set)
        except Exception as error:  # dask refuses a bad address in many ways.
            if self._stop.is_set():
                raise KeyboardInterrupt from None
            cause = "no answer" if isinstance(error, _GaveUp) else brief(error)
            raise UsageError(f"cannot reach the dask scheduler at {address}: {cause}") from None
        if faults:
            raise UsageError(faults[0])
        if not self._threads:
            raise UsageError(f"the dask scheduler at {address} has no workers; run: dask worker {address} --no-nanny")

    def _admit(self, threads: dict[str, int]) -> list[str]:
        """Take note of who is there now, and say why any newcomer cannot serve."""
        self._remarks += [f"the dask worker {address} was lost" for address in self._threads.keys() - threads.keys()]
        self._threads = {address: count for address, count in self._threads.items() if address in threads}
        self._surveyed &= threads.keys()
        if not (new := sorted(threads.keys() - self._surveyed)):
            return []
        backends = list(self._plan.ops)
        answers = self._client.run(remote.survey, backends, workers=new, on_error="return")
        self._surveyed.update(answers)
        faults = {address: _fault(answer, remote.versions(backends)) for address, answer in answers.items()}
        self._threads = self._threads | {address: threads[address] for address in faults if not faults[address]}
        return [f"the dask worker {address} {fault}" for address, fault in faults.items() if fault]

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            try:
                faults = _await(lambda: self._admit(self._client.nthreads()), _SURVEY_SECONDS, self._closed.is_set)
                self._remarks += faults
            except (Exception, asyncio.CancelledError):
                # The client tries to connect again for a while, and then closes.
                if not self.connected:
                    self._threads = {}
                    self._remarks.append(f"the dask scheduler at {self._plan.scheduler} was lost")
                    return

    @contextlib.contextmanager
    def _worker(self, address: str, number: int) -> Iterator[Perform]:
        try:
            yield partial(self._perform, address, number)
        except Lost:
            self._stop.wait(2 * _POLL_SECONDS)  # This gives `_watch` the time to notice that the worker is gone.
            self._taken.discard((address, number))
            raise

    def _perform(self, address: str, number: int, task: tasks.Task, seconds: float) -> tasks.TaskResult:
        arguments = self._run, number, self._plan.profile.timeout, pickle.dumps(task), seconds
        key, submitted = f"fuzzgrad-{uuid.uuid4().hex}", []

        def call() -> bytes:
            submitted.append(self._client.submit(remote.perform, *arguments, key=key, workers=[address]))
            return submitted[0].result()

        try:
            # A task that is tied to a dead worker would wait for ever.
            answer = _await(call, seconds + 1, lambda: self._stop.is_set() or address not in self._threads)
        except _GaveUp:
            if address in self._threads:
                return tasks.TaskResult(stopped=True)
            raise Lost from None
        except (CancelledError, asyncio.CancelledError, self._dask.KilledWorker):
            raise Lost from None
        except Exception:
            if self._client.status != "running":
                raise Lost from None
            raise
        finally:
            for future in submitted:
                future.release()
        return pickle.loads(answer)

    def _close(self) -> None:
        self._closed.set()
        if self._client is None:
            return
        end = partial(self._client.run, remote.end, self._run, workers=list(self._threads), on_error="ignore")
        for step in [end] * bool(self._threads) + [self._client.close]:
            # Whatever is out of reach ends its sandboxes when they have been idle for a while.
            with contextlib.suppress(Exception):
                _await(step, _CLOSE_SECONDS, lambda: False)


def _fault(answer: Any, ours: dict[str, str | None]) -> str:
    """Why a worker that gave this answer to `remote.survey` cannot serve, if it cannot."""
    if isinstance(answer, BaseException):
        return f"cannot run fuzzgrad: {brief(answer)}"
    daemonic, theirs = answer
    if daemonic:
        return "is daemonic, so it cannot start processes; start it with DASK_DISTRIBUTED__WORKER__DAEMON=False"
    for name, version in ours.items():
        if theirs[name] != version:
            return f"has {f'{name} {theirs[name]}' if theirs[name] else f'no {name}'}, but this machine has {version}"
    return ""


def _await(function: Callable[[], T], seconds: float, give_up: Callable[[], bool]) -> T:
    """`function()`, in a thread that is left behind on giving up: dask's calls can block on a dead peer."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    end = time.monotonic() + seconds
    threading.Thread(target=call, daemon=True).start()
    while not wait([future], 0.05).done:
        if give_up() or time.monotonic() > end:
            raise _GaveUp
    return future.result()
