"""`relax_check_gradients` passes right rules and fails wrong ones, as the helper in TVM's tests does."""

import subprocess
import sys
from functools import partial

import cells
import numpy as np
import pytest
from relax_rules import relax, rule_of, scaled, tvm

from fuzzgrad.compat import relax_check_gradients
from fuzzgrad.errors import UsageError

op = relax.op
floats = partial(cells.floats, dtype="float32", low=1)
pytestmark = [pytest.mark.framework, pytest.mark.filterwarnings("error:the gradient of")]


def check(op_func, inputs, **options):
    relax_check_gradients(op_func, inputs, "llvm", tvm.cpu(), **options)


RIGHT = {
    "broadcast": (op.divide, [floats(3, 3), floats()], {}),
    "attributes": (op.variance, [floats(2, 3, 4)], {"axis": [0, 2], "keepdims": True}),
    "tuple output": (op.split, [floats(3, 8)], {"indices_or_sections": [3, 7], "axis": 1}),
    "tuple input": (op.concat, [floats(3, 2), floats(3, 4), floats(3, 1)], {"tuple_input": True, "axis": 1}),
    "ignored first": (op.where, [np.eye(3, dtype=bool), floats(3, 3), -floats(3, 3)], {"ignore_grads": [0]}),
    "ignored keyword": (op.reshape, [floats(3, 4)], {"ignore_grads": [1], "shape": (2, -1)}),
    "all ignored": (op.less, [floats(3), floats(1)], {"ignore_grads": [0, 1]}),
    "no inputs": (op.zeros, [], {"ignore_grads": [0], "shape": (3, 3), "dtype": "float32"}),
    "narrower output": (op.astype, [floats(3, 3, dtype="float64")], {"dtype": "float32"}),
    "fewer partials than arguments": (op.triu, [floats(3, 3)], {"k": 1}),
    "scalar output": (op.nn.nll_loss, [floats(2, 3), np.array([0, 2]), floats(3)], {"ignore_grads": [1, 2]}),
}


@pytest.mark.parametrize(("op_func", "inputs", "options"), RIGHT.values(), ids=RIGHT)
def test_a_right_rule_passes(op_func, inputs, options):
    check(op_func, inputs, **options)


def test_a_wrong_rule_fails_and_names_the_input():
    def wrong_last(rule):
        return lambda *args: [*rule(*args)[:2], -rule(*args)[2]]

    with rule_of("relax.where", wrong_last), pytest.raises(AssertionError, match=r"inputs_numpy\[2\]"):
        check(op.where, [np.eye(3, dtype=bool), floats(3, 3), floats(3, 3)], ignore_grads=[0])


def test_each_piece_of_a_tuple_output_has_its_own_weights():
    def swapped(rule):
        return lambda output, call, grad, builder: [op.concat([grad[1], grad[0]])]

    with rule_of("relax.split", swapped), pytest.raises(AssertionError, match="from the numeric one"):
        check(op.split, [floats(6)], indices_or_sections=2)


def test_each_member_of_a_tuple_input_is_checked():
    def first_twice(rule):
        return lambda *args: [relax.Tuple([rule(*args)[0][0]] * 2)]

    with rule_of("relax.concat", first_twice), pytest.raises(AssertionError, match=r"inputs_numpy\[1\]"):
        check(op.concat, [floats(3), floats(3)], tuple_input=True)


def test_an_error_within_the_tolerance_passes_with_a_warning():
    with (
        rule_of("relax.sin", scaled(1.02, "float32")),
        pytest.warns(UserWarning, match="relax.sin is within TVM's tolerance"),
    ):
        check(op.sin, [floats(3, 3)])


def test_a_rule_that_leaves_out_an_input_fails():
    with (
        rule_of("relax.add", lambda rule: lambda *args: rule(*args)[:1]),
        pytest.raises(AssertionError, match="no gradient for input 1"),
    ):
        check(op.add, [floats(3), floats(3)])


def test_ignore_grads_must_list_exactly_the_arguments_that_get_no_grad():
    with pytest.raises(AssertionError, match=r"argument 1 .* should be no_grad"):
        check(op.add, [floats(3), floats(3)], ignore_grads=[1])
    with pytest.raises(AssertionError, match=r"argument 1 .* is not in ignore_grads"):
        check(op.reshape, [floats(4)], shape=(2, 2))


@pytest.mark.parametrize(
    ("op_func", "inputs", "message"),
    [
        (op.floor, [floats(3)], "no gradient rule"),
        (lambda x: x, [floats(3)], "one Relax op"),
        (op.sin, floats(1), "list"),
    ],
)
def test_a_call_that_cannot_be_checked_is_a_usage_error(op_func, inputs, message):
    with pytest.raises(UsageError, match=message):
        check(op_func, inputs)


def test_importing_the_helper_does_not_import_tvm():
    code = "import sys; from fuzzgrad.compat import relax_check_gradients; sys.exit('tvm' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
