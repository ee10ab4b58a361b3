"""The protocol between the judge and a framework.

A back end is a declaration that imports no framework, and a *driver* module that does. A mode takes a function
`f(*variables, *constants) -> tuple` of the framework's tensors, and returns
`run(variables, constants, cotangents) -> (outputs, gradients)` on NumPy arrays. A driver either has a function with
the mode's name that does this, or the primitives from which `modes.py` composes it. A standalone script quotes a
driver's functions, so they may use only NumPy, the framework and each other.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from fuzzgrad.backends import modes
from fuzzgrad.backends.limits import Limit, Limited
from fuzzgrad.backends.recording import Recorder, calls_only_symbols
from fuzzgrad.backends.tables import OpTable, Spelling, merged
from fuzzgrad.errors import Unsupported, UsageError, unknown_name
from fuzzgrad.ops.reference import first_trip
from fuzzgrad.program.dtypes import NAMES, is_float, precision_of
from fuzzgrad.program.graph import Leaf, Node, Program, interpret

Run = Callable[..., Any]
# For each op, its spellings, and the limits of each of them.
Entries = dict[str, tuple[Spelling, ...]]
Limits = dict[str, list[tuple[Limit, ...]]]


@cache
def _version(package: str, requirement: str) -> str:
    """Reading a package's metadata takes as long as a small check. Another distribution may have brought it."""
    try:
        return importlib.metadata.version(re.split(r"[^\w.-]", requirement.strip("\"'"))[0])
    except importlib.metadata.PackageNotFoundError:
        return next(
            map(importlib.metadata.version, importlib.metadata.packages_distributions().get(package, [])), "unknown"
        )


@dataclass(frozen=True, kw_only=True)
class Mode:
    """A way to get gradients; a driver function for it has the mode's name.

    A `compiled` mode is also compared with `eager` on every program. With `order` 2, `run` takes a fourth list, a
    direction for each variable, and returns the gradients and the gradient of their product with the directions.
    `unavailable` is the reason why the mode cannot run, or a function that returns the reason or None.
    """

    compiled: bool = False
    order: int = 1
    unavailable: str | Callable[[], str | None] | None = None

    def obstacle(self) -> str | None:
        return self.unavailable() if callable(self.unavailable) else self.unavailable


@dataclass(frozen=True)
class Target:
    """Where a program runs. `agreement` gives, by dtype, the (atol, rtol) within which compiled must match eager."""

    backend: str
    mode: str = "eager"
    device: str | None = None
    agreement: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Missing:
    """Stands in a table for a name that this version of the framework lacks."""

    path: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise Unsupported(f"this version has no {self.path}")

    def __getattr__(self, name: str) -> _Missing:
        if name.startswith("__"):
            raise AttributeError(name)
        return self


@dataclass(frozen=True, kw_only=True)
class Backend:
    """A framework, declared without importing it.

    `table` returns the op table; each of its parameters receives the driver's global of that name, or a recording
    stand-in. `unsupported` gives the reason for each op that the table lacks. `refusals` is a regular expression for
    "ExceptionType: message" that marks an explicit refusal. `scalars` names the ops that take a Python number for an
    operand, if not all do. `devices` says that the driver has a global `DEVICE` to set. `max_size` caps the size of
    tensors. `fragile` says that the framework can corrupt its process, so a finding is confirmed in a new one.
    With `forks`, it survives a fork just after its import, so that a new process takes no new import.
    The gradient of a real loss in a complex z is d/dRe + i d/dIm, as in torch, or with `conjugates` its conjugate.
    """

    name: str
    table: Callable[..., OpTable]
    driver: str
    package: str  # The name to import.
    requirement: str  # The name to install.
    modes: Mapping[str, Mode] = field(default_factory=lambda: {"eager": Mode()})
    dtypes: tuple[str, ...] = ("float64", "float32")
    unsupported: Mapping[str, str] = field(default_factory=dict)
    refusals: str = r"^NotImplementedError"
    scalars: frozenset[str] | None = None
    devices: bool = False
    max_size: int | None = None
    fragile: bool = False
    conjugates: bool = False
    forks: bool = False
    # A second driver that is far quicker, since it leaves out part of the framework. Only a search uses it.
    shortcut_driver: ClassVar[str | None] = None
    # Whether `tune` may change a gradient, so that a finding must be confirmed without it.
    tuning_changes_results: ClassVar[bool] = False
    # The ops and spellings that start a compiler even in a mode that has none, and those that no compiler takes.
    compiling: ClassVar[frozenset[tuple[str, int]]] = frozenset()
    uncompilable: ClassVar[frozenset[tuple[str, int]]] = frozenset()

    @property
    def install(self) -> str:
        return f"pip install {shlex.join(shlex.split(self.requirement))}"

    def version(self) -> str | None:
        """The installed version, or None. Nothing is imported."""
        if importlib.util.find_spec(self.package) is None:
            return None
        return _version(self.package, self.requirement)

    @cached_property
    def module(self) -> ModuleType:
        try:
            return importlib.import_module(self.driver)
        except ImportError as error:
            raise UsageError(f"back end {self.name!r} cannot be imported ({error}); run: {self.install}") from error

    @cached_property
    def shortcut(self) -> ModuleType:
        """The shortcut's driver, or else the plain one."""
        return importlib.import_module(self.shortcut_driver) if self.shortcut_driver else self.module

    def composer(self, mode: str) -> str:
        """The function of `modes.py` that composes `mode`, unless the driver has its own."""
        if mode in self.modes and self.modes[mode].compiled:
            return "compiled_jvp" if mode.endswith("_jvp") else "compiled"
        return mode

    def gathers_tangents(self, mode: str) -> bool:
        """Whether `modes.py` gathers the result of `mode` from forward passes, which can then take any tangents."""
        return self.composer(mode) in modes.GATHERING and not hasattr(self.module, mode)

    def baselines(self, mode: str) -> list[str]:
        """The simpler modes whose rules `mode` also runs, closest last. A bug that shows there is filed under those."""
        simpler = ["eager", *["jvp"] * ("jvp" in mode.split("_")), *["second_order"] * (self.modes[mode].order == 2)]
        return [name for name in simpler if name in self.modes and name != mode]

    def conjugates_in(self, mode: str) -> bool:
        return self.conjugates or self.gathers_tangents(mode)

    def _table(self, lookup: Callable[[str], Any]) -> tuple[Entries, Limits]:
        entries: Entries = {}
        limits: Limits = {}
        for name, spellings in merged(self.table(*map(lookup, inspect.signature(self.table).parameters))).items():
            assert isinstance(spellings, tuple)
            entries[name] = tuple(each.entry if isinstance(each, Limited) else each for each in spellings)
            limits[name] = [each.limits if isinstance(each, Limited) else () for each in spellings]
        for limit in (limit for op in limits.values() for spelling in op for limit in spelling):
            for mode in set(limit.modes or ()) - set(self.modes):
                raise unknown_name(f"mode in the table of {self.name}:", mode, self.modes)
        return entries, limits

    @cached_property
    def ops(self) -> Entries:
        """The table, bound to the framework."""
        return self._bound[0]

    @property
    def missing(self) -> list[str]:
        """The names that the table asks for and this version lacks. Each costs only the entries that use it."""
        return self._bound[1]

    @cached_property
    def _bound(self) -> tuple[Entries, list[str]]:
        # The entries must hold the framework's own modules, which compilers trace, so the gaps are filled for a moment.
        driver, missing = self.module, list[str]()
        with contextlib.ExitStack() as undo:
            while True:
                try:
                    return self._table(lambda name: getattr(driver, name))[0], missing
                except AttributeError as error:
                    owner, name = error.obj, error.name
                    if not (name and isinstance(owner, ModuleType | type)) or owner is driver or hasattr(owner, name):
                        raise
                    missing.append(f"{owner.__name__}.{name}")
                    setattr(owner, name, _Missing(missing[-1]))
                    undo.callback(delattr, owner, name)

    @cached_property
    def _recorder(self) -> tuple[Recorder, Entries, Limits]:
        recorder = Recorder(lambda: self.version() and self.module)
        return recorder, *self._table(recorder.symbol)

    @cached_property
    def spellings(self) -> dict[str, int]:
        """Each op of the table, with the number of ways to write it."""
        return {name: len(entry) for name, entry in self._recorder[1].items()}

    def limits(self, node: Node) -> tuple[Limit, ...]:
        declared = self._recorder[2].get(node.op)
        return declared[node.spelling % len(declared)] if declared else ()

    def has_op(self, op: str, mode: str, dtype: str) -> bool:
        """Whether the limits leave the op a spelling in this mode and dtype. A complex one brings its real one."""
        return any(
            all(each.allows(mode) and {dtype, precision_of(dtype)} & {*(each.dtypes or [dtype])} for each in limits)
            for limits in self._recorder[2][op]
        )

    def require_mode(self, mode: str) -> None:
        if mode not in self.modes:
            raise unknown_name(f"mode of {self.name}:", mode, self.modes)
        if obstacle := self.modes[mode].obstacle():
            raise UsageError(f"mode {mode!r} of {self.name} is unavailable: {obstacle}")

    def why_not(self, op: str) -> str:
        return self.unsupported.get(op, f"the {self.name} back end has no entry for {op}")

    def takes_any_arrays(self, node: Node) -> bool:
        """Whether the entry calls nothing but the framework, which leaves nothing that could decline a call."""
        entry = self._recorder[1].get(node.op)
        return entry is not None and not node.bodies and calls_only_symbols(entry[node.spelling % len(entry)])

    def spell(self, node: Node, names: Sequence[str], operands: Sequence[Any], dtypes: Sequence[str]) -> list[str]:
        """The call as source lines in the framework's API; the last is an expression. Raises `Unsupported`."""
        recorder, table, _ = self._recorder
        if node.op not in table:
            raise Unsupported(self.why_not(node.op))
        attrs, definitions, own = dict(node.attrs), [], len(operands)
        for key, body in node.bodies.items():
            values, kinds = first_trip(body, operands, dtypes)

            def write(_: int, inner: Node, names: list[str], known: Any = (values, kinds)) -> list[str]:
                return self.spell(inner, names, *([each[a] for a in inner.args] for each in known))

            definitions += body.written(key, names, write)
            attrs[key], own = recorder.symbol(key), len(body.results)
        names, operands, dtypes = names[:own], operands[:own], dtypes[:own]
        arrays = [isinstance(x, np.ndarray) for x in operands]
        if self.scalars is not None and node.op not in self.scalars and not all(arrays):
            raise Unsupported(f"{node.op} takes no Python scalar")
        spelling = table[node.op][node.spelling % len(table[node.op])]
        with recorder.lock:
            symbols: dict[str, Any] = {}
            for name, x, dtype, is_array in zip(names, operands, dtypes, arrays, strict=True):
                if is_array and name not in symbols:
                    symbols[name] = recorder.tensor(name, x.shape, dtype if is_float(x) else NAMES[x.dtype])
            args = [symbols[name] if a else x for name, x, a in zip(names, operands, arrays, strict=True)]
            return definitions + recorder.lines(lambda: spelling(*args, **attrs))

    def refuses(self, error: BaseException) -> bool:
        text = f"{type(error).__name__}: {error}"
        return isinstance(error, Unsupported) or re.search(self.refusals, text, re.DOTALL) is not None

    def function(self, program: Program) -> Callable[..., tuple[Any, ...]]:
        """`program` as a function of the framework's tensors."""
        inputs = [*program.variables, *program.constants]
        start = [step.value if isinstance(step, Leaf) and step.is_scalar else None for step in program.steps]
        outputs, nodes = program.outputs, list(program.nodes.items())
        calls = {i: self._call(node) for i, node in nodes}

        def f(*tensors: Any) -> tuple[Any, ...]:
            values = list(start)
            for i, tensor in zip(inputs, tensors, strict=True):
                values[i] = tensor
            interpret(nodes, values, lambda i, node, operands: calls[i](operands))
            return tuple([values[i] for i in outputs])

        return f

    def _call(self, node: Node) -> Callable[[list[Any]], Any]:
        """The entry of a loop or a branch gets only its own operands, and each body as a closure over the others."""
        if node.op not in self.ops:
            raise Unsupported(self.why_not(node.op))
        entry, attrs, bodies = self.ops[node.op][node.spelling % len(self.ops[node.op])], node.attrs, node.bodies
        if not bodies:
            return lambda operands: entry(*operands, **attrs)
        inner = {key: [self._call(each) for each in body.nodes] for key, body in bodies.items()}
        own = min(len(body.results) for body in bodies.values())

        def closure(key: str, closed: list[Any]) -> Callable[..., Any]:
            def body(*parameters: Any) -> Any:
                results = bodies[key].run([*parameters, *closed], lambda k, _, operands: inner[key][k](operands))
                return results[0] if own == 1 else tuple(results)

            return body

        return lambda operands: entry(
            *operands[:own], **{**attrs, **{key: closure(key, operands[own:]) for key in inner}}
        )

    def prepare(self, f: Callable[..., Any], mode: str, driver: Any = None) -> Run:
        """The `run` for `f`, in a mode or in "forward". It serves any inputs of the same shapes."""
        driver = driver or self.module
        if own := getattr(driver, mode, None):
            return own(f)
        if mode in self.modes and self.modes[mode].compiled:
            return getattr(modes, self.composer(mode))(driver, f, mode)
        return getattr(modes, mode)(driver, f)

    def begin_program(self, device: str | None) -> None:
        """Called before each generated program is prepared."""
        if self.devices:
            vars(self.module)["DEVICE"] = device or "cpu"

    def tune(self) -> None:
        """Called once in a process that does nothing but judge programs, whose global settings are ours to change."""
        getattr(self.module, "tune", lambda: None)()
