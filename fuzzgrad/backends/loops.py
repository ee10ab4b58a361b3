"""Loops and branches in plain Python, for a framework that traces them as they run. Scripts quote these functions."""

from __future__ import annotations

from typing import Any


def python_scan(body: Any, state: Any, rows: Any, reverse: bool) -> Any:
    results = list(rows)
    for t in range(len(rows))[:: -1 if reverse else 1]:
        state, results[t] = body(state, rows[t])
    return state, results


def python_while(holds: Any, body: Any, state: Any, trips: int) -> Any:
    for _ in range(trips):
        if not holds(state):
            break
        state = body(state)
    return state


def python_if(holds: Any, then: Any, otherwise: Any, state: Any) -> Any:
    return then(state) if holds(state) else otherwise(state)
