"""Where a tensor may lie: how to get there, and which directions stay there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.program.dtypes import epsilon, is_inexact, widen

NAMES = ("real", "positive", "symmetric", "positive_definite", "simplex")
MATRICES = ("symmetric", "positive_definite")
# An element on a bound moves inward by this fraction of its size, or of the width of the box if that is less.
_INSET = 1 / 64


def _adjoint(x: np.ndarray) -> np.ndarray:
    return np.swapaxes(x, -1, -2).conj()


def _symmetric(x: np.ndarray) -> np.ndarray:
    return (x + _adjoint(x)) / 2


def _centred(x: np.ndarray) -> np.ndarray:
    return x - x.mean(-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class InputDomain:
    """A named set, or the box from `low` to `high`, which may differ from element to element."""

    name: str = "real"
    low: Any = -np.inf
    high: Any = np.inf

    @cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    @property
    def project(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """The orthogonal projection onto the directions that keep the structure."""
        return _symmetric if self.name in MATRICES else _centred if self.name == "simplex" else None

    def __str__(self) -> str:
        if self.name == "real" and self.bounded:
            return f"between {np.asarray(self.low).tolist()} and {np.asarray(self.high).tolist()}"
        return "on the simplex" if self.name == "simplex" else self.name.replace("_", " ")

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of `shape` can lie in the domain at all."""
        if self.name in MATRICES:
            return len(shape) >= 2 and shape[-1] == shape[-2]
        ends = [np.shape(limit) for limit in (self.low, self.high)]
        return (bool(shape) or self.name != "simplex") and all(shape[len(shape) - len(end) :] == end for end in ends)

    def holds(self, array: np.ndarray) -> np.ndarray:
        """Which elements are within the bounds."""
        x = widen(array)
        return np.asarray((x >= self.low) & (x <= self.high))

    def interior(self, array: np.ndarray) -> np.ndarray:
        """`array` moved off the bounds. A function often has a kink on its bound, which cannot be seen from inside."""
        if not self.bounded:
            return array
        x = widen(array)
        inward = (x == self.low) * 1.0 - (x == self.high)
        if not inward.any():
            return array
        reach = np.minimum(self.high - self.low, np.where(x == 0, np.abs(x).max() or 1.0, np.abs(x)))
        if self.name == "simplex":
            return self.conform(x + reach * _INSET, array.dtype)
        return self.conform(x + inward * reach * _INSET, array.dtype)

    def contains(self, array: np.ndarray) -> bool:
        if not array.size:
            return True
        x = widen(array)
        slack = 8 * epsilon(array.dtype) if is_inexact(array.dtype) else 0.0
        if self.bounded and (np.iscomplexobj(x) or not self.holds(x).all()):
            return False
        if self.name in MATRICES:
            if x.ndim < 2 or x.shape[-1] != x.shape[-2] or not np.isfinite(x).all():
                return False
            if np.abs(x - _adjoint(x)).max() > slack * np.abs(x).max():
                return False
            return self.name == "symmetric" or bool(np.linalg.eigvalsh(x).min() > 0)
        if self.name == "simplex":
            return x.ndim > 0 and bool(np.abs(x.sum(-1) - 1).max() <= slack)
        return self.name != "positive" or bool(np.all(x > 0))

    def conform(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The array of `dtype` in the domain that keeps what it can of the sizes and signs of `values`."""
        with np.errstate(all="ignore"):
            array = np.asarray(values).astype(dtype)
            if self.name == "symmetric":
                return _symmetric(widen(array)).astype(dtype)
            if self.contains(array):
                return array
            x = widen(values)
            size = float(np.sqrt(np.mean(np.abs(x) ** 2))) or 1.0
            if self.name == "positive_definite":
                spectrum, basis = np.linalg.eigh(_symmetric(x))
                # The shift keeps the matrix well conditioned, so that no probing step leaves the cone.
                spectrum = np.abs(spectrum) + 0.2 * np.abs(spectrum).max(-1, keepdims=True) + 0.1 * size
                return _symmetric(basis * spectrum[..., None, :] @ _adjoint(basis)).astype(dtype)
            if self.name == "simplex":
                x = np.abs(x) + 0.05 * size
                return (x / x.sum(-1, keepdims=True)).astype(dtype)
            if self.name == "positive":
                x = np.where(x == 0, size, np.abs(x))
                return np.asarray(np.maximum(x, float(ml_dtypes.finfo(dtype).tiny))).astype(dtype)
            return self._reflected(x, dtype)

    def _reflected(self, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Reflect at the bounds: clipping would pile the values up on them."""
        low, high = np.broadcast_to(self.low, x.shape), np.broadcast_to(self.high, x.shape)
        width = high - low
        bounced = low + width - np.abs(np.mod(x - low, 2 * width) - width)
        mirrored = np.where(x < low, 2 * low - x, 2 * high - x)
        x = np.where((x >= low) & (x <= high), x, np.where(np.isfinite(bounced), bounced, mirrored))
        x = np.clip(x, low, high)
        rounded = widen(np.asarray(x).astype(dtype))
        # Rounding may have crossed a bound.
        inward = np.where(rounded < low, 1.0, np.where(rounded > high, -1.0, 0.0))
        step = np.maximum(epsilon(dtype) * np.abs(rounded), float(ml_dtypes.finfo(dtype).tiny))
        return np.asarray(rounded + inward * step).astype(dtype)


ANYWHERE = InputDomain()


def box(low: Any, high: Any) -> InputDomain:
    """The domain between two bounds, each a number, an array or None."""
    try:
        low, high = (
            np.asarray(-np.inf if low is None else low, float),
            np.asarray(np.inf if high is None else high, float),
        )
        ordered = bool(np.all(low <= high))
    except (TypeError, ValueError):
        raise UsageError(f"bounds must be numbers or None, got {low!r} and {high!r}") from None
    if not ordered:
        raise UsageError(f"the lower bound {low.tolist()} is not below the upper bound {high.tolist()}")
    return InputDomain("real", low, high)


def parse_domain(domain: object) -> InputDomain:
    """A domain from its name or from a (low, high) pair."""
    if isinstance(domain, tuple | list) and len(domain) == 2:
        return box(*domain)
    if not isinstance(domain, str):
        raise UsageError(f"a domain is one of {', '.join(NAMES)} or a (low, high) pair, got {domain!r}")
    if domain not in NAMES:
        raise unknown_name("domain", domain, NAMES)
    return InputDomain(domain, 0.0 if domain in ("positive", "simplex") else -np.inf)
