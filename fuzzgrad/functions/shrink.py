"""What a smaller case of a function is, and the edits that lead to one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import numpy as np

from fuzzgrad.arrays.values import refit
from fuzzgrad.functions.checker import Fatal, Found, FunctionChecker, Judged
from fuzzgrad.functions.classes import LONG
from fuzzgrad.functions.progress import TooSlow
from fuzzgrad.functions.space import SearchSpace
from fuzzgrad.judge.outcome import FATAL, Outcome
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Refused
from fuzzgrad.program.dtypes import widen
from fuzzgrad.shrink import Edits, Shrinker

_CONTEXTS = {
    "fan-out": "no residual branch shares the cotangent",
    "twice": "the function is used only once in the graph",
    "interleaved": "the function is not called again before the backward pass",
}
# The sizes to shrink to. Most faults show at one of the first few, and the others just past the size of a tile.
_SIZES = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129)
# The kinds of failure that a hasty trial shows.
_HASTY = ("wrong-gradient", "non-finite")
# A smaller case must keep this share of the error, or a hasty trial could trade a wrong rule for a rounding.
_STILL_WRONG = 0.1


def shrink(
    checker: FunctionChecker,
    space: SearchSpace,
    first: Found,
    seconds: float,
    changes: Container[str],
    limit: Callable[[], AbstractContextManager[None]],
) -> tuple[Found, bool]:
    """The smallest case that fails alike, and whether that was reached within `seconds`.

    It `changes` the "inputs", the "cotangents" or both. Hasty trials choose among the edits, and a full one confirms
    the result. If it does not, full trials choose. A case is dropped if `limit` cuts it off, as when a solver no
    longer converges.
    """
    failure, latest = first.failure, first

    def fails(hasty: bool, case: Case) -> bool:
        nonlocal latest
        try:
            with limit():
                found = (judged := judge_for(checker, case, failure, hasty)).failure
        except (Refused, TooSlow):
            return False
        alike = found is not None and (found.kind, found.input) == (failure.kind, failure.input)
        if found is None or not alike or (hasty and found.loss < _STILL_WRONG * failure.loss):
            return False
        latest = Found(case, judged)
        return True

    def key(case: Case) -> int:
        arrays = [(x.shape, x.tobytes()) for x in (*case.arrays, *case.cotangents.values())]
        return hash((*arrays, *case.cotangents, case.layouts, case.cotangent_layout, case.context, case.aliases))

    inputs: list[Callable[[Case], Edits[Case]]] = [_circumstances, partial(_shapes, space), partial(_values, space)]

    def run(hasty: bool) -> tuple[Found, bool]:
        shrinker = Shrinker(first.case, partial(fails, hasty), partial(_size, space), key, seconds)
        shrinker.run([_outputs] * ("cotangents" in changes) + inputs * ("inputs" in changes))
        # Keeping one element of the cotangent makes the gradient one row of the Jacobian.
        best = shrinker.run([partial(_cotangents, halve=failure.kind == "wrong-gradient")] * ("cotangents" in changes))
        # The function is known to be smooth at the inputs of the first failure, whatever the cotangents.
        proven = best is first.case or not hasty or (failure.kind == "wrong-gradient" and same_inputs(best, first.case))
        if proven or fails(False, best):
            return first if best is first.case else latest, not shrinker.out_of_time
        return run(hasty=False)

    return run(hasty=failure.kind in _HASTY)


def same_inputs(a: Case, b: Case) -> bool:
    return all(map(operator.is_, a.arrays, b.arrays))


def judge_for(checker: FunctionChecker, case: Case, failure: Outcome, hasty: bool) -> Judged:
    """Judge `case` only in the mode, and where possible for the input, of `failure`."""
    only = failure.input if failure.kind in _HASTY else None
    if failure.kind in FATAL and not case.cotangents:
        try:
            case = SearchSpace(checker.call, case, vary=False).complete(case, np.random.default_rng(case.seed))[0]
        except Fatal as fatal:
            return Judged(failure=fatal.failure)
    return checker(case, mode=failure.mode, only=only, hasty=hasty and failure.kind in _HASTY)


def plainer(case: Case) -> Iterator[tuple[str, Case]]:
    """Each circumstance that should make no difference, taken away, and that change in words."""
    if case.context != "alone":
        yield _CONTEXTS[case.context], replace(case, context="alone")
    if case.cotangent_layout != "contiguous":
        yield "the cotangent is contiguous", replace(case, cotangent_layout="contiguous")
    for j, i in case.aliases:
        apart = case.aliased([pair for pair in case.aliases if pair != (j, i)])
        yield f"{case.names[j]} is a copy of {case.names[i]}, and not the same tensor", apart
    for i, name in enumerate(case.names):
        if case.layouts[i] != "contiguous":
            yield f"{name} is contiguous", case.with_layout(i, "contiguous")


def _size(space: SearchSpace, case: Case) -> tuple[int, ...]:
    """Circumstances and outputs, then elements, then the digits of the inputs, and last those of the cotangents."""

    def rank(x: np.ndarray, forms: Iterator[np.ndarray]) -> int:
        return next((k for k, form in enumerate(forms) if np.array_equal(form, x)), 9)

    return (
        len(list(plainer(case))) + len(case.cotangents) + case.layouts.count("given"),
        sum(x.size + x.ndim for x in case.arrays),
        sum(rank(case.arrays[i], _plain_values(space, case, i)) for i in _valued(space, case)),
        sum(int(np.count_nonzero(w)) for w in case.cotangents.values()),
        sum(rank(w, _plain_cotangents(w)) for w in case.cotangents.values()),
    )


def _rounded(x: np.ndarray, digits: int) -> np.ndarray:
    """Each element to so many significant digits."""
    x = widen(x)
    unit = 10.0 ** (np.floor(np.log10(np.where(np.isfinite(x) & (x != 0), np.abs(x), 1.0))) + 1 - digits)
    return np.asarray(np.where(unit < 1, np.round(x / unit) / np.round(1 / unit), np.round(x / unit) * unit))


def _valued(space: SearchSpace, case: Case) -> list[int]:
    return [*space.masks, *space.constants, *case.live]


def _plain_values(space: SearchSpace, case: Case, i: int) -> Iterator[np.ndarray]:
    x, argument = case.arrays[i], space.call.arguments[i]
    example = refit(argument.example, x.shape)
    if i in space.masks:
        yield example
        return
    # A parameter is left as the user has it, if it can be.
    as_given = space.call.subject.has_units or argument.held or i in space.constants
    yield space.conform(i, example if as_given else np.ones(x.shape))
    yield from (space.conform(i, _rounded(x, digits)) for digits in (1, 2, 3))


def _plain_cotangents(w: np.ndarray) -> Iterator[np.ndarray]:
    return (np.asarray(form).astype(w.dtype) for form in (w != 0, 2 * (w != 0), _rounded(w, 1), _rounded(w, 2)))


def _circumstances(case: Case) -> Edits[Case]:
    cases = [other for _, other in plainer(case)]
    # The user's own strides are in no saved case.
    given = [i for i, layout in enumerate(case.layouts) if layout == "given"]
    cases += [case.with_layout(i, layout) for i in given for layout in ("transposed", "strided")]
    return [partial(replace, other) for other in cases]


def _outputs(case: Case) -> Edits[Case]:
    return [partial(replace, case, cotangents={name: w}) for name, w in case.cotangents.items()]


def _shapes(space: SearchSpace, case: Case) -> Edits[Case]:
    def resized(name: str, size: tuple[int, ...], from_end: bool) -> Case:
        smaller = space.resize(case, {**case.sizes, name: size}, from_end)
        try:
            return space.complete(smaller, np.random.default_rng(case.seed), from_end)[0]
        except Fatal:
            return replace(smaller, cotangents={})

    for name, now in sorted(case.sizes.items(), key=lambda item: -math.prod(item[1])):
        # Dropping an axis keeps the leading elements in their order, which is often enough.
        options = [now[k:] for k in range(len(now), 0, -1)] if name[0] == "*" else []
        for k, n in enumerate(now):
            # Taking off a half, a quarter and so on finds any threshold as bisection would.
            shorter = sorted({*_SIZES, *LONG, *(n - (n >> halvings) for halvings in range(1, n.bit_length()))})
            options += [(*now[:k], m, *now[k + 1 :]) for m in shorter if 0 < m < n]
        yield from (partial(resized, name, size, from_end) for size in options for from_end in (False, True))


def _values(space: SearchSpace, case: Case) -> Edits[Case]:
    held = [i for i in case.live if space.call.arguments[i].held]
    if len(held) > 1:  # All at once, since a model has many.
        yield partial(case.with_arrays, {i: next(_plain_values(space, case, i)) for i in held})
    yield from (partial(case.with_arrays, {i: x}) for i in _valued(space, case) for x in _plain_values(space, case, i))


def _cotangents(case: Case, halve: bool) -> Edits[Case]:
    for name, w in case.cotangents.items():
        kept, places = np.flatnonzero(w), np.arange(w.size).reshape(w.shape)
        halves = np.array_split(kept, 2) if halve and len(kept) > 1 else []
        for new in (*(np.where(np.isin(places, half), w, 0).astype(w.dtype) for half in halves), *_plain_cotangents(w)):
            if case.cotangent_layout != "broadcast" or np.all(new == new.flat[:1]):
                yield partial(replace, case, cotangents={**case.cotangents, name: new})
