"""A function that crashes or hangs."""

import ctypes
import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from checking import rejected

from fuzzgrad import FuzzgradError, fuzz

USERS = Path(__file__).parent / "users"
X = np.array([0.4, -0.9, 1.3])


@pytest.fixture
def fits(monkeypatch):
    monkeypatch.syspath_prepend(USERS)
    return importlib.import_module("fits")


def failure(*args, **options):
    return rejected(fuzz, *args, isolate=True, **options)


@pytest.mark.parametrize(
    ("function", "jac", "kind"),
    [("cube", "crashing_jac", "crash"), ("exiting", "cube_jac", "crash"), ("cube", "hanging_jac", "timeout")],
)
def test_a_death_or_a_hang_is_shrunk_and_leaves_no_process(function, jac, kind, fits):
    before = set(psutil.Process().children(recursive=True))
    report = failure(getattr(fits, function), X, jac=getattr(fits, jac), timeout=1)
    assert (report.kind, report.inputs["x"].shape) == (kind, (5,)) and report.saved.exists()
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.skipif(sys.platform != "linux", reason="it needs real-time signals")
def test_a_signal_that_has_no_name_is_a_crash():
    def jac(x):
        os.kill(os.getpid(), signal.SIGRTMIN + 1)

    assert failure(np.sum, X[:1], jac=jac).kind == "crash"


def test_a_worker_gives_the_same_verdicts_for_closures(capfd):
    def loss(x):
        print("a line that is not for us")
        return factor * np.sum(x**3)

    factor = 2.0
    options = {"jac": lambda x: 3 * factor * x**2, "cases": 5}
    assert fuzz(loss, X, isolate=True, **options).resolutions == fuzz(loss, X, **options).resolutions
    assert failure(loss, X, jac=lambda x: 3 * x**2).kind == "wrong-gradient"


def test_the_timeout_is_for_one_call_and_leaves_out_the_start():
    class SlowToLoad:
        def __reduce__(self):
            return time.sleep, (3,)

    def loss(x, ballast=SlowToLoad()):  # noqa: B008
        time.sleep(0.05)
        return np.sum(x**2)

    assert fuzz(loss, X, jac=lambda x: 2 * x, isolate=True, timeout=1, cases=3).verdict == "pass"


def test_what_cannot_be_isolated_is_refused(fits):
    lock = threading.Lock()
    with pytest.raises(FuzzgradError, match="cannot be sent to another process"):
        fuzz(lambda x: lock and fits.cube(x), X, jac=fits.cube_jac, isolate=True)
    with pytest.raises(FuzzgradError, match="needs isolate=True"):
        fuzz(fits.cube, X, jac=fits.cube_jac, timeout=1)


@pytest.mark.framework
@pytest.mark.parametrize("where", ["forward", "backward", "nowhere"])
def test_a_torch_op_in_a_model(where):
    torch = pytest.importorskip("torch")

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            if where == "forward" and len(x) > 32:
                ctypes.string_at(0)
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            if where == "backward" and len(grad) > 32:
                ctypes.string_at(0)
            return 2 * grad

    torch.manual_seed(0)
    layer = torch.nn.Linear(3, 2)
    call = (lambda x: Kernel.apply(layer(x))), torch.randn(4, 3)
    if where == "nowhere":
        assert set(fuzz(*call, isolate=True, cases=8).resolutions) == {"x", "layer.weight", "layer.bias"}
    else:
        report = failure(*call)
        assert (report.kind, report.inputs["x"].shape) == ("crash", (33, 3))


@pytest.mark.framework
@pytest.mark.filterwarnings("ignore:.*imprecise")
def test_a_worker_tells_a_rounded_first_derivative_from_a_wrong_second_one():
    torch = pytest.importorskip("torch")
    saturated = torch.linspace(200, 400, 5, dtype=torch.float64)

    assert fuzz(lambda x: x.softmax(0), saturated, order=2, cases=1, seed=1, isolate=True).kind == "imprecise"


@pytest.mark.framework
def test_a_jax_function(monkeypatch):
    pytest.importorskip("jax")
    monkeypatch.syspath_prepend(USERS)
    layer = importlib.import_module("jax_ops").layer
    assert failure(layer, {"w": np.outer(X, X[:2])}, X, backend="jax").culprit == "sine (sine_backward)"


def test_the_next_run_names_the_case_that_killed_the_process(tmp_path):
    def run(**environment):
        code = "import fits, fuzzgrad; fuzzgrad.fuzz(fits.exiting, [1.0, 2.0], jac=fits.cube_jac, seed=0); print('end')"
        environment |= os.environ | {"PYTHONPATH": os.pathsep.join([str(USERS), *sys.path])}
        return subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert run().stdout == "" and len(list(tmp_path.glob("corpus/functions/*"))) == 1
    second = run()
    assert "GradientMismatch" in second.stderr and "x: float64 (5,)" in second.stderr
    assert run(MENDED="").stdout == "end\n"
    assert [path.suffix for path in tmp_path.glob("corpus/functions/*")] == [".json"]
