"""The rules of Fourier transforms and of linear algebra."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.autodiff.structured import Rule, sum_to
from fuzzgrad.ops.arrays import Array


def _of_whole(g: Array, part: str) -> Array:
    """The cotangent of a complex result, from that of its `part`."""
    return -1j * g if part == "imag" else g


def _fourier(transform: Any) -> Rule:
    """The matrix of a transform is symmetric, so only its cutting or padding of the input has to be undone."""

    def rule(
        g: Array, y: Array, x: Array, part: str, axis: int = -1, axes: Any = None, norm: Any = None, **_: Any
    ) -> list[Any]:
        back = transform(_of_whole(g, part), axes=axes or (axis,), norm=norm)[tuple(map(slice, x.shape))]
        return [np.pad(back, [(0, n - m) for n, m in zip(x.shape, back.shape, strict=True)])]

    return rule


def _polar(g: Array, y: Array, radius: Array, angle: Array, part: str) -> list[Any]:
    turned = _of_whole(g, part) * np.exp(1j * angle)
    return [turned, 1j * turned * radius]


def _transposed(x: Array) -> Array:
    return x.swapaxes(-1, -2)


def _solve(g: Array, y: Array, a: Array, b: Array) -> list[Any]:
    g, y = (g[..., None], y[..., None]) if b.ndim == 1 else (g, y)
    db = _transposed(np.linalg.inv(a)) @ g
    return [sum_to(-db @ _transposed(y), a), db[..., 0] if b.ndim == 1 else db]


RULES: dict[str, Rule] = {
    **dict.fromkeys(("fft", "fftn"), _fourier(np.fft.fftn)),
    **dict.fromkeys(("ifft", "ifftn"), _fourier(np.fft.ifftn)),
    "polar": _polar,
    "inv": lambda g, y, x: [-_transposed(y) @ g @ _transposed(y)],
    "slogdet": lambda g, y, x: [g[..., None, None] * _transposed(np.linalg.inv(x))],
    "solve": _solve,
}
