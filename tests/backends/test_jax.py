"""The JAX back end, on the real framework."""

import itertools

import numpy as np
import pytest
from cells import X, floats, judge_with, observed, one_call, single_op_programs, trial

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.jax import tuning
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.campaign import worker
from fuzzgrad.campaign.sandbox import Sandbox
from fuzzgrad.campaign.tasks import Reduce
from fuzzgrad.corpus.finding import signatures
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.program.dtypes import INEXACT

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.framework

BACKEND = find_backend("jax")


def with_slope(function, slope):
    wrapped = jax.custom_jvp(lambda x: function(x))
    wrapped.defjvps(lambda t, ans, x: t * slope(x))
    return wrapped


@pytest.mark.parametrize("mode", BACKEND.modes)
def test_each_mode_passes_a_right_program(mode):
    assert ProgramChecker(Target("jax", mode))(one_call("multiply", X, X[0] / 2)).verdict == "pass"


@pytest.mark.parametrize("mode", BACKEND.modes)
def test_each_mode_catches_a_rule_that_is_one_percent_off(mode):
    judge = judge_with(BACKEND, mode, sin=with_slope(jnp.sin, lambda x: 1.01 * jnp.cos(x)))

    assert judge(one_call("sin", X)).kind == "wrong-gradient"


def test_only_second_order_catches_a_rule_whose_own_rule_is_wrong():
    sine = with_slope(jnp.sin, with_slope(jnp.cos, jnp.sin))

    assert judge_with(BACKEND, "eager", sin=sine)(one_call("sin", X)).verdict == "pass"
    assert judge_with(BACKEND, "second_order", sin=sine)(one_call("sin", X)).kind == "wrong-gradient"


def test_a_rule_that_is_wrong_only_when_compiled_is_a_mode_mismatch():
    def slope(x):
        return jnp.cos(x) * (1.01 if isinstance(x, jax.core.Tracer) else 1)

    assert judge_with(BACKEND, "jit", sin=with_slope(jnp.sin, slope))(one_call("sin", X)).kind == "mode-mismatch"


def test_jit_compiles_once_for_many_inputs():
    traced = []
    judge = judge_with(BACKEND, "jit", sin=lambda x: traced.append(x) or jnp.sin(x))

    results = [observed(judge, one_call("sin", X * k), "jit") for k in (1, 2, 3)]

    assert len(traced) == 1
    np.testing.assert_allclose([result.outputs[0] for result in results], [np.sin(X * k) for k in (1, 2, 3)])


def test_vmap_catches_a_batch_whose_members_are_mixed_up():
    cosine = jax.custom_batching.custom_vmap(jnp.cos)
    cosine.def_vmap(lambda size, batched, x: (jnp.cos(x[::-1]), True))
    sine = with_slope(jnp.sin, cosine)

    assert judge_with(BACKEND, "eager", sin=sine)(one_call("sin", X)).verdict == "pass"
    assert judge_with(BACKEND, "vmap", sin=sine)(one_call("sin", X)).kind == "wrong-gradient"


@pytest.mark.parametrize("dtype", BACKEND.dtypes)
def test_each_dtype_is_computed_as_asked(dtype):
    judge, case = ProgramChecker(Target("jax", "jit")), one_call("sin", X.astype(INEXACT[dtype]))

    assert judge(case).verdict == "pass"
    assert observed(judge, case, "jit").outputs[0].dtype == INEXACT[dtype]


def test_float64_is_not_left_switched_on():
    before = jnp.ones(1).dtype

    ProgramChecker(Target("jax"))(one_call("sin", X))

    assert jnp.ones(1).dtype == before


def test_the_device_reaches_jax():
    with pytest.raises(RuntimeError, match="abacus"):
        observed(ProgramChecker(Target("jax", device="abacus")), one_call("sin", X), "eager")
    assert ProgramChecker(Target("jax", device="cpu:0"))(one_call("sin", X)).verdict == "pass"


@pytest.mark.parametrize(
    "case",
    [one_call("svd", X, part="u", full_matrices=True), one_call("betainc", abs(X), abs(X), abs(X) / 3)],
    ids=["not implemented", "no rule for an argument"],
)
def test_a_refusal_is_unsupported(case):
    assert ProgramChecker(Target("jax"))(case).verdict == "unsupported"


def test_compiled_kernels_are_dropped_from_time_to_time(monkeypatch):
    traced = []
    sine = jax.jit(lambda x: traced.append(x) or jnp.sin(x))
    monkeypatch.setattr(tuning, "_prepared", itertools.count(tuning._PROGRAMS_CACHED - 2))

    counts = [trial(judge_with(BACKEND, sin=sine), one_call("sin", X)).own and len(traced) for _ in range(3)]

    assert counts == [1, 1, 2]


def test_generation_reaches_exactly_singular_matrices_of_many_sizes():
    matrices = [case.steps[0].value for case in single_op_programs(BACKEND, "det", "float64", 150, max_size=100)]

    sizes = {m.shape[-1] for m in matrices if (np.linalg.matrix_rank(m) == m.shape[-1] - 1).any()}

    assert sizes >= {1, 2, 3, 4, 5}


def test_a_precision_that_the_compiler_declines_is_unsupported():
    case = one_call("scaled_dot_product_attention", *[floats(2, 2, 4, dtype="float16")] * 3)

    assert ProgramChecker(Target("jax", "jit"))(case).verdict == "unsupported"


def test_a_finding_counts_only_if_it_shows_with_the_settings_that_users_have():
    def confirmed(case):
        outcome = Outcome("fail", "NaN", "non-finite", "eager")
        found = worker.record(
            ProgramChecker(Target("jax")), case, outcome, *signatures(case, "jax", "float64", outcome)
        )
        with Sandbox(300) as sandbox:
            return Reduce(found, (), 0).perform(sandbox).shrunk

    # With cheap code generation, abs rounds in two ways, no element equals the maximum, and the gradient is NaN.
    assert confirmed(one_call("norm", np.array([1 + 1j, 1.1538059711456299 + 1.4345825910568237j]), ord=np.inf)) is None
    assert confirmed(one_call("poch", np.array([0.0]), np.array([2.0]))).signature.kind == "non-finite"
