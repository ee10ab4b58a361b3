"""The part of autograd's table for special functions, linear algebra, transforms and convolutions."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.numpy_like import numpy_table
from fuzzgrad.backends.tables import OpTable, conj_for, need
from fuzzgrad.ops.arrays import Ints, bias_shape, unchanged
from fuzzgrad.ops.factors import svd_part
from fuzzgrad.ops.windows import per_axis

_SPECIAL = """expit erf erfc erfinv erfcinv gamma gammaln gammasgn rgamma beta betaln betainc gammainc gammaincc i0 i1
j0 j1 y0 y1"""


def special_functions(special: Any) -> OpTable:
    def logsumexp(a: Any, b: Any = None, **attrs: Any) -> Any:
        if b is None:
            return special.logsumexp(a, **attrs)
        # autograd traces no keyword argument.
        return special.logsumexp(a, attrs.pop("axis", None), b, **attrs)

    return {
        **numpy_table(special, _SPECIAL),
        "digamma": (special.digamma, special.psi),
        "polygamma": lambda x, n: special.polygamma(n, x),
        "multigammaln": lambda x, d: special.multigammaln(x, d),
        "jn": lambda x, n: special.jn(n, x),
        "yn": lambda x, n: special.yn(n, x),
        "iv": lambda x, v: special.iv(v, x),
        "ive": lambda x, v: special.ive(v, x),
        "logit": lambda x, eps=None: need(eps is None, "logit has no eps") and special.logit(x),
        "logsumexp": logsumexp,
        "log_softmax": lambda x, axis: x - special.logsumexp(x, axis=axis, keepdims=True),
    }


def linear_algebra(anp: Any, scipy: Any) -> OpTable:
    linalg = anp.linalg

    return {
        **numpy_table(linalg, "det inv pinv solve norm"),
        **numpy_table(scipy, "sqrtm solve_sylvester solve_triangular"),
        **numpy_table(anp, "linalg.slogdet linalg.cholesky linalg.eigh linalg.eig"),
        "svd": lambda x, part, full_matrices: svd_part(
            linalg.svd(x, full_matrices), part, x.shape, conj_for(x, anp.conj)
        ),
        "svdvals": lambda x: linalg.svd(x, compute_uv=False),
    }


def transforms(anp: Any) -> OpTable:
    def spellings(function: Any, argument: Any = unchanged, order: str = "n axis norm") -> Any:
        """By keyword and by position, since the rules parse the arguments for themselves."""

        def entry(*operands: Any, part: str = "whole", by_position: bool = False, **attrs: Any) -> Any:
            positional = [attrs.pop(key, -1 if key == "axis" else None) for key in order.split() if by_position]
            out = function(argument(*operands), *positional, **attrs)
            return out if part == "whole" else getattr(anp, part)(out)

        return entry, lambda *operands, **attrs: entry(*operands, by_position=True, **attrs)

    return {
        **numpy_table(anp.fft, "fftshift ifftshift"),
        **{name: spellings(getattr(anp.fft, name)) for name in ("fft", "rfft", "ifft")},
        **{name: spellings(getattr(anp.fft, name), order="s axes norm") for name in ("fftn", "ifftn")},
        "irfft": spellings(anp.fft.irfft, lambda x, *imag: x + 1j * imag[0] if imag else x),
    }


def convolutions(anp: Any, signal: Any) -> OpTable:
    def convolve(x: Any, y: Any, mode: str) -> Any:
        need(mode != "same" or x.shape >= y.shape, "the result has the length of the first operand")
        return signal.convolve(x, y, mode=mode)

    def conv(
        x: Any, weight: Any, bias: Any = None, stride: Ints = 1, padding: Ints = 0, dilation: Ints = 1, groups: int = 1
    ) -> Any:
        count, ndim = x.ndim - 2, x.ndim
        need(groups == 1 and set(per_axis(dilation, count)) == {1}, "convolve has no groups and no dilation")
        if padding:
            x = anp.pad(x, [(0, 0), (0, 0), *((p, p) for p in per_axis(padding, count))], "constant")
        space, flipped = list(range(2, ndim)), weight[(..., *[slice(None, None, -1)] * count)]
        y = signal.convolve(x, flipped, axes=(space, space), dot_axes=([1], [1]), mode="valid")
        if stride != 1:
            y = y[(..., *(slice(None, None, step) for step in per_axis(stride, count)))]
        return y if bias is None else y + anp.reshape(bias, bias_shape(ndim, 1))

    return {"convolve": convolve, **{f"conv{count}d": conv for count in (1, 2, 3)}}
