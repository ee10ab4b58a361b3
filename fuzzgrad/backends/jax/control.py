"""The part of JAX's table for loops, branches and mutable arrays."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.recording import named
from fuzzgrad.backends.statements import scanning
from fuzzgrad.backends.tables import OpTable, Spelling, need
from fuzzgrad.ops.views import other_key


def table(jax: Any, lax: Any) -> OpTable:
    def scan(**options: int) -> Spelling:
        return scanning(lambda body, state, rows, reverse: lax.scan(body, state, rows, reverse=reverse, **options))

    def bounded(x: Any, body: Any, trips: int, limit: float) -> Any:
        """`lax.while_loop` has no reverse mode, so this is what users write."""
        return lax.fori_loop(0, trips, lambda trip, s: lax.cond(s.sum() < limit, body, lambda same: same, s), x)

    def while_loop(x: Any, body: Any, trips: int, limit: float) -> Any:
        return lax.while_loop(
            lambda s: (s[0] < trips) & (s[1].sum() < limit), lambda s: (s[0] + 1, body(s[1])), (0, x)
        )[1]

    def switch(x: Any, then: Any, otherwise: Any, limit: float) -> Any:
        return lax.switch((x.sum() < limit).astype("int32"), [otherwise, then], x)

    def write(
        x: Any, make_values: Spelling, key: Any = ..., update: str = "assign", read: str = "base", **chain: Any
    ) -> Any:
        need(not chain, "a ref is only indexed")
        base = named("base", jax.new_ref(x))
        old, new = base[key], make_values(base)
        base[key] = (
            jax.numpy.broadcast_to(new, old.shape)
            if update == "assign"
            else old + new
            if update == "add"
            else old * new
        )
        return base[key if read == "view" else other_key(x.shape) if read == "other" else ...]

    return {
        "scan": (scan(), scan(unroll=2)),
        "while_loop": (bounded, while_loop),
        "if_else": (lambda x, then, otherwise, limit: lax.cond(x.sum() < limit, then, otherwise, x), switch),
        "write_view": lambda x, values, **attrs: write(x, lambda base: values, **attrs),
        "write_overlap": lambda x, source, **attrs: write(x, lambda base: base[source] * 0.5, **attrs),
    }
