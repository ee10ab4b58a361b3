"""A fail is never a false alarm, and a pass would have caught what it says."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from fuzzgrad import compare_gradients
from fuzzgrad.noise import KINDS, corrupt

DTYPES = ["float64", "float32"]
SOME = np.array([0.7, -1.3, 0.4, 1.9])


def check(f, x, grad, seed=0):
    return compare_gradients(lambda x: np.sum(f(x)), [x], [grad], seed=seed, locate=False)


def elu(x):
    return np.where(x > 0, x, np.expm1(x))


DECIDABLE = {
    "zeros": (np.exp, np.exp, np.zeros(3)),
    "stationary zeros": (np.square, np.zeros_like, np.zeros(3)),
    "hidden rounding at zero": (lambda x: np.cos(x) - 1, np.zeros_like, np.zeros(2)),
    "x - x": (lambda x: x - x, np.zeros_like, SOME),
    "noisy zero": (lambda x: 3 * x - x - x - x, np.zeros_like, SOME),
    "sum of softmax": (special.softmax, np.zeros_like, SOME),
    "saturated": (lambda x: 1 - np.tanh(x), lambda x: -(np.cosh(x) ** -2), np.array([25.0, 30.0])),
    "elu at zero": (elu, lambda x: np.exp(np.minimum(x, 0)), np.array([0.0, 0.6])),
    "mixed magnitudes": (np.log, lambda x: 1 / x, np.array([0.01, 50.0, 800.0])),
    "near a kink": (np.abs, np.sign, np.array([0.004, -1.0, 2.0])),
    "near a pole": (lambda x: 1 / (x - 1), lambda x: -((x - 1) ** -2), np.array([1.005, 3.0])),
    "tiny values": (lambda x: 1e-12 * np.sin(x), lambda x: 1e-12 * np.cos(x), SOME),
    "fast sine": (lambda x: np.sin(200 * x), lambda x: 200 * np.cos(200 * x), SOME),
    "cancellation": (lambda x: (np.sin(x) + 500) - 500, np.cos, SOME),
    "floor": (np.floor, np.zeros_like, SOME),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", DECIDABLE)
def test_a_right_gradient_passes_and_three_times_the_resolution_fails(name, dtype):
    f, slope, x = DECIDABLE[name]
    x = x.astype(dtype)
    grad = slope(x.astype(float))

    report = check(f, x, grad)

    assert report.verdict == "pass"
    for kind in KINDS:
        corrupted = corrupt(grad, 3 * report.resolution * report.scales[0], kind, np.random.default_rng(0))
        assert check(f, x, corrupted, seed=1).verdict == "fail"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("f", "x", "grad", "words"),
    [
        (lambda x: np.maximum(x, 0), [0, 1], [0, 1], "kink"),
        (lambda x: np.maximum(x, 0), [0, 1], [0.5, 1], "kink"),
        (np.abs, [0], [7], "kink"),
        (lambda x: np.abs(x[0]) - np.abs(x[1]), [0, 0], [1, 1], "kink"),
        (np.max, [2, 2, 1], [1, 0, 0], "kink"),
        (np.linalg.norm, [0, 0], [np.nan, np.nan], "kink"),
        (np.median, [1, 1, 1], [0, 1, 0], "tie"),
        (np.sqrt, [0], [np.inf], "edge of the domain"),
        (np.log, [-1], [-1], "NaN or infinite here"),
        (np.sign, [0], [0], "jump"),
    ],
)
def test_a_point_without_a_gradient_is_inconclusive_and_says_why(f, x, grad, words, dtype):
    for seed in range(3):
        report = check(f, np.array(x, dtype), np.array(grad, float), seed)

        assert report.verdict == "inconclusive"
        assert words in report.reason


def test_a_tie_across_inputs_is_no_fail():
    for seed in range(5):
        report = compare_gradients(lambda *xs: np.median(xs), [1.0, 1.0, 1.0], [0.0, 1.0, 0.0], seed=seed)

        assert report.verdict == "inconclusive"


def test_a_kink_in_one_input_does_not_excuse_another():
    report = compare_gradients(lambda a, b: abs(a) + b * b, [0.0, 1.0], [0.0, 2.001])

    assert [m.input for m in report.mismatches] == [1]


def test_a_function_that_does_not_repeat_is_told_apart():
    rng = np.random.default_rng(0)

    report = check(lambda x: x * (rng.random(4) < 0.5), SOME, np.ones(4))

    assert report.verdict == "inconclusive"
    assert "not repeatable" in report.reason


def test_zeros_for_det_at_a_singular_matrix_fail():
    m = np.array([[1.0, 3.0], [2.0, 6.0]])

    assert check(np.linalg.det, m, np.zeros((2, 2))).verdict == "fail"
    assert check(np.linalg.det, m, np.array([[6.0, -2.0], [-3.0, 1.0]])).verdict == "pass"


def test_zeros_for_a_linear_function_fail_at_every_seed():
    weights = np.array([1.7, 0.4, 1.3, -0.2])

    assert {check(lambda x: weights * x, SOME, np.zeros(4), seed).verdict for seed in range(25)} == {"fail"}


def test_a_slope_at_a_minimum_of_zero_fails_at_every_seed():
    x, wrong = np.zeros(3, np.float32), np.array([0.0, 1.5e-3, 0.0])

    assert {check(np.square, x, wrong, seed).verdict for seed in range(40)} == {"fail"}
    assert {check(np.square, x, 0 * wrong, seed).verdict for seed in range(40)} == {"pass"}


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_gradient_fails_at_a_smooth_point(bad):
    report = compare_gradients(np.prod, [np.array([0.0, 2.0, 3.0])], [np.array([bad, 0.0, 0.0])])

    assert [(m.index, round(m.numeric, 9)) for m in report.mismatches] == [((0,), 6.0)]


def test_float32_inside_a_float64_function_is_measured():
    def f(x):
        return np.sin(x.astype(np.float32)).astype(float)

    assert 1e-7 < check(f, SOME, np.cos(SOME)).resolution < 1e-2
    assert check(f, SOME, 1.01 * np.cos(SOME)).verdict == "fail"


TREACHEROUS = {
    "offset": lambda k: (lambda x: (np.sin(x) + k) - k, np.cos),
    "offset in one term": lambda k: (lambda x: ((np.sin(x) + k) - k) / 3 + x * x, lambda x: np.cos(x) / 3 + 2 * x),
    "oscillation": lambda k: (lambda x: np.sin(k * x), lambda x: k * np.cos(k * x)),
    "ripple": lambda k: (lambda x: x + np.sin(k * x) / k, lambda x: 1 + np.cos(k * x)),
    "staircase": lambda k: (lambda x: np.floor(k * x), np.zeros_like),
}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(sorted(TREACHEROUS)), st.sampled_from(DTYPES), st.floats(0, 1), st.integers(0, 2**32))
def test_fuzz_structure_at_any_scale_raises_no_false_alarm(name, dtype, depth, seed):
    f, slope = TREACHEROUS[name](10 ** (depth * (11 if dtype == "float64" else 4)))
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, rng.integers(1, 7)).astype(dtype)

    assert check(f, x, slope(x.astype(float)), seed).verdict != "fail"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TREACHEROUS)
def test_structure_at_a_moderate_scale_is_decided(name, dtype):
    (f, slope), x = TREACHEROUS[name](10.0), (SOME + 0.03).astype(dtype)
    assert [check(f, x, slope(x.astype(float)) + error).verdict for error in (0, 0.5)] == ["pass", "fail"]


def test_stairs_whose_jumps_cancel_between_two_elements_are_no_false_alarm_and_hide_no_factor():
    x = np.array([0.23455046, -1.3632292], np.float32)

    def verdicts(grad, seeds):
        return {check(lambda x: (np.sin(x) + 22251.76) - 22251.76, x, grad, seed).verdict for seed in range(seeds)}

    assert "fail" not in verdicts(np.cos(x), 60)
    assert verdicts(2 * np.cos(x), 10) == {"fail"}


def test_kinks_of_opposite_signs_are_no_fail_and_a_wrong_slope_without_them_is():
    x, right = np.array([-2.0, 0.0, 0.0]), np.array([-4.0, 0.0, 0.0])

    def kinked(x):
        return x[0] ** 2 + 0.6 * np.minimum(x[1], 0) - 0.7 * np.minimum(x[2], 0)

    assert {check(kinked, x, right, seed).verdict for seed in range(400)} == {"inconclusive"}
    assert check(lambda x: x[0] ** 2 + 0.6 * x[1], x, right).verdict == "fail"


@pytest.mark.parametrize(("power", "verdict"), [(1.5, "fail"), (1.0, "inconclusive"), (0.5, "inconclusive")])
def test_a_nan_at_a_fractional_power_of_zero_fails_only_if_there_is_a_slope(power, verdict):
    x, grad = np.array([3.0, 0.0]), np.array([power * 3 ** (power - 1), np.nan])

    assert {check(lambda x: np.abs(x) ** power, x, grad, seed).verdict for seed in range(10)} == {verdict}


@pytest.mark.parametrize(("factor", "verdicts"), [(1, {"pass"}), (2, {"fail"})])
def test_a_sample_that_lands_on_a_near_pole_is_no_false_alarm_and_a_doubled_gradient_there_fails(factor, verdicts):
    def verdict(seed):
        rng = np.random.default_rng(seed)
        x = (rng.uniform(0.5, 2, 12) * rng.choice([-1, 1], 12)).astype(np.float32)
        x[0] = 1e-6 * rng.uniform(1, 2)
        return check(lambda x: 1 / x**2, x, factor * -2 / x**3, seed).verdict

    assert set(map(verdict, range(60))) == verdicts


def test_a_sawtooth_that_jumps_at_the_point_is_no_fail_and_a_wrong_slope_beside_the_jump_is():
    def verdicts(x, factor, seeds):
        slope = factor * 2.0 ** -np.frexp(x)[1]
        return {check(lambda x: np.frexp(x)[0], np.array(x), slope, seed).verdict for seed in range(seeds)}

    assert verdicts([0.006, 4.6, 1.0], 1, 60) == {"inconclusive"}
    assert verdicts([0.006, 4.6, 1.1], 1, 5) == {"pass"}
    assert verdicts([0.006, 4.6, 1.1], 1.01, 5) == {"fail"}


def test_a_result_that_rounding_alone_decides_refutes_no_claim_and_a_steady_one_does():
    """A matrix of rank one has one singular vector that depends on it, and two that are noise."""

    def verdicts(columns):
        def vectors(x):
            return np.linalg.svd(np.outer(x, [-1.8, 0.43, -4.0]))[0][:, columns]

        return {check(vectors, np.array([0.51, 4.2, 2.3]), np.array([1e5, -5e4, 7e4]), s).verdict for s in range(12)}

    assert verdicts([0, 1, 2]) == {"inconclusive"}
    assert verdicts([0]) == {"fail"}
