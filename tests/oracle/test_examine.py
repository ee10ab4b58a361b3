"""The options that only `examine` has: weights, uncertainty, bounds and projections."""

import numpy as np
import pytest

from fuzzgrad.errors import UsageError
from fuzzgrad.noise import KINDS, corrupt
from fuzzgrad.oracle import examine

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


def test_uncertainty_excuses_errors_within_it_and_widens_the_resolution():
    def check(grad, **options):
        return examine(lambda xs: np.sin(xs[0]).sum(), [X], [grad], **options)

    rounded = np.cos(X) + 1e-4
    report = check(rounded, uncertainty=[1e-4])

    assert check(rounded).verdict == "fail"
    assert 1e-4 < report.resolution < 1e-2
    for kind in KINDS:
        spoilt = corrupt(rounded, 3 * report.resolution * report.scales[0], kind, np.random.default_rng(0))
        assert check(spoilt, uncertainty=[1e-4]).verdict == "fail"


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
    spoilt = corrupt(grad, share * right.resolution * right.scales[0], "element", rng)
    full, quick = check(spoilt), check(spoilt, smooth=True)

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
