"""`fuzzgrad ops` and `fuzzgrad backends`. Only `backends --check` runs a framework, in a worker process."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.fitting import require_support
from fuzzgrad.backends.registry import backend_names, find_backend, load_backend
from fuzzgrad.campaign.table_check import check_table
from fuzzgrad.cli.describe import describe_op
from fuzzgrad.corpus import store
from fuzzgrad.errors import UsageError, printable
from fuzzgrad.ops.registry import catalogue, find_op
from fuzzgrad.program.files import shipped
from fuzzgrad.report.text import table


def ops(arguments: argparse.Namespace) -> int:
    if arguments.name is not None:
        print(*describe_op(find_op(arguments.name), [*map(find_backend, arguments.backends or ())]), sep="\n\n")
        return 0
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
    if arguments.backends:
        return max([_check(load_backend(name), arguments.ops, arguments.dtypes or ()) for name in arguments.backends])
    if arguments.ops or arguments.dtypes:
        raise UsageError("--ops and --dtype belong to --check")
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


def _check(backend: Backend, ops: Sequence[str] | None, dtypes: Sequence[str]) -> int:
    dtypes = backend.dtypes if "all" in dtypes else dtypes
    for dtype in dtypes or backend.dtypes[:1]:
        require_support(backend, ops or (), dtype)
    ops, shipped_entries = ops or list(backend.spellings), store.load(shipped("corpus")).entries.values()
    known = [
        each.signature for each in shipped_entries if each.status != "fixed" and each.signature.backend == backend.name
    ]
    faults = 0
    for remark in check_table(backend, ops, dtypes, known):
        faults += bool(remark.advice)
        lines = [f"{'MEND' if remark.advice else 'refused'} {remark.subject}: {remark.text}"]
        if remark.program:
            lines += [f"    {line}" for line in remark.program.listing(12)[: -len(remark.program.outputs)]]
        lines += [f"    To mend it: {remark.advice}."] * bool(remark.advice)
        print(*map(printable, lines), sep="\n", flush=True)
    count = sum(backend.spellings[op] for op in ops)
    print(printable(f"{backend.name}: {len(ops)} ops in {count} spellings, {faults or 'nothing'} to mend"))
    return int(bool(faults))
