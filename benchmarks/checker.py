"""Score `compare_gradients` on `checker_problems.py`: python benchmarks/checker.py [--points N] [--seed S].

A trial is one problem at one random point. It `resolves` a level if the true gradient passes and both kinds of
noise, of that share of its norm, fail. It is `honest` for a kind of noise if three times the stated resolution fails.
"""

import argparse
import time
import tracemalloc
from collections import Counter
from statistics import median

import numpy as np
from checker_problems import PROBLEMS

from fuzzgrad import compare_gradients
from fuzzgrad.noise import KINDS, corrupt
from fuzzgrad.oracle import examine

LEVELS = {"float64": 1e-7, "float32": 1e-3}


def trial(problem, dtype, rng):
    """The report on the true gradient, and what became of each corruption."""
    x = np.asarray(problem.sample(rng)).astype(dtype)
    true = np.asarray(problem.grad(x.astype(np.float64)))

    def check(grad):
        return compare_gradients(problem.f, [x], [grad.astype(dtype)], seed=int(rng.integers(2**32)), locate=False)

    def spoilt(share):
        return [check(corrupt(true, share * np.linalg.norm(true), kind, rng)).verdict for kind in KINDS]

    report = check(true)
    counts = Counter({str(report.verdict): 1, "missed": spoilt(0.1).count("pass")})
    if report.verdict == "pass":
        counts["resolved"] = spoilt(LEVELS[dtype]) == ["fail", "fail"]
        verdicts = spoilt(3 * report.resolution)
        counts["honest"], counts["escaped"] = verdicts.count("fail"), verdicts.count("pass")
    return report, counts


def score(problems, dtype, points, seed):
    results = [
        trial(problem, dtype, np.random.default_rng([seed, number, point]))
        for number, problem in enumerate(problems)
        for point in range(points)
    ]
    counts, n = sum((counts for _, counts in results), Counter()), len(results)
    passes = [report for report, _ in results if report.verdict == "pass"]
    return (
        f"{dtype}: {n} trials, {counts['fail']} false alarms, {counts['missed']} passes of a 10% error,"
        f" {counts['inconclusive'] / n:.1%} inconclusive, resolves {LEVELS[dtype]:.0e} in {counts['resolved'] / n:.1%},"
        f" honest in {counts['honest'] / (2 * len(passes)):.1%} ({counts['escaped']} passed),"
        f" median resolution {median(report.resolution for report in passes):.0e},"
        f" median calls {median(report.calls for report in passes):.0f}"
    )


def needle(dtype, seed):
    """The cost of passing a million elements, and of finding the one that is wrong."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=10**6).astype(dtype)
    grad, element = np.cos(x), int(rng.integers(x.size))
    passed = compare_gradients(lambda x: np.sin(x).sum(), [x], [grad], seed=seed)
    grad[element] += 1e-3 if dtype == "float64" else 10
    tracemalloc.start()
    report = compare_gradients(lambda x: np.sin(x).sum(), [x], [grad], seed=seed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    found = [mismatch.index for mismatch in report.mismatches] == [(element,)]
    return (
        f"{dtype}, a million elements: {passed.verdict} in {passed.calls} calls; one wrong element"
        f" {'found' if found else 'NOT FOUND'} in {report.calls} calls"
        f" and {peak / x.nbytes:.1f} times the input's memory"
    )


def overhead(repeats=2000):
    """The processor time of a pass on a function that costs next to nothing."""
    x, weights = np.random.default_rng(0).normal(size=(2, 24))
    grad, began = weights * np.cos(x), time.process_time()
    for seed in range(repeats):
        examine(lambda xs: np.sin(xs[0]), [x], [grad], weights=weights, seed=seed)
    return f"a pass on 24 elements takes {1e3 * (time.process_time() - began) / repeats:.2f} ms"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=6, help="trials for each problem")
    parser.add_argument("--seed", type=int, default=7)
    options = parser.parse_args()
    for dtype in LEVELS:
        print(score(PROBLEMS, dtype, options.points, options.seed), flush=True)
    for dtype in LEVELS:
        print(needle(dtype, options.seed), flush=True)
    print(overhead())
