"""NaN or infinity in a gradient fails where the function is smooth, and is inconclusive where it is not."""

import ml_dtypes
import numpy as np
import pytest

from fuzzgrad import compare_gradients

DTYPES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16]


def norm(x):
    return np.sqrt(np.sum(x * x))


def verdicts(f, x, dtype, bad=np.nan):
    x = np.array(x, dtype)
    reports = (
        compare_gradients(lambda x: np.sum(f(x)).astype(dtype), [x], [np.full_like(x, bad)], seed=seed, locate=False)
        for seed in range(4)
    )
    return {str(report.verdict) for report in reports}


# A smooth function and its point, and then a twin that has no gradient.
TWINS = {
    "a zero slope, and a kink": (lambda x: norm(x) ** 2, [0, 0, 0], norm, [0, 0, 0]),
    "between steps, and on one": (np.floor, [0.5, -1.4], np.floor, [1, -1.4]),
    "a flat side, and a kink": (lambda x: np.maximum(x, 0), [-1, -2], lambda x: np.maximum(x, 0), [0, 0]),
    "inside the domain, and on its edge": (np.sqrt, [1, 2], np.sqrt, [0, 2]),
    "beside a cusp, and on it": (np.cbrt, [2], np.cbrt, [0, 0]),
    "large values, and a tie": (np.positive, [290, 300, 310], np.max, [300, 300]),
    "a steep line, and one with a jump": (lambda x: 100 * x, [0], lambda x: 100 * x + np.sign(x), [0]),
    "beside a pole, and on it": (np.reciprocal, [1.5], lambda x: np.where(x == 0, x, 1 / x), [0]),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TWINS)
def test_nan_fails_at_a_smooth_point_and_not_at_its_singular_twin(name, dtype):
    smooth, x, singular, y = TWINS[name]

    assert verdicts(smooth, x, dtype) == {"fail"}
    assert verdicts(singular, y, dtype) == {"inconclusive"}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_rounding_inside_the_function_hides_neither_a_nan_nor_a_kink(dtype):
    assert verdicts(lambda x: np.cos(x) - 1, [0, 0], dtype) == {"fail"}
    assert verdicts(lambda x: (np.abs(x) + 8) - 8, [0, 0], dtype) == {"inconclusive"}


def test_infinity_is_no_fail_where_the_slope_overflows_the_format():
    assert verdicts(np.reciprocal, [0.002], np.float16, -np.inf) == {"inconclusive"}
    assert verdicts(np.reciprocal, [0.2], np.float16, -np.inf) == {"fail"}


def test_a_nan_is_found_in_few_calls():
    x = np.linspace(0.5, 2, 1000)

    assert compare_gradients(lambda x: np.sin(x).sum(), [x], [x * np.nan], locate=False).calls <= 200


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_edge_of_a_domain_is_no_smooth_point_although_rounding_swallows_the_steps_across_it(dtype):
    def mixture(x):
        return 1 + np.exp(np.log(1 - (1 - x)))

    assert verdicts(mixture, [0], dtype) == {"inconclusive"}
    assert verdicts(mixture, [1e-3], dtype) == {"fail"}
