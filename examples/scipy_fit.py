"""A hand-written Jacobian for `scipy.optimize.least_squares`, fuzzed with the arguments that the fit takes.

Run it with `python examples/scipy_fit.py` or `pytest examples/scipy_fit.py`.
"""

import numpy as np
from scipy.optimize import least_squares

import fuzzgrad


def residuals(p, dose, response):
    """A Hill curve: its height, the dose that gives half of it, and its steepness."""
    top, half, steepness = p
    return top / (1 + (half / dose) ** steepness) - response


def jacobian(p, dose, response):
    top, half, steepness = p
    share = 1 / (1 + (half / dose) ** steepness)
    bend = top * share * (1 - share)
    return np.column_stack([share, -bend * steepness / half, -bend * np.log(half / dose)])


DOSE = np.geomspace(1e-9, 1e-5, 25)
RESPONSE = residuals([80.0, 2e-7, 1.3], DOSE, 0.0) + np.random.default_rng(0).normal(size=25)
START = np.array([50.0, 1e-7, 1.0])
PROBLEM = {"jac": jacobian, "args": (DOSE, RESPONSE), "bounds": ([0, 1e-10, 0.2], [np.inf, 1e-4, 5])}


def test_jacobian():
    print(fuzzgrad.fuzz(residuals, START, cases=30, **PROBLEM))


if __name__ == "__main__":
    test_jacobian()
    print("fitted:", least_squares(residuals, START, x_scale=START, **PROBLEM).x)
