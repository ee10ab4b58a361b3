"""A user's function as something to put on trial, in reverse mode, in forward mode and at second order."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzgrad.arrays.layouts import lay_out
from fuzzgrad.backends import modes
from fuzzgrad.backends.base import Run
from fuzzgrad.backends.hooks import Call, Hooks
from fuzzgrad.errors import Unsupported, brief
from fuzzgrad.functions.arguments import Argument
from fuzzgrad.functions.forward import forward_mode, random_tangents
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Breach, FrameworkSubject, Observation, SecondOrder, Subject, changed

# Frameworks that check a gradient's shape themselves, and `modes.jvp`, say so in these words.
_WRONG_SHAPE = re.compile(
    r"invalid gradient at index|must produce an output with the same (shape|type)|a tangent has|has a different size"
)
# The name of each array that a context adds to a case.
_COPY = "a copy of an argument"


class FunctionSubject(FrameworkSubject):
    """`call` maps a tensor for each of the user's `originals` to the outputs by name.

    Only the user's own call has `arguments`. One that is derived from it is wrapped by the hooks already.
    """

    def __init__(
        self, hooks: Hooks, call: Call, originals: Sequence[Any], arguments: Sequence[Argument] | None = None
    ) -> None:
        super().__init__(hooks.backend)
        self.hooks, self._call, self.originals, self._arguments = hooks, call, originals, arguments
        self.conjugates, self.compiles = hooks.backend.conjugates, hooks.compiles
        self._reverse_modes = hooks.reverse_modes
        self.is_derivative, self._nested = arguments is None, False
        self._seed = 0
        self._names: list[str] = []
        self._detached: list[str] = []
        self._derivatives: dict[Any, FunctionSubject] = {}

    @property
    def observed_twice(self) -> bool:  # type: ignore[override]
        return self._reverse_modes[0] != "repeated"

    def call(self, tensors: list[Any], live: Sequence[int], aliases: Sequence[tuple[int, int]]) -> dict[str, Any]:
        def seeded(tensors: list[Any]) -> dict[str, Any]:
            self.hooks.reseed(self._seed)
            sources = dict(aliases)
            return self._call([tensors[sources.get(j, j)] for j in range(len(tensors))])

        if self.is_derivative:
            return seeded(tensors)
        return self.hooks.call(seeded, tensors, [i for i in live if i < len(tensors)])

    def prepare(self, case: Case, mode: str) -> Run:
        count, used, context, live = len(self.originals), list(case.cotangents), case.context, case.live
        order = [*live, *(i for i in range(len(case.arrays)) if i not in live)]
        arguments, aliases = list(enumerate(self._arguments or ())), case.aliases
        # A held tensor is one tensor in every call. Only `backward` passes through layers before the live arrays.
        shared = [i for i, argument in arguments if i in live and (argument.held or context == "twice")]
        marked = [i for i, argument in arguments if argument.marked and mode == "accumulated"]
        # A framework that compiles runs `f` only once, so its notes are kept with the run.
        names: list[str] = []
        detached: list[str] = []

        def f(*tensors: Any) -> tuple[Any, ...]:
            given = [tensor for _, tensor in sorted(zip(order, tensors, strict=True), key=lambda pair: pair[0])]
            own, extra = given[:count], given[count:]
            outputs = self.call(own, () if mode == "jvp" else [*live, *marked], aliases)
            constant = [name for name in outputs if used and self.hooks.is_detached(outputs[name])]
            names[:], detached[:] = outputs, constant if len(constant) < len(outputs) else []
            # Otherwise copies, as the first call may have updated running statistics.
            others = [own[i] if i in shared else x for i, x in enumerate(extra)]
            if context == "interleaved":
                with contextlib.suppress(Exception):
                    self.call(others, live, aliases)
            elif context == "twice":
                second = self.call(others, live, aliases)
                # 2y - y is y without rounding, and gives the two backward passes different cotangents.
                outputs = {name: 2 * outputs[name] - second[name] for name in used}
            elif context == "fan-out":
                # Addition hands one buffer to both of its branches, which is where a residual network shares it.
                outputs = {name: outputs[name] + branch for name, branch in zip(used, extra, strict=True)}
            return tuple(outputs[name] for name in used or outputs)

        originals = [self.originals[i % count] for i in order]
        driver = self.hooks.driver([originals[: len(live)], originals[len(live) :]], self._nested)
        run = self.backend.prepare(f, mode, driver)

        def noted(*groups: Any) -> Any:
            result = run(*groups)
            # An observation may end with a plain forward pass, to learn which pass overwrote running statistics.
            self._names, self._detached = names, detached if used else self._detached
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
        count, seen = len(case.live), self._reverse(_in_context(case))
        if case.context == "fan-out":
            branches = [
                w if g is None else g for w, g in zip(case.cotangents.values(), seen.gradients[count:], strict=True)
            ]
            for name in changed(list(case.cotangents), list(case.cotangents.values()), branches):
                raise Breach("mutation", f"the backward pass overwrites the cotangent of {name}, which a branch shares")
        return replace(seen, gradients=seen.gradients[:count], again=seen.again and seen.again[:count])

    def _reverse(self, case: Case) -> Observation:
        """In the first of the reverse modes that gives every gradient, or else that the function allows at all."""
        best: Observation | None = None
        errors = []
        for k, mode in enumerate(choices := self._reverse_modes):
            if best and mode != "accumulated":
                continue
            try:
                seen = self.observe_in(mode, case)
            except Breach:
                raise
            except Exception as error:
                errors.append(error)
                continue
            if best is None or _lacking(seen) < _lacking(best):
                best, self._reverse_modes = seen, choices[k:]
            if not _lacking(best):
                break
        if best is None:
            raise errors[-1]
        return best

    def refuses(self, error: Exception) -> bool:
        derived = self.is_derivative and re.search(self.hooks.second_order_refusals, brief(error))
        return bool(derived) or super().refuses(error)

    def in_float64(self) -> Subject | None:
        return self if "float64" in self.backend.dtypes else None

    def forward_mode(self, case: Case, i: int) -> tuple[Subject, Case]:
        return forward_mode(self, case, i)

    def derivative(self, case: Case) -> tuple[Subject, Case]:
        second = [name for name, mode in self.backend.modes.items() if mode.order == 2]
        if not second:
            raise Unsupported(f"{self.backend.name} has no second derivatives")
        if hasattr(self.backend.module, second[0]):
            return SecondOrder(self, second[0], case.cotangents), _plain(case)

        def backward(f: Any, xs: list[Any], cotangents: list[Any]) -> dict[str, Any]:
            step = modes.reverse_pass(self.hooks.driver([]), f, differentiable=True)
            gradients = step(xs, [], self.hooks.track(cotangents))[1]
            self.hooks.require_differentiable(gradients)
            return {f"gradient of {case.names[i]}": g for i, g in zip(case.live, gradients, strict=True)}

        extra = [(f"cotangent of {name}", w) for name, w in case.cotangents.items()]
        return self._derived("reverse", case, backward, len(extra)), _plain(case).extended(extra, range(len(extra)))

    def tangent(self, case: Case, nested: bool) -> tuple[Subject, Case]:
        if not hasattr(self.backend.module, "value_and_jvp"):
            raise Unsupported(f"{self.backend.name} cannot differentiate its forward mode")
        if nested and any(argument.held for argument in self._arguments or ()):
            raise Unsupported("forward mode cannot be taken twice of a function that holds tensors")

        def forward(f: Any, xs: list[Any], tangents: list[Any]) -> dict[str, Any]:
            pushed = self.hooks.driver([], nested).value_and_jvp(f, xs, tangents)[1]
            return {f"tangent of {name}": t for name, t in zip(case.cotangents, pushed, strict=True)}

        extra = [(f"tangent of {case.names[i]}", random_tangents(case, i, 1)[0, ...]) for i in case.live]
        derived = self._derived(f"forward {nested}", case, forward, len(extra))
        derived._nested = nested
        return derived, _plain(case).extended(extra, [])

    def _derived(self, key: str, case: Case, derive: Callable[..., dict[str, Any]], more: int) -> FunctionSubject:
        """The subject that computes `derive(f, live tensors, extra tensors)`, where there are `more` extra tensors."""
        count, live, used, aliases = len(case.arrays), case.live, list(case.cotangents), case.aliases

        def call(tensors: list[Any]) -> dict[str, Any]:
            def f(*xs: Any) -> list[Any]:
                moved = dict(zip(live, xs, strict=True))
                outputs = self.call([moved.get(i, x) for i, x in enumerate(tensors[:count])], (), aliases)
                return [outputs[name] for name in used]

            self._seed = derived._seed
            self.hooks.assign(tensors)
            return derive(f, [tensors[i] for i in live], tensors[count:])

        # Kept, because a new subject would be compiled anew.
        new = FunctionSubject(self.hooks, call, [*self.originals, *[None] * more])
        derived = self._derivatives.setdefault((key, live, aliases, *used), new)
        return derived


def _lacking(seen: Observation) -> int:
    return sum(g is None for g in seen.gradients)


def _plain(case: Case) -> Case:
    return replace(case, cotangents={}, cotangent_layout="contiguous", context="alone")


def _in_context(case: Case) -> Case:
    """With the further arrays that the context needs."""
    if case.context == "fan-out":
        return case.extended([(_COPY, np.zeros_like(w)) for w in case.cotangents.values()], range(len(case.cotangents)))
    if case.context == "alone":
        return case
    return case.extended([(_COPY, np.flip(x) if i in case.live else x) for i, x in enumerate(case.arrays)], [])
