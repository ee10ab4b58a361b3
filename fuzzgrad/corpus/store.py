"""Finding, reading and writing the files of a corpus folder."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from fuzzgrad.corpus import format, function_format
from fuzzgrad.corpus.finding import Finding
from fuzzgrad.errors import UsageError
from fuzzgrad.program.files import read_text, write_text
from fuzzgrad.program.graph import Program

T = TypeVar("T")
MAX_BYTES = 8_000_000
# A case of a function holds every parameter of a module.
_MAX_CASE_BYTES = 10**9
# `fuzzgrad.fuzz` keeps its own cases there, which only the function that they belong to can run.
FUNCTIONS = "functions"
# `pytest --fuzz-record` keeps the calls that it has seen there.
EXAMPLES = "examples"


@dataclass
class Corpus:
    """The entries that could be read, and a message for each file that could not."""

    entries: dict[Path, Finding] = field(default_factory=dict)
    problems: dict[Path, str] = field(default_factory=dict)


def read(path: Path) -> Finding[Program]:
    return _read(path, MAX_BYTES, format.loads)


def read_function_case(path: Path) -> function_format.SavedCase:
    return _read(path, _MAX_CASE_BYTES, function_format.loads)


def read_any(path: Path) -> Finding:
    return read_function_case(path).finding if holds_function_case(path) else read(path)


def holds_function_case(path: Path) -> bool:
    """A file may have been copied out of its folder."""
    return path.parent.name == FUNCTIONS or bool(re.search(r'"cotangent_layout"\s*:', read_text(path, MAX_BYTES)))


def function_cases(folder: Path) -> tuple[list[Path], dict[Path, str]]:
    """As `files`, for the cases of functions."""
    homes = [folder] if folder.resolve().name == FUNCTIONS else sorted(filter(os.path.isdir, folder.rglob(FUNCTIONS)))
    listed = [files(home) for home in homes]
    found = [path for paths, _ in listed for path in paths]
    return found, {path: message for _, skipped in listed for path, message in skipped.items()}


def _read(path: Path, max_bytes: int, loads: Callable[[str], T]) -> T:
    text = read_text(path, max_bytes)
    try:
        return loads(text)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def load(path: Path) -> Corpus:
    """One file, or every `.json` file under a folder. One bad file does not stop the rest."""
    found, skipped = files(path) if path.is_dir() else ([path], {})
    corpus = Corpus(problems=skipped)
    for file in found:
        try:
            corpus.entries[file] = read(file)
        except UsageError as error:
            # Another run that shares the folder may have replaced a file with a smaller case.
            if file == path or not _is_gone(file):
                corpus.problems[file] = str(error)
    return corpus


def _is_gone(path: Path) -> bool:
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def files(folder: Path) -> tuple[list[Path], dict[Path, str]]:
    """The files to read, and a message for each part of the folder that may hide more."""
    found, skipped = [], {}

    def unreadable(error: OSError) -> None:
        skipped[Path(error.filename)] = f"{error.filename}: skipped, since it cannot be read: {error.strerror}"

    for parent, folders, names in os.walk(folder, onerror=unreadable):
        folders[:] = filter(_is_ours, folders)
        for name in filter(_is_ours, (*folders, *names)):
            path = Path(parent, name)
            if name not in folders and name.lower().endswith(".json"):
                found.append(path)
            elif os.path.islink(path) and not os.path.isfile(path):
                skipped[path] = f"{path}: skipped, since a link to a folder is not followed"
    return sorted(found), skipped


def _is_ours(name: str) -> bool:
    return not name.startswith(".") and name not in (FUNCTIONS, EXAMPLES)


def path_for(folder: Path, finding: Finding, taken: Collection[Path] = ()) -> Path:
    """Where a finding belongs. Its signature names the file, so two runs that find one bug write one file."""
    signature = finding.signature
    suffixes = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
    paths = (folder / signature.backend / f"{signature.op}-{signature.digest}{suffix}.json" for suffix in suffixes)
    return next(path for path in paths if path not in taken)


def amend(path: Path, changes: dict[str, str]) -> Finding:
    """Give some keys of an entry new values, and return it. A file is never replaced by one that cannot be read."""
    read_any(path)
    module, limit = (function_format, _MAX_CASE_BYTES) if holds_function_case(path) else (format, MAX_BYTES)
    if len(text := module.amended(read_text(path, limit), changes)) > limit:
        raise UsageError(f"{path}: would be larger than the limit of {limit:,} bytes")
    try:
        write_text(path, text)
    except OSError as error:
        raise UsageError(f"{path}: could not be written: {error.strerror}") from None
    return read_any(path)


def write(path: Path, finding: Finding) -> None:
    write_text(path, format.dumps(finding))
