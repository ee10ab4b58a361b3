"""What `compare_gradients` accepts, refuses and reports."""

import math
import tracemalloc

import numpy as np
import pytest

from fuzzgrad import compare_gradients
from fuzzgrad.errors import UsageError

X = np.random.default_rng(0).uniform(0.5, 2, (3, 3))
W = np.random.default_rng(1).uniform(0.5, 2, (3, 3))
TRUE = W * np.cos(X)


def wave(x):
    return np.sum(W.astype(x.dtype) * np.sin(x))


@pytest.mark.parametrize(("dtype", "resolution"), [("float64", 1e-7), ("float32", 1e-3)])
def test_a_pass_states_its_resolution_within_forty_calls(dtype, resolution):
    x, calls = X.astype(dtype), []

    report = compare_gradients(lambda x: calls.append(x.dtype) or wave(x), [x], [W * np.cos(x.astype(float))])

    assert report.verdict == "pass"
    assert 0 < report.resolution <= resolution
    assert report.calls == len(calls) <= 40
    assert set(calls) == {np.dtype(dtype)}


def test_a_fail_names_the_wrong_elements_worst_first():
    grad = TRUE.copy()
    grad[0, 1] += 1e-6
    grad[2, 0] -= 1e-3

    report = compare_gradients(wave, {"x": X}, {"x": grad})

    assert [(m.input, m.index) for m in report.mismatches] == [("x", (2, 0)), ("x", (0, 1))]
    for m in report.mismatches:
        assert m.analytic == grad[m.index]
        assert abs(m.numeric - TRUE[m.index]) <= m.error < 1e-8
    assert "x[2, 0]" in str(report)


@pytest.mark.parametrize(
    ("grad", "words"),
    [
        (2 * TRUE, "the gradient is 2 times"),
        (1.00001 * TRUE, "1.00001 times"),
        (-TRUE, "sign is flipped"),
        (TRUE.T, "transposed"),
        (TRUE[:, ::-1], "reversed along axis 1"),
        (0 * TRUE, "all zeros"),
        (np.triu(TRUE), "wrong elements are zeros"),
        (TRUE * [1, 1, 0.5], "wrong elements are 0.5 times"),
    ],
)
def test_a_fail_names_its_pattern(grad, words):
    assert words in compare_gradients(wave, [X], [grad]).pattern


def test_random_noise_has_no_pattern():
    report = compare_gradients(wave, [X], [TRUE + 0.01 * np.random.default_rng(2).normal(size=X.shape)])

    assert (report.verdict, report.pattern) == ("fail", None)


def test_a_small_input_is_not_hidden_by_a_large_one():
    report = compare_gradients(lambda a, b: 1e6 * wave(a) + wave(b), [X, X], [1e6 * TRUE, 1.001 * TRUE])

    assert {m.input for m in report.mismatches} == {1}
    assert list(report.resolutions) == [0]


@pytest.mark.parametrize("factor", [1, 2])
def test_the_callers_arrays_survive_a_function_that_writes_to_them(factor):
    def scribble(a, b, fixed):
        value = wave(a) + wave(b) + fixed.sum()
        a[:], b[:], fixed[:] = 0, 0, 0
        return value

    inputs, grads = [X.copy(), X.copy(), X.copy()], [factor * TRUE, TRUE.copy(), None]

    assert compare_gradients(scribble, inputs, grads).verdict == ("pass" if factor == 1 else "fail")
    assert all(np.array_equal(x, X) for x in inputs)
    assert np.array_equal(grads[1], TRUE)


@pytest.mark.parametrize("x", [3.0, 3, np.array(3.0), [1.0, 2.0], np.arange(1, 4), np.float32(3), X.T, X[::2, ::-1]])
def test_scalars_lists_integers_and_views_are_inputs(x):
    for factor, verdict in ((2, "pass"), (2.1, "fail")):
        assert compare_gradients(lambda x: np.sum(x * x), [x], [factor * np.asarray(x)]).verdict == verdict


def test_an_empty_input_does_not_stand_in_the_way():
    empty = np.zeros((0, 2))

    assert compare_gradients(np.sum, [empty], [empty]).verdict == "pass"
    assert compare_gradients(lambda e, x: wave(x), [empty, X], [empty, 2 * TRUE]).verdict == "fail"


def test_an_infinite_element_stays_where_it_is():
    x = np.array([0.3, -np.inf, 1.0])

    assert compare_gradients(lambda x: np.exp(x).sum(), [x], [np.exp(x)]).verdict == "pass"
    assert compare_gradients(lambda x: np.exp(x).sum(), [x], [1.01 * np.exp(x)]).verdict == "fail"


def test_a_gradient_of_the_wrong_shape_fails():
    report = compare_gradients(wave, [X], [TRUE.ravel()])

    assert report.verdict == "fail"
    assert "(3, 3)" in report.reason and "(9,)" in report.reason


def test_a_function_may_raise_outside_its_domain():
    assert compare_gradients(math.log, [1e-3], [1e3]).verdict == "pass"
    assert "ValueError" in compare_gradients(math.sqrt, [0.0], [1.0]).reason


@pytest.mark.parametrize(
    ("f", "inputs", "grads", "words"),
    [
        (np.sin, [X], [X], r"scalar, got shape \(3, 3\)"),
        (lambda x: None, [X], [X], "NoneType"),
        (lambda x: 1j, [X], [X], "complex"),
        (lambda x: 1 / 0, [X], [X], "ZeroDivisionError"),
        (3, [X], [X], "callable"),
        (wave, X, X, "two lists or two dicts"),
        (wave, [X], [X, X], "1 inputs and 2 gradients"),
        (wave, {"x": X}, {"y": X}, "'y'"),
        (wave, [X], [None], "no gradient"),
        (wave, [X * 1j], [X], "real numbers"),
    ],
)
def test_bad_input_is_refused_by_name(f, inputs, grads, words):
    with pytest.raises(UsageError, match=words):
        compare_gradients(f, inputs, grads)


@pytest.mark.parametrize("seed", [-1, 1.5, "a"])
def test_a_bad_seed_is_refused_by_name(seed):
    with pytest.raises(UsageError, match="seed must be a whole number"):
        compare_gradients(wave, [X], [TRUE], seed=seed)


def test_one_wrong_element_in_a_million_is_found_cheaply():
    x = np.random.default_rng(0).normal(size=10**6)
    grad = 2 * x
    grad[654_321] += 0.01

    tracemalloc.start()
    try:
        report = compare_gradients(lambda x: x @ x, [x], [grad])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert [m.index for m in report.mismatches] == [(654_321,)]
    assert report.calls <= 500
    assert peak < 6 * x.nbytes
