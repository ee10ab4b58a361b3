"""The built-in back end passes in every dtype, and each kind of fault gets its own verdict."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cells import floats, single_op_programs
from cells import program as written
from hypothesis import given, settings

from fuzzgrad.autodiff.rules import RULES
from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign.explore import explore
from fuzzgrad.campaign.job import Job
from fuzzgrad.corpus.finding import program_traits
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.generated.shrink import shrink, shrinker_for
from fuzzgrad.generated.tangents import AlongTangents
from fuzzgrad.judge import trial
from fuzzgrad.observe.subject import SecondOrder
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.program.graph import Leaf, Node, Program
from fuzzgrad.selftest.rules import FAULTS, corrupted
from fuzzgrad.strategies import programs
from fuzzgrad.strategies.builder import Space, build
from fuzzgrad.strategies.profiles import Profile

NUMPY = load_backend("numpy")


def unary(op, dtype="float64"):
    x = Leaf(np.array([0.5, -1.25, 2.0]).astype(FLOATS[dtype]), variable=True)
    return Program((x, Node(op, (0,))), (1,), (replace(x, variable=False),))


@pytest.mark.parametrize("dtype", FLOATS)
def test_fuzz_the_built_in_tape_has_no_finding_and_the_self_test_reports_its_errors(dtype):
    @settings(max_examples=60)
    @given(programs(ops=list(NUMPY.spellings), dtype=dtype))
    def check(program):
        checker = ProgramChecker(Target("numpy"))
        outcome = checker(program)
        assert not outcome.kind, outcome
        if outcome.passed:
            reported.append(checker.self_test(outcome).failed)

    reported = []
    check()

    assert len(reported) > 30 and np.mean(reported) >= 0.9


@pytest.mark.parametrize("op", [op for op in RULES if not catalogue()[op].flat])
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

    *_, tolerance = ProgramReference(program, np.random.default_rng(0)).output_tolerances()

    # A fused multiply-add leaves the rounding error of 80 * 101.8.
    assert 2.4e-4 < tolerance[1] < 0.1


@settings(max_examples=150)
@given(programs())
def test_many_points_at_once_give_what_each_gives_alone(program):
    point = ProgramReference(program, rng := np.random.default_rng(0))
    stacks = {k: x + 1e-5 * rng.random((3, *x.shape)) for k, x in enumerate(point.inputs) if k != 1}

    alone = [point([stacks[k][n, ...] if k != 1 else x for k, x in enumerate(point.inputs)]) for n in range(3)]

    np.testing.assert_allclose(point.at_each(stacks), alone, rtol=1e-9, atol=1e-9)


def test_noise_does_not_pass_for_the_rounding_of_a_staircase():
    x = np.array([[1.27, -1.325], [0.46, -0.538]], np.float32)
    divisors = np.array([1.188, -1.771, 1.764, 0.263, 0.675, -0.63, -0.32, -1.122], np.float32).reshape(4, 1, 2)
    leaves = x, Leaf(divisors), Leaf(floats(4, 2, 2, dtype="float32")), np.array(300, np.float32)
    # The large second output makes the coarsest steps look best.
    calls = Node("floor_divide", (0, 1)), Node("logaddexp", (4, 2)), Node("std", (5,)), Node("negative", (3,))
    case = written(*leaves, *calls, outputs=(6, 7))

    checker = ProgramChecker(Target("numpy"))
    verdicts = [checker.self_test(o, 30).verdict for seed in range(40) if (o := checker(case, seed)).passed]

    assert "pass" not in verdicts and "fail" in verdicts


def test_a_second_derivative_along_tangents_is_still_judged_as_a_derivative():
    checker, point = ProgramChecker(Target("numpy")), ProgramReference(unary("sin"), rng := np.random.default_rng(0))
    assert checker.at(point, to_floor=False).passed
    first = checker.trial.subject
    second = SecondOrder(first, "second_order", point.case.cotangents)
    wrapped = [AlongTangents(inner, point.case, [point.proven[0]], "float64", rng) for inner in (first, second)]
    assert [subject.is_derivative for subject in wrapped] == [False, True]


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
        ("approximate", "square", "eager", "pass", "", ""),
        ("narrow", "square", "eager", "unsupported", "", "float32 where float64"),
        ("mutate", "exp", "eager", "fail", "mutation", "overwrites the cotangent"),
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


def test_a_run_whose_judge_is_blind_proves_nothing(monkeypatch):
    monkeypatch.setattr(trial, "corrupt", lambda grad, size, kind, rng: grad)

    tally = explore(Job(Target("numpy"), "float64", ("sin",), Profile(), 0, 3, 60)).tally

    assert (tally.rejected, tally.escaped) == (0, tally.injected) and tally.self_test_failed


@pytest.mark.parametrize("seed", range(3))
def test_a_long_program_shrinks_to_one_op_with_only_the_traits_that_its_bug_needs(seed):
    backend = corrupted("cumsum", lambda shares, xs: [shares[0] * (2 if xs[0].value.ndim > 2 else 1)])

    def fails(program):
        return ProgramChecker(Target("numpy"), backend)(program, locate=False).failed

    ops = ["sin", "multiply", "cumsum", "tanh", "add"]
    drawn = (build([(op, 100 * seed + 10 * k + j) for j, op in enumerate(ops)], Space()) for k in range(100))

    smallest = shrink(shrinker_for(next(filter(fails, drawn)), backend, fails, 60), backend)

    assert [node.op for node in smallest.nodes.values()] == ["cumsum"]
    assert list(program_traits(smallest, "float64").values()) == [{"rank 2+", "rank 3+"}]
    assert smallest.variables[0].value.size <= 12
