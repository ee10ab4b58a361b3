"""`fuzzgrad run --package`: from the flags and the recorded examples to a plan and its schedule."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path

from fuzzgrad.campaign.child import TaskError
from fuzzgrad.campaign.sandbox import Died, Sandbox
from fuzzgrad.corpus import store
from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.functions.checker import FORWARD, MODES, REVERSE, SECOND
from fuzzgrad.library import examples, names, opinfo
from fuzzgrad.library.examples import Recorded
from fuzzgrad.program.imports import use_working_folder

_MODES = {"eager": [REVERSE], "jvp": [FORWARD], "second_order": [SECOND], "all": list(MODES)}
_LISTING_SECONDS = 300


def modes_of(given: Sequence[str]) -> list[str]:
    for name in set(given) - set(_MODES):
        raise unknown_name("mode of a package:", name, _MODES)
    return [mode for mode in MODES if any(mode in _MODES[name] for name in given)]


def sources(corpus: Path, package: str) -> tuple[list[Recorded], list[str]]:
    """Each function of the package that is known, and a message for each file that cannot be read."""
    names.require_name(package, "--package")
    use_working_folder()
    if importlib.util.find_spec(package.partition(".")[0]) is None:
        raise UsageError(f"the package {package} is not installed")
    if package == "torch":
        return _of_torch(), []
    folder = examples.folder_of(corpus, package)
    paths, problems = store.files(folder) if folder.is_dir() else ([], {})
    found = {}
    for path in paths:
        try:
            recorded = examples.read(path, package)
        except UsageError as error:
            problems[path] = str(error)
        else:
            recorded.why = "" if recorded.examples else recorded.why or "it has no example"
            found[recorded.name] = recorded
    if not any(each.examples for each in found.values()):
        raise UsageError(next(iter(problems.values()), f"{folder} has no example; run: pytest --fuzz-record {package}"))
    return list(found.values()), list(problems.values())


def _of_torch() -> list[Recorded]:
    with Sandbox(_LISTING_SECONDS) as sandbox:
        try:
            listed = sandbox.call("torch", opinfo.listing)
        except (Died, TaskError) as error:
            raise UsageError(f"torch's databases cannot be read: {getattr(error, 'reason', error)}") from None
    return [Recorded(name, "torch", why=why, floats=not why) for name, why in listed.items()]


def chosen(found: Sequence[Recorded], wanted: Sequence[str], unwanted: Sequence[str]) -> list[Recorded]:
    """A function may be named in full, or by the end of its name."""

    def matching(given: Sequence[str]) -> set[str]:
        matches = {word: {each.name for each in found if f".{each.name}".endswith(f".{word}")} for word in given}
        for word in (word for word in given if not matches[word]):
            raise unknown_name("function", word, {each.name.rpartition(".")[2] for each in found})
        return set().union(*matches.values())

    kept = (matching(wanted) or {each.name for each in found}) - matching(unwanted)
    if not any(each.name in kept and not each.why for each in found):
        raise UsageError("none of the functions that are left has an example")
    return [each for each in found if each.name in kept]
