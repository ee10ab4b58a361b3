"""The pytest plugin: options for `fuzz`, the `fuzz` marker and a summary.

pytest loads this in every project where fuzzgrad is installed, so it imports neither NumPy nor a framework.
"""

from __future__ import annotations

import argparse
import inspect
import secrets
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import pytest

import fuzzgrad
from fuzzgrad.errors import UsageError
from fuzzgrad.functions import session
from fuzzgrad.functions.callables import nested_code
from fuzzgrad.strategies.profiles import load_profile, parse_duration

T = TypeVar("T")
_LISTED = 10


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"a seed is a whole number from 0 up, not {text!r}")
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fuzzgrad", "gradient fuzzing").addoption
    add("--fuzz-profile", default="quick", metavar="NAME", help="quick (the default), nightly, or a TOML file")
    add("--fuzz-seed", type=_seed, metavar="N", help="seed of the search (default: a new one, which is printed)")
    add("--fuzz-time", metavar="TIME", help="how long each search lasts, such as 30s or 10m")
    add("--fuzz-corpus", metavar="DIR", help="folder of saved failures (default: ./corpus)")
    add(
        "--fuzz-gradcheck", action="store_true", help="search from each call of gradcheck, gradgradcheck or check_grads"
    )
    add("--fuzz-record", metavar="PACKAGE", help="keep examples of this package's calls, for `fuzzgrad run --package`")


def _parsed(flag: str, parse: Callable[[str], T], text: str | None) -> T | None:
    try:
        return None if text is None else parse(text)
    except UsageError as error:
        raise pytest.UsageError(f"{flag}: {error}") from None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "fuzz: a gradient fuzz test; select these with -k fuzz or -m fuzz")
    profile, seed, time, corpus = (config.getoption(f"fuzz_{name}") for name in ("profile", "seed", "time", "corpus"))
    if seed is None:
        seed = getattr(config, "workerinput", {}).get("fuzzgrad_seed", secrets.randbelow(2**32))
    outer = session.current
    # A test may change directory, so the paths that were given are settled now.
    session.current = session.Session(
        profile=_parsed("--fuzz-profile", load_profile, profile),
        seed=seed,
        time=_parsed("--fuzz-time", parse_duration, time),
        corpus="corpus" if corpus is None else str(config.invocation_params.dir / corpus),
    )
    config.add_cleanup(lambda: setattr(session, "current", outer))
    if config.getoption("fuzz_gradcheck") or config.getoption("fuzz_record") is not None:
        from fuzzgrad.library import plugins

        # Relative to where pytest started, since a suite may leave that folder and not come back.
        session.current.corpus = str(config.invocation_params.dir / session.current.corpus)
        plugins.register(config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Give every xdist worker the same seed, so that one number repeats the run."""
    node.workerinput["fuzzgrad_seed"] = session.current.seed


def _calls_fuzz(test: Any) -> bool:
    if not hasattr(test := inspect.unwrap(test), "__code__"):
        return False
    names = {name for code in nested_code(test.__code__) for name in code.co_names}
    used = [test.__globals__.get(name) for name in names]
    if "fuzz" in names and ("fuzzgrad" in names or any(value is fuzzgrad for value in used)):
        return True
    # Not `fuzzgrad.fuzz`, which would import NumPy. Whoever holds the function has loaded its module.
    api = sys.modules.get("fuzzgrad.functions.api")
    return api is not None and any(value is api.fuzz for value in used)


def pytest_itemcollected(item: pytest.Item) -> None:
    """Mark a test whose body calls `fuzzgrad.fuzz`, so that `-k fuzz` finds it whatever its name."""
    if _calls_fuzz(getattr(item, "function", None)):
        item.add_marker("fuzz")


def pytest_runtest_setup() -> None:
    session.current.log = []


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, None]:
    report = (yield).get_result()
    if session.current.log:
        report.fuzzgrad, session.current.log = session.current.log, []


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    reports = [report for group in terminalreporter.stats.values() for report in group if hasattr(report, "fuzzgrad")]
    calls = [(report, call) for report in sorted(reports, key=lambda r: r.nodeid) for call in report.fuzzgrad]
    if not calls:
        return
    terminalreporter.section("fuzzgrad")
    # A mismatch inside a passing test was expected (`pytest.raises`), so it is not listed.
    listed = [(report, call) for report, call in calls if report.failed or call["verdict"] == "pass" or "peer" in call]
    if config.getoption("verbose") <= 0 and len(listed) > _LISTED:
        listed = [(report, call) for report, call in listed if report.failed]
    for report, call in listed:
        terminalreporter.line(f"{report.nodeid}: {call['summary']}", red=call["verdict"] != "pass")
    if followed := [call for _, call in calls if "peer" in call]:
        line = f"{sum(bool(call['cases']) for call in followed)} of {len(followed)} calls of a checker were searched"
        if ratios := [call["sharper"] for call in followed if call.get("sharper")]:
            line += f"; at the median, a pass was {statistics.median(ratios):,.3g} times as sharp as its tolerances"
        terminalreporter.line(line)
    counts = Counter(call["verdict"] for _, call in calls)
    terminalreporter.line(
        f"{counts['pass']} right ({sum(call['partial'] for _, call in calls)} with parts not checked), "
        f"{counts['fail']} wrong, {counts['inconclusive']} inconclusive, in {sum(c['cases'] for _, c in calls)} cases; "
        f"repeat with --fuzz-seed={session.current.seed}"
    )
