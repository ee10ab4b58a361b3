"""The commands on saved findings: `replay`, `repro` and `corpus`."""

from __future__ import annotations

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

from fuzzgrad.backends.registry import backend_names, find_backend, load_backend
from fuzzgrad.campaign import replay as replaying
from fuzzgrad.cli import complain
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import ACCEPTED
from fuzzgrad.errors import UsageError, printable
from fuzzgrad.program.files import shipped
from fuzzgrad.report import issue, text
from fuzzgrad.report.script import script
from fuzzgrad.report.summary import STANDINGS

_AFFECTS = {"still open": "affected", "regressed": "affected", "now fixed": "not affected", "fixed": "not affected"}


def _load(path: Path) -> store.Corpus:
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    corpus = store.load(path)
    for problem in corpus.problems.values():
        complain(problem)
    return corpus


def replay(arguments: argparse.Namespace) -> int:
    if arguments.known and arguments.fail_open:
        raise UsageError("--fail-open is not allowed with --known, which always exits 0")
    if arguments.known:
        return _replay_known(arguments.timeout)
    path = arguments.path
    corpus = _load(path)
    if path in corpus.entries:
        load_backend(corpus.entries[path].signature.backend)
    counts: Counter[str] = Counter()
    failed = False
    for entry in replaying.replay(corpus.entries, arguments.timeout):
        counts[entry.standing] += 1
        failed |= entry.standing == "regressed" and not entry.imprecise
        failed |= entry.standing == "still open" and arguments.fail_open
        if entry.path == path and entry.standing in ("still open", "regressed"):
            print(f"{entry.standing}: {text.describe(entry.finding, path)}\n{printable(entry.detail)}")
        else:
            print(text.entry_rows([entry]), flush=True)
    print(", ".join(f"{counts[name]} {name}" for name in STANDINGS if counts[name]) or "No entry was replayed.")
    if failed:
        return 1
    return 2 if corpus.problems else 3 if counts["not run"] == counts.total() else 0


def _replay_known(timeout: float) -> int:
    """A shipped bug is nothing new, so this exits 0 whatever it finds."""
    entries = _load(shipped("corpus")).entries
    versions = {name: version for name in backend_names() if (version := find_backend(name).version())}
    here = {path: finding for path, finding in entries.items() if finding.signature.backend in versions}
    counts: Counter[str] = Counter()
    for entry in replaying.replay(here, timeout):
        backend, verdict = entry.finding.signature.backend, _AFFECTS.get(entry.standing, entry.standing)
        counts[verdict] += 1
        installed = replace(entry.finding, version=versions[backend])
        print(text.table([[verdict, text.headline(installed), entry.path, entry.detail]]), flush=True)
    absent = sorted({finding.signature.backend for finding in entries.values()} - set(versions))
    print(f"{counts['affected']} of the {len(here)} shipped entries for your frameworks affect the installed versions.")
    if absent:
        print(f"Not installed: {', '.join(absent)}.")
    return 0


def repro(arguments: argparse.Namespace) -> int:
    finding = store.read(arguments.file)
    try:
        print((issue.render if arguments.issue else script)(finding), end="")
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise UsageError(f"{arguments.file}: {error}") from None
    return 0


def listing(arguments: argparse.Namespace) -> int:
    corpus = _load(arguments.path)
    rows = [[f.status, text.headline(f), path, f.upstream] for path, f in corpus.entries.items()]
    print(text.table(rows) if rows else "The corpus has no entries.")
    return 2 if corpus.problems else 0


def show(arguments: argparse.Namespace) -> int:
    finding = store.read(arguments.file)
    print(f"{finding.status}: {text.describe(finding, arguments.file)}")
    return 0


def mark(arguments: argparse.Namespace) -> int:
    if arguments.upstream and not text.web_link(arguments.upstream):
        raise UsageError(f"--upstream must be an http or https link, got {arguments.upstream!r}")
    if arguments.status == ACCEPTED and not arguments.note.strip():
        raise UsageError("--note must say why the behaviour is meant")
    changes = {key: value for key in ("status", "upstream", "note") if (value := getattr(arguments, key)) is not None}
    finding = store.amend(arguments.file, changes)
    print(f"{finding.status}: {text.headline(finding)}")
    return 0


def group(arguments: argparse.Namespace) -> int:
    if len({store.read(file).signature.backend for file in arguments.files}) > 1:
        raise UsageError("the entries of a group must be of one back end")
    for file in arguments.files:
        print(text.headline(store.amend(file, {"cause": arguments.cause.strip()})))
    return 0
