"""Which step of a user's function is at fault, and whether its gradient may be meant to differ from the slope."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fuzzgrad.arrays.domains import parse_domain
from fuzzgrad.backends.hooks import Step
from fuzzgrad.functions.arguments import Request
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import REVERSE, FunctionChecker
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.observe.case import Case, random_cotangents

# The names of rules and calls whose gradients are no slopes, or are approximate, by design.
_SOLVER = re.compile(r"(?i)adjoint|[os]de_?(int|solve)|diffeq|solve[rs]|fixed_?point|implicit|root_?find|custom_root")
_SAMPLER = re.compile(r"(?i)gamma$|dirichlet|gumbel|bernoulli|multinomial|^normal$|poisson|sample")
_CUT = re.compile(r"^detach|^stop_gradient|^__get__")
# A solver with the usual tolerances is off by less than this share.
_SOLVER_ERROR = 0.05


def diagnose(
    call: UserCall, case: Case, failure: Outcome, floor: float, seconds: float
) -> tuple[str | None, list[str]]:
    """The step that is wrong alone, as `path (rule)`, and hints that the fault may be deliberate."""
    hints = list(_leaves_simplex(call, case, failure, floor))
    live = [i for i in case.live if case.names[i] == failure.input] or case.live
    traced = replace(case, live=tuple(live), context="alone")
    steps: Sequence[Step] = ()
    with contextlib.suppress(Exception):  # Some functions cannot be watched, which costs only this part of the report.
        forward, backward = (lambda: call.subject.evaluate(traced)), (lambda: call.subject.observe(traced))
        steps = call.hooks.steps(forward, backward, call.hooks.paths(call.modules))
    deadline = time.monotonic() + seconds
    # A user's own rules are the likeliest, and an error enters at the last wrong step.
    suspects = sorted((step for step in reversed(steps) if step.rule), key=lambda step: not step.custom)
    in_time = (step for step in suspects if time.monotonic() < deadline)
    culprit = next((step for step in in_time if _fails_alone(call, step, failure, floor)), None)
    if failure.kind == "wrong-gradient":
        hints += _deliberate(culprit, steps, failure)
    if culprit is None:
        return None, hints
    return f"{culprit.path} ({culprit.rule})" if culprit.path else culprit.rule, hints


def _fails_alone(outer: UserCall, step: Step, failure: Outcome, floor: float) -> bool:
    """With the cotangents that it got, where those are known. A step that got none had no part in the failure."""
    request = Request(step.function, step.args, step.kwargs, backend=outer.hooks.backend.name)
    with contextlib.suppress(Exception):  # A step that cannot be run alone is not wrong alone.
        call = UserCall(request, outer.seed)
        call.on_call = outer.on_call
        with call.running():
            call.choose_live()
            outputs = call.subject.evaluate(case := call.example())
            cotangents = random_cotangents(outputs, np.random.default_rng(0))
            if step.cotangents is not None and failure.mode == REVERSE and failure.kind != "backward-error":
                given = {k: call.hooks.to_numpy(w) for k, w in step.cotangents.items() if w is not None}
                cotangents = {name: given[k] for k, name in enumerate(outputs) if k in given and given[k].any()}
                strides = {call.hooks.strides_of(w) for w in step.cotangents.values() if w is not None}
                case = replace(case, cotangent_layout=min(strides, key="contiguous".__eq__, default="contiguous"))
            if cotangents and all(np.isfinite(w).all() for w in cotangents.values()):
                checker = FunctionChecker(call, [failure.mode], floor)
                found = checker(replace(case, cotangents=cotangents)).failure
                return found is not None and found.kind == failure.kind
    return False


def _deliberate(culprit: Step | None, steps: Sequence[Step], failure: Outcome) -> Iterator[str]:
    def at(step: Step) -> str:
        return f" in {step.path}" if step.path else ""

    leave_out = f"if that is meant, leave {failure.input} out with wrt="
    if culprit and culprit.name == "embedding" and culprit.kwargs.get("padding_idx") is not None:
        yield f"the row at padding_idx{at(culprit)} gets no gradient by design; {leave_out}"
    elif culprit and _SOLVER.search(f"{culprit.rule} {culprit.name}") and failure.loss < _SOLVER_ERROR:
        floor = min(4 * failure.loss, 0.8 * _SOLVER_ERROR)
        yield f"a solver's gradient is only as exact as its tolerance; tighten that, or pass floor={floor:.0e}"
    elif sampler := next((step for step in ([culprit] if culprit else steps) if _SAMPLER.search(step.name)), None):
        yield f"{sampler.name}{at(sampler)} is a sampler, whose gradient is not the slope of one draw; {leave_out}"
    elif culprit is None and (cut := next((step for step in steps if _CUT.search(step.name) and not step.rule), None)):
        yield f"{cut.name.replace('__get__', '.data')}{at(cut)} stops the gradient; {leave_out}"


def _leaves_simplex(call: UserCall, case: Case, failure: Outcome, floor: float) -> Iterator[str]:
    """A rule for probabilities may be right only along the directions that keep their sum."""
    if failure.kind != "wrong-gradient" or failure.input not in case.names:
        return
    i, simplex = case.names.index(failure.input), parse_domain("simplex")
    example, x = call.arguments[i].example, case.arrays[i]
    if case.domains[i].project or not x.ndim or min(x.shape[-1], example.size) < 2 or not simplex.contains(example):
        return
    confined = replace(case, domains=(*case.domains[:i], simplex, *case.domains[i + 1 :]))
    with contextlib.suppress(Exception):
        checker = FunctionChecker(call, [failure.mode], floor)
        if checker(confined.with_arrays({i: simplex.conform(x, x.dtype)}), only=failure.input, hasty=True).passed:
            domains = {failure.input: "simplex"}
            yield f"it is right as long as {failure.input} stays on the simplex; say so with domains={domains}"
