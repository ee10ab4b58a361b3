"""The functions of `scipy.special` that some framework differentiates, each over its whole real domain.

A whole-number order is an attribute. Where SciPy returns a pair or a complex number, `part` picks one real array.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from fuzzgrad.ops.arrays import CLEAR, Array, broadcast, clamped
from fuzzgrad.ops.choices import with_options
from fuzzgrad.ops.domains import NONZERO, POSITIVE, PROBABILITY, REAL, UNIT, Domain, Interval, Shape
from fuzzgrad.ops.draw import Call, Draw, Slot, broadcasting, call
from fuzzgrad.ops.registry import binary, op, unary


def _gamma_poles(*arguments: Any) -> Array:
    """The distance to the nearest of 0, -1, -2, ..., cut to a third since these poles are steep."""
    return reduce(np.minimum, (np.abs(x - np.minimum(np.rint(x), 0)) for x in arguments)) / 3


def _component(z: Array, part: str) -> Array:
    return {"real": z.real, "imag": z.imag}[part]


def _parameters(count: int) -> Callable[[Draw], Call]:
    """The `draw` of `count` parameters and an argument. The parameters are often fixed, as many rules require."""

    def draw(d: Draw) -> Call:
        if d.chance(0.55):
            return broadcasting(count + 1)(d)
        x = d.array()
        fixed = [
            Slot((), fixed=True, scalar=True) if d.chance(0.3) else Slot(d.narrower(x.shape), fixed=True)
            for _ in range(count)
        ]
        return call(*fixed, x)

    return draw


# The error function and the normal distribution.
unary("erf", special.erf)
unary("erfc", special.erfc)
unary("erfcx", special.erfcx)
unary("erfinv", special.erfinv, domain=UNIT)
unary("erfcinv", special.erfcinv, domain=Interval(0, 2))
unary("ndtr", special.ndtr)
unary("log_ndtr", special.log_ndtr)
unary("ndtri", special.ndtri, domain=PROBABILITY)
unary("dawsn", special.dawsn)
binary("owens_t", special.owens_t)


@op(
    lambda d: call(*broadcasting(scalars=False)(d)[0], part=d.choice("real", "imag")),
    domain=(REAL, Interval(-3)),
    elementwise=True,
)
def wofz(x: Array, y: Array, *, part: str) -> Array:
    """At `x + iy`. Far below the real axis the function grows as `exp(y**2)`."""
    return _component(special.wofz(x + 1j * y), part)


# The phase is x squared, so far out no step is both short enough and representable.
@op(with_options(part=("sin", "cos")), domain=Interval(-50, 50), elementwise=True)
def fresnel(x: Array, *, part: str) -> Array:
    return special.fresnel(x)[("sin", "cos").index(part)]


# The gamma function and its relatives.
unary("gamma", special.gamma, poles=_gamma_poles)
unary("gammaln", special.gammaln, poles=_gamma_poles)
unary("gammasgn", special.gammasgn, poles=_gamma_poles, flat=True)
unary("loggamma", special.loggamma, domain=POSITIVE)
unary("rgamma", special.rgamma)
unary("digamma", special.digamma, poles=_gamma_poles)
unary("factorial", lambda x: special.gamma(x + 1), domain=POSITIVE)
binary("beta", special.beta, poles=_gamma_poles)
binary("betaln", special.betaln, poles=lambda a, b: _gamma_poles(a, b, a + b))
binary("poch", special.poch, poles=lambda z, m: _gamma_poles(z + m))
op(_parameters(1), "gammainc", domain=POSITIVE, elementwise=True)(special.gammainc)
op(_parameters(1), "gammaincc", domain=POSITIVE, elementwise=True)(special.gammaincc)
op(_parameters(2), "betainc", domain=(POSITIVE, POSITIVE, PROBABILITY), elementwise=True)(special.betainc)
op(_parameters(1), "zeta", domain=(Interval(1), POSITIVE), elementwise=True)(lambda x, q: special.zeta(x, q))


@op(with_options(n=(0, 1, 1, 2, 3)), poles=lambda x, n: _gamma_poles(x), elementwise=True)
def polygamma(x: Array, *, n: int) -> Array:
    return special.digamma(x) if n == 0 else (-1) ** (n + 1) * math.factorial(n) * special.zeta(n + 1, x)


@op(with_options(d=(1, 2, 3, 4)), domain=lambda x, d: Interval((d - 1) / 2), elementwise=True)
def multigammaln(x: Array, *, d: int) -> Array:
    return special.gammaln(x[..., None] - np.arange(d) / 2).sum(-1) + d * (d - 1) / 4 * math.log(math.pi)


@op(
    lambda d: call(*broadcasting()(d)[0], repetition=d.chance(0.3)),
    domain=(Interval(1), POSITIVE),
    poles=lambda n, k, repetition=False: CLEAR if repetition else n - k,
    elementwise=True,
)
def comb(n: Array, k: Array, *, repetition: bool = False) -> Array:
    """Zero where `k` exceeds `n`."""
    return special.comb(n, k, repetition=repetition)


# Bessel functions.
unary("i0", special.i0)
unary("i0e", special.i0e, kinks=lambda x: x)
unary("i1", special.i1)
unary("i1e", special.i1e)
unary("j0", special.j0)
unary("j1", special.j1)
unary("y0", special.y0, domain=POSITIVE)
unary("y1", special.y1, domain=POSITIVE)
_ORDERS = (0, 1, 2, 3, -1, 0.5, 2.5)


def _real_valued(x: Any, v: float) -> Domain:
    """Only a whole order gives real values on the negative axis."""
    return REAL if v == int(v) else POSITIVE


# The usual downward recurrence holds only for arguments well below the order that it starts from.
@op(with_options(n=(0, 1, 2, 3)), domain=Interval(-20, 20), elementwise=True)
def jn(x: Array, *, n: int) -> Array:
    return special.jv(n, x)


@op(with_options(n=(0, 1, 2, 3)), domain=POSITIVE, elementwise=True)
def yn(x: Array, *, n: int) -> Array:
    return special.yn(n, x)


@op(with_options(v=_ORDERS), domain=_real_valued, elementwise=True)
def iv(x: Array, *, v: float) -> Array:
    return special.iv(v, x)


@op(with_options(v=_ORDERS), domain=_real_valued, kinks=lambda x, v: CLEAR if v else x, elementwise=True)
def ive(x: Array, *, v: float) -> Array:
    return special.ive(v, x)


# Integrals and series.
unary("expi", special.expi, domain=NONZERO)
unary("exp1", special.exp1, domain=POSITIVE)
unary("spence", special.spence, domain=POSITIVE)


@op(with_options(n=(0, 1, 2, 3, 5)), domain=POSITIVE, elementwise=True)
def expn(x: Array, *, n: int) -> Array:
    return special.expn(n, x)


@op(with_options(part=("sin", "cos")), domain=lambda x, part: REAL if part == "sin" else POSITIVE, elementwise=True)
def sici(x: Array, *, part: str) -> Array:
    return special.sici(x)[("sin", "cos").index(part)]


# SciPy's own sums lose their digits with larger parameters, and a reference must not.
_MODERATE = Interval(-8, 8)
op(broadcasting(3), "hyp1f1", domain=(_MODERATE, _MODERATE, REAL), poles=lambda a, b, x: _gamma_poles(b))(
    special.hyp1f1
)


def _gauss(a: Array, b: Array, c: Array, x: Array) -> Array:
    """The defining series. SciPy's transformations jump where a difference of parameters is nearly whole."""
    a, b, c, x = (np.asarray(v)[..., None] for v in (a, b, c, x))
    reach = float(np.abs(x).max())
    # Term k is of the size of k**growth * reach**k, and the sum runs until that is below rounding.
    growth = max(float((a + b - c).max()), 0)
    k = np.arange(30.0 + int(min(2000, -(42 + 3 * growth) / math.log(max(reach, 0.1)))) if reach < 1 else 30)
    return 1 + ((a + k) * (b + k) / ((c + k) * (k + 1)) * x).cumprod(-1).sum(-1)


_SMALL = Interval(-3.5, 3.5)
op(broadcasting(4), "hyp2f1", domain=(_SMALL, _SMALL, _SMALL, UNIT), poles=lambda a, b, c, x: _gamma_poles(c))(_gauss)


def _harmonic(d: Draw) -> Call:
    theta, n = d.array(1, 1), d.integer(0, 3)
    return call(theta, d.shaped(*theta.shape), n=n, m=d.integer(-n, n), part=d.choice("real", "imag"))


@op(_harmonic, domain=(Interval(0, math.pi), REAL), elementwise=True)
def sph_harm_y(theta: Array, phi: Array, *, n: int, m: int, part: str) -> Array:
    """`theta` is the polar angle. Older SciPy lacks this name."""
    scale = math.sqrt((2 * n + 1) / (4 * math.pi) * math.factorial(n - m) / math.factorial(n + m))
    return _component(scale * special.lpmv(m, n, np.cos(theta)) * np.exp(1j * m * phi), part)


# Logarithms and entropies.
unary("entr", special.entr, domain=POSITIVE)
binary("xlogy", special.xlogy, domain=(REAL, POSITIVE))
binary("xlog1py", special.xlog1py, domain=(REAL, Interval(-1)))
binary("rel_entr", special.rel_entr, domain=POSITIVE)
binary("kl_div", special.kl_div, domain=POSITIVE)
binary("boxcox", special.boxcox, domain=(POSITIVE, REAL))
binary("boxcox1p", special.boxcox1p, domain=(Interval(-1), REAL))


@op(
    with_options(eps=(None, None, None, 0.125, 0.25)),
    domain=lambda x, eps=None: PROBABILITY if eps is None else Interval(-0.5, 1.5),
    kinks=lambda x, eps=0.0: np.abs(x - 0.5) - (0.5 - (eps or 0.0)),
    elementwise=True,
)
def logit(x: Array, *, eps: float | None = None) -> Array:
    """With `eps`, the operand is first clipped to `[eps, 1 - eps]`."""
    return special.logit(x if eps is None else clamped(x, eps, 1 - eps))


class _Weights(Interval):
    """Weights often serve as a mask, so exact zeros are their commonest awkward value."""

    def special(self, shape: Shape, rng: np.random.Generator) -> Array:
        if rng.random() < 0.4:
            return super().special(shape, rng)
        x = np.where(rng.random(shape) < 0.15, 0.0, np.abs(self.sample(shape, rng)) + 0.25)
        x.flat[rng.integers(x.size)] = 0
        return x


def _logsumexp(d: Draw) -> Call:
    a = d.array()
    b = d.shaped(*(a.shape if d.chance(0.7) else d.partner(a.shape))) if d.chance(0.6) else None
    # Libraries disagree on what `keepdims` keeps of a 0-d input. The axes are those of `a` and `b` broadcast together.
    return call(a, b, axis=d.axes(max(a.ndim, b.ndim) if b else a.ndim), keepdims=a.ndim > 0 and d.chance(0.4))


def _net_weight(a: Array, b: Array | None = None, *, axis: Any = None, keepdims: bool = False) -> Array:
    """How much of the sum is left after cancellation, against its largest exponential."""
    if b is None:
        return CLEAR
    a, b = broadcast(a, b)
    scaled = np.exp(a - a.max(axis, keepdims=True))
    return np.maximum((b * scaled).sum(axis), 0) / (1 + 4 * (np.abs(b) * scaled).sum(axis))


@op(_logsumexp, domain=(REAL, _Weights(-0.3)), poles=_net_weight)
def logsumexp(a: Array, b: Array | None = None, *, axis: Any = None, keepdims: bool = False) -> Array:
    """`log(sum(b * exp(a)))`. A weight may be zero or negative while the sum is positive."""
    if b is not None:
        a, b = broadcast(a, b)
    top = a.max(axis, keepdims=True)
    out = top + np.log((np.exp(a - top) * (1 if b is None else b)).sum(axis, keepdims=True))
    return out if keepdims else out.squeeze(axis)
