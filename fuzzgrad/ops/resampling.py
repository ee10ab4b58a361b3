"""Resizing and sampling of arrays of shape (batch, channels, *space). "linear" and "cubic" hold for any rank."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import CLEAR, Array, Ints, cached, clamped, moved
from fuzzgrad.ops.choices import image, spatial
from fuzzgrad.ops.domains import REAL, Interval, Shape, from_integers
from fuzzgrad.ops.draw import Call, Draw, call
from fuzzgrad.ops.registry import op
from fuzzgrad.ops.windows import adaptive_spans, per_axis


def _kernel(distance: Array, mode: str, a: float = -0.75) -> Array:
    """The tent, Lanczos' window of radius 3, or Keys' cubic with parameter `a`."""
    t = np.abs(distance)
    if mode == "linear":
        return np.maximum(1 - t, 0)
    if mode == "lanczos":
        return (t < 3) * np.sinc(t) * np.sinc(t / 3)
    return np.where(t < 1, ((a + 2) * t - a - 3) * t * t + 1, (t < 2) * a * (((t - 5) * t + 8) * t - 4))


def _taps(position: Array, mode: str) -> tuple[Array, Array]:
    """The whole positions around each `position`, on a new last axis, and their weights."""
    position = position[..., None]
    if mode == "nearest":
        return np.rint(position), np.ones(position.shape)
    taps = np.floor(position) + {"linear": (0.0, 1.0), "cubic": (-1.0, 0.0, 1.0, 2.0)}[mode]
    return taps, _kernel(position - taps, mode)


@cached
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
    taps, weights = _taps(position, mode)
    return (weights[..., None] * identity[clamped(taps, 0, n - 1).astype(int)]).sum(1)


def _factor(d: Draw) -> float:
    return d.choice(0.5, 1.0, 1.5, 2.0, 2.0, 3.0) if d.chance(0.35) else round(d.triangular(0.4, 2.6, 1.1), 3)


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
        x = moved(x, 2, -1) @ _resizer(n, m, step, mode, align_corners, antialias).T
    return x


def _grid_sample(d: Draw) -> Call:
    mode = d.choice("linear", "linear", "nearest", "cubic")
    count = 2 if mode == "cubic" or d.chance(0.7) else 3
    x = image(d, [d.choice(1, 2, 2)] * count, 4 - count)
    grid = d.shaped(x.shape[0], *(d.integer(1, 5 - count) for _ in range(count)), count)
    return call(x, grid, mode=mode, padding_mode=d.choice("zeros", "border", "reflection"), align_corners=d.chance())


def _pixels(sides: Array, grid: Array, align_corners: bool) -> Array:
    return (grid + 1) * (sides - 1) / 2 if align_corners else ((grid + 1) * sides - 1) / 2


def _folded(taps: Array, sides: Array, padding_mode: str, align_corners: bool) -> Array:
    """The position inside its axis that each whole position reads."""
    if padding_mode != "reflection":
        return clamped(taps, 0, sides - 1)
    period = np.maximum(2 * (sides - align_corners), 1)
    return np.minimum(taps % period, (align_corners - 1 - taps) % period)


def _between_pixels(wanted: str, offset: float) -> Callable[..., Array]:
    def distances(x: Array, grid: Array, mode: str = "linear", align_corners: bool = False, **_: Any) -> Array:
        if mode != wanted:
            return CLEAR
        return from_integers(_pixels(np.array(x.shape[:1:-1]), grid, align_corners) + offset) / 2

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
    sides = np.array(x.shape[2:], float)[:, None]
    # From here on the shape is (axes, points, taps).
    taps, weights = _taps(_pixels(sides, grid.reshape(-1, count).T[::-1], align_corners), mode)
    read = _folded(taps, sides[..., None], padding_mode, align_corners)
    if padding_mode == "zeros":
        weights = weights * (read == taps)
    # A point's corners are all the ways to take one tap on each axis.
    places, shares = read[0], weights[0]
    for k in range(1, count):
        places = (places[..., None] * x.shape[2 + k] + read[k, :, None]).reshape(len(places), -1)
        shares = (shares[..., None] * weights[k, :, None]).reshape(places.shape)
    corners = x.reshape(*x.shape[:2], -1)[np.arange(len(x))[:, None], :, places.astype(int).reshape(len(x), -1)]
    out = shares[:, None] @ corners.reshape(*shares.shape, -1)
    return moved(out.reshape(*grid.shape[:-1], -1), -1, 1)


def _affine_grid(d: Draw) -> Call:
    count, aligned = d.choice(2, 2, 3), d.chance()
    size = tuple(d.integer(1 + aligned, 6 - count) for _ in range(count))
    return call(d.shaped(d.integer(1, 2), count, count + 1), size=size, align_corners=aligned)


@cached
def _centres(size: Shape, align_corners: bool) -> Array:
    """A row for each pixel: its coordinates, last axis first, and a one."""
    lines = [(2 * np.arange(n) + 1 - n) / (n - align_corners) for n in size]
    return np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size)], -1).reshape(-1, len(size) + 1)


@op(_affine_grid)
def affine_grid(theta: Array, *, size: tuple[int, ...], align_corners: bool = False) -> Array:
    """The grid for `grid_sample` of a batch of affine maps; `size` is that of the spatial axes."""
    if theta.shape[1:] != (len(size), len(size) + 1):
        raise ValueError("the matrices do not fit the size")
    return (_centres(size, align_corners) @ theta.swapaxes(1, 2)).reshape(len(theta), *size, -1)
