"""One spawned worker process under Pebble, which is replaced when it dies, hangs or grows."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path
from typing import Any, TypeVar

import psutil
from pebble import ProcessExpired, ProcessPool

from fuzzgrad.campaign import child, worker
from fuzzgrad.errors import UsageError

T = TypeVar("T")
_START_SECONDS = 300
_GROWTH_MIB = 600


class Died(Exception):
    """The worker crashed or hung. `kind` says which, and `recent` is what it last noted, latest first."""

    def __init__(self, kind: str, reason: str, recent: list[Any]) -> None:
        super().__init__(reason)
        self.kind, self.reason, self.recent = kind, reason, recent


class Stopped(Exception):
    """The run is over."""


class Sandbox:
    """A process serves one back end, so that a framework can spoil no other's results."""

    def __init__(self, timeout: float, stop: threading.Event | None = None) -> None:
        self.timeout, self.stop = timeout, stop or threading.Event()
        self.deadline = float("inf")  # By `time.monotonic`.
        self.backend: str | None = None
        self.calls = 0
        self._pool: ProcessPool | None = None
        self._pid: int | None = None
        self._baseline = 0.0
        self._scratch = tempfile.TemporaryDirectory(prefix="fuzzgrad-", ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name, "process")

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *error: object) -> None:
        self.retire()
        self._scratch.cleanup()

    def call(self, backend: str, function: Callable[..., T], *args: Any) -> T:
        """`function(*args)` in a process that has `backend` loaded. Raises `Died` or `Stopped`."""
        if backend != self.backend or self.memory() > self._baseline + _GROWTH_MIB:
            self._start(backend)
        self.calls += 1
        return self._wait(function, args, self.timeout)

    def memory(self) -> float:
        """The worker's resident size, in MiB."""
        try:
            return psutil.Process(self._pid).memory_info().rss / 2**20 if self._pid else 0.0
        except psutil.Error:
            return 0.0

    def retire(self) -> None:
        """End the worker and whatever it started. The next call gets a new one."""
        if self._pool is not None:
            self._pool.stop()
            if self._pid is not None and os.name == "posix":
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._pid, signal.SIGKILL)
            self._pool.join()
        self._pool = self._pid = self.backend = None
        self.calls = 0
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, backend: str) -> None:
        self.retire()
        self._folder.mkdir()
        context = multiprocessing.get_context("spawn")
        folders = [str(self._folder), self._scratch.name]
        self._pool = ProcessPool(max_workers=1, context=context, initializer=child.start, initargs=folders)
        try:
            self._pid = self._wait(os.getpid, (), _START_SECONDS)
            self._wait(worker.load, (backend,), _START_SECONDS)
        except Died as death:
            raise UsageError(f"back end {backend!r} cannot be loaded: {death.reason}") from None
        self.backend, self._baseline = backend, self.memory()

    def _wait(self, function: Callable[..., T], args: tuple[Any, ...], timeout: float) -> T:
        assert self._pool is not None
        future = self._pool.schedule(function, args=list(args))
        beat, since = 0, time.monotonic()
        while not wait([future], 0.05).done:
            now = time.monotonic()
            if self.stop.is_set() or now > self.deadline:
                self.retire()
                raise Stopped
            if (latest := child.heartbeat(self._folder)) != beat:
                beat, since = latest, now
            elif now - since > timeout:
                raise self._death("timeout", f"no answer within {timeout:g} s")
        try:
            return future.result()
        except ProcessExpired as error:
            cause = signal.Signals(-error.exitcode).name if error.exitcode < 0 else f"exit code {error.exitcode}"
            raise self._death("crash", f"the process died with {cause}{self._last_words()}") from None

    def _last_words(self) -> str:
        lines = (self._folder / "log").read_bytes()[-2000:].decode(errors="replace").strip().splitlines()
        return f": {lines[-1].strip()[:160]}" if lines else ""

    def _death(self, kind: str, reason: str) -> Died:
        recent = child.recall(self._folder)
        self.retire()
        return Died(kind, reason, recent)
