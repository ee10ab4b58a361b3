"""A summary as one HTML page, which runs no script and makes no request."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

import fuzzgrad
from fuzzgrad.corpus.function_format import SavedCase
from fuzzgrad.errors import brief, printable
from fuzzgrad.report import charts, drawing, elements, function_case, text
from fuzzgrad.report.script import script
from fuzzgrad.report.summary import LIVE, NEWS, CurvePoint, Entry, Group, Summary

_MOST_UNFOLDED = 5
_MAP_ROWS = 28


@dataclass
class Card:
    """An entry as the page shows it. `faults` says which parts could not be made."""

    number: int
    entry: Entry
    faults: list[str]
    listing: Sequence[str] = ()
    drawing: drawing.Drawing | None = None
    comparisons: Sequence[elements.Comparison] = ()
    script: Sequence[str] = ()


class Item(NamedTuple):
    """A group as the page shows it, under the heading `section`."""

    section: str
    group: Group
    cards: list[Card]


class Cell(NamedTuple):
    """An op on a back end. `card` is the number of its first finding."""

    style: str
    label: str
    hint: str
    card: int | None = None


def render(
    summary: Summary, curve: Sequence[CurvePoint] = (), function_script: Callable[[SavedCase], str] | None = None
) -> str:
    """Layers above this one measure the self-test's `curve`, and write the script of a function's case."""
    sections = [(group.standing, group) for group in summary.faults(*LIVE, "now fixed")]
    sections += [(text.IMPRECISE_HEADING, group) for group in summary.imprecise]
    sections += [("not run", group) for group in summary.groups() if group.standing == "not run" and group.first.detail]
    entries, numbers = [entry for _, group in sections for entry in group.entries], itertools.count()
    items = [
        Item(name, group, [_card(next(numbers), entry, function_script) for entry in group.entries])
        for name, group in sections
    ]
    rows = [] if summary.package else list(_coverage(summary, entries).items())
    return _template().render(
        summary=summary,
        total=summary.total,
        version=fuzzgrad.__version__,
        items=items,
        unfolded=[item.cards[0].number for item in items if item.section in NEWS][:_MOST_UNFOLDED],
        functions=text.function_rows(summary),
        lanes=text.lane_rows(summary),
        remarks=[line for line in text.remarks(summary) if not line.startswith("incident: ")],
        coverage=[rows[k : k + _MAP_ROWS] for k in range(0, len(rows), _MAP_ROWS)],
        memory=charts.memory_chart(summary.memory),
        curve=charts.curve_chart(curve),
        trials=sum(point.trials for point in curve),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fuzzgrad.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(text=text, BOX_HEIGHT=drawing.BOX_HEIGHT)
    return environment.get_template("page.html")


def _card(number: int, entry: Entry, function_script: Callable[[SavedCase], str] | None) -> Card:
    finding, faults = entry.finding, []
    makers: dict[str, Callable[[], Any]] = {
        "listing": lambda: finding.case.listing(),
        "drawing": lambda: drawing.draw(finding.case, finding.signature.op),
        "comparisons": lambda: elements.comparisons(finding),
        "script": lambda: script(finding).splitlines(),
    }
    if saved := entry.saved:
        makers = {
            "listing": lambda: [*function_case.describe(finding.case), *(f"d/d{m}" for m in finding.mismatches[:3])]
        }
        makers |= {"script": lambda: function_script(saved).splitlines()} if function_script else {}
    parts: dict[str, Any] = {}
    for name, make in makers.items():
        try:
            parts[name] = make()
        except Exception as error:
            # A file or a plug-in's table may be at fault, and the rest of the page must not be lost.
            faults.append(f"The {name} could not be made: {brief(error)}")
    return Card(number, entry, faults, **parts)


def _coverage(summary: Summary, entries: list[Entry]) -> dict[str, list[Cell]]:
    """For each op, a cell for each back end."""
    counts: dict[str, Counter[str]] = {backend: Counter() for backend in summary.available}
    for lane, tally in summary.lanes.items():
        counts[lane.backend].update(tally.covered)
    cards: dict[tuple[str, str], int] = {}
    for number, entry in enumerate(entries):
        if entry.standing in LIVE and not entry.imprecise:
            cards.setdefault((entry.finding.signature.backend, entry.finding.signature.op), number)
    available = {backend: set(ops) for backend, ops in summary.available.items()}

    def cell(backend: str, op: str) -> Cell:
        count = counts[backend][op]
        hint = f"{op} on {backend}: {count} program{'s' * (count != 1)}"
        if (card := cards.get((backend, op))) is not None:
            known = entries[card].standing == "still open"
            return Cell("known" if known else "failing", "k" if known else "!", hint, card)
        if op not in available[backend]:
            return Cell("absent", "", f"{op} is not available on {backend}")
        return Cell(f"heat{min(3, int(math.log10(count)))}", "", hint) if count else Cell("missed", "0", hint)

    return {op: [cell(backend, op) for backend in available] for op in sorted(set().union(*available.values()))}
