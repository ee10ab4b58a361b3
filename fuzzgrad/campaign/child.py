"""The life of a worker process, and the journal from which its parent learns what killed it.

This module imports no NumPy, so that the thread limits are set before any numerical library loads.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import subprocess
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fuzzgrad.errors import UsageError, brief

# Corrupt memory may kill the process a few programs after the one at fault.
_REMEMBERED = 3
_THREAD_LIMITS = """OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS VECLIB_MAXIMUM_THREADS TVM_NUM_THREADS
TF_NUM_INTRAOP_THREADS TF_NUM_INTEROP_THREADS"""
_journal: list[int] = []
_heartbeat_file: list[int | str] = []
_parent: list[Connection] = []
_written = 0
_latest: tuple[Any, bytes] = None, pickle.dumps(None)
_guard: subprocess.Popen[bytes] | None = None


class TaskError(Exception):
    """A task raised. The original stays in the worker, since to unpickle it could import a framework."""


def serve(connection: Connection, folder: str, scratch: str) -> None:
    """Answer each `(function, args)` with "returned" or "raised" and a value, until the parent hangs up.

    `folder` is this process's own; `scratch` holds the compilers' caches for the whole run.
    """
    _start(folder, scratch)
    _parent.append(connection)
    while True:
        request = connection.recv_bytes()
        try:
            function, args = pickle.loads(request)
            connection.send(("returned", function(*args)))
        except Exception as error:
            connection.send(("raised", error if type(error) is UsageError else TaskError(brief(error))))
        except SystemExit as stop:  # An orderly exit would wait for the framework's threads, and look like a hang.
            os._exit(stop.code if isinstance(stop.code, int) else int(stop.code is not None))


def report(progress: Any) -> None:
    """Tell the parent what the task has done so far, so that a death does not take it along."""
    for connection in _parent:
        connection.send(("progress", progress))


def limit_threads() -> None:
    for name in _THREAD_LIMITS.split():
        os.environ.setdefault(name, "1")


def _start(folder: str, scratch: str) -> None:
    global _guard
    # To its parent this process is a daemon, which ends with it. It may still start others.
    multiprocessing.current_process().daemon = False
    limit_threads()
    # JAX would take three quarters of a GPU's memory, which the workers share.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = os.path.join(scratch, "hypothesis")
    log = os.open(Path(folder, "log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    open_journal(folder)
    parent = multiprocessing.parent_process()
    if os.name == "posix" and parent is not None:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # A process group of our own keeps Ctrl-C away and gathers our compilers. The guard kills that group when
        # the parent's pipe closes, which it does even after SIGKILL, and even while we hang in native code.
        os.setsid()
        _guard = subprocess.Popen(["/bin/sh", "-c", "read line; kill -9 0"], stdin=parent.sentinel)


def open_journal(folder: str) -> None:
    # Without O_BINARY, Windows would rewrite each byte of a pickle that looks like a line ending.
    flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
    _journal[:] = [os.open(Path(folder, f"journal{k}"), flags) for k in range(_REMEMBERED)]
    # Windows sets a file's time only by its name.
    _heartbeat_file[:] = [_journal[0] if os.utime in os.supports_fd else os.path.join(folder, "journal0")]


def note(item: Any, label: str = "") -> None:
    """Write down what is about to run; the same item again only gets a new `label`. The file's time is a heartbeat."""
    global _written, _latest
    if _journal:
        if item is not _latest[0]:
            _written, _latest = _written + 1, (item, pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
        file = _journal[_written % _REMEMBERED]
        try:
            os.lseek(file, 0, os.SEEK_SET)
            os.write(file, pickle.dumps((_written, label, _latest[1])))
        except OSError:  # A full disk must not stop the search.
            return


def beat() -> None:
    """A verdict may take hundreds of calls of the back end, and the time limit is for one."""
    for file in _heartbeat_file:
        os.utime(file)


def recall(folder: Path) -> tuple[list[Any], str]:
    """What the process in `folder` last noted, latest first, and the label of the latest."""
    found = []
    for file in folder.glob("journal*"):
        try:
            number, label, item = pickle.loads(file.read_bytes())
            found.append((number, label, pickle.loads(item)))
        except Exception:  # It is empty, or the write was cut short.
            continue
    found.sort(key=lambda entry: -entry[0])
    return [item for _, _, item in found], next((label for _, label, item in found if item is not None), "")


def heartbeat(folder: Path) -> int:
    return max((file.stat().st_mtime_ns for file in folder.glob("journal*")), default=0)
