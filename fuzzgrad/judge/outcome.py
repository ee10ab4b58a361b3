"""What is asked of the judge, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass, field

from fuzzgrad.oracle import Mismatch

VERDICTS = ("pass", "fail", "inconclusive", "unsupported")
# Each kind of finding, and how a headline words it. Silent faults come first.
KINDS = {
    "wrong-gradient": "has a wrong gradient",
    "mode-mismatch": "differs from eager",
    "nondeterministic": "has a gradient that does not repeat",
    "mutation": "changes its input or cotangent",
    "forward-mismatch": "has a wrong forward value",
    "non-finite": "has a NaN or infinite gradient",
    "wrong-shape": "has a gradient of the wrong shape",
    "backward-error": "raises when differentiated",
    "crash": "crashes the process",
    "timeout": "hangs",
}
FATAL = ("crash", "timeout")


def gravity(kind: str) -> int:
    return -list(KINDS).index(kind)


@dataclass(frozen=True)
class Target:
    """Where a program runs. `agreement` gives, by dtype, the (atol, rtol) within which compiled must match eager."""

    backend: str
    mode: str = "eager"
    device: str | None = None
    agreement: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """One of `VERDICTS`. A fail has one of `KINDS`, and the `mode` at fault, which is eager if eager fails too.

    `rejected` says whether injected noise was caught, and is None if none was injected.
    """

    verdict: str
    reason: str = ""
    kind: str = ""
    mode: str = ""
    resolution: float | None = None
    mismatches: tuple[Mismatch, ...] = ()
    approximate: bool = False
    rejected: bool | None = None

    @property
    def failed(self) -> bool:
        return self.verdict == "fail"


def failure(kind: str, reason: str, mismatches: tuple[Mismatch, ...] = ()) -> Outcome:
    return Outcome("fail", reason, kind, mismatches=mismatches)
