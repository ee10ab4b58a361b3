"""Each step as one quickly compiled executable, where the driver compiles dozens of kernels one by one.

That skips the op-by-op dispatch, and XLA fuses across ops.
"""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.jax import driver, tuning
from fuzzgrad.backends.jax.driver import FORWARD_OVER_REVERSE, batched_vjp, rematerialised, value_and_jvp, value_and_vjp

__all__ = ["FORWARD_OVER_REVERSE", "batched_vjp", "on_numpy", "rematerialised", "value_and_jvp", "value_and_vjp"]


def on_numpy(step: Any) -> Any:
    return driver.on_numpy(driver.jax.jit(step, compiler_options=tuning.quickest_options(driver)))
