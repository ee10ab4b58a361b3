"""Make a failing case small, and find the one change that makes it pass."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fuzzgrad.functions.arrays import norm, refit, rms
from fuzzgrad.functions.cases import Case, Failure, Outcome, Passed, plain_cotangents
from fuzzgrad.functions.point import Refused
from fuzzgrad.functions.space import Space
from fuzzgrad.functions.trial import Judge
from fuzzgrad.strategies.spec_domains import widen

_CONTEXTS = {
    "fan-out": "no residual branch shares the cotangent",
    "twice": "the function is used only once in the graph",
    "interleaved": "the function is not called again before the backward pass",
}


def _rounded(x: np.ndarray, digits: int) -> np.ndarray:
    """Each element to so many significant digits."""
    x = widen(x)
    unit = 10.0 ** (np.floor(np.log10(np.where(np.isfinite(x) & (x != 0), np.abs(x), 1.0))) + 1 - digits)
    return np.asarray(np.where(unit < 1, np.round(x / unit) / np.round(1 / unit), np.round(x / unit) * unit))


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

    def shrink(self, seconds: float, *, keep_inputs: bool = False) -> bool:
        """Whether it got to the end within `seconds`."""
        self.deadline, original = time.monotonic() + seconds, self.case
        if not keep_inputs:
            self._circumstances()
            sizes = None
            while sizes != self.case.sizes:
                sizes = self.case.sizes
                for name in sorted(sizes, key=self._length, reverse=True):
                    self._dimension(name)
            self._values()
            self._circumstances()
        self._cotangents()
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
        while any(self._take(case) for _, case in self._plainer()):
            pass
        for name, c in self.case.cotangents.items():
            if len(self.case.cotangents) > 1 and self._take(replace(self.case, cotangents={name: c})):
                break

    def _cut(self, name: str, size: tuple[int, ...]) -> bool:
        sizes = {**self.case.sizes, name: size}
        return any(self._take(self.space.resize(self.case, sizes, end), end) for end in (False, True))

    def _dimension(self, name: str) -> None:
        start = self.case.sizes[name]
        if name[0] == "*":
            # Dropping an axis keeps the leading elements in their order, which is often enough.
            any(self._cut(name, start[k:]) for k in range(len(start), 0, -1))
        for k in range(len(self.case.sizes[name])):
            now = self.case.sizes[name]
            # A fault that begins at a block's edge needs that size, and any other needs one of the first few.
            for size in sorted({1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, (now[k] + 1) // 2, now[k] - 1}):
                if 0 < size < now[k] and self._cut(name, (*now[:k], size, *now[k + 1 :])):
                    break

    def _values(self) -> None:
        for i in self.case.setup.live:
            x, example = self.case.arrays[i], self.space.subject.leaves[i].example
            plainest = refit(example, x.shape) if self.space.subject.adapter.elements_have_units else np.ones(x.shape)
            for values in (plainest, *(_rounded(x, digits) for digits in (1, 2, 3))):
                plain = self.space.place(i, values)
                if np.array_equal(plain, x) or self._take(self.case.with_array(i, plain)):
                    break

    def _take_cotangent(self, name: str, values: np.ndarray) -> bool:
        old = self.case.cotangents[name]
        new = np.asarray(values).astype(old.dtype)
        if self.case.setup.cotangent_layout == "broadcast" and np.any(new != new.flat[0]):
            return False
        return np.array_equal(new, old) or self._take(
            replace(self.case, cotangents={**self.case.cotangents, name: new})
        )

    def _cotangents(self) -> None:
        """At best a single 1, which makes the gradient one row of the Jacobian."""
        for name, c in self.case.cotangents.items():
            kept = np.flatnonzero(c)
            while len(kept) > 1 and self.failure.input and self.failure.kind == "wrong-gradient":
                for half in np.array_split(kept, 2):
                    if self._take_cotangent(name, np.where(np.isin(np.arange(c.size), half).reshape(c.shape), c, 0)):
                        kept = half
                        break
                else:
                    break
            c = self.case.cotangents[name]
            any(self._take_cotangent(name, v) for v in (c != 0, 2 * (c != 0), _rounded(c, 1), _rounded(c, 2)))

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
        # The input at fault is the likeliest cause.
        live = sorted(self.case.setup.live, key=lambda i: leaves[i].name != self.failure.input)
        arrays = {i: widen(self.case.arrays[i]) for i in live}
        examples = {i: widen(refit(leaves[i].example, x.shape)) for i, x in arrays.items()}
        for i, x in arrays.items():
            yield (
                "has no zeros",
                i,
                np.where(x == 0, (rms(x) or rms(examples[i]) or 1.0) * self.rng.uniform(0.5, 1, x.shape), x),
            )
        for i, x in arrays.items():
            if x.dtype.kind != "c":
                # Not the mirror image, or -1 would become a special value.
                yield "has no negative elements", i, np.where(x < 0, -1.1 * x, x)
        for i, x in examples.items():
            if x.size and np.all(leaves[i].example == leaves[i].example.flat[0]):
                yield f"is {x.flat[0]:g}, as in the example", i, x
        for i, x in arrays.items():
            if norm(x) and norm(examples[i]) and (power := round(math.log10(rms(examples[i]) / rms(x)))):
                yield f"is {10 ** abs(power)} times {'larger' if power > 0 else 'smaller'}", i, x * 10.0**power
        for i, x in arrays.items():
            yield "has the example's values", i, examples[i]
            yield "is 10 times smaller", i, x / 10
            yield "is all ones", i, np.ones(x.shape)
