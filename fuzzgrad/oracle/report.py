"""What a check returns, and how it reads."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum

Name = str | int
_SHOWN = 5


class Verdict(str, Enum):
    """A fail is proven, a pass comes with a resolution, and anything else is inconclusive."""

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    # Only for a program, which its back end may refuse.
    UNSUPPORTED = "unsupported"

    def __str__(self) -> str:
        return self.value


def label(name: Name) -> str:
    """How messages call an input: by its keyword, or else by its position."""
    return name if isinstance(name, str) else f"inputs[{name}]"


@dataclass(frozen=True)
class Mismatch:
    """One wrong element: the gradient says `analytic`, and the function's slope is `numeric` +/- `error`."""

    input: Name
    index: tuple[int, ...]
    analytic: float
    numeric: float
    error: float

    def __str__(self) -> str:
        where = f"[{', '.join(map(str, self.index))}]" if self.index else ""
        # Enough digits to show where the two values part.
        gap, size = abs(self.analytic - self.numeric), abs(self.numeric)
        digits = min(17, max(6, 3 + int(math.log10(size / gap)))) if 0 < gap < size < math.inf else 6
        return (
            f"{label(self.input)}{where}   analytic: {self.analytic:.{digits}g}"
            f"   numeric: {self.numeric:.{digits}g} +/- {self.error:.1g}"
        )


@dataclass(frozen=True)
class Report:
    """The outcome of checking a gradient at one point.

    `resolution` is the smallest error that would have been caught, as a share of the gradient's norm, for the
    worst input; it is infinite unless the verdict is a pass. `resolutions` holds it for each input that passed,
    and `scales` the norm that it is a share of, which is the checker's own where the gradient is negligible.
    `mismatches` lists wrong elements, worst first, and `pattern` what they have in common. `calls` counts the
    evaluations of the function.
    """

    verdict: Verdict
    resolution: float = math.inf
    resolutions: dict[Name, float] = field(default_factory=dict)
    scales: dict[Name, float] = field(default_factory=dict)
    mismatches: tuple[Mismatch, ...] = ()
    reason: str = ""
    pattern: str | None = None
    calls: int = 0

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}"]
        lines += [f"    {mismatch}" for mismatch in self.mismatches[:_SHOWN]]
        if len(self.mismatches) > _SHOWN:
            lines.append(f"    and {len(self.mismatches) - _SHOWN} more in `mismatches`")
        if self.pattern:
            lines.append(f"Pattern: {self.pattern}.")
        return "\n".join(lines)
