"""What `check` and `fuzz` need besides a driver: the framework's own arrays, its modules and its random state."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fuzzgrad.arrays.layouts import lay_out
from fuzzgrad.backends.base import Backend

# From the framework's tensors, one for each array of a call, to its float outputs by name.
Call = Callable[[list[Any]], dict[str, Any]]
Swap = Callable[[Sequence[Any], Callable[[], Any]], Any]


class Hooks:
    """The defaults serve any back end, plug-ins too. One object serves one call of `check` or `fuzz`."""

    # The gradient of a real loss in z is d/dRe + i d/dIm in torch, and the conjugate of that in JAX and autograd.
    conjugates = False
    # What a search may vary besides values and shapes. See `Case`.
    layouts: tuple[str, ...] = ()
    cotangent_layouts: tuple[str, ...] = ()
    contexts: tuple[str, ...] = ()
    # Whether each new shape costs a compilation.
    compiles = False
    differentiates_numbers = True
    # Whether the driver's pullback can be called a second time.
    retains_graph = False
    # Whether the gradient of each input needs a backward pass of its own.
    one_input_a_pass = False

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def driver(self, originals: Sequence[Sequence[Any]]) -> Any:
        """The driver for a call whose variables and constants stand for the user's `originals`."""
        return self.backend.module

    def owns(self, value: Any) -> bool:
        """Whether `value` is an array that the framework can differentiate."""
        native = type(value).__module__.partition(".")[0] == self.backend.package and hasattr(value, "shape")
        return native or isinstance(value, np.ndarray | np.floating | np.complexfloating)

    def to_numpy(self, value: Any) -> np.ndarray:
        """A copy of an argument. Raises `Unsupported` for an array that NumPy cannot hold."""
        if isinstance(value, np.ndarray | np.generic | float | complex):
            return np.array(value)
        return np.array(self.backend.prepare(lambda: (value,), "forward")([], [])[0])

    def layout_of(self, value: Any) -> str:
        """The layout in which the user's own array is passed on."""
        column_major = isinstance(value, np.ndarray) and np.isfortran(value) and "transposed" in self.layouts
        return "transposed" if column_major else "contiguous"

    def lay_out(self, array: np.ndarray, layout: str, original: Any) -> np.ndarray:
        return lay_out(array, layout)

    def is_output(self, value: Any) -> bool:
        """Whether a leaf of the result holds floats."""
        if (dtype := getattr(value, "dtype", None)) is None:
            return isinstance(value, float | complex) or self.owns(value)
        return any(word in str(dtype) for word in ("float", "complex", "half", "double"))

    def call(self, call: Call, tensors: list[Any], live: Sequence[int]) -> dict[str, Any]:
        """`call(tensors)`, with whatever the framework needs around it. The tensors at `live` are differentiated."""
        return call(tensors)

    def track(self, tensors: list[Any]) -> list[Any]:
        """The tensors, marked as needing a gradient if the framework has such a mark."""
        return tensors

    def is_detached(self, output: Any) -> bool:
        """Whether the framework holds an output constant."""
        return False

    def require_differentiable(self, gradients: Sequence[Any]) -> None:
        """Raise `Unsupported` if the framework would silently give these gradients a wrong gradient of their own."""

    def wants_gradient(self, value: Any) -> bool:
        return False

    def modules(self, values: dict[str, Any]) -> dict[str, Any]:
        """Those of `values` that hold parameters of their own."""
        return {}

    def state(self, module: Any) -> Iterator[tuple[str, Any]]:
        """The name and the array of each parameter and buffer."""
        return iter(())

    def is_parameter(self, value: Any) -> bool:
        return False

    def swapper(self, modules: Sequence[Any], originals: Sequence[Any]) -> Swap:
        """The way to make a call while the modules hold other arrays in place of `originals`, and then these again."""
        return lambda arrays, run: run()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Surrounds a whole check, and hands the caller's random state back."""
        python, numpy = random.getstate(), np.random.get_state()
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)

    def reseed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed % 2**32)

    def rewind(self, value: Any) -> Callable[[], None] | None:
        """If `value` is a random generator, a function that puts it back in its present state."""
        if isinstance(value, np.random.Generator):
            bits = value.bit_generator.state
            return lambda: setattr(value.bit_generator, "state", bits)
        if isinstance(value, np.random.RandomState):
            legacy = value.get_state()
            return lambda: value.set_state(legacy)
        if type(value) is random.Random:
            python = value.getstate()
            return lambda: value.setstate(python)
        return None
