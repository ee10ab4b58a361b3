"""Grow a program one op at a time, evaluating as it goes, so that every value stays clear of singularities."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fuzzgrad.ops import reference
from fuzzgrad.ops.domains import REAL, Domain, Shape, tied
from fuzzgrad.ops.draw import Choices, Draw, RandomChoices, Slot
from fuzzgrad.ops.registry import Op, catalogue
from fuzzgrad.program.dtypes import (
    COMPLEX,
    EPS,
    INEXACT,
    NAMES,
    is_complex,
    is_float,
    narrowed,
    of_kind,
    rounded,
    widen,
)
from fuzzgrad.program.graph import Leaf, Node, Program, Step
from fuzzgrad.strategies import bodies, operands

# An op's name, and the seed of its attributes, shapes and values.
Instruction = tuple[str, int]
Accept = Callable[[Node, Sequence[Step], Sequence[Any], int], bool]

# A call that does not fit is drawn again. From these attempts on it has new operands, small ones, and plain values.
_ATTEMPTS, _UNLINKED_FROM, _SMALL_FROM, _PLAIN_FROM = 8, 3, 5, 6
_SMALL_SIZE = 12  # So few elements are seldom near a kink or a tie.
_REDRAWS, _KINK_REDRAWS = 4, 5  # Tries at values that are inside a domain, and then clear of kinks.
_AWKWARD, _TIES = 0.4, 0.16  # Many bugs need a zero, a large value, or equal elements in two operands.
_CONTIGUOUS = 0.75  # The other inputs reach a framework's strided kernels.
_INNER_OUTPUT = 0.15  # An output that another op also uses must add up two cotangents.
_GROWTH = 4  # A result, such as an outer product, may be this many times the size limit of inputs.
_LARGEST_SHIFTED = 8  # Shifting a larger value into a narrow domain would cancel most of its digits.
_LEAST_COTANGENT = 0.5  # A cotangent near zero would hide its output's gradient.
_EMPTY = 0.04  # Rules branch on an empty operand.
_COMPLEX_CALL = 0.92  # In a complex program, the other calls take the real part of an earlier value.


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.choices = RandomChoices()


_THREAD = _PerThread()


@dataclass(frozen=True)
class Space:
    """What may be generated. `accept(node, steps, values, attempt)` can send a call back to be drawn again.

    A complex `dtype` brings its real one with it. `inner` names the ops for the bodies of loops and branches.
    """

    dtype: str = "float64"
    casts: tuple[str, ...] = tuple(INEXACT)
    max_size: int = 300
    values: tuple[float, float] | None = None
    spellings: Mapping[str, int] = field(default_factory=dict)
    accept: Accept = lambda node, steps, values, attempt: True
    inner: tuple[str, ...] = ()

    @cached_property
    def cast_dtypes(self) -> tuple[str, ...]:
        return tuple(name for name in self.casts if (name in COMPLEX) == (self.dtype in COMPLEX))


class BuiltProgram(Program):
    """Keeps the value and the dtype of each step, which the builder had to work out. An edited copy has none."""

    evaluated: tuple[list[Any], list[str]] | None = None


def build(instructions: Sequence[Instruction], space: Space) -> Program | None:
    """The program that `instructions` describe. One that cannot be placed is skipped; None if all were."""
    builder, choices = Builder(space, _THREAD.choices), _THREAD.choices
    with np.errstate(all="ignore"):
        for name, seed in instructions:
            choices.seed(seed)
            builder.add(catalogue()[name])
    return builder.finish()


def draw_values(
    domain: Domain, shape: Shape, choices: Choices, space: Space, awkward: float, complex: bool = False
) -> np.ndarray:
    """New values for a leaf, exact in the program's dtype; awkward ones with probability `awkward`."""
    rng = choices.bulk.rng
    if (space.values is not None and domain is REAL) or 0 in shape:
        low, high = space.values or (0, 1)
        real, imag = rng.uniform(low, high, (2, *shape))
        return rounded(real + 1j * imag if complex else real, space.dtype)
    for _ in range(_REDRAWS):
        x = choices.elements(domain, shape, awkward)
        x = rounded(domain.made_complex(x, rng) if complex else x, space.dtype)
        if reference.in_range(x, space.dtype) and domain.contains(x):
            break
    return x


class Builder:
    """A program under construction. Every choice comes from `choices`, so one builder serves both generators."""

    def __init__(self, space: Space, choices: Choices) -> None:
        self.space, self.choices, self.rng = space, choices, choices.bulk.rng
        self.steps: list[Step] = []
        self.values: list[Any] = []
        self.dtypes: list[str] = []
        self.live: list[bool] = []  # Whether each step depends on a variable.
        self.pool: list[tuple[int, Shape]] = []  # The values that a later op may take.
        self.sinks: list[int] = []  # The results that no op has taken: the outputs.
        self.folded: set[int] = set()  # The steps of the ops that were folded into inputs.
        self.aliased: list[int] = []  # Each alias and its operand, which are outputs whatever takes them.

    def fork(self, space: Space) -> Builder:
        """A builder that goes on from here, with no outputs yet, and leaves this one as it is."""
        other = copy.copy(self)
        other.steps, other.values = self.steps.copy(), self.values.copy()
        other.dtypes, other.live = self.dtypes.copy(), self.live.copy()
        other.space, other.sinks, other.aliased = space, [], []
        return other

    def add(self, op: Op, fold: bool = False) -> bool:
        """Whether a call of `op` could be placed. With `fold`, only an input that equals its result is left of it."""
        start = len(self.steps)
        for attempt in range(_ATTEMPTS):
            size = self.space.max_size if attempt < _SMALL_FROM else min(_SMALL_SIZE, self.space.max_size)
            d = Draw(self.choices, self.pool if attempt < _UNLINKED_FROM else (), size, self.space.cast_dtypes)
            if self._try(op, d, attempt) and (self.dtypes[-1] in EPS or self._use_mask(d)):
                self._commit(start, fold)
                return True
            self._rewind(start)
        return False

    def finish(self) -> Program | None:
        if not self.sinks:
            return None
        outputs = list(dict.fromkeys([*self.sinks, *(i for i in self.aliased if isinstance(self.steps[i], Node))]))
        if self.pool and self.choices.chance(_INNER_OUTPUT):
            inner = self.choices.sample(self.pool, 1)[0][0]
            outputs += [inner] if inner not in outputs and isinstance(self.steps[inner], Node) else []
        weights = [narrowed(self._cotangent(self.values[i]), self.dtypes[i]) for i in outputs]
        cotangents = tuple(Leaf(w, False, self._layout(w)) for w in weights)
        program = BuiltProgram(tuple(self.steps), tuple(outputs), cotangents)
        program.evaluated = self.values, self.dtypes
        return program.pruned() if self.folded else program

    def _cotangent(self, y: np.ndarray) -> np.ndarray:
        return self._weights(y.shape) + 1j * self._weights(y.shape) if is_complex(y) else self._weights(y.shape)

    def _weights(self, shape: Shape) -> np.ndarray:
        if self.space.values is not None:
            return np.asarray(self.rng.uniform(*self.space.values, shape))
        unit = 2 * self.rng.random(shape) - 1
        return np.asarray(unit + np.copysign(_LEAST_COTANGENT, unit))

    def _commit(self, start: int, fold: bool) -> None:
        for i, step in enumerate(self.steps[start:], start):
            if isinstance(step, Node):
                # No gradient comes back through a flat op, so its operands stay outputs.
                if not fold and not catalogue()[step.op].flat:
                    self.sinks = [k for k in self.sinks if k not in step.args]
                if not fold and step.op == "alias":
                    self.aliased += [*step.args, i]
            elif step.variable and step.value.size:
                self.pool.append((i, step.value.shape))
        last = len(self.steps) - 1
        if fold:
            last = self._leaf(narrowed(self.values[last].copy(), self.space.dtype), variable=True)
            self.folded.update(range(start, last + 1))
        else:
            self.sinks.append(last)
        if 0 < self.values[last].size <= self.space.max_size:
            self.pool.append((last, self.values[last].shape))

    def _rewind(self, length: int) -> None:
        del self.steps[length:], self.values[length:], self.dtypes[length:], self.live[length:]

    def push(self, step: Step, value: Any, dtype: str) -> int:
        self.steps.append(step)
        self.values.append(value)
        self.dtypes.append(dtype)
        self.live.append(step.variable if isinstance(step, Leaf) else any(self.live[a] for a in step.args))
        return len(self.steps) - 1

    def _leaf(self, value: Any, variable: bool = False, layout: str = "c") -> int:
        dtype = NAMES[value.dtype] if isinstance(value, np.ndarray) else "scalar"
        return self.push(Leaf(value, variable, layout), widen(value), dtype)

    def _node(self, node: Node) -> int:
        value = reference.apply(node, self.values)
        return self.push(node, value, reference.result_dtype(node, self.dtypes, value))

    def join(self, op: str, *args: int) -> int:
        """The step of a repair that takes any operands."""
        return self._node(Node(op, args, repair=True))

    def _layout(self, x: np.ndarray) -> str:
        if x.size < 2 or self.choices.chance(_CONTIGUOUS):
            return "c"
        return "fortran" if x.ndim > 1 and self.choices.chance() else "strided"

    def _try(self, op: Op, d: Draw, attempt: int) -> bool:
        # The first call of a complex program is complex, if its op can be.
        as_complex = (
            self.space.dtype in COMPLEX
            and op.on_complex is not None
            and (not self.steps or self.choices.chance(_COMPLEX_CALL))
        )
        record = op.on_complex if as_complex and op.on_complex else op
        slots, attrs = record.draw(d)
        if any(slot.size == 0 for slot in slots):
            return False
        kinds = operands.kinds(record, slots, self.values, self.choices) if as_complex else dict.fromkeys(slots, False)
        may_be_empty = op.takes_empty and not attempt and self.space.values is None
        if not (may_be_empty and self.choices.chance(_EMPTY, simplest=False)):
            return self._place(record, slots, attrs, kinds, attempt)
        with contextlib.suppress(Exception):  # NumPy refuses an empty axis in many ways.
            return operands.empty_an_axis(op, slots, self.choices) and self._place(record, slots, attrs, kinds, attempt)
        return False

    def _place(
        self, op: Op, slots: Sequence[Slot], attrs: dict[str, Any], kinds: dict[Slot, bool], attempt: int
    ) -> bool:
        domains = op.domains(slots, attrs)
        operands.fix_some(slots, self.choices)
        bound: dict[Slot, int] = {}
        fresh: dict[int, Domain] = {}
        for slot, domain in zip(slots, domains, strict=True):
            if slot not in bound:
                bound[slot] = self._bind(slot, domain, len(slots) > 1 or bool(op.expand), fresh, attempt, kinds[slot])
            x = self.values[bound[slot]]
            restricted = domain is not REAL and (is_float(x) or not isinstance(x, np.ndarray))
            if restricted and not domain.contains(np.asarray(x)):
                return False
        attrs = {key: value for key, value in attrs.items() if not op.is_default(key, value)}
        args = tuple(bound[slot] for slot in slots)
        if len(fresh) > 1 and self.space.values is None and self.choices.chance(_TIES):
            self._tie(fresh)
        if not (node := bodies.complete(self, op, args, attrs) if op.expand else Node(op.name, args, attrs)):
            return False
        if spelling := self.choices.sample(range(self.space.spellings.get(op.name, 1)), 1)[0]:
            node = Node(op.name, node.args, node.attrs, spelling)
        if not any(self.live[a] for a in node.args) or not (op.expand or self._avoid_singularities(node, fresh)):
            return False
        result = self._node(node)
        value, dtype = self.values[result], self.dtypes[result]
        if value.size > _GROWTH * self.space.max_size or not reference.in_range(value, dtype):
            return False
        if not value.size and all(slot.size for slot in slots):
            return False
        return self.space.accept(node, self.steps, self.values, attempt)

    def _bind(
        self, slot: Slot, domain: Domain, exact: bool, fresh: dict[int, Domain], attempt: int, complex: bool = False
    ) -> int:
        """The step that fills `slot`: the earlier value if it fits or can be made to, else a new leaf.

        With `exact`, it must have the program's own precision.
        """
        dtype = of_kind(self.space.dtype, complex)
        if slot.value is not None:
            return self._leaf(slot.value)
        if slot.source is not None:
            source = slot.source
            if is_complex(self.values[source]) and not complex:
                source = self.join("real", source)
            x = self.values[source]
            fits, promoted = domain.contains(x), complex and not is_complex(x)
            if not fits and source in self.folded and not complex:
                # A repair would put a second call in a program shrunk to one.
                return self._leaf(narrowed(domain.repair(x, self.rng), dtype), variable=True)
            if (fits or np.abs(x).max() < _LARGEST_SHIFTED) and reference.in_range(x, dtype):
                if self.dtypes[source] != dtype and (exact or promoted or not fits):
                    source = self._node(Node("cast", (source,), {"dtype": dtype}, repair=True))
                if fits:
                    return source
                inside = (
                    draw_values(domain, x.shape, self.choices, self.space, 0, True)
                    if complex
                    else domain.repair(x, self.rng)
                )
                return self.join("add", source, self._leaf(narrowed(inside - x, dtype)))
        x = draw_values(domain, slot.shape, self.choices, self.space, _AWKWARD if attempt < _PLAIN_FROM else 0, complex)
        if slot.scalar:
            return self._leaf(x.item())
        index = self._leaf(x.astype(INEXACT[dtype]), not slot.fixed, self._layout(x))
        fresh[index] = domain
        return index

    def _set(self, index: int, x: np.ndarray) -> None:
        leaf = self.steps[index]
        assert isinstance(leaf, Leaf)
        self.steps[index], self.values[index] = replace(leaf, value=x.astype(leaf.value.dtype)), x

    def _tie(self, fresh: dict[int, Domain]) -> None:
        """Give two operands some equal elements."""
        giver, taker = self.choices.sample(list(fresh), 2)
        x, other = self.values[taker], self.values[giver]
        if x.size and other.size and x.dtype == other.dtype and fresh[taker].contains(new := tied(x, other, self.rng)):
            self._set(taker, new)

    def _avoid_singularities(self, node: Node, fresh: dict[int, Domain]) -> bool:
        """Redraw the new leaves until no kink or pole is near. Where the shapes match, only near elements change."""
        entry = catalogue()[node.op]
        entry = entry.for_operands([self.values[a] for a in node.args]) if self.space.dtype in COMPLEX else entry
        if entry.kinks is None and entry.poles is None:
            return True
        precision = max((self.dtypes[a] for a in node.args if is_float(self.values[a])), key=EPS.__getitem__)
        for _ in range(_KINK_REDRAWS):
            close = reference.too_close(node, self.values, precision, lambda: reference.nudged(self.steps))
            if close is None or not fresh:
                return close is None
            for index, domain in fresh.items():
                x = self.values[index]
                new = draw_values(domain, x.shape, self.choices, self.space, 0, is_complex(x))
                patched = np.where(close, new, x) if close.shape == x.shape else new
                self._set(index, patched if domain.contains(patched) else new)
                if not domain.contains(self.values[index]):
                    return False
        return False

    def _use_mask(self, d: Draw) -> bool:
        """A comparison has no cotangent, so it selects between two values."""
        mask = len(self.steps) - 1
        shape = self.values[mask].shape
        branches = [Slot(shape), Slot(d.narrower(shape))]
        args = (mask, *(self._bind(slot, REAL, True, {}, 0) for slot in branches))
        self._node(node := Node("where", args, repair=True))
        return self.space.accept(node, self.steps, self.values, 0)
