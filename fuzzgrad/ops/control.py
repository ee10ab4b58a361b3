"""Loops and branches. Each is defined by the ops that it unrolls into, which `call(node, operands)` runs or records.

The first operands are the construct's own, and its bodies close over the rest. `strategies/bodies.py` draws those.
A predicate is a comparison, so it keeps as far from its threshold as any other does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.reference import apply_to
from fuzzgrad.ops.registry import op
from fuzzgrad.program.graph import Body, Node

Caller = Callable[[Node, Sequence[Any]], Any]
# A body runs several times, and each run must keep clear of kinks, so a state is small.
_LARGEST_STATE, _LONGEST = 24, 4


def _construct(draw: Callable[[Draw], Call]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(expand: Callable[..., Any]) -> Callable[..., Any]:
        op(draw, expand=expand)(wraps(expand)(lambda *operands, **attrs: expand(apply_to, *operands, **attrs)))
        return expand

    return register


def _join(call: Caller, name: str, *operands: Any, **attrs: Any) -> Any:
    return call(Node(name, (), attrs, repair=True), operands)


def _run(call: Caller, body: Body, *values: Any) -> list[Any]:
    return body.run(values, lambda _, node, operands: call(replace(node, repair=False), operands))


def _choose(call: Caller, state: Any, limit: float, below: Any, otherwise: Any) -> Any:
    return _join(call, "where", _join(call, "less", _join(call, "sum", state), limit), below, otherwise)


def _state(d: Draw) -> Slot:
    found = d.reuse(lambda shape: len(shape) < 4 and Slot(shape).size <= _LARGEST_STATE)
    return found or Slot(tuple(min(d.side(), 3) for _ in range(d.choice(1, 0, 1, 1, 2, 2))))


def _scan(d: Draw) -> Call:
    state = _state(d)
    rows = d.shaped(d.integer(1, _LONGEST), *(state.shape if d.chance(0.7) else d.narrower(state.shape)))
    return call(state, rows, reverse=d.chance(), part=d.choice("state", "stack", "both"))


@_construct(_scan)
def scan(
    call: Caller, state: Any, rows: Any, *closed: Any, body: Body, reverse: bool = False, part: str = "state"
) -> Any:
    """`body(state, row)` gives the next state and a result. `part` is the last state, the results, or their sum.

    With `reverse` the last row comes first, and the results keep the order of the rows.
    """
    results = {}
    for t in range(rows.shape[0])[:: -1 if reverse else 1]:
        state, results[t] = _run(call, body, state, _join(call, "getitem", rows, key=(t,)), *closed)
    stack = _join(call, "stack", *(results[t] for t in sorted(results)))
    chosen = {"state": [state], "stack": [stack], "both": [stack, state]}[part]
    return _join(call, "add" if part == "both" else "positive", *chosen)


@_construct(lambda d: call(_state(d), trips=d.integer(1, _LONGEST)))
def while_loop(call: Caller, state: Any, *closed: Any, body: Body, trips: int, limit: float) -> Any:
    """`body` gives the next state while the sum of the state is below `limit`, at most `trips` times."""
    if trips < 1:
        raise ValueError("a loop must allow a trip")
    for _ in range(trips):
        state = _choose(call, state, limit, _run(call, body, state, *closed)[0], state)
    return state


@_construct(lambda d: call(_state(d)))
def if_else(call: Caller, state: Any, *closed: Any, then: Body, otherwise: Body, limit: float) -> Any:
    """`then` is taken if the sum of the state is below `limit`."""
    return _choose(call, state, limit, *(_run(call, body, state, *closed)[0] for body in (then, otherwise)))
