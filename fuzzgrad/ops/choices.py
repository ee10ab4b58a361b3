"""The draws that several families share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuzzgrad.ops.arrays import Ints
from fuzzgrad.ops.draw import Call, Draw, Slot, call

# A rule must put back the reduced axes unless `keepdims` kept them, so it is tried a little more often without.
_KEEPDIMS = 0.4
# Frameworks take one number for all spatial axes or one for each, often through separate code.
_ONE_FOR_ALL = 0.6


def chosen(d: Draw, /, **options: tuple[Any, ...]) -> dict[str, Any]:
    """One of the options for each attribute."""
    return {key: d.choice(*values) for key, values in options.items()}


def with_options(**options: tuple[Any, ...]) -> Callable[[Draw], Call]:
    """The `draw` of one operand, and of each attribute from its options."""
    return lambda d: call(d.array(), **chosen(d, **options))


def along_axis(d: Draw) -> Call:
    """The `draw` of an op with one operand and one `axis`."""
    x = d.array(1)
    return call(x, axis=d.axis(x.ndim))


def reduction(d: Draw) -> Call:
    """The `draw` of an op with one operand, `axis` and `keepdims`."""
    x = d.array()
    return call(x, axis=d.axes(x.ndim), keepdims=d.chance(_KEEPDIMS))


def spatial(d: Draw, count: int, *options: int) -> Ints:
    """One of `options` for all spatial axes, or one for each."""
    return d.choice(*options) if d.chance(_ONE_FOR_ALL) else tuple(d.choice(*options) for _ in range(count))


def image(d: Draw, least: list[int], room: int, channels: tuple[int, ...] = (1, 1, 2, 2, 3, 4)) -> Slot:
    """An operand whose spatial axes are at least as long as `least`; new ones are up to `room` longer."""
    found = d.reuse(lambda s: len(s) == len(least) + 2 and all(n >= m for n, m in zip(s[2:], least, strict=True)))
    return found or Slot((d.choice(1, 1, 2), d.choice(*channels), *(m + d.integer(0, room) for m in least)))
