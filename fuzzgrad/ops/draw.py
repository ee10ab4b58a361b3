"""What an op uses to draw its attributes and the shapes of its operands. The generator supplies the values."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, TypeVar

import numpy as np

from fuzzgrad.ops.domains import STYLES, Domain, Shape
from fuzzgrad.program.dtypes import COMPLEX

T = TypeVar("T")

# Options are listed simplest first, since Hypothesis shrinks towards the first. Repeating one makes it likelier.
_RANKS = (0,) * 2 + (1,) * 6 + (2,) * 7 + (3,) * 5 + (4,) * 3 + (5,)
_MAX_RANK = _RANKS[-1]
_SIDES = (1,) * 3 + (2,) * 7 + (3,) * 6 + (4,) * 2 + (5, 6)
# Lengths on both sides of the block sizes that kernels use, and the chance that a shape has such an axis.
_LONG = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 257, 1023, 1025)
_LONG_AXIS = 0.1
# Other shapes stay within this many elements, or this share of the limit if that is more, to be quick to judge.
_USUAL_SIZE, _USUAL_SHARE = 100, 0.25
# With equal sides, a rule that mixes up two axes gives a wrong value instead of an error.
_EQUAL_SIDES = 0.2
# An op's first operand is mostly an earlier value, so that ops compose. Further ones are mostly new.
_REUSE_FIRST, _REUSE_MORE = 0.7, 0.25
# Taking the latest value makes a chain. Taking another of the recent ones makes a value fan out.
_LATEST, _RECENT = 0.65, 12
# Rules have separate code for an operand that is not differentiated, is a Python scalar, or is given twice.
_FIXED, _SCALAR, _TWICE = 0.1, 0.12, 0.12
# A rule must sum over the axes that broadcasting added or stretched. These chances give each case its turn.
_SAME_SHAPE, _EXTRA_AXIS, _FEWER_AXES, _KEEP_SIDE = 0.45, 0.2, 0.6, 0.7
# Rules forget that an axis or an index may count from the end, and that indices may be int32.
_FROM_END, _NEGATIVE_INDICES, _INT32 = 0.4, 0.3, 0.35
# A reduction takes all axes, or else one, or else a tuple of them.
_ALL_AXES, _ONE_AXIS = 0.2, 0.55
# A mask keeps more than half of the elements, so that a small one seldom selects nothing.
_MASK_SHARE = 0.6
# An index array or a mask with more elements than this is filled from the seed: Hypothesis limits an example's draws.
_MOST_DRAWN_ELEMENTS = 8
# A new shape for the same elements splits off up to this many axes, each at most this long.
_SPLIT_AXES, _SPLIT_SIDE = 3, 16
# Hypothesis draws evenly from this many integers, and favours the small ones of a wider range.
BYTE = 256


class Choices(Protocol):
    """The source of every choice in a program: `RandomChoices` in a campaign, `DrawnChoices` in `programs()`."""

    @property
    def bulk(self) -> RandomChoices:
        """A seeded source for the elements of arrays, which are too many to choose one by one."""

    def chance(self, p: float = 0.5, simplest: bool | None = None) -> bool:
        """True with probability `p`. It shrinks towards `simplest`, by default the likelier answer, or else False."""

    def fraction(self) -> float:
        """A number from 0 up to, but not including, 1."""

    def integer(self, low: int, high: int) -> int:
        """Both ends are included. It shrinks towards zero."""

    def choice(self, *options: T) -> T:
        """It shrinks towards the first option."""

    def sample(self, items: Sequence[T], count: int) -> list[T]:
        """`count` of the items, none twice. It shrinks towards the first ones, in their order."""

    def elements(self, domain: Domain, shape: Shape, awkward: float) -> np.ndarray:
        """The values of an array. They are awkward with probability `awkward`, and shrink towards plain ones."""


class RandomChoices:
    """`Choices` from plain generators: `random.Random`, which is quick for one number, and NumPy's for arrays."""

    def __init__(self, rng: np.random.Generator | None = None) -> None:
        self.random, self.rng = random.Random(0), rng or np.random.Generator(np.random.PCG64(0))
        self.bulk = self

    def seed(self, seed: int) -> None:
        """Start both generators again. Making new ones would cost more than drawing an op's values."""
        self.random.seed(seed)
        state = {"state": self.random.getrandbits(128), "inc": self.random.getrandbits(128) | 1}
        self.rng.bit_generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}

    def chance(self, p: float = 0.5, simplest: bool | None = None) -> bool:
        return self.random.random() < p

    def fraction(self) -> float:
        return self.random.random()

    def integer(self, low: int, high: int) -> int:
        return low + int(self.random.random() * (high - low + 1))

    def choice(self, *options: T) -> T:
        return options[int(self.random.random() * len(options))]

    def sample(self, items: Sequence[T], count: int) -> list[T]:
        # For one item, `choice` gives the same answer in a quarter of the time.
        return [self.random.choice(items)] if count == 1 else self.random.sample(items, count)

    def elements(self, domain: Domain, shape: Shape, awkward: float) -> np.ndarray:
        return (domain.special if self.rng.random() < awkward else domain.sample)(shape, self.rng)


class DrawnChoices:
    """`Choices` that are each one draw of Hypothesis. `draw(n)` gives an integer below `n`; zero is the simplest.

    Nearly every draw is a byte. When Hypothesis mutates an example, a draw may come to answer another question, and
    draws of different ranges would then mostly give the simplest answer.
    """

    def __init__(self, draw: Callable[[int], int]) -> None:
        self.draw, self.bulk = draw, RandomChoices()

    def chance(self, p: float = 0.5, simplest: bool | None = None) -> bool:
        true_is_simplest = p > 0.5 if simplest is None else simplest
        return self.fraction() < p if true_is_simplest else self.fraction() >= 1 - p

    def fraction(self) -> float:
        return self.draw(BYTE) / BYTE

    def integer(self, low: int, high: int) -> int:
        count = high - low + 1
        if count <= 1:
            return low
        step = self.draw(count) if count > BYTE else int(self.fraction() * count)
        # A range around zero starts there, and reaches its negative numbers last.
        return low + (step - low) % count if low < 0 <= high else low + step

    def choice(self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def sample(self, items: Sequence[T], count: int) -> list[T]:
        left = list(items)
        return [left.pop(self.integer(0, len(left) - 1)) for _ in range(count)]

    def elements(self, domain: Domain, shape: Shape, awkward: float) -> np.ndarray:
        if awkward and self.chance(awkward, simplest=False):
            return domain.styled(self.choice(*STYLES), shape, self.bulk.rng)
        return domain.sample(shape, self.bulk.rng)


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
    """The choices of one op. `pool` lists the (step, shape) of earlier float values, best last."""

    def __init__(
        self, choices: Choices, pool: Sequence[tuple[int, Shape]], max_size: int, dtypes: Sequence[str]
    ) -> None:
        self.choices, self.pool, self.max_size, self.dtypes = choices, pool, max_size, dtypes
        self.chance, self.integer, self.choice = choices.chance, choices.integer, choices.choice
        self._linked = False

    @property
    def complex(self) -> bool:
        """Whether the program may hold complex values."""
        return not COMPLEX.keys().isdisjoint(self.dtypes)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.choices.sample(list(items), len(items))

    def triangular(self, low: float, high: float, mode: float) -> float:
        """A number between `low` and `high`, likeliest near `mode`."""
        u, below = self.choices.fraction(), (mode - low) / (high - low)
        if u > below:
            return high - (high - low) * math.sqrt((1 - u) * (1 - below))
        return low + (high - low) * math.sqrt(u * below)

    def side(self, least: int = 1) -> int:
        """A short axis length."""
        return max(least, self.choice(*_SIDES))

    def shape(self, min_rank: int = 0, max_rank: int = _MAX_RANK, min_side: int = 1) -> Shape:
        """A new shape: mostly short axes, at times all equal, at times one long axis around a power of two."""
        rank = self.choice(*_ranks(min_rank, max_rank))
        equal = self.chance(_EQUAL_SIDES)
        sides = [self.side(min_side)] * rank if equal else [self.side(min_side) for _ in range(rank)]
        limit = min(self.max_size, max(_USUAL_SIZE, self.max_size * _USUAL_SHARE))
        while math.prod(sides) > limit and max(sides) > min_side:
            sides[sides.index(max(sides))] -= 1
        if rank and self.chance(_LONG_AXIS):
            k = self.integer(0, rank - 1)
            fitting = [n for n in _LONG if n * math.prod(sides) // sides[k] <= self.max_size]
            if fitting:
                # A fraction of exactly zero lets the shrinker reach a short axis when the bug needs more than length 1.
                u = self.choices.fraction()
                sides[k] = fitting[int(u * len(fitting))] if u else max(2, min_side)
        return tuple(sides)

    def reuse(self, fits: Callable[[Shape], bool]) -> Slot | None:
        """By chance, an earlier value whose shape fits. That is how ops compose, and how values fan out."""
        if not self.pool or not self.chance(_REUSE_MORE if self._linked else _REUSE_FIRST, simplest=False):
            return None
        options = [entry for entry in self.pool[-_RECENT:] if fits(entry[1])]
        if not options:
            return None
        self._linked = True
        step, shape = options[-1] if self.chance(_LATEST) else self.choice(*options)
        return Slot(shape, step)

    def array(self, min_rank: int = 0, max_rank: int = _MAX_RANK, min_side: int = 1) -> Slot:
        """A float operand of any shape within these limits."""
        found = self.reuse(lambda s: min_rank <= len(s) <= max_rank and min(s, default=min_side) >= min_side)
        return found or Slot(self.shape(min_rank, max_rank, min_side))

    def shaped(self, *shape: int) -> Slot:
        """A float operand of exactly this shape. At times it is fixed, since rules treat those apart."""
        return self.reuse(shape.__eq__) or Slot(shape, fixed=self.chance(_FIXED))

    def partner(self, shape: Shape) -> Shape:
        """A shape that broadcasts with `shape`: the same, narrower, or wider."""
        if self.chance(_SAME_SHAPE, simplest=True):
            return shape
        wide = [self.side() if n == 1 else n for n in shape]
        if len(shape) < _MAX_RANK and self.chance(_EXTRA_AXIS):
            return (self.side(), *(n if self.chance(_KEEP_SIDE) else 1 for n in wide))
        return self.narrower(tuple(wide))

    def narrower(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        start = self.integer(0, len(shape)) if self.chance(_FEWER_AXES, simplest=False) else 0
        return tuple(n if self.chance(_KEEP_SIDE) else 1 for n in shape[start:])

    def broadcast(self, x: Slot, scalars: bool = True) -> Slot:
        """A second operand for `x`: `x` itself, a Python scalar, or an array that broadcasts with it."""
        if self.chance(_TWICE) and not x.scalar:
            return x
        if scalars and self.chance(_SCALAR) and not x.scalar:
            return Slot((), fixed=True, scalar=True)
        return self.shaped(*self.partner(x.shape))

    def constant(self, value: Any) -> Slot:
        """An operand with this value, not differentiated: a Python number, or an int, bool or float array."""
        return Slot(np.shape(value), value=value, fixed=True, scalar=not isinstance(value, np.ndarray))

    def signed(self, position: int, n: int) -> int:
        """A position among `n`, counted from either end."""
        return position - n if self.chance(_FROM_END) else position

    def axis(self, ndim: int) -> int:
        return self.signed(self.integer(0, ndim - 1), ndim)

    def distinct_axes(self, ndim: int, count: int) -> tuple[int, ...]:
        """`count` different axes, in any order and of either sign."""
        return tuple(self.signed(k, ndim) for k in self.choices.sample(range(ndim), count))

    def axes(self, ndim: int) -> int | tuple[int, ...] | None:
        """The axis argument of a reduction: None, one axis, or a tuple."""
        if ndim == 0 or self.chance(_ALL_AXES, simplest=True):
            return None
        return self.axis(ndim) if self.chance(_ONE_AXIS) else self.distinct_axes(ndim, self.integer(1, ndim))

    def indices(self, n: int, shape: Shape, unique: bool = False, negative: bool = True) -> np.ndarray:
        """Positions among `n`, as int64 or int32, with repeats unless `unique` (then along the last axis)."""
        size = math.prod(shape)
        source = self._element_source(size)
        if unique and shape:
            flat = [k for _ in range(size // shape[-1]) for k in source.sample(range(n), shape[-1])]
        else:
            flat = [source.integer(0, n - 1) for _ in range(size)]
        if negative and self.chance(_NEGATIVE_INDICES):
            flat = [k - n if source.chance(_FROM_END) else k for k in flat]
        return np.array(flat, np.int32 if self.chance(_INT32) else np.int64).reshape(shape)

    def mask(self, shape: Shape) -> np.ndarray:
        source = self._element_source(size := math.prod(shape))
        return np.array([source.chance(_MASK_SHARE) for _ in range(size)]).reshape(shape)

    def _element_source(self, size: int) -> Choices:
        return self.choices if size <= _MOST_DRAWN_ELEMENTS else self.choices.bulk

    def reshaped(self, size: int) -> Shape:
        """Another shape with `size` elements."""
        sides = []
        for _ in range(self.integer(0, _SPLIT_AXES)):
            sides.append(self.choice(*(n for n in range(1, min(size, _SPLIT_SIDE) + 1) if size % n == 0)))
            size //= sides[-1]
        return tuple(self.shuffled(sides if size == 1 else [*sides, size]))


def one_array(min_rank: int = 0, max_rank: int = _MAX_RANK, min_side: int = 1) -> Callable[[Draw], Call]:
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
