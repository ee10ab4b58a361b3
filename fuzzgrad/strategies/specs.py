"""Specs that describe a tensor argument, and the Hypothesis strategy that draws from them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzgrad.arrays.domains import MATRICES, InputDomain, parse_domain
from fuzzgrad.arrays.layouts import lay_out
from fuzzgrad.arrays.styles import EDGES, LAYOUTS, MOST_ELEMENTS, STYLES, Shape, draw
from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.program.dtypes import DTYPES, is_inexact

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

# A number is a fixed size, "n" a size that varies, and "*batch" any number of them.
Axis = int | str
Sizes = Mapping[str, Shape]


def shape_of(axes: Sequence[Axis], sizes: Sizes) -> Shape:
    return tuple(size for axis in axes for size in ((axis,) if isinstance(axis, int) else sizes[axis]))


@dataclass(frozen=True, eq=False)
class Spec:
    """What `tensor` returns."""

    axes: tuple[Axis, ...]
    dtype: np.dtype
    domain: InputDomain
    below: str | None

    def sample(self, rng: np.random.Generator, sizes: Sizes, style: str = "normal") -> np.ndarray:
        shape = shape_of(self.axes, sizes)
        if is_inexact(self.dtype):
            return self.domain.interior(self.domain.conform(draw(rng, shape, self.dtype, style), self.dtype))
        if self.below is not None:
            low, high = 0, sizes[self.below][0] - 1
        elif self.dtype.kind == "b":
            low, high = 0, 1
        else:
            low, high = math.ceil(self.domain.low), math.floor(self.domain.high)
        return np.asarray(rng.integers(low, high + 1, shape)).astype(self.dtype)


def tensor(
    shape: str | Sequence[int] = "*shape",
    *,
    dtype: Any = "float64",
    domain: str | tuple[Any, Any] = "real",
    below: str | None = None,
) -> Spec:
    """Describe a tensor, to stand in for an argument of `fuzz` or `check`, or to draw from with `tensors`.

    In `shape`, a number is a fixed size, a name is a size that varies and is the same wherever the name appears, and
    `*name` is zero or more dimensions. `domain` is "real", "positive", "symmetric", "positive_definite", "simplex"
    (along the last axis) or a `(low, high)` pair with None for no limit. An integer tensor needs such a pair, or
    `below`, the name of the dimension that it indexes.

    >>> from fuzzgrad import check
    >>> str(check(lambda x: np.sum(np.log(x)), tensor("n", domain="positive"), jac=lambda x: 1 / x).verdict)
    'pass'
    """
    spec = Spec(_axes(shape), _dtype(dtype), parse_domain(domain), below)
    _require_fitting_dtype(spec)
    _require_fitting_shape(spec, shape)
    return spec


def _require_fitting_dtype(spec: Spec) -> None:
    domain, kind = spec.domain, spec.dtype.kind
    if kind == "c" and domain.bounded:
        raise UsageError(f"complex numbers have no order, so they cannot be {domain}")
    if spec.below is not None and (kind != "i" or not str(spec.below).isidentifier()):
        raise UsageError(f"below= names a dimension for an integer tensor; got {spec.below!r} with dtype {spec.dtype}")
    if kind == "b" or spec.below is not None:
        if domain.bounded or domain.project:
            raise UsageError(f"a bool tensor, or one with below=, takes no domain; got {domain}")
    elif kind == "i":
        low, high = domain.low, domain.high
        if np.ndim(high - low) or not np.isfinite(high - low) or math.ceil(low) > math.floor(high):
            raise UsageError("an integer tensor needs domain=(low, high), two numbers around an integer, or below='n'")
        if math.ceil(low) < (limits := np.iinfo(spec.dtype)).min or math.floor(high) > limits.max:
            raise UsageError(f"{spec.dtype} holds only {limits.min} to {limits.max}; got domain=({low:g}, {high:g})")


def _require_fitting_shape(spec: Spec, shape: object) -> None:
    axes, name, last = spec.axes, spec.domain.name, spec.axes[-1:]
    starred = not last or str(last[0]).startswith("*")
    if name in MATRICES and (starred or axes[-2:] != last * 2):
        raise UsageError(f"a {spec.domain} tensor ends in two equal dimensions, such as 'n n'; got {shape!r}")
    if name == "simplex" and starred:
        raise UsageError(
            f"a tensor on the simplex needs a last dimension to sum over, such as '*batch n'; got {shape!r}"
        )
    limits = {np.shape(limit) for limit in (spec.domain.low, spec.domain.high)} - {()}
    if any(axes[-len(limit) :] != limit for limit in limits):
        raise UsageError(f"bounds for each element need a tensor that ends in their shape; got {shape!r}")


def _axes(shape: str | Sequence[int]) -> tuple[Axis, ...]:
    if not isinstance(shape, str | tuple | list):
        raise UsageError(f"a shape is a string such as '*batch n 3' or a tuple of sizes, got {shape!r}")
    words = shape.split() if isinstance(shape, str) else [str(size) for size in shape]
    for word in words:
        if not re.fullmatch(r"[1-9][0-9]*|\*?[^\W\d]\w*", word):
            raise UsageError(f"{word!r} in the shape {shape!r} is not a positive size, a name or a *name")
    return tuple(int(word) if word.isdecimal() else word for word in words)


def _dtype(dtype: Any) -> np.dtype:
    # Every framework's dtypes carry NumPy's names.
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2].rstrip("_")
    if name not in DTYPES:
        raise unknown_name("dtype", name, DTYPES)
    return DTYPES[name]


def dimensions(specs: Sequence[Spec]) -> list[str]:
    """The named dimensions, in order of appearance."""
    names = list(dict.fromkeys(axis for spec in specs for axis in spec.axes if isinstance(axis, str)))
    for spec in specs:
        if spec.below is not None and spec.below not in names:
            raise unknown_name("dimension in below=", spec.below, names)
    return names


def tensors(*specs: Spec | str) -> SearchStrategy[Any]:
    """A Hypothesis strategy for NumPy arrays with the values, sizes and layouts that `fuzz` tries.

    One spec gives an array. Several give a tuple of arrays whose named dimensions agree. A string is short for
    `tensor(string)`.

    >>> from hypothesis import find
    >>> x, w = find(tensors("rows n", tensor("n", dtype="float32")), lambda pair: len(pair[1]) > 1)
    >>> x.shape, w.shape
    ((1, 2), (2,))
    """
    from hypothesis import strategies as st

    parsed = [spec if isinstance(spec, Spec) else tensor(spec) for spec in specs or ["*shape"]]
    size = st.one_of(st.integers(1, 4), st.integers(1, 9), st.sampled_from(EDGES))
    sizes = st.fixed_dictionaries(
        {
            name: st.lists(size, max_size=3).map(tuple) if name[0] == "*" else st.tuples(size)
            for name in dimensions(parsed)
        }
    )
    # Values come from one seed: drawn one by one, they would sit on ties and kinks most of the time.
    content = st.tuples(st.sampled_from(list(STYLES)), st.sampled_from(LAYOUTS), st.integers(0, 2**32 - 1))

    def build(drawn: tuple[dict[str, Shape], tuple[tuple[str, str, int], ...]]) -> Any:
        chosen = _affordable(parsed, drawn[0])
        arrays = tuple(
            lay_out(spec.sample(np.random.default_rng([seed, i]), chosen, style), layout)
            for i, (spec, (style, layout, seed)) in enumerate(zip(parsed, drawn[1], strict=True))
        )
        return arrays if len(arrays) > 1 else arrays[0]

    return st.tuples(sizes, st.tuples(*[content] * len(parsed))).map(build)


def _affordable(specs: Sequence[Spec], sizes: dict[str, Shape]) -> Sizes:
    """Cut sizes down, the first ones first, until every array is of a size that is quick to check."""
    sizes = dict(sizes)
    for name in sizes:
        for i, size in enumerate(sizes[name]):
            if all(math.prod(shape_of(spec.axes, sizes)) <= MOST_ELEMENTS for spec in specs):
                return sizes
            sizes[name] = (*sizes[name][:i], min(size, 2), *sizes[name][i + 1 :])
    return sizes
