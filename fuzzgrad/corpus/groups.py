"""Which findings probably have one cause. `docs/corpus.md` gives the rules."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from fuzzgrad.corpus.finding import Finding
from fuzzgrad.judge.outcome import FATAL, IMPRECISE, Outcome
from fuzzgrad.observe.case import Case

# Many unrelated rules fail under these traits, so sharing only these does not put two findings in one group.
_COMMONPLACE = re.compile(r"exact zero|(large|negative) value|rank \d+\+|low precision|16-bit floats|b?float16|in comp")
# A gradient within this share of the true one is slightly off, which has another cause than a missing term.
_SLIGHT = 0.05
# Two factors are the same if they differ by less than this share of their distance from 1.
_SAME_FACTOR = 0.01


@dataclass(frozen=True)
class Symptom:
    """The way in which a case fails. `factor` is that between every wrong element and its true value, if there is one.

    A single wrong element always has some factor, so the factor is `proven` only by several.
    """

    kind: str
    mode: str
    message: str = ""
    error: str = ""
    factor: float | None = None
    proven: bool = False

    @classmethod
    def of(cls, outcome: Outcome) -> Symptom:
        if outcome.kind in ("backward-error", *FATAL):
            message = re.sub(r"\([-\d, ]*\)|\[[-\d, ]*\]|-?\d+", "#", outcome.reason)
            return cls(outcome.kind, outcome.mode, message if outcome.kind != "timeout" else "")
        ratios = [m.analytic / m.numeric if abs(m.numeric) > m.error else math.inf for m in outcome.mismatches]
        if not ratios or outcome.kind == "non-finite":
            return cls(outcome.kind, outcome.mode)
        if all(m.analytic == 0 for m in outcome.mismatches):
            return cls(outcome.kind, outcome.mode, error="zeros")
        factor = ratios[0] if all(_same_factor(ratio, ratios[0]) for ratio in ratios) else None
        flipped, slight = _same_factor(factor, -1), all(abs(ratio - 1) < _SLIGHT for ratio in ratios)
        error = "sign" if flipped else "slight" if slight else "gross"
        return cls(outcome.kind, outcome.mode, "", error, factor, factor is not None and len(ratios) > 1)

    def is_like(self, other: Symptom, traits: frozenset[str]) -> bool:
        """Under broadcasting, one mistake gives another factor for each pair of shapes."""
        if self.proven and other.proven and "shapes differ" not in traits and not self.has_factor_of(other):
            return False
        return (self.kind, self.mode, self.message, self.error) == (other.kind, other.mode, other.message, other.error)

    def has_factor_of(self, other: Symptom) -> bool:
        return _same_factor(self.factor, other.factor)


def _same_factor(a: float | None, b: float | None) -> bool:
    return a is not None and b is not None and abs(a - b) <= _SAME_FACTOR * abs(b - 1) < math.inf


def group_names(findings: Sequence[Finding]) -> list[str]:
    """A name for each finding, which those of one group share."""
    symptoms = {finding: Symptom.of(finding.outcome) for finding in findings}
    groups: list[list[Finding]] = []
    for new in (finding for finding in findings if not finding.cause):
        joined = [group for group in groups if any(_linked(new, old, symptoms[new], symptoms[old]) for old in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(old for group in joined for old in group), new])
    names = {finding: f"{finding.signature.backend}: {finding.cause}" for finding in findings if finding.cause}
    for group in groups:
        first = min((finding.signature for finding in group), key=lambda s: (s.op, s.digest))
        names |= dict.fromkeys(group, f"{first.backend}/{first.op}-{first.digest}")
    return [names[finding] for finding in findings]


def _linked(a: Finding, b: Finding, ours: Symptom, theirs: Symptom) -> bool:
    s, t = a.signature, b.signature
    if (s.backend, s.kind, s.mode) != (t.backend, t.kind, t.mode):
        return False
    if isinstance(a.case, Case) or isinstance(b.case, Case):  # Nothing is known of the rules inside a function.
        return s.op == t.op
    if s == t or _passes_through(a, b) or _passes_through(b, a):
        return True
    if s.kind == IMPRECISE or not ours.is_like(theirs, s.traits | t.traits):
        return False
    if a.also_fails and b.also_fails and {s.op, *a.also_fails} & {t.op, *b.also_fails}:
        return True
    specific = ours.message or ours.has_factor_of(theirs) or not all(map(_COMMONPLACE.match, s.traits))
    return s.traits == t.traits and bool(specific)


def _passes_through(outer: Finding, inner: Finding) -> bool:
    """Whether `outer` is another op that uses every rule of `inner`, under the conditions that make `inner` fail."""
    s, t = outer.signature, inner.signature
    return s.op != t.op and bool(inner.rules) and set(inner.rules) <= set(outer.rules) and t.traits <= s.traits
