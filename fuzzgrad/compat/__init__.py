"""Drop-ins for TVM's two gradient-checking helpers. See `docs/migrating.md`."""

from fuzzgrad.compat.numerical import check_numerical_grads
from fuzzgrad.compat.relax import relax_check_gradients

__all__ = ["check_numerical_grads", "relax_check_gradients"]
