"""Resizing and sampling of arrays of shape (batch, channels, *space). "linear" and "cubic" hold for any rank."""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import Any

import numpy as np

from fuzzgrad.ops.activations import CLEAR
from fuzzgrad.ops.domains import REAL, Interval, from_integers
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.nn import Ints, per_axis, spatial
from fuzzgrad.ops.pooling import adaptive_spans
from fuzzgrad.ops.registry import op
from fuzzgrad.ops.spatial import image

Array = np.ndarray


def _kernel(distance: Array, mode: str, a: float = -0.75) -> Array:
    """The tent, Lanczos' window of radius 3, or Keys' cubic with parameter `a`."""
    t = np.abs(distance)
    if mode == "linear":
        return np.maximum(1 - t, 0)
    if mode == "lanczos":
        return (t < 3) * np.sinc(t) * np.sinc(t / 3)
    return np.where(t < 1, ((a + 2) * t - a - 3) * t * t + 1, (t < 2) * a * (((t - 5) * t + 8) * t - 4))


def _taps(position: Array, mode: str) -> list[tuple[Array, Array]]:
    """The whole positions around `position`, each with its weight."""
    if mode == "nearest":
        return [(np.round(position), np.ones_like(position))]
    around = [np.floor(position) + k for k in {"linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]]
    return [(tap, _kernel(position - tap, mode)) for tap in around]


@lru_cache(maxsize=64)
def _resizer(n: int, m: int, step: float, mode: str, align_corners: bool, antialias: bool) -> Array:
    """The (m, n) matrix that resizes one axis, where outputs lie `step` inputs apart."""
    rows, identity = np.arange(m), np.eye(n)
    if mode == "area":
        return np.array([identity[span].mean(0) for span in adaptive_spans(n, m)])
    if mode.startswith("nearest"):
        # A position that is whole in exact arithmetic must not round down.
        source = (rows + 0.5 * (mode == "nearest-exact")) * step + 1e-9
        return identity[np.minimum(source.astype(int), n - 1)]
    if n == m and (mode == "linear" or antialias):
        return identity
    position = rows * (n - 1) / max(m - 1, 1) if align_corners else (rows + 0.5) * step - 0.5
    if antialias:
        weights = _kernel((np.arange(n) - position[:, None]) / max(step, 1), mode, -0.5)
        return weights / weights.sum(1, keepdims=True)
    return np.sum([w[:, None] * identity[np.clip(tap, 0, n - 1).astype(int)] for tap, w in _taps(position, mode)], 0)


def _factor(d: Draw) -> float:
    return d.choice(0.5, 1.0, 1.5, 2.0, 2.0, 3.0) if d.chance(0.35) else round(d.rng.triangular(0.4, 2.6, 1.1), 3)


def _interpolate(d: Draw) -> Call:
    mode = d.choice("nearest", "nearest", "nearest", "nearest-exact", "linear", "linear", "linear", "cubic", "area")
    count = 2 if mode == "cubic" else d.choice(1, 1, 2, 2, 3)
    x = image(d, [d.choice(1, 2, 2)] * count, (4, 3, 1)[count - 1])
    smooth = mode in ("linear", "cubic")
    antialias = smooth and count == 2 and d.chance(0.35)
    mode = "lanczos" if antialias and d.chance(0.25) else mode
    attrs = {"mode": mode, "antialias": antialias, "align_corners": smooth and not antialias and d.chance(0.4)}
    if d.chance(0.4):
        return call(x, size=spatial(d, count, *range(1, 9 - count)), **attrs)
    factor = _factor(d) if d.chance(0.6) else tuple(_factor(d) for _ in range(count))
    return call(x, scale_factor=factor, recompute_scale_factor=d.chance(0.2), **attrs)


def resized_axes(
    sides: tuple[int, ...], size: Ints | None = None, scale_factor: Any = None, recompute_scale_factor: bool = False
) -> list[tuple[int, int, float]]:
    """For each spatial axis: its length, its new length, and the distance between outputs in inputs."""
    if size is not None and scale_factor is None:
        return [(n, m, n / m) for n, m in zip(sides, per_axis(size, len(sides)), strict=True)]
    factors = scale_factor if isinstance(scale_factor, tuple) else (scale_factor,) * len(sides)
    axes = [(n, int(n * f), 1 / f) for n, f in zip(sides, factors, strict=True)]
    return [(n, m, n / m if recompute_scale_factor and m else step) for n, m, step in axes]


@op(_interpolate)
def interpolate(
    x: Array,
    *,
    size: Ints | None = None,
    scale_factor: float | tuple[float, ...] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
) -> Array:
    """Resize to `size`, or to the floor of each length times `scale_factor`.

    The factor itself spaces the samples, unless `recompute_scale_factor` puts the ratio of the lengths in its place.
    "nearest" rounds `i * step` down, and "nearest-exact" `(i + 0.5) * step`. "area" is adaptive average pooling.
    "linear" leaves an axis alone if its length stays. "cubic" has a = -0.75, or -0.5 with `antialias`, which
    "lanczos" needs.
    """
    axes = resized_axes(x.shape[2:], size, scale_factor, recompute_scale_factor)
    if not all(m for _, m, _ in axes):
        return np.empty(0)
    for n, m, step in axes:
        x = np.moveaxis(x, 2, -1) @ _resizer(n, m, step, mode, align_corners, antialias).T
    return x


def _grid_sample(d: Draw) -> Call:
    mode = d.choice("linear", "linear", "nearest", "cubic")
    count = 2 if mode == "cubic" or d.chance(0.7) else 3
    x = image(d, [d.choice(1, 2, 2)] * count, 4 - count)
    grid = d.shaped(x.shape[0], *(d.integer(1, 5 - count) for _ in range(count)), count)
    return call(x, grid, mode=mode, padding_mode=d.choice("zeros", "border", "reflection"), align_corners=d.chance())


def _pixels(x: Array, grid: Array, align_corners: bool) -> Array:
    sides = np.array(x.shape[:1:-1])
    return (grid + 1) * (sides - 1) / 2 if align_corners else ((grid + 1) * sides - 1) / 2


def _folded(tap: Array, n: int, padding_mode: str, align_corners: bool) -> Array:
    """The position inside the axis that a whole position reads."""
    if padding_mode == "reflection":
        period = max(1, 2 * n - 2 * align_corners)
        tap = np.minimum(tap % period, period - (not align_corners) - tap % period)
    return np.clip(tap, 0, n - 1).astype(int)


def _between_pixels(wanted: str, offset: float) -> Any:
    def distances(x: Array, grid: Array, mode: str = "linear", align_corners: bool = False, **_: Any) -> Array:
        return from_integers(_pixels(x, grid, align_corners) + offset) / 2 if mode == wanted else CLEAR

    return distances


@op(
    _grid_sample,
    domain=(REAL, Interval(-1.6, 1.6)),
    kinks=_between_pixels("linear", 0.0),
    poles=_between_pixels("nearest", 0.5),
)
def grid_sample(
    x: Array, grid: Array, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: bool = False
) -> Array:
    """The grid has shape (batch, *positions, axes); it lists the last axis first, and the image spans -1 to 1."""
    count = x.ndim - 2
    if (len(grid), grid.ndim, grid.shape[-1]) != (len(x), x.ndim, count):
        raise ValueError("the grid does not fit the image")
    axes = []
    for n, position in zip(x.shape[2:], np.moveaxis(_pixels(x, grid, align_corners), -1, 0)[::-1], strict=True):
        taps = _taps(position, mode)
        if padding_mode == "zeros":
            taps = [(tap, w * (tap >= 0) * (tap < n)) for tap, w in taps]
        axes.append([(_folded(tap, n, padding_mode, align_corners), w) for tap, w in taps])
    batch, out = np.arange(len(x)).reshape(-1, *[1] * count), np.zeros((*grid.shape[:-1], x.shape[1]))
    for corner in itertools.product(*axes):
        places, weights = zip(*corner, strict=True)
        key: Any = (batch, slice(None), *places)
        out += x[key] * np.prod(weights, 0)[..., None]
    return np.moveaxis(out, -1, 1)


def _affine_grid(d: Draw) -> Call:
    count, aligned = d.choice(2, 2, 3), d.chance()
    size = tuple(d.integer(1 + aligned, 6 - count) for _ in range(count))
    return call(d.shaped(d.integer(1, 2), count, count + 1), size=size, align_corners=aligned)


@op(_affine_grid)
def affine_grid(theta: Array, *, size: tuple[int, ...], align_corners: bool = False) -> Array:
    """The grid for `grid_sample` of a batch of affine maps; `size` is that of the spatial axes."""
    if theta.shape[1:] != (len(size), len(size) + 1):
        raise ValueError("the matrices do not fit the size")
    lines = [(2 * np.arange(n) + 1 - n) / (n - align_corners) for n in size]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size)], -1)
    return np.einsum("...j,bij->b...i", points, theta)
