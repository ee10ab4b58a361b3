"""A custom torch op with a hand-written backward pass, and a Module around it.

Run it with `python examples/torch_op.py` or `pytest examples/torch_op.py`.
"""

import torch

import fuzzgrad


class ScaledSwish(torch.autograd.Function):
    """x * sigmoid(beta * x), with one beta for each column."""

    @staticmethod
    def forward(ctx, x, beta):
        gate = torch.sigmoid(beta * x)
        ctx.save_for_backward(x, beta, gate)
        return x * gate

    @staticmethod
    def backward(ctx, grad):
        x, beta, gate = ctx.saved_tensors
        bend = grad * x * gate * (1 - gate)
        return grad * gate + beta * bend, (x * bend).sum_to_size(beta.shape)


class Swish(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.beta = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        return ScaledSwish.apply(x, self.beta)


def test_from_one_example():
    print(fuzzgrad.fuzz(ScaledSwish.apply, torch.randn(4, 8), torch.randn(8), cases=30))


def test_the_module_and_its_parameters():
    print(fuzzgrad.fuzz(Swish(8), torch.randn(4, 8), cases=30))


def test_any_number_of_batch_dimensions():
    x, beta = fuzzgrad.tensor("*batch n"), fuzzgrad.tensor("n", domain="positive")
    print(fuzzgrad.fuzz(ScaledSwish.apply, x, beta, cases=30))


if __name__ == "__main__":
    test_from_one_example()
    test_the_module_and_its_parameters()
    test_any_number_of_batch_dimensions()
