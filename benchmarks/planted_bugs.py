"""Conditional bugs to plant in HIPS autograd's rules, and the tests that one would write with Hypothesis alone."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.core import primitive_vjps
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

Calls = st.SearchStrategy[tuple[tuple[np.ndarray, ...], dict[str, Any]]]
SHAPES = hnp.array_shapes(min_dims=0, max_dims=5, max_side=4)


def arrays(shape: Any, low: float = -50, **options: Any) -> st.SearchStrategy[np.ndarray]:
    return hnp.arrays(np.float64, shape, elements=st.floats(low, 50), **options)


def unary(low: float = -50) -> Calls:
    return st.tuples(st.tuples(arrays(SHAPES, low)), st.just({}))


def binary(signature: Any = None) -> Calls:
    options: dict[str, Any] = {"signature": signature} if signature else {"num_shapes": 2}
    shapes = hnp.mutually_broadcastable_shapes(max_dims=4, max_side=4, **options)
    return st.tuples(shapes.flatmap(lambda drawn: st.tuples(*map(arrays, drawn.input_shapes))), st.just({}))


@st.composite
def reduction(draw: st.DrawFn) -> tuple[tuple[np.ndarray, ...], dict[str, Any]]:
    x = draw(arrays(SHAPES, unique=True))
    return (x,), {"axis": draw(st.none() | hnp.valid_tuple_axes(x.ndim)), "keepdims": draw(st.booleans())}


@dataclass(frozen=True)
class Bug:
    """`spoil` changes each gradient of `op` in the calls where `when` holds. `calls` is the peer's strategy."""

    op: str
    words: str
    when: Callable[..., Any]
    spoil: Callable[[np.ndarray], np.ndarray]
    calls: Calls

    @contextlib.contextmanager
    def planted(self) -> Iterator[None]:
        primitive = getattr(anp, self.op)
        sound = primitive_vjps[primitive]

        def rule(argnums: Any, result: Any, args: Any, kwargs: Any) -> Any:
            pull = sound(argnums, result, args, kwargs)
            return (lambda g: [self.spoil(np.array(d)) for d in pull(g)]) if self.when(*args, **kwargs) else pull

        primitive_vjps[primitive] = rule
        try:
            yield
        finally:
            primitive_vjps[primitive] = sound


def last_off(g: np.ndarray) -> np.ndarray:
    g.flat[-1] *= 1.01
    return g


def mixed_signs(x: Any, axis: Any = None, **others: Any) -> bool:
    return isinstance(axis, tuple) and min(axis, default=0) < 0 <= max(axis)


def kept_unit_axis(x: Any, keepdims: bool = False, **others: Any) -> bool:
    return keepdims and 1 in np.shape(x)


BUGS = [
    Bug("arcsinh", "always 0.001% too large", lambda x: True, lambda g: g * 1.00001, unary()),
    Bug("square", "halved for a 0-d input", lambda x: np.ndim(x) == 0, lambda g: g / 2, unary()),
    Bug("negative", "one element 1% off at rank 5", lambda x: np.ndim(x) == 5, last_off, unary()),
    Bug("sin", "sign flipped beyond 35", lambda x: np.max(np.abs(x)) > 35, np.negative, unary()),
    Bug("log1p", "NaN at an exact zero", lambda x: not np.all(x), lambda g: g * np.nan, unary(-0.5)),
    Bug("cos", "one element 1% off if not contiguous", lambda x: not np.asarray(x).flags["C"], last_off, unary()),
    Bug("log", "reversed above 48 elements", lambda x: np.size(x) > 48, np.flip, unary(0.1)),
    Bug("add", "one element 1% off if ranks differ", lambda a, b: 0 < np.ndim(a) < np.ndim(b), last_off, binary()),
    Bug("logaddexp", "halved for one tensor twice", lambda a, b: a is b, lambda g: g / 2, binary()),
    Bug(
        "matmul",
        "sign flipped for a stack times a vector",
        lambda a, b: np.ndim(a) > 2 and np.ndim(b) == 1,
        np.negative,
        binary(np.matmul.signature),
    ),
    Bug("sum", "one element 1% off for axes of both signs", mixed_signs, last_off, reduction()),
    Bug("max", "zero with keepdims and an axis of length 1", kept_unit_axis, np.zeros_like, reduction()),
]
