"""A user's function as something to put on trial, in reverse mode, in forward mode and at second order."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzgrad.arrays.layouts import lay_out
from fuzzgrad.arrays.values import rms
from fuzzgrad.backends import modes
from fuzzgrad.backends.base import Run
from fuzzgrad.backends.hooks import Call, Hooks
from fuzzgrad.errors import Unsupported, brief
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Breach, FrameworkSubject, Observation, SecondOrder, Subject, changed
from fuzzgrad.program.dtypes import widen

# Frameworks that check a gradient's shape themselves, and `modes.jvp`, say so in these words.
_WRONG_SHAPE = re.compile(r"invalid gradient at index|must produce an output with the same (shape|type)|a tangent has")
# In forward mode, each element of an input up to this size gets a tangent of its own, and a failure can name it.
# A larger input gets so many random tangents.
_ONE_BY_ONE, _TANGENTS = 16, 4


class FunctionSubject(FrameworkSubject):
    """`call` maps a tensor for each of the user's `originals` to the outputs by name."""

    def __init__(self, hooks: Hooks, call: Call, originals: Sequence[Any], *, raw: bool = True) -> None:
        """A `raw` call is the user's own, which the hooks have yet to wrap."""
        super().__init__(hooks.backend)
        self.hooks, self._call, self.originals, self._raw = hooks, call, originals, raw
        self.conjugates = hooks.conjugates
        self._seed = 0
        self._names: list[str] = []
        self._detached: list[str] = []
        self._derivatives: dict[Any, FunctionSubject] = {}

    def call(self, tensors: list[Any], live: Sequence[int]) -> dict[str, Any]:
        def seeded(tensors: list[Any]) -> dict[str, Any]:
            self.hooks.reseed(self._seed)
            return self._call(tensors)

        return self.hooks.call(seeded, tensors, [i for i in live if i < len(tensors)]) if self._raw else seeded(tensors)

    def prepare(self, case: Case, mode: str) -> Run:
        count, used, context, live = len(self.originals), list(case.cotangents), case.context, case.live
        order = [*live, *(i for i in range(len(case.arrays)) if i not in live)]
        # A framework that compiles runs `f` only once, so its notes are kept with the run.
        names: list[str] = []
        detached: list[str] = []

        def f(*tensors: Any) -> tuple[Any, ...]:
            given = [tensor for _, tensor in sorted(zip(order, tensors, strict=True), key=lambda pair: pair[0])]
            own, extra = given[:count], given[count:]
            outputs = self.call(own, () if mode == "jvp" else live)
            names[:], detached[:] = outputs, [name for name in used if self.hooks.is_detached(outputs[name])]
            if context == "interleaved":
                with contextlib.suppress(Exception):
                    self.call(extra, live)
            elif context == "twice":
                # Copies of all but the live arrays, as the first call may have updated running statistics.
                second = self.call([own[i] if i in live else extra[i] for i in range(count)], live)
                # 2y - y is y without rounding, and gives the two backward passes different cotangents.
                outputs = {name: 2 * outputs[name] - second[name] for name in used}
            elif context == "fan-out":
                # Addition hands one buffer to both of its branches, which is where a residual network shares it.
                outputs = {name: outputs[name] + branch for name, branch in zip(used, extra, strict=True)}
            return tuple(outputs[name] for name in used or outputs)

        originals = [self.originals[i % count] for i in order]
        run = self.backend.prepare(f, mode, self.hooks.driver([originals[: len(live)], originals[len(live) :]]))

        def noted(*groups: Any) -> Any:
            result = run(*groups)
            self._names, self._detached = names, detached
            return result

        return noted

    def arguments(self, case: Case) -> tuple[list[np.ndarray], list[np.ndarray]]:
        self._seed, originals = case.seed, [*self.originals, *[None] * len(case.arrays)]
        arrays = list(map(self.hooks.lay_out, case.arrays, case.layouts, originals))
        return arrays, [lay_out(w, case.cotangent_layout) for w in case.cotangents.values()]

    def values(self, case: Case) -> dict[str, np.ndarray]:
        outputs = [np.array(y) for y in self.run(case, "forward")[0]]
        return dict(zip(self._names, outputs, strict=True))

    def observe_in(self, mode: str, case: Case, *more: Any) -> Observation:
        try:
            return replace(super().observe_in(mode, case, *more), detached=list(self._detached))
        except Exception as error:
            if isinstance(error, Breach) or not _WRONG_SHAPE.search(str(error)):
                raise
            raise Breach("wrong-shape", f"differentiating raises {brief(error)}") from error

    def may_overwrite(self, case: Case, name: str) -> bool:
        """The forward pass may update what is not differentiated, such as running statistics."""
        fixed = [name for i, name in enumerate(case.names) if i not in case.live]
        return name == _COPY or (name in fixed and name in self.run(case, "forward")[1]())

    def observe(self, case: Case) -> Observation:
        if self.hooks.one_input_a_pass and len(case.live) > 1:
            parts = [self.observe(replace(case, live=(i,))) for i in case.live]
            return Observation(
                parts[0].outputs, [p.gradients[0] for p in parts], [p.again[0] for p in parts if p.again]
            )
        count, full = len(case.live), _in_context(case)
        if self.hooks.retains_graph:
            seen = self.observe_in("repeated", full)
        else:
            seen = replace(self.observe_in("eager", full), again=self.observe_in("eager", full).gradients)
        if case.context == "fan-out":
            branches = [
                w if g is None else g for w, g in zip(case.cotangents.values(), seen.gradients[count:], strict=True)
            ]
            for name in changed(list(case.cotangents), list(case.cotangents.values()), branches):
                raise Breach("mutation", f"the backward pass overwrites the cotangent of {name}, which a branch shares")
        return replace(seen, gradients=seen.gradients[:count], again=seen.again and seen.again[:count])

    def in_float64(self) -> Subject | None:
        return self if "float64" in self.backend.dtypes else None

    def forward_mode(self, case: Case, i: int) -> tuple[Subject, Case]:
        """The gradient in one array, gathered from forward passes."""
        if "jvp" not in self.backend.modes:
            raise Unsupported(f"{self.backend.name} has no forward mode")
        x, domain = case.arrays[i], case.domains[i]
        case = replace(case, live=(i,), cotangent_layout="contiguous", context="alone")
        # A driver with a `jvp` function of its own knows only how to take the elements one by one.
        if (x.size <= _ONE_BY_ONE and x.dtype.kind != "c") or hasattr(self.backend.module, "jvp"):
            return ForwardMode(self, i, None), case
        rng, shape = np.random.default_rng([case.seed, i]), (_TANGENTS, *x.shape)
        units = np.exp(2j * np.pi * rng.random(shape)) if x.dtype.kind == "c" else rng.choice([-1, 1], shape)
        room = np.minimum(rms(x) or 1.0, np.minimum(widen(x).real - domain.low, domain.high - widen(x).real))
        basis = np.where(np.isfinite(x), rng.uniform(0.5, 1, shape) * units * room, 0)
        # Rounded now, so that the tangents are exactly the directions in which the values move.
        basis = widen((basis if domain.project is None else domain.project(basis)).astype(x.dtype))
        coordinates = [(case.names[i], np.ones(_TANGENTS, x.real.dtype))]
        return ForwardMode(self, i, basis), replace(case, live=()).extended(coordinates, [0])

    def derivative(self, case: Case) -> tuple[Subject, Case]:
        """The backward pass as a function, and its case, as yet without cotangents."""
        plain = replace(case, cotangents={}, cotangent_layout="contiguous", context="alone")
        second = [name for name, mode in self.backend.modes.items() if mode.order == 2]
        if not second:
            raise Unsupported(f"{self.backend.name} has no second derivatives")
        if hasattr(self.backend.module, second[0]):
            return SecondOrder(self, second[0], case.cotangents), plain
        count, live, used = len(case.arrays), case.live, list(case.cotangents)

        def backward(tensors: list[Any]) -> dict[str, Any]:
            self._seed = derived._seed

            def f(*xs: Any) -> list[Any]:
                moved = dict(zip(live, xs, strict=True))
                outputs = self.call([moved.get(i, x) for i, x in enumerate(tensors[:count])], live)
                return [outputs[name] for name in used]

            step = modes.reverse_pass(self.backend.module, f, differentiable=True)
            gradients = step([tensors[i] for i in live], [], self.hooks.track(tensors[count:]))[1]
            self.hooks.require_differentiable(gradients)
            return {f"gradient of {case.names[i]}": g for i, g in zip(live, gradients, strict=True)}

        # Kept, because a new subject would be compiled anew.
        new = FunctionSubject(self.hooks, backward, [*self.originals, *[None] * len(used)], raw=False)
        derived = self._derivatives.setdefault((live, *used), new)
        return derived, plain.extended([(f"cotangent of {n}", w) for n, w in case.cotangents.items()], range(len(used)))


_COPY = "a copy of an argument"


def _in_context(case: Case) -> Case:
    """With the further arrays that the context needs."""
    if case.context == "fan-out":
        return case.extended([(_COPY, np.zeros_like(w)) for w in case.cotangents.values()], range(len(case.cotangents)))
    if case.context == "alone":
        return case
    return case.extended([(_COPY, np.flip(x) if i in case.live else x) for i, x in enumerate(case.arrays)], [])


class ForwardMode(Subject):
    """With a `basis`, the live array is an extra one: a coordinate along each tangent, which starts at 1."""

    def __init__(self, inner: FunctionSubject, index: int, basis: np.ndarray | None) -> None:
        self.inner, self.index, self.basis, self.conjugates = inner, index, basis, inner.conjugates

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
        return replace(self.inner.observe_in("jvp", case, *[self.basis] * (self.basis is not None)), detached=())

    def refuses(self, error: Exception) -> bool:
        return self.inner.refuses(error)

    def in_float64(self) -> Subject | None:
        return self.inner.in_float64() and self
