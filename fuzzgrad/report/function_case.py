"""A case of a user's function, in words."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from fuzzgrad.observe.case import Case
from fuzzgrad.program.dtypes import widen

_MOST_SHOWN = 12
_CONTEXTS = {
    "fan-out": "with a residual branch that shares the cotangent",
    "twice": "used twice in one graph",
    "interleaved": "called again before the backward pass",
}


def describe(case: Case, hidden: Container[str] = ()) -> list[str]:
    """A line for each input that is not `hidden`, for each cotangent, and for the context."""
    sources = dict(case.aliases)
    lines = [
        f"{name}: the same tensor as {case.names[sources[i]]}" if i in sources else _array(name, x, layout)
        for i, (name, x, layout) in enumerate(zip(case.names, case.arrays, case.layouts, strict=True))
        if name not in hidden
    ]
    lines += [_array(f"cotangent of {name}", w, case.cotangent_layout) for name, w in case.cotangents.items()]
    return lines + ([_CONTEXTS[case.context]] if case.context != "alone" else [])


def _array(name: str, x: np.ndarray, layout: str) -> str:
    strides = {"contiguous": "", "given": ", strided as given"}.get(layout, f", {layout}")
    text = f"{name}: {x.dtype.name} {x.shape}{strides}"
    if not 0 < x.size <= _MOST_SHOWN:
        return text
    # The shortest digits that give the same number back.
    shown = np.array2string(widen(x) if x.dtype.name == "bfloat16" else x, separator=", ", formatter={"all": str})
    return f"{text} = {' '.join(shown.split())}"
