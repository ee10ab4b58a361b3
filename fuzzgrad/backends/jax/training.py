"""A user's function runs under the user's own settings. Scripts quote this file."""

from __future__ import annotations

import contextlib
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np


def precision_for(groups: Any) -> Any:
    """Without x64, float64 arrays would be rounded to float32."""
    switch = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
    double = any(x.dtype in (np.float64, np.complex128) for group in groups[:2] for x in group)
    return switch(True) if double else contextlib.nullcontext()


def on_numpy(step: Any) -> Any:
    def run(*groups: Any) -> Any:
        with precision_for(groups):
            return jax.tree.map(np.array, step(*jax.tree.map(jnp.array, groups)))

    return run
