"""Elements that are too small to show in the gradient's norm, each judged alone.

At x = [-25, 0.5, 1.2], a rule for exp that has the wrong sign below -20 is off by 1e-11 of the norm.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzgrad.arrays.values import finite_part, rms
from fuzzgrad.judge.classify import Discrepancy, classify
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.judge.point import RESIDUE, Point
from fuzzgrad.oracle import Examination, Witness, random_entries
from fuzzgrad.program.dtypes import EPS

if TYPE_CHECKING:
    from fuzzgrad.judge.trial import Trial

# An element under this share of the gradient's usual element is in a tail.
_TAIL = 1e-4
# The elements that are tried, of a tail and of parameters with units. A fit has few, and each may hide.
_MOST_IN_A_TAIL, _MOST_WITH_UNITS = 4, 16
# Parameters whose sizes are further apart than this are taken to have different units.
_UNLIKE = 100
# The step of the first look at an element, as a share of its size.
_STEP = 1e-4
# An element gets a full trial if that look is off by this share of its claim.
_SUSPECT = 0.1
# Over such steps, differences of this order hold only noise. They magnify it 30 times, and this share leaves a margin.
_ORDER, _SAMPLES, _NOISE_SHARE = 6, 11, 1 / 8


def hidden_failure(trial: Trial, point: Point, k: int) -> Outcome | None:
    """The failure of some small element of an input whose gradient has passed as a whole."""
    claim, x = trial.claims[k], point.inputs[k]
    if claim.size < 2 or point.projection(k):
        return None
    sizes, usual = np.abs(claim).ravel(), rms(claim)
    if trial.subject.has_units and np.abs(x).max() > _UNLIKE * np.abs(x[x != 0]).min(initial=np.inf):
        suspects = trial.rng.permutation(claim.size)[:_MOST_WITH_UNITS].tolist()
        measure = point.element_sizes(k, claim, trial.usual_size(k))
    elif point.value.dtype == np.float64 and np.count_nonzero(sizes[sizes < _TAIL * usual]):
        measure = min(usual, trial.usual_size(k) or usual)
        tail = np.flatnonzero((sizes < _TAIL * usual) & (sizes > RESIDUE * measure))
        tried = trial.rng.permutation(tail)[:_MOST_IN_A_TAIL]
        suspects = [j for j in tried if _looks_wrong(point, k, j, claim, trial.rng)]
    else:
        return None
    for j in suspects:
        if found := _alone(trial, point, k, j):
            outcome = classify(trial, k, found, measure)
            if outcome.failed:
                return outcome
    return None


def _along(point: Point, k: int, j: int) -> Any:
    """The function of one element."""

    def f(inputs: Sequence[np.ndarray]) -> np.ndarray:
        x = point.inputs[k].copy()
        x.flat[j] = inputs[0][0]
        return point.with_input(k, x)

    return f


def _looks_wrong(point: Point, k: int, j: int, claim: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether one central difference is well away from the claim, and beyond its own rounding."""
    x = point.inputs[k].flat[j]
    step, (low, high) = _STEP * (abs(x) or 1.0), point.bounds(k) or (-np.inf, np.inf)
    if not np.broadcast_to((low <= x - step) & (x + step <= high), claim.shape).flat[j]:
        return False
    try:
        ahead, behind = (_along(point, k, j)([np.array([x + sign * step])]) for sign in (1, -1))
        weights = np.abs(point.weights) * (ahead != behind)
        slope = point.weights @ (ahead - behind) / (2 * step)
        gap = (abs(slope - claim.flat[j]) - _SUSPECT * abs(claim.flat[j])) * step
        return bool(slope and gap > EPS["float64"] * weights @ np.abs(ahead) and gap > weights @ _noise(point, k, rng))
    except Exception:  # That left the function's domain.
        return False


def _noise(point: Point, k: int, rng: np.random.Generator) -> np.ndarray:
    """The rounding error of each output, which is far more than its last digit if larger terms have cancelled.

    One element cannot show this: its share of those terms may be rounded away at every step.
    """
    x, (low, high) = point.inputs[k], point.bounds(k) or (-np.inf, np.inf)
    reach = finite_part(np.minimum(_STEP * np.abs(x), np.minimum(x - low, high - x)))
    move = reach * random_entries(rng, x.size).reshape(x.shape)
    samples = [point.with_input(k, x + t * move) for t in np.linspace(-1, 1, _SAMPLES)]
    return np.asarray(_NOISE_SHARE * np.abs(np.diff(samples, _ORDER, axis=0)).max(axis=0))


def _alone(trial: Trial, point: Point, k: int, j: int) -> Discrepancy | None:
    shape, bounds = point.inputs[k].shape, point.bounds(k)

    def one(array: Any) -> np.ndarray:
        return np.broadcast_to(array, shape).flat[j : j + 1]

    claim = one(trial.claims[k])
    options: dict[str, Any] = {"names": point.names[k : k + 1], "weights": point.weights, "seed": trial.rng}
    options["bounds"] = [bounds and (one(bounds[0]), one(bounds[1]))]
    ((_, witness),) = Examination(_along(point, k, j), [one(point.inputs[k])], [claim], **options)
    if not isinstance(witness, Witness):
        return None
    direction = np.zeros(shape)
    direction.flat[j] = witness.direction[0]
    index = tuple(map(int, np.unravel_index(j, shape)))

    def at(other: Trial) -> tuple[float, float]:
        there = other.point
        return witness.at(_along(there, k, j), [one(there.inputs[k])], there.weights, one(other.claims[k]))

    def located() -> Any:
        return [replace(mismatch, index=index) for mismatch in witness.mismatches], None

    return Discrepancy(point, direction, witness.residual, witness.typical_slopes, at, located)
