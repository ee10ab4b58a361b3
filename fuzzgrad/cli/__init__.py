"""The command line. Each command is imported when it is run, so that `--help` answers at once."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import sys
from collections.abc import Sequence

from fuzzgrad.cli.arguments import parser
from fuzzgrad.errors import UsageError, printable


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parser().parse_args(argv)
        if given := getattr(arguments, "backends", None):
            from fuzzgrad.backends.registry import resolve

            arguments.backends = tuple(dict.fromkeys(map(resolve, given)))
        module, function = arguments.command.split(".")
        code = getattr(importlib.import_module(f"fuzzgrad.cli.{module}"), function)(arguments)
        print(end="", flush=True)
        return code
    except UsageError as error:
        complain(error)
        return 2
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    except BrokenPipeError:  # The reader left, as `head` does.
        return 141
    except OSError as error:
        complain(f"{error.filename or 'input or output failed'}: {error.strerror or error}")
        return 2
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python's own last flush would fail too, and change the exit code.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def complain(message: object) -> None:
    with contextlib.suppress(OSError):
        print(f"fuzzgrad: {printable(message)}", file=sys.stderr)
