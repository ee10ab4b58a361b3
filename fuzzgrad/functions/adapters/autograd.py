"""HIPS autograd, whose arrays are NumPy's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from autograd import builtins, make_jvp, make_vjp
from autograd.tracer import getval

from fuzzgrad.functions.adapters.base import Adapter, Arrays, Call, Program, Pulled, Setup, gradient_names, substitute
from fuzzgrad.strategies.spec_values import lay_out


class Autograd(Adapter):
    name = "autograd"
    conjugates = True
    layouts = cotangent_layouts = ("transposed", "strided")

    def is_output(self, value: Any) -> bool:
        return super().is_output(getval(value))

    def refuses(self, error: Exception) -> bool:
        # A primitive without a forward rule is a missing key in autograd's table of them.
        return super().refuses(error) or (isinstance(error, KeyError) and any(map(callable, error.args)))

    def bind(self, call: Call, likes: Sequence[Any]) -> Program:
        return _Program(self, call, likes)


class _Program(Program):
    def _flat(self, values: list[Any], indices: Sequence[int], new: Sequence[Any]) -> Any:
        return builtins.tuple(list(self.call(substitute(values, indices, list(new))).values()))

    def _vjp(self, live: Sequence[int], values: list[Any]) -> tuple[Any, Any]:
        return make_vjp(lambda xs: self._flat(values, live, xs))(builtins.tuple([values[i] for i in live]))

    def pull(self, arrays: Arrays, cotangents: Sequence[np.ndarray | None], setup: Setup) -> Pulled:
        inputs = self.inputs(arrays, setup)
        # One leaf at a time: gathered in a tuple, a gradient of the wrong shape would be broadcast out of sight.
        passes: list[list[np.ndarray | None]] = [[], []]
        for i in setup.live:
            self.adapter.reseed(setup.seed)
            pullback, outputs = make_vjp(lambda x, i=i: self._flat(inputs, [i], [x]))(inputs[i])
            self.require_unchanged(inputs, arrays, setup.names, "the forward pass")
            dense = [np.zeros_like(y) if c is None else c for y, c in zip(outputs, cotangents, strict=True)]
            for grads in passes:
                seeds = tuple(lay_out(c, setup.cotangent_layout) for c in dense)
                grads.append(np.array(pullback(seeds)))
                names = [*setup.names, *["the cotangent"] * len(seeds)]
                self.require_unchanged([*inputs, *seeds], [*arrays, *dense], names, "the backward pass")
        return Pulled(*passes)  # type: ignore[arg-type]

    def push(self, arrays: Arrays, index: int, tangent: np.ndarray, setup: Setup) -> list[np.ndarray]:
        inputs = self.inputs(arrays, setup)
        return [np.array(t) for t in make_jvp(lambda x: self._flat(inputs, [index], [x]))(inputs[index])(tangent)[1]]

    def derivative(self, setup: Setup, outputs: int) -> Program:
        def backward(values: list[Any]) -> dict[str, Any]:
            pullback, _ = self._vjp(setup.live, values[:-outputs])
            return dict(zip(gradient_names(setup), pullback(builtins.tuple(values[-outputs:])), strict=True))

        return _Program(self.adapter, backward, [*self.likes, *[None] * outputs])
