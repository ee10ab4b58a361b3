"""Finding, reading and writing the files of a corpus folder."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from fuzzgrad.corpus import format, function_format
from fuzzgrad.corpus.finding import Finding
from fuzzgrad.errors import UsageError
from fuzzgrad.observe.case import Case
from fuzzgrad.program.files import read_text, write_text
from fuzzgrad.program.graph import Program

MAX_BYTES = 8_000_000
# A case of a function holds every parameter of a module.
_MAX_CASE_BYTES = 10**9
# `fuzzgrad.fuzz` keeps its own cases there, which only the function that they belong to can run.
FUNCTIONS = "functions"


@dataclass
class Corpus:
    """The entries that could be read, and a message for each file that could not."""

    entries: dict[Path, Finding] = field(default_factory=dict)
    problems: dict[Path, str] = field(default_factory=dict)


def read(path: Path) -> Finding[Program]:
    return _read(path, MAX_BYTES, format.loads)


def read_function_case(path: Path) -> function_format.SavedCase:
    return _read(path, _MAX_CASE_BYTES, function_format.loads)


def _read(path: Path, max_bytes: int, loads: Callable[[str], Finding]) -> Finding:
    text = read_text(path, max_bytes)
    try:
        return loads(text)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def load(path: Path) -> Corpus:
    """One file, or every `.json` file under a folder. One bad file does not stop the rest."""
    corpus = Corpus()
    for file in files(path) if path.is_dir() else [path]:
        try:
            corpus.entries[file] = read(file)
        except UsageError as error:
            # Another run that shares the folder may have replaced a file with a smaller case.
            if file == path or os.path.lexists(file):
                corpus.problems[file] = str(error)
    return corpus


def files(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != FUNCTIONS]
        found += [Path(parent, name) for name in names if name.lower().endswith(".json") and not name.startswith(".")]
    return sorted(found)


def path_for(folder: Path, finding: Finding, taken: Collection[Path] = ()) -> Path:
    """Where a finding belongs. Its signature names the file, so two runs that find one bug write one file."""
    signature = finding.signature
    suffixes = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
    paths = (folder / signature.backend / f"{signature.op}-{signature.digest}{suffix}.json" for suffix in suffixes)
    return next(path for path in paths if path not in taken)


def write(path: Path, finding: Finding) -> None:
    write_text(path, function_format.dumps(finding) if isinstance(finding.case, Case) else format.dumps(finding))
