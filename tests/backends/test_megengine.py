"""The MegEngine back end, on the real framework."""

import subprocess
import sys
from dataclasses import replace

import cells
import numpy as np
import pytest
from cells import judge_with, observed, one_call, program, single_op_programs

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.program.graph import Leaf, Node

mge = pytest.importorskip("megengine")
pytestmark = pytest.mark.framework

BACKEND = find_backend("megengine")
MODES = ["eager", "trace"]
X = cells.X.astype(np.float32)


def skewed_square(x, factor):
    return factor * x * x - (factor - 1) * (x * x).detach()


def replaying():
    active = mge.jit.tracing.active_trace
    return active is not None and active._trace.compiled()


@pytest.mark.parametrize("dtype", BACKEND.dtypes)
@pytest.mark.parametrize("mode", MODES)
def test_each_mode_passes_a_right_program(mode, dtype):
    x = X.astype(FLOATS[dtype])
    case = program(x, x[0] / 2, Node("multiply", (0, 1)), Node("tanh", (2,)))

    assert ProgramChecker(Target("megengine", mode))(case).verdict == "pass"


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_catches_a_rule_that_is_one_percent_off(mode):
    judge = judge_with(BACKEND, mode, square=lambda x: skewed_square(x, 1.01))

    assert judge(one_call("square", X)).kind == "wrong-gradient"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(one_call("positive", X), id="an input is the output"),
        pytest.param(program(X, Node("sin", (0,)), Node("positive", (1,)), outputs=(1, 2)), id="one output twice"),
        pytest.param(program(np.array(0.5, np.float32), Node("var", (0,)), Node("add", (0, 1))), id="a scalar"),
        pytest.param(program(X, X.T.copy(), Node("reshape_like", (0, 1))), id="an unused input"),
    ],
)
def test_the_quirks_of_the_grad_manager_raise_no_false_alarm(case, mode):
    assert ProgramChecker(Target("megengine", mode))(case).verdict == "pass"


def test_trace_records_once_and_then_replays():
    calls = []
    judge = judge_with(BACKEND, "trace", square=lambda x: calls.append(replaying()) or x * x)

    results = [observed(judge, one_call("square", X + k), "trace") for k in range(3)]

    assert calls == [False, True, True, True]
    for k, result in enumerate(results):
        np.testing.assert_array_equal(result.outputs[0], (X + k) ** 2)


def test_a_trace_that_is_not_replayed_is_unsupported(monkeypatch):
    monkeypatch.setattr(mge.jit.trace, "__call__", lambda self, *args: self.__wrapped__(*args))

    outcome = ProgramChecker(Target("megengine", "trace"))(one_call("square", X))

    assert outcome.verdict == "unsupported"
    assert "ran eagerly" in outcome.reason


def test_an_error_names_its_cause_and_spares_the_next_program():
    judge = judge_with(BACKEND, "eager", square=lambda x: mge.functional.squeeze(x))

    outcome = judge(one_call("square", X))

    assert outcome.verdict == "unsupported"
    assert "AsyncError" not in outcome.reason
    assert ProgramChecker(Target("megengine"))(one_call("square", X)).verdict == "pass"


def test_float64_is_never_quietly_float32():
    outcome = ProgramChecker(Target("megengine"))(one_call("square", X.astype(float)))

    assert (outcome.verdict, outcome.reason) == ("unsupported", "it returned float32 where float64 was asked for")


@pytest.mark.parametrize("op", ["conv_transpose2d", "avg_pool2d", "fold", "ctc_loss"])
def test_layers_pass_when_traced(op):
    cases = single_op_programs(BACKEND, op, "float32", 2)

    assert {ProgramChecker(Target("megengine", "trace"))(case).verdict for case in cases} == {"pass"}


def test_xla_trace_is_listed_as_unavailable():
    assert "GPU library" in BACKEND.modes["xla_trace"].obstacle()


def test_no_cuda_banner_is_printed():
    code = "from fuzzgrad.backends.megengine.driver import mge; print((mge.Tensor([2.0]) * 3).item())"

    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)

    assert done.stdout.split() == ["6.0"]
    assert "cuda" not in done.stderr.lower()


def summed_in_float16():
    """The gradient of the scalar is a sum of 600 terms, which MegEngine keeps in float16."""
    case = one_call("add", cells.floats(600, dtype="float16"), np.array(3, np.float16))
    return replace(case, cotangents=(Leaf(np.random.default_rng(2).uniform(-1.5, 1.5, 600).astype(np.float16)),))


def test_rounding_in_float16_is_told_from_a_wrong_rule_without_float64():
    outcome = ProgramChecker(Target("megengine"))(summed_in_float16())
    assert outcome.kind == "imprecise" and "right in float32" in outcome.reason

    too_large = judge_with(BACKEND, "eager", add=lambda x, y: x + (y + (y - y.detach())))
    assert too_large(summed_in_float16()).kind == "wrong-gradient"


@pytest.mark.parametrize(
    ("rule", "kind", "doubt"),
    [
        pytest.param(lambda g: (g + 256) - 256 - g, "", "magnified rounding", id="terms that cancel"),
        pytest.param(lambda g: g / 1000, "wrong-gradient", "", id="a leak"),
        pytest.param(lambda g: 0 * g + 1e-3, "wrong-gradient", "", id="a constant"),
    ],
)
def test_the_steady_rounding_of_a_zero_gradient_is_told_from_a_wrong_rule_without_float64(rule, kind, doubt):
    class Zero(mge.autodiff.Function):
        def forward(self, x):
            return 0 * x

        def backward(self, g):
            return rule(g)

    outcome = judge_with(BACKEND, "eager", zeros_like=lambda x: Zero()(x))(one_call("zeros_like", X))

    assert (outcome.kind, outcome.doubt) == (kind, doubt)
