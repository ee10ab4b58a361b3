"""Confirm corpus entries by another framework: python tools/second_method.py FILE_OR_FOLDER...

An entry is confirmed if torch, or else JAX, runs the same program and gives the value that the entry calls right.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import Finding
from fuzzgrad.generated.checker import ProgramChecker


def confirming(finding: Finding) -> str | None:
    """The name of a framework whose own rules pass where the entry's failed."""
    own = find_backend(finding.signature.backend)
    mode = "second_order" if own.modes[finding.signature.mode].order == 2 else "eager"
    for name in (name for name in ("torch", "jax") if name != own.name):
        for spelling in (0, 1):
            nodes = finding.case.nodes.items()
            program = finding.case.with_steps(
                {i: n.mapped(lambda n, k=spelling: replace(n, spelling=k)) for i, n in nodes}
            )
            if ProgramChecker(Target(name, mode))(program).passed:
                return name
    return None


if __name__ == "__main__":
    for given in sys.argv[1:]:
        for path, finding in store.load(Path(given)).entries.items():
            print(path, confirming(finding) or "-", flush=True)
