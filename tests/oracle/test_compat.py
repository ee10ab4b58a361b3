"""`check_numerical_grads` on its own, and beside TVM's."""

from collections import Counter

import numpy as np
import pytest

from fuzzgrad.compat import check_numerical_grads
from fuzzgrad.errors import UsageError
from fuzzgrad.noise import KINDS, corrupt
from fuzzgrad.selftest.classic import FUNCTIONS, classic_noise, raising

X = np.linspace(1, 2, 24).reshape(4, 6)


@pytest.mark.parametrize(("atol", "calls"), [(1e-1, 1), (1e-4, 2), (1e-7, 4)])
def test_an_element_is_refined_only_while_it_disagrees(atol, calls):
    seen = []

    check_numerical_grads(lambda x: seen.append(0) or np.sum(x**3), [X], [3 * X**2], np.sum(X**3), atol=atol, rtol=0)

    assert len(seen) == calls * X.size


def test_the_message_gives_the_share_and_the_first_ten_positions():
    with pytest.raises(AssertionError, match=r"50% of elements differ, first at \[\(2, 0\), .*\(3, 3\)\]"):
        check_numerical_grads(lambda x: np.sum(x), {"x": X}, {"x": np.where(X > 1.5, 5.0, 1.0)})


def test_a_wrong_shape_is_an_assertion_error_and_nan_a_value_error():
    with pytest.raises(AssertionError, match="shape"):
        check_numerical_grads(np.sum, [X], [X.T])
    with pytest.raises(ValueError, match="NaN or infinity"):
        check_numerical_grads(np.sum, [X], [X * np.nan])


def test_scalars_integers_and_views_are_stepped_too():
    for x in (np.array(2.0), np.arange(3), X.T):
        check_numerical_grads(lambda x: np.sum(x * x), [x], [2 * x])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((np.sum, [X], {"a": X}), "two lists or two dicts"),
        ((np.sum, [X], [X, X]), r"no input for inputs\[1\]"),
        ((np.sin, [X], [X]), "scalar"),
        ((np.sum, [X], [X], None, 0), "delta"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, words):
    with pytest.raises(UsageError, match=words):
        check_numerical_grads(*arguments)


@pytest.mark.framework
def test_it_decides_as_tvm_does():
    theirs = pytest.importorskip("tvm.testing").check_numerical_grads
    rng, verdicts = np.random.default_rng(0), Counter()
    for trial in range(450):
        f, slope = list(FUNCTIONS.values())[trial % 9]
        x = rng.uniform(-3, 3, (2, 3)).astype(rng.choice(["float64", "float32"]))
        # Half the classic noise is the threshold, so these fall on both sides of it.
        grad = corrupt(slope(x), classic_noise(slope(x)) * rng.uniform(0.3, 0.7), KINDS[trial % 2], rng).astype(x.dtype)
        grad[0, 0] *= np.nan if trial % 25 == 0 else 1
        arguments = (lambda x, f=f: np.sum(f(x)), *(([x], [grad]) if trial % 4 < 2 else ({"x": x}, {"x": grad})))

        verdict = raising(check_numerical_grads)(*arguments)

        assert verdict == raising(theirs)(*arguments)
        verdicts[verdict] += 1
    assert min(verdicts[verdict] for verdict in ("pass", "fail", "inconclusive")) > 10
