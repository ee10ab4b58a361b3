import mlx.core as mx
import mlx.nn as nn
from fault import wrong


def tensor(x):
    return mx.array(x, dtype=getattr(mx, x.dtype.name))


@mx.custom_function
def sine(x):
    return mx.sin(x)


@sine.vjp
def sine_vjp(x, g, y):
    return g * mx.cos(x) * (1 + wrong())


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(3, 3)
        self.angle = mx.array([0.3, -0.7, 1.1])

    def __call__(self, x):
        return self.inner(x) * sine(self.angle)


mx.random.seed(0)
gate = Gate()
