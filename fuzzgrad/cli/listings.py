"""`fuzzgrad ops` and `fuzzgrad backends`. Neither imports a framework."""

from __future__ import annotations

import argparse

from fuzzgrad.backends.registry import backend_names, find_backend
from fuzzgrad.errors import printable
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.report.text import table


def ops(arguments: argparse.Namespace) -> int:
    chosen = [find_backend(name) for name in arguments.backends or backend_names()]
    reasons: dict[str, int] = {}
    rows: list[list[object]] = [["op", *(backend.name for backend in chosen)]]
    for op in sorted(catalogue()):
        rows.append([op])
        for backend in chosen:
            note = None if op in backend.spellings else reasons.setdefault(backend.why_not(op), len(reasons) + 1)
            rows[-1].append("yes" if note is None else f"no [{note}]")
    rows.append([f"{len(catalogue())} ops", *(len(backend.spellings) for backend in chosen)])
    print(table(rows), *(printable(f"[{note}] {reason}") for reason, note in reasons.items()), sep="\n")
    return 0


def backends(arguments: argparse.Namespace) -> int:
    rows: list[list[object]] = [["back end", "version", "ops", "modes", "dtypes", "to install"]]
    notes = []
    for backend in map(find_backend, backend_names()):
        version = backend.version()
        obstacles = {name: mode.obstacle() for name, mode in backend.modes.items()}
        modes = ",".join(name for name, obstacle in obstacles.items() if obstacle is None)
        state, install = (version, "") if version else ("not installed", backend.install)
        rows.append([backend.name, state, len(backend.spellings), modes, ",".join(backend.dtypes), install])
        notes += [f"{backend.name} {name} is unavailable: {why}" for name, why in obstacles.items() if why]
    print(table(rows, numeric=[2]), *map(printable, notes), sep="\n")
    return 0
