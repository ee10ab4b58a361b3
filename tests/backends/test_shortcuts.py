"""The quick ways to a pass, on the real frameworks. A shortcut may fail nothing, and the plain path keeps its share."""

from dataclasses import replace

import numpy as np
import pytest
from cells import X, floats, installed, one_call, program, single_op_programs

from fuzzgrad.backends.base import Target
from fuzzgrad.campaign.explore import explore
from fuzzgrad.campaign.job import Job
from fuzzgrad.campaign.lane import PLAIN_EVERY
from fuzzgrad.corpus import store
from fuzzgrad.generated.checker import ProgramChecker, has_shortcut
from fuzzgrad.generated.triage import is_known
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.program.files import shipped
from fuzzgrad.program.graph import Leaf, Node
from fuzzgrad.strategies.profiles import Profile

pytestmark = pytest.mark.framework
SHORT = Profile(max_ops=2, max_size=4)


def quick(backend, mode="eager"):
    return ProgramChecker(Target(backend.name, mode), backend, shortcut=True)


def search(backend, ops, count, judged=1, mode="eager"):
    return explore(Job(Target(backend.name, mode), "float64", ops, SHORT, 0, count, 600, judged=judged), backend)


def with_sine(name, factor):
    """The back end with only `sin`, whose slope is off by `factor`."""
    tables = {
        "jax": lambda lax: {"sin": lambda x: lax.sin(x) * factor - lax.stop_gradient(lax.sin(x)) * (factor - 1)},
        "tinygrad": lambda: {"sin": lambda x: x.sin() * factor - x.sin().detach() * (factor - 1)},
    }
    return replace(installed(name), table=tables[name])


@pytest.mark.parametrize("name", ["tinygrad", "tvm"])
def test_numpy_evaluates_every_op_of_the_table(name):
    backend = installed(name)
    known = [finding.signature for finding in store.load(shipped("corpus") / name).entries.values()]
    # TVM's take can write outside its buffers.
    cases = [
        p
        for op in backend.spellings
        if (name, op) != ("tvm", "take")
        for p in single_op_programs(backend, op, "float64", 2)
    ]

    outcomes = [(case, quick(backend)(case)) for case in cases]

    odd = [(case, o.reason) for case, o in outcomes if not (o.passed or is_known(backend, case, o, known))]
    assert not odd and len(cases) > 1.8 * len(backend.spellings)


@pytest.mark.parametrize(
    ("name", "mode", "dtype"),
    [
        *(("jax", mode, "float64") for mode in ("eager", "jvp", "second_order", "vmap")),
        *((name, "eager", dtype) for name in ("jax", "tinygrad") for dtype in ("float32", "bfloat16")),
        ("tinygrad", "second_order", "float64"),
        ("tvm", "eager", "float16"),
        ("tvm", "fused", "float32"),
    ],
)
def test_one_checker_passes_a_right_program_at_several_points(name, mode, dtype):
    checker, x = quick(installed(name), mode), X.astype(FLOATS[dtype])
    case = program(x, x[0].copy(), Node("multiply", (0, 1)), Node("sin", (2,)), outputs=(2, 3))

    for shifted in (case, case.with_steps({0: Leaf(-x, True)})):
        assert checker(shifted).verdict == "pass"


@pytest.mark.parametrize("name", ["jax", "tinygrad"])
def test_a_wrong_rule_that_a_shortcut_sees_is_confirmed_on_the_plain_path(name):
    found = search(with_sine(name, 1.001), ("sin",), 5)

    assert {finding.signature.place for finding in found.findings} == {(name, "sin", "wrong-gradient", "eager")}
    assert (found.tally.programs, found.tally.verdicts["fail"], found.tally.shortcut) == (1, 1, 0)


def test_a_wrong_relax_rule_that_the_shortcut_sees_is_confirmed_on_the_plain_path():
    from relax_rules import rule_of, scaled

    with rule_of("relax.sin", scaled(1.001, "float64")):
        assert quick(installed("tvm"))(one_call("sin", X)).kind == "wrong-gradient"
        found = search(installed("tvm"), ("sin",), 5)

    assert ([finding.signature.op for finding in found.findings], found.tally.shortcut) == (["sin"], 0)


@pytest.mark.parametrize(
    "fault", [np.cos, lambda x: 1 / 0, lambda x: np.sin(x) * (1 + 1e-7)], ids=["wrong", "raises", "rough"]
)
def test_a_fault_of_the_shortcut_itself_is_no_finding(fault, monkeypatch):
    backend = installed("tinygrad")
    monkeypatch.setitem(backend.shortcut._ELEMENTWISE, "SIN", fault)

    found = search(backend, ("sin",), 3)

    assert (found.findings, found.errors, found.tally.verdicts["pass"]) == ([], [], 3)


def test_a_bug_that_the_shortcut_skips_is_found_by_the_programs_on_the_plain_path(monkeypatch):
    backend = installed("tinygrad")
    monkeypatch.setattr(backend.module, "to_numpy", lambda t: t.numpy() * 1.01)

    found = search(backend, ("square",), 100)

    assert {finding.signature.op for finding in found.findings} == {"square"}
    assert (found.tally.programs, found.tally.counts()["plain"]) == (PLAIN_EVERY, 1)


def test_another_device_and_fixed_tolerances_get_no_shortcut():
    targets = Target("jax"), Target("jax", device="cuda"), Target("jax", "jit", agreement={"float32": (1e-5, 1e-3)})

    assert [has_shortcut(installed("jax"), target) for target in targets] == [True, False, False]


def forward_product(tangent):
    """torch with a `multiply` whose forward-mode rule is `tangent(x, y, dx, dy)`, and a list of its calls."""
    backend, calls = installed("torch"), []

    class Product(backend.module.torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.operands = x.detach(), y.detach()
            return x * y

        @staticmethod
        def backward(ctx, g):
            return g * ctx.operands[1], g * ctx.operands[0]

        @staticmethod
        def jvp(ctx, dx, dy):
            calls.append(1)
            return tangent(*ctx.operands, dx, dy)

    return replace(backend, table=lambda: {"multiply": Product.apply}), calls


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_forward_mode_passes_in_a_few_tangents_and_reports_three_times_its_resolution(dtype):
    case = one_call("multiply", floats(30, dtype=dtype), floats(30, dtype=dtype, low=40))
    right, calls = forward_product(lambda x, y, dx, dy: dx * y + x * dy)
    checker = quick(right, "jvp")

    outcome = checker(case)

    assert outcome.passed and not outcome.kind and len(calls) <= 6
    assert outcome.resolution <= 1.5 * ProgramChecker(Target("torch", "jvp"), right)(case).resolution
    assert checker.self_test(outcome).kind and not checker.self_test(outcome, 1e-5).kind
    for seed in range(10):
        spike = right.module.torch.zeros(30, dtype=getattr(right.module.torch, dtype))
        spike[seed] = 3 * outcome.inputs[1].resolution * outcome.inputs[1].scale / case.cotangents[0].value[seed].item()
        wrong, _ = forward_product(lambda x, y, dx, dy, spike=spike: dx * y + (x + spike) * dy)
        assert quick(wrong, "jvp")(case, seed).kind


def test_forward_mode_meets_a_rule_that_is_wrong_only_for_an_operand_without_a_tangent():
    wrong, _ = forward_product(lambda x, y, dx, dy: (dx * y + x * dy) * (1 if dx.any() and dy.any() else 2))

    assert quick(wrong, "jvp")(one_call("multiply", floats(3), floats(3))).kind == "wrong-gradient"
