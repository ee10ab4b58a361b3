"""The one shrink loop: greedy descent over edits of the failing thing itself, as in delta debugging.

It needs no seed, so it serves crashes and saved files too. Each source says what its edits are.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
# Each edit is made only when its turn comes. Most give something malformed, raise, and are dropped.
Edits = Iterable[Callable[[], T]]


@dataclass
class Shrinker(Generic[T]):
    """`best` always fails, so the search may stop at any time.

    `size` is what is made smaller. `key` is equal for two things that are the same, so that none is tried twice.
    """

    best: T
    fails: Callable[[T], bool]
    size: Callable[[T], tuple[int, ...]]
    key: Callable[[T], Hashable]
    seconds: float

    def __post_init__(self) -> None:
        self._deadline = time.monotonic() + self.seconds
        self._least = self.size(self.best)
        self._tried: set[Hashable] = set()

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def take_first(self, edits: Edits[T]) -> bool:
        """Move to the first result of `edits` that is smaller and still fails."""
        for make in edits:
            if self.out_of_time:
                return False
            try:
                size = self.size(candidate := make())
            except Exception:
                continue
            if size < self._least and (key := self.key(candidate)) not in self._tried:
                self._tried.add(key)
                if self.fails(candidate):
                    self.best, self._least = candidate, size
                    return True
        return False

    def run(self, passes: Sequence[Callable[[T], Edits[T]]]) -> T:
        """Take each pass's edits for as long as they help, and go round until none does."""
        before = None
        while before is not self.best:
            before = self.best
            for edits in passes:
                while self.take_first(edits(self.best)):
                    pass
        return self.best
