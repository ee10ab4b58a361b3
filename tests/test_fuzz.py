"""The fuzz job that `pytest -k fuzz` runs: a search on each installed back end, the self-test, and the corpus.

`--fuzz-profile nightly` searches longer, and `--fuzz-seed` elsewhere.
"""

from pathlib import Path

import pytest

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import backend_names, find_backend
from fuzzgrad.campaign.job import Job
from fuzzgrad.campaign.replay import replay_one
from fuzzgrad.campaign.tasks import Explore
from fuzzgrad.corpus import store
from fuzzgrad.judge.outcome import FATAL, IMPRECISE
from fuzzgrad.program.files import shipped
from fuzzgrad.report.summary import Tally
from fuzzgrad.report.text import describe, headline
from fuzzgrad.selftest import rules
from fuzzgrad.strategies.profiles import load_profile

CORPUS = store.load(shipped("corpus"))
# These compile programs, which takes about thirty times as long.
COMPILING = ("jax", "tvm", "tinygrad")


def case(backend, *values, id):
    return pytest.param(*values, id=id, marks=[] if backend == "numpy" else [pytest.mark.framework])


def installed(name):
    if find_backend(name).version() is None:
        pytest.skip(f"{name} is not installed")
    return find_backend(name)


@pytest.mark.parametrize("name", [case(name, name, id=name) for name in backend_names()])
def test_fuzz_finds_no_bug_in_an_op_without_an_open_entry(name, sandbox, pytestconfig):
    backend, profile = installed(name), load_profile(pytestconfig.getoption("fuzz_profile"))
    known = tuple(f.signature for f in CORPUS.entries.values() if f.status != "fixed" and f.signature.backend == name)
    # An op that kills its process is left to its own entry below; `fuzzgrad run` searches it too.
    ops = tuple(op for op in backend.spellings if not any(s.op == op and s.kind in FATAL for s in known))
    broken = {s.op for s in known if s.kind != IMPRECISE}
    wanted = max(1, profile.test_examples // (15 if name in COMPILING else 1))
    tally, seed, news = Tally(), 1000 * (pytestconfig.getoption("fuzz_seed") or 0), []

    while tally.programs < wanted and not news:
        seed += 1
        # A slice ends early when memory grows, which differs between machines; the programs must not.
        count = 1 if name in COMPILING else min(50, wanted - tally.programs)
        job = Job(Target(name), backend.dtypes[0], ops, profile, seed, count, 600, known, judged=tally.programs)
        result = Explore(job).perform(sandbox)
        assert not result.incident and not result.found.errors
        tally.add(result.found.tally)
        news = [f for f in result.found.findings if f.outcome.failed and f.signature.op not in broken]

    assert not news, "\n\n".join(f"{headline(f)}\n{f.case}\n{f.reason}" for f in news)
    assert tally.verdicts["pass"] > wanted / 4
    assert tally.rejected > 0 and not tally.self_test_failed


@pytest.mark.parametrize(("fault", "op"), rules.CASES)
def test_fuzz_blames_a_corrupted_rule(fault, op):
    assert rules.hunt(fault, op, seed=1).blamed == {op}


def test_fuzz_corpus_is_readable():
    assert not CORPUS.problems
    assert all(path.stem.startswith(f.signature.op) for path, f in CORPUS.entries.items())


@pytest.mark.parametrize(
    "path",
    [case(f.signature.backend, path, id=f"{path.parent.name}-{path.stem}") for path, f in CORPUS.entries.items()],
)
def test_fuzz_corpus_entry_has_a_right_gradient(path: Path, sandbox):
    finding = CORPUS.entries[path]
    backend = installed(finding.signature.backend)
    if obstacle := backend.modes[finding.signature.mode].obstacle():
        pytest.skip(obstacle)

    entry = replay_one(path, finding, sandbox)

    if finding.status == "accepted":
        assert entry.standing == "accepted" and "no longer" not in entry.detail
        return
    # A bug that touches stray memory may go unnoticed in any one run.
    if entry.standing == "still open" or (finding.status == "open" and "results vary" in finding.note):
        pytest.xfail(headline(finding))
    assert entry.standing in ("fixed", "now fixed"), f"{entry.standing} {entry.detail}\n{describe(finding, path)}"
    # A later version may have fixed it, but the one that it was found on has not.
    assert entry.standing == "fixed" or backend.version() != finding.version
