"""The hooks of `--fuzz-gradcheck` and `--fuzz-record`, which pytest gets only when one of them is given."""

from __future__ import annotations

import contextlib
import importlib
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from fuzzgrad.errors import UsageError, brief, printable
from fuzzgrad.functions import session
from fuzzgrad.library import examples, names
from fuzzgrad.library.examples import Recorded
from fuzzgrad.library.gradchecks import GradcheckWatcher
from fuzzgrad.library.record import CallRecorder
from fuzzgrad.program.files import require_writable

_REASONS_SHOWN = 5


def register(config: pytest.Config) -> None:
    if config.getoption("fuzz_gradcheck"):
        config.pluginmanager.register(GradcheckPlugin(config))
    if (package := config.getoption("fuzz_record")) is not None:
        try:
            config.pluginmanager.register(RecordPlugin(config, package))
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None


class GradcheckPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self.watcher = GradcheckWatcher()
        self.watcher.start()
        config.add_cleanup(self.watcher.stop)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """The test runs to its end first, so that nothing in it can catch the failure, or be cut short by it."""
        __tracebackhide__ = True
        self.watcher.active, self.watcher.failures = item.get_closest_marker("xfail") is None, []
        try:
            result = yield
        finally:
            self.watcher.active = False
        if self.watcher.failures:
            raise self.watcher.failures[0]
        return result


class RecordPlugin:
    """Under xdist, each worker hands what it has recorded to the controller, which alone writes."""

    def __init__(self, config: pytest.Config, package: str) -> None:
        names.require_name(package, "--fuzz-record")
        self.config, self.package, self.corpus = config, package, Path(session.current.corpus)
        require_writable(self.corpus, "--fuzz-record")
        self.recorder, self.found, self.problems = CallRecorder(package), dict[str, Recorded](), list[str]()
        config.add_cleanup(self.recorder.stop)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        """A test module may keep a function in a list of parameters as it is imported."""
        with contextlib.suppress(ImportError):  # Collection may yet put it on the path.
            importlib.import_module(self.package)
            self.recorder.watch()

    def pytest_collection_finish(self) -> None:
        try:
            importlib.import_module(self.package)
        except ImportError as error:
            raise pytest.UsageError(f"--fuzz-record: {self.package} cannot be imported: {brief(error)}") from None
        self.recorder.watch()

    def pytest_runtest_setup(self) -> None:
        self.recorder.begin_test()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._merge([Recorded(**each) for each in getattr(node, "workeroutput", {}).get("fuzzgrad_recorded", ())])

    def _merge(self, results: list[Recorded]) -> None:
        for each in results:
            self.found.setdefault(each.name, Recorded(each.name)).merge(each)

    def pytest_sessionfinish(self) -> None:
        if (output := getattr(self.config, "workeroutput", None)) is not None:
            output["fuzzgrad_recorded"] = list(map(vars, self.recorder.results()))
            return
        self._merge(self.recorder.results())
        for each in self.found.values():
            try:
                examples.save(self.corpus, self.package, each)
            except (UsageError, OSError) as error:
                self.problems.append(f"{each.name} could not be saved: {error}")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        floats = [each for each in self.found.values() if each.floats]
        kept, folder = [each for each in floats if each.examples], examples.folder_of(self.corpus, self.package)
        lost = sorted((each.why, each.name) for each in floats if not each.examples)
        terminalreporter.section("fuzzgrad recording")
        lines = [
            f"{len(kept)} of the {len(floats)} functions of float arrays that were called have examples in {folder}"
        ]
        if self.config.getoption("verbose") > 0:
            lines += [f"{name}: {why}" for why, name in lost]
        else:
            reasons = Counter(why for why, _ in lost).most_common(_REASONS_SHOWN)
            lines += [f"{count} x {why}" for why, count in reasons]
        for line in [*lines, *self.problems, *[f"To search them: fuzzgrad run --package {self.package}"] * bool(kept)]:
            terminalreporter.line(printable(line))
