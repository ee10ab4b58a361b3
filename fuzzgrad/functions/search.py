"""The course of a call: the example, the saved cases, the search, and what becomes of a failure."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fuzzgrad.errors import Unsupported, UsageError, brief
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import FunctionChecker
from fuzzgrad.functions.explain import passes_when
from fuzzgrad.functions.generate import CaseGenerator
from fuzzgrad.functions.results import Results
from fuzzgrad.functions.saved import SavedCases
from fuzzgrad.functions.shrink import shrink
from fuzzgrad.functions.space import SearchSpace, example_case, infer_symmetry
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.judge.report import CheckReport
from fuzzgrad.observe.case import Case, random_cotangents
from fuzzgrad.observe.subject import Refused

# At the example this many outputs are tried on their own, since a small one hides in a sum with a large one.
_SINGLE_OUTPUTS = 8
# A search gives up on a function that refuses this many cases for each one that was asked for.
_REFUSALS = 5
# Seconds that `check` may spend on making a failure easier to read.
_AT_ONE_POINT = 4.0
# A profile's time is stretched by this for a framework that compiles each shape.
_COMPILING = 2.5
# Shrinking gets half of the search's time again, within these seconds.
_SHRINK_SECONDS = (4.0, 300.0)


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
        return min(max(self.seconds / 2, _SHRINK_SECONDS[0]), _SHRINK_SECONDS[1])


class FunctionSearch:
    """`cause` is the function's own exception, where one is the reason for a failure."""

    def __init__(self, call: UserCall, modes: Sequence[str], floor: float, seed: int) -> None:
        self.call, self.rng = call, np.random.default_rng(seed)
        self.checker, self.results = FunctionChecker(call, modes, floor), Results(call, floor, seed)
        self.cause: BaseException | None = None
        self.finite = True

    def _example(self) -> Case | None:
        """None if there is nothing in it that can be checked."""
        call = self.call
        if not call.live:
            return None
        case = example_case(call, int(self.rng.integers(2**31)))
        try:
            outputs = self._first_outputs(case)
        except Unsupported as error:
            call.unchecked["out"] = str(error)
            return None
        if not call.live:
            return None
        if not outputs and not call.unchecked:
            raise UsageError(f"{call.name} returns no floats, so it has no gradient")
        if not any(y.size for y in outputs.values()):
            call.unchecked.setdefault("out", "the result holds no floats")
            return None
        self.finite = all(np.isfinite(y).all() for y in outputs.values())
        case = replace(case, live=call.live, cotangents=random_cotangents(outputs, self.rng))
        infer_symmetry(call, case, outputs)
        return replace(case, domains=tuple(argument.domain for argument in call.arguments))

    def _first_outputs(self, case: Case) -> dict[str, np.ndarray]:
        call = self.call
        try:
            return call.subject.evaluate(case)
        except Refused as refusal:
            error = refusal.__cause__ or refusal
        try:
            outputs = call.subject.evaluate(replace(case, live=()))
        except Refused:
            raise UsageError(f"{call.name} raises on the arguments given: {brief(error)}") from error
        # torch refuses some operands, such as running statistics, as soon as they require a gradient.
        for i in call.live:
            try:
                call.subject.evaluate(replace(case, live=(i,)))
            except Refused as refusal:
                call.arguments[i].live = False
                call.unchecked[call.arguments[i].name] = str(refusal)
        return outputs

    def _try(self, case: Case) -> Outcome | None:
        judged = self.checker(case)
        self.results.add(judged)
        self.cause = judged.cause
        return judged.failure

    def _try_example(self, case: Case) -> tuple[Case, Outcome] | None:
        try:
            failure = self._try(case)
        except Refused as refusal:
            raise UsageError(f"{self.call.name} does not take the same arguments twice: {refusal}") from refusal
        if failure:
            return case, failure
        if why := self.results.unchecked.get("reference"):
            raise UsageError(f"the reference fails in double precision: {why}")
        # What the function cannot do at the user's own example is not asked again.
        self.checker.modes = tuple(mode for mode in self.checker.modes if mode not in self.results.unchecked)
        if len(case.cotangents) > 1 and self.checker.modes:
            for name in [name for name in case.cotangents if name not in self.results.unchecked][:_SINGLE_OUTPUTS]:
                single = replace(case, cotangents={name: case.cotangents[name]})
                if (judged := self.checker(single)).failure:
                    self.cause = judged.cause
                    return single, judged.failure
        return None

    def check(self) -> CheckReport:
        if (example := self._example()) is None or (found := self._try_example(example)) is None:
            return self.results.conclude()
        space = SearchSpace(self.call, example, vary=False)
        case, failure, _ = shrink(self.checker, space, *found, _AT_ONE_POINT, keep_inputs=True)
        return self._report(space, case, failure, _AT_ONE_POINT, "case", None)

    def fuzz(self, budget: Budget) -> CheckReport:
        if budget.stretches and self.call.hooks.compiles:
            budget = replace(budget, seconds=_COMPILING * budget.seconds)
        if (example := self._example()) is None:
            return self.results.conclude()
        space = SearchSpace(self.call, example)
        kept = None if budget.corpus is None else SavedCases(budget.corpus, space)
        saved = list(kept.load()) if kept else []
        # The example is judged before anything else, as it sets the scale; but a saved failure is reported first.
        at_example = self._try_example(space.example)
        if not self.checker.modes:
            return self.results.conclude()
        for path, case in saved:
            if found := self._try_saved(path, case):
                return self._report(space, *found, budget.afterwards, "saved case", path)
        if at_example:
            return self._shrink(space, *at_example, budget, kept)
        return self._search(space, budget, kept)

    def _try_saved(self, path: Path, case: Case | None) -> tuple[Case, Outcome] | None:
        try:
            if case is None:
                raise Refused("the arguments have changed")
            if failure := self._try(case):
                return case, failure
        except Refused as refusal:
            self.results.notes.append(f"the saved case {path} no longer applies: {refusal}")
        return None

    def _search(self, space: SearchSpace, budget: Budget, kept: SavedCases | None) -> CheckReport:
        # The clock starts here, or the imports and compilations of a first call could use up the whole search.
        deadline = time.monotonic() + budget.seconds
        generator, refusals, found = CaseGenerator(space, self.finite, self.rng), Counter[str](), 0
        while found + 1 < budget.cases and refusals.total() < _REFUSALS * budget.cases:
            if found + refusals.total() and time.monotonic() > deadline:
                self.results.notes.append(f"the search stopped at its limit of {budget.seconds:g} s")
                break
            try:
                failure = self._try(case := generator.next())
            except Refused as refusal:
                refusals[str(refusal)] += 1
                continue
            found += 1
            if failure:
                return self._shrink(space, case, failure, budget, kept)
        if not space.base and any(argument.example.ndim for argument in self.call.arguments):
            self.results.notes.append("only the example's shapes were tried")
        if refusals:
            self.results.notes.append(
                f"{refusals.total()} cases were dropped, such as for: {refusals.most_common(1)[0][0]}"
            )
        starved = not found and refusals.total() > 1
        return self.results.conclude("it refuses every case but the example; state its domains" if starved else None)

    def _shrink(
        self, space: SearchSpace, case: Case, failure: Outcome, budget: Budget, kept: SavedCases | None
    ) -> CheckReport:
        case, failure, finished = shrink(self.checker, space, case, failure, budget.afterwards, keep_inputs=False)
        if not finished:
            self.results.notes.append("time ran out while the case was being made smaller")
        path = None
        try:
            path = kept.save(case, failure) if kept else None
        except OSError as error:
            self.results.notes.append(f"the case could not be saved: {error}")
        return self._report(space, case, failure, budget.afterwards, "smallest case", path)

    def _report(
        self, space: SearchSpace, case: Case, failure: Outcome, seconds: float, title: str, path: Path | None
    ) -> CheckReport:
        change = passes_when(self.checker, space, case, failure, seconds / 2)
        return self.results.failed(case, failure, title, change, path)
