"""The table for loops and branches: in plain Python, and by torch's higher-order ops."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.recording import named
from fuzzgrad.backends.statements import python_control, scanning
from fuzzgrad.backends.tables import OpTable, holds_complex, need


def table(torch: Any) -> OpTable:
    def own(x: Any) -> Any:
        """No result of a higher-order op's body may alias another value, and each must keep its strides."""
        return x.clone(memory_format=torch.contiguous_format)

    def pair(results: Any) -> Any:
        return own(results[0]), own(results[1])

    def scan(body: Any, state: Any, rows: Any, reverse: bool) -> Any:
        need(not holds_complex(state), "the higher-order op differentiates no complex values")
        return torch._higher_order_ops.scan(lambda s, row: pair(body(s, row)), own(state), rows, reverse=reverse)

    def while_loop(x: Any, body: Any, trips: int, limit: float) -> Any:
        first = named("first", x.new_zeros((), dtype=torch.int64))
        return torch.while_loop(
            lambda trip, s: (trip < trips) & (s.sum() < limit),
            lambda trip, s: (trip + 1, own(body(s))),
            (first, own(x)),
        )[1]

    def if_else(x: Any, then: Any, otherwise: Any, limit: float) -> Any:
        return torch.cond(x.sum() < limit, lambda s: own(then(s)), lambda s: own(otherwise(s)), (x,))

    plain = python_control(torch.stack)
    native = {"scan": scanning(scan), "while_loop": while_loop, "if_else": if_else}
    return {name: (plain[name], native[name]) for name in native}
