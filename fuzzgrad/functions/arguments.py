"""The arrays of a call, and which of them are differentiated, and where they may lie."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzgrad.arrays.domains import InputDomain
from fuzzgrad.backends.hooks import Pattern
from fuzzgrad.errors import UsageError
from fuzzgrad.program.dtypes import is_inexact
from fuzzgrad.strategies.specs import Spec


@dataclass(frozen=True)
class Request:
    """The arguments of `check` and `fuzz` that describe the function."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrt: Any = None
    jac: Any = None
    hess: Any = None
    bounds: Any = None
    domains: Mapping[str, Any] = field(default_factory=dict)
    backend: str | None = None
    reference: Callable[..., Any] | None = None
    # The qualified name under which failures are filed, if the caller knows it better than the function does.
    identity: str | None = None

    def __post_init__(self) -> None:
        __tracebackhide__ = True
        if not callable(self.fn):
            raise UsageError(f"the first argument is the function to check, got {type(self.fn).__name__}")
        if self.reference is not None and (not callable(self.reference) or self.jac is not None):
            raise UsageError("reference must be a function that the framework can differentiate, so not with jac=")


@dataclass(eq=False)
class Argument:
    """One array among the arguments, or one that the function holds, such as a parameter. It is plain data."""

    name: str
    example: np.ndarray
    # The place among the flattened arguments, or None for what the function holds.
    slot: int | None
    layout: str = "contiguous"
    spec: Spec | None = None
    # Whether the user's array is marked as requiring a gradient.
    marked: bool = False
    # State of a module that is no parameter, such as running statistics.
    buffer: bool = False
    # The pattern of a sparse array, of which `example` has the stored values.
    sparse: Pattern | None = None
    # Whether only a call of the function showed that it is used.
    discovered: bool = False
    live: bool = False
    domain: InputDomain = field(default_factory=InputDomain)

    @property
    def held(self) -> bool:
        return self.slot is None

    @property
    def is_float(self) -> bool:
        return is_inexact(self.example.dtype)

    @property
    def has_elementwise_bounds(self) -> bool:
        return bool(np.ndim(self.domain.low) or np.ndim(self.domain.high))

    def confine(self, domain: InputDomain) -> None:
        if not domain.fits(self.example.shape):
            raise UsageError(f"{self.name} has shape {self.example.shape}, so it cannot be {domain}")
        if self.domain.bounded or self.domain.name != "real":
            raise UsageError(f"{self.name} is given two domains: {self.domain}, and {domain}")
        if self.spec:
            self.example = domain.conform(self.example, self.example.dtype)
        elif not domain.contains(self.example):
            raise UsageError(f"{self.name} is not {domain}")
        self.domain = domain


def within(name: str, prefix: str) -> bool:
    return name == prefix or name.startswith((f"{prefix}.", f"{prefix}["))


def wanted_names(wrt: Any, positions: Sequence[str]) -> list[str] | None:
    if wrt is None:
        return None
    items = list(wrt) if isinstance(wrt, list | tuple | set | range) else [wrt]
    if not items:
        raise UsageError("wrt is empty, so there would be nothing to check")
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | int):
            raise UsageError(f"wrt takes names and positions, got {type(item).__name__}")
        if isinstance(item, int) and not 0 <= item < len(positions):
            raise UsageError(f"wrt={item} is not a position among {len(positions)} positional arguments")
    return [item if isinstance(item, str) else positions[item] for item in items]


def differentiated_by_default(arguments: Collection[Argument]) -> list[Argument]:
    floats = [argument for argument in arguments if argument.is_float]
    # Whoever marks one dense argument has said which ones have gradients.
    only_marked = any(argument.marked and not (argument.held or argument.sparse) for argument in floats)
    return [argument for argument in floats if argument.marked or argument.spec or not (only_marked or argument.held)]
