"""A user's torch code, each function with one fault."""

import torch
from fault import wrong
from torch import nn
from torch.utils.checkpoint import checkpoint


def custom(function, right, mistake, tangent=None):
    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)
            return function(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return (mistake if wrong() else right)(grad, *ctx.saved_tensors)

        @staticmethod
        def jvp(ctx, t):
            return tangent(t, *ctx.saved_tensors)

    return lambda *inputs: Op.apply(*inputs)


def sine(mistake, tangent=None):
    return custom(torch.sin, lambda g, x: g * x.cos().conj(), mistake, tangent)


doubled = sine(lambda g, x: 2 * g * x.cos())
unconjugated = sine(lambda g, x: g * x.cos())
not_finite = sine(lambda g, x: g * x.cos() / (x > 0))
raising = sine(lambda g, x: g @ torch.ones(99))
overwriting = sine(lambda g, x: g.mul_(x.cos()))
ignoring_strides = sine(lambda g, x: g.as_strided(g.shape, torch.empty(g.shape).stride()) * x.cos())
flat = sine(lambda g, x: g * x.detach().cos())
bad_tangent = sine(lambda g, x: g * x.cos(), lambda t, x: t * x.cos() * (2 if wrong() else 1))
# On a simplex only the slope to the right of zero counts, which central differences would halve.
tripled_at_zero = custom(torch.relu, lambda g, x: g, lambda g, x: g * torch.where(x == 0, 3, 1))
product = custom(
    torch.mul, lambda g, a, b: (g * b, g * a), lambda g, a, b: (g * b * (a.data_ptr() != b.data_ptr()), g * a)
)


class Stateful(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        Stateful.last = ctx.own = x.cos()
        return x.sin()

    @staticmethod
    def backward(ctx, grad):
        return grad * (Stateful.last if wrong() else ctx.own)


def nested(batch, scale, *, shift):
    return {"plain": batch["a"] * 2, "parts": (batch["a"].sum(), scale * doubled(batch["b'"][0] + shift))}


def sparse(a, x):
    return doubled(a.to_dense()) @ x


def approximate(x):
    return x.sin() * (1.2 if wrong() else 1)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor([0.3, 0.7, -0.4]))

    def forward(self, x):
        return x * doubled(self.gain)


model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.1), Gate())


def checkpointed(x):
    return checkpoint(model, x, use_reentrant=True)


def given(module, x):
    return module(x)
