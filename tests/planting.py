"""Plant a bug in a back end, search for it with no hints, and shrink what is found."""

import math
from dataclasses import replace

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign.explore import explore
from fuzzgrad.campaign.job import Job
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import signatures
from fuzzgrad.generated.blame import STAND_INS, blame, needed_nodes
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.shrink import shrink, shrinker_for
from fuzzgrad.program.files import shipped
from fuzzgrad.strategies.profiles import Profile


def with_entries(make):
    """The built-in back end, with the entries `make(apply, its own table)` in place of its own."""
    honest = load_backend("numpy")
    return replace(honest, table=lambda apply: {**(table := honest.table(apply)), **make(apply, table)})


def with_rule(op, fault):
    """The built-in back end, with the cotangents of `op` passed through `fault(cotangents, operands)`."""

    def make(apply, table):
        def entry(*operands, **attrs):
            result = apply(op, *operands, **attrs)
            if callable(right := vars(result).get("pullback")):
                result.pullback = lambda g: fault(list(right(g)), operands)
            return result

        return {op: entry}

    return with_entries(make)


def hunt(backend, mode="eager", dtype="float64", ops=None):
    """The signature and the shrunk program of the first failure that the shipped corpus does not explain."""
    target, known = Target(backend.name, mode), [f.signature for f in store.load(shipped("corpus")).entries.values()]
    failures, seed, programs = [], 0, 20_000
    while not failures and programs > 0:
        job = Job(target, dtype, tuple(ops or backend.spellings), Profile(), seed, programs, math.inf, tuple(known))
        found = explore(job, backend)
        assert not found.errors
        known += [finding.signature for finding in found.findings]
        failures = [finding for finding in found.findings if finding.outcome.failed]
        programs, seed = programs - found.tally.programs, seed + 1000
    assert failures, "the bug was not found"

    def outcome(program):
        return ProgramChecker(target, backend)(program, locate=False)

    def fails(program):
        return outcome(program).kind == failures[0].signature.kind

    small = shrink(shrinker_for(failures[0].case, backend, fails, 60), backend)
    needed = needed_nodes(small, backend, STAND_INS, fails) if len(small.nodes) > 1 else ()
    return blame(small, outcome(small), signatures(small, backend.name, "float64", outcome(small)), (), needed), small
