"""A stand-in for a framework that writes down what a table entry does, so that scripts come from the same table."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from fuzzgrad.program.imports import follow
from fuzzgrad.program.source import Code, literal

_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
}
_COMPARISONS = {"gt": ">", "lt": "<", "ge": ">=", "le": "<="}


class Recorder:
    """Collects the statements of one call. An assignment, an update in place and `named` each make one.

    `driver` imports the module whose globals the symbols stand for, or gives None if the framework is not installed.
    """

    def __init__(self, driver: Callable[[], Any] = lambda: None) -> None:
        self.driver, self.lock = driver, threading.Lock()
        self.statements: list[str] = []

    def symbol(self, text: str) -> Symbol:
        return Symbol(text, self)

    def tensor(self, name: str, shape: tuple[int, ...], dtype: str) -> Symbol:
        """An operand. Entries may branch on its `shape` and `ndim`; `str(x.dtype)` ends in the dtype's name."""
        symbol, kind = Symbol(name, self), Symbol(f"{name}.dtype", self)
        vars(kind)["_shown"] = dtype
        vars(symbol).update(shape=shape, ndim=len(shape), dtype=kind)
        return symbol

    def lines(self, call: Callable[[], Any]) -> list[str]:
        self.statements = []
        result = call()
        bare = isinstance(result, Symbol) and result._bracketed
        return [*self.statements, repr(result)[1:-1] if bare else literal(result)]


class Symbol(Code):
    """An expression. Whatever is done to it gives a longer one."""

    __array_ufunc__ = None

    def __init__(self, text: str, recorder: Recorder, bracketed: bool = False) -> None:
        super().__init__(f"({text})" if bracketed else text)
        self._recorder, self._bracketed, self._shown = recorder, bracketed, self._text

    def __str__(self) -> str:
        return self._shown

    def __getattr__(self, name: str) -> Symbol:
        if name.startswith("__") or not name.isidentifier():
            raise AttributeError(name)
        return Symbol(f"{self._text}.{name}", self._recorder)

    def __call__(self, *args: Any, **kwargs: Any) -> Symbol:
        if not all(key.isidentifier() for key in kwargs):
            raise TypeError(f"not a keyword: {list(kwargs)}")
        parts = [*map(self._argument, args), *(f"{key}={self._argument(value)}" for key, value in kwargs.items())]
        return Symbol(f"{self._text}({', '.join(parts)})", self._recorder)

    def _argument(self, value: Any) -> str:
        """A lambda is recorded by calling it."""
        if not inspect.isfunction(value):
            return literal(value)
        names = list(inspect.signature(value).parameters)
        return f"lambda{' ' * bool(names)}{', '.join(names)}: {literal(value(*map(self._recorder.symbol, names)))}"

    def __getitem__(self, key: Any) -> Symbol:
        return Symbol(f"{self._text}[{_subscript(key)}]", self._recorder)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self._text.isidentifier():
            self._recorder.statements.append(f"out = {self._text}")
            self._text, self._bracketed = "out", False
        self._recorder.statements.append(f"{self._text}[{_subscript(key)}] = {literal(value)}")

    def __iadd__(self, other: Any) -> Symbol:
        self._recorder.statements.append(f"{self._text} += {literal(other)}")
        return self

    def __imul__(self, other: Any) -> Symbol:
        self._recorder.statements.append(f"{self._text} *= {literal(other)}")
        return self

    def __neg__(self) -> Symbol:
        return Symbol(f"-{self._text}", self._recorder, True)

    def __pos__(self) -> Symbol:
        return Symbol(f"+{self._text}", self._recorder, True)

    def __abs__(self) -> Symbol:
        return Symbol(f"abs({self._text})", self._recorder)

    def __bool__(self) -> bool:
        raise TypeError(f"a table entry may not branch on {self._text}, only on shapes and attributes")

    def __iter__(self) -> Any:
        raise TypeError(f"a table entry may index {self._text}, but not iterate over it")


def named(name: str, value: Any) -> Any:
    """`value`, which a script then computes once and keeps under `name`. An update in place needs that."""
    if not isinstance(value, Symbol):
        return value
    value._recorder.statements.append(f"{name} = {value!r}")
    return value._recorder.symbol(name)


def resolved(namespace: Any) -> Any:
    """The framework's own namespace, also for a symbol that stands for it."""
    return follow(namespace._recorder.driver(), namespace._text) if isinstance(namespace, Symbol) else namespace


def quoted(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`. A script quotes the function, which may therefore branch on values."""
    for x in args:
        if isinstance(x, Symbol):
            return x._recorder.symbol(function.__name__)(*args)
    return function(*args)


@cache
def calls_only_symbols(entry: Callable[..., Any]) -> bool:
    """Whether a table entry is a symbol, or a plain function that refers to no callable but symbols and built-ins."""
    if not inspect.isfunction(entry):
        return isinstance(entry, Symbol)
    used = inspect.getclosurevars(entry)
    values = [*used.nonlocals.values(), *used.globals.values(), *(entry.__defaults__ or ())]
    return all(isinstance(value, Symbol | dict | str | int | float | None) for value in values)


def _subscript(key: Any) -> str:
    if isinstance(key, slice):
        ends = ["" if end is None else literal(end) for end in (key.start, key.stop, key.step)]
        return ":".join(ends if ends[2] else ends[:2])
    if isinstance(key, tuple) and key:
        return ", ".join(map(_subscript, key)) + "," * (len(key) == 1)
    return literal(key)


def _operand(value: Any) -> str:
    text = literal(value)
    return f"({text})" if text.startswith("-") else text


def _define(method: str, sign: str, reflected: bool) -> None:
    def operate(self: Symbol, other: Any) -> Symbol:
        left, right = (other, self) if reflected else (self, other)
        return Symbol(f"{_operand(left)} {sign} {_operand(right)}", self._recorder, True)

    setattr(Symbol, f"__{'r' * reflected}{method}__", operate)


for _method, _sign in {**_OPERATORS, **_COMPARISONS}.items():
    _define(_method, _sign, False)
    if _method in _OPERATORS:
        _define(_method, _sign, True)
