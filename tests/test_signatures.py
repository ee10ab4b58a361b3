"""One cause gives one entry: what a signature covers, and what shrinking and blame leave in it."""

from dataclasses import replace

import numpy as np
import pytest
from cells import floats, one_call, program

from fuzzgrad.backends.registry import find_backend, load_backend
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import Signature, settled, signatures
from fuzzgrad.generated.blame import blame
from fuzzgrad.generated.conditions import needless
from fuzzgrad.generated.shrink import shrink, shrinker_for
from fuzzgrad.judge.outcome import Outcome
from fuzzgrad.oracle import Mismatch
from fuzzgrad.program.files import shipped
from fuzzgrad.program.graph import Node

NUMPY = load_backend("numpy")
WRONG = Outcome("fail", "", "wrong-gradient", "eager")


def signature(kind, *traits):
    return Signature("numpy", "sum", kind, "eager", frozenset(traits))


@pytest.mark.parametrize(
    ("known", "other", "covered"),
    [
        (signature("wrong-gradient", "axis"), signature("backward-error", "axis", "keepdims"), True),
        (signature("backward-error", "axis"), signature("wrong-gradient", "axis"), False),
        (signature("wrong-gradient", "axis"), signature("crash", "axis"), False),
        (signature("wrong-gradient", "axis"), signature("backward-error", "keepdims"), False),
        (signature("wrong-gradient"), signature("backward-error", "axis"), False),
        (signature("wrong-gradient"), signature("wrong-gradient", "axis"), True),
    ],
)
def test_a_bug_with_conditions_covers_less_severe_kinds_but_no_crash(known, other, covered):
    assert known.covers(other) is covered


def test_a_bug_of_float32_covers_float16_and_not_the_reverse():
    single, half = (
        signatures(one_call("sin", floats(2, dtype=dtype)), "numpy", "float64", WRONG)[0]
        for dtype in ("float32", "float16")
    )

    assert single.covers(half) and not half.covers(single)


@pytest.mark.parametrize(("failing", "spare"), [({"amax"}, set()), ({"amax", "amin"}, {"reduce=amax"})])
def test_a_word_is_no_condition_if_another_fails_too(failing, spare):
    case = one_call("scatter_reduce", floats(3), np.array([0, 2]), floats(2) + 2, axis=0, reduce="amax")

    assert needless(case, find_backend("torch"), lambda p: p.nodes[3].attrs["reduce"] in failing) == spare


def test_one_16_bit_float_is_no_condition_if_the_other_fails_too():
    case = one_call("sin", floats(2, dtype="float16"))

    assert needless(case, NUMPY, lambda p: True) == {"float16"}
    assert needless(case, NUMPY, lambda p: p.dtype == "float16") == set()


def test_axes_that_a_bug_does_not_need_go_although_attributes_name_them():
    def fails(p):
        axis = next(iter(p.nodes.values())).attrs.get("axis")
        return isinstance(axis, tuple) and min(axis, default=0) < 0 <= max(axis)

    case = one_call("sum", floats(2, 3, 2, 3, 2), axis=(4, -5, 2))

    assert shrink(shrinker_for(case, NUMPY, fails, 60), NUMPY).variables[0].value.ndim == 2


def test_an_op_that_only_hands_on_a_cotangent_is_not_kept():
    def fails(p):
        return p.steps[1].op == "tanh" and (len(p.nodes) > 1 or p.cotangents[0].layout == "fortran")

    case = program(floats(2, 2), Node("tanh", (0,)), Node("transpose", (1,)))

    assert [node.op for node in shrink(shrinker_for(case, NUMPY, fails, 60), NUMPY).nodes.values()] == ["tanh"]


def test_blame_stays_on_the_way_of_the_wrong_gradient():
    case = program(floats(2), -floats(2, 2, 2), Node("sin", (0,)), Node("cos", (1,)), outputs=(2, 3))
    outcome = replace(WRONG, mismatches=(Mismatch("x0", (0,), 1.0, 2.0, 0.0),))

    assert blame(case, outcome, signatures(case, "numpy", "float64", outcome), ()).op == "sin"


def test_compositions_that_raise_alike_are_one_bug_whatever_their_ops():
    def raising(message, *ops):
        case = program(-floats(2, 2, 2), *(Node(op, (k,)) for k, op in enumerate(ops)))
        return signatures(case, "numpy", "float64", Outcome("fail", message, "backward-error", "eager"))[-1]

    first = raising("TypeError: 2 dtypes", "sin", "cos")
    known = settled(first, first)

    assert known.covers(raising("TypeError: 3 dtypes", "exp", "log"))
    assert not known.covers(raising("ValueError: no axis", "sin", "cos"))
    assert not known.covers(raising("TypeError: 2 dtypes", "exp"))


def test_each_shipped_entry_is_triaged_and_none_repeats_another():
    entries = list(store.load(shipped("corpus")).entries.values())

    assert all(f.cause and f.confirmed for f in entries)
    assert not [
        f for f in entries for g in entries if f is not g and f.cause == g.cause and g.signature.covers(f.signature)
    ]
