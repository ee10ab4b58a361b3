"""The commands on saved findings: `replay`, `repro` and `corpus`."""

from __future__ import annotations

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fuzzgrad.backends.registry import backend_names, find_backend, load_backend
from fuzzgrad.campaign import replay as replaying
from fuzzgrad.campaign.ledger import standing
from fuzzgrad.cli import complain
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import ACCEPTED, Finding
from fuzzgrad.corpus.function_format import SavedCase
from fuzzgrad.errors import UsageError, printable
from fuzzgrad.functions import replay as function_replay
from fuzzgrad.functions import script as function_script
from fuzzgrad.functions import template
from fuzzgrad.program.files import shipped
from fuzzgrad.report import issue, text
from fuzzgrad.report.script import script
from fuzzgrad.report.summary import STANDINGS, Entry

_AFFECTS = {"still open": "affected", "regressed": "affected", "now fixed": "not affected", "fixed": "not affected"}


def _load(path: Path) -> tuple[store.Corpus, dict[Path, SavedCase]]:
    """The entries of generated programs, and the saved cases of users' functions."""
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    if not path.is_dir() and store.holds_function_case(path):
        return store.Corpus(), {path: store.read_function_case(path)}
    corpus = store.Corpus() if path.resolve().name == store.FUNCTIONS else store.load(path)
    cases = {}
    files, skipped = store.function_cases(path) if path.is_dir() else ([], {})
    corpus.problems |= skipped
    for file in files:
        try:
            cases[file] = store.read_function_case(file)
        except UsageError as error:
            corpus.problems[file] = str(error)
    for problem in corpus.problems.values():
        complain(problem)
    return corpus, cases


def _replay_cases(cases: dict[Path, SavedCase], arguments: argparse.Namespace) -> Iterator[tuple[Entry, str]]:
    """Each with the report of its failure. Of a folder, only the cases of the function that is named are run."""
    for path, saved in cases.items():
        try:
            if arguments.function is None:
                raise UsageError(f"name its function with --function {saved.import_name}")
            if path != arguments.path and not function_replay.belongs_to(saved, arguments.function):
                raise UsageError(f"it is not a case of {arguments.function}")
            outcome = function_replay.replay(saved, arguments.function, arguments.jac, arguments.timeout)
        except UsageError as error:
            if path == arguments.path:
                raise UsageError(f"{path}: {error}") from None
            yield Entry(saved.finding, path, "not run", str(error)), ""
        else:
            verdict, detail = standing(saved.finding, outcome)
            yield Entry(saved.finding, path, verdict, detail.partition("\n")[0]), outcome.reason


def replay(arguments: argparse.Namespace) -> int:
    if arguments.known and (arguments.fail_open or arguments.function):
        raise UsageError("--fail-open and --function are not allowed with --known, which always exits 0")
    if arguments.known:
        return _replay_known(arguments.timeout)
    path = arguments.path
    corpus, cases = _load(path)
    if (arguments.function or arguments.jac) and not (cases and arguments.function):
        raise UsageError(f"--function, and --jac with it, are for the cases that `fuzz` saves, and {path} holds none")
    if arguments.function:
        template.load(arguments.function, "--function")
    if path in corpus.entries:
        load_backend(corpus.entries[path].signature.backend)
    counts: Counter[str] = Counter()
    failed, incomplete = False, bool(corpus.problems)
    programs = ((entry, "") for entry in replaying.replay(corpus.entries, arguments.timeout))
    for entry, report in itertools.chain(programs, _replay_cases(cases, arguments)):
        counts[entry.standing] += 1
        incomplete |= entry.problem
        failed |= entry.standing == "regressed" and not entry.imprecise
        failed |= entry.standing == "still open" and arguments.fail_open
        if entry.path == path and entry.standing in ("still open", "regressed"):
            story = "\n".join(map(printable, report.split("\n"))) or text.describe(entry.finding, path)
            print(f"{entry.standing}: {story}\n{printable(entry.detail)}")
        else:
            print(text.entry_rows([entry]), flush=True)
    print(", ".join(f"{counts[name]} {name}" for name in STANDINGS if counts[name]) or "No entry was replayed.")
    if failed:
        return 1
    return 2 if incomplete else 3 if counts["not run"] == counts.total() else 0


def _replay_known(timeout: float) -> int:
    """A shipped bug is nothing new, so this exits 0 whatever it finds."""
    entries = _load(shipped("corpus"))[0].entries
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
    saved = store.read_function_case(arguments.file) if store.holds_function_case(arguments.file) else None
    finding = saved.finding if saved else store.read(arguments.file)
    try:
        source = function_script.script(saved) if saved else script(finding)
        print(issue.render(finding, source) if arguments.issue else source, end="")
    except (TypeError, ValueError, LookupError, ArithmeticError, SyntaxError) as error:
        raise UsageError(f"{arguments.file}: {error}") from None
    return 0


def listing(arguments: argparse.Namespace) -> int:
    corpus, cases = _load(arguments.path)
    findings = corpus.entries | {path: saved.finding for path, saved in cases.items()}
    rows = [[f.status, text.headline(f), path, f.upstream] for path, f in findings.items()]
    print(text.table(rows) if rows else "The corpus has no entries.")
    return 2 if corpus.problems else 0


def show(arguments: argparse.Namespace) -> int:
    if store.holds_function_case(arguments.file):
        saved = store.read_function_case(arguments.file)
        finding: Finding = replace(saved.finding, cause=saved.culprit or "")
        print(f"{finding.status}: {text.describe(finding, arguments.file, saved.import_name)}")
    else:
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
