"""The table for special functions, `paddle.linalg`, `paddle.fft` and `paddle.geometric`."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from fuzzgrad.backends import limited, named, need, numpy_table, renamed
from fuzzgrad.backends.paddle.calls import in_place, with_keepdim


def special_functions(paddle: Any) -> dict[str, Any]:
    def polar(radius: Any, angle: Any, part: str) -> Any:
        z = paddle.polar(radius, angle)
        return z if part == "whole" else getattr(paddle, part)(z)

    def shift(function: Any) -> Any:
        return lambda x, axes=None: need(axes is None, "it fails on named axes") and function(x)

    def incomplete(function: Any) -> Any:
        return limited(lambda a, x: need(a.shape == x.shape, "it does not broadcast") and function(a, x), constant=(0,))

    transforms = "fft.fft fft.ifft fft.fftn fft.ifftn fft.rfft"
    return {
        **numpy_table(paddle, f"erf erfinv i0e i1 i1e polygamma {transforms}"),
        **{name: (getattr(paddle, name), in_place(name)) for name in ("digamma", "gammaln", "i0", "logit")},
        "loggamma": paddle.lgamma,
        "gammainc": incomplete(paddle.gammainc),
        "gammaincc": incomplete(paddle.gammaincc),
        "multigammaln": renamed(paddle.multigammaln, d="p"),
        "irfft": lambda x, *imag, **attrs: paddle.fft.irfft(paddle.complex(x, *imag) if imag else x, **attrs),
        "polar": polar,
        **{name: shift(getattr(paddle.fft, name)) for name in ("fftshift", "ifftshift")},
    }


def linear_algebra(paddle: Any) -> dict[str, Any]:
    linalg = paddle.linalg

    def by_columns(solver: Any) -> Any:
        def entry(a: Any, b: Any, **attrs: Any) -> Any:
            return solver(a, b[:, None], **attrs)[..., 0] if b.ndim == 1 else solver(a, b, **attrs)

        return entry

    def real(y: Any, x: Any) -> Any:
        """A real result of a complex `x` may have a complex dtype."""
        return paddle.real(y.astype(x.dtype)) if "complex" in str(x.dtype).lower() else y

    def triangular(a: Any, b: Any, lower: bool = False, trans: int = 0, unit_diagonal: bool = False) -> Any:
        return linalg.triangular_solve(a, b, not lower, bool(trans), unit_diagonal)

    def cho_solve(c: Any, b: Any, lower: bool) -> Any:
        return linalg.cholesky_solve(b, paddle.tril(c) if lower else paddle.triu(c), not lower)

    def lu(x: Any, part: str) -> Any:
        packed = named("packed", linalg.lu(x))
        return linalg.lu_unpack(packed[0], packed[1])["plu".index(part)]

    def lu_solve(a: Any, b: Any) -> Any:
        packed = named("packed", linalg.lu(a))
        return linalg.lu_solve(b, packed[0], packed[1])

    def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        """Without an axis, Paddle takes a matrix for a vector."""
        axis = (-2, -1) if axis is None and ord is not None and x.ndim == 2 else axis
        return linalg.norm(x, ord, axis, keepdims)

    like_numpy = SimpleNamespace(
        **{name: getattr(paddle, name) for name in ("linalg", "conj", "real", "diagonal")},
        swapaxes=lambda x, *last_two: x.mT,
    )
    names = "det inv pinv matrix_power solve cholesky eigvalsh eigh eig svdvals svd qr"
    table = numpy_table(like_numpy, " ".join(f"linalg.{name}" for name in names.split()))
    return {
        **table,
        "solve": (limited(table["solve"], dtypes="float64 float32"), by_columns(lu_solve)),
        "slogdet": lambda x: real(linalg.slogdet(x)[1], x),
        "cond": lambda x, **attrs: real(linalg.cond(x, **attrs), x),
        "expm": linalg.matrix_exp,
        "solve_triangular": by_columns(triangular),
        "cho_solve": by_columns(cho_solve),
        "lu": lu,
        "norm": norm,
        "vector_norm": with_keepdim(linalg.vector_norm, ord="p"),
    }


def segments(paddle: Any) -> dict[str, Any]:
    def ids(lengths: tuple[int, ...], reduce: str) -> Any:
        need(reduce != "prod", "there is no product")
        return paddle.to_tensor([k for k, n in enumerate(lengths) for _ in range(n)])

    def pooled(x: Any, lengths: tuple[int, ...], reduce: str) -> Any:
        need(lengths[-1], "the last index gives the count")
        index = ids(lengths, reduce)
        return getattr(paddle.geometric, f"segment_{reduce}")(x, index)

    def sent(x: Any, lengths: tuple[int, ...], reduce: str) -> Any:
        return paddle.geometric.send_u_recv(x, paddle.arange(x.shape[0]), ids(lengths, reduce), reduce, len(lengths))

    return {"segment_reduce": (pooled, sent)}
