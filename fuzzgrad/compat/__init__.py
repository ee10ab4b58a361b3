"""Drop-ins for the gradient checkers of torch, JAX and TVM. See `docs/migrating.md`."""

from fuzzgrad.compat.checkers import check_grads, gradcheck, gradgradcheck
from fuzzgrad.compat.numerical import check_numerical_grads
from fuzzgrad.compat.relax import relax_check_gradients

__all__ = ["check_grads", "check_numerical_grads", "gradcheck", "gradgradcheck", "relax_check_gradients"]
