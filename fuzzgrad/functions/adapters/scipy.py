"""NumPy functions with a hand-written `jac` and `hess`, as `scipy.optimize` takes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuzzgrad.errors import Unsupported, UsageError
from fuzzgrad.functions import trees
from fuzzgrad.functions.adapters.base import Adapter, Arrays, Broken, Program, Pulled, Setup, gradient_names
from fuzzgrad.strategies.spec_domains import Domain, box


class Scipy(Adapter):
    name = "numpy"
    # `p[0] * p[1]` takes a longer p without complaint, and its jac has two entries all the same.
    derivative_sets_shapes = True
    elements_have_units = True

    def __init__(self, jac: Any, hess: Any) -> None:
        if jac is None:
            raise UsageError("a NumPy function needs jac=, since NumPy finds no gradients")
        if jac is not True and not callable(jac):
            raise UsageError(f"jac must be a callable, or True if the function returns (value, gradient); got {jac!r}")
        if hess is not None and not callable(hess):
            raise UsageError(f"hess must be a callable, got {hess!r}")
        self.jac, self.hess = jac, hess

    def parts(self, fn: Callable[..., Any]) -> list[Callable[..., Any]]:
        """The function and its derivatives, each called with the function's arguments."""

        def half(i: int) -> Callable[..., Any]:
            def part(*args: Any, **kwargs: Any) -> Any:
                pair = fn(*args, **kwargs)
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise UsageError(f"with jac=True the function returns (value, gradient), not {type(pair).__name__}")
                return pair[i]

            return part

        value, jac = (half(0), half(1)) if self.jac is True else (fn, self.jac)
        return [lambda *args, **kwargs: _array(value(*args, **kwargs)), jac, *([self.hess] if self.hess else [])]

    def bind_parts(self, calls: Sequence[Callable[[list[Any]], Any]], likes: Sequence[Any]) -> Program:
        return _Program(self, calls, likes, "jac")


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "toarray"):
        return np.asarray(value.toarray())
    if hasattr(value, "matmat"):
        return np.asarray(value.matmat(np.eye(value.shape[1])))
    array = np.array(value)
    if array.dtype.kind in "OUS":
        raise UsageError(f"with jac=, the function and its derivatives return numbers; got {type(value).__name__}")
    return array.astype(float) if array.dtype.kind in "iub" else array


class _Program(Program):
    derivative_takes_cotangents = False

    def __init__(
        self, adapter: Adapter, calls: Sequence[Any], likes: Sequence[Any], label: str, out: str = "out"
    ) -> None:
        super().__init__(adapter, lambda values: {out: _array(calls[0](values))}, likes)
        self.calls, self.label = calls, label

    def pull(self, arrays: Arrays, cotangents: Sequence[np.ndarray | None], setup: Setup) -> Pulled:
        (cotangent,) = cotangents
        assert cotangent is not None
        return Pulled(self._product(arrays, cotangent, setup), self._product(arrays, cotangent, setup))

    def _product(self, arrays: Arrays, cotangent: np.ndarray, setup: Setup) -> list[np.ndarray | None]:
        # SciPy asks for the value first, and a jac may rely on what the function has cached.
        self.calls[0](inputs := self.inputs(arrays, setup))
        self.require_unchanged(inputs, arrays, setup.names, "the function" if self.label == "jac" else "jac")
        inputs = self.inputs(arrays, setup)
        result = self.calls[1](inputs)
        self.require_unchanged(inputs, arrays, setup.names, self.label)
        # The first argument may be a tree of arrays, whose leaves come first; the derivative is then the same tree.
        blocks = [result] if setup.names[0].isidentifier() else [leaf for _, leaf in trees.flatten(result, "")[0]]
        if len(blocks) <= max(setup.live):
            raise Broken(
                "wrong-shape", f"{self.label} returns {len(blocks)} arrays, and none for {setup.names[len(blocks)]}"
            )
        return [self._contract(_array(blocks[i]), arrays[i], cotangent, setup.names[i]) for i in setup.live]

    def _contract(self, jacobian: np.ndarray, x: np.ndarray, cotangent: np.ndarray, name: str) -> np.ndarray:
        right = [(*cotangent.shape, *x.shape), (cotangent.size, x.size)]
        # SciPy pads with atleast_2d, so an axis of size 1 may be left out, but not put on the wrong side.
        shape = jacobian.shape
        padded = len(shape) < len(right[0]) and _squeezed(shape) == _squeezed(right[0])
        if shape not in right and not padded and not jacobian.size == 1 == cotangent.size * x.size:
            raise Broken("wrong-shape", f"{self.label} has shape {shape}, and {name} needs {right[0]}", name)
        matrix = jacobian.reshape(right[1])
        product = (cotangent.ravel() @ (matrix.conj() if np.iscomplexobj(cotangent) else matrix)).reshape(x.shape)
        return product if np.iscomplexobj(x) else product.real

    def push(self, arrays: Arrays, index: int, tangent: np.ndarray, setup: Setup) -> list[np.ndarray]:
        raise Unsupported("a Jacobian has no separate forward mode")

    def derivative(self, setup: Setup, outputs: int) -> Program:
        if len(self.calls) < 3:
            raise Unsupported("no hess= was given")
        return _Program(self.adapter, self.calls[1:], self.likes, "hess", gradient_names(setup)[0])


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


def parse_bounds(bounds: Any, shape: tuple[int, ...]) -> Domain:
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
