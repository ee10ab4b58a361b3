"""One worker process, which is replaced when it dies, hangs or grows.

It is no pool of one: a pool hides how its worker ended, and waits for ever for an answer that a death cut short.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from fuzzgrad.backends.registry import find_backend
from fuzzgrad.campaign import child, worker
from fuzzgrad.errors import UsageError, exit_cause

T = TypeVar("T")
_START_SECONDS = 300
_GROWTH_MIB = 600
_POLL_SECONDS = 0.05
# These signals come from a person or the system. Each may still be a program's fault, as when it fills the memory, so
# a call that is killed this many times in a row has crashed.
_KILLS, _MOST_KILLS = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT"), 4
# Loading a framework takes long enough to be killed many times by chance.
_MOST_STARTS = 20
_served: dict[str, str] = {}


@dataclass(eq=False)
class Died(Exception):
    """The worker crashed or hung, as `kind` says, or it was `killed` from outside.

    `recent` is what it last noted, latest first, with the latest `label`. `progress` is what the task last reported.
    """

    kind: str
    reason: str
    killed: bool
    recent: list[Any]
    label: str
    progress: Any


class Stopped(Exception):
    """The run is over."""


def _context(backend: str) -> Any:
    """A fork server holds the framework ready. A process has only one, which serves the first back end that asks."""
    declared = find_backend(backend)
    if not (declared.forks and sys.platform == "linux") or _served.setdefault("backend", backend) != backend:
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__package__}.preload", f"{__package__}.tasks", declared.driver])
    return context


class Sandbox:
    """A process serves one back end, so that a framework can spoil no other's results.

    `incident` tells of the latest death that was made good by a new process. A caller marks the process as `tainted`
    if its memory may be corrupt. A new process first loads the modules in `imports`, whose size is no growth.
    """

    def __init__(self, timeout: float, stop: threading.Event | None = None) -> None:
        self.timeout, self.stop = timeout, stop or threading.Event()
        self.deadline = float("inf")  # By `time.monotonic`.
        self.backend: str | None = None
        self.calls, self.tainted = 0, False
        self.incident = ""
        self.imports: tuple[str, ...] = ()
        self._process: Any = None
        self._connection: Any = None
        self._baseline = 0.0
        self._scratch = tempfile.TemporaryDirectory(prefix="fuzzgrad-", ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name, "process")

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *error: object) -> None:
        self.retire()
        self._scratch.cleanup()

    def call(self, backend: str, function: Callable[..., T], *args: Any, attempts: int = _MOST_KILLS) -> T:
        """`function(*args)` in a process that has `backend` loaded. Raises `Died`, `Stopped` or `TaskError`."""
        if self.backend and self._process.exitcode is not None:
            self.incident = f"a {self.backend} worker died between two tasks, with {exit_cause(self._process.exitcode)}"
            self.retire()
        if backend != self.backend or self.memory() > self._baseline + _GROWTH_MIB:
            self._start(backend)
        self.calls += 1
        try:
            return self._ask(function, args, self.timeout)
        except Died as death:
            if not death.killed or attempts == 1:
                raise
            reason = death.reason
        result = self.call(backend, function, *args, attempts=attempts - 1)
        self.incident = f"a {backend} worker was killed: {reason}"
        return result

    def memory(self) -> float:
        """The worker's resident size, in MiB."""
        try:
            return psutil.Process(self._process.pid).memory_info().rss / 2**20 if self._process else 0.0
        except psutil.Error:
            return 0.0

    def retire(self) -> None:
        """End the worker and whatever it started. The next call gets a new one."""
        if self._process is not None:
            if os.name == "posix":
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join()
            self._connection.close()
        self._process = self._connection = self.backend = None
        self.calls, self.tainted = 0, False
        shutil.rmtree(self._folder, ignore_errors=True)

    def start_untuned(self, backend: str) -> None:
        """A new process with the framework's own settings. It is slow, so it is marked as one that no search keeps."""
        self._start(backend, tuned=False)
        self.tainted = True

    def _start(self, backend: str, tuned: bool = True) -> None:
        for attempt in range(1, _MOST_STARTS + 1):
            self._spawn(_context(backend))
            try:
                self._ask(worker.load, (backend, self.imports, tuned), _START_SECONDS)
                break
            except child.TaskError as error:
                raise UsageError(f"back end {backend!r} cannot be loaded: {error}") from None
            except Died as death:
                if not death.killed or attempt == _MOST_STARTS:
                    raise UsageError(f"back end {backend!r} cannot be loaded: {death.reason}") from None
                self.incident = f"a {backend} worker was killed: {death.reason}"
        self.backend, self._baseline = backend, self.memory()
        (self._folder / "log").write_bytes(b"")  # What a framework says as it loads explains no later crash.

    def _spawn(self, context: Any) -> None:
        self.retire()
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / "log").touch()
        ours, theirs = context.Pipe()
        process = context.Process(target=child.serve, args=(theirs, str(self._folder), self._scratch.name), daemon=True)
        with theirs:
            process.start()
        self._process, self._connection = process, ours

    def _ask(self, function: Callable[..., T], args: tuple[Any, ...], timeout: float) -> T:
        with contextlib.suppress(OSError):  # It has just died, which the loop finds.
            self._connection.send((function, args))
        beat, since, progress = 0, time.monotonic(), None
        while True:
            word, value = self._receive()
            if word == "returned":
                return value
            if word == "raised":
                raise value
            progress = value if word == "progress" else progress
            now = time.monotonic()
            if self.stop.is_set() or now > self.deadline:
                self.retire()
                raise Stopped
            if not word and self._process.exitcode is not None:
                reason = f"the process died with {exit_cause(self._process.exitcode)}{self._last_log_line()}"
                raise self._death("crash", reason, exit_cause(self._process.exitcode) in _KILLS, progress)
            if (latest := child.heartbeat(self._folder)) != beat:
                beat, since = latest, now
            elif now - since > timeout:
                raise self._death("timeout", f"no answer within {timeout:g} s", False, progress)

    def _receive(self) -> tuple[str, Any]:
        """The worker's next message, or an empty word after a short wait."""
        try:
            if self._connection.poll(_POLL_SECONDS):
                return self._connection.recv()
        except (EOFError, OSError):
            self._process.join(_POLL_SECONDS)
        return "", None

    def _last_log_line(self) -> str:
        lines = (self._folder / "log").read_bytes()[-2000:].decode(errors="replace").strip().splitlines()
        return f": {lines[-1].strip()[:160]}" if lines else ""

    def _death(self, kind: str, reason: str, killed: bool, progress: Any) -> Died:
        recent, label = child.recall(self._folder)
        self.retire()
        return Died(kind, reason, killed, recent, label, progress)
