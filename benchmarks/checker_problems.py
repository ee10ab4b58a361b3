"""Scalar functions with closed-form gradients, on which `checker.py` scores the checker.

Each is computed in the dtype of its input. Its gradient is computed in float64, at the input as it was rounded.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

Array = np.ndarray
Sampler = Callable[[np.random.Generator], Array]


@dataclass(frozen=True)
class Problem:
    name: str
    f: Callable[[Array], float]
    grad: Callable[[Array], Array]
    sample: Sampler


def each(name, f, slope, sample):
    return Problem(name, lambda x: f(x).sum(), slope, sample)


def between(low, high, shape=(10,)):
    return lambda rng: rng.uniform(low, high, shape)


def around(scale=1.0, shape=(2, 5)):
    return lambda rng: rng.normal(0, scale, shape)


def beside(point, gap, size=8):
    """Ordinary values, and one that lies `gap` to twice that from `point`."""

    def sample(rng):
        offsets = rng.uniform(0.4, 1.5, size)
        offsets[rng.integers(size)] = gap * rng.uniform(1, 2)
        return point + offsets * rng.choice([-1, 1], size)

    return sample


MATRIX = np.random.default_rng(7).normal(size=(6, 6)) / 2
LABELS = np.array([0, 3, 1])


def cross_entropy(x):
    return (special.logsumexp(x, axis=1) - x[np.arange(3), LABELS]).sum()


def standardised(x):
    return ((x - x.mean()) / x.std()) @ MATRIX[0].astype(x.dtype)


def standardised_grad(x):
    z, w = (x - x.mean()) / x.std(), MATRIX[0]
    return (w - w.mean() - z * (z * w).mean()) / x.std()


def network(x):
    return special.expit(MATRIX.astype(x.dtype) @ np.tanh(x)).sum()


def network_grad(x):
    s = special.expit(MATRIX @ np.tanh(x))
    return (s * (1 - s)) @ MATRIX / np.cosh(x) ** 2


PLAIN = [
    each("arctan", np.arctan, lambda x: 1 / (1 + x * x), around()),
    each("x log x", lambda x: x * np.log(x), lambda x: 1 + np.log(x), between(0.3, 6)),
    each("gammaln", special.gammaln, special.digamma, between(0.5, 8)),
    each("erf", special.erf, lambda x: 2 / np.sqrt(np.pi) * np.exp(-x * x), around()),
    each("cosh of 200", np.cosh, np.sinh, around(1, (200,))),
    each("one number", lambda x: np.exp(-x) * x, lambda x: np.exp(-x) * (1 - x), between(1.5, 4, ())),
    Problem("product", np.prod, lambda x: np.prod(x) / x, between(0.5, 2, (7,))),
    Problem("det", np.linalg.det, lambda x: np.linalg.det(x) * np.linalg.inv(x).T, around(1, (3, 3))),
    Problem("cross entropy", cross_entropy, lambda x: special.softmax(x, 1) - np.eye(4)[LABELS], around(2, (3, 4))),
    Problem("standardise", standardised, standardised_grad, around(1, (6,))),
    Problem("network", network, network_grad, around(1, (6,))),
    Problem("variance", np.var, lambda x: 2 * (x - x.mean()) / x.size, around(3)),
]

SCALED = [
    each("sqrt of 1e-9", np.sqrt, lambda x: 0.5 / np.sqrt(x), between(1e-9, 8e-9)),
    each("1/x of 1e8", lambda x: 1 / x, lambda x: -1 / x**2, between(1e8, 6e8)),
    each("exp of 1e-5", np.exp, np.exp, around(1e-5)),
    each("1e-14 tanh", lambda x: 1e-14 * np.tanh(x), lambda x: 1e-14 / np.cosh(x) ** 2, around()),
    each("1e15 cos", lambda x: 1e15 * np.cos(x), lambda x: -1e15 * np.sin(x), around()),
    each("cos(150x)", lambda x: np.cos(150 * x), lambda x: -150 * np.sin(150 * x), around()),
    each("narrow bell", lambda x: np.exp(-1e4 * x * x), lambda x: -2e4 * x * np.exp(-1e4 * x * x), around(0.01)),
    each("log over 5 decades", np.log, lambda x: 1 / x, lambda rng: 10 ** rng.uniform(-2, 3, 10)),
    each("sine near 100", np.sin, np.cos, between(95, 105)),
]

NEAR_SINGULARITIES = [
    each("hinge 1e-3 away", lambda x: np.maximum(1 - x, 0) + x * x, lambda x: 2 * x - (x < 1), beside(1, 1e-3)),
    each("leaky 1e-6 away", lambda x: np.where(x > 0, x, x / 8), lambda x: np.where(x > 0, 1, 1 / 8), beside(0, 1e-6)),
    each("log 1e-6 from pole", lambda x: np.log(np.abs(x)), lambda x: 1 / x, beside(0, 1e-6)),
    each("1e-3 from pole at 2", lambda x: (x - 2) ** -2, lambda x: -2 * (x - 2) ** -3, beside(2, 1e-3)),
    each("jump 1e-3 away", lambda x: (x > 0) + np.sin(x), np.cos, beside(0, 1e-3)),
    each("logit near 1", special.logit, lambda x: 1 / (x * (1 - x)), between(0.99, 0.999)),
    each("offset of 1e3", lambda x: (np.tanh(x) + 1e3) - 1e3, lambda x: np.cosh(x) ** -2, around()),
]

PROBLEMS = [*PLAIN, *SCALED, *NEAR_SINGULARITIES]
