"""One line on a terminal that says what a long call is doing."""

from __future__ import annotations

import shutil
import sys
import time

from fuzzgrad.functions import session

# Seconds before the line first shows, and between its updates.
_QUIET, _INTERVAL = 3.0, 0.2


class Progress:
    def __init__(self, name: str) -> None:
        self.name, self.doing = name, "checking the example"
        self._start = time.monotonic()
        self._next = self._start + _QUIET if sys.stderr is not None and sys.stderr.isatty() else float("inf")
        self._width = 0

    def update(self) -> None:
        session.current.on_call()
        if (now := time.monotonic()) >= self._next:
            self._next = now + _INTERVAL
            self._write(f"fuzzgrad: {self.name}: {self.doing} ({now - self._start:.0f} s)")

    def clear(self) -> None:
        if self._width:
            self._write("")

    def _write(self, text: str) -> None:
        text = text[: shutil.get_terminal_size().columns - 1]
        print(f"\r{text.ljust(self._width)}\r", end="", file=sys.stderr, flush=True)
        self._width = len(text)
