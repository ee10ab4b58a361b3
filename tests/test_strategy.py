"""`programs()` as a Hypothesis strategy: what it draws, how it shrinks, and what it replays."""

import random
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from cells import plant, verdict
from hypothesis import Phase, find, given, seed, settings
from hypothesis.database import InMemoryExampleDatabase

from fuzzgrad import tensor
from fuzzgrad.backends.fitting import is_runnable
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.corpus.finding import program_traits
from fuzzgrad.errors import UsageError
from fuzzgrad.program.codec import encode_program
from fuzzgrad.strategies import programs, tensors


def examples(strategy, count=100):
    """What a `@given` test receives, with every health check on."""
    drawn = []

    @seed(0)
    @settings(max_examples=count, suppress_health_check=[])
    @given(strategy)
    def collect(program):
        drawn.append(program)

    collect()
    return drawn


def smallest(strategy, condition):
    # The explain phase traces every line, which only makes shrinking slower.
    return find(strategy, condition, random=random.Random(0), settings=settings(phases=[Phase.generate, Phase.shrink]))


def op_names(program):
    return [node.op for node in program.nodes.values()]


def test_programs_for_the_built_in_back_end_are_long_and_pass():
    drawn = examples(programs(backend="numpy"))

    assert np.mean([program.op_count for program in drawn]) >= 3
    assert np.mean([verdict(program) == "pass" for program in drawn]) >= 0.9


@pytest.mark.parametrize("name", ["torch", "jax", "tinygrad", "megengine"])
def test_only_what_the_table_expresses_is_drawn(name):
    backend, drawn = find_backend(name), examples(programs(backend=name), 40)

    assert all(is_runnable(backend, program) for program in drawn)
    assert {program.dtype for program in drawn} == {backend.dtypes[0]}


def test_second_spellings_are_drawn():
    op, count = next(entry for entry in find_backend("torch").spellings.items() if entry[1] > 1)
    drawn = examples(programs(backend="torch", ops=[op], max_ops=2), 30)

    assert {node.spelling for p in drawn for node in p.nodes.values() if node.op == op} == set(range(count))


def test_awkward_values_and_shapes_are_common():
    calls = [found for program in examples(programs()) for found in program_traits(program, "float64").values()]
    counts = Counter(trait for found in calls for trait in found)

    for trait in ("exact zero", "large value", "equal values", "not contiguous", "0-d", "over 32 elements"):
        assert 0.04 < counts[trait] / len(calls) < 0.4, trait


def test_long_programs_fit_in_one_example():
    drawn = examples(programs(ops=["sin", "add"], min_ops=150, max_ops=160), 3)

    assert all(150 <= program.op_count <= 160 for program in drawn)


@pytest.mark.parametrize(("op", "elements"), [("cumsum", 1), ("matmul", 2), ("softmax", 2)])
def test_a_planted_bug_shrinks_to_one_call_on_the_fewest_elements(op, elements, monkeypatch):
    plant(monkeypatch, op, lambda g, x: -g)
    strategy = programs(backend="numpy", ops=["add", "reshape", "exp", op], max_ops=3)

    program = smallest(strategy, lambda program: verdict(program) == "wrong-gradient")

    assert op_names(program) == [op]
    assert sum(np.size(leaf.value) for leaf in program.leaves.values()) == elements


def test_shrinking_keeps_only_the_traits_that_a_failure_needs():
    def fails(program):
        return any({"exact zero", "keepdims"} <= found for found in program_traits(program, "float64").values())

    program = smallest(programs(ops=["sum"], max_ops=1), fails)

    assert [(node.op, node.attrs) for node in program.nodes.values()] == [("sum", {"keepdims": True})]
    assert [(leaf.value.size, leaf.layout) for leaf in program.leaves.values()] == [(1, "c")]


def test_a_failure_is_replayed_from_the_database_even_after_an_op_is_added():
    database = InMemoryExampleDatabase()

    def failures(ops, phases):
        failed = []

        @settings(database=database, derandomize=False, phases=phases, max_examples=1000)
        @given(programs(ops=ops, max_ops=2))
        def has_no_tanh(program):
            failed.extend([encode_program(program)] * ("tanh" in op_names(program)))
            assert "tanh" not in op_names(program)

        # `@seed` would turn the database off. Nearly every program fails here, so no seed is needed.
        with pytest.raises(AssertionError):
            has_no_tanh()
        return failed

    found = failures(["sin", "add", "tanh"], [Phase.generate, Phase.shrink])[-1]

    assert failures(["sin", "add", "tanh"], [Phase.reuse])[0] == found
    assert failures(["sin", "cos", "add", "tanh"], [Phase.reuse])[0] == found


def test_a_campaign_imports_no_hypothesis_and_the_strategy_no_framework():
    code = """
import sys, fuzzgrad.campaign.explore
assert "hypothesis" not in sys.modules
from hypothesis import find
from fuzzgrad.strategies import programs
find(programs(backend="torch"), bool)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ops": ["tahn"]}, "'tanh'"),
        ({"ops": "sin"}, "a list"),
        ({"dtype": "float"}, "dtype"),
        ({"ops": 3}, "a list"),
        ({"max_ops": 0}, "min_ops"),
        ({"max_ops": None}, "max_ops must be a number"),
        ({"max_size": "3"}, "max_size must be a number"),
        ({"backend": 3}, "must be a name"),
        ({"backend": "troch"}, "'torch'"),
        ({"backend": "numpy", "ops": ["sin", "ctc_loss"]}, "'numpy' does not support ctc_loss"),
        ({"backend": "megengine", "dtype": "float64"}, "has no float64; it has float32"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        programs(**options)


def test_an_integer_domain_must_fit_its_dtype():
    assert all(x.min() >= 0 for x in examples(tensors(tensor("5", dtype="int32", domain=(0, 2**31 - 1))), 10))
    with pytest.raises(UsageError, match="int32 holds only"):
        tensor("5", dtype="int32", domain=(0, 2**31))
