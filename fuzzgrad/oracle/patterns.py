"""Name the usual mistakes: a factor, a sign, a transposition, zeros."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from fuzzgrad.oracle.confirm import Refuted
from fuzzgrad.oracle.report import Mismatch
from fuzzgrad.oracle.steps import StepSequence

_PROBES = 3  # A wrong guess may predict the slope along one direction by chance, but hardly along three.
# A guess may leave this share of the error unexplained, or the error bar if that is more, but never the second share.
_UNEXPLAINED, _MOST_UNEXPLAINED = 0.02, 0.2
_SAME_FACTOR = 0.05  # Wrong elements share a factor if it explains all but this share of the error of each.


def pattern(proof: Refuted, wrong: Sequence[Mismatch], rng: np.random.Generator) -> str | None:
    """What the error looks like. A guess about the whole gradient must predict the slopes along fresh directions."""
    var = proof.family.var
    if not var.finite:
        return None
    if var.norm == 0:
        return "the gradient is all zeros"
    true, guesses = _probe(proof, rng)
    claimed = guesses.pop("claimed")
    error = np.abs(true - claimed).max()
    tolerance = min(_UNEXPLAINED * error + proof.slope.error / 2, _MOST_UNEXPLAINED * error)

    def explains(slopes: np.ndarray) -> bool:
        return bool(np.abs(true - slopes).max() <= tolerance)

    if np.abs(true).max() <= min(tolerance, proof.slope.error):
        return "the true gradient is zero"
    if explains(-claimed):
        return "the sign is flipped"
    for name, slopes in guesses.items():
        if explains(slopes):
            return name
    unit = claimed / np.abs(claimed).max()
    factor = float(unit @ claimed) / float(unit @ true) if unit @ true else math.nan
    if var.x.size > 1 and explains(claimed / factor):
        return f"the gradient is {_digits(factor)} times the true one"
    return _among(wrong)


def _probe(proof: Refuted, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    family, var = proof.family, proof.family.var
    true = np.zeros(_PROBES)
    guesses: dict[str, np.ndarray] = {}
    for probe in range(_PROBES):
        # A lone element has one direction, which is known already.
        direction = family.draw(rng) if var.x.size > 1 else proof.direction
        for name, guess in _rearranged(var.g.reshape(var.shape)):
            guesses.setdefault(name, np.zeros(_PROBES))[probe] = guess.ravel() @ direction
        seq = StepSequence(family, direction, proof.slope.step)
        residual = seq.extrapolate(proof.slope.order) if var.x.size > 1 else proof.slope.residual
        true[probe] = guesses["claimed"][probe] + residual
    return true, guesses


def _rearranged(g: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield "claimed", g
    long = [axis for axis in range(g.ndim) if g.shape[axis] > 1]
    for a, b in itertools.combinations(long, 2):
        name = "the gradient is transposed" + (f" in axes {a} and {b}" if g.ndim > 2 else "")
        # Transposed and then reshaped to fit, which for equal sides is plain transposition.
        yield name, g.reshape(g.swapaxes(a, b).shape).swapaxes(a, b)
    for axis in long:
        yield "the gradient is reversed" + (f" along axis {axis}" if g.ndim > 1 else ""), np.flip(g, axis)


def _among(wrong: Sequence[Mismatch]) -> str | None:
    """What the wrong elements share, where the rest of the gradient is right."""
    if not wrong:
        return None
    if all(m.analytic == 0 for m in wrong):
        return "the wrong elements are zeros"
    if all(abs(m.numeric) <= m.error for m in wrong):
        return "the wrong elements should be zeros"
    if all(abs(m.analytic + m.numeric) <= m.error for m in wrong):
        return "the wrong elements have their sign flipped"
    if len(wrong) > 1 and wrong[0].numeric:
        factor = wrong[0].analytic / wrong[0].numeric
        slack = wrong[0].error / abs(wrong[0].numeric)
        bars = [(m, abs(factor) * m.error + slack * abs(m.analytic), abs(m.analytic - m.numeric)) for m in wrong]
        if all(abs(m.analytic - factor * m.numeric) <= min(bar, _SAME_FACTOR * gap) for m, bar, gap in bars):
            return f"the wrong elements are {_digits(factor)} times the true ones"
    return None


def _digits(factor: float) -> str:
    """Three digits of the factor's distance from 1."""
    gap = abs(factor - 1)
    return f"{factor:.{min(17, max(4, 3 - math.floor(math.log10(gap)))) if gap else 4}g}"
