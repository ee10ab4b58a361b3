"""The course of a call: the example, the saved cases, the search, and what becomes of a failure."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fuzzgrad.errors import Unsupported, UsageError
from fuzzgrad.functions.cases import Case, Failure, plain_cotangents
from fuzzgrad.functions.generate import Generator
from fuzzgrad.functions.point import Refused, describe, evaluate
from fuzzgrad.functions.results import FunctionReport, Tally
from fuzzgrad.functions.saved import Shelf
from fuzzgrad.functions.shrink import Shrinker
from fuzzgrad.functions.space import Space, example_case, infer_symmetry
from fuzzgrad.functions.subject import Subject
from fuzzgrad.functions.trial import Judge

# At the example this many outputs are tried on their own, since a small one hides in a sum with a large one.
_SINGLE_OUTPUTS = 8
# A search gives up on a function that refuses this many cases for each one that was asked for.
_REFUSALS = 5
# Seconds that `check` may spend on making a failure easier to read.
_AT_ONE_POINT = 4.0
# A profile's time is stretched by this for a framework that compiles each shape.
_COMPILING = 2.5


@dataclass(frozen=True)
class Budget:
    """The limits of a search, either of which may be infinite. `stretches` marks a time that the caller did not set."""

    cases: float
    seconds: float
    corpus: Path | None
    stretches: bool = False

    @property
    def afterwards(self) -> float:
        """Seconds for shrinking a failure."""
        return min(max(self.seconds / 2, 4.0), 300.0)


class Search:
    """`cause` is the function's own exception, where one is the reason for a failure."""

    def __init__(self, subject: Subject, modes: Sequence[str], floor: float, seed: int) -> None:
        self.subject, self.rng = subject, np.random.default_rng(seed)
        self.judge, self.tally = Judge(subject, modes, floor), Tally(subject, seed)
        self.cause: BaseException | None = None
        self.finite = True

    def _example(self) -> Case | None:
        """None if there is nothing in it that can be checked."""
        subject = self.subject
        if not subject.live:
            return None
        case = example_case(subject, int(self.rng.integers(2**31)))
        try:
            outputs = self._first_outputs(case)
        except Unsupported as error:
            subject.unchecked["out"] = str(error)
            return None
        if not subject.live:
            return None
        if not outputs and not subject.unchecked:
            raise UsageError(f"{subject.name} returns no floats, so it has no gradient")
        if not any(y.size for y in outputs.values()):
            subject.unchecked.setdefault("out", "the result holds no floats")
            return None
        self.finite = all(np.isfinite(y).all() for y in outputs.values())
        case = replace(case.with_setup(live=subject.live), cotangents=plain_cotangents(outputs, self.rng))
        infer_symmetry(subject, case, outputs)
        return case

    def _first_outputs(self, case: Case) -> dict[str, np.ndarray]:
        subject = self.subject
        try:
            return evaluate(subject.program, case)
        except Refused as refusal:
            error = refusal.__cause__ or refusal
        try:
            outputs = evaluate(subject.program, case.with_setup(live=()))
        except Refused:
            raise UsageError(f"{subject.name} raises on the arguments given: {describe(error)}") from error
        # torch refuses some operands, such as running statistics, as soon as they require a gradient.
        for i in subject.live:
            try:
                evaluate(subject.program, case.with_setup(live=(i,)))
            except Refused as refusal:
                subject.leaves[i].live = False
                subject.unchecked[subject.leaves[i].name] = str(refusal)
        return outputs

    def _try(self, case: Case) -> Failure | None:
        outcome = self.judge.run(case)
        self.tally.add(outcome)
        return outcome.failure

    def _try_example(self, case: Case) -> tuple[Case, Failure] | None:
        try:
            failure = self._try(case)
        except Refused as refusal:
            raise UsageError(f"{self.subject.name} does not take the same arguments twice: {refusal}") from refusal
        if failure:
            return case, failure
        if why := self.tally.unchecked.get("reference"):
            raise UsageError(f"the reference fails in double precision: {why}")
        # What the function cannot do at the user's own example is not asked again.
        self.judge.modes = tuple(mode for mode in self.judge.modes if mode not in self.tally.unchecked)
        if len(case.cotangents) > 1 and self.judge.modes:
            for name in [name for name in case.cotangents if name not in self.tally.unchecked][:_SINGLE_OUTPUTS]:
                single = replace(case, cotangents={name: case.cotangents[name]})
                if failure := self.judge.run(single).failure:
                    return single, failure
        return None

    def check(self) -> FunctionReport:
        if (example := self._example()) is None or (found := self._try_example(example)) is None:
            return self.tally.conclude()
        shrinker = Shrinker(self.judge, Space(self.subject, example, vary=False), *found)
        shrinker.shrink(_AT_ONE_POINT, keep_inputs=True)
        return self._report(shrinker, _AT_ONE_POINT, "case", None)

    def fuzz(self, budget: Budget) -> FunctionReport:
        if budget.stretches and self.subject.adapter.compiles:
            budget = replace(budget, seconds=_COMPILING * budget.seconds)
        if (example := self._example()) is None:
            return self.tally.conclude()
        space = Space(self.subject, example)
        shelf = None if budget.corpus is None else Shelf(budget.corpus, space)
        saved = list(shelf.load()) if shelf else []
        # The example is judged before anything else, as it sets the scale; but a saved failure is reported first.
        at_example = self._try_example(space.example)
        if not self.judge.modes:
            return self.tally.conclude()
        for path, case in saved:
            if found := self._try_saved(path, case):
                return self._report(Shrinker(self.judge, space, *found), budget.afterwards, "saved case", path)
        if at_example:
            return self._shrink(Shrinker(self.judge, space, *at_example), budget, shelf)
        return self._search(space, budget, shelf)

    def _try_saved(self, path: Path, case: Case | None) -> tuple[Case, Failure] | None:
        try:
            if case is None:
                raise Refused("the arguments have changed")
            if failure := self._try(case):
                return case, failure
        except Refused as refusal:
            self.tally.notes.append(f"the saved case {path} no longer applies: {refusal}")
        return None

    def _search(self, space: Space, budget: Budget, shelf: Shelf | None) -> FunctionReport:
        # The clock starts here, or the imports and compilations of a first call could use up the whole search.
        deadline = time.monotonic() + budget.seconds
        generator, refusals, found = Generator(space, self.finite, self.rng), Counter[str](), 0
        while found + 1 < budget.cases and refusals.total() < _REFUSALS * budget.cases:
            if found + refusals.total() and time.monotonic() > deadline:
                self.tally.notes.append(f"the search stopped at its limit of {budget.seconds:g} s")
                break
            try:
                failure = self._try(case := generator.next())
            except Refused as refusal:
                refusals[str(refusal)] += 1
                continue
            found += 1
            if failure:
                return self._shrink(Shrinker(self.judge, space, case, failure), budget, shelf)
        if not space.base and any(leaf.example.ndim for leaf in self.subject.leaves):
            self.tally.notes.append("only the example's shapes were tried")
        if refusals:
            self.tally.notes.append(
                f"{refusals.total()} cases were dropped, such as for: {refusals.most_common(1)[0][0]}"
            )
        starved = not found and refusals.total() > 1
        return self.tally.conclude("it refuses every case but the example; state its domains" if starved else None)

    def _shrink(self, shrinker: Shrinker, budget: Budget, shelf: Shelf | None) -> FunctionReport:
        if not shrinker.shrink(budget.afterwards):
            self.tally.notes.append("time ran out while the case was being made smaller")
        path = None
        try:
            path = shelf.save(shrinker.case, shrinker.failure) if shelf else None
        except OSError as error:
            self.tally.notes.append(f"the case could not be saved: {error}")
        return self._report(shrinker, budget.afterwards, "smallest case", path)

    def _report(self, shrinker: Shrinker, seconds: float, title: str, path: Path | None) -> FunctionReport:
        change = shrinker.explain(seconds / 2)
        self.cause = shrinker.failure.cause
        return self.tally.failed(shrinker.case, shrinker.failure, title, change, path)
