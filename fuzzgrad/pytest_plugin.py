"""The pytest plugin: options for `fuzz`, the `fuzz` marker and a summary.

pytest loads this in every project where fuzzgrad is installed, so it imports neither NumPy nor a framework.
"""

from __future__ import annotations

import argparse
import inspect
import secrets
from collections import Counter
from collections.abc import Generator
from types import CodeType
from typing import Any

import pytest

import fuzzgrad
from fuzzgrad.errors import UsageError
from fuzzgrad.functions import session

_LISTED = 10


def _duration(text: str) -> float:
    from fuzzgrad.strategies.profiles import parse_duration

    try:
        return parse_duration(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"a seed is a whole number from 0 up, not {text!r}")
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fuzzgrad", "gradient fuzzing").addoption
    add("--fuzz-profile", default="quick", metavar="NAME", help="quick (the default), nightly, or a TOML file")
    add("--fuzz-seed", type=_seed, metavar="N", help="seed of the search (default: a new one, which is printed)")
    add("--fuzz-time", type=_duration, metavar="TIME", help="how long each search lasts, such as 30s or 10m")
    add("--fuzz-corpus", metavar="DIR", help="folder of saved failures (default: ./corpus)")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "fuzz: a gradient fuzz test; select these with -k fuzz or -m fuzz")
    profile, seed, corpus = (config.getoption(f"fuzz_{name}") for name in ("profile", "seed", "corpus"))
    if profile != "quick":
        from fuzzgrad.strategies.profiles import load_profile

        try:
            load_profile(profile)
        except UsageError as error:
            raise pytest.UsageError(f"--fuzz-profile: {error}") from None
    # A test may change directory, so paths are settled now.
    here = config.invocation_params.dir
    if seed is None:
        seed = getattr(config, "workerinput", {}).get("fuzzgrad_seed", secrets.randbelow(2**32))
    outer = session.current
    session.current = session.Session(
        profile=str(here / profile) if (here / profile).is_file() else profile,
        seed=seed,
        time=config.getoption("fuzz_time"),
        corpus="corpus" if corpus is None else str(here / corpus),
    )
    config.add_cleanup(lambda: setattr(session, "current", outer))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Give every xdist worker the same seed, so that one number repeats the run."""
    node.workerinput["fuzzgrad_seed"] = session.current.seed


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _calls_fuzz(test: Any) -> bool:
    if not hasattr(test := inspect.unwrap(test), "__code__"):
        return False
    names = _names(test.__code__)
    used = [test.__globals__.get(name) for name in names]
    if "fuzz" in names and ("fuzzgrad" in names or any(value is fuzzgrad for value in used)):
        return True
    return any(
        type(value) is type(_names) and (value.__module__, value.__name__) == ("fuzzgrad.functions.api", "fuzz")
        for value in used
        if value is not None
    )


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
    # A mismatch inside a passing test was expected (`pytest.raises`), and is no news.
    news = [(report, call) for report, call in calls if report.failed or call["verdict"] == "pass"]
    if config.getoption("verbose") <= 0 and len(news) > _LISTED:
        news = [(report, call) for report, call in news if report.failed]
    for report, call in news:
        terminalreporter.line(f"{report.nodeid}: {call['summary']}", red=call["verdict"] != "pass")
    counts = Counter(call["verdict"] for _, call in calls)
    terminalreporter.line(
        f"{counts['pass']} right ({sum(call['partial'] for _, call in calls)} with parts not checked), "
        f"{counts['fail']} wrong, {counts['inconclusive']} inconclusive, in {sum(c['cases'] for _, c in calls)} cases; "
        f"repeat with --fuzz-seed={session.current.seed}"
    )
