"""Programs with a full verdict for each processor second, beside NNSmith; and two workers beside one.

NNSmith runs with each of its three ways to generate, and the fastest is the peer.
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign import child, coverage, worker
from fuzzgrad.campaign.explore import explore
from fuzzgrad.campaign.job import Job
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.refusals import Refusals
from fuzzgrad.campaign.run import run
from fuzzgrad.corpus import store
from fuzzgrad.program.files import shipped
from fuzzgrad.report.summary import Tally
from fuzzgrad.strategies.profiles import load_profile

ROUNDS = 8
WARMING_SECONDS = 8
METHODS = ("symbolic", "symbolic-cinit", "concolic")


def fuzzgrad_on_torch(tally: Tally) -> Callable[[float], int]:
    """Slices of the search as a worker runs them, with the shipped bugs known. Only passes and fails count."""
    known = [finding.signature for finding in store.load(shipped("corpus")).entries.values()]
    ops, profile, seeds = tuple(load_backend("torch").spellings), load_profile("quick"), itertools.count()
    seen: coverage.Coverage = {}
    refusals: dict[str, Refusals] = {}

    def work(seconds: float) -> int:
        job = Job(Target("torch"), "float64", ops, profile, next(seeds), 10**9, seconds, tuple(known))
        found = explore(replace(job, seen=seen, refusals=refusals, judged=tally.programs))
        refusals.update(found.refusals)
        coverage.merge(seen, found.gained)
        known.extend(finding.signature for finding in found.findings)
        tally.add(found.tally)
        return found.tally.decided

    return work


def nnsmith_on_torch(method: str) -> Callable[[float], int]:
    """Generate a six-op program, find its values, and run it once."""
    from nnsmith.graph_gen import model_gen
    from nnsmith.materialize import Model
    from nnsmith.narrow_spec import auto_opset

    model_type, seeds = Model.init("torch", backend_target="cpu"), itertools.count()
    opset = auto_opset(model_type)

    def work(seconds: float) -> int:
        end, made = time.monotonic() + seconds, 0
        while time.monotonic() < end:
            generator = model_gen(opset, method, max_nodes=6, seed=next(seeds), max_elem_per_tensor=300)
            model = model_type.from_gir(generator.make_concrete())
            model.refine_weights()
            model.make_oracle()
            made += 1
        return made

    return work


def against_nnsmith(seconds: float) -> None:
    tally = Tally()
    sides = {"fuzzgrad": fuzzgrad_on_torch(tally), **{method: nnsmith_on_torch(method) for method in METHODS}}
    counts, spent = dict.fromkeys(sides, 0), dict.fromkeys(sides, 0.0)
    # The sides take turns, so that a change of load hits both. Round 0 is long, and not counted: torch
    # imports seconds' worth of modules when some rare ops are first used.
    for turn, (name, work) in itertools.product(range(ROUNDS + 1), sides.items()):
        worker.tune_garbage_collector()  # For both sides.
        start, count = time.process_time(), work(seconds / ROUNDS if turn else WARMING_SECONDS)
        counts[name] += count * (turn > 0)
        spent[name] += (time.process_time() - start) * (turn > 0)
    ours, *theirs = (counts[name] / spent[name] for name in sides)
    print(f"fuzzgrad: {ours:.0f} verdicts a processor second, on {tally.ops / tally.programs:.1f} ops a program")
    for method, rate in zip(METHODS, theirs, strict=True):
        print(f"NNSmith, {method}: {rate:.1f} programs a processor second")
    print(f"ratio to the fastest: {ours / max(theirs):.1f}")


def two_workers(seconds: float) -> None:
    counts = []
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as corpus:
            counts.append(run(Plan(load_profile("quick"), Path(corpus), 0, workers, seconds)).total.decided)
    one, two = counts
    print(f"in {seconds:g} s, one worker judges {one} programs and two {two}; ratio {two / one:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["nnsmith", "workers"])
    parser.add_argument("--seconds", type=float, default=24)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.only != "nnsmith":
        two_workers(arguments.seconds)
    if arguments.only != "workers":
        with tempfile.TemporaryDirectory() as folder:
            child.open_journal(folder)
            against_nnsmith(arguments.seconds)
