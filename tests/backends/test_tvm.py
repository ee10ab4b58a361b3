"""The Relax back end. No test here runs take's backward in this process: it can write outside its buffers."""

from dataclasses import replace

import numpy as np
import pytest
from cells import floats, observed, one_call, program, single_op_programs
from relax_rules import relax, rule_of, scaled, tvm

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.fitting import expresses_all
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.program.graph import Leaf, Node

pytestmark = pytest.mark.framework
BACKEND = load_backend("tvm")


def layer(dtype="float64"):
    x, weight = floats(2, 3, dtype=dtype), floats(3, 4, dtype=dtype)
    return program(x, weight, Leaf(0.25), Node("matmul", (0, 1)), Node("multiply", (2, 3)), Node("sin", (4,)))


def arrays(leaves):
    return [leaf.value for leaf in leaves.values()]


def test_the_table_calls_exactly_the_ops_that_have_a_gradient():
    names = [name for name in tvm.ir.Op.list_op_names() if name.startswith("relax.")]
    called = set()

    for op in BACKEND.spellings:
        for p in single_op_programs(BACKEND, op, "float32", 8):
            module = BACKEND.module.forward_module(BACKEND.function(p), arrays(p.variables), arrays(p.constants))
            values = [binding.value for binding in module["main"].body.blocks[0].bindings]
            called.update(value.op.name for value in values if isinstance(value, tvm.ir.Call))

    assert called == {name for name in names if tvm.ir.Op.get(name).get_attr("FPrimalGradient") is not None}


@pytest.mark.parametrize(
    ("mode", "dtype"), [*(("eager", d) for d in BACKEND.dtypes), ("compiled", "float32"), ("fused", "float32")]
)
def test_a_right_program_passes(mode, dtype):
    outcome = ProgramChecker(Target("tvm", mode))(layer(dtype))

    assert outcome.verdict == "pass", outcome.reason


@pytest.mark.parametrize("mode", BACKEND.modes)
def test_each_mode_returns_what_a_wrong_rule_computes(mode):
    p = one_call("sin", floats(3))

    with rule_of("relax.sin", scaled(1.01, "float64")):
        judge = ProgramChecker(Target("tvm", mode))
        outcome = judge(p)

    assert outcome.kind == "wrong-gradient"
    right = p.cotangents[0].value * np.cos(floats(3))
    np.testing.assert_allclose(observed(judge, p, mode).gradients[0], 1.01 * right)


@pytest.mark.parametrize(
    ("mode", "native", "fused"), [("eager", False, False), ("compiled", True, False), ("fused", False, True)]
)
def test_each_mode_builds_its_own_kind_of_executable_once(mode, native, fused, monkeypatch):
    built, build = [], relax.build
    monkeypatch.setattr(relax, "build", lambda *args, **options: built.append(build(*args, **options)) or built[-1])
    judge = ProgramChecker(Target("tvm", mode))

    first, second = (observed(judge, layer().with_steps({0: Leaf(floats(2, 3) * k, True)}), mode) for k in (1, 2))

    (executable,) = built
    assert ("vm_tir_func" in executable.as_text(), "fused_" in executable.as_text()) == (native, fused)
    assert not np.allclose(first.gradients[0], second.gradients[0])


def test_outputs_of_different_dtypes_and_an_unused_variable():
    steps = floats(3), floats(3), Node("reshape_like", (0, 1)), Node("cast", (2,), {"dtype": "float16"})

    outcome = ProgramChecker(Target("tvm"))(program(*steps, outputs=(3, 2)))

    assert outcome.verdict == "pass", outcome.reason


def test_an_op_without_a_gradient_is_unsupported():
    backend = replace(BACKEND, table=lambda relax, emit: {"arctan": lambda x: emit(relax.op.atan(x))})

    outcome = ProgramChecker(Target("tvm"), backend)(one_call("arctan", floats(3)))

    assert outcome.verdict == "unsupported"
    assert "FPrimalGradient" in outcome.reason


def test_a_rule_that_raises_by_accident_is_a_finding():
    with rule_of("relax.sin", lambda rule: lambda *args: []):
        outcome = ProgramChecker(Target("tvm"))(one_call("sin", floats(3)))

    assert outcome.kind == "backward-error"


def test_a_device_that_is_not_there_is_not_replaced_by_the_cpu():
    outcome = ProgramChecker(Target("tvm", device="cuda:99"))(layer())

    assert outcome.verdict == "unsupported"
    assert "cuda:99" in outcome.reason


def test_the_table_declines_what_tvm_refuses_and_not_what_it_gets_wrong():
    def expressed(*steps):
        p = program(floats(1, 1, 5, 5), *steps)
        return expresses_all(BACKEND, p)

    assert not expressed(Node("max_pool2d", (0,), {"kernel_size": 2, "dilation": 2}))
    assert expressed(floats(1, 1, 2, 2), Node("conv2d", (0, 1), {"dilation": 2}))
    assert expressed(Leaf(np.array([[0, 6]])), Node("take", (0, 1), {"axis": -1, "mode": "wrap"}))
