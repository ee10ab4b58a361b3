"""What an op uses to draw its attributes and the shapes of its operands. The generator supplies the values."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from fuzzgrad.ops.domains import Shape

T = TypeVar("T")
_RANKS = (0,) * 2 + (1,) * 6 + (2,) * 7 + (3,) * 5 + (4,) * 3 + (5,)
_SIDES = (1,) * 3 + (2,) * 7 + (3,) * 6 + (4,) * 2 + (5, 6)
_LONG = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 257, 1023, 1025)


@cache
def _ranks(least: int, most: int) -> list[int]:
    return [rank for rank in _RANKS if least <= rank <= most] or [least]


@dataclass(eq=False)
class Slot:
    """An operand to be: the result of step `source`, the given `value`, or else a new leaf.

    The same slot in two places is one tensor. A `fixed` one is not differentiated; a `scalar` is a Python float.
    """

    shape: Shape
    source: int | None = None
    value: Any = None
    fixed: bool = False
    scalar: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Call = tuple[Sequence[Slot], dict[str, Any]]


def call(*operands: Slot | None, **attrs: Any) -> Call:
    """The result of an op's `draw`. Optional operands come last, and None leaves one out."""
    return [slot for slot in operands if slot is not None], attrs


class Draw:
    """Random choices for one op. `pool` lists the (step, shape) of earlier float values, best last."""

    def __init__(
        self, rng: random.Random, pool: Sequence[tuple[int, Shape]], max_size: int, dtypes: Sequence[str]
    ) -> None:
        self.rng, self.pool, self.max_size, self.dtypes = rng, pool, max_size, dtypes
        self._linked = False

    def chance(self, p: float = 0.5) -> bool:
        return self.rng.random() < p

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self.rng.random() * (high - low + 1))

    def choice(self, *options: T) -> T:
        return options[int(self.rng.random() * len(options))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.rng.sample(list(items), len(items))

    def side(self, least: int = 1) -> int:
        """A short axis length."""
        return max(least, self.choice(*_SIDES))

    def shape(self, min_rank: int = 0, max_rank: int = 5, min_side: int = 1) -> Shape:
        """A new shape: mostly short axes, at times all equal, at times one long axis around a power of two."""
        rank = self.choice(*_ranks(min_rank, max_rank))
        sides = [self.side(min_side)] * rank if self.chance(0.2) else [self.side(min_side) for _ in range(rank)]
        while math.prod(sides) > min(self.max_size, max(100, self.max_size // 4)) and max(sides) > min_side:
            sides[sides.index(max(sides))] -= 1
        if rank and self.chance(0.1):
            k = self.integer(0, rank - 1)
            fitting = [n for n in _LONG if n * math.prod(sides) // sides[k] <= self.max_size]
            sides[k] = self.choice(*fitting) if fitting else sides[k]
        return tuple(sides)

    def reuse(self, fits: Callable[[Shape], bool]) -> Slot | None:
        """By chance, an earlier value whose shape fits. That is how ops compose, and how values fan out."""
        if not self.pool or not self.chance(0.25 if self._linked else 0.7):
            return None
        options = [entry for entry in self.pool[-12:] if fits(entry[1])]
        if not options:
            return None
        self._linked = True
        step, shape = options[-1] if self.chance(0.65) else self.choice(*options)
        return Slot(shape, step)

    def array(self, min_rank: int = 0, max_rank: int = 5, min_side: int = 1) -> Slot:
        """A float operand of any shape within these limits."""
        found = self.reuse(lambda s: min_rank <= len(s) <= max_rank and min(s, default=min_side) >= min_side)
        return found or Slot(self.shape(min_rank, max_rank, min_side))

    def shaped(self, *shape: int) -> Slot:
        """A float operand of exactly this shape. At times it is fixed, since rules treat those apart."""
        return self.reuse(shape.__eq__) or Slot(shape, fixed=self.chance(0.1))

    def partner(self, shape: Shape) -> Shape:
        """A shape that broadcasts with `shape`: the same, narrower, or wider."""
        if self.chance(0.45):
            return shape
        wide = [self.side() if n == 1 else n for n in shape]
        if len(shape) < 5 and self.chance(0.2):
            return (self.side(), *(n if self.chance(0.7) else 1 for n in wide))
        return self.narrower(tuple(wide))

    def narrower(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        start = self.integer(0, len(shape)) if self.chance(0.6) else 0
        return tuple(n if self.chance(0.7) else 1 for n in shape[start:])

    def broadcast(self, x: Slot, scalars: bool = True) -> Slot:
        """A second operand for `x`: `x` itself, a Python scalar, or an array that broadcasts with it."""
        if self.chance(0.12) and not x.scalar:
            return x
        if scalars and self.chance(0.12) and not x.scalar:
            return Slot((), fixed=True, scalar=True)
        return self.shaped(*self.partner(x.shape))

    def constant(self, value: Any) -> Slot:
        """An operand with this value, not differentiated: a Python number, or an int, bool or float array."""
        return Slot(np.shape(value), value=value, fixed=True, scalar=not isinstance(value, np.ndarray))

    def signed(self, position: int, n: int) -> int:
        """A position among `n`, counted from either end."""
        return position - n if self.chance(0.4) else position

    def axis(self, ndim: int) -> int:
        return self.signed(self.integer(0, ndim - 1), ndim)

    def distinct_axes(self, ndim: int, count: int) -> tuple[int, ...]:
        """`count` different axes, in any order and of either sign."""
        return tuple(self.signed(k, ndim) for k in self.rng.sample(range(ndim), count))

    def axes(self, ndim: int) -> int | tuple[int, ...] | None:
        """The axis argument of a reduction: None, one axis, or a tuple."""
        if ndim == 0 or self.chance(0.2):
            return None
        return self.axis(ndim) if self.chance(0.55) else self.distinct_axes(ndim, self.integer(1, ndim))

    def indices(self, n: int, shape: Shape, unique: bool = False, negative: bool = True) -> np.ndarray:
        """Positions among `n`, as int64 or int32, with repeats unless `unique` (then along the last axis)."""
        size = math.prod(shape)
        if unique and shape:
            flat = [k for _ in range(size // shape[-1]) for k in self.rng.sample(range(n), shape[-1])]
        else:
            flat = [self.integer(0, n - 1) for _ in range(size)]
        if negative and self.chance(0.3):
            flat = [self.signed(k, n) for k in flat]
        return np.array(flat, np.int32 if self.chance(0.35) else np.int64).reshape(shape)

    def mask(self, shape: Shape) -> np.ndarray:
        return np.array([self.chance(0.6) for _ in range(math.prod(shape))]).reshape(shape)

    def reshaped(self, size: int) -> Shape:
        """Another shape with `size` elements."""
        sides = []
        for _ in range(self.integer(0, 3)):
            sides.append(self.choice(*(n for n in range(1, min(size, 16) + 1) if size % n == 0)))
            size //= sides[-1]
        return tuple(self.shuffled(sides if size == 1 else [*sides, size]))


def one_array(min_rank: int = 0, max_rank: int = 5, min_side: int = 1) -> Callable[[Draw], Call]:
    """The `draw` of an op with one operand and no attributes."""
    return lambda d: call(d.array(min_rank, max_rank, min_side))


def broadcasting(count: int = 2, scalars: bool = True) -> Callable[[Draw], Call]:
    """The `draw` of an elementwise op: any of the operands may be the narrow one."""

    def draw(d: Draw) -> Call:
        x = d.array()
        operands = [x, d.broadcast(x, scalars)]
        while len(operands) < count:
            operands.append(d.broadcast(Slot(np.broadcast_shapes(*(o.shape for o in operands))), scalars))
        return call(*d.shuffled(operands))

    return draw
