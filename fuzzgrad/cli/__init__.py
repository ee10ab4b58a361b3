"""The command line. Each command is imported when it is run, so that `--help` answers at once."""

from __future__ import annotations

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
        module, function = arguments.command.split(".")
        code = getattr(importlib.import_module(f"fuzzgrad.cli.{module}"), function)(arguments)
        sys.stdout.flush()
        return code
    except UsageError as error:
        complain(error)
        return 2
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    except BrokenPipeError:
        # The reader left, as `head` does. Python's last flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def complain(message: object) -> None:
    print(f"fuzzgrad: {printable(message)}", file=sys.stderr)
