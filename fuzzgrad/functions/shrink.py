"""What a smaller case of a function is, and the edits that lead to one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fuzzgrad.arrays.values import refit
from fuzzgrad.functions.checker import FunctionChecker
from fuzzgrad.functions.space import SearchSpace
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Refused
from fuzzgrad.program.dtypes import widen
from fuzzgrad.shrink import Edits, Shrinker

_CONTEXTS = {
    "fan-out": "no residual branch shares the cotangent",
    "twice": "the function is used only once in the graph",
    "interleaved": "the function is not called again before the backward pass",
}
# A fault that begins at a block's edge needs that size, and any other needs one of the first few.
_SIZES = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129)


def shrink(
    checker: FunctionChecker, space: SearchSpace, case: Case, failure: Outcome, seconds: float, keep_inputs: bool
) -> tuple[Case, Outcome, bool]:
    """The smallest case that fails alike, its failure, and whether that was reached within `seconds`."""

    def fails(case: Case) -> bool:
        try:
            found = checker(case, locate=False, like=failure).failure
        except Refused:
            return False
        return found is not None and (found.kind, found.input) == (failure.kind, failure.input)

    def key(case: Case) -> int:
        arrays = [(x.shape, x.tobytes()) for x in (*case.arrays, *case.cotangents.values())]
        return hash((*arrays, *case.cotangents, case.layouts, case.cotangent_layout, case.context))

    shrinker = Shrinker(case, fails, partial(_size, space), key, seconds)
    inputs: list[Callable[[Case], Edits[Case]]] = [_circumstances, partial(_shapes, space), partial(_values, space)]
    # Keeping one element of the cotangent makes the gradient one row of the Jacobian.
    shrinker.run([] if keep_inputs else inputs)
    best = shrinker.run([partial(_cotangents, halve=failure.kind == "wrong-gradient")])
    located = checker(best, like=failure).failure if best is not case else None
    return (best, located, not shrinker.out_of_time) if located else (case, failure, not shrinker.out_of_time)


def plainer(case: Case) -> Iterator[tuple[str, Case]]:
    """Each circumstance that should make no difference, taken away, and that change in words."""
    if case.context != "alone":
        yield _CONTEXTS[case.context], replace(case, context="alone")
    if case.cotangent_layout != "contiguous":
        yield "the cotangent is contiguous", replace(case, cotangent_layout="contiguous")
    for i, name in enumerate(case.names):
        if case.layouts[i] != "contiguous":
            yield f"{name} is contiguous", case.with_layout(i, "contiguous")


def _size(space: SearchSpace, case: Case) -> tuple[int, ...]:
    """Circumstances and outputs, then elements, then the digits of the inputs, and last those of the cotangents."""

    def rank(x: np.ndarray, forms: Iterator[np.ndarray]) -> int:
        return next((k for k, form in enumerate(forms) if np.array_equal(form, x)), 9)

    return (
        len(list(plainer(case))) + len(case.cotangents),
        sum(x.size + x.ndim for x in case.arrays),
        sum(rank(case.arrays[i], _plain_values(space, case, i)) for i in case.live),
        sum(int(np.count_nonzero(w)) for w in case.cotangents.values()),
        sum(rank(w, _plain_cotangents(w)) for w in case.cotangents.values()),
    )


def _rounded(x: np.ndarray, digits: int) -> np.ndarray:
    """Each element to so many significant digits."""
    x = widen(x)
    unit = 10.0 ** (np.floor(np.log10(np.where(np.isfinite(x) & (x != 0), np.abs(x), 1.0))) + 1 - digits)
    return np.asarray(np.where(unit < 1, np.round(x / unit) / np.round(1 / unit), np.round(x / unit) * unit))


def _plain_values(space: SearchSpace, case: Case, i: int) -> Iterator[np.ndarray]:
    x, call = case.arrays[i], space.call
    yield space.place(i, refit(call.arguments[i].example, x.shape) if call.subject.has_units else np.ones(x.shape))
    yield from (space.place(i, _rounded(x, digits)) for digits in (1, 2, 3))


def _plain_cotangents(w: np.ndarray) -> Iterator[np.ndarray]:
    return (np.asarray(form).astype(w.dtype) for form in (w != 0, 2 * (w != 0), _rounded(w, 1), _rounded(w, 2)))


def _circumstances(case: Case) -> Edits[Case]:
    cases = [other for _, other in plainer(case)]
    cases += [replace(case, cotangents={name: w}) for name, w in case.cotangents.items()]
    return [partial(replace, other) for other in cases]


def _shapes(space: SearchSpace, case: Case) -> Edits[Case]:
    def resized(name: str, size: tuple[int, ...], from_end: bool) -> Case:
        smaller = space.resize(case, {**case.sizes, name: size}, from_end)
        return space.complete(smaller, np.random.default_rng(case.seed), from_end)[0]

    for name, now in sorted(case.sizes.items(), key=lambda item: -math.prod(item[1])):
        # Dropping an axis keeps the leading elements in their order, which is often enough.
        options = [now[k:] for k in range(len(now), 0, -1)] if name[0] == "*" else []
        for k, n in enumerate(now):
            options += [(*now[:k], m, *now[k + 1 :]) for m in sorted({*_SIZES, (n + 1) // 2, n - 1}) if 0 < m < n]
        yield from (partial(resized, name, size, from_end) for size in options for from_end in (False, True))


def _values(space: SearchSpace, case: Case) -> Edits[Case]:
    return (partial(case.with_arrays, {i: x}) for i in case.live for x in _plain_values(space, case, i))


def _cotangents(case: Case, halve: bool) -> Edits[Case]:
    for name, w in case.cotangents.items():
        kept, places = np.flatnonzero(w), np.arange(w.size).reshape(w.shape)
        halves = np.array_split(kept, 2) if halve and len(kept) > 1 else []
        for new in (*(np.where(np.isin(places, half), w, 0).astype(w.dtype) for half in halves), *_plain_cotangents(w)):
            if case.cotangent_layout != "broadcast" or np.all(new == new.flat[0]):
                yield partial(replace, case, cotangents={**case.cotangents, name: new})
