"""The classes of input at which rules often go wrong, and which a function may not be meant for.

`fuzz(exclude=...)` takes their names. A case belongs to a class by what it holds, however it was drawn.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fuzzgrad.arrays.values import finite_part
from fuzzgrad.observe.case import Case

if TYPE_CHECKING:
    from fuzzgrad.functions.space import SearchSpace

# One past the sizes at which kernels split their work, or leave a 16-bit index.
LONG = (1025, 4097, 16385, 65537)
# Beyond the first size, exp(-x) is lost beside 1 in float32. Beyond the second, exp(x) is near the end of its range.
TAIL, OVERFLOW = 12.0, 80.0
# Finding the rank of a larger matrix would take longer than most calls.
_MOST_RANKED = 64


class InputClass(NamedTuple):
    needs: str
    holds: Callable[[SearchSpace, Case], bool]


def _values(space: SearchSpace, case: Case) -> Iterator[np.ndarray]:
    return (finite_part(case.arrays[i]) for i in space.floats if case.arrays[i].size)


def _any(test: Callable[[np.ndarray], object]) -> Callable[[SearchSpace, Case], bool]:
    return lambda space, case: any(map(test, _values(space, case)))


def _is_special_matrix(x: np.ndarray) -> bool:
    if x.ndim < 2 or not 1 < min(x.shape[-2:]) <= _MOST_RANKED:
        return False
    diagonal = not np.any(x * (1 - np.eye(*x.shape[-2:])))
    return diagonal or bool(np.any(np.linalg.matrix_rank(x) < min(x.shape[-2:])))


def _changed(space: SearchSpace, case: Case, places: list[int]) -> bool:
    plain = space.resize(space.example, case.sizes)
    return any(not np.array_equal(case.arrays[i], plain.arrays[i]) for i in places)


CLASSES: dict[str, InputClass] = {
    "empty": InputClass("an empty axis", lambda _, case: any(0 in size for size in case.sizes.values())),
    "long": InputClass(
        "an axis past 1,024", lambda _, case: any(max(s, default=0) > 1024 for s in case.sizes.values())
    ),
    "aliases": InputClass("one tensor given twice", lambda space, case: case.aliases != space.example.aliases),
    "masks": InputClass("another mask", lambda space, case: _changed(space, case, space.masks)),
    "constants": InputClass(
        "other values in an input that needs no gradient", lambda space, case: _changed(space, case, space.constants)
    ),
    "zeros": InputClass("an input of all zeros", _any(lambda x: not x.any())),
    "overflow": InputClass("values that can overflow an exp", _any(lambda x: np.abs(x).max() > OVERFLOW)),
    "tails": InputClass(
        "an input that lies wholly in a tail", _any(lambda x: x.real.max() < -TAIL or x.real.min() > TAIL)
    ),
    "matrices": InputClass("a diagonal or rank-deficient matrix", _any(_is_special_matrix)),
}
# The classes in which rounding alone may leave a right rule with no digit.
OF_VALUES = ("zeros", "overflow", "tails", "matrices")


def classes_of(space: SearchSpace, case: Case, among: Container[str] = CLASSES) -> list[str]:
    """Those of the classes named in `among` that `case` is in, and the user's example is not."""
    return [
        name
        for name, (_, holds) in CLASSES.items()
        if name in among and holds(space, case) and not holds(space, space.example)
    ]
