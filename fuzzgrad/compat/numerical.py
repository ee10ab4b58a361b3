"""A fixed-step, fixed-tolerance check that decides as `tvm.testing.check_numerical_grads` does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fuzzgrad.errors import GradientMismatch, UsageError
from fuzzgrad.oracle import label

_LISTED = 10


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Iterable[Any] | Mapping[str, Any],
    grad_values: Iterable[Any] | Mapping[str, Any],
    function_value: float | None = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Raise unless `grad_values` lies near the finite-difference gradient of the scalar `function`.

    A list of inputs is passed by position and a dict by keyword; an input without a gradient is not checked.
    `function_value` saves the call at the point itself. Each element takes a forward difference of step `delta`,
    and only while that disagrees a central one, and then five points.

    Raises AssertionError if a gradient has the wrong shape, or is further from the numeric one than
    `atol * sqrt(n) + rtol * norm(numeric)`, and ValueError if either holds NaN or infinity. `compare_gradients`
    needs no step or tolerance and is far sharper.

    >>> x = np.array([1.0, 2.0, 3.0])
    >>> check_numerical_grads(lambda x: np.sum(x**2), [x], [2 * x])
    """
    by_keyword = isinstance(input_values, Mapping)
    if by_keyword != isinstance(grad_values, Mapping):
        raise UsageError("input_values and grad_values must be two lists or two dicts")
    if delta == 0 or not math.isfinite(delta):
        raise UsageError(f"delta must be finite and not zero, got {delta!r}")
    inputs, grads = _named(input_values), _named(grad_values)
    if unmatched := [name for name in grads if name not in inputs]:
        raise UsageError(f"there is a gradient but no input for {', '.join(map(label, unmatched))}")

    def call(values: dict[Any, Any]) -> Any:
        return function(**values) if by_keyword else function(*values.values())

    center = call(inputs) if function_value is None else function_value
    if np.size(center) != 1:
        raise UsageError(f"function must return a scalar, got shape {np.shape(center)}")

    def quotient(name: Any, index: tuple[int, ...], step: float) -> Any:
        moved = np.array(inputs[name], order="C")
        if moved.dtype.kind in "iub":
            moved = moved.astype(np.float64)
        moved[index] += step
        return np.reshape((call({**inputs, name: moved}) - center) / step, ())[()]

    for name, claim in grads.items():
        grad = np.asarray(claim)
        if grad.shape != np.shape(inputs[name]):
            raise GradientMismatch(
                f"{label(name)} has shape {np.shape(inputs[name])}, but its gradient has shape {grad.shape}"
            )
        numeric = np.zeros(grad.shape, np.float64 if grad.dtype.kind in "iub" else grad.dtype)
        wrong = []
        for index in np.ndindex(grad.shape):
            for slope in _refinements(quotient, name, index, delta):
                numeric[index] = slope
                if abs(slope - grad[index]) < atol + rtol * abs(slope):
                    break
            else:
                wrong.append(index)
        _decide(label(name), grad, numeric, wrong, atol, rtol)


def _named(values: Iterable[Any] | Mapping[str, Any]) -> dict[Any, Any]:
    return dict(values) if isinstance(values, Mapping) else dict(enumerate(values))


def _refinements(quotient: Callable[..., Any], name: Any, index: tuple[int, ...], delta: float) -> Iterator[Any]:
    """Ever better estimates of one partial derivative, each paid for only when it is asked for."""
    forward = quotient(name, index, delta)
    yield forward
    central = (quotient(name, index, -delta) + forward) / 2
    yield central
    narrow = (quotient(name, index, delta / 2) + quotient(name, index, -delta / 2)) / 2
    yield (4 * narrow - central) / 3


def _decide(
    what: str, grad: np.ndarray, numeric: np.ndarray, wrong: list[tuple[int, ...]], atol: float, rtol: float
) -> None:
    # In the gradient's own dtype, so that an overflow of the squares ends as it does in TVM.
    with np.errstate(over="ignore", invalid="ignore"):
        distance, size = (float(np.sqrt(np.square(values).sum())) for values in (numeric - grad, numeric))
    if not math.isfinite(distance + size):
        raise UsageError(f"NaN or infinity in the gradients of {what}, or in their norms{_both(grad, numeric)}")
    allowed = atol * math.sqrt(grad.size) + rtol * size
    if distance > allowed:
        raise GradientMismatch(
            f"the gradient of {what} is {distance:.4g} from the numeric one, where atol*sqrt(n) + rtol*norm(numeric)"
            f" allows {allowed:.4g}\n  {100 * len(wrong) // max(grad.size, 1)}% of elements differ,"
            f" first at {wrong[:_LISTED]}{_both(grad, numeric)}"
        )


def _both(grad: np.ndarray, numeric: np.ndarray) -> str:
    rows = (("\n  analytic: ", grad), ("\n  numeric:  ", numeric))
    return "".join(head + np.array2string(values, prefix=head[1:]) for head, values in rows)
