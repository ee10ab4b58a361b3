"""A verdict for each input, and one for all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fuzzgrad.oracle.report import Mismatch, Name, Report, Verdict


def examine(
    f: Callable[[list[np.ndarray]], float | np.ndarray],
    inputs: Sequence[np.ndarray],
    grads: Sequence[np.ndarray | None],
    *,
    names: Sequence[Name] | None = None,
    weights: np.ndarray | None = None,
    seed: int = 0,
    uncertainty: Sequence[float | np.ndarray] | None = None,
    bounds: Sequence[tuple[ArrayLike, ArrayLike] | None] | None = None,
    project: Sequence[Callable[[np.ndarray], np.ndarray] | None] | None = None,
    locate: bool = True,
) -> Report:
    """Judge `grads` as the gradient of `f`, or of `weights @ f`, at `inputs`."""
    rng, calls = np.random.default_rng(seed), 1
    w = np.ones(1) if weights is None else np.asarray(weights, float).ravel()
    y0 = np.asarray(f(list(inputs)), float).ravel()
    size = max(float(np.abs(w) @ np.abs(y0)), 1e-300)
    resolutions: dict[Name, float] = {}
    scales: dict[Name, float] = {}
    unsure = False

    def slope(i: int, g: np.ndarray, d: np.ndarray) -> tuple[float, float]:
        nonlocal calls
        x = np.asarray(inputs[i])
        eps = {8: 2.0**-52, 4: 2.0**-23}.get(x.dtype.itemsize, 2.0**-8)
        wide, odd, even = x.astype(float), [], []
        top = eps ** (1 / 3) * 4 * max(float(np.abs(wide).max()), 0.1)
        for h in (top, top / 4):
            ends = []
            for t in (h, -h):
                moved: Any = wide + t * d
                limits = bounds[i] if bounds else None
                moved = np.asarray(moved if limits is None else np.clip(moved, *limits)).astype(x.dtype)
                y = np.asarray(f([*inputs[:i], moved, *inputs[i + 1 :]]), float).ravel()
                ends.append(float(w @ (y - y0) - np.sum(g * (moved.astype(float) - wide))))
                calls += 1
            odd.append((ends[0] - ends[1]) / (2 * h))
            even.append((ends[0] + ends[1]) / (2 * h))
        error = abs(odd[0] - odd[1]) + abs(4 * even[1] - even[0])
        error += 40 * eps * (max(size, 1) + float(np.sum(np.abs(g * wide)))) / top
        return odd[1], error + (float(np.linalg.norm(uncertainty[i] * d)) * 3 if uncertainty else 0.0)

    with np.errstate(all="ignore"):
        for i, claim in enumerate(grads):
            name = names[i] if names else i
            if claim is None:
                continue
            raw = np.asarray(claim, float)
            if raw.shape != np.shape(inputs[i]):
                return Report(Verdict.FAIL, reason="the gradient has the wrong shape", calls=calls)
            if not raw.size:
                continue
            g, worst = np.where(np.isfinite(raw), raw, 0.0), 0.0
            for _ in range(3):
                d = np.asarray(rng.uniform(0.5, 1, g.shape) * rng.choice([-1, 1], g.shape))
                projection = project[i] if project else None
                residual, error = slope(i, g, d if projection is None else projection(d))
                if abs(residual) > 4 * error or (not np.isfinite(raw).all() and error < 1e-4):
                    found = []
                    for j in range(min(g.size, 64) if locate else 0):
                        r, e = slope(i, g, (np.arange(g.size) == j).reshape(g.shape) * 1.0)
                        if abs(r) > 4 * e or not np.isfinite(raw.flat[j]):
                            index = tuple(map(int, np.unravel_index(j, g.shape)))
                            found.append(Mismatch(name, index, float(raw.flat[j]), float(g.flat[j] + r), e))
                    return Report(Verdict.FAIL, mismatches=tuple(found), reason="the gradient is wrong", calls=calls)
                worst = max(worst, error) if np.isfinite(error) else np.inf
            norm = float(np.linalg.norm(g))
            scale = norm if norm > 1e-6 * max(size, 1) else max(size, 1)
            if 40 * worst < 0.05 * scale and np.isfinite(raw).all():
                resolutions[name], scales[name] = 40 * worst / scale, scale
            else:
                unsure = True
    if unsure or not resolutions:
        return Report(Verdict.INCONCLUSIVE, np.inf, resolutions, scales, reason="no slope converged", calls=calls)
    return Report(Verdict.PASS, max(resolutions.values()), resolutions, scales, reason="slopes agree", calls=calls)
