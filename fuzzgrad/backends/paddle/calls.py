"""Ways to turn one of Paddle's functions into a table entry."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends import need, renamed


def with_keepdim(function: Any, **names: str) -> Any:
    return renamed(function, keepdims="keepdim", **names)


def in_place(name: str) -> Any:
    """The method that overwrites its tensor, on a copy. Its rule has to save other values than the function's."""

    def entry(x: Any, *others: Any, **attrs: Any) -> Any:
        need(all(is_tensor(y) and y.shape == x.shape for y in (x, *others) if is_tensor(x)), "only equal shapes")
        return need(is_tensor(x), "it needs a tensor") and getattr(x.clone(), f"{name}_")(*others, **attrs)

    return entry


def is_tensor(x: Any) -> bool:
    return not isinstance(x, int | float | complex)


def tensors(function: Any) -> Any:
    return lambda *xs: need(all(map(is_tensor, xs)), "it takes only tensors") and function(*xs)


def one_axis(axis: Any) -> bool:
    return need(not isinstance(axis, tuple), "it takes one axis")
