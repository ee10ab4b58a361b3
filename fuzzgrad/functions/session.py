"""What a test runner tells `check` and `fuzz`, and what they tell it back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from fuzzgrad.strategies.profiles import Profile


@dataclass
class Session:
    """Defaults for the keywords that a call leaves out."""

    profile: Profile | None = None
    seed: int | None = None
    time: float | None = None
    corpus: str = "corpus"
    # One entry a call, in plain data so that it can cross from an xdist worker. None while nobody listens.
    log: list[dict[str, object]] | None = None
    # It is told of each call of a function, so that a worker can show that it is alive.
    on_call: Callable[[], None] = lambda: None


current = Session()
