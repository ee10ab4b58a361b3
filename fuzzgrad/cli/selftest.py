"""`fuzzgrad selftest`. It exits 3 if a true gradient is refused, noise gets through, or the wrong op is blamed."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable

from fuzzgrad.compat import check_numerical_grads
from fuzzgrad.report.text import table
from fuzzgrad.selftest import classic, rules

_OTHERS: dict[str, Callable[..., object]] = {"check_numerical_grads": check_numerical_grads}


def selftest(arguments: argparse.Namespace) -> int:
    sound = [part(arguments.seed) for part in (_classic, _curve, _rules)]
    print("The self-test passed." if all(sound) else "The self-test FAILED: a run would prove nothing.")
    return 0 if all(sound) else 3


def _classic(seed: int) -> bool:
    results = classic.classic(seed, _OTHERS)
    rows: list[list[object]] = [
        ["checker", "true gradients passed", "element noise rejected", "direction noise rejected"]
    ]
    for checker in dict.fromkeys(result.checker for result in results):
        own = [result for result in results if result.checker == checker]
        counts = [
            sum(r.verdict == "pass" for r in own),
            *(sum(k in r.rejected for r in own) for k in ("element", "direction")),
        ]
        rows.append([checker, *(f"{count}/{len(own)}" for count in counts)])
    print("Nine classic functions, alone and in pairs, by position and by keyword", table(rows, [1, 2, 3]), sep="\n")
    print(*(f"FAILED: {result}\n" for result in results if not result.ok), sep="", flush=True)
    return all(result.ok for result in results)


def _curve(seed: int) -> bool:
    curve = classic.noise_curve(seed, others=_OTHERS)
    sizes = sorted({point.size for point in curve}, reverse=True)
    rows: list[list[object]] = [["checker", "dtype", "noise", *(f"{size:.0e}" for size in sizes)]]
    for key, points in itertools.groupby(curve, lambda point: (point.checker, point.dtype, point.kind)):
        shares = {point.size: f"{point.share:.0%}" for point in points}
        rows.append([*key, *(shares.get(size, "") for size in sizes)])
    print("Share rejected, by the size of the noise as a share of the gradient's norm")
    print(table(rows, range(3, len(rows[0]))), end="\n\n", flush=True)
    ours = (point for point in curve if point.checker not in _OTHERS and point.dtype == "float64")
    return all(point.share == 1 for point in ours if point.size >= 1e-5)


def _rules(seed: int) -> bool:
    hunts = [rules.hunt(fault, op, seed) for fault, op in rules.CASES]
    rows = [
        [h.fault, h.op, ", ".join(sorted(h.blamed)) or "nothing", h.programs, "" if h.ok else "FAILED"] for h in hunts
    ]
    print("Corrupted rules of the built-in back end")
    print(table([["fault", "in the rule of", "blamed", "programs", ""], *rows], [3]), end="\n\n")
    return all(hunt.ok for hunt in hunts)
