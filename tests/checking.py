"""What the tests of `check` and `fuzz` share."""

import pytest

from fuzzgrad import GradientMismatch


def rejected(run, *args, **options):
    """The report of a call of `check` or `fuzz` that must fail."""
    with pytest.raises(GradientMismatch) as caught:
        run(*args, **options)
    return caught.value.report


def custom(forward, backward, jvp=None, only=None):
    """A torch op from `forward(*inputs)` and `backward(grad, *inputs)`, which may take `only` one dtype."""
    import torch

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            if only and inputs[0].dtype != only:
                raise TypeError(f"built for {only}")
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    if jvp:
        Op.jvp = staticmethod(lambda ctx, tangent: jvp(tangent, *ctx.saved_tensors))
    return Op.apply
