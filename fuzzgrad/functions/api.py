"""`check` and `fuzz`: validate the keywords, run the search, and return or raise."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
import secrets
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np  # noqa: F401  # The examples in the docstrings use it.

from fuzzgrad.errors import FuzzgradError, GradientMismatch, Inconclusive, UsageError, unknown_name
from fuzzgrad.functions import session
from fuzzgrad.functions.arguments import Request
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import FORWARD, MODES, REVERSE, SECOND
from fuzzgrad.functions.classes import CLASSES
from fuzzgrad.functions.isolation import CannotIsolate, IsolatedCall
from fuzzgrad.functions.saved import SavedCases
from fuzzgrad.functions.search import Budget, FunctionSearch, run
from fuzzgrad.judge.report import CheckReport, warn_if_imprecise
from fuzzgrad.judge.trial import FLOOR
from fuzzgrad.oracle import Verdict
from fuzzgrad.report.function_case import describe
from fuzzgrad.strategies.profiles import load_profile, parse_duration

_MODES = {"reverse": REVERSE, "forward": FORWARD}
# Seconds for one call of an isolated function, unless the caller says otherwise.
_TIMEOUT = 60.0


def check(
    fn: Callable[..., Any],
    /,
    *inputs: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    wrt: str | int | Sequence[str | int] | None = None,
    jac: Callable[..., Any] | Literal[True] | None = None,
    hess: Callable[..., Any] | None = None,
    bounds: Any = None,
    domains: Mapping[str, Any] | None = None,
    backend: str | None = None,
    reference: Callable[..., Any] | None = None,
    modes: str | Sequence[str] = "reverse",
    order: int = 1,
    floor: float = FLOOR,
    seed: int | None = None,
) -> CheckReport:
    """Check the gradient of `fn(*inputs, *args, **kwargs)` at that one point.

    Returns a report that says how small an error would have been caught, or raises `GradientMismatch` or
    `Inconclusive`. `docs/functions.md` describes the keywords.

    >>> str(check(lambda x: np.sum(x**3), np.array([1.0, 2.0]), jac=lambda x: 3 * x**2).verdict)
    'pass'
    """
    __tracebackhide__ = True
    kwargs, domains = _by_name("kwargs", kwargs), _by_name("domains", domains)
    request = Request(fn, _positional(inputs, args), kwargs, wrt, jac, hess, bounds, domains, backend, reference)
    modes, seed = _modes(modes, order, hess), 0 if seed is None else seed
    _require_floor_and_seed(floor, seed)
    with _own_frames_hidden():
        search, report = run(UserCall(request, seed), modes, floor, FunctionSearch.check)
    return _conclude(search, report, modes)


def fuzz(
    fn: Callable[..., Any],
    /,
    *examples: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    wrt: str | int | Sequence[str | int] | None = None,
    jac: Callable[..., Any] | Literal[True] | None = None,
    hess: Callable[..., Any] | None = None,
    bounds: Any = None,
    domains: Mapping[str, Any] | None = None,
    backend: str | None = None,
    reference: Callable[..., Any] | None = None,
    modes: str | Sequence[str] = "reverse",
    order: int = 1,
    floor: float = FLOOR,
    seed: int | None = None,
    profile: str | os.PathLike[str] | None = None,
    cases: int | None = None,
    time: float | str | None = None,
    corpus: str | os.PathLike[str] | Literal[False] | None = None,
    exclude: str | Sequence[str] = (),
    isolate: bool = False,
    timeout: float | str | None = None,
) -> CheckReport:
    """Check the gradient of `fn` at the example arguments, and at many other values, shapes and layouts.

    A `tensor` spec may stand in for any array. A failure is shrunk, saved under `corpus` to be tried first next time,
    and raised as `GradientMismatch`. `docs/functions.md` describes the keywords.

    >>> fuzz(lambda x: np.sum(x**3), np.ones(3), jac=lambda x: 3 * x**2, cases=20, seed=0).cases
    20
    """
    __tracebackhide__ = True
    kwargs, domains = _by_name("kwargs", kwargs), _by_name("domains", domains)
    request = Request(fn, _positional(examples, args), kwargs, wrt, jac, hess, bounds, domains, backend, reference)
    modes, budget, folder = _modes(modes, order, hess), _budget(profile, cases, time, exclude), _corpus(corpus)
    if seed is None:
        seed = secrets.randbelow(2**32) if session.current.seed is None else session.current.seed
    _require_floor_and_seed(floor, seed)
    if not isinstance(isolate, bool) or (timeout is not None and not isolate):
        raise UsageError("isolate is True or False, and timeout= needs isolate=True: only a worker can be stopped")
    limit = _seconds("timeout", timeout) or _TIMEOUT
    with _own_frames_hidden():
        call = IsolatedCall(request, seed, limit) if isolate else UserCall(request, seed)
        search, report = fuzz_call(call, modes, floor, budget, folder)
    return _conclude(search, report, modes)


def fuzz_call(
    call: UserCall, modes: list[str], floor: float, budget: Budget, corpus: Path | None
) -> tuple[FunctionSearch, CheckReport]:
    __tracebackhide__ = True
    if corpus is None:
        return run(call, modes, floor, lambda search: search.fuzz(budget, None))
    kept = SavedCases(corpus, call, floor)
    deaths, isolated = kept.deaths(), isinstance(call, IsolatedCall)
    call.notes += [
        f"an earlier run died, or was killed, at {'; '.join(describe(d.finding.case))}" for d in deaths.values()
    ]
    try:
        if not isolated and (fatal := kept.fatal()):
            # A case that has killed a process before is first tried in a worker, so that this process survives it.
            with contextlib.suppress(CannotIsolate):
                worker = IsolatedCall(call.request, call.seed, max(saved.timeout or _TIMEOUT for saved in fatal))
                search, report = fuzz_call(worker, modes, floor, replace(budget, cases=1), corpus)
                if report.verdict is Verdict.FAIL:
                    return search, report
            for note in call.notes:
                warnings.warn(f"{call.name}: {note}", stacklevel=3)
        with contextlib.nullcontext() if isolated else kept.journal():
            return run(call, modes, floor, lambda search: search.fuzz(budget, kept))
    finally:
        for path in deaths:
            path.unlink(missing_ok=True)


def _seconds(keyword: str, value: Any) -> float | None:
    __tracebackhide__ = True
    seconds = parse_duration(value) if isinstance(value, str) else value
    if seconds is not None and not (_is_number(seconds) and seconds > 0):
        raise UsageError(f"{keyword} must be a positive number of seconds or a duration such as '30s', got {value!r}")
    return seconds


def _corpus(corpus: Any) -> Path | None:
    __tracebackhide__ = True
    if corpus is not False and not isinstance(corpus, str | os.PathLike | None):
        raise UsageError(f"corpus must be a folder, or False to save nothing; got {corpus!r}")
    folder = None if corpus is False else Path(session.current.corpus if corpus is None else corpus)
    if folder is not None and folder.exists() and not folder.is_dir():
        raise UsageError(f"the corpus {folder} is not a folder")
    return folder


def _names(keyword: str, what: str, value: Any, known: Collection[str]) -> list[str]:
    __tracebackhide__ = True
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set):
        raise UsageError(f"{keyword} must be one of {', '.join(map(repr, known))} or a list of them, got {value!r}")
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise unknown_name(what, name, known)
    return list(names)


def _budget(profile: Any, cases: Any, time: Any, exclude: Any) -> Budget:
    __tracebackhide__ = True
    defaults = session.current
    if not isinstance(profile, str | os.PathLike | None):
        raise UsageError(f"profile must be a name or a path, got {profile!r}")
    chosen = defaults.profile if profile is None else load_profile(os.fspath(profile))
    limits = chosen or load_profile("quick")
    seconds = _seconds("time", defaults.time if time is None else time)
    exclude = _names("exclude", "class of input", exclude, CLASSES)
    if cases is not None and not (_is_whole(cases) and cases > 0):
        raise UsageError(f"cases must be a whole number from 1 up, got {cases!r}")
    if cases is None and seconds is None:
        return Budget(limits.function_examples, limits.function_time, is_default=True, exclude=exclude)
    # A limit that the caller sets replaces both of the profile's.
    return Budget(cases or math.inf, seconds or math.inf, exclude=exclude)


def default_budget() -> Budget:
    """That of a call of `fuzz` that sets no limits."""
    return _budget(None, None, None, ())


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _positional(inputs: tuple[Any, ...], args: Any) -> tuple[Any, ...]:
    """As in `scipy.optimize.minimize`, anything but a tuple is one extra argument."""
    return (*inputs, *(args if isinstance(args, tuple) else (args,)))


def _by_name(keyword: str, value: Any) -> Mapping[str, Any]:
    __tracebackhide__ = True
    if value is not None and not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise UsageError(f"{keyword} must be a dict with names for keys, got {value!r}")
    return value or {}


def _modes(modes: Any, order: Any, hess: Any) -> list[str]:
    __tracebackhide__ = True
    if not (chosen := {_MODES[name] for name in _names("modes", "mode", modes, _MODES)}):
        raise UsageError(f"modes must be 'reverse', 'forward' or a list of them, got {modes!r}")
    if not _is_number(order) or order not in (1, 2):
        raise UsageError(f"order must be 1 or 2, got {order!r}")
    first = [mode for mode in _MODES.values() if mode in chosen]
    nestings = [mode for mode, pair in MODES.items() if order == 2 and set(pair) <= chosen and mode != SECOND]
    return first + [SECOND] * (order == 2 or hess is not None) + nestings


def _require_floor_and_seed(floor: Any, seed: Any) -> None:
    __tracebackhide__ = True
    if not (_is_number(floor) and 0 <= floor < 0.05):
        raise UsageError(f"floor is a share of the gradient's norm, from 0 to below 0.05; got {floor!r}")
    if not (_is_whole(seed) and seed >= 0):
        raise UsageError(f"seed must be a whole number from 0 up, got {seed!r}")


@contextlib.contextmanager
def _own_frames_hidden() -> Iterator[None]:
    """Drop fuzzgrad's frames from the traceback of its own errors, as they say nothing about the user's mistake."""
    __tracebackhide__ = True
    try:
        yield
    except FuzzgradError as error:
        raise error.with_traceback(None) from error.__cause__


def _conclude(search: FunctionSearch, report: CheckReport, modes: list[str]) -> CheckReport:
    __tracebackhide__ = True
    call = search.call
    log(report, search.results.obsolete)
    if report.verdict is Verdict.FAIL:
        raise GradientMismatch(str(report), report) from search.cause
    if report.verdict is Verdict.INCONCLUSIVE:
        raise Inconclusive(str(report), report)
    warn_if_imprecise(call.name, search.results.imprecise, search.checker.floor, stacklevel=3)
    # A script may never look at the report, so warn of each mode or input that was asked for and not checked.
    missed: dict[str, list[str]] = {}
    for name in (name for name in report.unchecked if name in modes or name in call.missed):
        missed.setdefault(report.unchecked[name], []).append(name)
    for why, names in missed.items():
        more = f" (nor was {'; '.join(names[1:])})" if names[1:] else ""
        warnings.warn(f"{call.name}: {names[0]} was not checked{more}: {why}", stacklevel=3)
    return report


def log(report: CheckReport, obsolete: int = 0, **more: object) -> None:
    """Tell the test runner, if there is one."""
    if session.current.log is not None:
        summary = report.reason + (f" (not checked: {', '.join(report.unchecked)})" if report.unchecked else "")
        summary += f" (saved cases that no longer apply: {obsolete})" * bool(obsolete)
        partial = report.verdict is Verdict.PASS and bool(report.unchecked)
        entry = {"verdict": str(report.verdict), "summary": summary, "partial": partial, "cases": report.cases}
        session.current.log.append(entry | more)
