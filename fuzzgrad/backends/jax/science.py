"""The part of JAX's table for special functions, linear algebra, sparse matrices and segments."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.backends.numpy_like import numpy_table
from fuzzgrad.backends.tables import OpTable, conj_for, need
from fuzzgrad.ops.factors import eig_part
from fuzzgrad.ops.matrices import symmetrised
from fuzzgrad.ops.sparse import sparse_indices

_SPECIAL = """erf erfc erfcx erfinv ndtr log_ndtr ndtri dawsn owens_t gamma gammaln gammasgn loggamma digamma factorial
beta betaln poch gammainc gammaincc betainc zeta multigammaln comb i0e i1 i1e expi exp1 spence hyp1f1 hyp2f1 entr xlogy
xlog1py rel_entr kl_div boxcox boxcox1p"""
_PAIR = ("sin", "cos")


def special_functions(jnp: Any, lax: Any, special: Any) -> OpTable:
    def sph_harm_y(theta: Any, phi: Any, n: int, m: int, part: str) -> Any:
        degrees, orders = np.full(theta.shape, n), np.full(theta.shape, m)
        return getattr(special.sph_harm_y(degrees, orders, theta, phi, n_max=n), part)

    return {
        **numpy_table(special, _SPECIAL),
        "i0": (special.i0, jnp.i0),
        "jn": lambda x, n: special.bessel_jn(x, v=n)[n],
        "polygamma": lambda x, n: special.polygamma(n, x),
        "expn": lambda x, n: special.expn(n, x),
        "sici": lambda x, part: special.sici(x)[_PAIR.index(part)],
        "fresnel": lambda x, part: special.fresnel(x)[_PAIR.index(part)],
        "wofz": lambda x, y, part: getattr(special.wofz(x + 1j * y), part),
        "sph_harm_y": sph_harm_y,
        "logit": lambda x, eps=None: need(eps is None, "logit has no eps") and special.logit(x),
        "logsumexp": lambda a, b=None, **attrs: special.logsumexp(a, **attrs, **({} if b is None else {"b": b})),
    }


def linear_algebra(jnp: Any, lax: Any, scipy: Any) -> OpTable:
    """`scipy` is `jax.scipy.linalg`."""
    linalg = jnp.linalg

    def stacked(a: Any, b: Any) -> bool:
        return need(a.shape[:-2] == b.shape[:-2], "the leading axes do not broadcast")

    def cho_solve(c: Any, b: Any, lower: bool) -> Any:
        return stacked(c, b) and scipy.cho_solve(((jnp.tril if lower else jnp.triu)(c), lower), b)

    return {
        **numpy_table(linalg, "det inv pinv matrix_power norm vector_norm cond"),
        "solve": (linalg.solve, scipy.solve),
        "slogdet": (lambda x: linalg.slogdet(x)[1], lambda x: linalg.slogdet(x, method="qr")[1]),
        **numpy_table(linalg, "lstsq"),
        "solve_triangular": lambda a, b, **attrs: stacked(a, b) and scipy.solve_triangular(a, b, **attrs),
        "cho_solve": cho_solve,
        "expm": scipy.expm,
        "cholesky": (
            lambda x, **attrs: linalg.cholesky(symmetrised(x, conj_for(x), jnp), **attrs),
            lambda x, upper=False: scipy.cholesky(symmetrised(x, conj_for(x), jnp), lower=not upper),
        ),
        **numpy_table(jnp, "linalg.eigvalsh linalg.eigh linalg.eigvals"),
        "eig": lambda x: eig_part(lax.linalg.eig(x, compute_left_eigenvectors=False, enable_eigvec_derivs=True), jnp),
        **numpy_table(jnp, "linalg.svdvals linalg.svd linalg.qr"),
        "lu": lambda x, part: scipy.lu(x)["plu".index(part)],
    }


def sparse_and_segments(jax: Any, jnp: Any, sparse: Any) -> OpTable:
    def product(values: Any, dense: Any, pattern: Any, layout: str = "coo") -> Any:
        _, columns, starts = sparse_indices(pattern)
        if layout == "coo":
            return sparse().BCOO((values, jnp.array(np.argwhere(pattern))), shape=pattern.shape) @ dense
        return sparse().BCSR((values, jnp.array(columns), jnp.array(starts)), shape=pattern.shape) @ dense

    def segment_reduce(x: Any, lengths: tuple[int, ...], reduce: str, **promises: bool) -> Any:
        need(reduce != "mean", "there is no segment_mean")
        need(reduce != "prod", "a product has a gradient only if the indices are known to be unique")
        function = getattr(jax.ops, f"segment_{reduce}")
        return function(x, np.repeat(np.arange(len(lengths)), lengths), len(lengths), **promises)

    return {
        "sparse_matmul": product,
        "segment_reduce": (segment_reduce, lambda x, **attrs: segment_reduce(x, **attrs, indices_are_sorted=True)),
    }
