"""JAX: any function of pytrees, with or without custom rules."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fuzzgrad.backends.hooks import Call, Hooks, Step
from fuzzgrad.backends.jax import driver, tracing, training
from fuzzgrad.errors import Unsupported


class JaxHooks(Hooks):
    compiles = True
    # Until the function turns out not to allow it.
    _jit = True

    def driver(self, originals: Sequence[Sequence[Any]], nested: bool = False) -> Any:
        """The user's own settings hold, except that float64 arrays are not rounded to float32."""
        return SimpleNamespace(**vars(driver) | {"on_numpy": self._on_numpy})

    def _on_numpy(self, step: Any) -> Any:
        compiled = jax.jit(step)

        def run(*groups: Any) -> Any:
            with training.precision_for(groups):
                try:
                    return jax.tree.map(np.array, self._call(compiled, step, groups))
                except TypeError as error:
                    if "forward-mode" in str(error) and "custom_vjp" in str(error):
                        raise Unsupported("a custom_vjp function has no jvp") from error
                    raise

        return run

    def _call(self, compiled: Any, step: Any, groups: Any) -> Any:
        """One compilation for a shape is several times quicker than eager mode, but not every function allows it."""
        if self._jit:
            with contextlib.suppress(Exception):
                return compiled(*groups)
        # Mostly it was a shape that the function refuses. If eager mode gets through, it was the tracing.
        results = training.on_numpy(step)(*groups)
        self._jit = False
        return results

    def owns(self, value: Any) -> bool:
        if isinstance(value, jax.Array):
            return not jnp.issubdtype(value.dtype, jax.dtypes.extended)  # a random key is a fixed argument
        return isinstance(value, np.ndarray | np.floating | np.complexfloating)

    def to_numpy(self, value: Any) -> np.ndarray:
        return np.array(value)

    def call(self, call: Call, tensors: list[Any], live: Sequence[int]) -> dict[str, Any]:
        return {name: jnp.asarray(y) for name, y in super().call(call, tensors, live).items()}

    def steps(self, forward: Callable[[], Any], backward: Callable[[], Any], paths: Mapping[int, str]) -> list[Step]:
        compiles, self._jit = self._jit, False
        try:
            return tracing.steps(forward)
        finally:
            self._jit = compiles

    def settings(self) -> dict[str, Any]:
        return {name: getattr(jax.config, name) for name in ("jax_enable_x64", "jax_default_matmul_precision")}

    def adopt(self, settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)

    def reseed(self, seed: int) -> None:
        # Tracing freezes what a function draws from NumPy, so every trace must see the same draws.
        super().reseed(0)


HOOKS = JaxHooks
