"""The wrong functions whose failing cases the first release saved in `corpus/functions/`."""

import numpy as np

import fuzzgrad


def squares(x):
    return x @ x


def fuzz_numpy(**options):
    return fuzzgrad.fuzz(squares, np.ones(3), jac=lambda x: 2 * np.abs(x), **options)


def fuzz_torch(**options):
    import torch

    class Strided(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, index):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return grad * x.as_strided(x.shape, (x.shape[1], 1), 0).cos(), None

    return fuzzgrad.fuzz(Strided.apply, torch.ones(4, 8), torch.arange(4), **options)
