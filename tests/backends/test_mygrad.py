"""The MyGrad back end, on the real framework."""

import numpy as np
import pytest
from cells import X, judge_with, one_call, program, single_op_programs

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.program.graph import Leaf, Node, Program

mg = pytest.importorskip("mygrad")
pytestmark = pytest.mark.framework

BACKEND = find_backend("mygrad")


def judge(case):
    return ProgramChecker(Target("mygrad"))(case)


@pytest.mark.parametrize("dtype", BACKEND.dtypes)
def test_each_dtype_passes_a_right_program(dtype):
    x = X.astype(FLOATS[dtype])

    assert judge(program(x, x[0] / 2, Node("multiply", (0, 1)), Node("softsign", (2,)))).verdict == "pass"


def test_several_outputs_each_get_their_cotangent():
    assert judge(program(X, Node("transpose", (0,)), Node("sin", (1,)), outputs=(1, 2))).verdict == "pass"


def test_a_rule_that_is_one_percent_off_fails():
    class Sine(mg.operation_base.Operation):
        def __call__(self, x):
            self.variables = (x,)
            return np.sin(x.data)

        def backward_var(self, grad, index, **_):
            return 1.01 * grad * np.cos(self.variables[0].data)

    skewed = judge_with(BACKEND, sin=lambda x: mg.execute_op(Sine, x))

    assert skewed(one_call("sin", X)).kind == "wrong-gradient"


def test_the_gradient_flows_through_a_cast():
    case = program(X, Node("cast", (0,), {"dtype": "float32"}), Node("cast", (1,), {"dtype": "float64"}))

    assert judge(case).verdict == "pass"


def test_only_the_last_write_to_a_position_gets_gradient():
    assert judge(program(X[0], X[1], Node("setitem", (0, 1), {"key": (np.array([0, 0, 1]),)}))).verdict == "pass"


def test_repeated_writes_are_generated_with_both_index_types():
    keys = [
        node.attrs["key"] for p in single_op_programs(BACKEND, "setitem", "float64", 40) for node in p.nodes.values()
    ]
    repeated = [k for key in keys for k in key if isinstance(k, np.ndarray) and np.unique(k).size < k.size]

    assert {"int32", "int64"} <= {k.dtype.name for k in repeated}


@pytest.mark.parametrize("op", ["conv2d", "max_pool2d", "batch_norm", "glu", "softmax_focal_loss", "multi_margin_loss"])
def test_the_layers_and_losses_that_the_table_accepts_pass(op):
    assert {judge(case).verdict for case in single_op_programs(BACKEND, op, "float64", 6)} == {"pass"}


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (program(X, Node("norm", (0,), {"ord": 1})), "no matrix norms"),
        (one_call("floor", X), "constant tensors only"),
        # Among this many classes, -100 would be a valid index.
        (program(np.ones((2, 128)), np.array([3, -100]), Node("nll_loss", (0, 1))), "cannot ignore"),
    ],
)
def test_what_mygrad_cannot_do_is_unsupported(case, reason):
    outcome = judge(case)

    assert outcome.verdict == "unsupported"
    assert reason in outcome.reason


def test_a_rule_that_cancels_in_float16_is_imprecise_and_not_wrong():
    outcomes = []
    for value in np.linspace(0.015, 0.06, 30):
        x, w = Leaf(np.array(value, np.float16), variable=True), Leaf(np.array(1.5, np.float16))

        outcomes.append(judge(Program((x, Node("sinc", (0,))), (1,), (w,))))
    assert all(outcome.passed for outcome in outcomes)
    assert sum(outcome.kind == "imprecise" for outcome in outcomes) >= 20
