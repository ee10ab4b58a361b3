"""The two ways to corrupt a gradient on purpose, to show that a checker would have noticed."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from fuzzgrad.errors import UsageError, unknown_name

Kind = Literal["element", "direction"]
KINDS: tuple[Kind, ...] = ("element", "direction")


def corrupt(grad: np.ndarray, size: float, kind: Kind, rng: np.random.Generator) -> np.ndarray:
    """A float64 copy of `grad`, moved by the Euclidean distance `size` on one element or along a random direction.

    >>> float(np.abs(corrupt(np.zeros(3), 0.5, "element", np.random.default_rng(0))).sum())
    0.5
    """
    if kind not in KINDS:
        raise unknown_name("kind of noise", kind, KINDS)
    if not (math.isfinite(size) and size >= 0):
        raise UsageError(f"the size of the noise must be finite and not negative, got {size!r}")
    moved = np.array(grad, dtype=np.float64, order="C")
    if moved.size == 0:
        raise UsageError("an empty gradient has no element to corrupt")
    flat = moved.reshape(-1)
    if kind == "element":
        flat[rng.integers(flat.size)] += size if rng.random() < 0.5 else -size
    else:
        direction = rng.standard_normal(flat.size)
        flat += direction * (size / np.linalg.norm(direction))
    return moved
