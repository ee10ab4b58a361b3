"""Cases from the classes of input in `classes.py`. Each takes a case of ordinary values, and makes it special."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fuzzgrad.arrays.styles import EDGES
from fuzzgrad.arrays.values import rms
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.classes import LONG, TAIL
from fuzzgrad.functions.space import SearchSpace
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Refused
from fuzzgrad.program.dtypes import widen
from fuzzgrad.strategies.specs import Sizes

Rng = np.random.Generator
# From a case and the arguments that are to get special values.
Extreme = Callable[[Case, Sequence[int], Rng], Case]

# The next longer axis or larger value is tried only if a forward and backward pass took less than the first of these
# seconds, since its cost may grow with the square. A case is used only if it took less than the second.
_CHEAP, _AFFORDABLE = 0.005, 0.05
# An adaptive solver may take ever more steps at large values. This many times the example's time is still cheap.
_SLOWER = 4
_MOST_IF_LONG = 300_000
_LARGE = (1e2, 1e3, 1e4)
# The shares of a mask that are set. The smallest still sets one element.
_DENSITIES = (0, 1e-9, 0.1, 0.3, 0.5, 0.7, 0.9, 1)


def extremes(space: SearchSpace) -> list[tuple[str, Extreme]]:
    """Each way to make a case special that applies to this function, with the name of its class."""
    found: list[tuple[str, Extreme]] = []
    for name in space.base:
        found += [("empty", partial(_empty, space, name)), ("long", partial(_long, space, name))]
    if pairs := _pairs(space):
        found += [("aliases", partial(_aliased, space, pairs))] * min(len(pairs), 2)
    changes = [("zeros", _zeros)] * 2 + [("tails", partial(_tail, sign)) for sign in (-1, 1)]
    if any(len(space.axes[i]) > 1 for i in space.floats):
        changes += [("matrices", change) for change in (_identity, _diagonal, _rank_deficient)]
    found += [(name, partial(_with_values, space, change)) for name, change in changes]
    # The parameters of a fit have units, so that no size is large in itself.
    signs = () if space.call.subject.has_units else (0, -1, 1)
    return found + [("overflow", partial(_overflowing, space, sign)) for sign in signs]


def mask(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Set at random, or from one end of each row as padding is."""
    count = math.ceil(rng.choice(_DENSITIES) * x.size)
    if x.ndim and rng.random() < 1 / 3:
        lengths = rng.integers(x.shape[-1] + 1, size=(*x.shape[:-1], 1))
        chosen = (np.arange(x.shape[-1]) < lengths)[..., :: rng.choice([1, -1])]
    else:
        chosen = (rng.permutation(x.size) < count).reshape(x.shape)
    return np.array(chosen ^ (rng.random() < 0.5)).astype(x.dtype)


def _with_values(
    space: SearchSpace, change: Callable[[np.ndarray, Rng], np.ndarray], case: Case, targets: Sequence[int], rng: Rng
) -> Case:
    return case.with_arrays({i: space.conform(i, change(widen(case.arrays[i]), rng)) for i in targets})


def _zeros(x: np.ndarray, rng: Rng) -> np.ndarray:
    return np.zeros_like(x)


def _tail(sign: int, x: np.ndarray, rng: Rng) -> np.ndarray:
    """Every element goes into the tail, since the larger slope of an ordinary one would hide an error there."""
    return sign * (np.abs(x) / (rms(x) or 1.0) + TAIL * rng.choice([1.4, 2, 4]))


def _identity(x: np.ndarray, rng: Rng) -> np.ndarray:
    return np.broadcast_to(np.eye(*x.shape[-2:]), x.shape) if x.ndim > 1 else x


def _diagonal(x: np.ndarray, rng: Rng) -> np.ndarray:
    return x * _identity(x, rng) if x.ndim > 1 else x


def _rank_deficient(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Of small whole numbers, so that no rounding restores the rank."""
    if x.ndim < 2:
        return x
    *batch, rows, columns = x.shape
    rank = max(rng.choice([1, min(rows, columns, 4) - 1]), 1)
    return 1.0 * rng.choice([-2, -1, 1, 2], (*batch, rows, rank)) @ rng.choice([-1, 1, 2], (*batch, rank, columns))


def _overflowing(space: SearchSpace, sign: int, case: Case, targets: Sequence[int], rng: Rng) -> Case:
    """With a sign, some elements are large and the others ordinary. Parameters stay as they are, if others can vary."""
    given = [i for i in space.floats if not space.call.arguments[i].held]
    targets = [i for i in targets if i in given] or given or targets

    def enlarged(size: float, x: np.ndarray, rng: Rng) -> np.ndarray:
        chosen = rng.permutation(x.size).reshape(x.shape) <= x.size // 3
        large = size * rng.uniform(0.9, 1, x.shape)
        return np.where(chosen, sign * large, x) if sign else large * x / (np.abs(x).max(initial=0) or 1.0)

    cases = [_with_values(space, partial(enlarged, size), case, targets, rng) for size in _LARGE]
    cheap = max(_CHEAP, _SLOWER * _seconds(space, case))
    return _costliest(space, cases[: rng.choice([2, 3])], cheap, max(cheap, _AFFORDABLE))


def _resized(space: SearchSpace, case: Case, sizes: Sizes, rng: Rng) -> Case:
    case = space.resize(case, sizes)
    # Values that repeat along an axis would be ties.
    return _with_values(space, lambda x, rng: x * rng.uniform(0.5, 1.5, x.shape), case, case.live, rng)


def _empty(space: SearchSpace, name: str, case: Case, targets: Sequence[int], rng: Rng) -> Case:
    return space.resize(case, {**case.sizes, name: (*case.sizes[name][:-1], 0)})


def _long(space: SearchSpace, name: str, case: Case, targets: Sequence[int], rng: Rng) -> Case:
    # A function that takes only even lengths, say, takes a multiple of the example's.
    unit = math.prod(space.base[name]) if name in space.in_multiples else 1
    short = {other: space.base[other] if other in space.in_multiples else (2,) for other in space.base}
    ladder = [short | {name: (-(-length // unit) * unit,)} for length in (2 * EDGES[-1], *LONG)]
    cases = (_resized(space, case, sizes, rng) for sizes in ladder if space.elements(sizes) <= _MOST_IF_LONG)
    return _costliest(space, cases, _CHEAP, _AFFORDABLE)


def _costliest(space: SearchSpace, cases: Iterable[Case], cheap: float, affordable: float) -> Case:
    """The last of ever costlier cases that can be afforded. Raises `Refused` if there is none."""
    best = None
    for case in cases:
        try:
            seconds = _seconds(space, case)
        except Refused:
            break
        best = case if seconds <= affordable else best
        if seconds > cheap:
            break
    if best is None:
        raise Refused("it would take too long")
    return best


def refuse_if_slow(space: SearchSpace, case: Case, took: float) -> None:
    """Raise `Refused` if its values make a case far slower than the example's do. One call of it `took` seconds."""
    if took > _AFFORDABLE and not space.call.hooks.compiles and (seconds := _seconds(space, case)) > _AFFORDABLE:
        plain = math.inf
        with contextlib.suppress(Refused):
            plain = _seconds(space, space.resize(space.example, case.sizes))
        if seconds > _SLOWER * plain:
            raise Refused("it would take too long")


def _seconds(space: SearchSpace, case: Case) -> float:
    case, finite = space.complete(replace(case, cotangents={}), np.random.default_rng(0))
    if space.finite and not finite:
        raise Refused("the result is not finite")
    return space.call.apply(_time_passes, case, space.second_order)


def _time_passes(call: UserCall, case: Case, second_order: bool) -> float:
    """The least of four times: load inflates wall time, threads inflate CPU time, and a first call may compile."""
    times = []
    for _ in range(2):
        wall, processor = time.perf_counter(), time.process_time()
        with contextlib.suppress(Exception):  # The judge will meet the same error, and report it.
            call.subject.observe(case)
            if second_order:  # A Hessian grows with the square of an axis.
                derived, variant = call.subject.derivative(case)
                derived.observe(replace(variant, cotangents=derived.evaluate(variant)))
        times += [time.perf_counter() - wall, time.process_time() - processor]
    return min(times)


def _pairs(space: SearchSpace) -> list[tuple[int, int]]:
    """The arguments that one tensor could stand for, the later of each pair first."""
    arguments, taken = space.call.arguments, {i for pair in space.example.aliases for i in pair}
    free = [i for i in space.example.live if not (arguments[i].held or arguments[i].sparse or i in taken)]

    def alike(i: int, j: int) -> bool:
        a, b = arguments[i], arguments[j]
        return (a.example.shape, a.example.dtype, str(a.domain)) == (b.example.shape, b.example.dtype, str(b.domain))

    return [(j, i) for i, j in itertools.combinations(free, 2) if space.call.hooks.has_identity and alike(i, j)]


def _aliased(space: SearchSpace, pairs: list[tuple[int, int]], case: Case, targets: Sequence[int], rng: Rng) -> Case:
    j, i = pairs[rng.integers(len(pairs))]
    if case.arrays[i].shape != case.arrays[j].shape or space.call.apply(_works_in_place):
        raise Refused("the two cannot be one tensor")
    return case.aliased([*case.aliases, (j, i)])


def _works_in_place(call: UserCall) -> bool:
    return call.hooks.works_in_place()
