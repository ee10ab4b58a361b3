"""The exceptions that fuzzgrad raises on purpose, under one root."""

from __future__ import annotations

import difflib
import signal
from collections.abc import Iterable
from typing import Any


class FuzzgradError(Exception):
    """The root of every exception that fuzzgrad raises on purpose."""


class UsageError(FuzzgradError, ValueError):
    """An argument, a name or a file is not what fuzzgrad needs. The command line exits with 2."""


class Unsupported(FuzzgradError):
    """A back end cannot do what a program asks. That is neither a pass nor a finding."""


class _CheckError(FuzzgradError, AssertionError):
    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class GradientMismatch(_CheckError):
    """The gradient is wrong. `report` holds the `Report` that proves it."""


class Inconclusive(_CheckError):
    """Too little could be decided to call the gradient right or wrong. `report` says why."""


def unknown_name(what: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, with the near matches or else the choices."""
    choices = sorted(known)
    near = difflib.get_close_matches(str(name), choices, n=3, cutoff=0.55)
    if near:
        return UsageError(f"unknown {what} {name!r}; did you mean {' or '.join(map(repr, near))}?")
    shown = ", ".join(choices[:16]) + (", ..." if len(choices) > 16 else "")
    return UsageError(f"unknown {what} {name!r}; choose from {shown}")


def is_misspelt(name: str, known: Iterable[str]) -> bool:
    """Whether an unknown name is so much like a known one that it is hardly that of some other plug-in."""
    return bool(difflib.get_close_matches(name.lower(), [each.lower() for each in known], cutoff=0.75))


def exit_cause(code: int) -> str:
    """How a process ended, from its exit code, which is negative for a signal."""
    return next((each.name for each in signal.Signals if each == -code), f"exit code {code}")


def printable(text: object) -> str:
    """One line without control characters, so that a file's text cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def brief(error: BaseException) -> str:
    """An exception on one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".rstrip(": ")
