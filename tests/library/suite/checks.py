"""The toy library's own tests, which know nothing of fuzzgrad."""

import pickle

import pytest
import torch
import toy
from torch.autograd import gradcheck as imported_early
from toy import swish


def example(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)


def test_swish():
    assert imported_early(swish, (example(2, 3),)) is True
    assert torch.autograd.gradgradcheck(swish, example(2, 3))


def test_row_norm():
    assert torch.autograd.gradcheck(toy.row_norm, (example(1, 3),))


def test_a_check_that_is_meant_to_fail():
    inputs = (example(3), example(3) + 1)
    assert not imported_early(toy.quantise, inputs, raise_exception=False)
    with pytest.raises(RuntimeError):
        imported_early(toy.quantise, inputs)


@pytest.mark.xfail(strict=False)
def test_a_known_bug():
    imported_early(lambda x: toy.row_norm(x) + 1, (example(1, 3),))


def test_the_random_state_goes_on():
    torch.manual_seed(0)
    expected = torch.rand(2)
    torch.manual_seed(0)
    imported_early(torch.sin, (example(2),))
    assert torch.equal(torch.rand(2), expected)


@pytest.mark.parametrize("function", [toy.swish])
def test_a_function_is_still_itself(function):
    assert function is toy.ops.swish and pickle.loads(pickle.dumps(function)) is function
    x = example(4).detach()
    assert torch.equal(torch.jit.script(function)(x), function(x, beta=1.0))
    assert torch.equal(torch.compile(function, backend="eager", fullgraph=True)(x), function(x))
    assert torch.equal(torch.vmap(function)(x), function(x))


def test_the_others():
    x = example(2, 3).detach()
    assert toy.count(x) == 6 and toy.apply(lambda y: y + 1, x).shape == (2, 3)
    assert len(toy.scaled([x, x[0]], {"factor": 1.5}, dtype=torch.float64)) == 2
    assert toy.double_(torch.tensor([0.5, 1.5])).tolist() == [1.0, 3.0]
    assert toy.Gate(3, style=toy.Style.HARD).double().eval()(x).shape == (2, 3)
