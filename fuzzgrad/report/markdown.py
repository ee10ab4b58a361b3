"""A summary as GitHub-flavoured Markdown, for the page of a CI job."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fuzzgrad.errors import printable
from fuzzgrad.report.summary import Entry, Summary
from fuzzgrad.report.text import IMPRECISE_HEADING, describe, headline, lane_rows, remarks, web_link

# GitHub drops a job's summary that is larger than 1 MiB.
_MOST_IN_FULL = 20
_MOST_ROWS = 300
_MOST_CHARACTERS = 500
_MOST_LINES = 60


def render(summary: Summary) -> str:
    total = summary.total
    parts = [
        f"## fuzzgrad: {summary.conclusion}",
        f"{total.programs} programs in {summary.seconds:.0f} s{', interrupted' * summary.interrupted}"
        f" (profile {_escape(summary.profile)}, seed {summary.seed})."
        f" {summary.self_test}",
    ]
    parts += _entries(summary.faults("new", "regressed", "now fixed", "still open"))
    for entry in summary.faults("new", "regressed")[:_MOST_IN_FULL]:
        parts += [f"### {_escape(headline(entry.finding))}", _block(describe(entry.finding, entry.path))]
    if summary.imprecise:
        parts += [f"### {IMPRECISE_HEADING}", *_entries(summary.imprecise)]
    lanes = [[_escape(cell) for cell in row] for row in lane_rows(summary)]
    parts += ["### Lanes", _table(lanes, numeric=range(3, len(lanes[0])))]
    if notes := remarks(summary):
        parts += ["### Remarks", "\n".join(f"- {_escape(note)}" for note in notes[:_MOST_ROWS])]
        parts += _left_out(notes, "remarks")
    return "\n\n".join(parts) + "\n"


def _entries(entries: Sequence[Entry]) -> list[str]:
    rows = [["status", "finding", "file", "upstream"], *map(_row, entries[:_MOST_ROWS])]
    return [_table(rows), *_left_out(entries, "entries")] if entries else []


def _cut(line: str) -> str:
    return line if len(line) <= _MOST_CHARACTERS else f"{line[:_MOST_CHARACTERS]} ..."


def _escape(text: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#!$@]", r"\\\g<0>", _cut(printable(text)))


def _block(text: str) -> str:
    lines = [_cut(line) for line in text.split("\n")]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["    ..."]
    body = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}"


def _row(entry: Entry) -> list[str]:
    link = web_link(entry.finding.upstream)
    return [
        f"**{entry.standing}**" if entry.standing in ("new", "regressed") else entry.standing,
        _escape(headline(entry.finding) + f": {entry.detail}" * bool(entry.detail)),
        _escape(entry.path),
        f"[report](<{link}>)" if link else _escape(entry.finding.upstream),
    ]


def _table(rows: Sequence[Sequence[str]], numeric: Sequence[int] = ()) -> str:
    rule = ["--:" if k in numeric else "---" for k in range(len(rows[0]))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))


def _left_out(items: Sequence[object], what: str) -> list[str]:
    return [f"{len(items) - _MOST_ROWS} more {what} are in the other reports."] * (len(items) > _MOST_ROWS)
