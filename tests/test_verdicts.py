"""Verdicts mean what they say. Each doubt and each small fault stands beside a twin in the same surroundings."""

import warnings

import numpy as np
import pytest
from cells import floats, one_call, plant, program, verdict
from hypothesis import given, seed, settings

from fuzzgrad import GradientMismatch, check_program
from fuzzgrad.autodiff.rules import RULES
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.program.graph import Leaf, Node
from fuzzgrad.strategies import programs

X = [0.5, -1.25, 2.0]
STEEP = np.array([0.0, *np.linspace(50, 61, 6), 1.7, 2.3, 3.1])


def of(dtype, values=X):
    return np.array(values).astype(FLOATS[dtype])


def nan(g, x):
    return g * np.nan


def flipped(g, x):
    return -g


def rounded_to(dtype):
    return lambda g, x: g.astype(FLOATS[dtype])


def beside(x, other, op):
    """sin(x), and an unrelated op."""
    return program(x, other, Node("sin", (0,)), Node(op, (1,)), outputs=(2, 3))


# The op, the fault in its gradient, the program, and the verdict on that fault.
FAULTS = {
    "NaN in float16": ("sin", nan, one_call("sin", of("float16")), "non-finite"),
    "NaN in bfloat16": ("sin", nan, one_call("sin", of("bfloat16")), "non-finite"),
    "NaN inside a float16 composition": (
        "sin",
        nan,
        program(of("float16"), Node("sin", (0,)), Node("negative", (1,))),
        "non-finite",
    ),
    "NaN beside a product that could overflow": (
        "sin",
        nan,
        beside(of("float32"), of("float32", [0, 0, *[800] * 14]), "prod"),
        "non-finite",
    ),
    "a sign beside a steep product": ("sin", flipped, beside(of("float64"), STEEP, "prod"), "wrong-gradient"),
    "a sign in a float32 tail": ("exp", flipped, one_call("exp", of("float32", [-12, -12.5])), "wrong-gradient"),
    "a sign deep in a float32 tail": ("exp", flipped, one_call("exp", of("float32", [-25, -24])), "wrong-gradient"),
    "a sign in a float64 tail": ("exp", flipped, one_call("exp", of("float64", [-25, -24])), "wrong-gradient"),
    "a sign in one tiny element": (
        "exp",
        lambda g, x: np.where(x < -20, -g, g),
        one_call("exp", of("float64", [-25, 0.5, 1.2])),
        "wrong-gradient",
    ),
    "float32 rounded to bfloat16": ("sin", rounded_to("bfloat16"), one_call("sin", of("float32")), "imprecise"),
    "float32 rounded to float16": ("sin", rounded_to("float16"), one_call("sin", of("float32")), "imprecise"),
    "float64 rounded to float32": ("sin", rounded_to("float32"), one_call("sin", floats(8)), "imprecise"),
    "a float32 constant": (
        "sin",
        lambda g, x: g * (float(np.float32(np.pi)) / np.pi),
        one_call("sin", of("float64")),
        "imprecise",
    ),
    "a thousandth in float32 alone": (
        "sin",
        lambda g, x: g * (1.001 if x.dtype == np.float32 else 1),
        one_call("sin", of("float32")),
        "wrong-gradient",
    ),
    "a thousandth at an exact zero": (
        "sin",
        lambda g, x: np.where(x == 0, 1.001 * g, g),
        one_call("sin", of("float64", [0, 1, 2])),
        "wrong-gradient",
    ),
    "just above the floor": ("sin", lambda g, x: g * 1.00001, one_call("sin", of("float64")), "wrong-gradient"),
    "half in bfloat16 alone": (
        "sin",
        lambda g, x: g * (1 if x.dtype == np.float64 else 0.5),
        one_call("sin", of("bfloat16")),
        "wrong-gradient",
    ),
}


@pytest.mark.filterwarnings("ignore:.*imprecise")
@pytest.mark.parametrize(("op", "fault", "case", "expected"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_reported_and_its_twin_with_the_right_rule_passes(op, fault, case, expected, monkeypatch):
    right = check_program(case)
    assert right.kind is None and "x0" in right.resolutions

    plant(monkeypatch, op, fault)

    assert verdict(case) == expected


@pytest.mark.parametrize(("dtype", "shift"), [("float32", 0.01), ("bfloat16", 3)])
def test_a_forward_that_is_off_beside_a_large_element_excuses_no_gradient(dtype, shift, monkeypatch):
    case = one_call("tanh", of(dtype, [*X, 800]))
    assert verdict(case) == "pass"

    plant(monkeypatch, "tanh", flipped, forward=lambda y: y + shift)

    assert verdict(case) == "wrong-gradient"


# Right rules at their limits: the program, its verdict, and an op whose wrong rule must still fail there.
HARD = {
    "an oscillation behind a steep op": (
        program(STEEP, floats(2), Node("prod", (0,)), Node("tan", (2,)), Node("sin", (1,)), outputs=(3, 2, 4)),
        "inconclusive",
        "sin",
    ),
    "a partial product that overflows before a zero": (
        beside(of("float32"), of("float32", [*[800] * 14, 0, 0]), "prod"),
        "inconclusive",
        "sin",
    ),
    "a partial product that overflows float64 beside an initial zero": (
        program(
            floats(2),
            np.array([0, *[900.0] * 120]),
            Node("sin", (0,)),
            Node("prod", (1,), {"initial": 0.0}),
            outputs=(2, 3),
        ),
        "inconclusive",
        "sin",
    ),
    "a float32 partial product that would overflow float64 too": (
        program(
            of("float32"),
            of("float32", [0, *[900] * 120]),
            Node("sin", (0,)),
            Node("prod", (1,), {"initial": 0.0}),
            outputs=(2, 3),
        ),
        "inconclusive",
        "sin",
    ),
    "a cotangent that overflows float16": (
        program(
            of("float16", [100, 110]),
            Leaf(0.001),
            Leaf(of("float16", [3e4, 3e4])),
            Node("multiply", (0, 1)),
            Node("reciprocal", (3,)),
            Node("sin", (4,)),
            Node("multiply", (5, 2)),
        ),
        "inconclusive",
        "sin",
    ),
    "an operand that rounding carries up to a pole": (
        program(
            of("bfloat16", [2.4375]),
            of("bfloat16", [58.5]),
            of("bfloat16"),
            Node("multiply", (0, 1)),
            Node("tan", (3,)),
            Node("sinh", (4,)),
            Node("sin", (2,)),
            outputs=(5, 6),
        ),
        "inconclusive",
        "sin",
    ),
    "a slope that underflows float16": (
        program(of("float16", [-30, -31]), of("float16"), Node("exp", (0,)), Node("sin", (1,)), outputs=(2, 3)),
        "pass",
        "sin",
    ),
    "a saturated sigmoid": (one_call("expit", of("float32", [9, 10, 11])), "pass", "expit"),
}


@pytest.mark.parametrize(("case", "expected", "op"), HARD.values(), ids=HARD)
def test_a_right_rule_at_its_limit_is_no_failure_and_a_wrong_one_there_still_is(case, expected, op, monkeypatch):
    assert verdict(case) in (expected, "pass")

    plant(monkeypatch, op, flipped)

    assert verdict(case) == "wrong-gradient"


@pytest.mark.filterwarnings("ignore:.*imprecise")
@pytest.mark.parametrize(("dtype", "value"), [("float32", 5867), ("float32", 9001), ("float16", 101), ("bfloat16", 50)])
def test_a_rule_that_takes_its_rounded_result_from_an_operand_is_no_failure(dtype, value, monkeypatch):
    case = program(of(dtype, value), Node("logaddexp", (0, 0)))
    monkeypatch.setitem(RULES, "logaddexp", lambda g, y, a, b: [g * np.exp(a - y), g * np.exp(b - y)])
    assert verdict(case) in ("pass", "imprecise", "inconclusive")

    plant(monkeypatch, "logaddexp", nan if dtype == "bfloat16" else flipped)

    assert verdict(case) in ("wrong-gradient", "non-finite")


def test_imprecise_is_a_pass_that_warns_only_above_the_floor(monkeypatch):
    plant(monkeypatch, "sin", rounded_to("float32"))
    plant(monkeypatch, "cos", rounded_to("bfloat16"))

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        slight = check_program(one_call("sin", floats(8)))
    with pytest.warns(UserWarning, match=r"imprecise: it keeps [23] digits"):
        coarse = check_program(one_call("cos", floats(8)))

    assert (slight.verdict, slight.kind) == (coarse.verdict, coarse.kind) == ("pass", "imprecise")


def drawn(dtype, count):
    found = []

    @seed(7)
    @settings(max_examples=count, derandomize=False)
    @given(programs(backend="numpy", dtype=dtype, max_ops=4))
    def collect(case):
        found.append(case)

    collect()
    return found


@pytest.mark.filterwarnings("ignore:.*imprecise")
@pytest.mark.parametrize(
    ("dtype", "coarsest"), [("float64", 1e-6), ("float32", 1e-4), ("float16", 0.05), ("bfloat16", 0.3)]
)
def test_fuzz_three_times_the_resolution_and_nan_are_reported(dtype, coarsest, monkeypatch):
    from fuzzgrad.backends.numpy import driver

    honest, rng, resolutions, reported, nans = driver.backward, np.random.default_rng(0), [], [], []

    def with_error(case, error):
        def backward(*arguments):
            first, *rest = honest(*arguments)
            return [first.astype(float) + error, *rest]

        with monkeypatch.context() as patch:
            patch.setattr(driver, "backward", backward)
            return verdict(case) not in ("pass", "inconclusive")

    for case in drawn(dtype, 60):
        report = check_program(case)
        assert report.kind is None
        nans.append(with_error(case, np.nan))
        if report.verdict == "pass":
            direction = rng.standard_normal(next(iter(case.variables.values())).value.shape)
            size = 3 * report.resolutions["x0"] * report.scales["x0"]
            resolutions.append(report.resolution)
            reported.append(with_error(case, size * direction / np.linalg.norm(direction)))

    assert len(resolutions) > 45 and np.median(resolutions) <= coarsest
    assert np.mean(reported) >= 0.9 and np.mean(nans) >= 0.95


def test_a_failure_says_which_element_in_which_program(monkeypatch):
    plant(monkeypatch, "sin", flipped)

    with pytest.raises(GradientMismatch, match=r"y0 = sin\(x0\)") as caught:
        check_program(one_call("sin", of("float64")))

    report = caught.value.report
    assert (report.verdict, report.pattern, list(report.inputs)) == ("fail", "the sign is flipped", ["x0"])
    assert report.mismatches[0].analytic == pytest.approx(-report.mismatches[0].numeric)


def fraction_of_a_sum(x):
    return program(of("bfloat16", x), Node("sum", (0,)), Node("frac", (1,)), Node("log10", (2,)))


def tangent_of_a_gap(x):
    return program(of("bfloat16", x), Node("diff", (0,)), Node("tan", (1,)), Node("arctanh", (2,)))


@pytest.mark.parametrize(
    ("case", "coarse", "fine"),
    [(fraction_of_a_sum, [40, 0.95], [0.25, 0.3]), (tangent_of_a_gap, [-1.21875, 95.5], [-1.25, -0.75])],
)
def test_a_nan_that_rounding_makes_is_no_failure_and_one_that_a_rule_makes_is(case, coarse, fine, monkeypatch):
    assert verdict(case(coarse)) == "inconclusive"

    plant(monkeypatch, case(fine).steps[1].op, nan)

    assert verdict(case(fine)) == "non-finite"
