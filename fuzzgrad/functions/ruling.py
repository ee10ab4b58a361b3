"""A ruling on the gradient of one input, against the function's own values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzgrad.functions.arrays import as_real, norm
from fuzzgrad.functions.cases import Failure, Passed, Ruling, Undecided
from fuzzgrad.functions.point import Point
from fuzzgrad.noise import corrupt
from fuzzgrad.oracle import Report, Verdict

# A pass that would let an error of half the gradient through says nothing.
COARSEST = 0.5


@dataclass(frozen=True)
class Terms:
    """`size` is what counts as the size of each element of the gradient, for rounding and for `floor`."""

    floor: float
    size: np.ndarray
    locate: bool


def spoilt(point: Point, i: int, g: np.ndarray, size: float) -> np.ndarray:
    """`g` with all the noise on one element, which is what a tolerance that grows with the array would miss."""
    rng, project = np.random.default_rng([point.setup.seed, i]), point.projection(i)
    x, domain = as_real(point.case.arrays[i]), point.domains[i]
    free = np.broadcast_to(np.isfinite(x) & (domain.low < domain.high), g.shape)
    noise = np.zeros(g.shape)
    noise[free] = corrupt(noise[free], 1.0, "element", rng)
    # Across the domain, any gradient is as right as any other.
    noise = noise if project is None else project(noise)
    return g + noise * (size / (norm(noise) or 1.0))


def failure_of(point: Point, i: int, claim: np.ndarray, report: Report) -> Failure:
    name = point.setup.names[i]
    if not np.isfinite(claim).all():
        kind, reason = "non-finite", f"the gradient of {name} is not finite, though the function is smooth here"
    elif point.pulled.grads[point.setup.live.index(i)] is None:
        kind = "wrong-gradient"
        reason = f"no gradient reaches {name}, though the result depends on it (if that is meant, see wrt=)"
    else:
        kind, reason = "wrong-gradient", f"the gradient of {name} is wrong"
    return Failure(kind, reason, name, report.mismatches, report.pattern)


def rule(
    point: Point, i: int, terms: Terms, claim: np.ndarray | None = None, slack: np.ndarray | float = 0.0
) -> Ruling:
    """Judge the point's own gradient in leaf `i`, or else `claim`, each element of which may be off by `slack`."""
    g = point.gradients[i] if claim is None else claim
    size = terms.size
    rounding = point.epsilon * (np.where(np.isfinite(g), np.abs(g), 0.0) + size) + slack

    def retrial(suspect: np.ndarray, company: Sequence[int] = (), locate: bool = False, smooth: bool = False) -> Report:
        """Along other directions, allowing for the floor and for how much the backward pass itself rounds."""
        # The oracle allows six deviations of the sum of these.
        allowed = rounding + point.jitter[i] + terms.floor * size / 6
        return point.examine(i, suspect, allowed, locate, company, attempt=1, smooth=smooth)

    def rejects(suspect: np.ndarray) -> bool:
        # The pass has shown that the function is smooth here, and showing that is most of the cost of a fail.
        return retrial(suspect, smooth=True).verdict is Verdict.FAIL

    report, note = point.examine(i, g, rounding, locate=False), None
    if report.verdict is Verdict.FAIL:
        others = [k for k in point.setup.live if k != i]
        if (report := retrial(g, others)).verdict is Verdict.FAIL:
            return failure_of(point, i, g, retrial(g, locate=True) if terms.locate else report)
        if others and (report := retrial(g)).verdict is Verdict.FAIL:
            return Undecided("the function has a tie here that spans several inputs")
        if point.examine(i, g, rounding + point.jitter[i], locate=False).verdict is Verdict.FAIL:
            note = (
                f"the gradient of {point.setup.names[i]} is off by less than the floor, {terms.floor:.1g} of its norm"
            )
    if report.verdict is not Verdict.PASS:
        return Undecided(report.reason)
    (scale,) = report.scales.values()
    resolution = max(report.resolution, 4 * terms.floor * norm(size) / scale)
    if resolution > COARSEST:
        return Undecided("the gradient all but vanishes here")
    return Passed(resolution, scale, lambda error: rejects(spoilt(point, i, g, error)), note)
