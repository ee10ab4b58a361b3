"""Segment reductions, and the product of a sparse matrix with a dense one."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import CLEAR, Array, gaps_to_max, joined, moved
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import op
from fuzzgrad.program.dtypes import is_complex


def draw_segments(d: Draw, reductions: tuple[str, ...] = ("sum", "mean", "prod", "max", "min")) -> Call:
    x, reduce = d.array(1, 3), d.choice(*reductions)
    cuts = [d.integer(0, x.shape[0]) for _ in range(d.integer(0, 3))]
    lengths = np.diff([0, *sorted(cuts), x.shape[0]]).tolist()
    # Only a sum and a product of nothing have a value.
    return call(x, lengths=tuple(n for n in lengths if n or reduce in ("sum", "prod")), reduce=reduce)


def _pieces(x: Array, lengths: tuple[int, ...]) -> list[Array]:
    if min(lengths) < 0 or sum(lengths) != len(x):
        raise ValueError("the segments must fill the first axis")
    return np.split(x, np.cumsum(lengths[:-1], dtype=int))


def _segment_ties(x: Array, *, lengths: tuple[int, ...], reduce: str) -> Array:
    if reduce not in ("max", "min"):
        return CLEAR
    return joined(*(gaps_to_max(moved(piece if reduce == "max" else -piece, 0, -1)) for piece in _pieces(x, lengths)))


@op(draw_segments, kinks=_segment_ties)
def segment_reduce(x: Array, *, lengths: tuple[int, ...], reduce: str) -> Array:
    """Each run of rows, of these `lengths`, becomes one row."""
    if reduce in ("max", "min") and is_complex(x):
        raise ValueError("complex values have no order")
    # `reduce` may come from a file, so the dict keeps it from naming any other method.
    method = {name: name for name in ("sum", "mean", "prod", "max", "min")}[reduce]
    return np.array([getattr(piece, method)(0) for piece in _pieces(x, lengths)])


def _product(d: Draw) -> Call:
    dense = d.reuse(lambda shape: len(shape) in (1, 2) and shape[0] <= 8) or d.shaped(
        *d.choice((d.side(), d.side()), (d.side(),))
    )
    pattern = d.mask((d.side(), dense.shape[0]))
    pattern[0, 0] |= not pattern.any()
    return call(d.shaped(int(pattern.sum())), dense, pattern=pattern, layout=d.choice("coo", "csr"))


@op(_product)
def sparse_matmul(values: Array, dense: Array, *, pattern: Any, layout: str = "coo") -> Array:
    """The sparse matrix holds the values, row by row, where the `pattern` is true."""
    if layout not in ("coo", "csr") or pattern.dtype != bool or pattern.ndim != 2 or not 0 < dense.ndim < 3:
        raise ValueError("it takes a matrix of bools for the pattern, and a dense vector or matrix")
    if values.shape != (np.count_nonzero(pattern),):
        raise ValueError("there must be one value for each place in the pattern")
    matrix = np.zeros(pattern.shape, values.dtype)
    matrix[pattern] = values
    return matrix @ dense


def sparse_indices(pattern: Array) -> tuple[list[int], list[int], list[int]]:
    """The row and the column of each value, and where each row's values start."""
    places = [(i, j) for i, row in enumerate(pattern.tolist()) for j, held in enumerate(row) if held]
    starts = [sum(i < row for i, _ in places) for row in range(len(pattern) + 1)]
    return [i for i, _ in places], [j for _, j in places], starts
