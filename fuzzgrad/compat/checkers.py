"""Drop-ins for torch's `gradcheck` and `gradgradcheck`, and for JAX's `check_grads`.

fuzzgrad judges the numbers. The original (the peer) still runs its other checks, and decides what is left open.
"""

from __future__ import annotations

import importlib
import inspect
import math
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

from fuzzgrad.errors import FuzzgradError, GradientMismatch, UsageError, unknown_name
from fuzzgrad.functions import api
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.search import FunctionSearch, run
from fuzzgrad.judge.report import CheckReport
from fuzzgrad.judge.trial import FLOOR
from fuzzgrad.library.peers import CHECK_GRADS, GRADCHECK, GRADGRADCHECK, Arguments, Peer
from fuzzgrad.oracle import Verdict

_TOLERANCES = ("eps", "atol", "rtol", "nondet_tol")


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """As `torch.autograd.gradcheck`, but sharper, and sound in float32. `docs/migrating.md` has the differences."""
    given = dict(locals())
    __tracebackhide__ = True
    return _like_torch(GRADCHECK, given)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """As `torch.autograd.gradgradcheck`, in the same way as `gradcheck`."""
    given = dict(locals())
    __tracebackhide__ = True
    return _like_torch(GRADGRADCHECK, given)


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Collection[str] = ("fwd", "rev"),
    atol: Any = None,
    rtol: Any = None,
    eps: float | None = None,
) -> None:
    """As `jax.test_util.check_grads`, but sharper. A mode that it does not know is an error."""
    given = dict(locals())
    __tracebackhide__ = True
    for name in {modes} if isinstance(modes, str) else set(modes):
        if name not in ("fwd", "rev", "lin"):
            raise unknown_name("mode", name, ("fwd", "rev", "lin"))
    if not modes or order < 1:
        raise UsageError(f"order={order!r} and modes={modes!r} would check nothing")
    report = _report(CHECK_GRADS, given)
    if report.verdict is Verdict.FAIL:
        return _fail(CHECK_GRADS, given, report, GradientMismatch, stacklevel=3)
    if not _settles(CHECK_GRADS, given, report) or order > 2 or "lin" in modes:
        CHECK_GRADS.function(**given)


def _like_torch(peer: Peer, given: Arguments) -> bool:
    __tracebackhide__ = True
    report, mismatch = _report(peer, given), _mismatch_of_torch()
    if report.verdict is Verdict.FAIL:
        try:
            _fail(peer, given, report, mismatch, stacklevel=4)
        except GradientMismatch:
            if given["raise_exception"]:
                raise
            return False
        return True
    if (
        not _settles(peer, given, report)
        or any(given.get(key) for key in ("masked", "gen_non_contig_grad_outputs"))
        or given.get("grad_outputs") is not None
    ):
        return peer.function(**given)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not a double precision")
        return peer.function(**{**given, "atol": math.inf, "fast_mode": True})


@cache
def _mismatch_of_torch() -> type[GradientMismatch]:
    """An exception that is both a `GradientMismatch` and torch's `GradcheckError`."""
    return type("GradientMismatch", (GradientMismatch, importlib.import_module(GRADCHECK.module).GradcheckError), {})


def _report(peer: Peer, given: Arguments) -> CheckReport:
    try:
        request, modes = peer.translate(given)
        if not modes:
            raise UsageError("no mode is switched on")
        report = run(UserCall(request, 0), modes, FLOOR, FunctionSearch.check)[1]
    except FuzzgradError as error:  # The peer runs next, and raises its own error for a call that is wrong.
        return CheckReport(Verdict.INCONCLUSIVE, reason=str(error))
    api.log(report)
    return report


def _own_tolerances(peer: Peer, given: Arguments) -> bool:
    defaults = inspect.signature(peer.function).parameters
    return any(given[key] != defaults[key].default for key in _TOLERANCES if key in given)


def _settles(peer: Peer, given: Arguments, report: CheckReport) -> bool:
    """Whether the peer's comparison can be skipped. It is not if the caller has set a tolerance."""
    if report.verdict is not Verdict.PASS or _own_tolerances(peer, given):
        return False
    return report.unchecked.keys().isdisjoint(peer.translate(given)[1])


def _fail(peer: Peer, given: Arguments, report: CheckReport, mismatch: type[GradientMismatch], stacklevel: int) -> None:
    """An error within tolerances that the caller has set is only a warning."""
    __tracebackhide__ = True
    if _own_tolerances(peer, given):
        try:
            tolerated = peer.function(**given) is not False
        except (AssertionError, RuntimeError):
            tolerated = False
        if tolerated:
            return warnings.warn(f"within the tolerances given, but proven wrong: {report}", stacklevel=stacklevel)
    raise mismatch(str(report), report)
