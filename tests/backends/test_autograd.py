"""The autograd back end, on the real framework."""

import json

import numpy as np
import pytest
from cells import X, floats, judge_with, observed, one_call, single_op_programs

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.campaign import worker
from fuzzgrad.campaign.sandbox import Sandbox
from fuzzgrad.campaign.tasks import Reduce
from fuzzgrad.corpus.finding import signatures
from fuzzgrad.generated.checker import ProgramChecker

extend = pytest.importorskip("autograd.extend")
anp = pytest.importorskip("autograd.numpy")
pytestmark = pytest.mark.framework

BACKEND = find_backend("autograd")


def sine_with(slope):
    """A sine whose rules, in both directions, use `slope`."""
    sine = extend.primitive(lambda x: np.sin(x))
    extend.defvjp(sine, lambda ans, x: lambda g: g * slope(x))
    extend.defjvp(sine, lambda g, ans, x: g * slope(x))
    return sine


@pytest.mark.parametrize("mode", BACKEND.modes)
def test_each_mode_passes_a_right_program(mode):
    assert ProgramChecker(Target("autograd", mode))(one_call("logaddexp", X, X[0] / 2)).verdict == "pass"


@pytest.mark.parametrize("mode", BACKEND.modes)
def test_each_mode_catches_a_rule_that_is_one_percent_off(mode):
    judge = judge_with(BACKEND, mode, sin=sine_with(lambda x: 1.01 * anp.cos(x)))

    assert judge(one_call("sin", X)).kind == "wrong-gradient"


def test_only_second_order_catches_a_rule_whose_own_rule_is_wrong():
    cosine = extend.primitive(lambda x: np.cos(x))
    extend.defvjp(cosine, lambda ans, x: lambda g: g * np.sin(x))
    sine = sine_with(cosine)

    assert judge_with(BACKEND, sin=sine)(one_call("sin", X)).verdict == "pass"
    assert judge_with(BACKEND, "second_order", sin=sine)(one_call("sin", X)).kind == "wrong-gradient"


@pytest.mark.parametrize("dtype", BACKEND.dtypes)
def test_each_dtype_is_computed_as_asked(dtype):
    judge, case = ProgramChecker(Target("autograd")), one_call("tanh", X.astype(dtype))

    assert judge(case).verdict == "pass"
    assert observed(judge, case, "eager").outputs[0].dtype == dtype


@pytest.mark.parametrize(
    "case",
    [
        one_call("sort", X),
        one_call("pad", X, pad_width=1, mode="edge"),
        one_call("trace", X, axis1=1, axis2=0),
        one_call("broadcast_to", X, shape=(2, 2, 3)),
        one_call("clip", X, X - 1, X + 1),
    ],
    ids=["not implemented", "asserted", "unknown keyword", "leading axes", "no rule for an argument"],
)
def test_a_refusal_is_unsupported(case):
    assert ProgramChecker(Target("autograd"))(case).verdict == "unsupported"


def test_a_gradient_that_plain_grad_returns_in_the_wrong_shape_is_filed_as_that():
    judge = judge_with(BACKEND, sin=sine_with(lambda x: np.ones((4, *x.shape))))

    assert judge(one_call("sin", X)).kind == "wrong-shape"


def test_an_accidental_exception_in_a_rule_is_a_finding():
    judge = judge_with(BACKEND, sin=sine_with(lambda x: np.ones(7)))

    assert judge(one_call("sin", X)).kind == "backward-error"


@pytest.mark.parametrize("op", ["cholesky", "eigh", "eig", "svdvals", "pinv", "slogdet", "conv1d"])
def test_ops_whose_conventions_differ_between_libraries_raise_no_false_alarm(op):
    outcomes = [ProgramChecker(Target("autograd"))(case) for case in single_op_programs(BACKEND, op, "float64", 6)]

    assert {outcome.verdict for outcome in outcomes} - {"unsupported"} == {"pass"}


def test_shrinking_a_wrong_shape_also_finds_where_the_values_are_wrong():
    case, judge = one_call("transpose", floats(2, 3, 4), axes=(-1, 0, 1)), ProgramChecker(Target("autograd"))
    outcome = judge(case)
    loud = worker.record(judge, case, outcome, *signatures(case, "autograd", "float64", outcome))

    with Sandbox(300) as sandbox:
        result = Reduce(loud, (), 60).perform(sandbox)

    assert result.shrunk.signature.kind == "wrong-shape"
    assert [finding.signature.kind for finding in result.found.findings] == ["wrong-gradient"]


def test_a_slip_that_raises_for_some_shapes_and_is_silent_for_others_is_one_entry(fuzzgrad_cli, tmp_path):
    options = ("--ops", "transpose", "--examples", 12, "--seed", 1, "--workers", 1, "--json", "summary.json")

    assert fuzzgrad_cli("run", "--backend", "autograd", *options).returncode == 1

    findings = json.loads((tmp_path / "summary.json").read_text())["findings"]
    assert [finding["kind"] for finding in findings] == ["wrong-gradient"]
    assert all("negative axes" in finding["traits"] for finding in findings)
