"""The start of a worker process, and the journal from which its parent learns what killed it.

This module imports no NumPy, so that the thread limits are set before any numerical library loads.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import subprocess
import tempfile
from pathlib import Path
from typing import Any

# Corrupt memory may kill the process a few programs after the one at fault.
_REMEMBERED = 3
_journal: list[int] = []
_written = 0
_guard: subprocess.Popen[bytes] | None = None


def start(folder: str, scratch: str) -> None:
    """`folder` is this process's own; `scratch` holds the compilers' caches for the whole run."""
    global _guard
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TVM_NUM_THREADS"):
        os.environ.setdefault(name, "1")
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
    _journal[:] = [os.open(Path(folder, f"journal{k}"), os.O_WRONLY | os.O_CREAT) for k in range(_REMEMBERED)]


def note(item: Any) -> None:
    """Write down what is about to run. The file's time is also the heartbeat."""
    global _written
    if _journal:
        _written += 1
        file = _journal[_written % _REMEMBERED]
        try:
            os.lseek(file, 0, os.SEEK_SET)
            os.write(file, pickle.dumps((_written, item), pickle.HIGHEST_PROTOCOL))
        except OSError:  # A full disk must not stop the search.
            return


def beat() -> None:
    """A verdict may take hundreds of calls of the back end, and the time limit is for one."""
    if _journal and os.utime in os.supports_fd:
        os.utime(_journal[0])


def recall(folder: Path) -> list[Any]:
    """What the process in `folder` last noted, latest first."""
    found = []
    for file in folder.glob("journal*"):
        try:
            found.append(pickle.loads(file.read_bytes()))
        except Exception:  # It is empty, or the write was cut short.
            continue
    return [item for _, item in sorted(found, key=lambda pair: -pair[0])]


def heartbeat(folder: Path) -> int:
    return max((file.stat().st_mtime_ns for file in folder.glob("journal*")), default=0)
