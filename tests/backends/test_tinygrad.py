"""The tinygrad back end, on the real framework."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from cells import X, judge_with, one_call, program, single_op_programs

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.program.graph import Node

pytest.importorskip("tinygrad")
pytestmark = pytest.mark.framework

BACKEND = find_backend("tinygrad")


@pytest.mark.parametrize("mode", BACKEND.modes)
def test_each_mode_passes_a_right_program(mode):
    case = program(X, X[0] / 2, Node("multiply", (0, 1)), Node("exp", (2,)), outputs=(2, 3))

    assert ProgramChecker(Target("tinygrad", mode))(case).verdict == "pass"


@pytest.mark.parametrize("dtype", BACKEND.dtypes[1:])
def test_each_dtype_passes_a_right_program(dtype):
    assert ProgramChecker(Target("tinygrad"))(one_call("square", X.astype(FLOATS[dtype]))).verdict == "pass"


def test_a_rule_that_is_one_percent_off_fails():
    judge = judge_with(BACKEND, "eager", square=lambda x: 1.01 * x * x - 0.01 * (x * x).detach())

    assert judge(one_call("square", X)).kind == "wrong-gradient"


def test_only_second_order_catches_a_rule_whose_own_rule_is_wrong():
    def square(x):
        return 2 * x * x.detach() - (x * x).detach()

    case = one_call("square", X)

    assert judge_with(BACKEND, "eager", square=square)(case).verdict == "pass"
    assert judge_with(BACKEND, "second_order", square=square)(case).kind == "wrong-gradient"


@pytest.mark.parametrize("op", ["transpose", "ones_like", "square"])
def test_replays_follow_new_values_and_leave_earlier_results_alone(op):
    built = []
    (spelling,) = BACKEND.ops[op]
    case = program(X, Node(op, (0,)))
    backend = replace(BACKEND, table=lambda: {op: lambda x: built.append(op) or spelling(x)})
    run = backend.prepare(backend.function(case), "eager")

    results = [run([X + k], [], [case.cotangents[0].array()]) for k in range(5)]

    assert len(built) == 2
    for k, (outputs, _) in enumerate(results):
        np.testing.assert_array_equal(outputs[0], getattr(np, op)(X + k))


def test_equal_scalars_stay_separate_variables():
    assert (
        ProgramChecker(Target("tinygrad"))(program(np.array(1.5), np.array(1.5), Node("subtract", (0, 1)))).verdict
        == "pass"
    )


@pytest.mark.parametrize("op", ["setitem", "group_norm"])
def test_writes_and_layer_classes_pass(op):
    (case,) = single_op_programs(BACKEND, op, "float64", 1)

    assert ProgramChecker(Target("tinygrad"))(case).verdict == "pass"


def test_a_mask_in_an_index_is_unsupported():
    outcome = ProgramChecker(Target("tinygrad"))(program(X, Node("getitem", (0,), {"key": (np.array([True, False]),)})))

    assert (outcome.verdict, outcome.reason) == ("unsupported", "no masks in an index")


def test_without_clang_it_runs_on_the_python_device_in_one_process():
    code = """
import multiprocessing, numpy
from fuzzgrad.backends.tinygrad import BACKEND
print(*BACKEND.prepare(lambda x: [print(x.device) or x * 3, x + 1], "forward")([numpy.array(2.0)], []))
print(len(multiprocessing.active_children()))"""
    env = {key: value for key, value in os.environ.items() if key not in ("DEV", "PARALLEL")} | {"CC": "no-clang"}

    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True)

    assert done.stdout.split() == ["PYTHON", "6.0", "3.0", "0"]
