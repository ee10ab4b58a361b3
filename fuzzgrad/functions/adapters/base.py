"""What `check` needs from a framework. Arrays cross this boundary as NumPy arrays."""

from __future__ import annotations

import contextlib
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzgrad.errors import Unsupported
from fuzzgrad.strategies.spec_values import lay_out

Arrays = Sequence[np.ndarray]
# From the framework's arrays, one for each leaf, to its float outputs by name.
Call = Callable[[list[Any]], dict[str, Any]]
Lend = Callable[[Sequence[Any], Callable[[], Any]], Any]


class Broken(Exception):
    """A contract of the backward pass is broken, whatever the numbers are."""

    def __init__(self, kind: str, reason: str, input: str | None = None) -> None:
        super().__init__(reason)
        self.kind, self.input = kind, input


@dataclass(frozen=True)
class Setup:
    """How to call: which leaves are differentiated, and the circumstances that should make no difference."""

    live: tuple[int, ...]
    names: tuple[str, ...]
    layouts: tuple[str, ...]
    seed: int = 0
    cotangent_layout: str = "contiguous"
    # "fan-out" adds a residual branch, "twice" uses the function twice in one graph, and "interleaved" calls it on
    # other values between the forward and the backward pass.
    context: str = "alone"
    # Whether to run the backward pass a second time, to see that it repeats.
    repeat: bool = True


@dataclass
class Pulled:
    """Gradients of the live leaves, from one backward pass and from its repeat. None stands for no gradient."""

    grads: list[np.ndarray | None]
    again: list[np.ndarray | None] | None = None
    # Outputs that the framework regards as constants.
    detached: list[str] = field(default_factory=list)


class Adapter:
    """The defaults suit a framework whose arrays are NumPy's."""

    name: str
    # The gradient of a real loss in z is d/dRe + i d/dIm in torch, and the conjugate of that in JAX and autograd.
    conjugates = False
    layouts: tuple[str, ...] = ()
    cotangent_layouts: tuple[str, ...] = ()
    contexts: tuple[str, ...] = ()
    # Whether each new shape costs a compilation.
    compiles = False
    differentiates_numbers = True
    # Whether a derivative may be written for fewer shapes than the function happens to accept.
    derivative_sets_shapes = False
    # Whether the elements of one array may be unlike quantities, as the parameters of a fit are.
    elements_have_units = False

    def owns(self, value: Any) -> bool:
        return isinstance(value, np.ndarray | np.floating | np.complexfloating)

    def to_numpy(self, value: Any) -> np.ndarray:
        """A copy. Raises `Unsupported` for an array that NumPy cannot hold."""
        return np.array(value)

    def from_numpy(self, array: np.ndarray, like: Any, layout: str) -> Any:
        """A copy, on the device of `like`."""
        return lay_out(array, layout)

    def layout_of(self, value: Any) -> str:
        """The layout in which the user's own array is passed on."""
        column_major = isinstance(value, np.ndarray) and np.isfortran(value) and "transposed" in self.layouts
        return "transposed" if column_major else "contiguous"

    def is_output(self, value: Any) -> bool:
        """Whether a leaf of the result holds floats."""
        dtype = str(getattr(value, "dtype", None))
        return isinstance(value, float | complex) or "float" in dtype or "complex" in dtype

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

    def lender(self, modules: Sequence[Any], originals: Sequence[Any]) -> Lend:
        """The way to make a call while the modules hold other arrays in place of `originals`, and then these again."""
        return lambda arrays, run: run()

    def refuses(self, error: Exception) -> bool:
        """Whether `error` is the framework saying that it has no such derivative."""
        return isinstance(error, NotImplementedError | Unsupported)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Surrounds a whole check, and hands the caller's random state back."""
        python, numpy = random.getstate(), np.random.get_state()
        try:
            # The cases are extreme on purpose, and the overflows that they cause are no news.
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)

    def precision(self, double: bool) -> contextlib.AbstractContextManager[None]:
        """Surrounds calls that need 64-bit numbers, if `double`."""
        return contextlib.nullcontext()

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

    def bind(self, call: Call, likes: Sequence[Any]) -> Program:
        raise NotImplementedError


class Program:
    """One function in one framework."""

    # Whether `derivative` takes the cotangents as further arguments.
    derivative_takes_cotangents = True

    def __init__(self, adapter: Adapter, call: Call, likes: Sequence[Any]) -> None:
        self.adapter, self.call, self.likes = adapter, call, likes

    def inputs(self, arrays: Arrays, setup: Setup) -> list[Any]:
        self.adapter.reseed(setup.seed)
        return [self.adapter.from_numpy(*each) for each in zip(arrays, self.likes, setup.layouts, strict=True)]

    def values(self, arrays: Arrays, setup: Setup) -> dict[str, np.ndarray]:
        return {name: self.adapter.to_numpy(y) for name, y in self.call(self.inputs(arrays, setup)).items()}

    def pull(self, arrays: Arrays, cotangents: Sequence[np.ndarray | None], setup: Setup) -> Pulled:
        """Reverse mode. A cotangent of None leaves that output unused."""
        raise NotImplementedError

    def push(self, arrays: Arrays, index: int, tangent: np.ndarray, setup: Setup) -> list[np.ndarray]:
        """Forward mode: the tangents of the outputs, for a tangent of one leaf."""
        raise Unsupported(f"{self.adapter.name} has no forward mode")

    def derivative(self, setup: Setup, outputs: int) -> Program:
        """The backward pass as a function of the leaves and then of one cotangent for each output."""
        raise Unsupported(f"{self.adapter.name} has no second derivatives")

    def require_unchanged(self, values: Sequence[Any], arrays: Arrays, names: Sequence[str], by: str) -> None:
        for value, array, name in zip(values, arrays, names, strict=True):
            now = self.adapter.to_numpy(value)
            if now.shape != array.shape or now.tobytes() != array.tobytes():
                raise Broken("mutation", f"{by} overwrites {name}, which its caller may still need", name)


def substitute(values: Sequence[Any], indices: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changed = dict(zip(indices, new, strict=True))
    return [changed.get(i, value) for i, value in enumerate(values)]


def gradient_names(setup: Setup) -> list[str]:
    return [f"gradient of {setup.names[i]}" for i in setup.live]
