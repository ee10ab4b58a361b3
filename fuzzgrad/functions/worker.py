"""The process in which an isolated function runs. It answers `isolation.py` over its standard input and output.

On Linux it loads the framework once and forks for each start, so that trying a crash again takes no seconds.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import signal
import sys
import time
import traceback
from typing import IO, Any

import cloudpickle

from fuzzgrad.backends.registry import load_backend, load_hooks
from fuzzgrad.errors import brief
from fuzzgrad.functions.call import UserCall

# Seconds between looks at whether the forked process, and the one that asked for it, are still there.
_POLL = 0.01


def send(stream: IO[bytes], *message: Any) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()


def main() -> None:
    # What the user's function prints goes to the standard error, and it reads nothing of ours.
    questions, answers = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = os.getppid()
    hooks = load_hooks(load_backend(sys.argv[1]))
    hooks.warm_up()
    # Two backward passes in one call could together take longer than one call may.
    type(hooks).reverse_modes = hooks.reverse_modes[1:] or hooks.reverse_modes
    if sys.platform != "linux":
        return _serve(questions, answers)
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while os.getppid() == parent:
        if not (child := os.fork()):
            try:
                _serve(questions, answers)
            finally:
                os._exit(0)
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if os.getppid() != parent:
                os.kill(child, signal.SIGKILL)
            time.sleep(_POLL)
        send(answers, "ended", os.waitstatus_to_exitcode(ended[1]))


def _serve(questions: io.FileIO, answers: IO[bytes]) -> None:
    """Each question is a function, which is given the call. The first makes that call."""
    send(answers, "started", os.getpid())
    reader, call = io.BufferedReader(questions), None
    with contextlib.ExitStack() as stack, contextlib.suppress(EOFError):
        while True:
            (question,) = pickle.load(reader)
            try:
                function, args = pickle.loads(question)
                if call is None:
                    call, result = UserCall(*args), None
                    call.on_call = lambda: send(answers, "called")
                    stack.enter_context(call.running())
                else:
                    result = function(call, *args)
                send(answers, "returned", result, call.unchecked, call.missed)
            except Exception as error:
                send(answers, "raised", _portable(error))


def _portable(error: Exception) -> Exception:
    """The exception with its traceback as a note, or a stand-in if it cannot be pickled."""
    notes = ["In the isolated process:\n" + "".join(traceback.format_tb(error.__traceback__)[-5:])]
    try:
        error = pickle.loads(cloudpickle.dumps(error))
        pickle.dumps(error)
    except Exception:
        error = RuntimeError(brief(error))
    vars(error)["__notes__"] = notes
    return error


if __name__ == "__main__":
    main()
