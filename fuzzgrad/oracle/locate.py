"""From a wrong direction to the wrong elements."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fuzzgrad.oracle.confirm import Refuted
from fuzzgrad.oracle.irregular import CLEARLY
from fuzzgrad.oracle.report import Mismatch
from fuzzgrad.oracle.slope import measure, measure_briefly, quick_residual
from fuzzgrad.oracle.steps import StepSequence

_SCANNED = 256  # Up to this size every element gets a look. Beyond it, bisection finds a few.
_MOST_LISTED, _MOST_BISECTED = 32, 5  # Each listed element costs a dozen calls, and each bisected one several dozen.
_SEARCHED = 3  # So many suspects get a full search for the best step, which may be sharper than the direction's was.


def mismatches(proof: Refuted, rng: np.random.Generator) -> list[Mismatch]:
    """The elements that steps of their own prove wrong, worst first."""
    var = proof.family.var
    if not var.finite:
        suspects: Iterator[int] = iter(np.flatnonzero(~np.isfinite(var.claim))[:_MOST_LISTED].tolist())
    else:
        suspects = _scan(proof) if var.x.size <= _SCANNED else _bisect(proof)
    found: list[Mismatch] = []
    for rank, element in enumerate(suspects):
        if mismatch := _prove(proof, element, rng, thorough=rank < _SEARCHED and not found and var.finite):
            found.append(mismatch)
    return sorted(found, key=lambda m: -abs(m.analytic - m.numeric)) if var.finite else found


def _prove(proof: Refuted, element: int, rng: np.random.Generator, *, thorough: bool) -> Mismatch | None:
    family, var = proof.family, proof.family.var
    length = family.length(element)
    if length == 0:
        return None
    direction = family.along(element)
    seq = StepSequence.fresh(family, direction, rng, proof.slope.step)
    slope = measure_briefly(seq, proof.slope.order)
    if thorough and not slope.differs:
        slope = measure(seq)
    if slope.obstacle is not None or (var.finite and not slope.differs):
        return None
    # Under a projection only the projected gradient has a meaning, so that is what is shown.
    claimed = float(var.g @ direction) / length if var.project else float(var.g[element])
    index = tuple(int(i) for i in np.unravel_index(element, var.shape))
    analytic = claimed if var.finite else float(var.claim[element])
    return Mismatch(var.name, index, analytic, claimed + slope.residual / length, slope.error / abs(length))


def _scan(proof: Refuted) -> Iterator[int]:
    family = proof.family
    movable = [i for i in range(family.var.x.size) if family.length(i)]
    residuals = np.nan_to_num(np.abs([quick_residual(family, family.along(i), proof.slope) for i in movable]))
    ranked = np.argsort(-residuals / np.abs([family.length(i) for i in movable]), kind="stable")
    # An element that shows nothing is worth a search only if no other stands out.
    plain = residuals.max(initial=0.0) > CLEARLY * proof.slope.cheap_error
    least = min(proof.slope.cheap_error, residuals.max() / CLEARLY**2) if plain else proof.slope.error / 2
    chosen = [i for rank, i in enumerate(ranked) if (rank < _SEARCHED and not plain) or residuals[i] > least]
    return (movable[i] for i in chosen[:_MOST_LISTED])


def _bisect(proof: Refuted) -> Iterator[int]:
    family, var = proof.family, proof.family.var
    remaining = proof.direction
    seen: list[int] = []

    def residual(low: int, high: int) -> float:
        part = np.zeros_like(remaining)
        part[low:high] = remaining[low:high]
        part[seen] = 0.0
        return quick_residual(family, var.allowed(part), proof.slope)

    whole = proof.slope.residual
    while len(seen) < _MOST_BISECTED:
        low, high = 0, var.x.size
        while high - low > 1:
            middle = (low + high) // 2
            left = residual(low, middle)
            # Slopes add up, so the other half costs nothing.
            low, high, whole = (low, middle, left) if abs(left) >= abs(whole - left) else (middle, high, whole - left)
        if low in seen:
            return
        seen.append(low)
        yield low
        whole = residual(0, var.x.size)
        if not abs(whole) > max(proof.slope.error, abs(proof.slope.residual) / CLEARLY):
            return
