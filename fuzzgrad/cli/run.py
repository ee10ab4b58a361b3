"""`fuzzgrad run`."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from fuzzgrad.campaign import run as campaign
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.schedule import Schedule
from fuzzgrad.cli import complain
from fuzzgrad.errors import UsageError, brief
from fuzzgrad.functions.script import script as function_script
from fuzzgrad.library import run as library
from fuzzgrad.library.schedule import PackageSchedule
from fuzzgrad.program.files import require_writable, write_text
from fuzzgrad.report import html, junit, markdown, text
from fuzzgrad.report.summary import CurvePoint, Summary
from fuzzgrad.selftest.classic import noise_curve
from fuzzgrad.strategies.profiles import load_profile

_LOG_SECONDS = 30
_CURVE_SECONDS = 1.0
_MOST_TRIALS = 8
_REPORTS: dict[str, Callable[[Summary], str]] = {
    "json": lambda summary: json.dumps(summary.as_json(), indent=2) + "\n",
    "junit": junit.render,
    "markdown": markdown.render,
    "html": lambda summary: html.render(summary, _curve(summary.seed), function_script),
}


def run(arguments: argparse.Namespace) -> int:
    plan, schedule_of = _package_plan(arguments) if arguments.package is not None else (_plan(arguments), Schedule)
    reports = {name: path for name in _REPORTS if (path := getattr(arguments, name)) is not None}
    for name, path in reports.items():
        _check_writable(f"--{name}", path)
    files = [os.path.realpath(path) for path in reports.values() if path.is_file() or not path.exists()]
    if len(set(files)) < len(files):
        raise UsageError(f"two reports cannot share the file {max(files, key=files.count)}")
    for folder in (plan.corpus, *filter(os.path.lexists, (plan.corpus / name for name in (*plan.ops, "functions")))):
        require_writable(folder, "--corpus")
    stop = threading.Event()
    with campaign.stop_on_signals(stop):
        with _progress(plan) as progress:
            summary = campaign.run(plan, progress, stop, schedule_of)
            # To take the live line away fails if the terminal has gone, so the reports come first.
            failures = list(_write(reports, summary))
        for failure in failures:
            complain(failure)
        print(text.render(summary))
    return summary.exit_code or 2 * bool(failures)


def _write(reports: dict[str, Path], summary: Summary) -> Iterator[str]:
    """Yields a message for each report that could not be written."""
    for name, path in reports.items():
        try:
            write_text(path, _REPORTS[name](summary))
        except Exception as error:  # One report's fault must not cost the others.
            cause = error.strerror if isinstance(error, OSError) else f"internal error, {brief(error)}"
            yield f"{path}: could not be written: {cause}"


def _curve(seed: int) -> list[CurvePoint]:
    """The self-test's curve, with as many trials as fit in about a second."""
    start = time.perf_counter()
    curve = noise_curve(seed, trials=1)
    trials = min(_MOST_TRIALS, int(_CURVE_SECONDS / (time.perf_counter() - start)) - 1)
    return noise_curve(seed, trials) if trials > 1 else curve


def _package_plan(arguments: argparse.Namespace) -> tuple[Plan, Callable[[Plan], PackageSchedule]]:
    for flag, key in (("--backend", "backends"), ("--dtype", "dtypes"), ("--device", "device"), ("--strict", "strict")):
        if getattr(arguments, key):
            raise UsageError(f"{flag} is not allowed with --package, whose examples decide that")
    modes = library.modes_of(arguments.modes or ())
    found, problems = library.sources(arguments.corpus, arguments.package)
    found = library.chosen(found, arguments.ops or (), arguments.exclude_ops or ())
    backends = tuple({str(each.backend): None for each in found if not each.why})
    own = {"backends": backends, "modes": ("eager",), "dtypes": ("best",), "ops": (), "exclude_ops": None}

    def schedule_of(plan: Plan) -> PackageSchedule:
        schedule = PackageSchedule(plan, arguments.package, found, modes)
        schedule.summary.problems += problems
        return schedule

    return _plan(argparse.Namespace(**vars(arguments) | own)), schedule_of


def _plan(arguments: argparse.Namespace) -> Plan:
    given = {key: getattr(arguments, key) for key in ("backends", "modes", "dtypes", "ops", "timeout")}
    profile = replace(load_profile(arguments.profile), **{key: v for key, v in given.items() if v is not None})
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Plan(
        profile,
        arguments.corpus,
        seed=secrets.randbelow(2**32) if arguments.seed is None else arguments.seed,
        workers=arguments.workers or (cores if arguments.scheduler is None else 0),  # 0: all that a cluster has.
        seconds=arguments.time or (None if arguments.examples else profile.time),
        examples=arguments.examples,
        device=arguments.device,
        scheduler=arguments.scheduler,
        strict=arguments.strict,
        excluded=arguments.exclude_ops or (),
    )


def _check_writable(flag: str, path: Path) -> None:
    """Reports are written last, so a bad path must be refused before the run starts."""
    if not path.exists() or path.is_file():
        require_writable(Path(os.path.realpath(path)).parent, flag)
    if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
        raise UsageError(f"{flag}: cannot write a file at {path}")


@contextlib.contextmanager
def _progress(plan: Plan) -> Iterator[Callable[[Summary], None]]:
    """A live line on a terminal; in a log, a line every half minute."""

    def line(summary: Summary) -> str:
        tallies = summary.lanes.values()
        clock = f"{summary.seconds:.0f}{f'/{plan.seconds:.0f}' if plan.seconds else ''} s"
        counts = [f"{sum(t.verdicts[name] for t in tallies)} {name}" for name in ("pass", "fail", "inconclusive")]
        programs, new = sum(t.programs for t in tallies), len(summary.failing)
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
            print(line(summary), file=sys.stderr, flush=True)

    yield log
