"""The outcome of one case: the contracts first, then each input in each mode."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from fuzzgrad.errors import Unsupported, UsageError
from fuzzgrad.functions import modes
from fuzzgrad.functions.adapters.base import Broken, Program
from fuzzgrad.functions.arrays import as_real, rms
from fuzzgrad.functions.cases import (
    FORWARD,
    REVERSE,
    SECOND,
    Case,
    Failure,
    Outcome,
    Passed,
    Ruling,
    Undecided,
    plain_cotangents,
)
from fuzzgrad.functions.point import Point, Refused, describe, evaluate
from fuzzgrad.functions.ruling import Terms, rule
from fuzzgrad.functions.subject import Subject
from fuzzgrad.functions.twin import Twin
from fuzzgrad.oracle import Verdict
from fuzzgrad.strategies.spec_domains import epsilon, widen

# Coarser than this, a pass in single precision is worth a second look in double.
_SHARP = 0.01
_WRONG_SHAPE = re.compile(r"invalid gradient at index|must produce an output with the same (shape|type)")


class Judge:
    """Judges the cases of one subject, and remembers what they have shown about it."""

    def __init__(self, subject: Subject, wanted: Sequence[str], floor: float) -> None:
        self.subject, self.modes, self.floor = subject, tuple(wanted), floor
        self._usual: dict[tuple[str, ...], np.ndarray] = {}
        self._derivatives: dict[tuple[Program, tuple[int, ...], int], Program] = {}
        self._takes_double: bool | None = None
        # Positive while the function's own precision has often proved too coarse, and double precision has not.
        self.rescues = 0

    def point(self, case: Case) -> Point:
        return Point(self.subject.program, case, [leaf.domain for leaf in self.subject.leaves])

    def run(self, case: Case, *, locate: bool = True, like: Failure | None = None) -> Outcome:
        """Raises `Refused` if the forward pass does. With `like`, looks only for a failure of the same sort."""
        outcome, point = Outcome(), self.point(case)
        wanted = self.modes if like is None else (like.mode,)
        obstacle = None
        if any(np.isnan(y).any() for y in point.outputs.values()):
            obstacle = "the function's result is NaN here"
        elif not point.repeats():
            obstacle = "the function's results do not repeat, although the random generators in reach were replayed"
        if obstacle:
            outcome.rulings = {(case.setup.names[i], wanted[0]): Undecided(obstacle) for i in case.setup.live}
            return outcome
        for mode in wanted:
            run = _Run(self, outcome, mode, locate, like.input if like and like.kind == "wrong-gradient" else None)
            try:
                if mode == REVERSE:
                    run.judge(point, self.subject.reference)
                elif mode == FORWARD:
                    self._forward(run, point)
                else:
                    self._second(run, point)
            except (Unsupported, Refused) as error:
                outcome.unchecked[mode] = str(error)
            if outcome.failure:
                outcome.failure = replace(outcome.failure, mode=mode)
                break
        return outcome

    def _forward(self, run: _Run, point: Point) -> None:
        reference = self.subject.reference
        for i in point.setup.live:
            if point.case.arrays[i].size and not run.outcome.failure:
                case, domains, basis = modes.forward_mode(point, i)
                tangents = functools.partial(modes.Tangents, index=i, domain=point.domains[i], basis=basis)
                run.judge(Point(tangents(point.program), case, domains), reference and tangents(reference))
                if (failure := run.outcome.failure) and failure.mismatches and basis is not None:
                    # Those are elements of the basis, which mean nothing to the user.
                    worst = failure.mismatches[0]
                    slopes = (
                        f"along a random tangent it gives {worst.analytic:.6g}, and the slope is {worst.numeric:.6g}"
                    )
                    run.outcome.failure = Failure(failure.kind, f"{failure.reason}: {slopes}", failure.input)

    def _second(self, run: _Run, point: Point) -> None:
        def derivative(program: Program) -> Program:
            # Kept, because a new program would be compiled anew.
            key = (program, point.setup.live, len(point.outputs))
            if key not in self._derivatives:
                self._derivatives[key] = program.derivative(point.setup, len(point.outputs))
            return self._derivatives[key]

        program, reference = derivative(point.program), self.subject.reference
        case, domains = modes.second_order(point)
        cotangents = plain_cotangents(evaluate(program, case), np.random.default_rng([case.setup.seed, 2]))
        run.judge(Point(program, replace(case, cotangents=cotangents), domains), reference and derivative(reference))

    def _measure(self, point: Point, i: int) -> np.ndarray:
        """The size of the gradient's elements, and that of its products with the input's."""
        g = point.gradients[i]
        return np.array(
            [rms(g), rms(g * as_real(point.case.arrays[i])) if point.program.adapter.elements_have_units else 0]
        )

    def terms(self, point: Point, i: int, mode: str, locate: bool) -> Terms:
        # A gradient that saturates, as 1 - tanh(x)**2 does, keeps the absolute error that it had at the example.
        usual = self._usual.get((point.setup.names[i], mode, *point.used), 0.0) * rms(point.weights)
        plain, scaled = np.maximum(self._measure(point, i), usual)
        size = np.full(point.gradients[i].shape, plain)
        if scaled:
            # In other units the slope in a large parameter would be as large as the rest, so it may not hide.
            size = np.asarray(np.minimum(size, scaled / np.abs(widen(as_real(point.case.arrays[i])))))
        return Terms(self.floor, size, locate)

    def remember(self, point: Point, i: int, mode: str) -> None:
        if (key := (point.setup.names[i], mode, *point.used)) not in self._usual and (weight := rms(point.weights)):
            self._usual[key] = self._measure(point, i) / weight

    def own_twin(self, point: Point) -> Twin | None:
        """The function itself in double precision, if it takes that."""
        if self._takes_double is False or point.epsilon < 1e-10:
            return None
        try:
            twin = Twin(point, point.program)
        except Exception:
            self._takes_double = self._takes_double or False
            return None
        self._takes_double = True
        return twin


class _Run:
    """Fills an outcome with the rulings of one mode."""

    def __init__(self, judge: Judge, outcome: Outcome, mode: str, locate: bool, only: str | None) -> None:
        self.memory, self.outcome, self.mode, self.locate, self.only = judge, outcome, mode, locate, only

    def judge(self, point: Point, reference: Program | None) -> None:
        names = point.setup.names
        live = [i for i in point.setup.live if point.case.arrays[i].size and self.only in (None, names[i])]
        rulings: dict[int, Ruling] = {}
        if (trouble := self._backward(point)) or (trouble := self._repeats(point, live)):
            rulings = dict.fromkeys(live, trouble)
        else:
            rule_on = self._with_reference(point, reference) if reference else self._alone(point)
            for i in live:
                rulings[i] = ruling = rule_on(i, self.memory.terms(point, i, self.mode, self.locate))
                if isinstance(ruling, Passed):
                    self.memory.remember(point, i, self.mode)
                elif isinstance(ruling, Failure) and ruling.kind != "non-finite":
                    rulings = {i: ruling}
                    break
        # A function can be flat in one input and singular in another, and 0 * inf then reaches both.
        singular = _overflowing(point) or any(isinstance(ruling, Undecided) for ruling in rulings.values())
        for i, ruling in rulings.items():
            if not isinstance(ruling, Failure):
                self.outcome.rulings[names[i], self.mode] = ruling
            elif ruling.kind == "non-finite" and singular:
                self.outcome.rulings[names[i], self.mode] = Undecided("the gradient is not finite at a singular point")
            elif not self.outcome.failure:
                self.outcome.failure = ruling

    def _backward(self, point: Point) -> Ruling | None:
        try:
            point.gradients  # noqa: B018 (this runs the backward pass)
        except Broken as broken:
            return Failure(broken.kind, str(broken), broken.input)
        except (Unsupported, UsageError):
            raise
        except Exception as error:
            # Few backward passes are written to be differentiated, and the rest fail in every possible way.
            if point.program.adapter.refuses(error) or (
                self.mode == SECOND and point.program.derivative_takes_cotangents
            ):
                raise Unsupported(describe(error)) from error
            reason = f"the {'jvp' if self.mode == FORWARD else 'backward pass'} raises {describe(error)}"
            if _WRONG_SHAPE.search(str(error)):
                return Failure("wrong-shape", reason, cause=error)
            return Failure("backward-error", reason, cause=error) if _has_no_excuse(point) else Undecided(reason)
        if self.mode == REVERSE and len(point.pulled.detached) < len(point.outputs):
            self.outcome.unchecked |= dict.fromkeys(point.pulled.detached, "this output does not require a gradient")
        return None

    def _repeats(self, point: Point, live: Sequence[int]) -> Failure | None:
        if point.pulled.again is None:
            return None
        again = point.real_gradients(point.pulled.again)
        for i in live:
            # A gradient that cancels to nothing is all rounding, so the function has to show that one of them is wrong.
            if point.differ(g := point.gradients[i], again[i]):
                name = point.setup.names[i]
                terms = self.memory.terms(point, i, self.mode, self.locate)
                allowed = max(8 * point.epsilon, terms.floor) * (np.nan_to_num(np.abs(g)) + terms.size)
                for claim in (g, again[i]):
                    if (report := point.examine(i, claim, allowed, self.locate)).verdict is Verdict.FAIL:
                        reason = f"the gradient of {name} changes when the backward pass is repeated"
                        return Failure("nondeterministic", reason, name, report.mismatches)
        return None

    def _alone(self, point: Point) -> Callable[[int, Terms], Ruling]:
        memory, twin = self.memory, functools.cache(lambda: self.memory.own_twin(point))

        def in_double(i: int, terms: Terms) -> Ruling:
            found = twin()
            return Undecided("") if found is None else found.rule_as_itself(i, terms)

        def rule_on(i: int, terms: Terms) -> Ruling:
            # A ladder that fails to converge takes ten times the calls of one that does, so start with the likelier.
            double = in_double(i, terms) if memory.rescues > 0 else None
            if double is not None and _coarseness(double) <= _SHARP / 4:
                return double
            own = rule(point, i, terms)
            if _coarseness(own) <= _SHARP:
                memory.rescues -= 1
                return own
            double = double or in_double(i, terms)
            if _coarseness(double) >= _coarseness(own):
                return own
            memory.rescues += 2
            return double

        return rule_on

    def _with_reference(self, point: Point, reference: Program) -> Callable[[int, Terms], Ruling]:
        try:
            twin = Twin(point, reference)
        except Exception as error:
            cause = str(error) if isinstance(error, Refused) else describe(error)
            if self.mode != REVERSE:
                raise Unsupported(f"the reference: {cause}") from error
            self.outcome.unchecked["reference"] = cause
            return lambda i, terms: Undecided(f"the reference fails here: {cause}")
        if twin.disagreement and not _overflowing(point):
            failure = Failure("forward-mismatch", f"the function is not its reference: {twin.disagreement}")
            return lambda i, terms: failure
        return twin.rule_as_reference


def _coarseness(ruling: Ruling) -> float:
    return ruling.resolution if isinstance(ruling, Passed) else 0.0 if isinstance(ruling, Failure) else math.inf


def _overflowing(point: Point) -> bool:
    """Whether the values are so large that a right formula for the gradient may overflow."""
    if not point.finite:
        return True
    arrays = [*point.outputs.values(), *(point.case.arrays[i] for i in point.setup.live)]
    return any(x.size and not np.abs(widen(x)).max() < float(ml_dtypes.finfo(x.dtype).max) ** 0.5 for x in arrays)


def _has_no_excuse(point: Point) -> bool:
    """A backward pass may raise where there is no derivative, as at a singular matrix."""
    rng, arrays = np.random.default_rng(point.setup.seed), list(point.case.arrays)
    for i in point.setup.live:
        x = arrays[i]
        noise = max(0.01, 4 * epsilon(x.dtype)) * (rms(x) or 1.0) * rng.standard_normal(x.shape)
        arrays[i] = point.domains[i].conform(widen(x) + noise, x.dtype)
    nearby = replace(point.case, arrays=tuple(arrays))
    try:
        evaluate(point.program, nearby)
    except Refused:
        pass
    else:
        if point.gradients_at(nearby) is None:
            return True
    # The oracle rejects a NaN only where the function is smooth.
    claims = point.real_gradients([None] * len(point.setup.live))
    return all(point.examine(i, g + np.nan, g, locate=False).verdict is Verdict.FAIL for i, g in claims.items())
