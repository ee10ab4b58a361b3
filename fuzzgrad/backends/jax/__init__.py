"""JAX."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.jax import arrays, control, layers, science, tuning
from fuzzgrad.backends.jax.unsupported import UNSUPPORTED
from fuzzgrad.backends.limits import limited
from fuzzgrad.backends.tables import OpTable
from fuzzgrad.program.dtypes import HALVES, INEXACT

# These refuse float16 and bfloat16, or answer in float32.
_NO_HALF = """inv pinv solve slogdet lstsq cond expm cholesky eigvalsh eigh eigvals eig svdvals svd qr lu fft rfft irfft
ifft fftn ifftn ndtr log_ndtr ndtri spence wofz sph_harm_y"""
_REFUSALS = (
    r"^NotImplementedError",
    r"^ValueError: Betainc gradient",
    r"(?i:can't apply forward-mode|differentiation does not work for|do not support jvp|not implemented)",
    r"^ValueError: The precision '\w+' is not supported",
)


def table(jax: Any, jnp: Any, lax: Any, special: Any, sparse: Any) -> OpTable:
    entries = {
        **arrays.numpy_functions(jnp, lax),
        **science.special_functions(jnp, lax, special),
        **science.linear_algebra(jnp, lax, jax.scipy.linalg),
        **layers.activations(jax.nn, special),
        **layers.convolutions(lax),
        **layers.dropouts(jax, lax),
        **science.sparse_and_segments(jax, jnp, sparse),
        **control.table(jax, lax),
        **{name: entry for count in (1, 2, 3) for name, entry in layers.pools(lax, count).items()},
        **layers.resampling(jax.image, jax.scipy.ndimage),
    }
    return entries | limited({name: entries[name] for name in _NO_HALF.split()}, dtypes=INEXACT.keys() - HALVES)


class _Jax(Backend):
    shortcut_driver = "fuzzgrad.backends.jax.shortcut"
    tuning_changes_results = True

    def begin_program(self, device: str | None) -> None:
        super().begin_program(device)
        tuning.limit_caches(self.module)

    def tune(self) -> None:
        tuning.set_flags(self.module)


BACKEND = _Jax(
    name="jax",
    table=table,
    driver="fuzzgrad.backends.jax.driver",
    package="jax",
    requirement="jax",
    modes={
        "eager": Mode(),
        "jit": Mode(compiled=True),
        "jvp": Mode(),
        **dict.fromkeys(["second_order", "jvp_of_vjp", "vjp_of_jvp", "jvp_of_jvp", "vjp_of_vjp"], Mode(order=2)),
        "vmap": Mode(),
        "checkpoint": Mode(),
        "jit_jvp": Mode(compiled=True),
    },
    dtypes=tuple(INEXACT),
    conjugates=True,
    unsupported=UNSUPPORTED,
    refusals="|".join(_REFUSALS),
    devices=True,
)
