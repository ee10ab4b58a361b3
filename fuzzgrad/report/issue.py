"""A finding as a bug report in Markdown, to paste into the framework's tracker."""

from __future__ import annotations

import platform

import numpy as np

import fuzzgrad
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.corpus.finding import Finding
from fuzzgrad.observe.case import Case
from fuzzgrad.report import elements
from fuzzgrad.report.markdown import escape, fenced, table
from fuzzgrad.report.text import explanation, headline

_EXPECTED = {
    "mode-mismatch": "the same values as in eager mode",
    "mutation": "that the arguments keep their values",
    "forward-mismatch": "the value of the same function in NumPy, in float64",
}


def render(finding: Finding, script: str) -> str:
    parts = [f"# {escape(headline(finding))}", "## What is wrong", *map(escape, explanation(finding))]
    parts += ["## To reproduce", fenced(script.rstrip(), "python"), "## Got and expected"]
    parts += [*_values(finding), "## Versions", *_versions(finding)]
    return "\n\n".join(parts) + "\n"


def _values(finding: Finding) -> list[str]:
    if isinstance(finding.case, Case):
        return [escape(f"d/d{mismatch}") for mismatch in finding.mismatches] or [f"Got: {escape(finding.reason)}"]
    rows = [
        [escape(f"d/d{found.name}{list(e.position) or ''}"), e.analytic_text, e.numeric_text]
        for found in elements.comparisons(finding)
        for e in found.shown
        if e.wrong
    ]
    if rows:
        source = "The expected values are finite differences, to the digits that their error bars support."
        return [table([["element", "got", "expected"], *rows], numeric=[1, 2]), source]
    expected = _EXPECTED.get(finding.signature.kind, "a finite gradient of each input's shape, which the script gives")
    return [f"Got: {escape(finding.reason)}", f"Expected: {expected}."]


def _versions(finding: Finding) -> list[str]:
    name = finding.signature.backend
    found = f"Found on {name} {finding.version}, on the device {finding.device or 'cpu'}."
    here = (
        f"Installed where this report was written: {name} {find_backend(name).version() or '(not installed)'},"
        f" NumPy {np.__version__}, Python {platform.python_version()}, fuzzgrad {fuzzgrad.__version__},"
        f" {platform.system()} {platform.machine()}."
    )
    return [escape(found), escape(here)]
