"""What the judge answers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fuzzgrad.oracle import Mismatch

IMPRECISE = "imprecise"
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
    IMPRECISE: "has an imprecise gradient",
}
FATAL = ("crash", "timeout")
# The kinds that concern one input, and leave the others to be judged.
OF_ONE_INPUT = ("wrong-gradient", "non-finite", "nondeterministic")
# A pass that would let an error of half the gradient through says nothing.
_COARSEST = 0.5


def severity(kind: str) -> int:
    """Higher for a kind that comes earlier in `KINDS`."""
    return -list(KINDS).index(kind)


@dataclass(frozen=True)
class Outcome:
    """The verdict on one `input`, or on a whole case, whose `inputs` then hold theirs.

    The verdict is pass, fail, inconclusive or unsupported. A fail has one of `KINDS`, and a pass may have the kind
    `IMPRECISE`. An inconclusive verdict names its `doubt`.
    """

    verdict: str
    reason: str = ""
    kind: str = ""
    mode: str = ""
    input: str | None = None
    mismatches: tuple[Mismatch, ...] = ()
    pattern: str | None = None
    doubt: str = ""
    # Of a pass: an error of `resolution` times `scale` in Euclidean size would have been reported.
    resolution: float = math.inf
    scale: float = 0.0
    # The error, as a share of the terms that an imprecise gradient is made of, or of a wrong gradient itself.
    loss: float = 0.0
    # Whether the forward values are slightly further from the reference than rounding explains.
    approximate: bool = False
    # For an imprecise gradient, the share up to which an error would have the same cause at any inputs.
    known_error: float = 0.0
    inputs: tuple[Outcome, ...] = ()

    @property
    def failed(self) -> bool:
        return self.verdict == "fail"

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"


def failure(kind: str, reason: str, input: str | None = None) -> Outcome:
    return Outcome("fail", reason, kind, input=input)


def doubted(doubt: str, reason: str, input: str | None = None) -> Outcome:
    return Outcome("inconclusive", reason, input=input, doubt=doubt)


def passed(input: str, caught: float, scale: float) -> Outcome:
    """A pass at which an error of size `caught` would have been reported, unless that is too coarse to be one."""
    if not caught <= _COARSEST * scale:
        return doubted("too coarse", f"rounding alone could change most of the gradient of {input}", input)
    return Outcome("pass", input=input, resolution=caught / scale, scale=scale)


def overall(inputs: Sequence[Outcome]) -> Outcome:
    """The outcome of a case: its most severe failure, else an imprecise input, else a doubt, else the coarsest pass."""
    if not inputs:
        return doubted("empty", "there is no element to check")
    if found := [each for each in inputs if each.kind]:
        worst = max(found, key=lambda each: (severity(each.kind), each.loss))
    else:
        worst = max(inputs, key=lambda each: each.resolution)
    resolution = max(each.resolution for each in inputs if each.passed) if worst.passed else math.inf
    return replace(worst, resolution=resolution, inputs=tuple(inputs))
