"""A finding's analytic and numeric gradients side by side, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzgrad.arrays.values import as_real
from fuzzgrad.corpus.finding import Evidence, Finding
from fuzzgrad.generated.evidence import error_bar
from fuzzgrad.oracle import Mismatch

_MOST_ROWS = 16
_DIGITS = 8


class Element(NamedTuple):
    """`error` is the error bar of `numeric`."""

    position: tuple[int, ...]
    analytic: float | None
    numeric: float | None
    wrong: bool
    error: float

    @property
    def gap(self) -> float | None:
        return None if self.analytic is None or self.numeric is None else self.analytic - self.numeric

    @property
    def analytic_text(self) -> str:
        return supported(self.analytic, 0.0, self._digits)

    @property
    def numeric_text(self) -> str:
        return supported(self.numeric, self.error, self._digits)

    @property
    def gap_text(self) -> str:
        return supported(self.gap, self.error, 2)

    @property
    def _digits(self) -> int:
        """Enough to show where a wrong element parts from the right one."""
        if self.wrong and self.gap and self.numeric and abs(self.gap) < abs(self.numeric) < math.inf:
            return max(_DIGITS, 2 + math.ceil(math.log10(abs(self.numeric / self.gap))))
        return _DIGITS


def supported(value: float | None, error: float, most: int) -> str:
    """`value` to `most` digits, without those that are smaller than its `error`."""
    if value is None:
        return "-"
    if 0 < error < math.inf:
        value = 0.0 if abs(value) <= error else round(value, -round(math.log10(2 * error)))
    return f"{value + 0.0:.{most}g}"


@dataclass(frozen=True)
class Comparison:
    """One variable, of whose `size` elements `wrong` are marked. `shown` favours those."""

    name: str
    shown: list[Element]
    size: int
    wrong: int
    remark: str


def comparisons(finding: Finding) -> list[Comparison]:
    """The variables about which anything is known, those with wrong elements first."""
    program, found, bar = finding.case, [], error_bar(finding.case)
    evidence = finding.evidence or [Evidence(None, None)] * len(program.variables)
    for (i, leaf), item in zip(program.variables.items(), evidence, strict=True):
        proven = [m for m in finding.mismatches if m.input == program.names[i]]
        if proven or item.analytic is not None or item.numeric is not None:
            found.append(_compare(program.names[i], as_real(leaf.value).shape, item, proven, bar))
    return sorted(found, key=lambda comparison: not comparison.wrong)


def _compare(
    name: str, shape: tuple[int, ...], evidence: Evidence, proven: list[Mismatch], bar: Callable[[float], float]
) -> Comparison:
    analytic, numeric, remark = evidence.analytic, evidence.numeric, ""
    if analytic is None:
        remark = "No gradient came back."
    elif analytic.shape != shape:
        remark = f"The gradient has shape {analytic.shape}, not {shape}."
        analytic = None
    # A finding keeps only its worst mismatches, so whatever is off by as much as one of them is wrong too.
    gaps = [abs(m.analytic - m.numeric) for m in proven]
    least = min((gap for gap in gaps if gap > 0), default=math.inf) * (1 - 1e-3)
    elements = {}
    for position in np.ndindex(shape):
        a, n = (None if array is None else float(array[position]) for array in (analytic, numeric))
        wrong = a is not None and (not math.isfinite(a) or (n is not None and abs(a - n) >= least))
        elements[position] = Element(position, a, n, wrong, bar(n or 0.0))
    elements |= {m.index: Element(m.index, m.analytic, m.numeric, True, m.error) for m in proven if m.index in elements}
    shown = sorted(elements.values(), key=lambda e: (not e.wrong, -abs(e.gap or 0.0) if e.wrong else 0))[:_MOST_ROWS]
    count = sum(element.wrong for element in elements.values())
    return Comparison(name, sorted(shown, key=lambda e: e.position), len(elements), count, remark)
