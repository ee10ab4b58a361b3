"""What `check` and `fuzz` need besides a driver: the framework's own arrays, its modules and its random state."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuzzgrad.arrays.layouts import lay_out
from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.weights import is_keras_layer, substitute, weights_of
from fuzzgrad.errors import Unsupported, UsageError

# From the framework's tensors, one for each array of a call, to its float outputs by name.
Call = Callable[[list[Any]], dict[str, Any]]


class Pattern(NamedTuple):
    """Where a sparse array has its values."""

    layout: str
    shape: tuple[int, ...]
    indices: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Reached:
    """What a call was seen to use besides its arguments: outermost `modules`, and `tensors` that get a gradient.

    The `stale` tensors reach the result through something that was computed before the call, and does not follow them.
    """

    modules: Sequence[Any] = ()
    tensors: Sequence[Any] = ()
    stale: Sequence[Any] = ()


@dataclass(frozen=True)
class Step:
    """One call inside a user's function, with its arguments, in the module at `path`.

    `rule` names its backward rule, and is None if it cuts the gradient off. A `custom` rule is not the framework's own.
    `cotangents` are those that its float outputs got, by position, or None where the framework does not tell.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    path: str
    name: str
    rule: str | None
    custom: bool
    cotangents: dict[int, Any] | None


def require_built(values: Iterable[Any]) -> None:
    if not all(layer.built for layer in filter(is_keras_layer, values)):
        raise UsageError("a Keras layer that is not built has no weights yet; call it once before it is checked")


class Hooks:
    """The defaults serve any back end, plug-ins too. One object serves one call of `check` or `fuzz`."""

    # What a search may vary besides values and shapes. See `Case`.
    layouts: tuple[str, ...] = ()
    cotangent_layouts: tuple[str, ...] = ()
    contexts: tuple[str, ...] = ()
    # Whether each new shape costs a compilation.
    compiles = False
    differentiates_numbers = True
    # The modes that give a gradient, of which the first that the function allows is used. See `modes.py`.
    reverse_modes: tuple[str, ...] = ("eager",)
    # Whether a function can tell one array that is given twice from two equal ones.
    has_identity = False
    # What a backward pass that was not written to be differentiated raises, besides the back end's refusals.
    second_order_refusals = r"Tracer\w+Error|ConcretizationTypeError|loop of ufunc|argument must be a|with a sequence"
    # Whether the gradient of each input needs a backward pass of its own.
    one_input_a_pass = False

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._trained: set[int] = set()
        # Each layer, with the place in a call of each of its weights.
        self._layers: list[tuple[Any, dict[str, int]]] = []
        self._substituted = contextlib.ExitStack()

    def driver(self, originals: Sequence[Sequence[Any]], nested: bool = False) -> Any:
        """The driver for a call whose variables and constants stand for the user's `originals`.

        With `nested`, its forward mode is taken twice.
        """
        return self.backend.module

    def owns(self, value: Any) -> bool:
        """Whether `value` is an array that the framework can differentiate."""
        native = type(value).__module__.partition(".")[0] == self.backend.package and hasattr(value, "shape")
        return native or isinstance(value, np.ndarray | np.floating | np.complexfloating)

    def to_numpy(self, value: Any) -> np.ndarray:
        """A copy of an argument. Raises `Unsupported` for an array that NumPy cannot hold."""
        if isinstance(value, np.ndarray | np.generic | float | complex):
            return np.array(value)
        try:
            return np.array(self.backend.prepare(lambda: (value,), "forward")([], [])[0])
        except (TypeError, ValueError) as error:
            raise Unsupported(f"a {type(value).__name__} cannot be read as a dense array") from error

    def is_sparse(self, value: Any) -> bool:
        """Such an array is checked on its pattern: `to_numpy` gives its stored values."""
        return False

    def pattern(self, sparse: Any) -> Pattern:
        raise NotImplementedError

    def with_values(self, pattern: Pattern, values: Any) -> Any:
        raise NotImplementedError

    def from_numpy(self, array: np.ndarray, pattern: Pattern | None) -> Any:
        """An argument for `check` with these values."""
        return array

    def layout_of(self, value: Any) -> str:
        """The layout in which the user's own array is passed on."""
        column_major = isinstance(value, np.ndarray) and np.isfortran(value) and "transposed" in self.layouts
        return "transposed" if column_major else "contiguous"

    def strides_of(self, cotangent: Any) -> str:
        """The one of `cotangent_layouts` that is most like this array's."""
        return "contiguous"

    def lay_out(self, array: np.ndarray, layout: str, original: Any) -> np.ndarray:
        return lay_out(array, layout)

    def is_output(self, value: Any) -> bool:
        """Whether a leaf of the result holds floats."""
        if (dtype := getattr(value, "dtype", None)) is None:
            return isinstance(value, float | complex) or self.owns(value)
        return any(word in str(dtype) for word in ("float", "complex", "half", "double"))

    def call(self, call: Call, tensors: list[Any], live: Sequence[int]) -> dict[str, Any]:
        """`call(tensors)`, with whatever the framework needs around it. The tensors at `live` are differentiated."""
        self.assign(tensors)
        return call(tensors)

    def works_in_place(self) -> bool:
        """Whether the function has been seen to write to an argument that it differentiates."""
        return False

    def track(self, tensors: list[Any]) -> list[Any]:
        """The tensors, marked as needing a gradient if the framework has such a mark."""
        return tensors

    def is_detached(self, output: Any) -> bool:
        """Whether the framework holds an output constant."""
        return False

    def require_differentiable(self, gradients: Sequence[Any]) -> None:
        """Raise `Unsupported` if the framework would silently give these gradients a wrong gradient of their own."""

    def wants_gradient(self, value: Any) -> bool:
        return id(value) in self._trained

    def modules(self, values: dict[str, Any]) -> dict[str, Any]:
        """Those of `values` that hold parameters of their own."""
        require_built(values.values())
        return {name: value for name, value in values.items() if weights_of(self.backend.module, value)}

    def paths(self, modules: Mapping[str, Any]) -> dict[int, str]:
        """The path of each of the named modules and of each module inside them, by its id."""
        return {}

    def state(self, module: Any) -> Iterator[tuple[str, Any]]:
        """The name and the array of each parameter and buffer."""
        for name, (x, trained) in weights_of(self.backend.module, module).items():
            self._trained.update([id(x)] * trained)
            yield name, x

    def is_parameter(self, value: Any) -> bool:
        return id(value) in self._trained

    def reached(self, run: Callable[[], Any]) -> Reached:
        """What `run` uses, which calls the function. A framework with no state in its functions need not call it."""
        return Reached()

    def hold(self, modules: Sequence[Any], held: Mapping[int, Any]) -> None:
        """From now until the end of `scope`, the tensors at these places of a call go into what the function holds."""
        places = {id(x): i for i, x in held.items()}
        for module in modules:
            self._layers.append((module, {name: places[id(x)] for name, x in self.state(module) if id(x) in places}))

    def assign(self, tensors: list[Any]) -> None:
        """Put the tensors of a call into what the function holds."""
        if self._layers:
            changes = [(layer, {name: tensors[i] for name, i in places.items()}) for layer, places in self._layers]
            substitute(self._substituted, self.backend.module, changes)

    def steps(self, forward: Callable[[], Any], backward: Callable[[], Any], paths: Mapping[int, str]) -> list[Step]:
        """The steps of the function, from a call of one of these passes. `paths` names its modules by their ids."""
        return []

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Surrounds a whole check, and hands the caller's random state back."""
        python, numpy = random.getstate(), np.random.get_state()
        try:
            yield
        finally:
            self._substituted.close()
            self._layers.clear()
            random.setstate(python)
            np.random.set_state(numpy)

    def warm_up(self) -> None:
        """In a new process, load what a first call would. The process may then fork, so start no thread."""

    def settings(self) -> dict[str, Any]:
        """The framework's global settings that change results, for `adopt` in another process."""
        return {}

    def adopt(self, settings: dict[str, Any]) -> None:
        pass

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
