"""How long a call has taken: one line on a terminal that says what it is doing, and a limit on each case."""

from __future__ import annotations

import contextlib
import math
import shutil
import sys
import time
from collections.abc import Iterator

from fuzzgrad.functions import session

# Seconds before the line first shows, and between its updates.
_QUIET, _INTERVAL = 3.0, 0.2


class TooSlow(BaseException):
    """A case has run out of time. Not an `Exception`, or the judge would see a refusal."""


class Progress:
    def __init__(self, name: str) -> None:
        self.name, self.doing = name, "checking the example"
        self._start = time.monotonic()
        self._next = self._start + _QUIET if sys.stderr is not None and sys.stderr.isatty() else math.inf
        self._width, self._deadline = 0, math.inf

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """A call of the function that begins later than this raises `TooSlow`."""
        self._deadline = time.monotonic() + seconds
        try:
            yield
        finally:
            self._deadline = math.inf

    def update(self) -> None:
        session.current.on_call()
        if (now := time.monotonic()) > self._deadline:
            raise TooSlow
        if now >= self._next:
            self._next = now + _INTERVAL
            self._write(f"fuzzgrad: {self.name}: {self.doing} ({now - self._start:.0f} s)")

    def clear(self) -> None:
        if self._width:
            self._write("")

    def _write(self, text: str) -> None:
        text = text[: shutil.get_terminal_size().columns - 1]
        print(f"\r{text.ljust(self._width)}\r", end="", file=sys.stderr, flush=True)
        self._width = len(text)
