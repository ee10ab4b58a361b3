"""The commands and their flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import fuzzgrad
from fuzzgrad.errors import UsageError
from fuzzgrad.strategies.profiles import parse_duration

_EXIT_CODES = """exit codes:
  0  nothing new
  1  new or regressed findings
  2  bad usage or input, or part of the work was not done
  3  the run proves nothing: no program was decided, or the self-test failed"""
_CORPUS = Path("corpus")
# No abbreviations: a flag added later would break the commands that relied on one.
_STYLE: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def _duration(text: str) -> float:
    try:
        return parse_duration(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _names(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))
    if not names:
        raise argparse.ArgumentTypeError("expected one or more names, separated by commas")
    return names


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) <= 30 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {most}, got {text[:40]!r}")
        return int(text)

    return parse


def _command(group: Any, name: str, function: str, summary: str) -> argparse.ArgumentParser:
    """`function` is `module.name` within this package."""
    sub = group.add_parser(name, help=summary, description=summary, **_STYLE)
    sub.set_defaults(command=function)
    return sub


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="fuzzgrad", description="A property-based gradient fuzzer.", epilog=_EXIT_CODES, **_STYLE)
    root.add_argument("--version", action="version", version=f"fuzzgrad {fuzzgrad.__version__}")
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    _add_run(commands)
    _add_replay(commands)
    repro = _command(commands, "repro", "saved.repro", "print a standalone script for a finding")
    repro.add_argument("file", type=Path, metavar="FILE")
    _add_unpackaged(repro)
    repro.add_argument("--issue", action="store_true", help="print a whole bug report, in Markdown")
    _add_corpus(commands)
    selftest = _command(commands, "selftest", "selftest.selftest", "show that corrupted gradients are rejected")
    selftest.add_argument("--seed", type=_whole(0, 2**64), default=0, metavar="N", help="default: 0")
    _add_listings(commands)
    return root


def _add_listings(commands: Any) -> None:
    ops = _command(commands, "ops", "listings.ops", "the matrix of op by back end, or one op in full")
    ops.add_argument("name", nargs="?", metavar="NAME", help="show this op's signature, attributes and an example")
    ops.add_argument("--backend", dest="backends", type=_names, metavar="NAMES", help="only these back ends")
    backends = _command(commands, "backends", "listings.backends", "what is installed, and how to get the rest")
    add = backends.add_argument
    add("--check", dest="backends", type=_names, metavar="NAMES", help="test these tables, and say what to mend")
    add("--ops", type=_names, metavar="NAMES", help="check only these ops")
    add("--dtype", dest="dtypes", type=_names, metavar="NAMES", help="check in these, or all (default: each op's best)")


def _add_unpackaged(command: Any) -> None:
    help = "a back end that is not packaged"
    command.add_argument("--backend", dest="backends", type=_names, metavar="MODULE:NAME", help=help)


def _add_run(commands: Any) -> None:
    run = _command(commands, "run", "run.run", "search for wrong gradients")
    run.epilog = _EXIT_CODES
    add = run.add_argument
    add("--backend", dest="backends", type=_names, metavar="NAMES", help="names, MODULE:NAME or all (default: numpy)")
    add("--package", metavar="NAME", help="search this package's recorded functions, or for torch its own samples")
    add("--mode", dest="modes", type=_names, metavar="NAMES", help="comma-separated, compiled or all (default: eager)")
    add("--dtype", dest="dtypes", type=_names, metavar="NAMES", help="comma-separated, or all (default: float64)")
    add("--ops", type=_names, metavar="NAMES", help="draw only these ops")
    add("--exclude-ops", type=_names, metavar="NAMES", help="leave these out of --ops, or of the profile's")
    add("--profile", default="quick", metavar="NAME", help="quick (the default), nightly, conv2d, or a TOML file")
    add("--time", type=_duration, help="how long to run, such as 2s, 10m or 8h (default: the profile's)")
    add("--examples", type=_whole(1, 10**12), metavar="N", help="stop after this many programs")
    add("--seed", type=_whole(0, 2**64), metavar="N", help="default: a new one, which is printed")
    add("--workers", type=_whole(1, 1024), metavar="N", help="worker processes (default: one for each core)")
    add("--timeout", type=_duration, help="a call of the framework that takes longer has hung (default: the profile's)")
    add("--device", metavar="NAME", help="cpu (the default), cuda or cuda:N, for torch, JAX and TVM")
    add("--scheduler", metavar="ADDRESS", help="run on the workers of this dask.distributed scheduler")
    add("--strict", action="store_true", help="a new or regressed imprecise op fails the run too")
    add("--corpus", type=Path, default=_CORPUS, metavar="DIR", help="where findings are kept (default: corpus)")
    for name, what in (("json", "JSON"), ("junit", "JUnit XML"), ("markdown", "Markdown"), ("html", "one HTML page")):
        add(f"--{name}", type=Path, metavar="FILE", help=f"write the summary as {what}")


def _add_replay(commands: Any) -> None:
    replay = _command(commands, "replay", "saved.replay", "run saved findings again")
    source = replay.add_mutually_exclusive_group()
    _add_path(source)
    source.add_argument("--known", action="store_true", help="see which of the shipped bugs affect your versions")
    replay.add_argument("--function", metavar="MODULE:NAME", help="the function that a case of `fuzz` belongs to")
    replay.add_argument("--jac", metavar="MODULE:NAME", help="its jac, if that is not in the same module")
    _add_unpackaged(replay)
    replay.add_argument("--fail-open", action="store_true", help="exit 1 while an open entry still fails")
    replay.add_argument(
        "--timeout", type=_duration, default=120.0, help="an entry that takes longer has hung (default: 2m)"
    )


def _add_corpus(commands: Any) -> None:
    corpus = _command(commands, "corpus", "saved.listing", "list, show and mark saved findings")
    corpus.set_defaults(path=_CORPUS)
    actions = corpus.add_subparsers(metavar="ACTION")
    _add_path(_command(actions, "list", "saved.listing", "one line for each entry (the default)"))
    _command(actions, "show", "saved.show", "an entry in full").add_argument("file", type=Path, metavar="FILE")
    for name, status in (("fix", "fixed"), ("open", "open"), ("accept", "accepted")):
        mark = _command(actions, name, "saved.mark", f"mark an entry as {status}")
        mark.add_argument("file", type=Path, metavar="FILE")
        mark.add_argument("--upstream", metavar="URL", help="link to the report in the framework's tracker")
        mark.add_argument("--note", required=name == "accept", metavar="TEXT", help="a remark to keep with the entry")
        mark.set_defaults(status=status)
    group = _command(actions, "group", "saved.group", "make entries one group, apart from all others")
    group.add_argument("files", nargs="+", type=Path, metavar="FILE")
    group.add_argument("--cause", required=True, metavar="TEXT", help="what they share; an empty text undoes this")


def _add_path(command: Any) -> None:
    command.add_argument(
        "path", nargs="?", type=Path, default=_CORPUS, metavar="PATH", help="a file or a folder (default: corpus)"
    )
