"""A summary as GitHub-flavoured Markdown, for the page of a CI job."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fuzzgrad.errors import printable
from fuzzgrad.report.summary import LIVE, NEWS, Group, Summary
from fuzzgrad.report.text import (
    IMPRECISE_HEADING,
    describe_group,
    extent,
    files,
    function_rows,
    lane_rows,
    remarks,
    title,
    web_link,
)

# GitHub drops a job's summary that is larger than 1 MiB.
_MOST_IN_FULL = 20
_MOST_ROWS, _MOST_FUNCTIONS = 300, 1000
_MOST_CHARACTERS = 500
_MOST_LINES = 60


def render(summary: Summary) -> str:
    parts = [
        f"## fuzzgrad: {summary.conclusion}",
        f"{escape(extent(summary))} in {summary.seconds:.0f} s{', interrupted' * summary.interrupted}"
        f" (profile {escape(summary.profile)}, seed {summary.seed})."
        f" {summary.self_test}",
    ]
    parts += _groups(summary.faults(*LIVE, "now fixed"))
    for group in summary.faults(*NEWS)[:_MOST_IN_FULL]:
        parts += [f"### {escape(title(group))}", _block(describe_group(group))]
    if summary.imprecise:
        parts += [f"### {IMPRECISE_HEADING}", *_groups(summary.imprecise)]
    if summary.package:
        functions = [[escape(cell) for cell in row] for row in function_rows(summary)]
        parts += ["### Functions", table(functions[: _MOST_FUNCTIONS + 1], numeric=(2, 3))]
        parts += ["The other functions are in the other reports."] * (len(summary.functions) > _MOST_FUNCTIONS)
    lanes = [[escape(cell) for cell in row] for row in lane_rows(summary)]
    parts += ["### Lanes", table(lanes, numeric=range(3, len(lanes[0])))]
    if notes := remarks(summary):
        parts += ["### Remarks", "\n".join(f"- {escape(note)}" for note in notes[:_MOST_ROWS])]
        parts += _left_out(notes, "remarks")
    return "\n\n".join(parts) + "\n"


def _groups(groups: Sequence[Group]) -> list[str]:
    rows = [["status", "finding", "file", "upstream"], *map(_row, groups[:_MOST_ROWS])]
    return [table(rows), *_left_out(groups, "findings")] if groups else []


def _cut(line: str) -> str:
    return line if len(line) <= _MOST_CHARACTERS else f"{line[:_MOST_CHARACTERS]} ..."


def escape(text: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#!$@]", r"\\\g<0>", _cut(printable(text)))


def _block(text: str) -> str:
    lines = [_cut(line) for line in text.split("\n")]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["    ..."]
    return fenced("\n".join(lines), "text")


def fenced(body: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}"


def _row(group: Group) -> list[str]:
    upstream = next(filter(None, (entry.finding.upstream for entry in group.entries)), "")
    link = web_link(upstream)
    return [
        f"**{group.standing}**" if group.standing in NEWS else group.standing,
        escape(title(group) + f": {group.first.detail}" * bool(group.first.detail)),
        escape(files(group)),
        f"[report](<{link}>)" if link else escape(upstream),
    ]


def table(rows: Sequence[Sequence[str]], numeric: Sequence[int] = ()) -> str:
    rule = ["--:" if k in numeric else "---" for k in range(len(rows[0]))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))


def _left_out(items: Sequence[object], what: str) -> list[str]:
    return [f"{len(items) - _MOST_ROWS} more {what} are in the other reports."] * (len(items) > _MOST_ROWS)
