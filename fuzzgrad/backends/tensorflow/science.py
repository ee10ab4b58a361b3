"""The table for special functions, products, `tf.linalg` and `tf.signal`."""

from __future__ import annotations

import operator
from types import SimpleNamespace
from typing import Any

import numpy as np

from fuzzgrad.backends import limited, named, need, numpy_table
from fuzzgrad.backends.tensorflow.calls import is_complex, last_axis, tensors


def special_functions(tf: Any) -> dict[str, Any]:
    math, special = tf.math, tf.math.special

    def betainc(a: Any, b: Any, x: Any) -> Any:
        return need(len({tuple(v.shape) for v in (a, b, x)} - {()}) < 2, "only scalars broadcast") and math.betainc(
            a, b, x
        )

    def betaln(a: Any, b: Any) -> Any:
        return need(a.shape == b.shape, "the shapes must agree") and math.lbeta(tf.stack([a, b], -1))

    return {
        **numpy_table(math, "erf erfc erfinv erfcinv ndtri digamma"),
        **{name: getattr(special, f"bessel_{name}") for name in ("i0", "i0e", "i1", "i1e", "j0", "j1", "y0", "y1")},
        **{name: tensors(getattr(math, name)) for name in ("xlogy", "xlog1py")},
        "gammaln": math.lgamma,
        "loggamma": math.lgamma,
        "gammainc": tensors(math.igamma),
        "gammaincc": tensors(math.igammac),
        "betaln": tensors(betaln),
        "betainc": limited(tensors(betainc), constant=(0, 1)),
        "zeta": limited(tensors(math.zeta), constant=(0,)),
        "polygamma": lambda x, n: math.polygamma(tf.constant(n, x.dtype), x),
        "dawsn": special.dawsn,
        "expi": limited(special.expint, when=lambda x: x > 0),
        "spence": special.spence,
        "fresnel": lambda x, part: getattr(special, f"fresnel_{part}")(x),
    }


def products(tf: Any) -> dict[str, Any]:
    def matrices(function: Any) -> Any:
        def entry(x: Any, y: Any) -> Any:
            need(min(x.ndim, y.ndim) > 1 and is_complex(x) == is_complex(y), "it takes matrices of one dtype")
            return function(x, y)

        return entry

    def transposed(x: Any, y: Any) -> Any:
        flip = tf.linalg.matrix_transpose
        return tf.matmul(flip(x), flip(y), transpose_a=True, transpose_b=True)

    def adjoint(x: Any, y: Any) -> Any:
        return tf.matmul(tf.linalg.adjoint(x), tf.linalg.adjoint(y), adjoint_a=True, adjoint_b=True)

    def matvec(x: Any, y: Any) -> Any:
        return need(x.ndim > 1 and y.ndim == 1, "it takes matrices and a vector") and tf.linalg.matvec(x, y)

    def cross(x: Any, y: Any, axis: int = -1) -> Any:
        need(x.shape == y.shape and axis in (-1, x.ndim - 1), "only equal shapes, along the last axis")
        return tf.linalg.cross(x, y)

    def polyval(coefficients: Any, x: Any) -> Any:
        return need(coefficients.shape[0] > 1, "a constant is not broadcast") and tf.math.polyval(
            tf.unstack(coefficients), x
        )

    def sparse_matmul(values: Any, dense: Any, pattern: Any) -> Any:
        need(dense.ndim == 2, "it takes no vector")
        return tf.sparse.sparse_dense_matmul(tf.SparseTensor(np.argwhere(pattern), values, pattern.shape), dense)

    return {
        **numpy_table(tf, "einsum"),
        "tensordot": lambda x, y, axes=2: tf.tensordot(x, y, axes),
        "matmul": (*map(matrices, (tf.matmul, operator.matmul, transposed, adjoint)), matvec),
        "cross": cross,
        "polyval": polyval,
        "sparse_matmul": limited(sparse_matmul, lacks="layout"),
    }


def linear_algebra(tf: Any, tnp: Any) -> dict[str, Any]:
    linalg = tf.linalg

    def svd(x: Any, full_matrices: bool) -> Any:
        parts = named("parts", linalg.svd(x, full_matrices))
        return parts[1], parts[0], linalg.adjoint(parts[2])

    def eigh(x: Any) -> Any:
        pair = named("pair", linalg.eigh(x))
        return tf.math.real(pair[0]), pair[1]

    def by_columns(solver: Any) -> Any:
        def entry(a: Any, b: Any, **attrs: Any) -> Any:
            need(a.shape[:-2] == b.shape[:-2] or solver is triangular, "the leading axes do not broadcast")
            return solver(a, b[:, None], **attrs)[..., 0] if b.ndim == 1 else solver(a, b, **attrs)

        return entry

    def triangular(a: Any, b: Any, lower: bool = False, trans: int = 0) -> Any:
        return linalg.triangular_solve(tf.math.conj(a) if trans else a, b, lower, adjoint=bool(trans))

    def cho_solve(c: Any, b: Any, lower: bool) -> Any:
        return need(lower, "only a lower factor") and linalg.cholesky_solve(c, b)

    def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        need(not is_complex(x), "the norm would be complex")
        need(ord in (None, "fro", 1, 2, np.inf) or (isinstance(axis, int) and ord > 0), "it has no such order")
        axis = (-2, -1) if axis is None and ord is not None and x.ndim == 2 else axis
        return tf.norm(x, "euclidean" if ord is None else ord, axis, keepdims)

    def vector_norm(x: Any, ord: float = 2, axis: Any = None, keepdims: bool = False) -> Any:
        need(ord > 0 and not isinstance(axis, tuple), "it takes one axis, and a positive order")
        return tf.math.real(tf.norm(x, ord, axis, keepdims))

    def euclidean(x: Any, **attrs: Any) -> Any:
        return tf.math.real(tf.math.reduce_euclidean_norm(x, **attrs))

    like_numpy = SimpleNamespace(
        **{name: getattr(tnp, name) for name in ("swapaxes", "diagonal")},
        **{name: getattr(linalg, name) for name in ("det", "inv", "pinv", "expm", "sqrtm", "eig", "eigvals", "qr")},
        conj=tf.math.conj,
        real=tf.math.real,
        sum=tf.reduce_sum,
        svd=svd,
        cholesky=linalg.cholesky,
        eigvalsh=lambda x: tf.math.real(linalg.eigvalsh(x)),
        eigh=eigh,
    )
    return {
        **numpy_table(like_numpy, "det inv pinv expm sqrtm eig eigvals qr svd"),
        **limited(numpy_table(like_numpy, "cholesky eigvalsh eigh"), lacks="upper UPLO"),
        "slogdet": lambda x: tf.math.real(linalg.slogdet(x)[1]),
        "svdvals": lambda x: linalg.svd(x, compute_uv=False),
        "solve": (
            by_columns(linalg.solve),
            by_columns(lambda a, b: linalg.solve(linalg.adjoint(a), b, adjoint=True)),
        ),
        "solve_triangular": limited(by_columns(triangular), lacks="unit_diagonal"),
        "cho_solve": by_columns(cho_solve),
        "lstsq": by_columns(linalg.lstsq),
        "norm": norm,
        "vector_norm": (vector_norm, limited(euclidean, lacks="ord")),
    }


def transforms(tf: Any) -> dict[str, Any]:
    signal = tf.signal

    def promoted(x: Any) -> Any:
        return x if is_complex(x) else tf.complex(x, tf.zeros_like(x))

    def of_one_axis(function: Any) -> Any:
        return lambda x, axis=-1: last_axis(x, axis) and function(promoted(x))

    def of_last_axes(name: str) -> Any:
        def transform(x: Any, axes: tuple[int, ...]) -> Any:
            need(sorted(k % x.ndim for k in axes) == list(range(x.ndim))[-len(axes) :], "only the last axes")
            return getattr(signal, name + ("", "2d", "3d")[len(axes) - 1])(promoted(x))

        return transform

    def rfft(x: Any, n: int | None = None, axis: int = -1) -> Any:
        return last_axis(x, axis) and signal.rfft(x, n and [n])

    def irfft(x: Any, *imag: Any, n: int | None = None, axis: int = -1) -> Any:
        return last_axis(x, axis) and signal.irfft(tf.complex(x, *imag) if imag else x, n and [n])

    like_numpy = SimpleNamespace(
        **{name: of_one_axis(getattr(signal, name)) for name in ("fft", "ifft")},
        **{f"{name}n": of_last_axes(name) for name in ("fft", "ifft")},
        rfft=rfft,
        real=tf.math.real,
        imag=tf.math.imag,
    )
    table = {
        **limited(numpy_table(like_numpy, "fft ifft fftn ifftn"), lacks="n s"),
        **numpy_table(like_numpy, "rfft"),
        "irfft": irfft,
    }
    return {
        **limited(table, lacks="norm", dtypes="float64 float32 complex128 complex64"),
        **numpy_table(signal, "fftshift ifftshift"),
    }
