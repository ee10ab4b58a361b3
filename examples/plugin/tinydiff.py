"""A tiny reverse-mode autodiff library, which stands for your framework. The rule of `mean` is wrong on purpose."""

import numpy as np


class Tensor:
    def __init__(self, value, *rules):
        """Each rule is an operand, and a function from this tensor's gradient to that operand's share."""
        self.value, self.rules = np.asarray(value), rules
        self.shape, self.ndim = self.value.shape, self.value.ndim

    def __add__(self, other):
        return add(self, other)

    def __mul__(self, other):
        return multiply(self, other)


def grad(outputs, inputs, cotangents):
    """The gradient, for each input, of the sum of the outputs times their cotangents."""
    totals = {x: np.zeros_like(x.value) for x in inputs}
    pending = list(zip(outputs, cotangents, strict=True))
    while pending:
        tensor, g = pending.pop()
        if tensor in totals:
            totals[tensor] += g
        pending += [(operand, _unbroadcast(rule(g), operand.shape)) for operand, rule in tensor.rules]
    return [totals[x] for x in inputs]


def _unbroadcast(g, shape):
    g = np.sum(g, tuple(range(np.ndim(g) - len(shape))))
    return np.sum(g, tuple(k for k, n in enumerate(shape) if n == 1), keepdims=True)


def add(x, y):
    return Tensor(x.value + y.value, (x, lambda g: g), (y, lambda g: g))


def multiply(x, y):
    return Tensor(x.value * y.value, (x, lambda g: g * y.value), (y, lambda g: g * x.value))


def sin(x):
    return Tensor(np.sin(x.value), (x, lambda g: g * np.cos(x.value)))


def sigmoid(x):
    y = (1 + np.tanh(x.value / 2)) / 2
    return Tensor(y, (x, lambda g: g * y * (1 - y)))


def snake(x, frequency=1.0):
    y = x.value + np.sin(frequency * x.value) ** 2 / frequency
    return Tensor(y, (x, lambda g: g * (1 + np.sin(2 * frequency * x.value))))


def mean(x, dim=None):
    def rule(g):
        # The bug: right for the mean of everything, but along `dim` the count is that of the reduced elements.
        count = x.value.size
        return np.broadcast_to(g if dim is None else np.expand_dims(g, dim), x.shape) / count

    return Tensor(np.mean(x.value, dim), (x, rule))
