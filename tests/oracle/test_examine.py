"""The options that only `examine` has: weights, uncertainty, bounds and projections."""

import numpy as np
import pytest

from fuzzgrad.errors import UsageError
from fuzzgrad.noise import KINDS, corrupt
from fuzzgrad.oracle import Examination, examine

X = np.array([0.3, -1.1, 0.8])


def test_an_output_that_the_input_does_not_touch_costs_little_resolution():
    def f(xs):
        return np.append(np.sin(xs[0]), 1e9)

    apart = examine(f, [X], [np.cos(X)], weights=np.ones(4))
    summed = examine(lambda xs: f(xs).sum(), [X], [np.cos(X)])

    assert apart.resolution < summed.resolution < 1e-2


def test_an_output_that_swallows_the_step_is_no_false_alarm():
    report = examine(lambda xs: xs[0] + [1e22, 0, 0], [X], [np.ones(3)], weights=np.ones(3))

    assert report.verdict != "fail"


@pytest.mark.parametrize(("slope", "verdict"), [(1.0, "pass"), (2.0, "fail")])
def test_a_large_output_does_not_excuse_an_error_in_a_small_one(slope, verdict):
    report = examine(lambda xs: xs[0] + [1e8, 0, 0], [X], [np.array([1.0, slope, 1.0])], weights=np.ones(3))
    assert report.verdict == verdict


def test_uncertainty_excuses_errors_within_it_and_widens_the_resolution():
    def check(grad, **options):
        return examine(lambda xs: np.sin(xs[0]).sum(), [X], [grad], **options)

    rounded = np.cos(X) + 1e-4
    report = check(rounded, uncertainty=[1e-4])

    assert check(rounded).verdict == "fail"
    assert 1e-4 < report.resolution < 1e-2
    for kind in KINDS:
        corrupted = corrupt(rounded, 3 * report.resolution * report.scales[0], kind, np.random.default_rng(0))
        assert check(corrupted, uncertainty=[1e-4]).verdict == "fail"


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("wrong", [None, 0, 1, 2, 3])
def test_bounds_are_never_left_and_elements_on_them_are_judged(wrong, dtype):
    x, seen = np.array([0.0, 0.5, 1.0, 1e-9], dtype), []
    grad = np.exp(x.astype(float)) * np.where(np.arange(4) == wrong, 1.2, 1)

    report = examine(lambda xs: seen.append(xs[0].copy()) or np.exp(xs[0]).sum(), [x], [grad], bounds=[(0, 1)])

    assert np.min(seen) >= 0 and np.max(seen) <= 1
    assert report.verdict == ("pass" if wrong is None else "fail")
    assert [m.index for m in report.mismatches] == ([] if wrong is None else [(wrong,)])


@pytest.mark.parametrize("convention", [0.0, 0.5])
def test_the_convention_for_a_kink_on_a_bound_is_no_fail(convention):
    x, grad = np.array([0.0, 0.5]), np.array([convention, 1.0])

    report = examine(lambda xs: np.maximum(xs[0], 0).sum(), [x], [grad], bounds=[(0, np.inf)])

    assert report.verdict == "inconclusive"
    assert "bound" in report.reason


def test_a_projection_confines_the_check_to_its_subspace():
    m = np.array([[2.0, 0.5], [0.5, 1.0]])

    def check(grad, project):
        return examine(lambda xs: np.sum(np.tril(xs[0]) ** 2), [m], [grad], project=[project]).verdict

    symmetric = np.tril(m) + np.tril(m).T

    assert check(symmetric, None) == "fail"
    assert check(symmetric, lambda d: (d + d.T) / 2) == "pass"
    assert check(1.001 * symmetric, lambda d: (d + d.T) / 2) == "fail"


def test_a_projection_is_handed_directions_in_float64():
    seen = set()

    examine(lambda xs: np.sin(xs[0]).sum(), [X], [2 * np.cos(X)], project=[lambda d: seen.add(d.dtype) or d - d.mean()])

    assert seen == {np.dtype(np.float64)}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("share", "verdict"), [(0.0, "pass"), (0.01, "pass"), (3.0, "fail"), (100.0, "fail")])
def test_vouching_for_smoothness_makes_a_fail_cheaper_and_changes_no_verdict(share, verdict, dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(300).astype(dtype)

    def check(grad, **options):
        return examine(lambda xs: np.sin(xs[0]), [x], [grad], weights=np.ones(300), locate=False, **options)

    right = check(grad := np.cos(x.astype(float)))
    corrupted = corrupt(grad, share * right.resolution * right.scales[0], "element", rng)
    full, quick = check(corrupted), check(corrupted, smooth=True)

    assert full.verdict == quick.verdict == verdict
    assert quick.calls == full.calls if verdict == "pass" else quick.calls < full.calls / 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bounds": [(0, 1)]}, "outside its bounds"),
        ({"bounds": [([-2, -2], 2)]}, "must broadcast"),
        ({"weights": np.ones(2)}, "1 values for 2 weights"),
        ({"names": ["a", "b"]}, "2 entries for 1 inputs"),
    ],
)
def test_bad_options_are_refused_by_name(options, words):
    with pytest.raises(UsageError, match=words):
        examine(lambda xs: xs[0].sum(), [X], [np.ones(3)], **options)


def sines(xs):
    return np.concatenate([np.sin(x) for x in xs])


def test_many_inputs_pass_in_the_calls_of_one():
    xs = list(np.random.default_rng(0).uniform(-1, 1, (20, 3)))

    one, many = (examine(sines, xs[:n], np.cos(xs[:n]), weights=np.ones(3 * n)) for n in (1, 20))

    assert one.verdict == many.verdict == "pass"
    assert many.calls == one.calls


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(12))
def test_no_input_hides_among_others_that_move_with_it(seed, kind):
    rng = np.random.default_rng(seed)
    xs, weights = list(rng.uniform(-1, 1, (6, 3))), np.repeat(10.0 ** rng.integers(-2, 3, 6), 3)
    grads, k = list(weights.reshape(6, 3) * np.cos(xs)), seed % 6
    right = examine(sines, xs, grads, weights=weights, seed=seed)

    grads[k] = corrupt(grads[k], 3 * right.resolutions[k] * right.scales[k], kind, rng)
    wrong = examine(sines, xs, grads, weights=weights, seed=seed)

    assert (right.verdict, wrong.verdict) == ("pass", "fail")
    assert set(wrong.resolutions) == set(range(6)) - {k}


def test_an_output_that_never_moves_does_not_excuse_an_error_at_zero():
    # At zero a linear function is as exact at a step of 1e-13 as at any, but so short a step proves nothing
    # about the other output, which might have swallowed it.
    def check(seed):
        f, grad = lambda xs: np.array([0.95 * xs[0].sum(), 38.7]), np.array([0.9503, 0.9499, 0.9502, 0.9501])
        return examine(f, [np.zeros(4)], [grad], weights=np.ones(2), uncertainty=[1e-6], seed=seed, locate=False)

    assert {check(seed).verdict for seed in range(200)} == {"fail"}


@pytest.mark.parametrize("share", [1e-7, 1e-4, 1e-2])
@pytest.mark.parametrize("size", [1, 7, 300])
def test_three_times_the_resolution_fails_at_any_uncertainty(size, share):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, weights = rng.standard_normal((2, size))
        grad = weights * np.cos(x) * (1 + share * rng.uniform(-1, 1, size))
        options = {"weights": weights, "uncertainty": [share * np.abs(grad)], "seed": seed, "locate": False}

        right = examine(sines, [x], [grad], **options)

        assert right.verdict == "pass"
        for kind in KINDS:
            corrupted = corrupt(grad, 3 * right.resolution * right.scales[0], kind, rng)
            assert examine(sines, [x], [corrupted], **options).verdict == "fail"


def test_a_witness_gives_its_direction_in_the_shape_of_the_input():
    x = np.arange(6.0).reshape(2, 3)

    ((_, witness),) = Examination(lambda xs: np.sin(xs[0]).sum(), [x], [np.cos(x) + 0.1])

    assert witness.direction.dtype == np.float64
    assert witness.residual == pytest.approx(np.sum(np.full((2, 3), -0.1) * witness.direction))


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("frequency", [1, 200])
def test_the_screen_passes_a_curved_function_in_few_calls_and_not_three_times_its_resolution(frequency, regular):
    x, rng = np.linspace(0.5, 1.5, 2), np.random.default_rng(0)
    right = frequency * np.cos(frequency * x)

    def judge(grad, seed):
        return examine(lambda xs: np.sin(frequency * xs[0]).sum() + 100, [x], [grad], seed=seed, regular=regular)

    reports = [judge(right, seed) for seed in range(40)]

    assert {(report.verdict, report.resolution < 3e-8) for report in reports} == {("pass", True)}
    assert np.median([report.calls for report in reports]) <= (13 if regular else 17)
    for seed, report in enumerate(reports):
        error = rng.choice([-1, 1], 2) * 3 * report.resolution * report.scales[0] / 2**0.5
        assert judge(right + error, seed).verdict == "fail"


@pytest.mark.parametrize("seed", range(8))
def test_a_tie_stays_a_tie_behind_a_large_offset(seed):
    def closed(x):
        return (x[:4] - 1e4).max() + 1e4 - x[1] + 2 * ((x[4:] + 1e4).min() - 1e4 - x[5])

    def verdict(x, gradient):
        return str(examine(lambda xs: closed(xs[0]), [np.array(x)], [np.array(gradient)], seed=seed).verdict)

    one_side = [1.0, -1, 0, 0, 2, -2, 0, 0]
    assert verdict([1.0] * 8, one_side) == "inconclusive"
    assert verdict([1.0, 2, 3, 4] * 2, one_side) == "fail"


@pytest.mark.parametrize("seed", range(4))
def test_a_vast_gradient_is_not_refuted_by_a_function_that_has_no_digit(seed):
    def verdict(scatter):
        def f(xs):
            return 1 + scatter * np.sin(1e17 * xs[0]).sum() / 3

        return str(examine(f, [X], [np.array([1e10, -2e10, 3e10])], seed=seed).verdict)

    assert (verdict(0.1), verdict(0.0)) == ("inconclusive", "fail")
