"""NumPy functions with a hand-written `jac` and `hess`, as `scipy.optimize` takes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzgrad.arrays.domains import InputDomain, box
from fuzzgrad.backends.hooks import Hooks
from fuzzgrad.errors import Unsupported, UsageError
from fuzzgrad.functions import trees
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Breach, Observation, Subject, changed


def derivatives(fn: Callable[..., Any], jac: Any, hess: Any) -> list[Callable[..., Any]]:
    """The function and its derivatives, each called with the function's arguments."""
    if jac is not True and not callable(jac):
        raise UsageError(f"jac must be a callable, or True if the function returns (value, gradient); got {jac!r}")
    if hess is not None and not callable(hess):
        raise UsageError(f"hess must be a callable, got {hess!r}")

    def half(i: int) -> Callable[..., Any]:
        def part(*args: Any, **kwargs: Any) -> Any:
            pair = fn(*args, **kwargs)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise UsageError(f"with jac=True the function returns (value, gradient), not {type(pair).__name__}")
            return pair[i]

        return part

    return [*((half(0), half(1)) if jac is True else (fn, jac)), *([hess] if hess else [])]


def dense(value: Any) -> np.ndarray:
    """A list, sparse matrix or `LinearOperator` as an array. Standalone scripts quote this function and `contract`."""
    if hasattr(value, "toarray"):
        return np.asarray(value.toarray())
    if hasattr(value, "matmat"):
        return np.asarray(value.matmat(np.eye(value.shape[1])))
    array = np.array(value)
    return array.astype(float) if array.dtype.kind in "iub" else array


def contract(jacobian: np.ndarray, x: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
    right = [(*cotangent.shape, *x.shape), (cotangent.size, x.size)]
    # SciPy pads with atleast_2d, so an axis of size 1 may be left out, but not put on the wrong side.
    shape = jacobian.shape
    padded = len(shape) < len(right[0]) and _squeezed(shape) == _squeezed(right[0])
    if shape not in right and not padded and not jacobian.size == 1 == cotangent.size * x.size:
        raise ValueError(f"the derivative has shape {shape}, and not {right[0]}")
    matrix = jacobian.reshape(right[1])
    product = (cotangent.ravel() @ (matrix.conj() if np.iscomplexobj(cotangent) else matrix)).reshape(x.shape)
    return product if np.iscomplexobj(x) else product.real


def _array(value: Any) -> np.ndarray:
    if (array := dense(value)).dtype.kind in "OUS":
        raise UsageError(f"with jac=, the function and its derivatives return numbers; got {type(value).__name__}")
    return array


class JacobianSubject(Subject):
    """`calls` are a function of a list of arrays, and its derivatives in order. `label` names the first of those."""

    has_units = observed_twice = True

    def __init__(self, hooks: Hooks, calls: Sequence[Any], label: str = "jac", out: str = "out") -> None:
        self.hooks, self.calls, self.label, self.out = hooks, calls, label, out

    def _call(self, order: int, case: Case, by: str | None = None) -> Any:
        self.hooks.reseed(case.seed)
        result = self.calls[order](copies := [np.array(x) for x in case.arrays])
        for name in changed(case.names, case.arrays, copies) if by else ():
            raise Breach("mutation", f"{by} overwrites {name}, which its caller may still need", name)
        return result

    def values(self, case: Case) -> dict[str, np.ndarray]:
        return {self.out: _array(self._call(0, case))}

    def observe(self, case: Case) -> Observation:
        # SciPy asks for the value first, and a jac may rely on what the function has cached.
        value = _array(self._call(0, case, "the function" if self.label == "jac" else "jac"))
        result, cotangent = self._call(1, case, self.label), case.cotangents[self.out]
        # The first argument may be a tree of arrays, whose leaves come first; the derivative is then the same tree.
        blocks = [result] if case.names[0].isidentifier() else [leaf for _, leaf in trees.flatten(result, "")[0]]
        if (count := len(blocks)) <= max(case.live):
            raise Breach("wrong-shape", f"{self.label} returns {count} arrays, and none for {case.names[count]}")
        gradients = [self._contract(_array(blocks[i]), case.arrays[i], cotangent, case.names[i]) for i in case.live]
        return Observation([value], gradients)

    def _contract(self, jacobian: np.ndarray, x: np.ndarray, cotangent: np.ndarray, name: str) -> np.ndarray:
        try:
            return contract(jacobian, x, cotangent)
        except ValueError:
            reason = f"{self.label} has shape {jacobian.shape}, and {name} needs {(*cotangent.shape, *x.shape)}"
            raise Breach("wrong-shape", reason, name) from None

    def forward_mode(self, case: Case, i: int) -> tuple[Subject, Case]:
        raise Unsupported("a Jacobian has no separate forward mode")

    def derivative(self, case: Case) -> tuple[Subject, Case]:
        if len(self.calls) < 3:
            raise Unsupported("no hess= was given")
        hessian = JacobianSubject(self.hooks, self.calls[1:], "hess", f"gradient of {case.names[case.live[0]]}")
        return hessian, replace(case, cotangents={})


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def first_argument(args: Sequence[Any]) -> Any:
    """As SciPy does, take a list or integers for an array of floats."""
    if not args:
        raise UsageError("jac= needs a point to start from, as the function's first argument")
    x = args[0]
    if isinstance(x, list | tuple) and any(not np.isscalar(leaf) for _, leaf in trees.flatten(x, "")[0]):
        return x
    return _array(x) if isinstance(x, list | tuple | int | float | np.ndarray | np.number) else x


def parse_bounds(bounds: Any, shape: tuple[int, ...]) -> InputDomain:
    """Read the three spellings: `Bounds`, a pair for each element (`minimize`), and (lows, highs) (`least_squares`)."""
    size = int(np.prod(shape))
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        lows, highs = bounds.lb, bounds.ub
    else:
        try:
            table = [None if row is None else np.array(row, dtype=object) for row in bounds]
        except TypeError:
            raise UsageError(f"bounds must be (low, high) pairs or a scipy.optimize.Bounds, got {bounds!r}") from None
        pairs = len(table) == size and all(row is not None and row.shape == (2,) for row in table)
        # Two elements fit both spellings. People write the first with tuples, and the second with lists or arrays.
        if pairs and size == 2 and isinstance(bounds, tuple) and not any(isinstance(row, tuple) for row in bounds):
            pairs = False
        if pairs:
            lows, highs = zip(*bounds, strict=True)
        elif len(table) == 2:
            lows, highs = bounds
        else:
            raise UsageError(f"bounds has {len(table)} entries, for an argument of {size} elements")
    return box(_limit(lows, -np.inf, shape), _limit(highs, np.inf, shape))


def _limit(values: Any, missing: float, shape: tuple[int, ...]) -> Any:
    flat = [missing if value is None else value for value in np.array(values, dtype=object).ravel()]
    if len(flat) == 1:
        return flat[0]
    if len(flat) != np.prod(shape):
        raise UsageError(f"bounds has {len(flat)} limits on one side, for an argument of shape {shape}")
    return np.array(flat, dtype=object).reshape(shape)
