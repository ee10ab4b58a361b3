"""The cases of a search.

Each choice is dealt from a shuffled deck, so that a short search has met every size, style and layout. Independent
draws would need several times as many cases to be as sure of that.
"""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fuzzgrad.arrays.domains import InputDomain, box
from fuzzgrad.arrays.styles import EDGES, MOST_ELEMENTS, STYLES, draw
from fuzzgrad.arrays.values import finite_part, refit, rms
from fuzzgrad.functions.classes import classes_of
from fuzzgrad.functions.extremes import extremes, mask, refuse_if_slow
from fuzzgrad.functions.space import SearchSpace
from fuzzgrad.functions.structure import natural_domain
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Refused
from fuzzgrad.program.dtypes import is_inexact, widen
from fuzzgrad.strategies.specs import Sizes

T = TypeVar("T")

# Cases for each shape, where a new shape costs a compilation.
_REUSE = 3
# Values "near" the example get noise of this share of its size. The last fallback moves it by the second share.
_NEAR, _NEAREST = 0.3, 0.05
# The chance that each argument takes a case's layout, so that kernels also meet mixed layouts.
_IN_LAYOUT = 0.7
# Extreme values in a large array are seldom decided, so cases take turns at being about one or the other.
_TURNS = ("both", "small values", "shape", "extreme", "shape", "values", "both", "extreme")
# The chance that a case has other masks, and that it has other values in the inputs that need no gradient.
_OTHER_MASKS, _OTHER_CONSTANTS = 0.5, 0.3
# In its turn of small values, an example with more elements than this is drawn small.
_LARGE_EXAMPLE = 1024


def _range_of(example: np.ndarray) -> InputDomain:
    """From the least element to the greatest, or a little around them if they are one value."""
    finite = finite_part(example)
    low, high = finite.min(), finite.max()
    if low < high:
        return box(low, high)
    return box(low - abs(low) / 4, high + abs(high) / 4) if low else box(0, 0.25)


class CaseGenerator:
    """The decks are dealt from `rng`. Each case has a generator of its own, so that none depends on an earlier one.

    Each of the `outputs` gets its turns at being the only one that is differentiated.
    """

    def __init__(
        self, space: SearchSpace, exclude: Collection[str], outputs: Sequence[str], rng: np.random.Generator
    ) -> None:
        self.space, self.exclude, self.rng = space, exclude, rng
        call, hooks = space.call, space.call.hooks
        self.arguments = call.arguments
        self.varied = [i for i, argument in enumerate(self.arguments) if argument.live or argument.spec]
        self._constants = [] if "constants" in exclude else space.constants
        self._masks = [] if "masks" in exclude else space.masks
        cards = [(make, self._all_targets()) for name, make in extremes(space) if name not in exclude]
        self._extremes = self._deck(cards) if cards else None
        self._limit = max(MOST_ELEMENTS, space.elements(space.base))
        self._sizes = self._all_sizes()
        self._styles = self._deck([*STYLES, "near"])
        self._targets = {style: self._all_targets() for style in [*STYLES, "near"]}
        # An interleaved call takes the elements in reverse order, which would break bounds that differ by element.
        alike = not any(argument.has_elementwise_bounds for argument in self.arguments)
        self._circumstances = self._deck(
            [("plain", "")] * 3
            + [("layout", layout) for layout in hooks.layouts]
            + [("cotangent_layout", layout) for layout in hooks.cotangent_layouts]
            + [("context", context) for context in hooks.contexts if context != "interleaved" or alike]
        )
        self._cotangent_styles = self._deck(["plain"] * 6 + ["ones", "zeros", "large", "small"])
        self._outputs = self._deck([None, None, *outputs])
        self._count = 0

    def _deck(self, cards: Sequence[T]) -> Iterator[T]:
        while True:
            yield from (cards[k] for k in self.rng.permutation(len(cards)))

    def _all_targets(self) -> Iterator[int | None]:
        """The argument that gets a style: first all of them (None), then one at a time."""
        yield None
        parameters = [i for i in self.space.floats if self.arguments[i].held]
        arguments = [i for i in self.space.floats if i not in parameters]
        # However many parameters there are, the arguments keep their share of the turns.
        while True:
            cards = [*arguments, *map(int, self.rng.permutation(parameters)[:2])]
            yield from itertools.islice(self._deck(cards), len(cards))
            yield None

    def _small(self) -> dict[str, tuple[int, ...]]:
        """Often the example's own size, since some functions take few others."""
        sizes = {}
        for name, base in self.space.base.items():
            if name[0] == "*":
                sizes[name] = tuple(map(int, self.rng.integers(1, 5, self.rng.integers(4))))
            else:
                sizes[name] = base if base[0] <= 16 and self.rng.random() < 0.5 else (int(self.rng.integers(2, 9)),)
        return sizes

    def _all_sizes(self) -> Iterator[Sizes]:
        base = self.space.base
        names = list(base)
        if not names:
            yield from itertools.repeat(base)
        # The sizes that have found most come first, for a search that is cut short.
        plans: list[dict[str, int]] = [{name: size} for size in (1, 33, 129, 2) for name in names]
        while True:
            more = [{name: size} for name in names for size in (*EDGES, 1, 3, 16, 17, 256, 257)]
            more += [dict.fromkeys(names, size) for size in (1, 2, 5)]
            more += [{name: int(self.rng.choice((1, *EDGES))) for name in names} for _ in names]
            for plan in plans + [more[k] for k in self.rng.permutation(len(more))]:
                sizes = self._small()
                for name, size in plan.items():
                    sizes[name] = (*sizes[name][:-1], size)
                if self.space.elements(sizes) > self._limit:
                    sizes |= {name: (2,) for name in names if name not in plan}
                if self.space.elements(sizes) <= self._limit:
                    yield from [sizes] * (_REUSE if self.space.call.hooks.compiles else 1)
            yield base
            plans = []

    def _values(self, i: int, resized: np.ndarray, sizes: Sizes, style: str, rng: np.random.Generator) -> np.ndarray:
        argument = self.arguments[i]
        if argument.spec and not is_inexact(resized.dtype):
            return mask(resized, rng) if resized.dtype.kind == "b" else argument.spec.sample(rng, sizes)
        example = finite_part(refit(argument.example, resized.shape))
        scale: float | np.ndarray = 1.0 if argument.spec else rms(argument.example) or 1.0
        if self.space.call.subject.has_units and not argument.spec:
            scale = np.where(example == 0, 1.0, np.abs(example))
        if style == "near":
            return self.space.conform(i, example + _NEAR * draw(rng, resized.shape, resized.dtype, "normal", scale))
        return self.space.conform(i, draw(rng, resized.shape, resized.dtype, style, scale))

    def _fallbacks(self, case: Case, target: int | None, rng: np.random.Generator) -> Iterator[Case]:
        """`case`, and then cases that are ever more like the example, for a function whose domain is not stated."""
        yield case
        plain = self.space.resize(self.space.example, case.sizes)
        for group in filter(None, (self._constants, self._masks)):
            if any(not np.array_equal(case.arrays[i], plain.arrays[i]) for i in group):
                yield (case := case.with_arrays({i: plain.arrays[i] for i in group}))
        for step in ("structure", "range"):
            # The argument that the case is about keeps its values longest.
            for group in ([i for i in self.space.floats if i != target], [] if target is None else [target]):
                before = case
                for i in group:
                    example, x = self.arguments[i].example, case.arrays[i]
                    domain = natural_domain(example)
                    if step == "range" and x.dtype.kind != "c" and not (domain and domain.project) and example.size:
                        domain = _range_of(example)
                    if domain and domain.fits(x.shape) and not domain.contains(x) and np.isfinite(x).all():
                        case = case.with_arrays({i: self.space.conform(i, domain.conform(widen(x), x.dtype))})
                if case is not before:
                    yield case
        near = list(case.arrays)
        for i in self.space.floats:
            example = widen(refit(self.arguments[i].example, near[i].shape))
            near[i] = self.space.conform(i, example * rng.uniform(1 - _NEAREST, 1 + _NEAREST, example.shape))
        yield replace(case, arrays=tuple(near))

    def _circumstance(self, case: Case) -> Case:
        field, value = next(self._circumstances)
        if field == "layout":
            chosen = self.rng.random(len(self.arguments)) < _IN_LAYOUT
            # A parameter keeps the layout that its module gave it.
            layouts = [
                value if pick and not argument.held else old
                for argument, pick, old in zip(self.arguments, chosen, case.layouts, strict=True)
            ]
            return replace(case, layouts=tuple(layouts))
        return case if field == "plain" else replace(case, **{field: value})  # type: ignore[arg-type]

    def _cotangents(self, case: Case, style: str, only: str | None, rng: np.random.Generator) -> Case:
        cotangents = {}
        for name, c in case.cotangents.items():
            if only not in case.cotangents or name == only:
                if case.cotangent_layout == "broadcast" and c.size:
                    c = np.full_like(c, c.flat[0])
                elif style == "ones":
                    c = np.ones_like(c)
                elif style != "plain":
                    values = STYLES[style](widen(c), rng)
                    c = np.asarray(values).astype(c.dtype) if np.any(values) else c
                cotangents[name] = c
        return replace(case, cotangents=cotangents)

    def next(self) -> Case:
        """Raises `Refused` if the function takes nothing of the kind that was dealt."""
        self._count += 1
        space, rng = self.space, np.random.default_rng(self.rng.integers(2**63))
        turn = _TURNS[self._count % len(_TURNS)]
        about_shape = bool(space.base) and turn in ("shape", "both")
        if about_shape:
            sizes = next(self._sizes)
        elif turn != "values" and space.elements(space.base) > _LARGE_EXAMPLE and not space.call.hooks.compiles:
            sizes = self._small()
        else:
            sizes = space.base
        style = "normal" if turn == "extreme" or (turn == "shape" and about_shape) else next(self._styles)
        make, targets = next(self._extremes) if turn == "extreme" and self._extremes else (None, self._targets[style])
        target, cotangents = next(targets), (next(self._cotangent_styles), next(self._outputs))
        case = self._circumstance(replace(space.example, cotangents={}, seed=int(rng.integers(2**31))))
        case = space.resize(case, sizes)
        for i in [*self.varied, *(self._constants if rng.random() < _OTHER_CONSTANTS else ())]:
            own = style if target in (None, i) else str(rng.choice(["normal", "near"]))
            case = case.with_arrays({i: self._values(i, case.arrays[i], sizes, own, rng)})
        if rng.random() < _OTHER_MASKS:
            case = case.with_arrays({i: mask(case.arrays[i], rng) for i in self._masks})
        if make:
            # A function need not take such a case, and then gets the ordinary one.
            with contextlib.suppress(Refused):
                special = make(case, space.floats if target is None else [target], rng)
                return self._cotangents(self._accepted(special, target, rng), *cotangents, rng)
        return self._cotangents(self._accepted(case, target, rng), *cotangents, rng)

    def _accepted(self, case: Case, target: int | None, rng: np.random.Generator) -> Case:
        space, refusal = self.space, Refused("the result is not finite")
        for candidate in self._fallbacks(case, target, rng):
            if classes_of(space, candidate, self.exclude):
                continue
            try:
                start = time.perf_counter()
                candidate, finite = space.complete(candidate, rng)
                if finite:
                    refuse_if_slow(space, candidate, time.perf_counter() - start)
            except Refused as error:
                refusal = error
                # A compiler sees no values, so it refused the shape, and other values would only waste time.
                if space.call.hooks.compiles:
                    break
                continue
            if finite or not space.finite:
                return candidate
        raise refusal
