"""The derivative of each op: `rule(g, y, *operands, **attrs)` returns a cotangent, or None, for each operand.

The tape sums over broadcast axes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzgrad.autodiff import structured, transforms
from fuzzgrad.autodiff.structured import Rule, sum_to
from fuzzgrad.ops.arrays import Array, bias_shape
from fuzzgrad.program.dtypes import is_complex, widen

LN2, LN10 = math.log(2), math.log(10)


def _sinc_slope(x: Array, y: Array) -> Array:
    # The closed form cancels near 0, where the series takes over.
    t = np.pi * widen(x)
    series = np.pi * t * (-1 / 3 + t**2 * (1 / 30 - t**2 / 840))
    return np.where(np.abs(t) < 0.02, series, np.pi * (t * np.cos(t) - np.sin(t)) / t**2)


# Each maps the operand and the result to the slope.
_SLOPES: dict[str, Callable[[Array, Array], Any]] = {
    **dict.fromkeys(("positive", "copy", "real", "real_if_close", "nan_to_num"), lambda x, y: 1),
    "frac": lambda x, y: 1,
    "negative": lambda x, y: -1,
    "square": lambda x, y: 2 * x,
    "reciprocal": lambda x, y: -y * y,
    "sqrt": lambda x, y: 0.5 / y,
    "rsqrt": lambda x, y: -0.5 * y / x,
    "cbrt": lambda x, y: y / (3 * x),
    "abs": lambda x, y: x.conj() / y if is_complex(x) else np.sign(x),
    "imag": lambda x, y: -1j * is_complex(x),
    "angle": lambda x, y: -1j / x if is_complex(x) else 0,
    "fabs": lambda x, y: np.sign(x),
    "exp": lambda x, y: y,
    "exp2": lambda x, y: y * LN2,
    "expm1": lambda x, y: np.exp(x),
    "log": lambda x, y: 1 / x,
    "log2": lambda x, y: 1 / (x * LN2),
    "log10": lambda x, y: 1 / (x * LN10),
    "log1p": lambda x, y: 1 / (1 + x),
    "sin": lambda x, y: np.cos(x),
    "cos": lambda x, y: -np.sin(x),
    "tan": lambda x, y: 1 + y * y,
    "arcsin": lambda x, y: 1 / np.sqrt(1 - x * x),
    "arccos": lambda x, y: -1 / np.sqrt(1 - x * x),
    "arctan": lambda x, y: 1 / (1 + x * x),
    "sinh": lambda x, y: np.cosh(x),
    "cosh": lambda x, y: np.sinh(x),
    "tanh": lambda x, y: (1 - y) * (1 + y) if is_complex(x) else 1 / np.cosh(x) ** 2,
    "arcsinh": lambda x, y: 1 / np.sqrt(1 + x * x),
    "arccosh": lambda x, y: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda x, y: 1 / (1 - x * x),
    "sinc": _sinc_slope,
    **dict.fromkeys(("deg2rad", "radians"), lambda x, y: math.pi / 180),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x, y: 180 / math.pi),
    "relu": lambda x, y: x > 0,
    "expit": lambda x, y: y * (1 - y),
}


def _chain(slope: Callable[[Array, Array], Any]) -> Rule:
    return lambda g, y, x: [g * slope(x, y)]


def _power(g: Array, y: Array, base: Any, exponent: Any) -> list[Any]:
    base = base + 0j if is_complex(y) else base
    # x ** 0 is constant, also at 0.
    return [g * np.where(exponent == 0, 0, exponent * np.power(base, exponent - 1.0)), g * y * np.log(base)]


def _clip(g: Array, y: Array, x: Array, low: Any, high: Any) -> list[Any]:
    capped = np.maximum(x, low) >= high
    return [g * (~capped & (x > low)), g * (~capped & (x <= low)), g * capped]


_FLAT = "floor ceil trunc rint floor_divide greater full_like zeros_like ones_like"

RULES: dict[str, Rule] = {
    **{name: _chain(slope) for name, slope in _SLOPES.items()},
    **dict.fromkeys(_FLAT.split(), lambda *args, **attrs: []),
    **dict.fromkeys(("cast", "cast_like"), lambda g, *args, **attrs: [g]),
    "conjugate": lambda g, y, x: [g.conj()],
    "sign": lambda g, y, x: [1j * (g * y).imag / x] if is_complex(x) else [],
    "dropout": lambda g, y, x, mask, p: [g * mask / (1 - p)],
    "add": lambda g, y, a, b: [g, g],
    "subtract": lambda g, y, a, b: [g, -g],
    "multiply": lambda g, y, a, b: [g * b, g * a],
    "divide": lambda g, y, a, b: [g / b, -g * y / b],
    **dict.fromkeys(("maximum", "fmax"), lambda g, y, a, b: [g * (a >= b), g * (a < b)]),
    **dict.fromkeys(("minimum", "fmin"), lambda g, y, a, b: [g * (a <= b), g * (a > b)]),
    "logaddexp": lambda g, y, a, b: [g / (1 + np.exp(b - a)), g / (1 + np.exp(a - b))],
    "logaddexp2": lambda g, y, a, b: [g / (1 + np.exp2(b - a)), g / (1 + np.exp2(a - b))],
    "hypot": lambda g, y, a, b: [g * a / y, g * b / y],
    "arctan2": lambda g, y, a, b: [g * b / (a * a + b * b), -g * a / (a * a + b * b)],
    "copysign": lambda g, y, a, b: [g * np.sign(a) * np.sign(b)],
    "remainder": lambda g, y, a, b: [g, -g * np.floor(np.divide(a, b))],
    "fmod": lambda g, y, a, b: [g, -g * np.trunc(np.divide(a, b))],
    "power": _power,
    "float_power": _power,
    "ldexp": lambda g, y, x, n: [np.ldexp(g, n)],
    "where": lambda g, y, mask, a, b: [None, g * mask, g * ~mask],
    "masked_fill": lambda g, y, x, mask, value: [g * ~mask, None, g * mask],
    "clip": _clip,
    "lerp": lambda g, y, start, end, weight: [g * (1 - weight), g * weight, g * (end - start)],
    "softmax": lambda g, y, x, axis: [y * (g - np.sum(g * y, axis, keepdims=True))],
    "log_softmax": lambda g, y, x, axis: [g - np.exp(y) * np.sum(g, axis, keepdims=True)],
    "bias_add": lambda g, y, x, b, axis: [g, sum_to(g, b.reshape(bias_shape(x.ndim, axis))).ravel()],
    **structured.RULES,
    **transforms.RULES,
}
