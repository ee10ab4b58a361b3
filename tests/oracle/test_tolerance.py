"""The gradient on trial never widens its own tolerance."""

from collections import Counter

import ml_dtypes
import numpy as np
import pytest

from fuzzgrad import compare_gradients
from fuzzgrad.noise import KINDS, corrupt

X = np.array([0.7, -1.3, 0.4, 1.9])


def check(f, x, grad, seed=0):
    return compare_gradients(lambda x: np.sum(f(x)), [x], [grad], seed=seed, locate=False)


def test_near_a_pole_a_slightly_wrong_gradient_fails_where_the_right_one_passes():
    right, wrong = Counter(), Counter()
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, (1, 2, 4, 12)[seed % 4]).astype(np.float32)
        x[0] = np.pi / 2 - 10 ** rng.uniform(-3, -1)
        grad = np.cos(x.astype(float)) ** -2
        report = check(np.tan, x, grad, seed)
        right[report.verdict] += 1
        for kind in KINDS if report.verdict == "pass" else ():
            corrupted = corrupt(grad, 3 * report.resolution * report.scales[0], kind, rng)
            wrong[check(np.tan, x, corrupted, seed).verdict] += 1

    assert right["fail"] == 0 and right["pass"] >= 97
    assert wrong["pass"] == 0 and wrong["fail"] >= 0.97 * wrong.total()


@pytest.mark.parametrize("seed", range(5))
def test_many_tiny_wrong_elements_are_not_taken_for_a_saturated_tail(seed):
    x = np.append(np.float32(0.5), np.ones(2000, np.float32))
    grad = np.append(0.01, np.zeros(2000))
    corrupted = grad + 8e-7 * np.random.default_rng([seed, 1]).choice([-1, 1], x.size)

    assert check(lambda x: x[0] / 100, x, grad, seed).resolution < 1e-3
    assert check(lambda x: x[0] / 100, x, corrupted, seed).verdict != "pass"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_a_tail_that_the_function_rounds_away_excuses_only_itself(factor, verdict):
    def f(x):
        return x[0] / 1000 + ((1 + 5e-8 * (x[1] - 30) / (1 + (x[1] - 30) ** 2)) - 1)

    x = np.array([0.5, 30.0], np.float32)
    grad = np.array([1e-3 * factor, 5e-8])

    assert check(f, x, grad).verdict == verdict


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("short", [np.float16, ml_dtypes.bfloat16])
def test_a_16_bit_gradient_of_a_wider_function_never_passes_but_may_fail(short, dtype):
    x = X.astype(dtype)

    rounded = check(np.sin, x, np.cos(X).astype(short))

    assert rounded.verdict == "inconclusive" and "16 bits" in rounded.reason
    assert check(np.sin, x, (2 * np.cos(X)).astype(short)).verdict == "fail"
