"""`check` and `fuzz` run on every back end whose framework can run a Python function, plug-ins included."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from fuzzgrad import GradientMismatch, check, fuzz

X = np.array([[0.5, -1.25, 2.0], [0.75, 1.5, -0.25]], np.float32)
# How each framework makes a tensor, and holds one constant.
FRAMEWORKS = {
    "mygrad": (lambda mg, x: mg.tensor(x), lambda mg, x: mg.tensor(x.data, constant=True)),
    "tinygrad": (lambda tiny, x: tiny.Tensor(x, device="PYTHON"), lambda tiny, x: x.detach()),
    "megengine": (lambda mge, x: mge.Tensor(x), lambda mge, x: x.detach()),
}


@pytest.mark.framework
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_right_function_passes_and_one_that_drops_a_term_fails(name):
    package, (tensor, constant) = pytest.importorskip(name), FRAMEWORKS[name]

    assert set(check(lambda x, w: x * x * w, X, X[0], backend=name).resolutions) == {"x", "w"}
    assert fuzz(lambda x: x * x, tensor(package, X), cases=4).cases == 4
    with pytest.raises(GradientMismatch, match=rf"\({name}, reverse mode"):
        check(lambda x: x * constant(package, x), X, backend=name)


@pytest.fixture
def tinydiff(install_backend):
    install_backend("tinydiff", "tinydiff_fuzz", Path(__file__).parents[2] / "examples/plugin")
    return importlib.import_module("tinydiff")


def test_a_plug_in_serves_check_and_fuzz(tinydiff):
    x = X.astype(float)

    assert fuzz(lambda x, w: tinydiff.sin(x) * w, x, x[0], backend="tinydiff", cases=20).cases == 20
    assert check(tinydiff.mean, tinydiff.Tensor(x)).verdict == "pass"
    with pytest.warns(UserWarning, match="was not checked"):
        check(tinydiff.sin, x, modes=["reverse", "forward"], order=2)
    with pytest.raises(GradientMismatch) as caught:
        fuzz(lambda x: tinydiff.mean(x, dim=1), x, backend="tinydiff")
    assert caught.value.report.inputs["x"].shape == (2, 1) and caught.value.report.saved.exists()
