"""A verdict for each input, and one for all."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fuzzgrad.errors import UsageError
from fuzzgrad.oracle.confirm import Refuted
from fuzzgrad.oracle.decide import Agreed, Conclusion, Unproven, decide
from fuzzgrad.oracle.objective import KnownGraph, Objective, Variable
from fuzzgrad.oracle.report import Mismatch, Name, Report, Verdict, label
from fuzzgrad.oracle.slope import Obstacle
from fuzzgrad.oracle.witness import Witness

Function = Callable[[list[np.ndarray]], Any]


@dataclass(frozen=True)
class Doubted:
    """Nothing is proven about one input. Reports count doubts by their `name`."""

    name: str
    reason: str


Answer = Agreed | Doubted | Witness


class Examination:
    """`grads` on trial as the gradient of `f`, or of `weights @ f`, at `inputs`. Iterate to get the answers.

    `f` takes a list of arrays, which it must not change. An input whose gradient is None is held fixed. For each
    input, `uncertainty` is the absolute error that its gradient may have from its own rounding, `bounds` is a pair
    that no step leaves, and `project` is a linear map onto the directions in which it may move. If `only` is given,
    just the inputs at those positions are judged; the rest still move, to show a tie that spans several inputs.

    `smooth` is for a point at which another gradient has just passed, as when noise is injected into that one. A slope
    that is off by twice its error bar then fails at once, with no search for the kink or tie that could excuse it.
    A `regular` point was chosen clear of kinks and ties, so a pass takes fewer calls. `graph` is what more is known of
    `f`, if anything, and `value` its result at `inputs`. The caller silences NumPy's warnings.
    """

    def __init__(
        self,
        f: Function,
        inputs: Sequence[np.ndarray],
        grads: Sequence[np.ndarray | None],
        *,
        names: Sequence[Name] | None = None,
        weights: np.ndarray | None = None,
        seed: int | np.random.Generator = 0,
        uncertainty: Sequence[float | np.ndarray] | None = None,
        bounds: Sequence[tuple[ArrayLike, ArrayLike] | None] | None = None,
        project: Sequence[Callable[[np.ndarray], np.ndarray] | None] | None = None,
        only: Sequence[int] | None = None,
        smooth: bool = False,
        regular: bool = False,
        graph: KnownGraph | None = None,
        value: np.ndarray | None = None,
    ) -> None:
        options = {"grads": grads, "names": names, "uncertainty": uncertainty, "bounds": bounds, "project": project}
        for option, values in options.items():
            if values is not None and len(values) != len(inputs):
                raise UsageError(f"{option} has {len(values)} entries for {len(inputs)} inputs")
        self.objective = Objective(f, inputs, weights, smooth, regular, graph, value)
        self.rng = np.random.default_rng(seed)
        self.variables: list[Variable] = []
        for i, grad in enumerate(grads):
            if grad is not None and np.size(grad):
                extras = uncertainty[i] if uncertainty else 0.0, bounds[i] if bounds else None
                name, projection = names[i] if names else i, project[i] if project else None
                self.variables.append(Variable(self.objective, i, name, np.asarray(grad), *extras, projection))
        self.judged = [var for var in self.variables if only is None or var.position in only]

    def __iter__(self) -> Iterator[tuple[int, Answer]]:
        """The position of each input and its answer, worked out only when it is asked for."""
        if not math.isfinite(self.objective.size):
            doubt = Doubted("not finite", "the function is NaN or infinite here")
            return iter([(var.position, doubt) for var in self.judged])
        return (
            (var.position, self._answer(var, found)) for var, found in decide(self.judged, self.variables, self.rng)
        )

    def _answer(self, var: Variable, found: Conclusion) -> Answer:
        objective = self.objective
        if not (isinstance(found, Agreed) or objective.smooth):
            objective.repeat(2)
        # A parallel sum may differ in its last digits from call to call. Losing half of the digits is no rounding.
        if objective.variation > math.sqrt(var.precision.eps) * max(objective.size, var.norm * var.magnitude):
            reason = f"the function is not repeatable: two calls at the same point differ by {objective.variation:.2g}"
            return Doubted("not repeatable", reason)
        if isinstance(found, Refuted):
            witness = Witness(found, self.rng)
            if not (found.family.one_sided and witness.mismatches and all(map(_is_convention, witness.mismatches))):
                return witness
            found = Unproven(Obstacle.BOUND)
        return found if isinstance(found, Agreed) else _doubt(var, found)


def examine(
    f: Function,
    inputs: Sequence[np.ndarray],
    grads: Sequence[np.ndarray | None],
    *,
    locate: bool = True,
    **options: Any,
) -> Report:
    """One report on all the answers of an `Examination`, whose `options` these are.

    With `locate` off, a fail returns at the first wrong input, without `mismatches` or `pattern`.

    >>> x = np.array([1.0, 2.0])
    >>> str(examine(lambda xs: xs[0] ** 2, [x], [2 * x * [1, -1]], weights=np.array([1, -1])).verdict)
    'pass'
    """
    names = options.get("names") or range(len(inputs))
    for name, x, grad in zip(names, inputs, grads, strict=False):
        if grad is not None and np.shape(grad) != np.shape(x):
            reason = f"{label(name)} has shape {np.shape(x)}, but its gradient has shape {np.shape(grad)}"
            return Report(Verdict.FAIL, reason=reason)
    # Steps may leave the function's domain, and what it warns of there is no concern of the caller's.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return _report(Examination(f, inputs, grads, **options), names, locate)


def _report(examination: Examination, names: Sequence[Name], locate: bool) -> Report:
    resolutions: dict[Name, float] = {}
    scales: dict[Name, float] = {}
    doubts, faults, patterns = [], [], []
    wrong: list[Mismatch] = []
    for position, answer in examination:
        name = names[position]
        if isinstance(answer, Agreed):
            resolutions[name], scales[name] = answer.caught / answer.scale, answer.scale
        elif isinstance(answer, Doubted):
            doubts.append(answer.reason)
        else:
            faults.append(answer.reason(located=locate))
            if not locate:
                break
            wrong += answer.mismatches
            if pattern := answer.pattern:
                patterns.append(f"for {label(name)}, {pattern}" if len(examination.variables) > 1 else pattern)

    calls = examination.objective.calls
    if faults:
        wrong.sort(key=lambda m: -abs(m.analytic - m.numeric) if math.isfinite(m.analytic) else -math.inf)
        reason, pattern = "; ".join(faults), "; ".join(patterns) or None
        return Report(Verdict.FAIL, math.inf, resolutions, scales, tuple(wrong), reason, pattern, calls)
    if doubts:
        reason = "; ".join(dict.fromkeys(doubts))
        return Report(Verdict.INCONCLUSIVE, math.inf, resolutions, scales, reason=reason, calls=calls)
    resolution = max(resolutions.values(), default=0.0)
    reason = _agreement(examination.variables, resolutions, scales)
    return Report(Verdict.PASS, resolution, resolutions, scales, reason=reason, calls=calls)


def _is_convention(mismatch: Mismatch) -> bool:
    """Whether a value is what relu, abs or clip would give on a bound: none of the inward slope, or half."""
    return mismatch.analytic == 0 or abs(2 * mismatch.analytic - mismatch.numeric) <= mismatch.error


def _agreement(variables: list[Variable], resolutions: dict[Name, float], scales: dict[Name, float]) -> str:
    if not variables:
        return "the inputs are empty, so no element can be wrong"
    worst = max(variables, key=lambda var: resolutions[var.name])
    share, scale = resolutions[worst.name], scales[worst.name]
    if scale == worst.norm:
        return f"an error of {share:.1g} of the gradient's norm would have been caught"
    return (
        f"the gradient of {label(worst.name)} is zero to within rounding,"
        f" and an error of size {share * scale:.1g} would have been caught"
    )


def _doubt(var: Variable, found: Unproven) -> Doubted:
    text = f"in {label(var.name)}, the function {found.obstacle.value}"
    if found.obstacle is Obstacle.NOT_FINITE and var.objective.raised:
        text += f" (it raised {var.objective.raised})"
    if found.obstacle is Obstacle.NOISY and var.objective.variation:
        text += f" (it is not repeatable: two calls differ by {var.objective.variation:.2g})"
    if math.isfinite(found.caught) and var.norm:
        text += f"; an error of {found.caught / var.norm:.1g} times the gradient's norm could go unseen"
    return Doubted(found.obstacle.name.lower().replace("_", " "), text)
