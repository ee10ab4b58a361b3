"""Find the one change that makes a failing case pass."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fuzzgrad.arrays.values import norm, refit, rms
from fuzzgrad.functions.checker import Fatal, FunctionChecker
from fuzzgrad.functions.shrink import judge_for, plainer
from fuzzgrad.functions.space import SearchSpace
from fuzzgrad.judge.outcome import FATAL, Outcome
from fuzzgrad.observe.case import Case, random_cotangents
from fuzzgrad.observe.subject import Refused
from fuzzgrad.program.dtypes import widen


def passes_when(
    checker: FunctionChecker, space: SearchSpace, case: Case, failure: Outcome, seconds: float
) -> str | None:
    """One change to the case after which the same check passes, sharply enough to have seen the same error."""
    deadline, rng = time.monotonic() + seconds, np.random.default_rng(case.seed)
    gap = math.hypot(*(m.analytic - m.numeric for m in failure.mismatches))
    size = math.hypot(*(m.numeric for m in failure.mismatches))
    share = gap / size if size and math.isfinite(gap) else math.inf
    for change, other in _changes(space, case, failure, rng):
        if time.monotonic() > deadline:
            break
        try:
            fits = other.cotangents and other.sizes == case.sizes
            judged = judge_for(checker, other if fits else space.complete(other, rng)[0], failure, hasty=True)
        except (Refused, Fatal):
            continue
        if failure.kind in ("mutation", "wrong-shape", "backward-error", *FATAL):
            if judged.inputs and not judged.failure:
                return change
        elif judged.passed and all(outcome.resolution < share and not outcome.kind for outcome, _ in judged.inputs):
            return change
    return None


def _changes(space: SearchSpace, case: Case, failure: Outcome, rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    yield from plainer(case)
    if 0 < len(case.cotangents) < len(space.example.cotangents):
        every, used = space.complete(replace(case, cotangents={}), rng)[0].cotangents, " and ".join(case.cotangents)
        for name in (name for name in every if name not in case.cotangents):
            yield f"{name} is differentiated in place of {used}", replace(case, cotangents={name: every[name]})
    for i in (*space.masks, *space.constants):
        if not np.array_equal(x := refit(space.call.arguments[i].example, case.arrays[i].shape), case.arrays[i]):
            yield f"{case.names[i]} has the example's values", case.with_arrays({i: x})
    for change, i, values in _other_values(space, case, failure, rng):
        if not np.array_equal(x := space.conform(i, values), case.arrays[i]):
            yield f"{case.names[i]} {change}", case.with_arrays({i: x})
    for name, size in case.sizes.items():
        for other in dict.fromkeys([(*size[:-1], size[-1] + step) for step in (-1, 1) if size] + [space.base[name]]):
            if other != size and min(other, default=1) > 0:
                shown = other if name[0] == "*" else other[0]
                yield f"{name} has size {shown}", space.resize(case, {**case.sizes, name: other})
    # Shrinking has tried plainer values for a lone number, and 1 is the plainest.
    if [w.tolist() for w in case.cotangents.values()] in ([], [1]):
        return
    if case.cotangent_layout != "broadcast":
        yield "the cotangent has other values", replace(case, cotangents=random_cotangents(case.cotangents, rng))
    ones = {name: np.ones_like(w) for name, w in case.cotangents.items()}
    yield "the cotangent is all ones", replace(case, cotangents=ones)


def _other_values(
    space: SearchSpace, case: Case, failure: Outcome, rng: np.random.Generator
) -> Iterator[tuple[str, int, np.ndarray]]:
    """The most telling changes come first, and among them those of the input at fault."""
    arguments = space.call.arguments
    arrays = {i: widen(case.arrays[i]) for i in sorted(case.live, key=lambda i: case.names[i] != failure.input)}
    examples = {i: widen(refit(arguments[i].example, x.shape)) for i, x in arrays.items()}
    for i, x in arrays.items():
        yield "has no zeros", i, np.where(x == 0, (rms(x) or rms(examples[i]) or 1.0) * rng.uniform(0.5, 1, x.shape), x)
    for i, x in arrays.items():
        if x.dtype.kind != "c":
            # Not just -x, or -1 would become the special value 1.
            yield "has no negative elements", i, np.where(x < 0, -1.1 * x, x)
    for i, x in examples.items():
        if x.size and np.unique(widen(arguments[i].example)).size == 1:
            yield f"is {x.flat[0]:g}, as in the example", i, x
    for i, x in arrays.items():
        if norm(x) and norm(examples[i]) and (power := round(math.log10(rms(examples[i]) / rms(x)))):
            yield f"is {10 ** abs(power)} times {'larger' if power > 0 else 'smaller'}", i, x * 10.0**power
    for i, x in arrays.items():
        yield "has the example's values", i, examples[i]
        yield "is 10 times smaller", i, x / 10
        yield "is all ones", i, np.ones(x.shape)
