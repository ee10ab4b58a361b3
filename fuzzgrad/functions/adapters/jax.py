"""JAX: any function of pytrees, with or without custom rules."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fuzzgrad.errors import Unsupported
from fuzzgrad.functions.adapters.base import Adapter, Arrays, Call, Program, Pulled, Setup, gradient_names, substitute

_REFUSALS = ("can't apply forward-mode", "differentiation does not work for", "do not support jvp", "not implemented")


class Jax(Adapter):
    name = "jax"
    conjugates = True
    compiles = True

    def owns(self, value: Any) -> bool:
        if isinstance(value, jax.Array):
            return not jnp.issubdtype(value.dtype, jax.dtypes.extended)  # a random key is a fixed argument
        return super().owns(value)

    def from_numpy(self, array: np.ndarray, like: Any, layout: str) -> Any:
        return jax.device_put(np.array(array))

    def reseed(self, seed: int) -> None:
        # Tracing freezes what a function draws from NumPy, so every trace must see the same draws.
        super().reseed(0)

    def refuses(self, error: Exception) -> bool:
        return super().refuses(error) or any(words in str(error).lower() for words in _REFUSALS)

    def precision(self, double: bool) -> contextlib.AbstractContextManager[None]:
        # Without the switch, JAX rounds float64 to float32 in silence.
        switch = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
        return switch(True) if double else contextlib.nullcontext()

    def bind(self, call: Call, likes: Sequence[Any]) -> Program:
        return _Program(self, call, likes)


class _Program(Program):
    def __init__(self, adapter: Adapter, call: Call, likes: Sequence[Any]) -> None:
        super().__init__(adapter, call, likes)
        self._compiled: dict[Any, Callable[..., Any] | None] = {}
        self._outputs: list[str] = []

    def _flat(self, values: list[Any]) -> list[Any]:
        outputs = self.call(values)
        self._outputs = list(outputs)
        return [jnp.asarray(y) for y in outputs.values()]

    def _run(self, key: Any, function: Callable[..., Any], setup: Setup, *arrays: Any) -> Any:
        """One compilation for a shape is several times quicker than eager mode, but not every function allows it."""
        self.adapter.reseed(setup.seed)
        if key not in self._compiled:
            self._compiled[key] = jax.jit(function)
        if compiled := self._compiled[key]:
            try:
                return compiled(*arrays)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError, jax.errors.UnexpectedTracerError):
                self._compiled[key] = None
            except Exception:
                # Mostly a shape that the function refuses. If eager mode gets through, it was the tracing.
                self.adapter.reseed(setup.seed)
                result = function(*jax.tree_util.tree_map(jnp.array, arrays))
                self._compiled[key] = None
                return result
        self.adapter.reseed(setup.seed)
        return function(*jax.tree_util.tree_map(jnp.array, arrays))

    def values(self, arrays: Arrays, setup: Setup) -> dict[str, np.ndarray]:
        results = self._run("values", self._flat, setup, list(arrays))
        return dict(zip(self._outputs, map(np.array, results), strict=True))

    def _vjp(self, live: Sequence[int], values: list[Any], cotangents: list[Any]) -> list[Any]:
        _, pullback = jax.vjp(lambda *xs: self._flat(substitute(values, live, xs)), *[values[i] for i in live])
        return list(pullback(cotangents))

    def pull(self, arrays: Arrays, cotangents: Sequence[np.ndarray | None], setup: Setup) -> Pulled:
        shapes = self.values(arrays, setup).values() if any(c is None for c in cotangents) else cotangents
        dense = [np.zeros_like(y) if c is None else c for y, c in zip(shapes, cotangents, strict=True)]
        first, second = (
            self._run(setup.live, lambda xs, cs: self._vjp(setup.live, xs, cs), setup, list(arrays), dense)
            for _ in range(2)
        )
        return Pulled([np.array(g) for g in first], [np.array(g) for g in second])

    def push(self, arrays: Arrays, index: int, tangent: np.ndarray, setup: Setup) -> list[np.ndarray]:
        def jvp(values: list[Any], t: Any) -> Any:
            return jax.jvp(lambda x: self._flat(substitute(values, [index], [x])), [values[index]], [t])[1]

        try:
            return [np.array(t) for t in self._run(index, jvp, setup, list(arrays), tangent)]
        except TypeError as error:
            if "custom_vjp" not in str(error):
                raise
            raise Unsupported("a custom_vjp function has no jvp") from error

    def derivative(self, setup: Setup, outputs: int) -> Program:
        def backward(values: list[Any]) -> dict[str, Any]:
            return dict(
                zip(gradient_names(setup), self._vjp(setup.live, values[:-outputs], values[-outputs:]), strict=True)
            )

        return _Program(self.adapter, backward, [*self.likes, *[None] * outputs])
