"""Findings and summaries for the terminal."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from textwrap import indent
from urllib.parse import quote

from fuzzgrad.backends.registry import source_of
from fuzzgrad.corpus.finding import COMPOSITION, Finding
from fuzzgrad.errors import printable
from fuzzgrad.judge.outcome import KINDS
from fuzzgrad.observe.case import Case
from fuzzgrad.report import function_case
from fuzzgrad.report.summary import NEWS, Entry, Group, Summary

IMPRECISE_HEADING = "Imprecise ops, whose rules are right but lose digits"


def command(verb: str, path: Path, backend: str = "") -> str:
    """A back end that is not packaged must be named again."""
    name, source = str(path), source_of(backend)
    flag = f" --backend {source}" if source else ""
    return printable(f"fuzzgrad {verb} {shlex.quote(f'./{name}' if name.startswith('-') else name)}{flag}")


def web_link(address: str) -> str | None:
    """`address` in a form that is safe to link to, or None unless it is an http or https URL."""
    if len(address) > 500 or not address.isprintable() or not re.fullmatch(r"(?i)https?://[^\s/]\S*", address):
        return None
    return quote(address, safe="%/:?#[]@!$&*+,;=")


def headline(finding: Finding) -> str:
    s = finding.signature
    return printable(f"{s.op} {KINDS[s.kind]} on {s.backend} {finding.version} ({s.mode}, {finding.case.dtype})")


def title(group: Group) -> str:
    return headline(group.first.finding) + printable(f"; also {', '.join(group.ops[1:])}") * (len(group.ops) > 1)


def explanation(finding: Finding) -> list[str]:
    """What is wrong, under which conditions, and what triage has added."""
    remarks = {
        "Needs": ", ".join(sorted(finding.signature.traits)),
        "Not the op's own fault, since these fail alike in its place": ", ".join(finding.also_fails),
        "No op is to blame": "it fails with others in their places too" * (finding.signature.op == COMPOSITION),
        "Cause": finding.cause,
        "Note": finding.note,
    }
    # A reason may also start with the name of a variable, which keeps its case.
    reason = re.sub(r"^(the|no|two|it) ", lambda word: word[0].capitalize(), finding.reason).rstrip(".") + "."
    return [printable(line) for line in (reason, *(f"{label}: {text}" for label, text in remarks.items() if text))]


def describe(finding: Finding, path: Path, function: str = "MODULE:NAME") -> str:
    """What, where, how sure, and what next. A saved case of a user's function is replayed with that `function`."""
    of_function = isinstance(finding.case, Case)
    body = [*(function_case.describe(finding.case) if of_function else finding.case.listing()), ""]
    if finding.mismatches:
        body += [f"d/d{finding.mismatches[0]}", ""]
    lines = [headline(finding), "", *(f"    {printable(line)}".rstrip() for line in body)]
    lines += explanation(finding)
    lines += [printable(f"Upstream: {finding.upstream}")] * bool(finding.upstream)
    replay = command("replay", path, backend := finding.signature.backend) + f" --function {function}" * of_function
    return "\n".join([*lines, f"Replay: {replay}", f"Script: {command('repro', path, backend)}"])


def describe_group(group: Group) -> str:
    """Its first entry in full, and a line for each."""
    first = group.first
    function = first.saved.import_name if first.saved else "MODULE:NAME"
    lines = [title(group), *describe(first.finding, first.path, function).split("\n")[1:]]
    if len(group.entries) > 1:
        return "\n".join([*lines, "These entries probably have one cause:", indent(entry_rows(group.entries), "    ")])
    return "\n".join([*lines, *filter(None, [printable(group.first.detail)])])


def table(rows: Sequence[Sequence[object]], numeric: Sequence[int] = ()) -> str:
    """Aligned columns; those in `numeric` to the right. Lines are never wrapped or cut, so they can be searched."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(len(row[k]) for row in cells) for k in range(len(cells[0]))]
    pad = [str.rjust if k in numeric else str.ljust for k in range(len(widths))]
    return "\n".join("  ".join(f(c, n) for f, c, n in zip(pad, row, widths, strict=True)).rstrip() for row in cells)


def lane_rows(summary: Summary) -> list[list[object]]:
    """A heading, then a row for each lane."""
    rows: list[list[object]] = [
        ["back end", "mode", "dtype", "programs", "pass", "fail", "inconclusive", "unsupported", "ops", "resolution"]
    ]
    for lane, tally in summary.lanes.items():
        verdicts = [tally.verdicts[name] for name in ("pass", "fail", "inconclusive", "unsupported")]
        covered = f"{len(tally.covered)}/{len(summary.available[lane.backend])}"
        resolution = "-" if tally.resolution is None else f"{tally.resolution:.0e}"
        name = f"{lane.backend} {summary.versions[lane.backend]}"
        rows.append([name, lane.mode, lane.dtype, tally.programs, *verdicts, covered, resolution])
    return rows


def function_rows(summary: Summary) -> list[list[object]]:
    """A heading, then a row for each function of the package."""
    rows: list[list[object]] = [["function", "verdict", "cases", "resolution", "why not"]]
    for name, tally in sorted(summary.functions.items(), key=lambda item: (not item[1].decided, item[0])):
        resolution = "-" if tally.resolution is None else f"{tally.resolution:.0e}"
        rows.append([name, tally.verdict, tally.cases, resolution, tally.reason[:200]])
    return rows


def extent(summary: Summary) -> str:
    """How much a run has judged."""
    total = summary.total
    if summary.package is None:
        return f"{total.programs} programs of {total.counts()['mean_ops']:.1f} ops on average"
    decided = sum(tally.decided for tally in summary.functions.values())
    functions = f"{decided} of {len(summary.functions)} functions of {summary.package}"
    return f"{functions} got a verdict, from {total.programs} cases"


def entry_rows(entries: Sequence[Entry]) -> str:
    return table([[e.standing, headline(e.finding), e.path, e.detail] for e in entries])


def files(group: Group) -> str:
    return f"{group.first.path}" + f" and {len(group.entries) - 1} more" * (len(group.entries) > 1)


def _group_rows(groups: Sequence[Group]) -> str:
    return table([[group.standing, title(group), files(group), group.first.detail] for group in groups])


def remarks(summary: Summary) -> list[str]:
    """What a reader should know besides the findings."""
    total = summary.total
    notes = [*summary.notes, *(f"{lane} decided nothing" for lane, tally in summary.lanes.items() if not tally.decided)]
    notes += [f"{count} x {reason}" for reason, count in total.reasons.most_common(3) if count > total.programs / 100]
    notes += [f"{entry.path} was not decided: {entry.detail}" for entry in summary.standing("not run") if entry.detail]
    for lane, tally in summary.lanes.items():
        if tally.shortcut:
            plain = tally.programs - tally.shortcut
            notes.append(f"{lane} judged {tally.shortcut} programs by a shortcut, and {plain} on the plain path")
    if total.approximate:
        notes.append(f"{total.approximate} programs had forward values slightly beyond rounding")
    return [
        *(f"note: {text}" for text in notes),
        *(f"incident: {text}" for text in summary.incidents),
        *(f"error: {text}" for text in (*summary.problems, *summary.errors)),
    ]


def render(summary: Summary) -> str:
    parts = [f"{group.standing.upper()}: {describe_group(group)}" for group in summary.faults(*NEWS)]
    if known := summary.faults("still open", "now fixed"):
        parts.append(_group_rows(known))
    if summary.imprecise:
        parts.append(f"{IMPRECISE_HEADING}:\n{_group_rows(summary.imprecise)}")
    if fixed := summary.standing("now fixed"):
        parts.append(f"Mark an entry as fixed with: {command('corpus fix', fixed[0].path)}")
    if summary.package:
        parts.append(table(function_rows(summary), numeric=(2, 3)))
    parts.append(table(lane_rows(summary), numeric=range(3, 10)))
    closing = [
        f"{extent(summary)}, in {summary.seconds:.0f} s"
        f"{', interrupted' * summary.interrupted} (profile {summary.profile}, seed {summary.seed}).",
        "Resolution is the median size of error that a pass would have reported, as a share of the gradient's norm.",
        summary.self_test,
        *remarks(summary),
        summary.conclusion,
    ]
    return "\n\n".join([*parts, "\n".join(map(printable, closing))])
