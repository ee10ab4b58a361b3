"""A run learns which calls a back end refuses, and goes on searching the others."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.campaign.explore import explore
from fuzzgrad.campaign.job import Job
from fuzzgrad.campaign.refusals import Refusals
from fuzzgrad.strategies.profiles import Profile

OPS = ("sum", "cumsum", "tanh", "add", "sin", "transpose")


def refusing(op, refuses, factor=1):
    """The built-in back end, whose rule of `op` refuses some attributes and is otherwise off by `factor`."""
    honest = load_backend("numpy")

    def table(apply):
        def entry(*operands, **attrs):
            result = apply(op, *operands, **attrs)
            right = result.pullback

            def pullback(g):
                if refuses(attrs):
                    raise NotImplementedError("no rule")
                return [factor * share for share in right(g)]

            result.pullback = pullback
            return result

        return {**honest.table(apply), op: entry}

    return replace(honest, table=table)


def search(backend, count, **known):
    return explore(Job(Target("numpy"), "float64", OPS, Profile(), 0, count, 600, **known), backend)


def test_a_refused_op_is_seldom_drawn_again_and_programs_keep_their_length():
    backend = refusing("tanh", lambda attrs: True)

    later = search(backend, 200, refusals=search(backend, 300).refusals).tally

    assert 0 < later.verdicts["unsupported"] < 25 and later.ops > 4.4 * later.programs


def test_only_the_refused_attribute_is_avoided():
    backend = refusing("sum", lambda attrs: attrs.get("keepdims"))

    first = search(backend, 200)
    later = search(backend, 200, refusals=first.refusals).tally

    assert set(first.refusals) == {"sum"}
    assert later.verdicts["unsupported"] < 8 and later.covered["sum"] > 0.8 * later.covered["cumsum"]


def test_a_bug_in_the_few_calls_that_are_not_refused_is_still_found():
    backend = refusing("sum", lambda attrs: not (attrs.get("keepdims") and attrs.get("axis") == 0), factor=2)

    assert [finding.signature.op for finding in search(backend, 5000).findings] == ["sum"]


@given(st.lists(st.tuples(st.booleans(), st.frozensets(st.sampled_from("abcde"))), max_size=20))
def test_a_call_that_was_taken_is_never_avoided(history):
    known = Refusals()
    for refused, call in history:
        known = known.refused(call) if refused else known.took(call)

    assert all(known.chance(call) == 1 for refused, call in history if not refused)
