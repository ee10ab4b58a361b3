"""The table for `torch.linalg`, `torch.special`, `torch.fft` and `torch.sparse`."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.tables import OpTable, Spelling, conj_for, holds_complex, need
from fuzzgrad.backends.torch.calls import in_place, renamed, same_name
from fuzzgrad.ops.arrays import part_of
from fuzzgrad.ops.factors import eig_part, eigh_part, eigvals_part, qr_part, svd_part
from fuzzgrad.ops.sparse import sparse_indices


def linalg(torch: Any) -> OpTable:
    la = torch.linalg

    def symmetric(x: Any) -> Any:
        """As `symmetrised`, but through `mT`, which is another op to torch than `swapaxes`."""
        return (x + (x.mH if holds_complex(x) else x.mT)) / 2

    def by_columns(solver: Spelling) -> Spelling:
        def entry(a: Any, b: Any, **attrs: Any) -> Any:
            return solver(a, b[:, None], **attrs)[..., 0] if b.ndim == 1 else solver(a, b, **attrs)

        return entry

    def triangular(a: Any, b: Any, lower: bool = False, trans: int = 0, unit_diagonal: bool = False) -> Any:
        return la.solve_triangular(a.mT if trans else a, b, upper=lower == bool(trans), unitriangular=unit_diagonal)

    def older_triangular(a: Any, b: Any, lower: bool = False, trans: int = 0, unit_diagonal: bool = False) -> Any:
        return torch.triangular_solve(b, a, not lower, bool(trans), unit_diagonal)[0]

    def cho_solve(c: Any, b: Any, lower: bool) -> Any:
        return torch.cholesky_solve(b, c.tril() if lower else c.triu(), upper=not lower)

    def lu_solve(a: Any, b: Any) -> Any:
        return la.lu_solve(la.lu_factor(a)[0], la.lu_factor(a)[1], b)

    def older_norm(x: Any, ord: float = 2, **attrs: Any) -> Any:
        return renamed(torch.norm)(x, p=ord, **attrs)

    return {
        **same_name(la, "det inv pinv matrix_power norm cond svdvals"),
        "expm": la.matrix_exp,
        "slogdet": lambda x: la.slogdet(x)[1],
        "solve": (la.solve, by_columns(lu_solve)),
        "solve_triangular": (by_columns(triangular), by_columns(older_triangular)),
        "cho_solve": by_columns(cho_solve),
        "lstsq": lambda a, b: la.lstsq(a, b)[0],
        "diag_embed": renamed(torch.diag_embed),
        "vector_norm": (renamed(la.vector_norm), older_norm),
        "cholesky": lambda x, **attrs: la.cholesky(symmetric(x), **attrs),
        "eigvalsh": lambda x, **attrs: la.eigvalsh(symmetric(x), **attrs),
        "eigh": lambda x, part, **attrs: eigh_part(la.eigh(symmetric(x), **attrs), part, conj_for(x)),
        "eigvals": lambda x: eigvals_part(la.eigvals(x), torch),
        "eig": lambda x: eig_part(la.eig(x), torch),
        "svd": lambda x, part, full_matrices: svd_part(la.svd(x, full_matrices), part, x.shape, conj_for(x)),
        "qr": lambda x, part: qr_part(la.qr(x), part, conj_for(x), torch),
        "lu": lambda x, part: la.lu(x)["plu".index(part)],
    }


def special(torch: Any) -> OpTable:
    def logsumexp(a: Any, b: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        need(b is None, "torch's logsumexp takes no weights")
        return torch.logsumexp(a, (tuple(range(a.ndim)) or 0) if axis is None else axis, keepdims)

    def transform(function: Spelling) -> Spelling:
        return lambda x, part, **attrs: part_of(renamed(function, axes="dim")(x, **attrs), part, torch)

    overwriting = ("erf", "erfc", "erfinv", "digamma", "i0", "xlogy", "logit")
    return {
        **same_name(torch.special, "erfcx ndtr log_ndtr ndtri gammainc gammaincc zeta i0e i1 i1e entr xlog1py"),
        **{name: (getattr(torch.special, name), in_place(name)) for name in overwriting},
        "gammaln": (torch.special.gammaln, in_place("lgamma")),
        "loggamma": torch.lgamma,
        "polygamma": (lambda x, n: torch.special.polygamma(n, x), lambda x, n: x.clone().polygamma_(n)),
        "multigammaln": renamed(torch.special.multigammaln, d="p"),
        "logsumexp": logsumexp,
        "fftshift": renamed(torch.fft.fftshift, axes="dim"),
        "ifftshift": renamed(torch.fft.ifftshift, axes="dim"),
        **{name: transform(getattr(torch.fft, name)) for name in ("fft", "rfft", "ifft", "fftn", "ifftn")},
        "irfft": lambda x, *imag, **attrs: renamed(torch.fft.irfft)(torch.complex(x, *imag) if imag else x, **attrs),
        "polar": lambda radius, angle, part: part_of(torch.polar(radius, angle), part, torch),
    }


def sparse(torch: Any) -> OpTable:
    def product(function: Spelling) -> Spelling:
        def entry(values: Any, dense: Any, pattern: Any, layout: str = "coo") -> Any:
            (rows, columns, starts), size = sparse_indices(pattern), tuple(pattern.shape)
            if layout == "coo":
                matrix = torch.sparse_coo_tensor([rows, columns], values, size, device=values.device)
            else:
                matrix = torch.sparse_csr_tensor(starts, columns, values.contiguous(), size, device=values.device)
            return function(matrix, dense)

        return entry

    def mm(matrix: Any, dense: Any) -> Any:
        return need(dense.ndim == 2, "mm takes no vector") and torch.sparse.mm(matrix, dense)

    def segment_reduce(x: Any, lengths: tuple[int, ...], reduce: str) -> Any:
        return torch.segment_reduce(x, reduce, lengths=torch.tensor(lengths, device=x.device))

    return {"sparse_matmul": (product(mm), product(torch.matmul)), "segment_reduce": segment_reduce}
