"""The recorded calls of a package, to and from plain data. Nothing that is read is executed.

A file holds one function: its `examples`, or the reason `why` there are none. An example is a call in which each value
is JSON, or a dict of one key that tells its kind. A Module is its class, its constructor's arguments and its state.
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import json
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fuzzgrad.backends.hooks import Hooks
from fuzzgrad.corpus import store
from fuzzgrad.corpus.function_format import decode, encode
from fuzzgrad.errors import Unsupported, UsageError
from fuzzgrad.library import names
from fuzzgrad.program.dtypes import is_inexact
from fuzzgrad.program.files import read_text, write_text

FORMAT = 1
# The most elements in all the arrays of one example, and the most examples of one function.
MOST_ELEMENTS, MOST_EXAMPLES = 20_000, 6
_MAX_BYTES = 20_000_000
Data = Any


@dataclass
class Recorded:
    """`backend` is None unless there are `examples`. Without `floats`, no call has taken and returned float arrays."""

    name: str
    backend: str | None = None
    examples: list[Data] = field(default_factory=list)
    why: str = ""
    floats: bool = False

    def merge(self, other: Recorded) -> None:
        """Keep the best examples of both, and one of each `kind`."""
        self.backend = self.backend or other.backend
        ranked = sorted(self.examples + other.examples * (other.backend == self.backend), key=lambda e: e["rank"])
        self.examples = list({each["kind"]: each for each in reversed(ranked)}.values())
        self.examples = sorted(self.examples, key=lambda each: each["rank"])[:MOST_EXAMPLES]
        self.why = "" if self.examples else (other.why if other.floats >= self.floats else "") or self.why
        self.floats |= other.floats


def folder_of(corpus: Path, package: str) -> Path:
    return corpus / store.EXAMPLES / package


def save(corpus: Path, package: str, recorded: Recorded) -> None:
    """Merge with what earlier runs have recorded. A suffix tells `Foo` from `foo` on a disk that ignores case."""
    capitals = sum(1 << k for k, letter in enumerate(recorded.name) if letter.isupper())
    path = folder_of(corpus, package) / f"{recorded.name}{f'-{capitals % 4093:03x}' * bool(capitals)}.json"
    if path.exists():
        old = read(path, package)
        old.merge(recorded)
        recorded = old
    write_text(path, json.dumps({"format": FORMAT, **vars(recorded)}, allow_nan=False) + "\n")


def read(path: Path, package: str) -> Recorded:
    text = read_text(path, _MAX_BYTES)
    try:
        data = json.loads(text)
        if data.pop("format") != FORMAT:
            raise ValueError(f"this fuzzgrad reads only format {FORMAT}")
        found = Recorded(**data)
        if not (names.is_inside(found.name, package) and names.DOTTED.fullmatch(found.name)):
            raise ValueError(f"{found.name!r} is no name inside {package}")
        for example in found.examples:
            example["rank"], example["kind"] = list(map(float, example["rank"])), str(example["kind"])
        if found.examples and not isinstance(found.backend, str):
            raise ValueError("it names no back end")
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path}: cannot be read: {error}; repair or delete it") from None
    return found


class Writer:
    """Turns the values of one call into data, or raises `Unsupported`. `arrays` are those that it has met.

    `constructed` gives the arguments that a Module was made with. `invented` says that an array had no values to read.
    """

    def __init__(self, package: str, hooks: Hooks, constructed: Callable[[Any], tuple[Any, Any] | None]) -> None:
        self.package, self.hooks, self.constructed = package, hooks, constructed
        self.arrays: list[np.ndarray] = []
        self.invented, self._size = False, 0

    def __call__(self, value: Any) -> Data:
        torch = sys.modules.get("torch")
        if isinstance(value, enum.Enum):
            return {"member": [self._name(type(value)), value.name]}
        if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
            return value
        if type(value) is float:
            return {"float": str(value)}
        if type(value) in (list, tuple) or (torch and isinstance(value, torch.Size)):
            self._count(len(value))
            return {"list" if type(value) is list else "tuple": list(map(self, value))}
        if _is_named_tuple(type(value)):
            return {"fields": [self._name(type(value)), *map(self, value)]}
        if type(value) is dict and all(type(key) is str for key in value):
            return {"dict": {key: self(item) for key, item in value.items()}}
        if isinstance(value, np.generic):
            return self(value.item())
        if isinstance(value, np.ndarray) or self.hooks.owns(value):
            return self._array(value)
        if torch and isinstance(value, torch.dtype | torch.device):
            return {"dtype": str(value).removeprefix("torch.")} if isinstance(value, torch.dtype) else "cpu"
        if names.is_module_class(type(value)):
            return self._module(value)
        if names.name_of(type(value), self.package) and (fields := _init_fields(type(value))) is not None:
            return {"object": [self._name(type(value)), self({name: getattr(value, name) for name in fields})]}
        return {"named": self._name(value)}

    def _name(self, value: Any) -> str:
        if name := names.name_of(value, self.package):
            return name
        if callable(value) and hasattr(value, "__qualname__"):
            raise Unsupported("a function that is not one of the package's names cannot be stored")
        raise Unsupported(f"an object of the class {type(value).__name__} cannot be stored")

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MOST_ELEMENTS:
            raise Unsupported(f"its arguments have more than {MOST_ELEMENTS:,} elements")

    def _array(self, value: Any) -> Data:
        self._count(math.prod(value.shape))
        try:
            x = self.hooks.to_numpy(value)
        except Exception:
            x, self.invented = _stand_in(value, len(self.arrays)), True
        if self.hooks.is_sparse(value) or not (x.dtype.kind in "iub" or is_inexact(x.dtype)):
            raise Unsupported("only dense arrays of numbers can be stored")
        self.arrays.append(x)
        if not self.hooks.owns(value):
            return {"numpy": x}
        return {"marked" if self.hooks.wants_gradient(value) else "tensor": x}

    def _module(self, module: Any) -> Data:
        if (given := self.constructed(module)) is None or not names.is_inside(type(module).__module__, self.package):
            raise Unsupported(f"a {type(module).__name__} cannot be stored, since its constructor was not watched")
        state = {name: self._array(x) for name, x in self.hooks.state(module)}
        return {"module": [self._name(type(module)), *map(self, given), state, module.training]}


def _is_named_tuple(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_make")


def _init_fields(kind: Any) -> list[str] | None:
    """The attributes from which an object can be made again: a dataclass's fields, or none if its class takes none."""
    if not isinstance(kind, type):
        return None
    try:
        taken = list(inspect.signature(kind).parameters)
    except ValueError:  # It is written in C.
        return None
    fields = [each.name for each in dataclasses.fields(kind) if each.init] if dataclasses.is_dataclass(kind) else []
    return taken if set(taken) == set(fields) else None


def _stand_in(traced: Any, seed: int) -> np.ndarray:
    """Under `jit`, only shape and dtype are known. Most functions take a fraction, index 0 and a full mask."""
    try:
        dtype = np.dtype(str(traced.dtype).removeprefix("torch."))
    except TypeError:
        raise Unsupported("only dense arrays of numbers can be stored") from None
    if not is_inexact(dtype):
        return np.full(traced.shape, dtype.kind == "b", dtype)
    return np.random.default_rng(seed).uniform(0.1, 0.9, traced.shape).astype(dtype)


def as_json(data: Data) -> Data:
    """The arrays in a `Writer`'s data are written out only now, since most calls are not kept."""
    if isinstance(data, dict):
        return {key: as_json(item) for key, item in data.items()}
    return (
        list(map(as_json, data)) if isinstance(data, list) else encode(data) if isinstance(data, np.ndarray) else data
    )


def build(data: Data, package: str, hooks: Hooks) -> Any:
    """The value that a `Writer` made `data` of."""
    if not isinstance(data, dict):
        return data
    ((kind, value),) = data.items()

    def each(items: Any) -> Iterator[Any]:
        return (build(item, package, hooks) for item in items)

    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(each(value))
    if kind == "dict":
        return dict(zip(value, each(value.values()), strict=True))
    if kind in ("numpy", "tensor", "marked"):
        x = decode(value) if kind == "numpy" else hooks.from_numpy(decode(value), None)
        return hooks.track([x])[0] if kind == "marked" else x
    if kind == "module":
        args, kwargs, state = each([*value[1:3], {"dict": value[3]}])
        return _module(names.find(value[0], package), args, kwargs, state, bool(value[4]))
    if kind == "fields" and _is_named_tuple(made := names.find(value[0], package)):
        return made._make(each(value[1:]))
    if kind == "object" and _init_fields(made := names.find(value[0], package)) is not None:
        return made(**build(value[1], package, hooks))
    if kind == "member":
        return names.find(value[0], package)[value[1]]
    if kind == "dtype" and isinstance(dtype := vars(sys.modules["torch"]).get(value), sys.modules["torch"].dtype):
        return dtype
    return {"float": float, "named": lambda name: names.find(name, package)}[kind](value)


def _module(kind: Any, args: Any, kwargs: Any, state: dict[str, Any], training: bool) -> Any:
    if not names.is_module_class(kind):
        raise ValueError(f"{kind.__name__} is no Module")
    module = kind(*args, **kwargs).train(training)
    for name, x in (*module.named_parameters(), *module.named_buffers()):
        if name in state and x.is_leaf:
            x.requires_grad_(False).data = state[name].detach()
            x.requires_grad_(state[name].requires_grad)
    return module
