"""Forward mode and second order, recast as reverse mode of another program so that one judgement serves all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuzzgrad.functions.adapters.base import Arrays, Broken, Program, Pulled, Setup, substitute
from fuzzgrad.functions.arrays import rms
from fuzzgrad.functions.cases import Case
from fuzzgrad.functions.point import Point
from fuzzgrad.strategies.spec_domains import Domain, widen

# Up to this many elements, each gets a tangent of its own, and a failure can name the element.
_ONE_BY_ONE = 16
_DIRECTIONS = 4


class Tangents(Program):
    """The gradient in one leaf, gathered from forward passes.

    With `basis`, the variables are an extra leaf: a coordinate along each direction, which starts at 1.
    """

    def __init__(self, inner: Program, index: int, domain: Domain, basis: np.ndarray | None) -> None:
        super().__init__(inner.adapter, inner.call, inner.likes)
        self.inner, self.index, self.domain, self.basis = inner, index, domain, basis

    def _original(self, arrays: Arrays, setup: Setup) -> tuple[Arrays, Setup]:
        if self.basis is None:
            return arrays, setup
        x = arrays[self.index]
        moved = np.asarray(widen(x) + np.tensordot(widen(arrays[-1]) - 1, self.basis, 1)).astype(x.dtype)
        if self.domain.bounded and not self.domain.holds(moved).all():
            raise ValueError("the step leaves the bounds")
        setup = replace(setup, live=(self.index,), names=setup.names[:-1], layouts=setup.layouts[:-1])
        return substitute(arrays[:-1], [self.index], [moved]), setup

    def values(self, arrays: Arrays, setup: Setup) -> dict[str, np.ndarray]:
        return self.inner.values(*self._original(arrays, setup))

    def pull(self, arrays: Arrays, cotangents: Sequence[np.ndarray | None], setup: Setup) -> Pulled:
        arrays, setup = self._original(arrays, setup)
        x = arrays[self.index]
        slopes = []
        for tangent in np.eye(x.size).reshape(x.size, *x.shape) if self.basis is None else self.basis:
            total = 0.0
            pushed = self.inner.push(arrays, self.index, np.asarray(tangent).astype(x.dtype), setup)
            for t, c in zip(pushed, cotangents, strict=True):
                if c is not None and t.shape != c.shape:
                    raise Broken("wrong-shape", f"an output has shape {c.shape}, and its tangent {t.shape}")
                if c is not None:
                    weights = widen(c) if self.adapter.conjugates else widen(c).conj()
                    total += float(np.sum(weights * widen(t), where=c != 0).real)
            slopes.append(total)
        return Pulled([np.reshape(slopes, x.shape if self.basis is None else -1)])


def forward_mode(point: Point, i: int) -> tuple[Case, list[Domain], np.ndarray | None]:
    """The case and the domains for `Tangents` in leaf `i`, and its basis."""
    x, domain, setup = point.case.arrays[i], point.domains[i], point.setup
    used = {name: c for name, c in point.case.cotangents.items() if name in point.used}
    case = replace(point.case, cotangents=used).with_setup(live=(i,), cotangent_layout="contiguous", context="alone")
    if x.size <= _ONE_BY_ONE and x.dtype.kind != "c":
        return case, list(point.domains), None
    rng, shape = np.random.default_rng([setup.seed, i]), (_DIRECTIONS, *x.shape)
    basis = rng.uniform(0.5, 1, shape) * (
        np.exp(2j * np.pi * rng.random(shape)) if x.dtype.kind == "c" else rng.choice([-1, 1], shape)
    )
    basis = basis * np.minimum(rms(x) or 1.0, np.minimum(widen(x).real - domain.low, domain.high - widen(x).real))
    basis = np.where(np.isfinite(x), basis, 0)
    # Rounded now, so that the tangents are exactly the directions in which the values move.
    basis = widen((basis if domain.project is None else domain.project(basis)).astype(x.dtype))
    case = replace(case, arrays=(*case.arrays, np.ones(_DIRECTIONS, x.real.dtype))).with_setup(
        live=(len(case.arrays),), names=(*setup.names, setup.names[i]), layouts=(*setup.layouts, "contiguous")
    )
    return case, [*point.domains, Domain()], basis


def second_order(point: Point) -> tuple[Case, list[Domain]]:
    """The case, as yet without cotangents, and the domains for `Program.derivative`."""
    case = replace(point.case, cotangents={}).with_setup(cotangent_layout="contiguous", context="alone")
    if not point.program.derivative_takes_cotangents:
        return case, list(point.domains)
    given, start = point.case.cotangents, len(case.arrays)
    extra = [given.get(name, np.zeros_like(y)) for name, y in point.outputs.items()]
    case = replace(case, arrays=(*case.arrays, *extra)).with_setup(
        live=(*case.setup.live, *(start + k for k, name in enumerate(point.outputs) if name in point.used)),
        names=(*case.setup.names, *(f"cotangent of {name}" for name in point.outputs)),
        layouts=(*case.setup.layouts, *["contiguous"] * len(extra)),
    )
    return case, [*point.domains, *[Domain()] * len(extra)]
