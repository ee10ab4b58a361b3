"""Recurrent layers, with torch's order of operands and of gates.

The input is (time, batch, features), and a first state is (layers * directions, batch, units). The weights follow for
each layer and direction: that of the input, that of the state, and then both their biases or neither.
`part` is the last layer's "output" at each time, or the last "hidden" or "cell" states.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from fuzzgrad.ops.arrays import CLEAR, Array, joined, same_shape
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.registry import op

# From the input's share of the gates, the state's share, and the states, to the next states.
Cell = Callable[[Array, Array, Sequence[Array]], Sequence[Array]]
# Kernels unroll short sequences, so one in a while is long.
_LONG_SEQUENCE = 0.03


def _draw(d: Draw, gates: int, states: int = 1) -> Call:
    length = d.choice(17, 33) if d.chance(_LONG_SEQUENCE) and d.max_size > 150 else d.integer(1, 3)
    batch_first, bidirectional, layers = d.chance(0.3), d.chance(0.25), 1 + d.chance(0.2)
    sides = (d.integer(1, 2), length) if batch_first else (length, d.integer(1, 2))
    x = d.reuse(lambda shape: len(shape) == 3 and max(shape) <= 4) or Slot((*sides, d.integer(1, 2)))
    units, directions, biases = d.integer(1, 2), 1 + bidirectional, 2 * d.chance()
    operands = [x, *(d.shaped(layers * directions, x.shape[not batch_first], units) for _ in range(states))]
    for k in range(layers * directions):
        width = x.shape[2] if k < directions else units * directions
        operands += [d.shaped(gates * units, n) for n in (width, units)] + [
            d.shaped(gates * units) for _ in range(biases)
        ]
    part = d.choice(*("output", "output", "hidden", "cell")[: 2 + states])
    return call(*operands, bidirectional=bidirectional, batch_first=batch_first, part=part)


def _layers(
    cell: Cell,
    gates: int,
    x: Array,
    firsts: Sequence[Array],
    weights: Sequence[Array],
    bidirectional: bool = False,
    batch_first: bool = False,
    part: str = "output",
) -> Array:
    x, directions, (count, batch, units) = x.swapaxes(0, int(batch_first)), 1 + bidirectional, firsts[0].shape
    each = len(weights) // count
    same_shape(*firsts)
    if x.ndim != 3 or x.shape[1] != batch or count % directions or each not in (2, 4) or len(weights) % count:
        raise ValueError("the states and the weights do not fit the input")
    lasts, halves = [], []
    for k in range(count):
        of_input, of_state, *biases = own = weights[k * each : (k + 1) * each]
        if [w.shape for w in own] != [(gates * units, *rest) for rest in (x.shape[2:], [units], [], [])][:each]:
            raise ValueError("a weight has the wrong shape")
        inputs, states, outputs = x @ of_input.T + (biases[0] if biases else 0), [first[k] for first in firsts], []
        for row in inputs[:: -1 if k % directions else 1]:
            states = list(cell(row, states[0] @ of_state.T + (biases[1] if biases else 0), states))
            outputs.append(states[0])
        lasts.append(states)
        halves.append(np.array(outputs[:: -1 if k % directions else 1]))
        if len(halves) == directions:
            x, halves = np.concatenate(halves, -1), []
    if part == "output":
        return x.swapaxes(0, int(batch_first))
    return np.array([states[("hidden", "cell").index(part)] for states in lasts])


def _rnn(d: Draw) -> Call:
    operands, attrs = _draw(d, 1)
    return call(*operands, **attrs, nonlinearity=d.choice("tanh", "relu"))


def _activations(x: Array, hidden: Array, *weights: Array, nonlinearity: str = "tanh", **attrs: Any) -> Array:
    """What each ReLU is given."""
    if nonlinearity != "relu":
        return CLEAR
    seen: list[Array] = []

    def cell(a: Array, b: Array, _: Sequence[Array]) -> list[Array]:
        seen.append(a + b)
        return [np.maximum(seen[-1], 0)]

    _layers(cell, 1, x, [hidden], weights, **attrs)
    return joined(*seen)


# The sums inside the op are rounded too, so ReLU's kink gets the wider margin of a pole.
@op(_rnn, poles=_activations)
def rnn(
    x: Array,
    hidden: Array,
    *weights: Array,
    nonlinearity: str = "tanh",
    bidirectional: bool = False,
    batch_first: bool = False,
    part: str = "output",
) -> Array:
    activation: Any = {"tanh": np.tanh, "relu": partial(np.maximum, 0)}[nonlinearity]
    return _layers(lambda a, b, _: [activation(a + b)], 1, x, [hidden], weights, bidirectional, batch_first, part)


def _lstm_cell(a: Array, b: Array, states: Sequence[Array]) -> list[Array]:
    n, total = states[0].shape[1], a + b
    gates = expit(total)
    cell = gates[:, n : 2 * n] * states[1] + gates[:, :n] * np.tanh(total[:, 2 * n : 3 * n])
    return [gates[:, 3 * n :] * np.tanh(cell), cell]


@op(partial(_draw, gates=4, states=2))
def lstm(
    x: Array,
    hidden: Array,
    cell: Array,
    *weights: Array,
    bidirectional: bool = False,
    batch_first: bool = False,
    part: str = "output",
) -> Array:
    return _layers(_lstm_cell, 4, x, [hidden, cell], weights, bidirectional, batch_first, part)


def _gru_cell(a: Array, b: Array, states: Sequence[Array]) -> list[Array]:
    n = states[0].shape[1]
    gates = expit(a[:, : 2 * n] + b[:, : 2 * n])
    new = np.tanh(a[:, 2 * n :] + gates[:, :n] * b[:, 2 * n :])
    return [new + gates[:, n:] * (states[0] - new)]


@op(partial(_draw, gates=3))
def gru(
    x: Array,
    hidden: Array,
    *weights: Array,
    bidirectional: bool = False,
    batch_first: bool = False,
    part: str = "output",
) -> Array:
    return _layers(_gru_cell, 3, x, [hidden], weights, bidirectional, batch_first, part)
