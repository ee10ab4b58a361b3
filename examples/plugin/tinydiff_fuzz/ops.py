"""An op that fuzzgrad's catalogue lacks."""

import numpy as np

from fuzzgrad.ops import call, op


@op(lambda d: call(d.array(), frequency=d.choice(1.0, 0.5, -2.0)))
def snake(x, *, frequency=1.0):
    return x + np.sin(frequency * x) ** 2 / frequency
