"""A ruling by way of a precise twin, for a function whose own values are too coarse to difference."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import cached_property

import numpy as np

from fuzzgrad.functions.adapters.base import Program
from fuzzgrad.functions.arrays import norm, rms
from fuzzgrad.functions.cases import Failure, Passed, Ruling, Undecided
from fuzzgrad.functions.point import Gradients, Point, Refused, evaluate
from fuzzgrad.functions.ruling import COARSEST, Terms, failure_of, rule, spoilt
from fuzzgrad.oracle import Mismatch, Report, Verdict
from fuzzgrad.strategies.spec_domains import is_inexact, widen

_LISTED = 20


class Twin:
    """The same case in double precision, through the function itself or through the user's `reference`.

    Differences settle whether the twin's gradient is right, and the two gradients are then compared element by
    element. That is far sharper than differences of a function that rounds to 8 bits.
    """

    def __init__(self, point: Point, program: Program) -> None:
        self.point = point
        arrays = tuple(widen(x) if is_inexact(x.dtype) else x for x in point.case.arrays)
        case = replace(point.case, arrays=arrays).with_setup(repeat=False)
        with self.scope():
            outputs = evaluate(program, case)
            if [y.shape for y in outputs.values()] != [y.shape for y in point.outputs.values()]:
                raise Refused("its results have other shapes than the function's")
            self.names = dict(zip(point.outputs, outputs, strict=True))
            cotangents = {self.names[name]: widen(c) for name, c in case.cotangents.items()}
            self.wide = Point(program, replace(case, cotangents=cotangents), point.domains)
            self.gradients = self.wide.gradients
        self._rng = np.random.default_rng(point.setup.seed)
        self._output_reach = {name: np.zeros(y.shape) for name, y in outputs.items()}
        self._reach: Gradients = {i: np.zeros(g.shape) for i, g in self.gradients.items()}
        self._pairs = 0

    def scope(self) -> contextlib.AbstractContextManager[None]:
        return self.point.program.adapter.precision(double=True)

    def _shake(self, pairs: int) -> None:
        """Measure how far the twin moves when its inputs move as much as the function's rounding would move them."""
        with self.scope():
            while self._pairs < pairs:
                self._pairs += 1
                for case in self.wide.shaken(self.point.epsilon, self._rng):
                    for i, g in (self.wide.gradients_at(case) or {}).items():
                        self._reach[i] = np.fmax(self._reach[i], np.abs(g - self.gradients[i]))
                    with contextlib.suppress(Refused, ValueError):
                        for name, y in evaluate(self.wide.program, case).items():
                            moved = np.abs(y - self.wide.outputs[name])
                            self._output_reach[name] = np.fmax(self._output_reach[name], moved)

    def _tolerance(self, exact: np.ndarray, reach: np.ndarray, usual: np.ndarray | float) -> np.ndarray:
        return 2 * reach + 2 * self.point.epsilon * (np.abs(exact) + np.maximum(rms(exact), usual))

    def _other_output(self) -> str | None:
        for name, y in self.point.outputs.items():
            exact = widen(self.wide.outputs[self.names[name]])
            # A result that is small by cancellation, as exp(x) - 1 is, has the rounding of its larger parts.
            usual = max(1.0, *(rms(x) for x in self.point.case.arrays if is_inexact(x.dtype)))
            gap = np.abs(widen(y) - exact)
            excess = np.nan_to_num(gap - 2 * self._tolerance(exact, self._output_reach[self.names[name]], usual))
            if excess.size and excess.max() > 0:
                at = np.unravel_index(excess.argmax(), excess.shape)
                where = f"[{', '.join(map(str, at))}]" if at else ""
                return f"{name}{where} is {widen(y)[at]:.6g}, and the reference gives {exact[at]:.6g}"
        return None

    @cached_property
    def disagreement(self) -> str | None:
        """Where the two forward passes differ by more than rounding explains."""
        if self._other_output():
            self._shake(16)
        return self._other_output()

    def _rule_wide(self, i: int, terms: Terms, slack: np.ndarray) -> Ruling:
        # A constant of six digits is as good as exact in single precision, and must not be blamed in double.
        terms = replace(terms, floor=max(terms.floor, self.point.epsilon**0.5 / 4))
        with self.scope():
            ruling = rule(self.wide, i, replace(terms, locate=False))
            if not isinstance(ruling, Failure):
                return ruling
            # The twin's gradient is wrong, but it is the function's that is on trial.
            ruling = rule(self.wide, i, terms, self.point.gradients[i], slack)
        return ruling if isinstance(ruling, Failure) else Undecided("the gradient is wrong in double precision only")

    def rule_as_itself(self, i: int, terms: Terms) -> Ruling:
        """The function may treat each dtype in its own way, so a gap between the two proves nothing."""
        gap = np.abs(self.point.gradients[i] - self.gradients[i])
        if self.disagreement or np.any(np.isfinite(self.point.gradients[i]) != np.isfinite(self.gradients[i])):
            return Undecided("the function is another in double precision")
        ruling = self._rule_wide(i, terms, np.nan_to_num(gap))
        if not isinstance(ruling, Passed):
            return ruling
        if 2 * norm(gap) > max(0.02, 16 * self.point.epsilon) * ruling.scale:
            return Undecided("the gradient differs from the function's own in double precision; reference= can decide")

        def catches(error: float) -> bool:
            with self.scope():
                return ruling.catches(error)

        return replace(ruling, resolution=ruling.resolution + 2 * norm(gap) / ruling.scale, catches=catches)

    def rule_as_reference(self, i: int, terms: Terms) -> Ruling:
        g, exact, name = self.point.gradients[i], self.gradients[i], self.point.setup.names[i]
        project = self.point.projection(i) or np.asarray

        def tolerance() -> np.ndarray:
            own = self.point.jitter[i] / 8  # measured over eight times the rounding
            return self._tolerance(exact, self._reach[i] + rms(self._reach[i]) / 2 + own, terms.size) + (
                terms.floor * rms(exact)
            )

        def wrong(suspect: np.ndarray) -> np.ndarray:
            if np.any(~(np.abs(project(suspect - exact)) <= tolerance())):
                # Rounding may carry an element over a kink, which only some of the shakes reveal.
                self._shake(24)
            return ~(np.abs(project(suspect - exact)) <= tolerance())

        self._shake(4)
        ruling = self._rule_wide(i, terms, np.nan_to_num(tolerance()))
        if not isinstance(ruling, Passed):
            return ruling
        if (bad := np.flatnonzero(wrong(g))).size:
            allowed, gaps = tolerance(), np.nan_to_num(np.abs(g - exact), nan=np.inf)
            places = [np.unravel_index(j, g.shape) for j in bad[np.argsort(-gaps.ravel()[bad])][:_LISTED]]
            found = [
                Mismatch(name, tuple(map(int, at)), float(g[at]), float(exact[at]), float(allowed[at])) for at in places
            ]
            return failure_of(self.point, i, g, Report(Verdict.FAIL, mismatches=tuple(found)))
        resolution = ruling.resolution + (norm(tolerance()) + norm(project(g - exact))) / ruling.scale
        if resolution > COARSEST:
            return Undecided("rounding alone could change most of the gradient")
        return Passed(resolution, ruling.scale, lambda error: bool(wrong(spoilt(self.point, i, g, error)).any()))
