"""The public entry: accept what people pass, refuse the rest by name, and hand arrays to `examine`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fuzzgrad.errors import UsageError
from fuzzgrad.oracle.examination import examine
from fuzzgrad.oracle.report import Name, Report, label


def compare_gradients(
    f: Callable[..., Any],
    inputs: Sequence[Any] | Mapping[str, Any],
    grads: Sequence[Any] | Mapping[str, Any],
    *,
    seed: int = 0,
    locate: bool = True,
) -> Report:
    """Judge `grads` as the gradient of the scalar function `f` at `inputs`. A mismatch is reported, never raised.

    Lists call `f(*inputs)` and dicts `f(**inputs)`. An input whose gradient is None, or missing from the dict, is
    passed on as it is and not judged. An integer input that has a gradient is differenced as float64.
    `seed` picks the directions. With `locate` off, a fail saves the calls that find the wrong elements.

    >>> x = np.array([1.0, 2.0, 3.0])
    >>> str(compare_gradients(lambda x: np.sum(x**2), [x], [2 * x]).verdict)
    'pass'
    >>> compare_gradients(lambda x: np.sum(x**2), {"x": x}, {"x": [2.0, 4.0, 6.001]}).mismatches[0].index
    (2,)
    """
    if not callable(f):
        raise UsageError(f"f must be callable, got {type(f).__name__}")
    try:
        rng = np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise UsageError(f"seed must be a whole number from 0 up, got {seed!r}") from None
    given, claims = _by_name(inputs, grads)
    names = [name for name in given if claims.get(name) is not None]
    if not names:
        raise UsageError("there is no gradient to check: give at least one that is not None")

    def call(arrays: list[np.ndarray]) -> Any:
        # Copies, because f may write to its arguments or keep them.
        values = {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in given.items() if name not in names}
        for name, array, point in zip(names, arrays, points, strict=True):
            values[name] = array.copy(order="K") if array is point else array
        if isinstance(inputs, Mapping):
            return f(**{str(name): values[name] for name in given})
        return f(*(values[name] for name in given))

    points = [_real(given[name], label(name)) for name in names]
    slopes = [_real(claims[name], f"the gradient of {label(name)}") for name in names]
    return examine(call, points, slopes, names=names, seed=rng, locate=locate)


def _by_name(inputs: Any, grads: Any) -> tuple[dict[Name, Any], dict[Name, Any]]:
    if isinstance(inputs, Mapping) and isinstance(grads, Mapping):
        if strays := [name for name in grads if name not in inputs]:
            raise UsageError(f"grads names {strays}, but the inputs are {list(inputs)}")
        if strays := [name for name in inputs if not isinstance(name, str)]:
            raise UsageError(f"the keys of inputs are passed as keywords and must be strings, got {strays}")
        return dict(inputs), dict(grads)
    if isinstance(inputs, list | tuple) and isinstance(grads, list | tuple):
        if len(inputs) != len(grads):
            raise UsageError(f"got {len(inputs)} inputs and {len(grads)} gradients; use None for an input to skip")
        return dict(enumerate(inputs)), dict(enumerate(grads))
    raise UsageError(
        f"inputs and grads must be two lists or two dicts, got {type(inputs).__name__} and {type(grads).__name__};"
        " for a single array, write compare_gradients(f, [x], [grad])"
    )


def _real(value: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{what} cannot be read as a NumPy array: {error}") from error
    if array.dtype.kind in "iub":
        return array.astype(np.float64)
    if array.dtype.kind != "f" and array.dtype.name != "bfloat16":
        raise UsageError(f"{what} must hold real numbers, got dtype {array.dtype}")
    return array
