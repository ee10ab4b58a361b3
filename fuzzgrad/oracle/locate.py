"""From a wrong direction to the wrong elements."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fuzzgrad.oracle.proof import glance, start
from fuzzgrad.oracle.report import Mismatch
from fuzzgrad.oracle.slope import measure, sketch
from fuzzgrad.oracle.trial import Refuted

# Up to this size every element gets a look. Beyond it, bisection finds a few.
_SCANNED = 256
_MOST_LISTED = 32
_MOST_BISECTED = 5
_SEARCHED = 3


def mismatches(proof: Refuted, rng: np.random.Generator) -> list[Mismatch]:
    """The elements that a ladder of their own proves wrong, worst first."""
    slot = proof.family.slot
    if not slot.finite:
        suspects: Iterator[int] = iter(np.flatnonzero(~np.isfinite(slot.claim))[:_MOST_LISTED].tolist())
    else:
        suspects = _scan(proof) if slot.x.size <= _SCANNED else _bisect(proof)
    found: list[Mismatch] = []
    for rank, element in enumerate(suspects):
        # Alone, an element may be sharper than the whole direction was. That is worth a search if none is proven yet.
        if mismatch := _prove(proof, element, rng, thorough=rank < _SEARCHED and not found and slot.finite):
            found.append(mismatch)
    return sorted(found, key=lambda m: -abs(m.analytic - m.numeric)) if slot.finite else found


def _prove(proof: Refuted, element: int, rng: np.random.Generator, *, thorough: bool) -> Mismatch | None:
    family, slot = proof.family, proof.family.slot
    length = family.length(element)
    if length == 0:
        return None
    direction = family.along(element)
    ladder = start(family, direction, rng, proof.slope.step)
    slope = sketch(ladder, proof.slope.order)
    if thorough and not slope.differs:
        slope = measure(ladder, 0.0)
    if slope.doubt is not None or (slot.finite and not slope.differs):
        return None
    # Under a projection only the projected gradient has a meaning, so that is what is shown.
    claimed = float(slot.g @ direction) / length if slot.project else float(slot.g[element])
    index = tuple(int(i) for i in np.unravel_index(element, slot.shape))
    analytic = claimed if slot.finite else float(slot.claim[element])
    return Mismatch(slot.name, index, analytic, claimed + slope.residual / length, slope.error / abs(length))


def _scan(proof: Refuted) -> Iterator[int]:
    family = proof.family
    movable = [i for i in range(family.slot.x.size) if family.length(i)]
    residuals = np.nan_to_num(np.abs([glance(family, family.along(i), proof.slope) for i in movable]))
    ranked = np.argsort(-residuals / np.abs([family.length(i) for i in movable]), kind="stable")
    chosen = [i for rank, i in enumerate(ranked) if rank < _SEARCHED or residuals[i] > proof.slope.error / 2]
    return (movable[i] for i in chosen[:_MOST_LISTED])


def _bisect(proof: Refuted) -> Iterator[int]:
    family, slot = proof.family, proof.family.slot
    remaining = proof.direction
    seen: list[int] = []

    def residual(low: int, high: int) -> float:
        part = np.zeros_like(remaining)
        part[low:high] = remaining[low:high]
        part[seen] = 0.0
        return glance(family, slot.allowed(part), proof.slope)

    whole = proof.slope.residual
    while len(seen) < _MOST_BISECTED:
        low, high = 0, slot.x.size
        while high - low > 1:
            middle = (low + high) // 2
            left = residual(low, middle)
            # Slopes add up, so the other half costs nothing.
            low, high, whole = (low, middle, left) if abs(left) >= abs(whole - left) else (middle, high, whole - left)
        if low in seen:
            return
        seen.append(low)
        yield low
        whole = residual(0, slot.x.size)
        if not abs(whole) > max(proof.slope.error, abs(proof.slope.residual) / 16):
            return
