"""Every cell of the matrix of op by back end is implemented and right, or unsupported with a reason."""

from dataclasses import replace
from functools import partial

import pytest
from cells import floats, one_call, single_op_programs, trial

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import backend_names, find_backend
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import signatures
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.judge.contracts import compare_outputs
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.judge.trial import quietly
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.files import shipped

# A few forwards are wrong in the framework itself.
KNOWN = [finding.signature for finding in store.load(shipped("corpus")).entries.values() if finding.status == "open"]


@pytest.mark.parametrize("name", backend_names())
def test_every_op_is_in_the_table_or_has_a_reason(name):
    backend = find_backend(name)

    assert set(backend.spellings) | set(backend.unsupported) == set(catalogue())
    assert not set(backend.spellings) & set(backend.unsupported)


def forward(name, program):
    """The outcome of the forward values alone."""
    begun = trial(ProgramChecker(Target(name)), program)
    with quietly():
        try:
            return compare_outputs(begun.reference, list(begun.subject.values(begun.case).values()))
        except Exception as error:
            return Outcome("unsupported", str(error))


def cells():
    for name in backend_names():
        marks = [] if name == "numpy" else [pytest.mark.framework]
        yield from (pytest.param(name, op, marks=marks, id=f"{name}-{op}") for op in find_backend(name).spellings)


@pytest.mark.parametrize(("name", "op"), list(cells()))
def test_the_forward_matches_the_reference(name, op):
    backend = find_backend(name)
    pytest.importorskip(backend.package)
    # Compiling frameworks take a third of a second for each program.
    wanted = 1 if name in ("jax", "tvm", "tinygrad") else 4
    matched = 0

    # The widest dtype in which the table accepts the op.
    programs = next(filter(None, (single_op_programs(backend, op, d, 12, max_size=12) for d in backend.dtypes)), [])

    for program in programs:
        outcome = forward(name, program)
        if outcome.failed:
            candidates = signatures(program, name, backend.dtypes[0], replace(outcome, mode="eager"))
            assert any(s.covers(c) for s in KNOWN for c in candidates), f"{outcome.reason}\n{program}"
        matched += outcome.verdict == "pass"
        if matched == wanted:
            break

    assert matched


@pytest.mark.framework
@pytest.mark.parametrize(
    ("name", "module", "mode"),
    [("autograd", "autograd.numpy", "eager"), ("jax", "jax.numpy", "jit"), ("torch", "torch", "eager")],
)
def test_a_name_that_a_version_lacks_costs_only_its_op(name, module, mode, monkeypatch):
    monkeypatch.delattr(namespace := pytest.importorskip(module), "hypot")
    checker = partial(ProgramChecker, Target(name, mode), older := replace(find_backend(name)))

    lacking, other = checker()(one_call("hypot", floats(2), floats(2))), checker()(one_call("sin", floats(2)))

    assert (lacking.verdict, other.verdict) == ("unsupported", "pass")
    assert f"{module}.hypot" in older.missing and not hasattr(namespace, "hypot")
