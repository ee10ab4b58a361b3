"""The classic self-test, for both checkers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fuzzgrad.compat import check_numerical_grads
from fuzzgrad.errors import UsageError
from fuzzgrad.noise import KINDS, corrupt
from fuzzgrad.selftest.classic import FUNCTIONS, HIGH, LOW, SHAPE, checkers, classic, noise_curve, trial

OTHERS = {"check_numerical_grads": check_numerical_grads}
CHECKERS = checkers(OTHERS)
TERMS = st.tuples(st.sampled_from(list(FUNCTIONS)), arrays(float, SHAPE, elements=st.floats(LOW, HIGH)))


@pytest.mark.parametrize("checker", CHECKERS)
@settings(max_examples=20, deadline=None, derandomize=True)
@given(terms=st.lists(TERMS, min_size=1, max_size=2), keywords=st.booleans(), seed=st.integers(0, 2**32))
def test_fuzz_true_gradients_pass_and_noisy_ones_fail(checker, terms, keywords, seed):
    functions, points = zip(*terms, strict=True)

    result = trial(checker, CHECKERS[checker], functions, points, keywords, seed)

    assert (result.verdict, result.rejected) == ("pass", KINDS)


def test_every_function_and_pair_holds_for_both_checkers():
    results = classic(0, OTHERS)

    assert len({(r.checker, r.functions, r.keywords) for r in results}) == 2 * (9 + 81) * 2
    assert [r for r in results if not r.ok] == []


def test_a_checker_that_passes_everything_is_found_out():
    assert not trial("blind", lambda *_: "pass", ["x^2"], [np.ones(SHAPE)], False, 0).ok


def test_the_curve_falls_far_later_for_compare_gradients():
    shares = {(p.checker, p.dtype, p.kind, p.size): p.share for p in noise_curve(0, 2, OTHERS)}

    for kind in KINDS:
        assert shares["compare_gradients", "float64", kind, 1e-7] == 1
        assert shares["compare_gradients", "float32", kind, 1e-3] == 1
        assert shares["compare_gradients", "float64", kind, 1e-10] == 0
        assert shares["check_numerical_grads", "float64", kind, 1.0] == 1
        assert shares["check_numerical_grads", "float64", kind, 1e-2] == 0


@pytest.mark.parametrize(("kind", "moved"), [("element", 1), ("direction", 6)])
def test_noise_has_the_size_that_was_asked_for(kind, moved):
    grad = np.ones((3, 2)).T

    noise = corrupt(grad, 0.25, kind, np.random.default_rng(0)) - grad

    assert np.linalg.norm(noise) == pytest.approx(0.25)
    assert np.count_nonzero(noise) == moved


def test_a_curve_needs_a_trial():
    with pytest.raises(UsageError, match="at least 1"):
        noise_curve(trials=0)
