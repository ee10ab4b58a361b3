"""The catalogue and the tables, held against each framework's own registry of what it differentiates."""

import contextlib
import functools

import numpy as np
import pytest
import scipy.special
from cells import observed, single_op_programs

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.ops.registry import catalogue

pytestmark = [pytest.mark.framework, pytest.mark.filterwarnings("ignore:Output seems independent")]

# Other names for a function of the catalogue.
ALIASES = {"psi": "digamma", "bessel_jn": "jn"}
# Not functions of a real array; and those that SciPy has removed and JAX deprecates.
OUT_OF_SCOPE = {"bernoulli", "lpmn", "lpmn_values", "sph_harm"}


def missing(names):
    return {name for name in names if ALIASES.get(name, name) not in catalogue()}


@pytest.fixture(scope="module")
def autograd_rules():
    """The primitives that have a reverse rule, and those whose rule ran for some program of the table."""
    core = pytest.importorskip("autograd.core")
    backend, ran = load_backend("autograd"), set()
    assert backend.module

    def spy(primitive, rule, *args):
        vjp = rule(*args)
        ran.add(primitive)
        return vjp

    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        for primitive, rule in list(core.primitive_vjps.items()):
            patch.setitem(core.primitive_vjps, primitive, functools.partial(spy, primitive, rule))
        for op in backend.spellings:
            for program in single_op_programs(backend, op, "float64", 8, max_size=12):
                # Second order runs the first too, and reaches the rules of the primitives that only rules call.
                with contextlib.suppress(Exception):
                    observed(ProgramChecker(Target("autograd")), program, "second_order")
    return set(core.primitive_vjps), ran


def defined_in(rules, *modules):
    """Each rule's primitive that one of `modules` holds, with its name there."""
    return {
        value: name for module in modules for name, value in vars(module).items() if callable(value) and value in rules
    }


def test_the_table_runs_nine_in_ten_of_autograds_numpy_and_linalg_rules(autograd_rules):
    from autograd.numpy import linalg, numpy_vjps, numpy_wrapper

    rules, ran = autograd_rules
    # Fourier transforms are complex, and live in a module of their own.
    listed = defined_in(rules, numpy_wrapper, numpy_vjps, linalg)
    left = sorted(name for primitive, name in listed.items() if primitive not in ran)
    print(f"autograd: {len(listed) - len(left)} of {len(listed)} NumPy and linalg rules ran; not {left}")

    assert len(listed) > 100
    assert len(left) <= 0.1 * len(listed), left


def test_the_table_runs_the_rule_of_every_ufunc_that_autograd_differentiates(autograd_rules):
    from autograd.numpy import numpy_wrapper

    rules, ran = autograd_rules
    ufuncs = {
        p: name for p, name in defined_in(rules, numpy_wrapper).items() if isinstance(getattr(np, name, 0), np.ufunc)
    }
    print(f"autograd: {len(ufuncs)} ufuncs")

    assert len(ufuncs) > 35
    assert [name for primitive, name in ufuncs.items() if primitive not in ran] == []


def test_the_table_runs_the_rule_of_every_special_function_of_autograd(autograd_rules):
    from autograd.scipy import special

    rules, ran = autograd_rules
    listed = defined_in(rules, special)
    print(f"autograd: {len(listed)} special functions")

    assert len(listed) > 25
    assert [name for primitive, name in listed.items() if primitive not in ran] == []


def test_every_special_function_of_jax_is_in_the_catalogue_and_in_its_table():
    special = pytest.importorskip("jax.scipy.special")
    names = {name for name, value in vars(special).items() if callable(value) and not name.startswith("_")}
    names -= OUT_OF_SCOPE
    print(f"JAX: {len(names)} special functions")

    assert len(names) > 35
    assert missing(names) == set()
    assert {ALIASES.get(name, name) for name in names} <= set(load_backend("jax").spellings)


def test_every_special_function_that_torch_differentiates_is_in_the_catalogue():
    torch = pytest.importorskip("torch")

    def differentiates(function):
        x = torch.tensor([0.75], requires_grad=True)
        for args in [(x,), (x + 1, x), (1, x), (x, 1), (x, 0)]:
            with contextlib.suppress(TypeError, IndexError):
                return function(*args).requires_grad
        raise AssertionError(f"no call fits {function}")

    names = {name for name in torch.special.__all__ if differentiates(getattr(torch.special, name))}
    print(f"torch: {len(names)} special functions")

    assert len(names) > 25
    assert all(hasattr(scipy.special, name) for name in names)
    assert missing(names - {"round"}) == set()  # To whole numbers, that is `rint`.
