"""Every entry of every table computes what the catalogue defines."""

import contextlib
from dataclasses import replace
from functools import partial

import pytest
from cells import floats, one_call, single_op_programs

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import backend_names, find_backend
from fuzzgrad.campaign.sandbox import Died
from fuzzgrad.campaign.table_check import judge_forward
from fuzzgrad.corpus import store
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.triage import is_known
from fuzzgrad.judge.outcome import failure
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.files import shipped

# A few forwards are wrong in the framework itself.
KNOWN = [finding.signature for finding in store.load(shipped("corpus")).entries.values() if finding.status == "open"]


@pytest.mark.parametrize("name", backend_names())
def test_a_table_and_its_reasons_name_different_ops_of_the_catalogue(name):
    backend = find_backend(name)

    assert set(backend.spellings) | set(backend.unsupported) <= set(catalogue())
    assert not set(backend.spellings) & set(backend.unsupported)


def cells():
    for name in backend_names():
        marks = [] if name == "numpy" else [pytest.mark.framework]
        yield from (pytest.param(name, op, marks=marks, id=f"{name}-{op}") for op in find_backend(name).spellings)


@pytest.mark.parametrize(("name", "op"), list(cells()))
def test_the_forward_matches_the_reference(name, op, sandbox):
    backend = find_backend(name)
    pytest.importorskip(backend.package)
    # Compiling frameworks take a third of a second for each program.
    wanted = 1 if name in ("jax", "tvm", "tinygrad") else 4
    matched = 0

    # The widest dtype in which the table accepts the op.
    programs = next(filter(None, (single_op_programs(backend, op, d, 12, max_size=12) for d in backend.dtypes)), [])

    for program in programs:
        # What may corrupt memory runs elsewhere, and may give anything.
        if is_known(backend, program, replace(failure("crash", ""), mode="eager"), KNOWN):
            outcome = failure("crash", "")
            with contextlib.suppress(Died):
                outcome = sandbox.call(name, judge_forward, name, program)
        elif (outcome := judge_forward(name, program)).failed:
            assert is_known(backend, program, outcome, KNOWN), f"{outcome.reason}\n{program}"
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
