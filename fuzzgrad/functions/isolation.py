"""A user's function in a process of its own, so that a crash or a hang is a finding. The search stays in this one."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import cloudpickle
import psutil

from fuzzgrad.errors import UsageError, brief, exit_cause
from fuzzgrad.functions.arguments import Argument, Request
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import Fatal
from fuzzgrad.functions.worker import send
from fuzzgrad.judge.trial import quietly
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Observation, Subject

T = TypeVar("T")
# From the call to a subject: the name of an attribute, and then methods with their arguments.
Recipe = tuple[Any, ...]
_START_SECONDS = 300


class CannotIsolate(UsageError):
    """The function cannot be sent to another process."""


class IsolatedCall(UserCall):
    """Whatever runs the function raises `Fatal` if that ends the worker, or takes over `timeout` seconds."""

    timeout: float

    def __init__(self, request: Request, seed: int, timeout: float) -> None:
        super().__init__(request, seed)
        self.timeout = timeout
        try:
            self._first_question = cloudpickle.dumps((None, (request, seed)))
        except Exception as error:
            raise CannotIsolate(f"{self.name} cannot be sent to another process: {brief(error)}") from error
        self.subject = RemoteSubject(self, self.subject, ("subject",))
        self.reference = self.reference and RemoteSubject(self, self.reference, ("reference",))
        self._process: subprocess.Popen[bytes] | None = None
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._pid: int | None = None
        self._discovered = False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with quietly():
                yield
        finally:
            self._stop()

    def discover(self) -> None:
        with contextlib.suppress(Fatal):  # The example's own trial will report that.
            found = self.apply(_discover)[len(self.arguments) :]
            self.arguments += found
            self.originals += [None] * len(found)
            self._discovered = True

    def apply(self, function: Callable[..., T], *args: Any) -> T:
        if self._pid is None:
            self._start()
        return self._ask(pickle.dumps((function, args)), self.timeout)

    def _start(self) -> None:
        if self._process is None:
            command = [sys.executable, "-m", "fuzzgrad.functions.worker", self.hooks.backend.name]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
            self._messages = queue.SimpleQueue()
            threading.Thread(target=_read, args=(self._process, self._messages), daemon=True).start()
        try:
            self._pid = self._next(_START_SECONDS)[1]
            self._ask(self._first_question, _START_SECONDS)
            self._ask(pickle.dumps((_adopt, (self.hooks.settings(), self._discovered))), _START_SECONDS)
        except (Fatal, Exception) as error:
            raise CannotIsolate(f"{self.name} cannot be loaded in another process: {brief(error)}") from error

    def _ask(self, question: bytes, timeout: float) -> Any:
        assert self._process is not None and self._process.stdin is not None
        with contextlib.suppress(OSError):  # It has ended, as its next message says.
            send(self._process.stdin, question)
        while (message := self._next(timeout))[0] == "called":
            self.calls += 1
            self.on_call()
        if message[0] == "raised":
            raise message[1]
        _, result, unchecked, missed = message
        for name in unchecked.keys() - self.unchecked.keys():
            self.leave_out(name, unchecked[name], needed=name in missed)
        return result

    def _next(self, timeout: float) -> Any:
        try:
            message = self._messages.get(timeout=timeout)
        except queue.Empty:
            assert self._process is not None
            _kill(self._pid or self._process.pid)
            while (message := self._messages.get())[0] not in ("ended", "exited"):
                pass
            self._lost(message)
            raise Fatal("timeout", f"a call gives no answer within {timeout:g} s") from None
        if message[0] in ("ended", "exited"):
            self._lost(message)
            raise Fatal("crash", f"the process dies with {exit_cause(message[1])}")
        return message

    def _lost(self, message: Any) -> None:
        """A forked process has "ended", and the next is on its way. Otherwise the whole worker has "exited"."""
        self._pid = None
        if message[0] == "exited":
            self._stop()

    def _stop(self) -> None:
        if (process := self._process) is not None:
            if process.poll() is None:
                _kill(process.pid)
            process.wait()
            with contextlib.suppress(OSError):
                process.stdin.close()  # type: ignore[union-attr]
        self._process = self._pid = None


def _read(process: subprocess.Popen[bytes], messages: queue.SimpleQueue[Any]) -> None:
    assert process.stdout is not None
    with process.stdout, contextlib.suppress(Exception):  # The stream ends, perhaps within a message.
        while True:
            messages.put(pickle.load(process.stdout))
    messages.put(("exited", process.wait()))


def _kill(pid: int) -> None:
    """A process and all that it has started."""
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                process.kill()


def _discover(call: UserCall) -> list[Argument]:
    call.discover()
    return call.arguments


def _adopt(call: UserCall, settings: dict[str, Any], discovered: bool) -> None:
    call.hooks.adopt(settings)
    if discovered:
        call.discover()


def _answer(call: UserCall, recipe: Recipe, method: str, case: Case) -> Any:
    subject = getattr(call, recipe[0])
    for name, args in recipe[1:]:
        subject = getattr(subject, name)(*args)[0]
    return getattr(subject, method)(case)


class RemoteSubject(Subject):
    """The worker makes the subject by `recipe`. Its `local` twin answers whatever needs no call of the function."""

    def __init__(self, call: IsolatedCall, local: Subject, recipe: Recipe) -> None:
        self.call, self.local, self.recipe = call, local, recipe
        self.conjugates, self.has_units, self.absolute_error = local.conjugates, local.has_units, local.absolute_error
        self.is_derivative, self.basis, self.observed_twice = local.is_derivative, local.basis, True

    def values(self, case: Case) -> dict[str, Any]:
        return self.call.apply(_answer, self.recipe, "values", case)

    def observe(self, case: Case) -> Observation:
        return self.call.apply(_answer, self.recipe, "observe", case)

    def refuses(self, error: Exception) -> bool:
        return self.local.refuses(error)

    def in_float64(self) -> Subject | None:
        return self.local.in_float64() and self

    def _derive(self, name: str, *args: Any) -> tuple[Subject, Case]:
        local, case = getattr(self.local, name)(*args)
        return RemoteSubject(self.call, local, (*self.recipe, (name, args))), case

    def forward_mode(self, case: Case, i: int) -> tuple[Subject, Case]:
        return self._derive("forward_mode", case, i)

    def derivative(self, case: Case) -> tuple[Subject, Case]:
        return self._derive("derivative", case)

    def tangent(self, case: Case, nested: bool) -> tuple[Subject, Case]:
        return self._derive("tangent", case, nested)
