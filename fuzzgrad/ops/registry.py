"""One record for each op, and the catalogue that holds them."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import entry_points
from typing import Any, TypeVar

from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.ops.domains import REAL, Domain
from fuzzgrad.ops.draw import Call, Draw, broadcasting, one_array
from fuzzgrad.program.dtypes import COMPLEX, is_complex

Forward = TypeVar("Forward", bound=Callable[..., Any])
Domains = Domain | Sequence[Domain]
_FAMILIES = """elementwise reductions shapes indexing products linalg factors special signals nn activations losses
classification norms distances layers spatial pooling resampling recurrent scatters sparse dropout views control
complex_values empty"""
# These make a complex result of real operands, and take no complex one.
_FROM_REALS = ("rfft", "polar")
_REGISTERED: dict[str, Op] = {}


@dataclass(frozen=True)
class Op:
    """The mathematics of an op. `forward(*operands, **attrs)` in float64 is its definition.

    `domain` is one domain for all float operands, one for each operand, or a function of the call that returns
    either; that function may read only shapes, attributes and operands given by `Draw.constant`.
    `kinks` and `poles` take the call too, and return distances that must stay away from zero: to a corner or a
    tie, and to a jump or a blow-up. A kink that no change of the inputs leaves, as in `maximum(x, x)`, is smooth.
    `kink_terms` gives the size of terms that the op computes and then compares. Their rounding can cross a kink.
    A `flat` op is piecewise constant, so no gradient flows through it. An `elementwise` op broadcasts its operands.

    `on_complex` is the record for calls that have a complex operand, if the op takes one. With `mixes`, the others
    may then be real. `expand` defines a loop or a branch by other ops; see `ops/control.py`.
    """

    name: str
    forward: Callable[..., Any]
    draw: Callable[[Draw], Call]
    domain: Domains | Callable[..., Domains] = REAL
    kinks: Callable[..., Any] | None = None
    poles: Callable[..., Any] | None = None
    flat: bool = False
    elementwise: bool = False
    on_complex: Op | None = None
    mixes: bool = False
    takes_empty: bool = False
    expand: Callable[..., Any] | None = None
    kink_terms: Callable[..., float] | None = None

    def for_operands(self, operands: Sequence[Any]) -> Op:
        """The record that holds for a call on these values."""
        if not any(map(is_complex, operands)):
            return self
        if self.on_complex is None:
            raise ValueError(f"{self.name} takes no complex operand")
        return self.on_complex

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """Each attribute with its default. Attributes are the forward's keyword-only parameters."""
        if not inspect.isfunction(self.forward):
            return {}
        listed = inspect.signature(self.forward).parameters.values()
        return {p.name: p.default for p in listed if p.kind is p.KEYWORD_ONLY}

    def is_default(self, key: str, value: Any) -> bool:
        default = self.parameters[key]
        return type(value) is type(default) and bool(value == default)

    def domains(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Sequence[Domain]:
        """A domain for each operand."""
        given = self.domain(*operands, **attrs) if callable(self.domain) else self.domain
        if isinstance(given, Domain):
            return [given] * len(operands)
        return [*given, *[REAL] * len(operands)][: len(operands)]


def op(draw: Callable[[Draw], Call], name: str | None = None, **options: Any) -> Callable[[Forward], Forward]:
    """Add the decorated forward to the catalogue, under its name less a trailing underscore. See `Op`."""

    def register(forward: Forward) -> Forward:
        entry = Op(name or forward.__name__.rstrip("_"), forward, draw, **options)
        if not entry.name.isidentifier() or entry.name in _REGISTERED:
            raise UsageError(f"an op needs a name of its own that is an identifier; got {entry.name!r}")
        _REGISTERED[entry.name] = entry
        return forward

    return register


def unary(name: str, forward: Callable[..., Any], **options: Any) -> None:
    """Add an elementwise op of one operand."""
    op(one_array(), name, elementwise=True, **options)(forward)


def binary(name: str, forward: Callable[..., Any], **options: Any) -> None:
    """Add an elementwise op of two operands that broadcast."""
    op(broadcasting(), name, elementwise=True, **options)(forward)


def amend(names: str, change: Callable[[Op], dict[str, Any]]) -> None:
    """Give new fields to ops that are in the catalogue already. `names` are split at spaces."""
    for name in names.split():
        _REGISTERED[name] = replace(_REGISTERED[name], **change(_REGISTERED[name]))


@cache
def catalogue() -> Mapping[str, Op]:
    """Every op by name: ours, then those of plug-ins."""
    for family in _FAMILIES.split():
        importlib.import_module(f"fuzzgrad.ops.{family}")
    for plugin in entry_points(group="fuzzgrad.ops"):
        try:
            plugin.load()
        except Exception as error:
            raise UsageError(f"the op plug-in {plugin.name!r} failed to load: {error!r}") from error
    return _REGISTERED


def find_op(name: str) -> Op:
    if name not in catalogue():
        raise unknown_name("op", name, catalogue())
    return catalogue()[name]


def default_ops(available: Collection[str], dtype: str) -> list[str]:
    """What is drawn unless ops are named: in a complex dtype, only those that take or make complex values."""
    wanted = (name for name, op in catalogue().items() if dtype not in COMPLEX or op.on_complex or name in _FROM_REALS)
    return [name for name in wanted if name in available]
