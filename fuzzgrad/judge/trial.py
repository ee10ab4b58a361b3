"""One case on trial: observe it once, judge the contracts, and then each input."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fuzzgrad.arrays.values import norm, rms
from fuzzgrad.errors import Unsupported, UsageError, brief
from fuzzgrad.judge import contracts, gradients
from fuzzgrad.judge.function_reference import FunctionReference
from fuzzgrad.judge.outcome import Outcome, doubted, failure, overall
from fuzzgrad.judge.point import Gradients, Point, Reference
from fuzzgrad.noise import Kind, corrupt
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Breach, Observation, Refused, Subject
from fuzzgrad.oracle import Mismatch
from fuzzgrad.program.dtypes import EPS

# An error under this share of the gradient's norm is never a failure, unless the user sets another floor.
FLOOR = 1e-6
Locator = Callable[[], tuple[Sequence[Mismatch], str | None]]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The cases are extreme on purpose, and the overflows that they cause are no news."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@dataclass
class Trial:
    """`make_reference` gives the reference, if the source has one. Use a trial inside `quietly`.

    `usual` gives, by input, the size that its gradient has at ordinary points for cotangents of size 1. A gradient
    that saturates, as 1 - tanh(x)**2 does, keeps the absolute error that it has there. Without `locate`, a mismatch
    saves the calls that find its wrong elements, until `located` asks for them.
    """

    subject: Subject
    case: Case
    rng: np.random.Generator
    make_reference: Callable[[Trial], Reference] | None = None
    usual: Mapping[str, float] = field(default_factory=dict)
    floor: float = FLOOR
    locate: bool = True
    # Whether a search has given the inputs values that are far from any which the user showed.
    extreme: bool = False
    # An error of this share has been reported as imprecise at another case, and is not worth proving again.
    known_error: float = 0.0
    # The subject's own exception, where one is the reason for a failure.
    cause: BaseException | None = field(default=None, init=False)
    # Whether a confirmed mismatch goes unclassified, and whether the function is taken to be smooth. See `hasty`.
    detect_only: bool = field(default=False, init=False)
    known_smooth: bool = field(default=False, init=False)
    _locators: dict[str | None, Locator] = field(default_factory=dict, init=False)

    @cached_property
    def observation(self) -> Observation:
        seen = self.subject.observe(self.case)
        # Outputs that the framework holds constant are left out, unless there are no others.
        used = {name: w for name, w in self.case.cotangents.items() if name not in seen.detached}
        if 0 < len(used) < len(self.case.cotangents):
            outputs = [y for name, y in zip(self.case.cotangents, seen.outputs, strict=True) if name in used]
            self.case, seen = replace(self.case, cotangents=used), replace(seen, outputs=outputs)
        return seen

    @cached_property
    def claims(self) -> Gradients:
        return contracts.real_gradients(self.subject, self.case, self.observation.gradients)

    @cached_property
    def repeated_claims(self) -> Gradients:
        try:
            again = self.observation.again or self.subject.observe(self.case).gradients
        except Breach:
            raise
        except Exception as error:
            raise Breach("backward-error", f"{brief(error)}, the second time") from error
        return contracts.real_gradients(self.subject, self.case, again)

    @cached_property
    def own(self) -> Point:
        return Point(self.subject, self.case)

    @cached_property
    def reference(self) -> Reference | None:
        return self.make_reference(self) if self.make_reference else None

    @property
    def point(self) -> Point:
        """The function that the gradient is held to."""
        return self.reference or self.own

    @cached_property
    def in_float64(self) -> FunctionReference | None:
        """With no reference, the subject itself in float64, if it takes that and is still the same function."""
        if self.reference or self.own.eps(0) == EPS["float64"] or not (wide := self.subject.in_float64()):
            return None
        try:
            found = FunctionReference(wide, self.own)
        except Exception:
            return None
        same = contracts.compare_outputs(found, self.observation.outputs).passed or found.is_within_own_rounding()
        return found if same else None

    @property
    def has_tried_float64(self) -> bool:
        return "in_float64" in vars(self)

    def at(self, case: Case) -> Trial:
        return replace(self, case=case)

    def hasty(self) -> Trial:
        """A trial in which any mismatch fails, with no search for a kink. It takes a tenth of the calls.

        Its failure proves nothing unless the function is known to be smooth here.
        """
        return self._with(detect_only=True, known_smooth=True)

    def mismatch(self, outcome: Outcome, locator: Locator) -> Outcome:
        """`outcome`, whose wrong elements and their pattern the `locator` can find."""
        self._locators[outcome.input] = locator
        return self.located(outcome) if self.locate else outcome

    def located(self, outcome: Outcome) -> Outcome:
        if not (outcome.kind and (locator := self._locators.get(outcome.input))):
            return outcome
        mismatches, pattern = locator()
        return replace(outcome, mismatches=tuple(mismatches), pattern=pattern if outcome.failed else None)

    def usual_size(self, k: int) -> float:
        return self.usual.get(self.point.names[k], 0.0) * rms(self.point.weights)

    def outcome(self, only: str | None = None) -> Outcome:
        """With `only`, the other inputs are not judged."""
        try:
            outputs = self.observation.outputs
        except (UsageError, MemoryError):
            raise
        except Exception as error:
            return self._raised(error)
        if self.case.cotangents and self.case.cotangents.keys() <= set(self.observation.detached):
            return doubted("constant outputs", "these outputs do not require a gradient")
        forward = contracts.compare_outputs(self.reference, outputs) if self.reference else Outcome("pass")
        if forward.failed:
            return forward
        try:
            wanted = [k for k, g in enumerate(self.claims) if g.size and only in (None, self.point.names[k])]
            if self.subject.regular and not (wanted and self.point.value.size):
                return contracts.of_no_elements(self.point.names, self.claims)
            outcome = overall(gradients.judge(self, wanted, forward))
            if not outcome.failed and (self.observation.again or self.subject.observed_twice):
                outcome = self._second_pass(wanted, forward) or outcome
        except Breach as breach:
            return failure(breach.kind, str(breach), breach.input)
        return replace(outcome, approximate=True) if forward.approximate else outcome

    def _second_pass(self, wanted: Sequence[int], forward: Outcome) -> Outcome | None:
        """The failure of the repeated backward pass. That it differs proves nothing: sums may take another order."""
        first, again = self.claims, self.repeated_claims
        differing = [k for k in wanted if not np.array_equal(first[k], again[k], equal_nan=True)]
        other = self._with(claims=again, repeated_claims=first)
        outcome = overall(gradients.judge(other, differing, forward))
        return outcome if outcome.failed else None

    def _with(self, **changes: object) -> Trial:
        """A copy that shares all that has been worked out, but for `changes`."""
        other = replace(self)
        vars(other).update(vars(self) | changes)
        return other

    def _raised(self, error: Exception) -> Outcome:
        """An exception is a finding only if it is no refusal, and the plain forward pass accepts the case."""
        if isinstance(error, Breach):
            self.cause = error.__cause__
            return failure(error.kind, str(error), error.input)
        if self.subject.refuses(error):
            return Outcome("unsupported", str(error) if isinstance(error, Unsupported) else brief(error))
        try:
            outputs = self.subject.evaluate(self.case)
        except (Refused, Unsupported) as refusal:
            return Outcome("unsupported", f"the forward raises {refusal}")
        if self.reference:
            forward = contracts.compare_outputs(self.reference, [outputs[name] for name in self.case.cotangents])
            if forward.failed and any(y.shape != self.reference.outputs[name].shape for name, y in outputs.items()):
                return forward
        if not (self.reference and self.reference.regular) and contracts.may_raise(self.own, error, self.rng):
            return doubted("singular point", f"differentiating raises {brief(error)}, and there may be no derivative")
        self.cause = error
        return failure("backward-error", brief(error))

    def with_injected_error(self, name: str, size: float, kind: Kind, *, quick: bool = False) -> Outcome:
        """The self-test: the outcome for one input, had its gradient come in with an error of Euclidean `size`.

        With `quick`, the function is taken to be smooth, as the pass has shown. Proving that is most of a fail's cost.
        """
        k = self.point.names.index(name)
        x, project = self.point.inputs[k], self.point.projection(k)
        low, high = self.point.bounds(k) or (0, 1)
        free, noise = np.broadcast_to(np.isfinite(x) & (low < high), x.shape), np.zeros(x.shape)
        noise[free] = corrupt(noise[free], 1.0, kind, self.rng)
        # Across the domain, any gradient is as right as any other.
        noise = noise if project is None else project(noise)
        noise = noise * (size / (norm(noise) or 1.0))
        claims = [
            *self.claims[:k],
            self.claims[k] + noise * (not self.subject.overlooks(k, noise)),
            *self.claims[k + 1 :],
        ]
        other = self._with(claims=claims, detect_only=True, known_smooth=quick, locate=False, _locators={})
        return overall(gradients.judge(other, [k], Outcome("pass")))
