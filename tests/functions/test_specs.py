import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from fuzzgrad import tensor
from fuzzgrad.errors import UsageError
from fuzzgrad.strategies import tensors

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=40)
HOLDS = {
    "positive": lambda x: np.all(x > 0),
    "symmetric": lambda x: np.array_equal(x, x.swapaxes(-1, -2)),
    "positive_definite": lambda x: np.array_equal(x, x.swapaxes(-1, -2)) and np.linalg.eigvalsh(x).min() > 0,
    "simplex": lambda x: np.all(x >= 0) and np.allclose(x.sum(-1), 1, atol=0.01),
    (0.1, 0.3): lambda x: np.all((x >= 0.1) & (x <= 0.3)),
    (None, -2): lambda x: np.all(x <= -2),
}


@pytest.mark.parametrize("domain", HOLDS, ids=str)
@SEEDED
@given(data=st.data(), dtype=st.sampled_from(["float64", "float32", "bfloat16"]))
def test_values_lie_in_their_domain(domain, data, dtype):
    x = data.draw(tensors(tensor("*batch n n", dtype=dtype, domain=domain)))
    assert x.dtype.name == dtype and HOLDS[domain](x.astype(float))


@SEEDED
@given(tensors(tensor("*batch n 3"), tensor("n"), tensor("*batch", dtype="int64", below="n")))
def test_named_dimensions_agree_and_indices_fit(drawn):
    x, w, labels = drawn
    assert x.shape == (*labels.shape, len(w), 3) and np.all((labels >= 0) & (labels < len(w)))


@pytest.mark.parametrize(
    "wanted", [lambda x: len(x) > 128, lambda x: not x.flags.forc, lambda x: x.any() and not x.all()]
)
def test_the_awkward_cases_are_drawn(wanted):
    assert wanted(find(tensors("n m"), wanted, settings=settings(SEEDED, max_examples=500, phases=[Phase.generate])))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ("n, m", {}, "not a positive size"),
        (3, {}, "a shape is a string"),
        ("n", {"dtype": "float23"}, "did you mean"),
        ("n", {"domain": "positiv"}, "did you mean 'positive'"),
        ("n m", {"domain": "symmetric"}, "two equal dimensions"),
        ("*batch", {"domain": "simplex"}, "last dimension"),
        ("n", {"domain": "positive", "dtype": "complex64"}, "no order"),
        ("n", {"dtype": "int64"}, "an integer tensor needs"),
        ("n", {"dtype": "int64", "below": "m"}, "unknown dimension"),
        ("n n", {"dtype": "int64", "below": "n", "domain": "symmetric"}, "takes no domain"),
        ("n", {"dtype": "bool", "domain": "positive"}, "takes no domain"),
        ("2", {"dtype": "int64", "domain": ([0, 1], [2, 3])}, "an integer tensor needs"),
        ("n", {"domain": ([0, 1], [2, 3])}, "ends in their shape"),
    ],
)
def test_a_bad_spec_is_refused_by_name(shape, options, message):
    with pytest.raises(UsageError, match=message):
        tensors(tensor(shape, **options))
