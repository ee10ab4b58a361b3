"""The drop-ins for `gradcheck`, `gradgradcheck` and `check_grads`, beside the real ones."""

import inspect

import numpy as np
import pytest

from fuzzgrad import FuzzgradError, GradientMismatch, compat

pytestmark = pytest.mark.framework


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def x(torch):
    return torch.tensor([0.4, -0.9, 1.3], dtype=torch.float64, requires_grad=True)


def sine(torch, backward=1.0, forward=1.0, second=1.0, undefined=True):
    """Each rule is off by its factor."""

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            ctx.set_materialize_grads(undefined)
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return g * backward * (x.detach() + second * (x - x.detach())).cos()

        @staticmethod
        def jvp(ctx, t):
            return t * forward * ctx.saved_tensors[0].cos()

    return Sine.apply


@pytest.mark.parametrize(
    ("module", "name"),
    [("torch.autograd", "gradcheck"), ("torch.autograd", "gradgradcheck"), ("jax.test_util", "check_grads")],
)
def test_the_signature_is_the_peers(module, name):
    def plain(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    assert plain(getattr(compat, name)) == plain(getattr(pytest.importorskip(module), name))


def test_an_error_that_torch_lets_through_is_raised_as_either_exception(torch, x):
    slight = sine(torch, backward=1.0001)
    assert torch.autograd.gradcheck(slight, (x,)) and compat.gradcheck(sine(torch), (x,)) is True

    for kind in (GradientMismatch, torch.autograd.gradcheck.__globals__["GradcheckError"]):
        with pytest.raises(kind, match="gradient of x is wrong"):
            compat.gradcheck(slight, x)
    assert compat.gradcheck(slight, [x], raise_exception=False) is False


def test_float32_needs_no_tolerance(torch, x):
    x = x.detach().float().requires_grad_()

    assert compat.gradcheck(sine(torch), x)
    assert not compat.gradcheck(sine(torch, backward=1.01), x, raise_exception=False)


def test_tolerances_that_the_caller_sets_are_honoured(torch, x):
    with pytest.warns(UserWarning, match="within the tolerances given") as caught:
        assert compat.gradcheck(sine(torch, backward=1.01), x, rtol=0.05)
    assert caught[-1].filename == __file__
    assert not compat.gradcheck(sine(torch, backward=1.1), x, rtol=0.05, raise_exception=False)
    assert not compat.gradcheck(sine(torch, backward=1 + 1e-7), x, rtol=1e-8, atol=1e-9, raise_exception=False)


def test_each_switch_turns_its_check_on(torch, x):
    def passes(check, function, **options):
        return check(function, x, raise_exception=False, **options)

    assert passes(compat.gradcheck, sine(torch, forward=1.0001))
    assert not passes(compat.gradcheck, sine(torch, forward=1.0001), check_forward_ad=True)
    assert passes(compat.gradcheck, sine(torch, backward=2), check_forward_ad=True, check_backward_ad=False)
    with pytest.raises(TypeError, match="NoneType"):
        compat.gradcheck(sine(torch, undefined=False), x)
    assert passes(compat.gradcheck, sine(torch, undefined=False), check_undefined_grad=False)
    assert passes(compat.gradcheck, sine(torch, second=1.0001)) and passes(compat.gradgradcheck, sine(torch))
    assert not passes(compat.gradgradcheck, sine(torch, second=1.0001))
    assert passes(compat.gradgradcheck, sine(torch), grad_outputs=(torch.ones_like(x, requires_grad=True),))


def test_what_fuzzgrad_leaves_open_the_peer_decides(torch, x):
    at_a_kink = torch.zeros(2, dtype=torch.float64, requires_grad=True)

    assert not compat.gradcheck(torch.relu, at_a_kink, raise_exception=False)
    with pytest.raises(ValueError, match="at least one input tensor to require gradient"):
        compat.gradcheck(torch.sin, x.detach())
    with pytest.raises(TypeError, match="not callable"):
        compat.gradcheck(None, x)


def jax_sine(backward):
    jax = pytest.importorskip("jax")
    function = jax.custom_vjp(jax.numpy.sin)
    function.defvjp(lambda x: (jax.numpy.sin(x), x), lambda x, g: (g * jax.numpy.cos(x) * backward,))
    return function, (jax.numpy.asarray(np.array([0.4, -0.9, 1.3], "float32")),)


def test_check_grads_is_sharper_than_jax_and_honours_its_tolerances():
    from_jax = pytest.importorskip("jax.test_util").check_grads

    assert from_jax(*jax_sine(1.002), 1, ["rev"]) is None and compat.check_grads(*jax_sine(1.0), 2, ["rev"]) is None
    with pytest.raises(GradientMismatch):
        compat.check_grads(*jax_sine(1.002), 1, ["rev"])
    with pytest.warns(UserWarning, match="within the tolerances") as caught:
        compat.check_grads(*jax_sine(1.002), 1, ["rev"], rtol=0.1)
    assert caught[-1].filename == __file__
    with pytest.raises(TypeError, match="forward-mode"):
        compat.check_grads(*jax_sine(1.0), 1)


@pytest.mark.parametrize(("order", "modes"), [(1, ["reverse"]), (1, []), (0, ["rev"])])
def test_check_grads_refuses_what_jax_would_pass_unchecked(order, modes):
    with pytest.raises(FuzzgradError):
        compat.check_grads(*jax_sine(2.0), order, modes)
