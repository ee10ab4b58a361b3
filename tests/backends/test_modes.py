"""Each composed mode on real frameworks: a right rule passes, a wrong one fails there, and its script shows it."""

import gc
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from cells import X, floats, installed, judge_with, one_call, program, single_op_programs, verdict
from planting import hunt

from fuzzgrad.backends.base import Target
from fuzzgrad.campaign import worker
from fuzzgrad.corpus.finding import Signature
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.program.graph import Node
from fuzzgrad.report.script import script

pytestmark = pytest.mark.framework

NESTED = ["second_order", "jvp_of_vjp", "vjp_of_jvp", "jvp_of_jvp"]
CELLS = [(name, mode) for name in ("torch", "jax", "autograd") for mode in ("eager", "jvp", "checkpoint", *NESTED)]
CELLS += [("torch", "aot_eager_jvp"), ("jax", "jit_jvp"), ("jax", "vjp_of_vjp")]


def mixed(dtype):
    """Neither holomorphic nor linear, with a real and a complex variable where `dtype` is complex."""
    z = np.array([0.5 - 1j, -1.25 + 0.5j] if "complex" in dtype else [0.5, -1.25], dtype)
    steps = [Node("conjugate", (0,)), Node("sin", (0,)), Node("multiply", (2, 3)), Node("multiply", (4, 1))]
    return program(z, floats(2, dtype=z.real.dtype), *steps)


def run_script(name, mode, case, tmp_path):
    """The script of a program as if it had failed."""
    outcome = Outcome("fail", "made up", "wrong-gradient", mode)
    finding = worker.record(
        ProgramChecker(Target(name, mode)), case, outcome, Signature(name, "sin", outcome.kind, mode)
    )
    (path := tmp_path / "bug.py").write_text(script(finding))
    assert "import fuzzgrad" not in path.read_text() and "from fuzzgrad" not in path.read_text()
    return subprocess.run([sys.executable, path], capture_output=True, text=True)


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "complex64"])
@pytest.mark.parametrize(("name", "mode"), CELLS)
def test_right_rules_pass_in_each_mode_and_convention(name, mode, dtype):
    installed(name)

    assert verdict(mixed(dtype), backend=name, mode=mode) == "pass"


@pytest.mark.parametrize(
    ("name", "mode"), [cell for cell in CELLS if cell[0] == "autograd" or "jvp_" in cell[1] or "_jvp" in cell[1]]
)
def test_the_script_of_a_complex_program_expects_the_modes_own_convention(name, mode, tmp_path):
    installed(name)
    result = run_script(name, mode, mixed("complex128"), tmp_path)

    assert result.returncode == 0, result.stdout + result.stderr


def test_the_other_convention_fails():
    backend = replace(installed("torch"), conjugates=True)

    assert ProgramChecker(Target("torch"), backend)(mixed("complex128")).kind == "wrong-gradient"


@pytest.mark.parametrize("name", ["torch", "jax", "autograd", "mygrad"])
def test_the_script_of_statements_runs_alone(name, tmp_path):
    backend = installed(name)
    ops = [op for op in ("scan", "if_else", "while_loop", "write_view", "write_overlap") if op in backend.spellings]
    steps, outputs, cotangents = [], [], []
    for op in ops:
        cases = single_op_programs(backend, op, "float64", 8, max_size=8)
        case = next(case for case in cases if verdict(case, backend=name) == "pass")
        moved = [
            replace(s, args=tuple(a + len(steps) for a in s.args)) if isinstance(s, Node) else s for s in case.steps
        ]
        outputs, cotangents = [*outputs, *(i + len(steps) for i in case.outputs)], [*cotangents, *case.cotangents]
        steps += moved
    result = run_script(name, "eager", type(case)(tuple(steps), tuple(outputs), tuple(cotangents)), tmp_path)

    assert result.returncode == 0, result.stdout + result.stderr


def torch_square(stop_in):
    """x * x, where one of its two rules cannot be differentiated."""
    torch = pytest.importorskip("torch")

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x * x

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return g * (x + (x.detach() if stop_in == "backward" else x))

        @staticmethod
        def jvp(ctx, t):
            (x,) = ctx.saved_tensors
            return t * (x + (x.detach() if stop_in == "jvp" else x))

    return Square.apply


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("stop_in", "mode", "filed_under"),
    [
        ("jvp", "vjp_of_jvp", "vjp_of_jvp"),
        ("jvp", "second_order", None),
        ("jvp", "jvp_of_vjp", None),
        ("backward", "second_order", "second_order"),
        ("backward", "jvp_of_vjp", "second_order"),
        ("backward", "vjp_of_jvp", None),
    ],
)
def test_a_nesting_fails_only_for_its_own_inner_rule(stop_in, mode, filed_under, dtype):
    outcome = judge_with(installed("torch"), mode, square=torch_square(stop_in))(one_call("square", X.astype(dtype)))

    assert outcome.verdict == ("fail" if filed_under else "pass")
    assert (outcome.kind, outcome.mode) == (("wrong-gradient", filed_under) if filed_under else ("", mode))


@pytest.mark.parametrize("size", [2, 2000])
def test_forward_mode_takes_any_size_in_a_few_passes(size):
    calls = []
    checker = judge_with(installed("torch"), "jvp", multiply=lambda x, y: calls.append(1) or x * y)

    assert checker(one_call("multiply", floats(size), floats(size) + 1)).passed
    assert len(calls) <= 4


@pytest.mark.parametrize("size", [2, 80])
def test_a_tangent_that_is_wrong_only_when_both_operands_have_one_fails(size, monkeypatch):
    core = pytest.importorskip("autograd.core")
    primitive, case = installed("autograd").module.anp.multiply, one_call("multiply", floats(size), floats(size) + 1)
    right = core.primitive_jvps[primitive]
    assert verdict(case, backend="autograd", mode="jvp") == "pass"

    monkeypatch.setitem(core.primitive_jvps, primitive, lambda nums, *rest: right(nums, *rest) * len(nums))

    assert verdict(case, backend="autograd", mode="jvp") == "wrong-gradient"


@pytest.mark.parametrize("mode", ["vjp_of_jvp", "jvp_of_jvp"])
def test_a_tangent_rule_that_hides_its_operand_is_found_with_no_hints(mode, monkeypatch):
    core, backend = pytest.importorskip("autograd.core"), installed("autograd")
    anp, getval = backend.module.anp, pytest.importorskip("autograd.tracer").getval
    monkeypatch.setitem(core.primitive_jvps, anp.cosh, lambda _, ts, y, xs, kw: ts[0] * np.sinh(getval(xs[0])))

    signature, small = hunt(backend, mode, ops=["cosh", "sin", "exp", "add", "multiply", "tanh", "sum", "divide"])

    assert (signature.op, signature.mode, small.op_count) == ("cosh", mode, 1)


def test_a_bug_that_only_the_second_forward_pass_of_a_checkpoint_has_is_filed_there():
    backend = installed("torch")
    torch = backend.module.torch

    def sine(x):
        """It saves another operand when it is recomputed inside a backward pass."""
        return torch.sin(x + (np.pi if torch._C._current_graph_task_id() >= 0 else 0.0))

    right, wrong = (judge_with(backend, "checkpoint", sin=f)(one_call("sin", X)) for f in (torch.sin, sine))

    assert right.passed and (wrong.kind, wrong.mode) == ("wrong-gradient", "checkpoint")


@pytest.mark.parametrize("failing", [one_call("quantile", X, q=0.25), program(X, Node("polygamma", (0,), {"n": 1}, 1))])
def test_a_compiler_that_fails_leaves_torch_as_it_was(failing):
    torch = installed("torch").module.torch
    assert verdict(failing, backend="torch", mode="aot_eager_jvp") == "backward-error"

    torch.compiler.reset()
    gc.collect()

    assert [verdict(one_call("sin", X), backend="torch", mode=mode) for mode in ("eager", "jvp")] == ["pass"] * 2
