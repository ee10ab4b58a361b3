import numpy as np
import pytest

from fuzzgrad import GradientMismatch, check, fuzz

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.framework

X = np.array([0.3, -0.8, 1.1])


def sine(slope):
    op = jax.custom_vjp(lambda x: jnp.sin(x))
    op.defvjp(lambda x: (jnp.sin(x), x), lambda x, grad: (grad * slope(x),))
    return op


def test_a_small_leaf_of_a_tree_is_judged_on_its_own():
    def layer(params, key):
        assert isinstance(params["big"], jax.Array)
        return 1e3 * params["big"] * jax.random.bernoulli(key, 0.9, (3,)), 1e-3 * wrong(params["deep"]["small"])

    wrong = sine(lambda x: 1.05 * jnp.cos(x))
    with pytest.raises(GradientMismatch, match=r"params\.deep\.small\["):
        check(layer, {"big": jnp.array(X), "deep": {"small": jnp.array(X)}}, jax.random.key(0))


def test_fuzz_leaves_the_initial_point_and_shrinks():
    check(sine(jnp.ones_like), jnp.zeros(3))
    with pytest.raises(GradientMismatch) as caught:
        fuzz(sine(jnp.ones_like), jnp.zeros(3))
    assert caught.value.report.inputs["x"].shape == (1,)


def test_float64_is_kept_without_changing_the_callers_setting():
    before = jax.config.jax_enable_x64
    with pytest.raises(GradientMismatch, match="float64"):
        check(sine(lambda x: 1.00002 * jnp.cos(x)), X, backend="jax")
    assert jax.config.jax_enable_x64 == before


def test_complex_gradients_are_not_conjugated():
    z = jnp.array(X + 1j * X[::-1])
    check(lambda z: (sine(jnp.cos)(z), jnp.abs(z)), z)
    with pytest.raises(GradientMismatch):
        check(sine(lambda z: jnp.cos(z).conj()), z)


def test_a_function_that_cannot_be_traced_runs_eagerly():
    check(lambda x: x**2 if x[0] > 0 else -x, jnp.array(X))


def test_forward_mode_and_second_order():
    @jax.custom_jvp
    def frozen(x):
        return jnp.sin(x)

    frozen.defjvps(lambda t, _, x: t * jax.lax.stop_gradient(jnp.cos(x)))
    check(frozen, jnp.array(X), modes="forward")
    with pytest.raises(GradientMismatch, match="second order"):
        check(frozen, jnp.array(X), order=2)
    with pytest.warns(UserWarning, match="has no jvp"):
        check(sine(jnp.cos), jnp.array(X), modes=["reverse", "forward"], order=2)
