"""`check` and `fuzz`: validate the keywords, run the search, and return or raise."""

from __future__ import annotations

import math
import numbers
import os
import secrets
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fuzzgrad.errors import FuzzgradError, GradientMismatch, Inconclusive, UsageError, unknown_name
from fuzzgrad.functions import session
from fuzzgrad.functions.call import Request, UserCall
from fuzzgrad.functions.checker import FORWARD, REVERSE, SECOND
from fuzzgrad.functions.search import Budget, FunctionSearch
from fuzzgrad.judge.report import CheckReport, warn_if_imprecise
from fuzzgrad.judge.trial import FLOOR, quietly
from fuzzgrad.oracle import Verdict
from fuzzgrad.strategies.profiles import load_profile, parse_duration

_MODES = {"reverse": REVERSE, "forward": FORWARD}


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
    return _run(request, _modes(modes, order, hess), floor, 0 if seed is None else seed, FunctionSearch.check)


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
    budget = _budget(profile, cases, time, corpus)
    if seed is None:
        seed = secrets.randbelow(2**32) if session.current.seed is None else session.current.seed
    return _run(request, _modes(modes, order, hess), floor, seed, lambda search: search.fuzz(budget))


def _budget(profile: Any, cases: Any, time: Any, corpus: Any) -> Budget:
    __tracebackhide__ = True
    defaults = session.current
    if not isinstance(profile, str | os.PathLike | None):
        raise UsageError(f"profile must be a name or a path, got {profile!r}")
    chosen = defaults.profile if profile is None else load_profile(os.fspath(profile))
    limits = chosen or load_profile("quick")
    seconds = defaults.time if time is None else parse_duration(time) if isinstance(time, str) else time
    if seconds is not None and not (_is_number(seconds) and seconds > 0):
        raise UsageError(f"time must be a positive number of seconds or a duration such as '30s', got {time!r}")
    if cases is not None and not (_is_whole(cases) and cases > 0):
        raise UsageError(f"cases must be a whole number from 1 up, got {cases!r}")
    if corpus is not False and not isinstance(corpus, str | os.PathLike | None):
        raise UsageError(f"corpus must be a folder, or False to save nothing; got {corpus!r}")
    folder = None if corpus is False else Path(defaults.corpus if corpus is None else corpus)
    if folder is not None and folder.exists() and not folder.is_dir():
        raise UsageError(f"the corpus {folder} is not a folder")
    if cases is None and seconds is None:
        return Budget(limits.function_examples, limits.function_time, folder, stretches=True)
    # A limit that the caller sets replaces both of the profile's.
    return Budget(cases or math.inf, seconds or math.inf, folder)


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
    names = [modes] if isinstance(modes, str) else modes
    if not isinstance(names, list | tuple | set) or not names:
        raise UsageError(f"modes must be 'reverse', 'forward' or a list of them, got {modes!r}")
    for name in names:
        if not isinstance(name, str) or name not in _MODES:
            raise unknown_name("mode", name, _MODES)
    if not _is_number(order) or order not in (1, 2):
        raise UsageError(f"order must be 1 or 2, got {order!r}")
    return [mode for name, mode in _MODES.items() if name in names] + [SECOND] * (order == 2 or hess is not None)


def _run(
    request: Request, modes: list[str], floor: float, seed: int, run: Callable[[FunctionSearch], CheckReport]
) -> CheckReport:
    __tracebackhide__ = True
    if not (_is_number(floor) and 0 <= floor < 0.05):
        raise UsageError(f"floor is a share of the gradient's norm, from 0 to below 0.05; got {floor!r}")
    if not (_is_whole(seed) and seed >= 0):
        raise UsageError(f"seed must be a whole number from 0 up, got {seed!r}")
    try:
        call = UserCall(request, np.random.default_rng([seed, 1]))
        search = FunctionSearch(call, modes, floor, seed)
        with call.hooks.scope(), quietly():
            try:
                report = run(search)
            finally:
                call.rewind()
    except FuzzgradError as error:
        # Our own frames say nothing about the user's mistake.
        raise error.with_traceback(None) from error.__cause__
    _log(report)
    if report.verdict is Verdict.FAIL:
        raise GradientMismatch(str(report), report) from search.cause
    if report.verdict is Verdict.INCONCLUSIVE:
        raise Inconclusive(str(report), report)
    warn_if_imprecise(call.name, search.results.imprecise, floor, stacklevel=3)
    # A script may never look at the report, and this was asked for by name.
    for mode in (mode for mode in modes if mode in report.unchecked):
        warnings.warn(f"{call.name}: {mode} was not checked: {report.unchecked[mode]}", stacklevel=3)
    return report


def _log(report: CheckReport) -> None:
    if session.current.log is not None:
        summary = report.reason + (f" (not checked: {', '.join(report.unchecked)})" if report.unchecked else "")
        partial = report.verdict is Verdict.PASS and bool(report.unchecked)
        entry = {"verdict": str(report.verdict), "summary": summary, "partial": partial, "cases": report.cases}
        session.current.log.append(entry)
