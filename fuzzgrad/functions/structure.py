"""The structure that an example happens to have, and whether the function takes it for granted."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fuzzgrad.arrays.domains import MATRICES, InputDomain, parse_domain
from fuzzgrad.arrays.values import norm, rms
from fuzzgrad.functions.call import UserCall
from fuzzgrad.judge.contracts import ASIDE
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Refused
from fuzzgrad.program.dtypes import epsilon, widen

Outputs = Mapping[str, np.ndarray]
# The step of a central difference, as a share of the input.
_STEP = 1e-3
# At that step, a slope under this share of the gradient may be only curvature and rounding.
_NO_SLOPE = 0.01


def natural_domain(x: np.ndarray) -> InputDomain | None:
    """The narrowest named domain that `x` happens to lie in."""
    names = ("positive_definite", "symmetric", "simplex", "positive") if x.ndim and x.shape[-1] > 1 else ("positive",)
    return next((d for d in map(parse_domain, names) if x.size and d.fits(x.shape) and d.contains(x)), None)


def infer_domains(call: UserCall, case: Case, outputs: Outputs) -> None:
    """Keep an example symmetric, or on the simplex, if the function shows that it is defined only there.

    The gradient of such a function, Cholesky's for one, is defined along some directions alone. Any other function is
    probed in every direction, or a missing transpose would hide.
    """
    rng = np.random.default_rng(case.seed)
    for i in call.live:
        argument, x = call.arguments[i], case.arrays[i]
        stated = argument.spec or argument.sparse or argument.domain.bounded or argument.domain.project
        if stated or (domain := natural_domain(x)) is None or not domain.project:
            continue
        probe = _Probe(call, case, i, outputs)
        noise = ASIDE * (rms(x) or 1.0) * rng.uniform(0.5, 1, x.shape)
        if domain.name in MATRICES and (probe.reads_one_triangle(noise) or probe.has_symmetrised_gradient(noise)):
            argument.domain = domain
            call.notes.append(f"{argument.name} was kept {domain}, as the function takes it to be symmetric")
        elif domain.name == "simplex" and probe.needs_its_sum(noise):
            argument.domain = domain
            call.notes.append(f"{argument.name} was kept {domain}, as the function refuses another sum")


class _Probe:
    """Moves input `i` of the example, whose results are `outputs`."""

    def __init__(self, call: UserCall, case: Case, i: int, outputs: Outputs) -> None:
        self.subject, self.case, self.i, self.outputs, self.x = call.subject, case, i, outputs, case.arrays[i]

    def _at(self, move: np.ndarray) -> Outputs | None:
        """The results after the input has moved, or None if the function refuses that or their shapes change."""
        try:
            moved = self.subject.evaluate(self.case.with_arrays({self.i: (widen(self.x) + move).astype(self.x.dtype)}))
        except Refused:
            return None
        return (
            moved if all(name in moved and moved[name].shape == y.shape for name, y in self.outputs.items()) else None
        )

    def _changes(self, move: np.ndarray) -> bool:
        moved = self._at(move)
        return moved is not None and any(moved[name].tobytes() != y.tobytes() for name, y in self.outputs.items())

    def reads_one_triangle(self, noise: np.ndarray) -> bool:
        """Whether the function ignores one triangle, or takes only changes that keep the matrix symmetric."""
        upper = np.triu(noise, 1)
        changes = self._changes(upper) + self._changes(np.tril(noise, -1))
        return changes == 1 or (changes == 0 and self._changes(upper + upper.swapaxes(-1, -2)))

    def has_symmetrised_gradient(self, noise: np.ndarray) -> bool:
        """Whether the gradient is symmetric though the slope is not, as in eigh(B @ x @ B), which reads all of x."""
        if self.x.dtype.kind == "c" or self.x.dtype.itemsize < 4:
            return False
        try:
            g = self.subject.observe(self.case).gradients[self.case.live.index(self.i)]
        except Exception:  # The judge will meet the same error, and report it.
            return False
        if g is None or g.shape != self.x.shape or not norm(g - g.swapaxes(-1, -2)) < epsilon(g.dtype) ** 0.5 * norm(g):
            return False
        across = _STEP / ASIDE * (np.triu(noise, 1) - np.triu(noise, 1).swapaxes(-1, -2))
        if (ahead := self._at(across)) is None or (behind := self._at(-across)) is None:
            return False
        rise = sum(np.sum(w * (widen(ahead[name]) - widen(behind[name]))) for name, w in self.case.cotangents.items())
        return bool(abs(rise) / 2 > _NO_SLOPE * rms(g) * norm(across))

    def needs_its_sum(self, noise: np.ndarray) -> bool:
        """Whether it refuses more mass, but takes the same mass in other places."""
        more = widen(self.x) * noise / noise.max() * ASIDE
        return self._at(more) is None and self._at(more - widen(self.x) * more.sum(-1, keepdims=True)) is not None
