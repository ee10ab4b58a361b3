"""The page's two line charts, as coordinates: the workers' memory, and the self-test's curve."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fuzzgrad.report.summary import CurvePoint

Points = list[tuple[float, float]]
Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Chart:
    """Every coordinate is a share of its axis, from 0 to 1."""

    series: dict[str, Points]
    x_ticks: Ticks
    y_ticks: Ticks
    x_label: str
    y_label: str


def memory_chart(samples: Sequence[tuple[float, float]]) -> Chart | None:
    # A task that ends with its worker dead reports 0.
    samples = [(seconds, mib) for seconds, mib in samples if mib > 0]
    if not samples:
        return None
    unit, label = (60, "minutes") if samples[-1][0] >= 300 else (1, "seconds")
    (right, x_ticks), (top, y_ticks) = _axis(samples[-1][0] / unit), _axis(max(mib for _, mib in samples))
    points = [(seconds / unit / right, mib / top) for seconds, mib in samples]
    return Chart({"largest worker": points}, x_ticks, y_ticks, label, "MiB")


def curve_chart(curve: Sequence[CurvePoint]) -> Chart | None:
    """A line for each dtype, over all kinds of noise."""
    if not curve:
        return None
    low = math.floor(min(math.log10(point.size) for point in curve))
    span = max(1, math.ceil(max(math.log10(point.size) for point in curve)) - low)
    series: dict[str, Points] = {point.dtype: [] for point in curve}
    for dtype, size in sorted({(point.dtype, point.size) for point in curve}):
        same = [point for point in curve if (point.dtype, point.size) == (dtype, size)]
        share = sum(point.rejected for point in same) / sum(point.trials for point in same)
        series[dtype].append(((math.log10(size) - low) / span, share))
    x_ticks = [(k / span, f"1e{low + k}" if low + k else "1") for k in range(0, span + 1, 2)]
    y_ticks = [(k / 4, f"{25 * k}%") for k in range(5)]
    return Chart(series, x_ticks, y_ticks, "size of the error, as a share of the gradient's norm", "rejected")


def _axis(most: float) -> tuple[float, Ticks]:
    """A round end at or above `most`, and the ticks from 0 to it."""
    most = max(most, 1.0)
    power = 10.0 ** math.floor(math.log10(most / 5))
    step = next(k * power for k in (1, 2, 5, 10) if 5 * k * power >= most)
    count = math.ceil(most / step)
    return count * step, [(k / count, f"{k * step:g}") for k in range(count + 1)]
