"""Views, an array that is returned twice, empty operands, and operands that need no gradient."""

from dataclasses import replace

import numpy as np
import pytest
from cells import X, one_call, program, verdict
from planting import hunt, with_rule

from fuzzgrad.autodiff import tape
from fuzzgrad.backends.base import Target
from fuzzgrad.backends.numpy import driver
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.shrink import shrink, shrinker_for
from fuzzgrad.ops.domains import REAL
from fuzzgrad.ops.reference import evaluate, is_regular
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.graph import Node
from fuzzgrad.strategies import builder
from fuzzgrad.strategies.builder import Space, build


def test_a_write_through_a_chain_of_views_is_that_of_numpy():
    base = X.copy()
    other, view = base[:, 1:], base.reshape(3, 2).swapaxes(0, 1)[1, 1:]
    view *= [2, 3]
    attrs = {"shape": (3, 2), "swap": (0, 1), "key": (1, slice(1, None), ...), "update": "multiply"}

    for read, right in {"base": base, "view": view, "other": other}.items():
        case = one_call("write_view", X, np.array([2.0, 3.0]), **attrs, read=read)
        np.testing.assert_array_equal(evaluate(case.steps)[-1], right)
        assert verdict(case) == "pass"


def test_a_write_reads_an_overlapping_view_as_it_was_before():
    case = one_call(
        "write_overlap", np.array([2.0, 4.0, 8.0]), key=(slice(1, None),), source=(slice(-1),), update="add"
    )

    assert evaluate(case.steps)[-1].tolist() == [2, 5, 10]


def test_a_write_that_lets_the_gradient_through_to_the_old_values_is_found_with_no_hints():
    def fault(shares, operands):
        return [np.where(shares[0] == 0, 1.0, shares[0]), *shares[1:]]

    signature, small = hunt(with_rule("write_view", fault))

    assert (signature.op, small.op_count) == ("write_view", 1)


def test_a_pass_that_keeps_one_cotangent_of_an_array_returned_twice_is_found_with_no_hints(monkeypatch):
    def backward(ys, ws, xs):
        last = dict(zip(ys, ws, strict=True))
        return tape.backward(list(last), list(last.values()), xs)

    monkeypatch.setattr(driver, "backward", backward)
    signature, small = hunt(load_backend("numpy"))

    assert signature.op == "alias" and small.op_count <= 3


@pytest.mark.parametrize("op", [name for name, op in catalogue().items() if op.takes_empty])
def test_an_op_is_drawn_with_an_empty_operand(op, monkeypatch):
    monkeypatch.setattr(builder, "_EMPTY", 1)
    drawn = [p for seed in range(25) if (p := build([(op, seed)], Space(max_size=24)))]
    empty = [p for p in drawn if not all(np.size(leaf.value) for leaf in p.leaves.values())]

    assert empty and all(map(is_regular, empty))
    assert {verdict(p) for p in empty[:4]} == {"pass" if op in load_backend("numpy").spellings else "unsupported"}


def test_the_gradient_through_an_empty_result_must_be_zero():
    case = one_call("add", np.ones((0, 2)), np.ones(2))
    wrong = with_rule("add", lambda shares, _: [shares[0], np.ones(2)])

    assert verdict(case) == "pass"
    assert ProgramChecker(Target("numpy"), wrong)(case).kind == "wrong-gradient"


def test_a_rule_that_raises_on_an_empty_operand_is_found_with_no_hints():
    signature, small = hunt(with_rule("concatenate", lambda shares, _: [g + 0 * g.max() for g in shares]))

    assert (signature.op, signature.kind, small.op_count) == ("concatenate", "backward-error", 1)
    assert "empty" in signature.traits


def test_each_subset_of_the_operands_is_differentiated():
    drawn = [build([("lerp", seed)], Space()) for seed in range(1500)]
    subsets = {tuple(p.steps[a].variable for a in p.calls[0].args) for p in drawn}

    assert len(subsets) == 2**3 - 1


def test_a_rule_that_is_wrong_when_its_first_operand_is_constant_is_found_with_no_hints():
    def fault(shares, operands):
        return shares if isinstance(operands[0], tape.Tensor) else [None, 2 * shares[1]]

    signature, small = hunt(with_rule("matmul", fault))

    assert (signature.op, small.op_count) == ("matmul", 1)
    assert "constant operand" in signature.traits


def test_a_constant_operand_is_no_condition_of_a_bug_that_does_not_need_it():
    backend = with_rule("matmul", lambda shares, _: [2 * g for g in shares])
    case = program(X, X.T.copy(), Node("matmul", (0, 1)))
    case = case.with_steps({0: replace(case.steps[0], variable=False)})

    small = shrink(
        shrinker_for(case, backend, lambda p: ProgramChecker(Target("numpy"), backend)(p).failed, 30), backend
    )

    assert not small.constants


def test_any_matrix_operand_is_at_times_an_identity_a_diagonal_or_a_permutation():
    rng = np.random.default_rng(0)
    square = [x for _ in range(600) if np.count_nonzero(x := REAL.special((3, 3), rng)) == 3]

    kinds = {(np.count_nonzero(np.diag(x)) == len(x), set(x.flat) == {0, 1}) for x in square}
    assert kinds >= {(True, True), (True, False), (False, True)}


def test_an_empty_bias_is_not_broadcast_against_a_single_unit(monkeypatch):
    monkeypatch.setattr(builder, "_EMPTY", 1)
    calls = [[x.value.shape for x in build([("dense", seed)], Space()).leaves.values()] for seed in range(600)]

    assert (0,) in [shapes[-1] for shapes in calls]
    assert all(shapes[2] == shapes[1][:1] for shapes in calls if len(shapes) == 3)
