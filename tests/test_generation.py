"""Programs stay clear of singularities, and still reach what hides bugs."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings

from fuzzgrad.corpus.finding import program_traits
from fuzzgrad.ops.draw import Draw, RandomChoices
from fuzzgrad.ops.reference import evaluate, is_regular
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program import codec
from fuzzgrad.program.dtypes import INEXACT, precision_of
from fuzzgrad.program.graph import Leaf, Node, Program
from fuzzgrad.program.source import literal
from fuzzgrad.strategies import programs
from fuzzgrad.strategies.builder import Space, build
from fuzzgrad.strategies.revalue import revalue


def calls(op, count=300):
    return [program for seed in range(count) if (program := build([(op, seed)], Space()))]


def seen(op, count=300):
    return {
        trait
        for program in calls(op, count)
        for found in program_traits(program, "float64").values()
        for trait in found
    }


@pytest.mark.parametrize("op", catalogue())
def test_every_op_can_be_drawn_with_every_attribute(op):
    drawn = calls(op, 60)
    attributes = {key for program in drawn for node in program.nodes.values() for key in node.attrs}

    assert len(drawn) >= 54
    assert all(map(is_regular, drawn[:15]))
    # The three average pools share one forward, and torch's 1-d pool takes no divisor.
    assert attributes == set(catalogue()[op].parameters) - ({"divisor_override"} if op == "avg_pool1d" else set())


@pytest.mark.parametrize("dtype", INEXACT)
def test_fuzz_compositions_are_regular_at_every_point(dtype):
    @settings(max_examples=60)
    @given(programs(dtype=dtype))
    def check(program):
        assert precision_of(program.dtype) == precision_of(dtype)
        assert is_regular(program)
        assert is_regular(revalue(program, np.random.default_rng(0), Space(dtype)))

    check()


@settings(max_examples=150)
@given(programs() | programs(dtype="complex64"))
def test_fuzz_json_keeps_a_program_exactly(program):
    back = codec.decode_program(json.loads(json.dumps(codec.encode_program(program), allow_nan=False)))

    assert codec.encode_program(back) == codec.encode_program(program)
    for old, new in zip(program.nodes.values(), back.nodes.values(), strict=True):
        plain = [{key: v for key, v in sorted(node.attrs.items()) if key not in node.bodies} for node in (old, new)]
        assert literal(plain[0]) == literal(plain[1])
    for old, new in zip(evaluate(program.steps), evaluate(back.steps), strict=True):
        assert type(old) is type(new)
        np.testing.assert_allclose(old, new, rtol=1e-9, atol=1e-9)


def test_awkward_values_shapes_and_attributes_are_reached():
    assert seen("sin") >= {"exact zero", "large value", "not contiguous", "0-d", "rank 5+", "axis of length 1"}
    assert seen("maximum") >= {"same tensor twice", "shapes differ", "Python scalar"}
    assert seen("squeeze") >= {"axis list", "negative axis"}
    assert any(max(p.variables[0].value.shape, default=0) > 64 for p in calls("sin"))


def test_relu_sees_both_sides_of_its_kink():
    operands = [x for p in calls("relu") if (x := p.variables[0].value).size > 3]

    assert np.mean([(x > 0).any() and (x < 0).any() for x in operands]) > 0.75


def test_values_fan_out_and_strays_are_repaired():
    built = [build([("negative", s), ("log", s + 1), ("multiply", s + 2), ("add", s + 3)], Space()) for s in range(100)]
    uses = [Counter(a for node in p.nodes.values() for a in set(node.args)) for p in built]

    assert sum(max(count.values()) > 1 for count in uses) > 20
    assert sum(any(node.repair for node in p.nodes.values()) for p in built) > 20


def one_output(*steps):
    shape = evaluate(steps)[-1].shape
    return Program(steps, (len(steps) - 1,), (Leaf(np.ones(shape)),))


def test_a_tie_is_singular_unless_no_change_of_the_inputs_breaks_it():
    x = Leaf(np.array([1.0, 2.0]), variable=True)

    assert is_regular(one_output(x, Node("maximum", (0, 0))))
    assert not is_regular(one_output(x, x, Node("maximum", (0, 1))))
    assert not is_regular(one_output(x, Node("negative", (0,)), Node("sqrt", (1,))))


def test_logsumexp_draws_distinct_axes_where_its_weights_add_some():
    choices = RandomChoices()
    drawn = (catalogue()["logsumexp"].draw(Draw(choices, (), 64, ())) for _ in range(20_000))
    wider = [(slots[-1].ndim, attrs["axis"]) for slots, attrs in drawn if slots[-1].ndim > slots[0].ndim]
    lists = [(rank, axis) for rank, axis in wider if isinstance(axis, tuple)]

    assert lists and all(len({k % rank for k in axis}) == len(axis) for rank, axis in lists)
