"""What is on trial, and how a framework is asked about it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzgrad.backends.base import Backend, Run
from fuzzgrad.errors import FuzzgradError, Unsupported, brief
from fuzzgrad.observe.case import Case
from fuzzgrad.program.dtypes import widen

# Prepared runs that are kept, since a framework may have compiled each for its shapes.
_MOST_RUNS = 64
# Comparing large arrays takes longer than most forward passes, so it is done only on request.
Overwritten = Callable[[], list[str]]


class Refused(Exception):
    """The forward pass does not take this case. The cause is the function's own exception."""


class Breach(Exception):
    """A contract of the backward pass is broken, whatever the numbers are."""

    def __init__(self, kind: str, reason: str, input: str | None = None) -> None:
        super().__init__(reason)
        self.kind, self.input = kind, input

    def __reduce__(self) -> tuple[Any, ...]:
        return Breach, (self.kind, str(self), self.input)


@dataclass(frozen=True)
class Observation:
    """The outputs that have a cotangent, and the gradient of each live array, where None is no gradient.

    `again` holds the gradients of a second backward pass, if there was one. `detached` names the outputs that the
    framework holds constant, unless it holds all so.
    """

    outputs: Sequence[np.ndarray]
    gradients: Sequence[np.ndarray | None]
    again: Sequence[np.ndarray | None] | None = None
    detached: Sequence[str] = ()


class Subject:
    """A function with a claimed gradient. NumPy arrays go in and come out."""

    # Whether complex cotangents and gradients are the conjugates of torch's.
    conjugates = False
    # Whether the elements of one array may be unlike quantities, as the parameters of a fit are.
    has_units = False
    # Whether its cases are built clear of every kink, tie and pole.
    regular = False
    # Whether each new shape or dtype is compiled.
    compiles = False
    # Whether a pass needs a second observation, since the first holds no second backward pass.
    observed_twice = False
    # If the live array is a set of coordinates, the tangents along which they move the user's array.
    basis: np.ndarray | None = None
    # What rounding may add to each element of a gradient, however small the gradient is.
    absolute_error = 0.0
    # Whether its values are a computed derivative. In a tail, those keep no more digits than their largest terms do.
    is_derivative = False

    def values(self, case: Case) -> dict[str, np.ndarray]:
        """All float outputs, by name."""
        raise NotImplementedError

    def observe(self, case: Case) -> Observation:
        raise NotImplementedError

    def refuses(self, error: Exception) -> bool:
        """Whether `error` is the framework saying that it has no such derivative."""
        return isinstance(error, NotImplementedError | Unsupported)

    def overlooks(self, k: int, error: np.ndarray) -> bool:
        """Whether the observation would be the same, had the framework made this error in the gradient of an input."""
        return False

    def in_float64(self) -> Subject | None:
        """The subject that takes `Case.in_float64`, if there may be one."""
        return self

    def in_float32(self) -> Subject | None:
        """The same for `Case.in_float32`, which stands in where a framework has no float64."""
        return None

    def forward_mode(self, case: Case, i: int) -> tuple[Subject, Case]:
        """The gradient in one array, gathered from forward passes, and its case."""
        raise Unsupported("it has no forward mode")

    def derivative(self, case: Case) -> tuple[Subject, Case]:
        """The backward pass as a function, and its case, as yet without cotangents."""
        raise Unsupported("it has no second derivatives")

    def tangent(self, case: Case, nested: bool) -> tuple[Subject, Case]:
        """The same for forward mode along a random tangent. With `nested`, forward mode will be taken of it."""
        raise Unsupported("it has no forward mode")

    def evaluate(self, case: Case) -> dict[str, np.ndarray]:
        """As `values`, but the function's own exceptions become `Refused`."""
        try:
            return self.values(case)
        except FuzzgradError:
            raise
        except Exception as error:
            raise Refused(brief(error)) from error


class FrameworkSubject(Subject):
    """A function of a framework's tensors, run through the back end's driver. Each source says what the function is."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._runs: dict[Any, Run] = {}

    def prepare(self, case: Case, mode: str) -> Run:
        """The back end's `run`, for any case with these shapes, live arrays, used outputs and context."""
        raise NotImplementedError

    def arguments(self, case: Case) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Copies of the arrays and of the cotangents, laid out in memory as the case says."""
        raise NotImplementedError

    def refuses(self, error: Exception) -> bool:
        return self.backend.refuses(error)

    def run(self, case: Case, mode: str, *more: Any) -> tuple[Any, Overwritten]:
        """What the back end returns in `mode`, and the way to learn which arguments it overwrote."""
        case = replace(case, cotangents={}, context="alone") if mode == "forward" else case
        key = mode, case.live, case.aliases, case.context, *case.cotangents, *[(x.shape, x.dtype) for x in case.arrays]
        if key not in self._runs:
            if len(self._runs) == _MOST_RUNS:
                del self._runs[next(iter(self._runs))]
            self._runs[key] = self.prepare(case, mode)
        arrays, cotangents = self.arguments(case)
        groups = [arrays[i] for i in case.live], [x for i, x in enumerate(arrays) if i not in case.live]
        if mode == "forward":
            return self._runs[key](*groups), lambda: changed(case.names, case.arrays, arrays)
        returned = self._runs[key](*groups, cotangents, *more)
        names = *case.names, *[f"the cotangent of {name}" for name in case.cotangents]
        return returned, lambda: changed(names, (*case.arrays, *case.cotangents.values()), arrays + cotangents)

    def may_overwrite(self, case: Case, name: str) -> bool:
        return False

    def observe_in(self, mode: str, case: Case, *more: Any) -> Observation:
        returned, overwritten = self.run(case, mode, *more)
        for name in overwritten():
            if not self.may_overwrite(case, name):
                by = "forward" if name in self.run(case, "forward")[1]() else "backward"
                raise Breach("mutation", f"the {by} pass overwrites {name}, which its caller may still need", name)
        groups: list[Any] = [[None if x is None else np.array(x) for x in group] for group in returned]
        return Observation(*groups)


def changed(names: Sequence[str], before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> list[str]:
    return [name for name, old, new in zip(names, before, after, strict=True) if old.tobytes() != new.tobytes()]


class SecondOrder(Subject):
    """The gradient of `inner`, for fixed `cotangents`, as a function. Its own cotangents are the directions."""

    # The second derivative of x / x at 0.04 is zero, as a sum of terms of 1,000 that each round by 1e-13.
    absolute_error = 1e-11
    is_derivative = True

    def __init__(self, inner: FrameworkSubject, mode: str, cotangents: dict[str, np.ndarray]) -> None:
        self.inner, self.mode, self.cotangents, self.regular = inner, mode, cotangents, inner.regular

    def values(self, case: Case) -> dict[str, np.ndarray]:
        return _as_gradients(case, self.inner.observe_in("eager", replace(case, cotangents=self.cotangents)).gradients)

    def observe(self, case: Case, *more: Any) -> Observation:
        directions = [v.copy() for v in case.cotangents.values()]
        seen = self.inner.observe_in(self.mode, replace(case, cotangents=self.cotangents), directions, *more)
        return replace(
            seen, outputs=list((_as_gradients(case, seen.outputs) if seen.outputs else self.values(case)).values())
        )

    def refuses(self, error: Exception) -> bool:
        return self.inner.refuses(error)

    def in_float64(self) -> SecondOrder | None:
        if not isinstance(wide := self.inner.in_float64(), FrameworkSubject):
            return None
        return SecondOrder(wide, self.mode, {name: widen(w) for name, w in self.cotangents.items()})


def _as_gradients(case: Case, gradients: Sequence[np.ndarray | None]) -> dict[str, np.ndarray]:
    """By name, each in the dtype of its input."""
    found = {}
    for i, g in zip(case.live, gradients, strict=True):
        x = case.arrays[i]
        g = np.zeros_like(x) if g is None else g if x.dtype.kind == "c" else g.real
        found[f"gradient of {case.names[i]}"] = g.astype(x.dtype, copy=False)
    return found
