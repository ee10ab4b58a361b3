"""Forward mode as a subject: the gradient in one array, gathered from forward passes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fuzzgrad.arrays.values import rms
from fuzzgrad.errors import Unsupported
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import FrameworkSubject, Observation, Subject
from fuzzgrad.program.dtypes import widen

# Each element of an input up to this size gets a tangent of its own, and a failure can name it. A larger input gets
# so many random tangents.
_ONE_BY_ONE, _TANGENTS = 16, 4


def forward_mode(subject: FrameworkSubject, case: Case, i: int) -> tuple[Subject, Case]:
    if "jvp" not in subject.backend.modes:
        raise Unsupported(f"{subject.backend.name} has no forward mode")
    x = case.arrays[i]
    case = replace(case, live=(i,), cotangent_layout="contiguous", context="alone")
    # A driver with a `jvp` function of its own knows only how to take the elements one by one.
    if (x.size <= _ONE_BY_ONE and x.dtype.kind != "c") or hasattr(subject.backend.module, "jvp"):
        return ForwardMode(subject, i, None), case
    coordinates = [(case.names[i], np.ones(_TANGENTS, x.real.dtype))]
    basis = widen(random_tangents(case, i, _TANGENTS))
    return ForwardMode(subject, i, basis), replace(case, live=()).extended(coordinates, [0])


def random_tangents(case: Case, i: int, count: int) -> np.ndarray:
    """They are about as large as the array, and stay in its domain."""
    x, domain = case.arrays[i], case.domains[i]
    rng, shape = np.random.default_rng([case.seed, i]), (count, *x.shape)
    units = np.exp(2j * np.pi * rng.random(shape)) if x.dtype.kind == "c" else rng.choice([-1, 1], shape)
    room = np.minimum(rms(x) or 1.0, np.minimum(widen(x).real - domain.low, domain.high - widen(x).real))
    basis = np.where(np.isfinite(x), rng.uniform(0.5, 1, shape) * units * room, 0)
    # Rounded now, so that the tangents are exactly the directions in which the values move.
    return (basis if domain.project is None else domain.project(basis)).astype(x.dtype)


class ForwardMode(Subject):
    """With a `basis`, the live array is an extra one: a coordinate along each tangent, which starts at 1."""

    def __init__(self, inner: FrameworkSubject, index: int, basis: np.ndarray | None) -> None:
        self.inner, self.index, self.basis, self.conjugates = inner, index, basis, inner.conjugates
        self.is_derivative = inner.is_derivative

    def _original(self, case: Case) -> Case:
        if self.basis is None:
            return case
        x, domain = case.arrays[self.index], case.domains[self.index]
        moved = np.asarray(widen(x) + np.tensordot(widen(case.arrays[-1]) - 1, self.basis, 1)).astype(x.dtype)
        if domain.bounded and not domain.holds(moved).all():
            raise ValueError("the step leaves the bounds")
        fields: dict[str, Any] = {key: getattr(case, key)[:-1] for key in ("arrays", "names", "layouts", "domains")}
        return replace(case, live=(self.index,), **fields).with_arrays({self.index: moved})

    def values(self, case: Case) -> dict[str, np.ndarray]:
        return self.inner.values(self._original(case))

    def observe(self, case: Case) -> Observation:
        cotangents = {name: w if self.conjugates else np.asarray(w.conj()) for name, w in case.cotangents.items()}
        case = replace(self._original(case), cotangents=cotangents)
        directions = [] if self.basis is None else [[{0: tangent} for tangent in self.basis]]
        return replace(self.inner.observe_in("jvp", case, *directions), detached=())

    def refuses(self, error: Exception) -> bool:
        return self.inner.refuses(error)

    def in_float64(self) -> Subject | None:
        return self.inner.in_float64() and self
