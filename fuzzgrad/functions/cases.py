"""One case, and what came of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fuzzgrad.functions.adapters.base import Setup
from fuzzgrad.oracle import Mismatch
from fuzzgrad.strategies.spec_domains import is_inexact
from fuzzgrad.strategies.specs import Sizes

REVERSE, FORWARD, SECOND = "reverse mode", "forward mode", "second order"


@dataclass(frozen=True, eq=False)
class Case:
    """Everything that one trial depends on. An output that `cotangents` leaves out is unused."""

    arrays: tuple[np.ndarray, ...]
    cotangents: dict[str, np.ndarray]
    setup: Setup
    sizes: Sizes = field(default_factory=dict)

    def with_array(self, index: int, array: np.ndarray) -> Case:
        return replace(self, arrays=(*self.arrays[:index], array, *self.arrays[index + 1 :]))

    def with_setup(self, **changes: object) -> Case:
        return replace(self, setup=replace(self.setup, **changes))  # type: ignore[arg-type]

    def with_layout(self, index: int, layout: str) -> Case:
        return self.with_setup(layouts=(*self.setup.layouts[:index], layout, *self.setup.layouts[index + 1 :]))


@dataclass(frozen=True)
class Failure:
    """A proven fault. `input` is None where it belongs to no single input."""

    kind: str
    reason: str
    input: str | None = None
    mismatches: tuple[Mismatch, ...] = ()
    pattern: str | None = None
    mode: str = REVERSE
    cause: BaseException | None = None


@dataclass(frozen=True)
class Passed:
    """The gradient of one input is right, to `resolution` times `scale`."""

    resolution: float
    scale: float
    # Whether the same judgement rejects the gradient once it is spoilt by noise of this Euclidean size.
    catches: Callable[[float], bool]
    note: str | None = None


@dataclass(frozen=True)
class Undecided:
    reason: str


Ruling = Failure | Passed | Undecided


@dataclass
class Outcome:
    """A ruling for each input in each mode, up to the first failure."""

    rulings: dict[tuple[str, str], Passed | Undecided] = field(default_factory=dict)
    failure: Failure | None = None
    unchecked: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.failure and bool(self.rulings) and all(isinstance(r, Passed) for r in self.rulings.values())


def plain_cotangents(outputs: Mapping[str, np.ndarray], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Random, because a sum hides errors that cancel, and clear of zero, so that no output hides."""

    def part(shape: tuple[int, ...]) -> np.ndarray:
        return np.asarray(np.copysign(0.5, x := rng.uniform(-1, 1, shape)) + x)

    return {
        name: np.asarray(part(y.shape) + 1j * part(y.shape) if y.dtype.kind == "c" else part(y.shape)).astype(y.dtype)
        for name, y in outputs.items()
        if is_inexact(y.dtype)
    }
