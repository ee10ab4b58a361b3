"""Run a program on a back end and decide: pass, fail, inconclusive or unsupported."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzgrad.backends.base import Backend, Run
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.errors import Unsupported, UsageError
from fuzzgrad.judge import compare
from fuzzgrad.judge.outcome import Outcome, Target, failure
from fuzzgrad.judge.point import Point, finite_part, flatten, rms
from fuzzgrad.oracle import Report, Verdict
from fuzzgrad.program.dtypes import EPS, widen
from fuzzgrad.program.graph import Leaf, Program

Arrays = list[np.ndarray]
_COARSEST = 0.5
_VALUE_KINDS = ("wrong-gradient", "non-finite", "wrong-shape", "forward-mismatch")


@dataclass
class Result:
    """What one run of a back end returned, and the name of an argument that it changed, if any."""

    outputs: Arrays
    gradients: Arrays
    mutated: str = ""


def directions(program: Program) -> Arrays:
    """The vectors that a second-order mode multiplies the Hessian by. They depend on the shapes alone."""
    rng = np.random.default_rng(0)
    shapes = [leaf.value.shape for leaf in program.variables.values()]
    return [np.asarray(rng.integers(4, 13, shape) / 8 * rng.choice((-1, 1), shape)) for shape in shapes]


def _clock() -> float:
    return time.process_time() + os.times().children_user


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


class Judge:
    """Judges programs that differ only in their values, so that whatever the back end compiles is compiled once."""

    def __init__(
        self, target: Target, backend: Backend | None = None, on_call: Callable[[], None] | None = None
    ) -> None:
        self.target, self.on_call = target, on_call
        self.backend = backend or load_backend(target.backend)
        self.seconds = 0.0  # Processor time in the back end, and in compilers that it waited for.
        self._runs: dict[str, Run] = {}

    def __call__(
        self, program: Program, seed: int | np.random.Generator = 0, *, inject: bool = False, thorough: bool = True
    ) -> Outcome:
        """`inject` tests a pass with noise. Without `thorough`, a fail skips the costly confirmations."""
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _Trial(self, Point(program), np.random.default_rng(seed), inject, thorough).outcome()

    def forward(self, program: Program) -> Outcome:
        """Judge the forward values alone."""
        point = Point(program)
        with np.errstate(all="ignore"):
            try:
                outputs = self.run(program, "forward").outputs
            except Exception as error:
                return Outcome("unsupported", brief(error))
            found = compare.check_types(point, outputs) or compare.check_values(
                point, outputs, np.random.default_rng(0)
            )
        return found if isinstance(found, Outcome) else Outcome("pass")

    def run(self, program: Program, mode: str, inputs: Sequence[np.ndarray] | None = None) -> Result:
        """One call of the back end, on copies, with `inputs` in place of the variables' values if given."""
        if self.on_call:
            self.on_call()
        start = _clock()
        if mode not in self._runs:
            self._runs[mode] = self.backend.prepare(program, mode, self.target.device)
        variables = list(program.variables.values())
        if inputs is not None:
            pairs = zip(variables, inputs, strict=True)
            variables = [replace(leaf, value=np.asarray(x).astype(leaf.value.dtype)) for leaf, x in pairs]
        groups = [variables, list(program.constants.values())]
        if mode != "forward":
            groups.append(list(program.cotangents))
            if self.backend.modes[mode].order == 2:
                groups.append([Leaf(v) for v in directions(program)])
        arrays = [[leaf.array() for leaf in group] for group in groups]
        returned = self._runs[mode](*arrays)
        self.seconds += _clock() - start
        outputs, gradients = (returned, []) if mode == "forward" else returned
        result = Result([np.array(y) for y in outputs], [widen(np.array(g)) for g in gradients])
        for what, group, used in zip(("an input", "a constant", "a cotangent"), groups, arrays, strict=False):
            if any(leaf.value.tobytes() != array.tobytes() for leaf, array in zip(group, used, strict=True)):
                result.mutated = what
        return result


@dataclass
class _Trial:
    judge: Judge
    point: Point
    rng: np.random.Generator
    inject: bool
    thorough: bool

    def __post_init__(self) -> None:
        self.program, self.backend = self.point.program, self.judge.backend
        self.results: dict[str, Result] = {}

    def outcome(self) -> Outcome:
        name = self.judge.target.mode
        mode = self.backend.modes[name]
        if mode.order == 2:
            first = self._in_mode("eager", self._first_order)
            return self._in_mode(name, self._second_order) if first.verdict == "pass" else first
        own = self._in_mode(name, self._first_order)
        if name == "eager" or not (own.failed or (mode.compiled and own.verdict != "unsupported")):
            return own
        self.inject = False
        eager = self._in_mode("eager", self._first_order)
        if eager.failed:
            right = own.verdict == "pass"
            return replace(eager, reason=f"{eager.reason}; the numeric gradient agrees with {name}") if right else eager
        if not mode.compiled:
            return own
        if own.failed and eager.verdict == "pass" and own.kind in _VALUE_KINDS:
            return replace(own, kind="mode-mismatch", reason=f"{own.reason}; the numeric values agree with eager")
        if own.failed and eager.verdict == "unsupported":
            return eager
        return own if own.failed else self._agreement(name) or own

    def _agreement(self, name: str) -> Outcome | None:
        limits = self.judge.target.agreement.get(self.point.precision)
        if limits is None or len(self.results) < 2:
            return None
        labels = [
            *(self.program.names[i] for i in self.program.outputs),
            *(f"the gradient of {n}" for n in self.point.names),
        ]
        sides = [[*result.outputs, *result.gradients] for result in (self.results[name], self.results["eager"])]
        found = compare.check_agreement(list(zip(labels, *sides, strict=True)), *limits)
        return found and replace(found, mode=name)

    def _in_mode(self, mode: str, check: Callable[[str, Result], Outcome]) -> Outcome:
        try:
            result = self.results[mode] = self.judge.run(self.program, mode)
        except (UsageError, MemoryError):
            raise
        except Exception as error:
            return replace(self._raised(error), mode=mode)
        outcome = failure("mutation", f"the call changed {result.mutated}") if result.mutated else check(mode, result)
        return replace(outcome, mode=mode)

    def _raised(self, error: Exception) -> Outcome:
        """An exception is a finding only if it is no refusal, and the plain forward accepts the program."""
        if self.backend.refuses(error):
            return Outcome("unsupported", str(error) if isinstance(error, Unsupported) else brief(error))
        try:
            outputs = self.judge.run(self.program, "forward").outputs
        except Exception as refusal:
            return Outcome("unsupported", f"the forward raises {brief(refusal)}")
        return compare.check_types(self.point, outputs) or failure("backward-error", brief(error))

    def _first_order(self, mode: str, result: Result) -> Outcome:
        point = self.point
        forward = compare.check_types(point, result.outputs) or compare.check_values(point, result.outputs, self.rng)
        if isinstance(forward, Outcome):
            return forward
        errors, approximate = forward
        claim = compare.Claim(point, point, point.weights, result.gradients, errors)
        outcome = compare.check_shapes(point, result.gradients) or self._decide(mode, claim)
        return replace(outcome, approximate=True) if approximate else outcome

    def _second_order(self, mode: str, result: Result) -> Outcome:
        """Difference the back end's own gradient, which has just passed."""
        if self.point.precision != "float64":
            return Outcome("unsupported", "second order is judged in float64 only")

        def gradient(inputs: Arrays) -> np.ndarray:
            return flatten(self.judge.run(self.program, "eager", inputs).gradients)

        floor = 1e-9 * rms(flatten(result.outputs)) + 1e-10
        errors = [floor + 1e-6 * rms(finite_part(g)) for g in result.gradients]
        claim = compare.Claim(self.point, gradient, flatten(directions(self.program)), result.gradients, errors)
        return compare.check_shapes(self.point, result.gradients) or self._decide(mode, claim)

    def _decide(self, mode: str, claim: compare.Claim) -> Outcome:
        report = claim.examine(self.rng)
        if report.verdict is Verdict.PASS and report.resolution > _COARSEST:
            return Outcome("inconclusive", "rounding in this dtype could hide an error of half the gradient")
        if report.verdict is Verdict.PASS:
            rejected = claim.rejects_noise(report, self.rng) if self.inject else None
            return Outcome("pass", report.reason, resolution=report.resolution, rejected=rejected)
        if report.verdict is Verdict.INCONCLUSIVE:
            return Outcome("inconclusive", report.reason)
        return self._confirm(mode, claim)

    def _confirm(self, mode: str, claim: compare.Claim) -> Outcome:
        """Try every innocent explanation of a mismatch."""
        finite = all(np.isfinite(g).all() for g in claim.gradients)
        rounding = np.array(self.point.rounding(self.rng, 10, wary=True)[1])
        # Errors that large mean cotangents near float16's largest number, 65504.
        if not finite and "float16" in self.point.dtypes and (len(self.program.nodes) > 1 or rounding.max() > 1):
            return Outcome("inconclusive", "a cotangent may have overflowed float16")
        if not finite and self.point.may_overflow():
            return Outcome("inconclusive", compare.OVERFLOW)
        if finite and self.point.is_steep():
            return Outcome("inconclusive", "an inner value moves too fast for differences to follow")
        # A rule that cancels, as sinc's does near 0, but keeps over half of its digits, is imprecise and not wrong.
        sizes = [rms(finite_part(g)) + rms(claim.weights) for g in claim.gradients]
        errors = np.array(claim.errors) + 4 * rounding + compare.tolerable_loss(self.point.precision) * np.array(sizes)
        if self.thorough and finite:
            errors = errors + 6 * self._own_noise(mode)
        report = replace(claim, errors=errors).examine(self.rng, locate=self.thorough)
        if report.verdict is not Verdict.FAIL:
            return Outcome("inconclusive", "the mismatch is within what rounding can do to this program")
        again = flatten(self.judge.run(self.program, mode).gradients)
        first = flatten(claim.gradients)
        if again.shape != first.shape or not np.allclose(again, first, 0, 4 * errors.max() + 1e-9, equal_nan=True):
            return failure(
                "nondeterministic", f"two calls give different gradients; {report.reason}", report.mismatches
            )
        if self.thorough and finite and claim.function is self.point and self._fits_own_forward(claim, errors):
            return Outcome("inconclusive", "the gradient fits the back end's own forward, an approximation")
        return failure("wrong-gradient" if finite else "non-finite", _explained(report), report.mismatches)

    def _own_noise(self, mode: str) -> np.ndarray:
        """How roughly each gradient varies between nearby inputs: an unstable rule is not a wrong one.

        The point itself is left out, since a rule may be wrong at exactly that point.
        """
        eps, quiet = EPS[self.point.precision], np.zeros(len(self.point.inputs))

        def nearby(steps: Sequence[float], unit: float) -> list[np.ndarray]:
            scaled = ([x * (1 + k * unit) for x in self.point.inputs] for k in steps)
            runs = [self.judge.run(self.program, mode, inputs).gradients for inputs in scaled]
            return [np.array(gradients) for gradients in zip(*runs, strict=True)]

        try:
            close = nearby((-4, -2, 2, 3, 5, 5), eps)
            if not all(np.array_equal(g[-1], g[-2]) for g in close):
                return quiet  # That is no rounding.
            noise = np.nan_to_num([np.median([rms(d) for d in np.diff(g[:-1], axis=0)]) for g in close])
            if self.point.precision != "float64":
                # A term such as cos(x) near 0 rounds the same way until x has moved far. High differences take
                # out the smooth part of so long a move; 8 is their gain on noise.
                far = nearby([k + 0.5 for k in range(-6, 6)], eps**0.5)
                noise = np.maximum(noise, np.nan_to_num([rms(np.diff(g, 4, axis=0)) / 8 for g in far], posinf=0))
        except Exception:  # A move may cross a bound that the framework enforces.
            return quiet
        return noise

    def _fits_own_forward(self, claim: compare.Claim, errors: Any) -> bool:
        if self.point.precision != "float64":
            return False
        own: Any = lambda inputs: flatten(self.judge.run(self.program, "forward", inputs).outputs)  # noqa: E731
        try:
            return replace(claim, function=own, errors=errors).examine(self.rng).verdict is Verdict.PASS
        except Exception:  # With no forward to difference, the reference stands.
            return False


def _explained(report: Report) -> str:
    return f"{report.reason}; {report.pattern}" if report.pattern else report.reason
