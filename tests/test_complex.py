"""Programs with complex values."""

import numpy as np
import pytest
from cells import one_call, single_op_programs, verdict
from planting import hunt, with_rule

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.corpus.finding import program_traits
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.ops.reference import is_regular
from fuzzgrad.ops.registry import catalogue, default_ops
from fuzzgrad.program.dtypes import is_complex
from fuzzgrad.strategies.builder import Space, build

NUMPY = load_backend("numpy")
Z = np.array([[-1.5 + 0.5j, 0.25 - 1.0j], [0.75 + 2.0j, -0.5 - 0.25j]])


@pytest.mark.parametrize("op", default_ops(catalogue(), "complex128"))
def test_each_op_is_drawn_regular_with_complex_values(op):
    drawn = list(filter(None, (build([(op, seed)], Space("complex128")) for seed in range(12))))

    assert len(drawn) > 9 and all(map(is_regular, drawn))
    assert any(program.dtype == "complex128" for program in drawn)


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
@pytest.mark.parametrize("op", default_ops(NUMPY.spellings, "complex128"))
def test_each_built_in_rule_passes(op, dtype):
    outcomes = [ProgramChecker(Target("numpy"))(program) for program in single_op_programs(NUMPY, op, dtype, 5)]

    assert not any(outcome.failed for outcome in outcomes) and any(outcome.passed for outcome in outcomes)


def test_real_and_complex_values_mix_and_reach_the_left_half_plane():
    drawn = [build([("multiply", seed), ("log", seed)], Space("complex128")) for seed in range(100)]
    traits = [found for program in drawn for found in program_traits(program, "float64").values()]
    logs = [p.evaluated[0][n.args[0]] for p in drawn for n in p.nodes.values() if n.op == "log"]

    assert sum("real and complex" in found for found in traits) > 10
    assert np.mean([(z.real < 0).any() for z in logs if is_complex(z)]) > 0.5


@pytest.mark.parametrize(
    ("op", "on_the_cut", "beside"),
    [("log", -2, -2 + 0.1j), ("sqrt", -2 + 0.01j, 2), ("arccosh", 0.5, -2 + 1j), ("arcsin", 2, 0.5), ("arctan", 2j, 2)],
)
def test_a_branch_cut_is_singular(op, on_the_cut, beside):
    assert not is_regular(one_call(op, np.array(on_the_cut + 0j)))
    assert is_regular(one_call(op, np.array(beside + 0j)))


def test_an_op_for_reals_gets_the_real_part_of_an_earlier_result():
    drawn = [build([("exp", seed), ("relu", seed)], Space("complex128")) for seed in range(20)]

    assert all(map(is_regular, drawn)) and not is_regular(one_call("maximum", Z, Z + 1))
    assert any([node.op for node in program.nodes.values()] == ["exp", "real", "relu"] for program in drawn)


@pytest.mark.parametrize("op", ["exp", "abs", "matmul", "fft"])
def test_a_missing_conjugate_fails(op):
    backend = with_rule(op, lambda shares, _: [np.conj(g) for g in shares])
    program = one_call(op, *[Z] * (1 + (op == "matmul")), **{"part": "whole"} if op == "fft" else {})

    assert verdict(program) == "pass"
    assert ProgramChecker(Target("numpy"), backend)(program).kind == "wrong-gradient"


def test_a_rule_that_is_wrong_only_in_the_left_half_plane_is_found_with_no_hints():
    def fault(shares, operands):
        z = getattr(operands[0], "value", operands[0])
        return [np.where(z.real < 0, -g, g) for g in shares]

    signature, program = hunt(with_rule("sqrt", fault), dtype="complex128")

    assert (signature.op, program.op_count) == ("sqrt", 1)
    assert {"complex", "negative value"} <= signature.traits


@pytest.mark.framework
@pytest.mark.parametrize("name", ["torch", "jax", "autograd"])
@pytest.mark.parametrize(
    ("op", "attrs"), [("eigh", {"part": "vectors"}), ("svd", {"part": "u", "full_matrices": False})]
)
def test_a_vector_with_a_free_phase_is_judged_by_what_has_none(name, op, attrs):
    pytest.importorskip(name)

    assert verdict(one_call(op, Z, **attrs), backend=name) == "pass"
