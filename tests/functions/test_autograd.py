import numpy as np
import pytest

from fuzzgrad import GradientMismatch, check, fuzz

anp = pytest.importorskip("autograd.numpy")
extend = pytest.importorskip("autograd.extend")
pytestmark = pytest.mark.framework

X = np.array([[0.3, -0.8, 1.1], [0.5, 2.0, -1.4]])


def sine(rule):
    op = extend.primitive(lambda x: np.sin(x))
    extend.defvjp(op, lambda _, x: lambda grad: rule(grad, x))
    return op


def test_right_gradients_pass_in_every_mode():
    def layer(params, x):
        return {"y": anp.tanh(x * params["w"]), "total": anp.sum(x)}

    report = fuzz(layer, {"w": X[0]}, X, backend="autograd", modes=["reverse", "forward"], order=2, cases=6)
    assert {"params.w", "x (forward mode)", "x (second order)"} <= set(report.resolutions)
    check(anp.sin, X + 1j, backend="autograd")
    check(anp.sin, 0.5, backend="autograd")


@pytest.mark.parametrize(
    ("rule", "kind"),
    [
        (lambda g, x: g * np.abs(np.cos(x)), "wrong-gradient"),
        (lambda g, x: (g * np.cos(x)).sum(0), "wrong-shape"),
        (lambda g, x: np.multiply(g, np.cos(x), out=g), "mutation"),
    ],
)
def test_a_wrong_rule_is_rejected(rule, kind):
    with pytest.raises(GradientMismatch) as caught:
        fuzz(sine(rule), X / 2, backend="autograd")
    assert caught.value.report.kind == kind


def test_a_missing_forward_rule_is_listed():
    with pytest.warns(UserWarning, match="forward mode was not checked"):
        check(sine(lambda g, x: g * np.cos(x)), X, backend="autograd", modes=["reverse", "forward"])
