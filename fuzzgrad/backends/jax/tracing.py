"""Watch a call of a user's function for its custom rules, and for what stops or samples a gradient."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from fuzzgrad.backends.hooks import Step

# A rule inside a long loop is kept for so many of its calls.
_MOST_OF_A_RULE = 8


def _name(function: Any) -> str:
    return getattr(function, "__name__", None) or _name(getattr(function, "func", type(function)))


def steps(forward: Callable[[], Any]) -> list[Step]:
    """JAX has no modules, so a step's path is the name of the function that the rule belongs to."""
    found: list[Step] = []

    def watched(original: Any, rule: str) -> Any:
        def call(op: Any, *args: Any, **kwargs: Any) -> Any:
            leaves, tree = jax.tree.flatten((args, kwargs))

            def keep(*values: Any) -> None:
                seen = [x if v is None else jnp.asarray(v) for x, v in zip(leaves, values, strict=True)]
                given: tuple[Any, Any] = tree.unflatten(seen)
                custom = not str(getattr(op.fun, "__module__", "")).startswith("jax.")
                if sum(step.function is op for step in found) < _MOST_OF_A_RULE:
                    name = _name(op.fun)
                    found.append(Step(op, *given, name, name, _name(getattr(op, rule)), custom, None))

            # Under vmap, scan or checkpoint, only a callback gets to see the values.
            jax.debug.callback(keep, *[x if isinstance(x, jax.Array) else None for x in leaves])
            return original(op, *args, **kwargs)

        return call

    def noted(original: Any, name: str) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            found.append(Step(original, (), {}, "", name, None, False, None))
            return original(*args, **kwargs)

        return call

    patches: list[Any] = [(jax.custom_vjp, "__call__", watched, "bwd"), (jax.custom_jvp, "__call__", watched, "jvp")]
    patches += [(jax.random, name, noted, name) for name in ("gamma", "dirichlet")]
    with contextlib.ExitStack() as stack, jax.disable_jit():
        for home, name, wrap, detail in [*patches, (jax.lax, "stop_gradient", noted, "stop_gradient")]:
            stack.enter_context(mock.patch.object(home, name, wrap(getattr(home, name), detail)))
        forward()
        jax.effects_barrier()
    return found
