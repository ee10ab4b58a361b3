"""NumPy's elementwise functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array, clamped
from fuzzgrad.ops.domains import NONZERO, POSITIVE, REAL, UNIT, Domain, Interval, from_integers
from fuzzgrad.ops.draw import Call, Draw, Slot, broadcasting, call
from fuzzgrad.ops.registry import binary, op, unary
from fuzzgrad.program.dtypes import COMPLEX, is_complex

unary("negative", np.negative)
unary("positive", np.positive)
unary("copy", np.copy)
unary("conjugate", np.conjugate)
unary("real", np.real)
unary("real_if_close", np.real_if_close)
unary("nan_to_num", np.nan_to_num)
unary("square", np.square)
unary("reciprocal", np.reciprocal, domain=NONZERO)
unary("sqrt", np.sqrt, domain=POSITIVE)
unary("rsqrt", lambda x: 1 / np.sqrt(x), domain=POSITIVE)
unary("cbrt", np.cbrt, domain=NONZERO)
unary("abs", np.abs, kinks=lambda x: x)
unary("fabs", np.fabs, kinks=lambda x: x)
unary("exp", np.exp)
unary("exp2", np.exp2)
unary("expm1", np.expm1)
unary("log", np.log, domain=POSITIVE)
unary("log2", np.log2, domain=POSITIVE)
unary("log10", np.log10, domain=POSITIVE)
unary("log1p", np.log1p, domain=Interval(-1))
unary("sin", np.sin)
unary("cos", np.cos)
unary("tan", np.tan, poles=lambda x: np.cos(x) / 4)
unary("arcsin", np.arcsin, domain=UNIT)
unary("arccos", np.arccos, domain=UNIT)
unary("arctan", np.arctan)
unary("sinh", np.sinh)
unary("cosh", np.cosh)
unary("tanh", np.tanh)
unary("arcsinh", np.arcsinh)
unary("arccosh", np.arccosh, domain=Interval(1))
unary("arctanh", np.arctanh, domain=UNIT)
unary("sinc", np.sinc)
unary("deg2rad", np.deg2rad)
unary("rad2deg", np.rad2deg)
unary("radians", np.radians)
unary("degrees", np.degrees)
unary("imag", np.imag, flat=True)
unary("angle", np.angle, poles=lambda x: x, flat=True)
# Before NumPy 2, the sign of a complex number was that of its real part.
unary("sign", lambda x: x / np.abs(x) if is_complex(x) else np.sign(x), poles=lambda x: x, flat=True)
unary("floor", np.floor, poles=from_integers, flat=True)
unary("ceil", np.ceil, poles=from_integers, flat=True)
unary("trunc", np.trunc, poles=from_integers, flat=True)
unary("rint", np.rint, poles=lambda x: from_integers(x + 0.5), flat=True)
unary("frac", lambda x: x - np.trunc(x), poles=from_integers)

binary("add", np.add)
binary("subtract", np.subtract)
binary("multiply", np.multiply)
binary("divide", np.divide, domain=(REAL, NONZERO))
binary("maximum", np.maximum, kinks=np.subtract)
binary("minimum", np.minimum, kinks=np.subtract)
binary("fmax", np.fmax, kinks=np.subtract)
binary("fmin", np.fmin, kinks=np.subtract)
binary("logaddexp", np.logaddexp)
binary("logaddexp2", np.logaddexp2)
binary("hypot", np.hypot, poles=np.hypot)
binary("arctan2", np.arctan2, poles=lambda y, x: np.hypot(y, np.maximum(x, 0)))  # The cut is the negative x axis.
binary("copysign", np.copysign, domain=(REAL, NONZERO), poles=lambda x, y: x)
binary("remainder", np.remainder, domain=(REAL, NONZERO), poles=lambda x, y: from_integers(np.divide(x, y)))
binary("fmod", np.fmod, domain=(REAL, NONZERO), poles=lambda x, y: from_integers(np.maximum(np.abs(x / y), 0.5)))
binary("floor_divide", np.floor_divide, domain=(REAL, NONZERO), poles=lambda x, y: from_integers(x / y), flat=True)
binary("greater", np.greater, poles=np.subtract, flat=True)


def _gap(x: Array, y: Array) -> Array:
    """A tensor always ties with itself, so comparing the two has no jump."""
    return np.ones(np.shape(x)) if x is y else np.subtract(x, y)


for _name in ("less", "less_equal", "greater_equal", "equal", "not_equal"):
    binary(_name, getattr(np, _name), poles=_gap, flat=True)


def _power(d: Draw) -> Call:
    if d.chance(0.5):
        return broadcasting()(d)
    return call(d.array(), d.constant(d.choice(0, 0.0, 0.0, 1, 1.0, 2, 2.0, 3, 3.0, -1, -2.0, 0.5, -0.5, 2.5)))


def _power_domain(base: Any, exponent: Any) -> tuple[Domain, Domain]:
    """A fixed whole exponent makes a polynomial or its reciprocal, which is smooth for negative bases too."""
    known = exponent.value if isinstance(exponent, Slot) else exponent
    if isinstance(known, int | float) and known == int(known):
        return REAL if known >= 0 else NONZERO, REAL
    return POSITIVE, REAL


op(_power, "power", domain=_power_domain, elementwise=True)(np.power)
op(_power, "float_power", domain=_power_domain, elementwise=True)(np.float_power)


def _ldexp(d: Draw) -> Call:
    x = d.array()
    return call(x, d.constant(d.indices(4, d.narrower(x.shape))))


op(_ldexp, "ldexp", elementwise=True)(np.ldexp)


def _where(d: Draw) -> Call:
    (x, y), _ = broadcasting()(d)
    return call(d.constant(d.mask(d.partner(np.broadcast_shapes(x.shape, y.shape)))), x, y)


op(_where, "where", elementwise=True)(lambda mask, x, y: np.where(mask, x, y))


def _clip(d: Draw) -> Call:
    x = d.array()
    if d.chance(0.4):
        low = d.choice(-1.0, -0.5, 0.0, 0.25)
        return call(x, d.constant(low), d.constant(low + d.choice(0.0, 0.5, 1.0, 2.0)))
    bound = d.shaped(*d.partner(x.shape))
    return call(x, bound, bound if d.chance(0.3) else d.shaped(*d.narrower(x.shape)))


@op(_clip, kinks=lambda x, low, high: np.minimum(np.abs(x - low), np.abs(np.maximum(x, low) - high)), elementwise=True)
def clip(x: Array, low: Array, high: Array) -> Array:
    """Where the bounds cross, `high` wins."""
    return clamped(x, low, high)


@op(broadcasting(3, scalars=False), elementwise=True)
def lerp(start: Array, end: Array, weight: Array) -> Array:
    return start + weight * (end - start)


@op(lambda d: call(d.array(), dtype=d.choice(*d.dtypes)), elementwise=True)
def cast(x: Array, *, dtype: str) -> Array:
    """The judge adds the cast's rounding to the error bar. A real value may become complex, but not the reverse."""
    if is_complex(x) and dtype not in COMPLEX:
        raise ValueError("a cast cannot drop the imaginary part")
    return x + 0j if dtype in COMPLEX else x


@op(lambda d: call(d.array(), d.constant(np.ones(d.shape(0, 2), d.choice(*d.dtypes)))))
def cast_like(x: Array, like: Array) -> Array:
    return cast(x, dtype="complex128" if is_complex(like) else "float64")


def _full_like(d: Draw) -> Call:
    return call(d.array(), fill_value=d.choice(0.0, 1.0, -2.5))


@op(_full_like, flat=True, elementwise=True)
def full_like(x: Array, *, fill_value: float) -> Array:
    return np.full_like(x, fill_value)


unary("zeros_like", np.zeros_like, flat=True)
unary("ones_like", np.ones_like, flat=True)
