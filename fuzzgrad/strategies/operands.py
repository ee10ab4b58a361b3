"""What is varied in the operands of any call, after its op has drawn them and before they get their values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzgrad.ops.draw import Choices, Slot
from fuzzgrad.ops.registry import Op
from fuzzgrad.program.dtypes import is_complex

_SUBSET = 0.15  # Rules branch on which operands need a gradient.
_COMPLEX_ARRAY, _COMPLEX_SCALAR = 0.75, 0.5  # The chances for a new operand, where real and complex ones may mix.


def _arrays(slots: Sequence[Slot]) -> list[Slot]:
    return [slot for slot in slots if slot.value is None and not slot.scalar]


def kinds(op: Op, slots: Sequence[Slot], values: Sequence[Any], choices: Choices) -> dict[Slot, bool]:
    """Which operands of a complex call are complex. At least one array is, and so is the first of a program."""
    found = dict.fromkeys(slots, True)
    for slot in list(found)[0 if values else 1 :] if op.mixes else ():
        drawn = choices.chance(_COMPLEX_SCALAR if slot.scalar else _COMPLEX_ARRAY)
        found[slot] = drawn if slot.source is None else is_complex(values[slot.source])
    arrays = _arrays(slots)
    found[arrays[0]] |= not any(found[slot] for slot in arrays)
    return found


def fix_some(slots: Sequence[Slot], choices: Choices) -> None:
    """At times, make any subset of the new operands constant. One operand always varies."""
    arrays = _arrays(slots)
    for slot in arrays if len(arrays) > 1 and choices.chance(_SUBSET, simplest=False) else ():
        slot.fixed |= slot.source is None and choices.chance()
    if all(slot.fixed for slot in slots):
        arrays[0].fixed = False


def empty_an_axis(op: Op, slots: Sequence[Slot], choices: Choices) -> bool:
    """Cut one axis of a new operand to nothing, and mostly one of the same length in each other, if any has an axis."""
    new = [slot for slot in dict.fromkeys(slots) if slot.source is None and slot.ndim]
    if not new:
        return False
    first = choices.choice(*new)
    side = choices.choice(*first.shape)
    if side == 1 and not op.elementwise:  # NumPy would broadcast a partner of length 1, where the op itself does not.
        return False
    for slot in new if choices.chance(0.8) else [first]:
        if axes := [k for k, n in enumerate(slot.shape) if n == side]:
            axis = choices.choice(*axes)
            slot.shape = tuple(0 if k == axis else n for k, n in enumerate(slot.shape))
            slot.value = None if slot.value is None else np.zeros(slot.shape, slot.value.dtype)
    return True
