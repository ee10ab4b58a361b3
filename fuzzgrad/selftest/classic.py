"""The classic self-test: nine functions with known gradients, which a checker must pass, and reject when corrupted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzgrad.errors import UsageError
from fuzzgrad.noise import KINDS, Kind, corrupt
from fuzzgrad.oracle import compare_gradients
from fuzzgrad.report.summary import CurvePoint

Elementwise = Callable[[np.ndarray], np.ndarray]
Checker = Callable[[Callable[..., Any], Any, Any], str]

FUNCTIONS: dict[str, tuple[Elementwise, Elementwise]] = {
    "x^3": (lambda x: x**3, lambda x: 3 * x**2),
    "x^2": (np.square, lambda x: 2 * x),
    "|x|": (np.abs, np.sign),
    "log|x|": (lambda x: np.log(np.abs(x)), lambda x: 1 / x),
    "sqrt|x|": (lambda x: np.sqrt(np.abs(x)), lambda x: np.sign(x) / (2 * np.sqrt(np.abs(x)))),
    "1/x": (lambda x: 1 / x, lambda x: -1 / x**2),
    "sign(sin(1/x))": (lambda x: np.sign(np.sin(1 / x)), np.zeros_like),
    "x*sin(1/x)": (lambda x: x * np.sin(1 / x), lambda x: np.sin(1 / x) - np.cos(1 / x) / x),
    "sin(1/x)": (lambda x: np.sin(1 / x), lambda x: -np.cos(1 / x) / x**2),
}
SHAPE, LOW, HIGH = (3, 4), 0.5, 10.0
# The defaults of `check_numerical_grads`, which set the size of the classic noise.
ATOL, RTOL = 1e-2, 0.1
# Each curve goes down to where the dtype itself cannot hold the noise, or no checker finds it.
SIZES = {
    "float64": (1.0, 1e-1, 1e-2, 1e-3, 1e-5, 1e-7, 1e-8, 1e-9, 1e-10),
    "float32": (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5),
    "float16": (1.0, 1e-1, 1e-2),
}


@dataclass(frozen=True)
class ClassicResult:
    """One checker on the sum of one or two functions, called by position or by keyword.

    `verdict` is what it said of the true gradient, and `rejected` the kinds of noise that it failed.
    """

    checker: str
    functions: tuple[str, ...]
    keywords: bool
    verdict: str
    rejected: tuple[Kind, ...]

    @property
    def ok(self) -> bool:
        return self.verdict == "pass" and self.rejected == KINDS


def _compare(f: Callable[..., Any], inputs: Any, grads: Any) -> str:
    return str(compare_gradients(f, inputs, grads, locate=False).verdict)


def raising(check: Callable[..., object]) -> Checker:
    """The verdict of a checker that raises, such as `compat.check_numerical_grads`."""

    def verdict(f: Callable[..., Any], inputs: Any, grads: Any) -> str:
        try:
            check(f, inputs, grads)
        except AssertionError:
            return "fail"
        except ValueError:
            return "inconclusive"
        return "pass"

    return verdict


def checkers(others: dict[str, Callable[..., object]] | None = None) -> dict[str, Checker]:
    """`compare_gradients` and the given checkers that raise, which live in a layer above this one."""
    return {"compare_gradients": _compare, **{name: raising(check) for name, check in (others or {}).items()}}


def classic_noise(grad: np.ndarray) -> float:
    """Twice the distance that `check_numerical_grads` allows by default."""
    return 2 * (RTOL * float(np.linalg.norm(grad)) + ATOL * math.sqrt(grad.size))


def trial(
    name: str, check: Checker, functions: Sequence[str], points: Sequence[np.ndarray], keywords: bool, seed: int
) -> ClassicResult:
    """Check the true gradients of a sum of classic functions, and then each kind of noise on one of them."""
    rng = np.random.default_rng(seed)
    keys = ("x", "y")[: len(functions)]

    def f(*args: np.ndarray, **kwargs: np.ndarray) -> Any:
        values = args or [kwargs[key] for key in keys]
        return sum(np.sum(FUNCTIONS[function][0](value)) for function, value in zip(functions, values, strict=True))

    def verdict(grads: list[np.ndarray]) -> str:
        if keywords:
            return check(f, dict(zip(keys, points, strict=True)), dict(zip(keys, grads, strict=True)))
        return check(f, list(points), grads)

    true = [FUNCTIONS[function][1](point) for function, point in zip(functions, points, strict=True)]
    rejected = []
    for kind in KINDS:
        corrupted, which = list(true), int(rng.integers(len(true)))
        corrupted[which] = corrupt(true[which], classic_noise(true[which]), kind, rng)
        if verdict(corrupted) == "fail":
            rejected.append(kind)
    return ClassicResult(name, tuple(functions), keywords, verdict(true), tuple(rejected))


def classic(seed: int = 0, others: dict[str, Callable[..., object]] | None = None) -> list[ClassicResult]:
    """Every function alone and all 81 pairs, by position and by keyword, for `compare_gradients` and `others`.

    `others` names checkers that raise on a mismatch: `{"check_numerical_grads": compat.check_numerical_grads}`.
    """
    rng = np.random.default_rng(seed)
    results = []
    for functions in [*itertools.product(FUNCTIONS), *itertools.product(FUNCTIONS, repeat=2)]:
        for keywords in (False, True):
            points, noise = [rng.uniform(LOW, HIGH, SHAPE) for _ in functions], int(rng.integers(2**32))
            results += [trial(*checker, functions, points, keywords, noise) for checker in checkers(others).items()]
    return results


def noise_curve(
    seed: int = 0, trials: int = 8, others: dict[str, Callable[..., object]] | None = None
) -> list[CurvePoint]:
    """The share of corrupted gradients rejected, for each checker, dtype, kind and size of noise, largest first.

    Each point takes the functions in turn for `trials` trials, leaving out the one whose gradient has no norm.

    >>> [point.share for point in noise_curve(trials=1) if point.dtype == "float64" and point.size == 1e-5]
    [1.0, 1.0]
    """
    if trials < 1:
        raise UsageError(f"trials must be at least 1, got {trials}")
    sloped = [pair for pair in FUNCTIONS.values() if pair[1] is not np.zeros_like]
    curve = []
    for (name, check), (dtype, sizes), kind in itertools.product(checkers(others).items(), SIZES.items(), KINDS):
        for size in sizes:
            # The same points at every size and for every checker, so that a curve shows the size alone.
            rng, rejected = np.random.default_rng(seed), 0
            for function, derivative in itertools.islice(itertools.cycle(sloped), trials):
                x = rng.uniform(LOW, HIGH, SHAPE).astype(dtype)
                true = derivative(x.astype(np.float64))
                corrupted = corrupt(true, size * float(np.linalg.norm(true)), kind, rng).astype(dtype)
                rejected += check(lambda x, function=function: np.sum(function(x)), [x], [corrupted]) == "fail"
            curve.append(CurvePoint(name, dtype, kind, size, rejected, trials))
    return curve
