"""Grow a program one op at a time, evaluating as it goes, so that every value stays clear of singularities."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fuzzgrad.ops import reference
from fuzzgrad.ops.domains import REAL, Domain, Shape, tied
from fuzzgrad.ops.draw import Choices, Draw, RandomChoices, Slot
from fuzzgrad.ops.registry import Op, catalogue
from fuzzgrad.program.dtypes import EPS, FLOATS, NAMES, is_float, rounded, widen
from fuzzgrad.program.graph import Leaf, Node, Program, Step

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


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.choices = RandomChoices()


_THREAD = _PerThread()


@dataclass(frozen=True)
class Space:
    """What may be generated. `accept(node, steps, values, attempt)` can send a call back to be drawn again."""

    dtype: str = "float64"
    casts: tuple[str, ...] = tuple(FLOATS)
    max_size: int = 300
    values: tuple[float, float] | None = None
    spellings: Mapping[str, int] = field(default_factory=dict)
    accept: Accept = lambda node, steps, values, attempt: True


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


def draw_values(domain: Domain, shape: Shape, choices: Choices, space: Space, awkward: float) -> np.ndarray:
    """New values for a leaf, exact in the program's dtype; awkward ones with probability `awkward`."""
    if space.values is not None and domain is REAL:
        return rounded(choices.bulk.rng.uniform(*space.values, shape), space.dtype)
    for _ in range(_REDRAWS):
        x = rounded(choices.elements(domain, shape, awkward), space.dtype)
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

    def add(self, op: Op, fold: bool = False) -> bool:
        """Whether a call of `op` could be placed. With `fold`, only an input that equals its result is left of it."""
        start = len(self.steps)
        for attempt in range(_ATTEMPTS):
            size = self.space.max_size if attempt < _SMALL_FROM else min(_SMALL_SIZE, self.space.max_size)
            d = Draw(self.choices, self.pool if attempt < _UNLINKED_FROM else (), size, self.space.casts)
            if self._place(op, *op.draw(d), attempt) and (self.dtypes[-1] in EPS or self._use_mask(d)):
                self._commit(start, fold)
                return True
            self._rewind(start)
        return False

    def finish(self) -> Program | None:
        if not self.sinks:
            return None
        outputs = list(self.sinks)
        if self.choices.chance(_INNER_OUTPUT):
            inner = self.choices.sample(self.pool, 1)[0][0]
            outputs += [inner] if inner not in outputs and isinstance(self.steps[inner], Node) else []
        weights = [self._cotangent(self.values[i].shape).astype(FLOATS[self.dtypes[i]]) for i in outputs]
        cotangents = tuple(Leaf(w, False, self._layout(w)) for w in weights)
        program = BuiltProgram(tuple(self.steps), tuple(outputs), cotangents)
        program.evaluated = self.values, self.dtypes
        return program.pruned() if self.folded else program

    def _cotangent(self, shape: Shape) -> np.ndarray:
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
            elif step.variable:
                self.pool.append((i, step.value.shape))
        last = len(self.steps) - 1
        if fold:
            last = self._leaf(self.values[last].astype(FLOATS[self.space.dtype], order="C"), variable=True)
            self.folded.update(range(start, last + 1))
        else:
            self.sinks.append(last)
        if self.values[last].size <= self.space.max_size:
            self.pool.append((last, self.values[last].shape))

    def _rewind(self, length: int) -> None:
        del self.steps[length:], self.values[length:], self.dtypes[length:], self.live[length:]

    def _push(self, step: Step, value: Any, dtype: str) -> int:
        self.steps.append(step)
        self.values.append(value)
        self.dtypes.append(dtype)
        self.live.append(step.variable if isinstance(step, Leaf) else any(self.live[a] for a in step.args))
        return len(self.steps) - 1

    def _leaf(self, value: Any, variable: bool = False, layout: str = "c") -> int:
        dtype = NAMES[value.dtype] if isinstance(value, np.ndarray) else "scalar"
        return self._push(Leaf(value, variable, layout), widen(value), dtype)

    def _node(self, node: Node) -> int:
        value = reference.apply(node, self.values)
        return self._push(node, value, reference.result_dtype(node, self.dtypes, value))

    def _layout(self, x: np.ndarray) -> str:
        if x.size < 2 or self.choices.chance(_CONTIGUOUS):
            return "c"
        return "fortran" if x.ndim > 1 and self.choices.chance() else "strided"

    def _place(self, op: Op, slots: Sequence[Slot], attrs: dict[str, Any], attempt: int) -> bool:
        if any(slot.size == 0 for slot in slots):
            return False
        domains = op.domains(slots, attrs)
        if all(slot.fixed for slot in slots):
            next(slot for slot in slots if slot.value is None and not slot.scalar).fixed = False
        bound: dict[Slot, int] = {}
        fresh: dict[int, Domain] = {}
        for slot, domain in zip(slots, domains, strict=True):
            if slot not in bound:
                bound[slot] = self._bind(slot, domain, len(slots) > 1, fresh, attempt)
            x = self.values[bound[slot]]
            restricted = domain is not REAL and (is_float(x) or not isinstance(x, np.ndarray))
            if restricted and not domain.contains(np.asarray(x)):
                return False
        attrs = {key: value for key, value in attrs.items() if not op.is_default(key, value)}
        spelling = self.choices.sample(range(self.space.spellings.get(op.name, 1)), 1)[0]
        node = Node(op.name, tuple(bound[slot] for slot in slots), attrs, spelling)
        if len(fresh) > 1 and self.space.values is None and self.choices.chance(_TIES):
            self._tie(fresh)
        if not any(self.live[a] for a in node.args) or not self._clear(node, fresh):
            return False
        result = self._node(node)
        value, dtype = self.values[result], self.dtypes[result]
        if value.size > _GROWTH * self.space.max_size or not reference.in_range(value, dtype):
            return False
        return self.space.accept(node, self.steps, self.values, attempt)

    def _bind(self, slot: Slot, domain: Domain, mixed: bool, fresh: dict[int, Domain], attempt: int) -> int:
        """The step that fills `slot`: the earlier value if it fits or can be made to, else a new leaf."""
        dtype = self.space.dtype
        if slot.value is not None:
            return self._leaf(slot.value)
        if slot.source is not None:
            source, x = slot.source, self.values[slot.source]
            fits = domain.contains(x)
            if not fits and source in self.folded:  # A repair would put a second call in a program shrunk to one.
                return self._leaf(domain.repair(x, self.rng).astype(FLOATS[dtype]), variable=True)
            if (fits or np.abs(x).max() < _LARGEST_SHIFTED) and reference.in_range(x, dtype):
                if self.dtypes[source] != dtype and (mixed or not fits):
                    source = self._node(Node("cast", (source,), {"dtype": dtype}, repair=True))
                if fits:
                    return source
                shift = self._leaf(np.asarray(domain.repair(x, self.rng) - x).astype(FLOATS[dtype]))
                return self._node(Node("add", (source, shift), repair=True))
        x = draw_values(domain, slot.shape, self.choices, self.space, _AWKWARD if attempt < _PLAIN_FROM else 0)
        if slot.scalar:
            return self._leaf(float(x))
        index = self._leaf(x.astype(FLOATS[dtype]), not slot.fixed, self._layout(x))
        fresh[index] = domain
        return index

    def _set(self, index: int, x: np.ndarray) -> None:
        leaf = self.steps[index]
        assert isinstance(leaf, Leaf)
        self.steps[index], self.values[index] = replace(leaf, value=x.astype(leaf.value.dtype)), x

    def _tie(self, fresh: dict[int, Domain]) -> None:
        """Give two operands some equal elements."""
        giver, taker = self.choices.sample(list(fresh), 2)
        if fresh[taker].contains(new := tied(self.values[taker], self.values[giver], self.rng)):
            self._set(taker, new)

    def _clear(self, node: Node, fresh: dict[int, Domain]) -> bool:
        """Draw the new leaves again, only where they offend if that can be told, until no kink or pole is near."""
        entry = catalogue()[node.op]
        if entry.kinks is None and entry.poles is None:
            return True
        precision = max((self.dtypes[a] for a in node.args if is_float(self.values[a])), key=EPS.__getitem__)
        for _ in range(_KINK_REDRAWS):
            close = reference.too_close(node, self.values, precision, lambda: reference.nudged(self.steps))
            if close is None or not fresh:
                return close is None
            for index, domain in fresh.items():
                x = self.values[index]
                new = draw_values(domain, x.shape, self.choices, self.space, 0)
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
