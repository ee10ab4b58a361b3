"""The stages of a call: the example, the saved cases, and the search."""

from __future__ import annotations

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fuzzgrad.corpus.function_format import SavedCase
from fuzzgrad.errors import Unsupported, UsageError, brief
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import REVERSE, SECOND, Fatal, Found, FunctionChecker
from fuzzgrad.functions.classes import OF_VALUES, classes_of
from fuzzgrad.functions.failure import FailureHandler
from fuzzgrad.functions.generate import CaseGenerator
from fuzzgrad.functions.progress import Progress, TooSlow
from fuzzgrad.functions.results import Results
from fuzzgrad.functions.saved import SavedCases
from fuzzgrad.functions.space import SearchSpace
from fuzzgrad.functions.structure import infer_domains
from fuzzgrad.judge.report import CheckReport
from fuzzgrad.observe.case import Case, random_cotangents
from fuzzgrad.observe.subject import Refused

# At the example this many outputs are tried on their own, since a small one hides in a sum with a large one.
_SINGLE_OUTPUTS = 8
# A search gives up on a function that refuses this many cases for each one that was asked for.
_REFUSALS = 5
# A profile's time is multiplied by this for a framework that compiles each shape.
_COMPILING = 2.5
# Shrinking gets as long as it took to find the failure, within these seconds. A budget's `case_seconds` caps the lower.
_SHRINK_SECONDS = (10.0, 300.0)
# Each smaller case that still hangs takes a whole timeout, so shrinking a hang gets the time of this many.
_HANGS = 12


@dataclass(frozen=True)
class Budget:
    """The limits of a search, any of which may be infinite. `is_default` marks a time that the caller did not set.

    A drawn or shrunk case that takes more than `case_seconds` is dropped. If the example does, `TooSlow` is raised.
    Without `explains`, a failure is shrunk and saved, but the other inputs and `passes_when` are not worked out.
    """

    cases: float
    seconds: float
    is_default: bool = False
    exclude: Collection[str] = ()
    case_seconds: float = math.inf
    explains: bool = True


_UNLIMITED = Budget(math.inf, math.inf)


class FunctionSearch:
    """Use it while the call is `running`. `cause` is the function's own exception, where one makes it fail.

    `cleared` are the saved cases that have passed.
    """

    def __init__(self, call: UserCall, modes: Sequence[str], floor: float, progress: Progress) -> None:
        self.call, self.progress, self.rng = call, progress, np.random.default_rng(call.seed)
        self.checker, self.results = FunctionChecker(call, modes, floor), Results(call, floor)
        self.cause: BaseException | None = None
        self.cleared: list[Path] = []
        self._finite, self._start = True, time.monotonic()
        # The failure of the example, if its forward pass ends the isolated process.
        self._fatal: Fatal | None = None

    def check(self) -> CheckReport:
        if (example := self._example()) is None or (found := self._try_example(example)) is None:
            return self.results.conclude()
        return self._handler(SearchSpace(self.call, example, vary=False), found).report(found, "case")

    def replay(self, saved: SavedCase) -> CheckReport:
        """The call has the arguments of the saved case, which also says what is differentiated and where."""
        if (example := self._example()) is None:
            return self.results.conclude()
        case = saved.finding.case
        if missing := [name for name in case.names if name not in example.names]:
            raise UsageError(f"the saved case no longer fits {self.call.name}, which has no input {missing[0]}")
        for name, argument in zip(example.names, self.call.arguments, strict=True):
            if name in case.names and argument.live:
                argument.live = (i := case.names.index(name)) in case.aliased(()).live
                argument.domain = case.domains[i]
        example = replace(self.call.example(), cotangents=example.cotangents, sizes=case.sizes)
        space = SearchSpace(self.call, example, vary=False)
        try:
            found = self._try_saved(space, saved, ())
        except Refused as refusal:
            raise UsageError(f"the saved case no longer fits {self.call.name}: {refusal}") from None
        return self._handler(space, found).report(found, "saved case") if found else self.results.conclude()

    def fuzz(self, budget: Budget, kept: SavedCases | None) -> CheckReport:
        if budget.is_default and self.call.hooks.compiles:
            budget = replace(budget, seconds=_COMPILING * budget.seconds)
        saved = kept.load() if kept else {}
        with self.progress.within(budget.case_seconds):
            if (example := self._example(kept.accepted() if kept else ())) is None:
                return self.results.conclude()
            space = SearchSpace(self.call, example, finite=self._finite, second_order=SECOND in self.checker.modes)
            self.checker.is_extreme = lambda case: bool(classes_of(space, case, OF_VALUES))
            # The example is judged first, as it sets the scale; but a saved failure is reported before it.
            found = self._try_example(space.example)
        if not self.checker.modes:
            return self.results.conclude()
        for path in kept.for_other_arguments() if kept else ():
            self.results.add_obsolete(path, "it was saved for other arguments")
        if again := self._first_saved(space, saved, budget):
            return self._handler(space, again[1], budget).report(again[1], "saved case", path=again[0])
        if not found and kept and self.call.timeout:
            found = (self._first_saved(space, kept.deaths(), budget) or (None, None))[1]
        if not found and space.fatal and space.fatal.case:
            found = space.fatal.at(replace(space.fatal.case, sizes=space.base | dict(space.fatal.case.sizes)))
        if found := found or self._search(space, budget):
            return self._handler(space, found, budget).report(found, "smallest case", kept)
        return self.results.conclude()

    def _handler(self, space: SearchSpace, found: Found, budget: Budget = _UNLIMITED) -> FailureHandler:
        hangs = _HANGS * (self.call.timeout or 0) * (found.failure.kind == "timeout")
        least = min(_SHRINK_SECONDS[0], budget.case_seconds)
        seconds = min(max(time.monotonic() - self._start, least, hangs), _SHRINK_SECONDS[1])
        return FailureHandler(
            self.checker, space, self.results, self.progress, seconds, budget.case_seconds, budget.explains
        )

    def _example(self, accepted: Sequence[SavedCase] = ()) -> Case | None:
        """None if there is nothing in it that can be checked."""
        call = self.call
        call.discover()
        call.choose_live()
        for saved in accepted:
            self._skip_accepted(saved)
        if not (call.live and self.checker.modes):
            return None
        seed = int(self.rng.integers(2**31))
        try:
            outputs = self._first_outputs(call.example(seed))
            if not outputs and not call.unchecked:
                raise UsageError(f"{call.name} returns no floats, so it has no gradient")
            if not any(y.size for y in outputs.values()) and not (outputs and _has_empty_axis(call.example())):
                call.unchecked.setdefault("out", "the result holds no floats")
                return None
            self._finite = all(np.isfinite(y).all() for y in outputs.values())
            cotangents = random_cotangents(outputs, self.rng)
            self._hold_sparse(replace(call.example(seed), cotangents=cotangents))
            infer_domains(call, replace(call.example(seed), cotangents=cotangents), outputs)
        except Unsupported as error:
            call.unchecked["out"] = str(error)
            return None
        except Fatal as fatal:
            self._fatal, cotangents = fatal, {}
        return replace(call.example(seed), cotangents=cotangents) if call.live else None

    def _skip_accepted(self, accepted: SavedCase) -> None:
        """Leave out the input whose gradient is meant to differ from the slope, or else that mode."""
        why, mode = f"accepted as meant: {accepted.finding.note}", accepted.finding.signature.mode
        if mode != REVERSE or accepted.input is None:
            self.checker.drop([mode])
            return self.call.leave_out(mode, why, needed=False)
        for argument in self.call.arguments:
            if argument.name == accepted.input:
                argument.live = False
                self.call.leave_out(argument.name, why, needed=False)

    def _first_outputs(self, case: Case) -> dict[str, np.ndarray]:
        call = self.call
        call.on_case(case)
        try:
            return call.subject.evaluate(case)
        except Refused as refusal:
            error = refusal.__cause__ or refusal
        try:
            outputs = call.subject.evaluate(replace(case, live=()))
        except Refused:
            raise UsageError(f"{call.name} raises on the arguments given: {brief(error)}") from error
        # torch refuses some operands, such as running statistics, as soon as they require a gradient.
        for i in case.live:
            try:
                call.subject.evaluate(replace(case, live=(i,)))
            except Refused as refusal:
                call.arguments[i].live = False
                call.leave_out(case.names[i], str(refusal), needed=call.arguments[i].marked)
        return outputs

    def _hold_sparse(self, case: Case) -> None:
        """Many ops have no gradient for a sparse operand. That is no fault, unless the user has asked for one."""
        for i in case.live:
            argument = self.call.arguments[i]
            if argument.sparse and not argument.marked and self.call.request.wrt is None:
                argument.live = False
                with contextlib.suppress(Exception):
                    argument.live = self.call.subject.observe(replace(case, live=(i,))).gradients[0] is not None
                if not argument.live:
                    self.call.unchecked[argument.name] = "it is sparse, and neither requires a gradient nor gets one"

    def _try(self, case: Case) -> Found | None:
        judged = self.checker(case)
        self.results.add(judged)
        self.cause = judged.cause
        return Found(case, judged) if judged.failure else None

    def _try_example(self, case: Case) -> Found | None:
        if self._fatal:
            return self._fatal.at(case)
        try:
            if found := self._try(case):
                return found
        except Refused as refusal:
            raise UsageError(f"{self.call.name} does not take the same arguments twice: {refusal}") from refusal
        if why := self.results.unchecked.get("reference"):
            raise UsageError(f"the reference fails in double precision: {why}")
        # What the function cannot do at the user's own example is not asked again.
        self.checker.drop(self.results.unchecked)
        if len(case.cotangents) > 1 and self.checker.modes:
            for name in [name for name in case.cotangents if name not in self.results.unchecked][:_SINGLE_OUTPUTS]:
                single = replace(case, cotangents={name: case.cotangents[name]})
                if (judged := self.checker(single)).failure:
                    self.cause = judged.cause
                    return Found(single, judged)
        return None

    def _first_saved(
        self, space: SearchSpace, saved: Mapping[Path, SavedCase], budget: Budget
    ) -> tuple[Path, Found] | None:
        for path, each in saved.items():
            undecided = self.results.undecided
            try:
                if found := self._try_saved(space, each, budget.exclude):
                    return path, found
                self.cleared += [path] * (self.results.undecided == undecided)
            except Refused as refusal:
                self.results.add_obsolete(path, str(refusal))
        return None

    def _try_saved(self, space: SearchSpace, saved: SavedCase, exclude: Collection[str]) -> Found | None:
        case = space.adopt(saved.finding.case)
        for name in classes_of(space, case, exclude):
            raise Refused(f"exclude= has {name!r}")
        try:
            return self._try(case if case.cotangents else space.complete(case, self.rng)[0])
        except Fatal as fatal:
            return fatal.at(case)

    def _try_drawn(self, space: SearchSpace, generator: CaseGenerator) -> Found | None:
        try:
            case = generator.next()
        except Fatal as fatal:
            assert fatal.case is not None
            return fatal.at(fatal.case)
        if case.aliases != space.example.aliases:
            # A distance has its kink where its operands are equal, and a gradient there proves nothing.
            apart = case.aliased(space.example.aliases)
            if not self.checker(apart).passed:
                return self._try(apart)
        return self._try(case)

    def _search(self, space: SearchSpace, budget: Budget) -> Found | None:
        # The clock starts here, or the imports and compilations of a first call could use up the whole search.
        deadline, notes = time.monotonic() + budget.seconds, self.results.notes
        outputs = [name for name in space.example.cotangents if name not in self.results.unchecked]
        generator, refusals, judged = CaseGenerator(space, budget.exclude, outputs, self.rng), Counter[str](), 1
        while judged < budget.cases and refusals.total() < _REFUSALS * budget.cases:
            if judged + refusals.total() > 1 and time.monotonic() > deadline:
                wanted = f" of {budget.cases}" * (budget.cases < math.inf)
                notes.append(f"the search stopped at its limit of {budget.seconds:g} s, after {judged}{wanted} cases")
                break
            self.progress.doing = f"case {judged + 1}" + f" of {budget.cases}" * (budget.cases < math.inf)
            try:
                with self.progress.within(budget.case_seconds):
                    if found := self._try_drawn(space, generator):
                        return found
                judged += 1
            except TooSlow:
                refusals["it would take too long"] += 1
            except Refused as refusal:
                refusals[str(refusal)] += 1
        if not space.base and any(argument.example.ndim for argument in self.call.arguments):
            notes.append("only the example's shapes were tried")
        if refusals:
            notes.append(f"{refusals.total()} cases were dropped, such as for: {refusals.most_common(1)[0][0]}")
        if judged == 1 and refusals.total() > 1:
            self.results.doubt = "it refuses every case but the example; state its domains"
        return None


def run(
    call: UserCall, modes: Sequence[str], floor: float, procedure: Callable[[FunctionSearch], CheckReport]
) -> tuple[FunctionSearch, CheckReport]:
    progress = Progress(call.name)
    call.on_call, search = progress.update, FunctionSearch(call, modes, floor, progress)
    try:
        with call.running():
            return search, procedure(search)
    except Fatal as fatal:  # Outside any case, as while a pass is being confirmed.
        search.results.forget_passes()
        search.results.doubt = f"{fatal.failure.reason}, at a case that had passed before"
        return search, search.results.conclude()
    finally:
        progress.clear()


def _has_empty_axis(case: Case) -> bool:
    return not all(x.size for x in case.arrays)
