"""`fuzzgrad run`."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from fuzzgrad.campaign import run as campaign
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.cli import complain
from fuzzgrad.errors import UsageError
from fuzzgrad.program.files import write_text
from fuzzgrad.report import text
from fuzzgrad.report.summary import Summary
from fuzzgrad.strategies.profiles import load_profile

_LOG_SECONDS = 30
_REPORTS: dict[str, Callable[[Summary], str]] = {
    "json": lambda summary: json.dumps(summary.as_json(), indent=2) + "\n",
}


def run(arguments: argparse.Namespace) -> int:
    plan = _plan(arguments)
    reports = {name: path for name in _REPORTS if (path := getattr(arguments, name)) is not None}
    for name, path in reports.items():
        _check_writable(f"--{name}", path)
    stop, unwritten = threading.Event(), False
    with campaign.stop_on_signals(stop):
        with _progress(plan) as progress:
            summary = campaign.run(plan, progress, stop)
        for name, path in reports.items():
            try:
                write_text(path, _REPORTS[name](summary))
            except OSError as error:
                complain(f"{path}: could not be written: {error.strerror}")
                unwritten = True
        print(text.render(summary))
    return summary.exit_code or 2 * unwritten


def _plan(arguments: argparse.Namespace) -> Plan:
    given = {key: getattr(arguments, key) for key in ("backends", "modes", "dtypes", "ops", "timeout")}
    profile = replace(load_profile(arguments.profile), **{key: v for key, v in given.items() if v is not None})
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Plan(
        profile,
        arguments.corpus,
        seed=secrets.randbelow(2**32) if arguments.seed is None else arguments.seed,
        workers=arguments.workers or cores,
        seconds=arguments.time or (None if arguments.examples else profile.time),
        examples=arguments.examples,
        device=arguments.device,
        scheduler=arguments.scheduler,
    )


def _check_writable(flag: str, path: Path) -> None:
    """Better now than after the night."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
        raise UsageError(f"{flag}: cannot write a file at {path}")


@contextlib.contextmanager
def _progress(plan: Plan) -> Iterator[Callable[[Summary], None]]:
    """A live line on a terminal; in a log, a line every half minute."""

    def line(summary: Summary) -> str:
        tallies = summary.lanes.values()
        clock = f"{summary.seconds:.0f}{f'/{plan.seconds:.0f}' if plan.seconds else ''} s"
        counts = [f"{sum(t.verdicts[name] for t in tallies)} {name}" for name in ("pass", "fail", "inconclusive")]
        programs, new = sum(t.programs for t in tallies), len(summary.standing("new", "regressed"))
        return f"{clock}  {programs} programs  {'  '.join(counts)}  {new} new findings"

    if sys.stderr.isatty():
        with Live(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as live:
            yield lambda summary: live.update(Text(line(summary)), refresh=True)
        return
    logged = 0.0

    def log(summary: Summary) -> None:
        nonlocal logged
        if summary.seconds - logged >= _LOG_SECONDS:
            logged = summary.seconds
            with contextlib.suppress(OSError):  # A lost log must not end the search.
                print(line(summary), file=sys.stderr, flush=True)

    yield log
