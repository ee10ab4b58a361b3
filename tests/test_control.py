"""Loops and branches: their meaning, their files, and who is blamed."""

import json

import numpy as np
import pytest
from cells import plant, program, verdict
from planting import hunt, with_entries, with_rule

from fuzzgrad.autodiff.tape import Tensor
from fuzzgrad.corpus.calls import check_calls
from fuzzgrad.errors import UsageError
from fuzzgrad.generated.blame import isolated
from fuzzgrad.ops.reference import evaluate, is_regular, unrolled
from fuzzgrad.program import codec
from fuzzgrad.program.graph import Body, Node
from fuzzgrad.strategies.builder import Space, build

CONSTRUCTS = ("scan", "while_loop", "if_else")
ONE, W, ROWS = np.array([1.0]), np.array([2.0]), np.array([[1.0], [10.0], [100.0]])
# state * w, and state * w + row with the old state as its result.
DOUBLE = Body(2, (Node("multiply", (0, 1)),), (2,))
HORNER = Body(3, (Node("multiply", (0, 2)), Node("add", (3, 1))), (4, 0))


def scan(**attrs):
    return program(ONE, ROWS, W, Node("scan", (0, 1, 2), {"body": HORNER, **attrs}))


def loop(limit, body=DOUBLE, trips=4):
    return program(ONE, W, Node("while_loop", (0, 1), {"body": body, "trips": trips, "limit": limit}))


def branch(limit, otherwise=None):
    otherwise = otherwise or Body(2, (Node("subtract", (0, 1)),), (2,))
    return program(ONE, W, Node("if_else", (0, 1), {"then": DOUBLE, "otherwise": otherwise, "limit": limit}))


@pytest.mark.parametrize(
    ("case", "right"),
    [
        (scan(), [132]),
        (scan(reverse=True), [429]),
        (scan(reverse=True, part="stack"), [[214], [102], [1]]),
        (scan(part="both"), [[133], [135], [148]]),
        (loop(0.5), [1]),
        (loop(5.0), [8]),
        (loop(99.0), [16]),
        (branch(1.5), [2]),
        (branch(0.5), [-1]),
    ],
)
def test_a_construct_has_its_value_and_its_gradient(case, right):
    assert evaluate(case.steps)[-1].tolist() == evaluate(unrolled(case).steps)[-1].tolist() == right
    assert is_regular(case) and verdict(case) == "pass"


def test_a_predicate_keeps_clear_of_its_threshold_on_every_trip():
    assert not is_regular(loop(4.001)) and not is_regular(branch(1.001))


def test_a_body_keeps_clear_of_singularities_on_a_later_trip_and_in_the_other_branch():
    log = Body(2, (Node("multiply", (0, 1)), Node("log", (2,))), (3,))

    assert is_regular(loop(9.0, log, trips=2)) and not is_regular(loop(9.0, log, trips=4))
    assert not is_regular(branch(1.5, Body(2, (Node("subtract", (0, 1)), Node("sqrt", (2,))), (3,))))


def test_a_body_must_keep_the_shape_of_its_state():
    assert not is_regular(loop(9.0, Body(2, (Node("stack", (0, 1)),), (2,)), trips=1))


def test_drawn_loops_close_over_earlier_results_and_stop_after_any_trip():
    drawn = [build([("sin", seed), ("while_loop", seed)], Space()) for seed in range(150)]
    loops = [(p, i, node) for p in drawn for i, node in p.nodes.items() if node.bodies]
    ends = [(p.evaluated[0][node.args[0]].sum(), p.evaluated[0][i].sum(), node.attrs["limit"]) for p, i, node in loops]

    assert any(a in p.nodes for p, _, node in loops for a in node.args[1:])
    assert {(first < limit, last < limit) for first, last, limit in ends} == {
        (False, False),
        (True, False),
        (True, True),
    }


def test_each_trip_of_each_op_is_tried_alone_before_the_construct():
    assert [part.calls[0].op for part in isolated(scan())] == ["multiply", "add"] * 3 + ["scan"]


@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_an_op_that_is_wrong_inside_a_body_is_blamed(construct):
    # With only the construct to draw, the op occurs nowhere else.
    signature, small = hunt(with_rule("sin", lambda shares, _: [-g for g in shares]), ops=[construct])

    assert (signature.op, small.op_count) == ("sin", 1)


def test_a_reversed_scan_that_drops_the_gradient_of_its_state_is_found_with_no_hints():
    def make(apply, table):
        def entry(state, rows, body, **attrs):
            def detached(state, row):
                return body(getattr(state, "value", state), row)

            return table["scan"](state, rows, detached if attrs.get("reverse") else body, **attrs)

        return {"scan": entry}

    signature, small = hunt(with_entries(make))

    assert signature.op == "scan" and "reverse" in signature.traits and small.op_count <= 3


def test_a_branch_that_drops_the_gradient_of_what_it_closes_over_is_found_with_no_hints():
    def make(apply, table):
        def entry(x, **attrs):
            y = table["if_else"](x, **attrs)
            if isinstance(y, Tensor):
                y.parents = [p if p is x or getattr(p, "parents", ()) else None for p in y.parents]
            return y

        return {"if_else": entry}

    signature, small = hunt(with_entries(make))

    assert signature.op == "if_else" and small.op_count <= 3


def edited(change):
    data = json.loads(json.dumps(codec.encode_program(loop(5.0))))
    change(data["steps"][2]["attrs"])
    return data


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda attrs: attrs.update(trips=100_000), "more than 2,000 steps"),
        (lambda attrs: attrs.update(body=3), "must be a body"),
        (lambda attrs: attrs.update(limit=attrs["body"]), "must not be a body"),
        (lambda attrs: attrs["body"].update(results=[9]), "'results' must list"),
        (lambda attrs: attrs["body"].update(arity=1), "'arity' must be"),
        (lambda attrs: attrs["body"]["steps"][0].update(op="multiplie"), "multiply"),
        (lambda attrs: attrs["body"]["steps"][0].update(args=[0, 2]), "earlier steps"),
        (lambda attrs: attrs["body"]["steps"][0].update(attrs={"body": {"steps": []}}), "cannot hold another"),
        (lambda attrs: attrs["body"]["steps"][0].update(op="tile", args=[0], attrs={"reps": [8000] * 2}), "works on"),
    ],
)
def test_a_bad_body_in_a_file_is_refused_with_its_cause(change, words):
    with pytest.raises(UsageError, match=words):
        check_calls(codec.decode_program(edited(change)))


@pytest.mark.parametrize(("wrong", "right"), [(False, "inconclusive"), (True, "wrong-gradient")])
def test_a_loop_that_rounding_puts_on_a_steep_point_is_no_failure_and_a_wrong_rule_in_it_is(wrong, right, monkeypatch):
    """In bfloat16 the product is whole, so the state is 0, and each trip multiplies its slope by 331."""
    factors = np.array([1.25, 1.125, 1.0] if wrong else [18.0, 8.0625, 2.28125]).astype("bfloat16")
    body = Body(2, (Node("multiply", (1, 0)), Node("tanh", (2,))), (3,))
    attrs = {"body": body, "trips": 2, "limit": 2.0 if wrong else 0.125}
    if wrong:
        plant(monkeypatch, "tanh", lambda g, x: 3 * g)

    assert verdict(program(factors, Node("prod", (0,)), Node("frac", (1,)), Node("while_loop", (2, 1), attrs))) == right
