"""Make a failing case small, and find the one change that makes it pass."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fuzzgrad.functions.cases import Case, Failure, Outcome, Passed, plain_cotangents, refit
from fuzzgrad.functions.point import Refused, norm, rms
from fuzzgrad.functions.space import Space
from fuzzgrad.functions.trial import Judge
from fuzzgrad.strategies.spec_domains import is_inexact, widen

_CONTEXTS = {
    "fan-out": "no residual branch shares the cotangent",
    "twice": "the function is used only once in the graph",
    "interleaved": "the function is not called again before the backward pass",
}


def _rounded(x: np.ndarray, digits: int) -> np.ndarray:
    size = rms(x)
    return np.asarray(np.round(widen(x), digits - 1 - round(math.log10(size)))) if size else widen(x)


class Shrinker:
    """Holds the smallest case so far. Every step is judged afresh, so what it ends with is a proven failure too."""

    def __init__(self, judge: Judge, space: Space, case: Case, failure: Failure) -> None:
        self.judge, self.space, self.case, self.failure = judge, space, case, failure
        self.rng = np.random.default_rng(case.setup.seed)
        self.deadline = math.inf

    def _outcome(self, case: Case, from_end: bool = False) -> tuple[Case, Outcome]:
        if time.monotonic() < self.deadline:
            try:
                case, _ = self.space.complete(case, self.rng, from_end)
                return case, self.judge.run(case, locate=False, like=self.failure)
            except Refused:
                pass
        return case, Outcome()

    def _take(self, case: Case, from_end: bool = False) -> bool:
        case, outcome = self._outcome(case, from_end)
        found = outcome.failure
        if found and (found.kind, found.input) == (self.failure.kind, self.failure.input):
            self.case = case
            return True
        return False

    def shrink(self, seconds: float) -> bool:
        """Whether it got to the end within `seconds`."""
        self.deadline, original = time.monotonic() + seconds, self.case
        self._circumstances()
        while any([self._dimension(name) for name in sorted(self.case.sizes, key=self._length, reverse=True)]):  # noqa: C419
            pass
        self._values()
        self._circumstances()
        if self.case is not original:
            located = self.judge.run(self.case, like=self.failure).failure
            self.case, self.failure = (self.case, located) if located else (original, self.failure)
        return time.monotonic() < self.deadline

    def _length(self, name: str) -> int:
        return math.prod(self.case.sizes[name])

    def _plainer(self) -> Iterator[tuple[str, Case]]:
        if (context := self.case.setup.context) != "alone":
            yield _CONTEXTS[context], self.case.with_setup(context="alone")
        if self.case.setup.cotangent_layout != "contiguous":
            yield "the cotangent is contiguous", self.case.with_setup(cotangent_layout="contiguous")
        for i, name in enumerate(self.case.setup.names):
            if self.case.setup.layouts[i] != "contiguous":
                yield f"{name} is contiguous", self.case.with_layout(i, "contiguous")

    def _circumstances(self) -> None:
        for _, case in self._plainer():
            self._take(case)
        for name, c in self.case.cotangents.items():
            if len(self.case.cotangents) > 1 and self._take(replace(self.case, cotangents={name: c})):
                break

    def _cut(self, name: str, size: tuple[int, ...]) -> bool:
        sizes = {**self.case.sizes, name: size}
        return any(self._take(self.space.resize(self.case, sizes, end), end) for end in (False, True))

    def _dimension(self, name: str) -> bool:
        start = self.case.sizes[name]
        if name[0] == "*":
            # Dropping an axis keeps the leading elements in their order, which is often enough.
            _ = any(self._cut(name, start[k:]) for k in range(len(start), 0, -1))
        for k in range(len(self.case.sizes[name])):
            now = self.case.sizes[name]
            # A fault that begins at a block's edge needs that size, and any other needs one of the first few.
            for size in sorted({1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, (now[k] + 1) // 2, now[k] - 1}):
                if 0 < size < now[k] and self._cut(name, (*now[:k], size, *now[k + 1 :])):
                    break
        return self.case.sizes[name] != start

    def _values(self) -> None:
        for i in self.case.setup.live:
            x = self.case.arrays[i]
            for values in (np.ones(x.shape), *(_rounded(x, digits) for digits in (1, 2, 3))):
                plain = self.space.place(i, values)
                if np.array_equal(plain, x) or self._take(self.case.with_array(i, plain)):
                    break
        for name, c in self.case.cotangents.items():
            for values in (np.ones(c.shape), *(_rounded(c, digits) for digits in (1, 2))):
                plain = values.astype(c.dtype)
                if np.array_equal(plain, c) or self._take(
                    replace(self.case, cotangents={**self.case.cotangents, name: plain})
                ):
                    break

    def explain(self, seconds: float) -> str | None:
        """One change to the case after which the same check passes, sharply enough to have seen the same error."""
        self.deadline = time.monotonic() + seconds
        mismatches = self.failure.mismatches
        gap = math.hypot(*(m.analytic - m.numeric for m in mismatches))
        size = math.hypot(*(m.numeric for m in mismatches))
        share = gap / size if size and math.isfinite(gap) else math.inf
        for change, case in self._changes():
            outcome = self._outcome(case)[1]
            rulings = outcome.rulings.values()
            if self.failure.kind in ("mutation", "wrong-shape", "backward-error"):
                if rulings and not outcome.failure:
                    return change
            elif outcome.passed and all(isinstance(r, Passed) and r.resolution < share for r in rulings):
                return change
        return None

    def _changes(self) -> Iterator[tuple[str, Case]]:
        case = self.case
        yield from self._plainer()
        if len(case.cotangents) < len(self.space.example.cotangents):
            every = self.space.complete(replace(case, cotangents={}), self.rng)[0].cotangents
            for name in (name for name in every if name not in case.cotangents):
                used = " and ".join(case.cotangents)
                yield f"{name} is differentiated in place of {used}", replace(case, cotangents={name: every[name]})
        for change, i, values in self._other_values():
            if not np.array_equal(x := self.space.place(i, values), case.arrays[i]):
                yield f"{case.setup.names[i]} {change}", case.with_array(i, x)
        for name, size in case.sizes.items():
            for other in dict.fromkeys(
                [(*size[:-1], size[-1] + step) for step in (-1, 1) if size] + [self.space.base[name]]
            ):
                if other != size and all(other):
                    shown = other if name[0] == "*" else other[0]
                    yield f"{name} has size {shown}", self.space.resize(case, {**case.sizes, name: other})
        if case.setup.cotangent_layout != "broadcast":
            yield (
                "the cotangent has other values",
                replace(case, cotangents=plain_cotangents(case.cotangents, self.rng)),
            )
        yield (
            "the cotangent is all ones",
            replace(case, cotangents={n: np.ones_like(c) for n, c in case.cotangents.items()}),
        )

    def _other_values(self) -> Iterator[tuple[str, int, np.ndarray]]:
        """The most telling changes come first."""
        leaves = self.space.subject.leaves
        arrays = {i: widen(self.case.arrays[i]) for i in self.case.setup.live if is_inexact(self.case.arrays[i].dtype)}
        examples = {i: widen(refit(leaves[i].example, x.shape)) for i, x in arrays.items()}
        for i, x in arrays.items():
            if (x.size and np.all(examples[i] == examples[i].flat[0]) and leaves[i].example.size > 1) or not x.ndim:
                yield f"is {examples[i].flat[0]:g}, as in the example", i, examples[i]
        for i, x in arrays.items():
            yield "has no zeros", i, np.where(x == 0, (rms(examples[i]) or 1.0) * self.rng.uniform(0.5, 1, x.shape), x)
        for i, x in arrays.items():
            if norm(x) and norm(examples[i]) and (power := round(math.log10(rms(examples[i]) / rms(x)))):
                yield f"is {10 ** abs(power)} times {'larger' if power > 0 else 'smaller'}", i, x * 10.0**power
        for i, x in arrays.items():
            if x.dtype.kind != "c":
                yield "has no negative elements", i, np.abs(x)
        for i, x in arrays.items():
            yield "has the example's values", i, examples[i]
            yield "is 10 times smaller", i, x / 10
            yield "is all ones", i, np.ones(x.shape)
