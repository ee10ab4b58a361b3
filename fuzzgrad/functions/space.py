"""What may vary around the user's example: which axes share a size, which are free, and what structure is needed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fuzzgrad.arrays.values import refit
from fuzzgrad.functions.arguments import Argument
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import Fatal
from fuzzgrad.observe.case import Case, random_cotangents
from fuzzgrad.observe.subject import Refused
from fuzzgrad.program.dtypes import is_inexact, widen
from fuzzgrad.strategies.specs import Axis, Sizes, shape_of

# An argument and one of its axes.
Place = tuple[int, int]


def _is_mask(x: np.ndarray) -> bool:
    return x.dtype.kind == "b" or (is_inexact(x.dtype) and set(np.unique(widen(x))) == {0, 1})


def _may_vary(argument: Argument) -> bool:
    """A held tensor that is marked, and yet is not live, may have been used before the call."""
    return not (argument.held and argument.marked)


class SearchSpace:
    """`axes` names each axis of each argument that may change, and `base` gives the example's sizes for those names.

    `floats` are the arguments whose values a search draws, of which `constants` need no gradient. `finite` says whether
    the example's result is finite, in which case a drawn case must have a finite result too. `fatal` is set if trying
    another size ended the isolated process.
    """

    def __init__(
        self, call: UserCall, example: Case, *, finite: bool = True, vary: bool = True, second_order: bool = False
    ) -> None:
        self.finite, self.second_order = finite, second_order
        self.fatal: Fatal | None = None
        # The dimensions that take twice the example's size, but not one more.
        self.in_multiples: set[str] = set()
        fixed = [(i, each) for i, each in enumerate(call.arguments) if not (each.live or each.spec or each.buffer)]
        self.masks: list[int] = [i for i, each in fixed if _is_mask(each.example) and not each.held]
        self.constants: list[int] = [i for i, x in fixed if x.is_float and i not in self.masks and _may_vary(x)]
        self.floats = [i for i, each in enumerate(call.arguments) if each.is_float and (each.live or each.spec)]
        self.call = call
        self.axes: list[tuple[Axis, ...]] = [
            argument.spec.axes if argument.spec else argument.example.shape for argument in call.arguments
        ]
        self.base = dict(example.sizes)
        self.example: Case = example
        for places in self._equal_axes() if vary else ():
            if not self._try_varying(places) and len(places) > 1 and self._matches_a_parameter(places):
                # In Linear(8, 8) on an 8x8 batch, the batch is as wide as the layer only by chance.
                for axis in sorted({axis for _, axis in places}):
                    if (part := [place for place in places if place[1] == axis]) != places:
                        self._try_varying(part)
        self.example = replace(example, sizes=dict(self.base))

    def _size(self, places: Sequence[Place]) -> int:
        return self.call.arguments[places[0][0]].example.shape[places[0][1]]

    def _equal_axes(self) -> Iterator[list[Place]]:
        """Groups of axes of equal size, each of which is taken to be one dimension."""
        groups: dict[int, list[Place]] = {}
        arguments = self.call.arguments
        for i, argument in enumerate(arguments):
            # Bounds for each element, and a pattern of infinities, belong to one shape.
            has_fixed_shape = argument.has_elementwise_bounds or not np.isfinite(argument.example).all()
            if not (argument.spec or argument.held or argument.sparse or has_fixed_shape):
                for axis, size in enumerate(argument.example.shape):
                    # A 1 is there to be broadcast, unless it is a batch of one.
                    if size != 1 or (axis == 0 and argument.example.ndim > 1 and (i == 0 or not argument.live)):
                        groups.setdefault(size, []).append((i, axis))
        for size, places in groups.items():
            if size > 2 and size in self.call.fixed_integers:
                self.call.notes.append(f"axes of size {size} were not varied, as an integer argument has that value")
            elif size != 1 or places[0] == (0, 0):
                yield places

    def _matches_a_parameter(self, places: Sequence[Place]) -> bool:
        return any(argument.held and self._size(places) in argument.example.shape for argument in self.call.arguments)

    def _try_varying(self, places: Sequence[Place]) -> bool:
        """Let a dimension vary if the function takes another size. Size 1 is not tried, since it may just broadcast."""
        size, (first, axis), before = self._size(places), places[0], list(self.axes)
        name = f"axis {axis} of {self.call.arguments[first].name}"
        for i, k in places:
            self.axes[i] = (*self.axes[i][:k], name, *self.axes[i][k + 1 :])
        self.base[name] = (size,)
        for other in (size + 1, 2 * size) if size else (2,):
            try:
                self.complete(self.resize(self.example, {**self.base, name: (other,)}), np.random.default_rng(0))
            except Refused:
                continue
            except Fatal as fatal:
                self.fatal = self.fatal or fatal
            self.in_multiples |= {name} if other > size + 1 > 1 else set()
            return True
        self.axes = before
        del self.base[name]
        return False

    def shapes(self, sizes: Sizes) -> list[tuple[int, ...]]:
        return [shape_of(axes, sizes) for axes in self.axes]

    def elements(self, sizes: Sizes) -> int:
        """The size of the largest array whose shape can change."""
        pairs = zip(self.axes, self.shapes(sizes), strict=True)
        return max((math.prod(shape) for axes, shape in pairs if any(isinstance(a, str) for a in axes)), default=0)

    def conform(self, i: int, values: np.ndarray) -> np.ndarray:
        """`values` as argument `i` may hold them: in its dtype and its domain, and with the example's infinities."""
        argument = self.call.arguments[i]
        x = argument.domain.interior(argument.domain.conform(values, argument.example.dtype))
        return (
            x if np.isfinite(argument.example).all() else np.where(np.isfinite(argument.example), x, argument.example)
        )

    def resize(self, case: Case, sizes: Sizes, from_end: bool = False) -> Case:
        """The arrays of `case`, cut down or repeated. `complete` then does the same for the cotangents."""
        arrays = list(case.arrays)
        for i, (x, shape) in enumerate(zip(case.arrays, self.shapes(sizes), strict=True)):
            if not is_inexact(x.dtype):
                arrays[i] = self._integers(i, refit(x, shape, from_end), sizes)
            elif x.shape != shape:
                arrays[i] = self.conform(i, refit(x, shape, from_end))
        return replace(case, arrays=tuple(arrays), sizes=dict(sizes))

    def _integers(self, i: int, x: np.ndarray, sizes: Sizes) -> np.ndarray:
        """Integers may be indices, and not every kernel checks those: they stay within any axis that they fitted."""
        argument = self.call.arguments[i]
        example = argument.example
        if x.size and any(0 in size for size in sizes.values()) and x.dtype.kind != "b" and not argument.held:
            raise Refused("integers may be indices into an empty axis")
        if argument.spec:
            return x % sizes[argument.spec.below][0] if argument.spec.below and x.size else x
        if x.dtype.kind == "b" or not (x.size and example.size) or argument.held:
            return x
        if example.ndim == 1 and np.array_equal(np.sort(example), np.arange(len(example))) and len(example) > 2:
            x = np.argsort(np.argsort(x, kind="stable"), kind="stable").astype(x.dtype)  # still a permutation
        top, bottom = int(example.max()), int(example.min())
        for name, old in self.base.items():
            if name[0] != "*" and (new := sizes[name][0]) < old[0]:
                if top < old[0]:
                    x = np.where(x >= 0, x % new, np.maximum(x, -new) if -old[0] <= bottom < 0 else x).astype(x.dtype)
                elif top == old[0]:
                    x = np.minimum(x, x.dtype.type(new))  # lengths
        ordered = example.ndim == 1 and len(example) > 1 and np.all(example[:-1] <= example[1:])
        return np.sort(x) if ordered else np.asarray(x)

    def complete(self, case: Case, rng: np.random.Generator, from_end: bool = False) -> tuple[Case, bool]:
        """`case` with cotangents that fit its outputs, and whether those are finite. Raises `Refused`."""
        self.call.on_case(case)
        try:
            return self._complete(case, rng, from_end)
        except Fatal as fatal:
            fatal.case = replace(case, cotangents={})
            raise

    def _complete(self, case: Case, rng: np.random.Generator, from_end: bool) -> tuple[Case, bool]:
        outputs = self.call.subject.evaluate(case)
        if not any(y.size for y in outputs.values()) and all(x.size for x in case.arrays):
            raise Refused("the result is empty")
        cotangents = {
            name: refit(c, outputs[name].shape, from_end) for name, c in case.cotangents.items() if name in outputs
        }
        if not cotangents or not all(c.size for c in case.cotangents.values()):
            cotangents = random_cotangents(outputs, rng)
        # `p[0] * p[1]` takes a longer p without complaint, and its jac has two entries all the same.
        if self.call.has_jac and dict(case.sizes) != self.example.sizes:
            try:
                self.call.subject.observe(replace(case, cotangents=cotangents))
            except Exception as error:
                raise Refused("the derivative is written for another shape") from error
        return replace(case, cotangents=cotangents), all(np.isfinite(y).all() for y in outputs.values())

    def adopt(self, saved: Case) -> Case:
        """A saved case as one of this space, with the example's values in any input that it lacks. Raises `Refused`."""
        sizes, example, hooks = self.base | dict(saved.sizes), self.example, self.call.hooks
        known = set(sizes) == set(self.base) and all(name[0] == "*" or len(size) == 1 for name, size in sizes.items())
        if not (known and saved.context in ("alone", *hooks.contexts) and (hooks.has_identity or not saved.aliases)):
            raise Refused("the function no longer takes other sizes of the same axes")
        if lost := [name for name in saved.names if name not in example.names]:
            raise Refused(f"the function no longer has the input {lost[0]}")
        places = [example.names.index(name) for name in saved.names]
        case = example.aliased(()).with_arrays(dict(zip(places, saved.arrays, strict=True)))
        for i, layout in zip(places, saved.layouts, strict=True):
            case = case.with_layout(i, layout)
        for x, shape, argument in zip(case.arrays, self.shapes(sizes), self.call.arguments, strict=True):
            if (x.shape, x.dtype) != (shape, argument.example.dtype):
                raise Refused(f"{argument.name} no longer has the shape {x.shape} and the dtype {x.dtype}")
            if not argument.domain.contains(x):
                raise Refused(f"{argument.name} is not {argument.domain}")
        kept = {key: getattr(saved, key) for key in ("cotangents", "seed", "cotangent_layout", "context")}
        return replace(case, sizes=sizes, **kept).aliased([(places[j], places[i]) for j, i in saved.aliases])
