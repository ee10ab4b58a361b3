"""`pytest --fuzz-gradcheck`: after each call of a framework's own checker, search from the same example."""

from __future__ import annotations

import contextlib
import importlib.abc
import importlib.util
import inspect
import statistics
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fuzzgrad.errors import GradientMismatch, brief
from fuzzgrad.functions import api, session
from fuzzgrad.functions.call import UserCall
from fuzzgrad.judge.report import CheckReport
from fuzzgrad.judge.trial import FLOOR
from fuzzgrad.library.peers import PEERS, Arguments, Peer
from fuzzgrad.oracle import Verdict


def _trampoline(*args: Any, _replacement: Any, **kwargs: Any) -> Any:
    """Its code replaces a peer's. That code can have no closure, so its target comes as a keyword's default."""
    __tracebackhide__ = True
    return _replacement(*args, **kwargs)


@contextlib.contextmanager
def _patched(function: Any, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Change the function object itself, so that every name that has been bound to it leads to `wrap(original)`."""
    code, keywords = function.__code__, function.__kwdefaults__
    original = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
    original.__kwdefaults__ = keywords
    function.__code__, function.__kwdefaults__ = _trampoline.__code__, {"_replacement": wrap(original)}
    function.__wrapped__ = original
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = code, keywords
        del function.__wrapped__


class GradcheckWatcher(importlib.abc.MetaPathFinder):
    """Patches each peer once its module is imported. The `failures` are for the test that is running to raise.

    No search is made unless it is `active`.
    """

    def __init__(self) -> None:
        self.active, self.failures = False, list[GradientMismatch]()
        self._undo, self._waiting = contextlib.ExitStack(), {peer.module for peer in PEERS}

    def start(self) -> None:
        for name in self._waiting & sys.modules.keys():
            self._patch(sys.modules[name])
        sys.meta_path.insert(0, self)
        self._undo.callback(sys.meta_path.remove, self)

    def stop(self) -> None:
        self._undo.close()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting:
            return None
        self._waiting.remove(name)
        spec: Any = importlib.util.find_spec(name)
        if spec is not None:
            execute = spec.loader.exec_module

            def exec_module(module: types.ModuleType) -> None:
                execute(module)
                self._patch(module)

            spec.loader.exec_module = exec_module
        return spec

    def _patch(self, module: types.ModuleType) -> None:
        self._waiting.discard(module.__name__)
        for peer in (peer for peer in PEERS if peer.module == module.__name__):
            self._undo.enter_context(_patched(getattr(module, peer.name), self._wrapping(peer)))

    def _wrapping(self, peer: Peer) -> Callable[[Any], Any]:
        def wrap(original: Any) -> Any:
            def watched(*args: Any, **kwargs: Any) -> Any:
                __tracebackhide__ = True
                active, self.active = self.active, False  # One peer calls another.
                try:
                    result = original(*args, **kwargs)
                    if active and result is not False:
                        bound = inspect.signature(original).bind(*args, **kwargs)
                        bound.apply_defaults()
                        self._search(peer, bound.arguments)
                    return result
                finally:
                    self.active = active

            return watched

        return wrap

    def _search(self, peer: Peer, given: Arguments) -> None:
        current = session.current
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                request, modes = peer.translate(given)
                call = UserCall(request, current.seed or 0)
                search, report = api.fuzz_call(call, modes, FLOOR, api.default_budget(), Path(current.corpus))
        except Exception as error:  # The test has passed its own check, and stands.
            summary = f"{peer.name} was not followed by a search: {brief(error)}"
            return api.log(CheckReport(Verdict.INCONCLUSIVE, reason=summary), peer=peer.name)
        api.log(report, search.results.obsolete, peer=peer.name, sharper=_sharper(peer, given, call, report))
        if report.verdict is Verdict.FAIL:
            self.failures.append(GradientMismatch(str(report), report))


def _sharper(peer: Peer, given: Arguments, call: UserCall, report: CheckReport) -> float | None:
    """How many times smaller an error in one element we would have caught than the peer, at the median input."""
    ratios = [
        peer.tolerance(given, argument.example, report.scales[name]) / (resolution * report.scales[name])
        for name, resolution in report.resolutions.items()
        for argument in call.arguments
        if argument.name == str(name).partition(" (")[0] and resolution * report.scales[name] > 0
    ]
    return statistics.median(ratios) if ratios and report.verdict is Verdict.PASS else None
