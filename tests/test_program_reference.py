"""The reference's shortcuts give what the plain interpreter gives."""

from dataclasses import replace

import numpy as np
import pytest

from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.ops.reference import evaluate, step_dtypes
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.strategies.builder import Space, build


@pytest.mark.parametrize("op", [name for name, op in catalogue().items() if op.elementwise])
def test_an_elementwise_op_takes_many_points_in_one_call(op):
    rng = np.random.default_rng(0)
    programs = [program for seed in range(12) if (program := build([(op, seed)], Space()))]

    assert programs
    for program in programs:
        point = ProgramReference(program, rng)
        for k, x in enumerate(point.inputs):
            stack = x + 1e-5 * rng.random((3, *x.shape))
            alone = [point.with_input(k, stack[n, ...]) for n in range(3)]
            np.testing.assert_allclose(point.at_each({k: stack}), alone, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_builders_values_are_those_of_its_program(dtype):
    rng = np.random.default_rng(0)
    for _ in range(150):
        program = build([(op, int(rng.integers(2**32))) for op in rng.choice(list(catalogue()), 5)], Space(dtype))

        point, values = ProgramReference(program, rng), evaluate(program.steps)

        assert point.values is program.evaluated[0] or program.has_bodies
        assert program.evaluated[1] == step_dtypes(program.steps, values)
        for kept, fresh in zip(program.evaluated[0], values, strict=True):
            np.testing.assert_array_equal(kept, fresh, strict=True)


def test_an_edited_program_is_evaluated_again():
    program = build([("negative", 0)], Space())
    ((i, leaf),) = program.variables.items()

    point = ProgramReference(program.with_steps({i: replace(leaf, value=leaf.value + 1)}), np.random.default_rng(0))

    np.testing.assert_array_equal(point.value, -(leaf.value + 1).ravel())
