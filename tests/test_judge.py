"""The built-in back end passes in every dtype, and each kind of fault gets its own verdict."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cells import floats, one_call, single_op_programs
from cells import program as written
from hypothesis import given, settings

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.corpus.finding import program_traits
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.shrink import Shrinker
from fuzzgrad.judge import compare
from fuzzgrad.judge.point import Point
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.program.graph import Leaf, Node, Program
from fuzzgrad.selftest.rules import FAULTS, corrupted
from fuzzgrad.strategies import programs
from fuzzgrad.strategies.builder import Space, build

NUMPY = load_backend("numpy")


def unary(op, dtype="float64"):
    x = Leaf(np.array([0.5, -1.25, 2.0]).astype(FLOATS[dtype]), variable=True)
    return Program((x, Node(op, (0,))), (1,), (replace(x, variable=False),))


@pytest.mark.parametrize("dtype", FLOATS)
def test_fuzz_the_built_in_tape_never_fails_and_noise_never_passes(dtype):
    @settings(max_examples=60)
    @given(programs(ops=list(NUMPY.spellings), dtype=dtype))
    def check(program):
        outcome = ProgramChecker(Target("numpy"))(program, inject=True)
        assert outcome.verdict in ("pass", "inconclusive"), outcome
        rejections.append(outcome.rejected)

    rejections = []
    check()

    assert False not in rejections and rejections.count(True) > 30


@pytest.mark.parametrize("op", [op for op in NUMPY.spellings if not catalogue()[op].flat])
def test_a_rule_passes_and_fails_when_it_is_a_thousandth_off(op):
    spoilt = corrupted(op, FAULTS["scale"])
    cases = single_op_programs(NUMPY, op, "float64", 6)

    assert {ProgramChecker(Target("numpy"))(program).verdict for program in cases} <= {"pass"}
    assert any(ProgramChecker(Target("numpy"), spoilt)(p, locate=False).kind == "wrong-gradient" for p in cases)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_flipped_sign_fails_in_every_dtype(dtype):
    outcome = ProgramChecker(Target("numpy"), corrupted("sin", FAULTS["sign"]))(unary("sin", dtype))

    assert outcome.kind == "wrong-gradient"
    assert outcome.mismatches[0].analytic == pytest.approx(-outcome.mismatches[0].numeric, rel=0.02)


def test_a_product_that_cancels_only_in_exact_arithmetic_gets_an_error_bar():
    x = Leaf(np.array([80.0, 2.0, 101.8], np.float32), variable=True)
    program = Program((x, Node("cross", (0, 0))), (1,), (Leaf(np.ones(3, np.float32)),))

    forward, _ = Point(program).rounding(np.random.default_rng(0), 8)

    # A fused multiply-add leaves the rounding error of 80 * 101.8.
    assert forward[1] > 2.4e-4


@settings(max_examples=150)
@given(programs())
def test_many_points_at_once_give_what_each_gives_alone(program):
    point, rng = Point(program), np.random.default_rng(0)
    stacks = {k: x + 1e-5 * rng.random((3, *x.shape)) for k, x in enumerate(point.inputs) if k != 1}

    alone = [point([stacks[k][n, ...] if k != 1 else x for k, x in enumerate(point.inputs)]) for n in range(3)]

    np.testing.assert_allclose(point.at_each(stacks), alone, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("op", ["prod", "sum"])
def test_a_partial_product_that_overflows_before_a_zero_is_no_finding(op):
    case = one_call(op, np.array([*[800.0] * 14, 0, 0], np.float32))

    assert ProgramChecker(Target("numpy"))(case).verdict == ("inconclusive" if op == "prod" else "pass")
    assert Point(case).may_overflow() == (op == "prod")


def test_noise_does_not_pass_for_the_rounding_of_a_staircase():
    x = np.array([[1.27, -1.325], [0.46, -0.538]], np.float32)
    divisors = np.array([1.188, -1.771, 1.764, 0.263, 0.675, -0.63, -0.32, -1.122], np.float32).reshape(4, 1, 2)
    leaves = x, Leaf(divisors), Leaf(floats(4, 2, 2, dtype="float32")), np.array(300, np.float32)
    # The large second output makes the coarsest steps look best.
    calls = Node("floor_divide", (0, 1)), Node("logaddexp", (4, 2)), Node("std", (5,)), Node("negative", (3,))
    case = written(*leaves, *calls, outputs=(6, 7))

    rejections = [ProgramChecker(Target("numpy"))(case, seed, inject=True).rejected for seed in range(40)]

    assert False not in rejections and True in rejections


@pytest.mark.parametrize(("dtype", "value"), [("float32", 5867), ("float32", 9001), ("float16", 101), ("bfloat16", 50)])
def test_a_rule_that_takes_its_rounded_result_from_an_operand_is_no_finding(dtype, value):
    case = written(np.array(value).astype(FLOATS[dtype]), Node("logaddexp", (0, 0)))

    assert not any(ProgramChecker(Target("numpy"))(case, seed).failed for seed in range(10))


def test_an_oscillation_behind_a_very_steep_op_is_no_finding():
    x = np.array([0.0, *np.linspace(50, 61, 6), 1.7, 2.3, 3.1])
    case = written(x, Node("prod", (0,)), Node("tan", (1,)), outputs=(2, 1))

    assert not any(ProgramChecker(Target("numpy"))(case, seed).failed for seed in range(10))


def refuse(shares, operands):
    raise NotImplementedError("not for vectors")


@pytest.mark.parametrize(
    ("fault", "verdict", "kind"),
    [
        (lambda shares, operands: [shares[0] * np.nan], "fail", "non-finite"),
        (lambda shares, operands: shares[7], "fail", "backward-error"),
        (refuse, "unsupported", ""),
    ],
)
def test_a_broken_backward_is_told_from_a_refusal(fault, verdict, kind):
    outcome = ProgramChecker(Target("numpy"), corrupted("sin", fault))(unary("sin"))

    assert (outcome.verdict, outcome.kind) == (verdict, kind)


@pytest.mark.parametrize(
    ("fault", "op", "mode", "verdict", "kind", "words"),
    [
        ("forward", "square", "eager", "fail", "forward-mismatch", "the reference gives"),
        ("approximate", "square", "eager", "pass", "", "would have been caught"),
        ("narrow", "square", "eager", "unsupported", "", "float32 where float64"),
        ("mutate", "exp", "eager", "fail", "mutation", "a cotangent"),
        ("random", "exp", "eager", "fail", "nondeterministic", "two calls"),
        ("miscompile", "exp", "compiled", "fail", "mode-mismatch", "agree with eager"),
        ("wrong", "tanh", "compiled", "fail", "wrong-gradient", "is wrong"),
    ],
)
def test_each_kind_of_fault_is_named(fault, op, mode, verdict, kind, words, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "hazard")
    import hazard

    monkeypatch.setattr(hazard, "FAULTS", [fault])

    outcome = ProgramChecker(Target("hazard", mode), hazard.BACKEND)(unary(op))

    assert (outcome.verdict, outcome.kind) == (verdict, kind)
    assert words in outcome.reason
    assert outcome.approximate == (fault == "approximate")
    assert outcome.mode == ("compiled" if fault == "miscompile" else "eager")


def test_noise_that_a_blind_checker_passes_is_reported(monkeypatch):
    honest, reports = compare.examine, []

    def blind(*args, **options):
        reports.append(honest(*args, **options))
        return reports[0]

    monkeypatch.setattr(compare, "examine", blind)

    assert ProgramChecker(Target("numpy"))(unary("sin"), inject=True).rejected is False


@pytest.mark.parametrize("seed", range(3))
def test_a_long_program_shrinks_to_one_op_with_only_the_traits_that_its_bug_needs(seed):
    backend = corrupted("cumsum", lambda shares, xs: [shares[0] * (2 if xs[0].value.ndim > 2 else 1)])

    def fails(program):
        return ProgramChecker(Target("numpy"), backend)(program, locate=False).failed

    ops = ["sin", "multiply", "cumsum", "tanh", "add"]
    drawn = (build([(op, 100 * seed + 10 * k + j) for j, op in enumerate(ops)], Space()) for k in range(100))

    smallest = Shrinker(next(filter(fails, drawn)), backend, fails).run(60)

    assert [node.op for node in smallest.nodes.values()] == ["cumsum"]
    assert list(program_traits(smallest, "float64").values()) == [{"rank 2+", "rank 3+"}]
    assert smallest.variables[0].value.size <= 12
