"""The kinds of values, sizes and layouts that hide gradient bugs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

Shape = tuple[int, ...]

# Both sides of the block sizes that kernels use.
EDGES = (31, 32, 33, 63, 64, 65, 127, 128, 129)
MOST_ELEMENTS = 40_000
LAYOUTS = ("contiguous", "transposed", "strided")


def _sprinkle(x: np.ndarray, rng: np.random.Generator, values: list[float]) -> np.ndarray:
    chosen = rng.random(x.shape) < rng.choice([0.05, 0.3])
    if x.size and not chosen.any():
        chosen = np.arange(x.size).reshape(x.shape) == rng.integers(x.size)
    return np.where(chosen, rng.choice(values, x.shape), x)


def _zero_row(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    x = x.copy()
    x[rng.integers(len(x)) if x.ndim > 1 and x.size else ...] = 0
    return x


# Each takes normal values of the usual size. The plainest comes first, for shrinking.
STYLES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "normal": lambda x, rng: x,
    "large": lambda x, rng: x * rng.choice([3, 10]),
    "small": lambda x, rng: x * rng.choice([0.1, 0.01]),
    "zeros": lambda x, rng: _sprinkle(x, rng, [0.0]),
    "negative": lambda x, rng: -np.abs(x) * rng.choice([1, 4]),
    "positive": lambda x, rng: np.abs(x) * rng.choice([1, 4]),
    "tiny": lambda x, rng: x * rng.choice([1e-3, 1e-4]),
    "huge": lambda x, rng: x * rng.choice([30, 100]),
    "mixed": lambda x, rng: x * 10 ** rng.uniform(-2, 1.5, x.shape),
    "whole": lambda x, rng: _sprinkle(x, rng, [-1.0, 1.0, 2.0]),
    "zero row": _zero_row,
    # Every element deep in the tail of exp, softplus or sigmoid, so that no larger slope hides an error there.
    "tail": lambda x, rng: x - 25 * np.abs(x).mean(),
}


def draw(
    rng: np.random.Generator, shape: Shape, dtype: np.dtype, style: str, scale: float | np.ndarray = 1.0
) -> np.ndarray:
    """Values of one style in double precision, complex if `dtype` is."""
    x: np.ndarray = rng.standard_normal(shape)
    if dtype.kind == "c":
        x = (x + 1j * rng.standard_normal(shape)) / np.sqrt(2)
    # So far out, a 16-bit float keeps too little of the differences between elements.
    style = "negative" if style == "tail" and dtype.itemsize == 2 else style
    return np.asarray(STYLES[style](np.asarray(x * scale), rng))
