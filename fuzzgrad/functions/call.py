"""A user's call, taken apart into named arrays and a function of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzgrad.arrays.domains import InputDomain, parse_domain
from fuzzgrad.backends.hooks import Hooks
from fuzzgrad.errors import Unsupported, UsageError, unknown_name
from fuzzgrad.functions import recognise, trees
from fuzzgrad.functions.callables import argument_names, captured, identify, owner
from fuzzgrad.functions.jacobian import JacobianSubject, derivatives, first_argument, parse_bounds
from fuzzgrad.functions.subject import FunctionSubject
from fuzzgrad.program.dtypes import is_inexact
from fuzzgrad.strategies.specs import Spec, dimensions


@dataclass(eq=False)
class Argument:
    """One array among the arguments, or a parameter or buffer of a module."""

    name: str
    example: np.ndarray
    # What the user passed: the framework's own array, a number or a spec.
    original: Any
    # The place among the flattened arguments, or None for what a module holds.
    slot: int | None
    live: bool = False
    domain: InputDomain = field(default_factory=InputDomain)

    @property
    def spec(self) -> Spec | None:
        return self.original if isinstance(self.original, Spec) else None

    @property
    def in_module(self) -> bool:
        return self.slot is None


@dataclass(frozen=True)
class Request:
    """The arguments of `check` and `fuzz` that describe the function."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    wrt: Any
    jac: Any
    hess: Any
    bounds: Any
    domains: Mapping[str, Any]
    backend: str | None
    reference: Callable[..., Any] | None

    def __post_init__(self) -> None:
        __tracebackhide__ = True
        if not callable(self.fn):
            raise UsageError(f"the first argument is the function to check, got {type(self.fn).__name__}")
        if self.reference is not None and (not callable(self.reference) or self.jac is not None):
            raise UsageError("reference must be a function that the framework can differentiate, so not with jac=")


class UserCall:
    """`subject` and `reference` take one NumPy array for each of `arguments`."""

    def __init__(self, request: Request, rng: np.random.Generator) -> None:
        fn, args = request.fn, request.args
        if request.jac is not None:
            args = (first_argument(args), *args[1:])
        self.name, self.identity = identify(fn)
        self.unchecked: dict[str, str] = {}
        self.notes: list[str] = []
        self.calls = 0
        self._positions = argument_names(fn, len(args))
        self._keywords = list(request.kwargs)
        roots = list(zip([*self._positions, *self._keywords], [*args, *request.kwargs.values()], strict=True))
        parts = [trees.flatten(value, name) for name, value in roots]
        taken: set[str] = set()
        flat = [(trees.unique(name, taken), value) for leaves, _ in parts for name, value in leaves]
        self._rebuilds = [rebuild for _, rebuild in parts]
        self._values = [value for _, value in flat]
        self.has_jac = request.jac is not None
        self.hooks: Hooks = recognise.choose(fn, self._values, request.backend, request.jac, request.hess)
        wanted = self._wanted(request.wrt)

        specs = [value for value in self._values if isinstance(value, Spec)]
        # Unequal sizes, so that the first case already tells the axes apart.
        self.spec_sizes = {name: (3 + i % 4,) for i, name in enumerate(dimensions(specs))}
        # As in SciPy, `jac` is the derivative in the first argument, and the others are data.
        open_to_us = flat[: len(parts[0][0])] if self.has_jac else flat
        self.arguments = self._arguments(flat, len(open_to_us), wanted, rng)
        around = {**captured(fn), **dict(flat)}
        modules = self._add_modules({"": owner(fn), **around}, taken)
        self._swap = self.hooks.swapper(
            modules, [argument.original for argument in self.arguments if argument.in_module]
        )
        self._choose_live(wanted)
        self._set_domains(request.bounds, request.domains)
        self._list_skipped(flat, fn, wanted)

        attributes = getattr(owner(fn), "__dict__", {})
        nearby = [*around.values(), *attributes.values(), *captured(request.jac).values()]
        self._rewinds = [rewind for value in nearby if (rewind := self.hooks.rewind(value))]
        self.fixed_integers = {int(v) for v in self._values if isinstance(v, int | np.integer)}
        self.subject, self.reference = self._bind(request)

    @property
    def live(self) -> tuple[int, ...]:
        return tuple(i for i, argument in enumerate(self.arguments) if argument.live)

    def rewind(self) -> None:
        """Put the random generators that the function can reach back where the caller left them."""
        for rewind in self._rewinds:
            rewind()

    def _wanted(self, wrt: Any) -> list[str] | None:
        if wrt is None:
            return None
        items = list(wrt) if isinstance(wrt, list | tuple | set | range) else [wrt]
        if not items:
            raise UsageError("wrt is empty, so there would be nothing to check")
        for item in items:
            if isinstance(item, bool) or not isinstance(item, str | int):
                raise UsageError(f"wrt takes names and positions, got {type(item).__name__}")
            if isinstance(item, int) and not 0 <= item < len(self._positions):
                raise UsageError(f"wrt={item} is not a position among {len(self._positions)} positional arguments")
        return [item if isinstance(item, str) else self._positions[item] for item in items]

    def _arguments(
        self, flat: list[tuple[str, Any]], count: int, wanted: list[str] | None, rng: np.random.Generator
    ) -> list[Argument]:
        hooks = self.hooks
        native = any(isinstance(value, Spec) or hooks.owns(value) for _, value in flat[:count])
        arrays = native or any(isinstance(value, np.ndarray) for _, value in flat[:count])
        arguments = []
        for slot, (name, value) in enumerate(flat):
            named = any(_within(name, prefix) for prefix in wanted or ())
            if slot >= count:
                if isinstance(value, Spec):
                    raise UsageError(f"with jac=, only the first argument can be a spec, and {name} is one")
            elif isinstance(value, Spec):
                arguments.append(Argument(name, value.sample(rng, self.spec_sizes), value, slot, domain=value.domain))
            elif (
                hooks.owns(value)
                or (isinstance(value, np.ndarray) and not native)
                or (isinstance(value, float | complex) and (named or not arrays or self.has_jac))
            ):
                arguments += self._argument(name, value, slot)
        return arguments

    def _argument(self, name: str, value: Any, slot: int | None) -> list[Argument]:
        try:
            example = self.hooks.to_numpy(value)
        except Unsupported as error:
            self.unchecked[name] = str(error)
            return []
        return (
            [Argument(name, example, value, slot)] if is_inexact(example.dtype) or example.dtype.kind in "iub" else []
        )

    def _add_modules(self, around: dict[str, Any], taken: set[str]) -> list[Any]:
        modules = self.hooks.modules(around)
        seen: set[int] = set()
        for prefix, module in modules.items():
            for name, value in self.hooks.state(module):
                if id(value) not in seen:
                    seen.add(id(value))
                    self.arguments += self._argument(trees.unique(f"{prefix}.{name}".lstrip("."), taken), value, None)
        return list(modules.values())

    def _select(self, prefix: str, what: str) -> list[Argument]:
        floats = [argument for argument in self.arguments if is_inexact(argument.example.dtype)]
        if found := [argument for argument in floats if _within(argument.name, prefix)]:
            return found
        if any(_within(name, prefix) for name in self.unchecked):
            return []
        if prefix in (*self._positions, *self._keywords, *(argument.name for argument in self.arguments)):
            raise UsageError(f"{what} names {prefix}, which holds no floats that can be differentiated")
        raise unknown_name(f"input in {what}", prefix, [argument.name for argument in floats])

    def _choose_live(self, wanted: list[str] | None) -> None:
        floats = [argument for argument in self.arguments if is_inexact(argument.example.dtype)]
        if wanted is not None:
            chosen = [argument for prefix in wanted for argument in self._select(prefix, "wrt=")]
        else:
            marked = [argument for argument in floats if self.hooks.wants_gradient(argument.original)]
            # Whoever marks one argument has said which ones have gradients.
            choosy = any(not argument.in_module for argument in marked)
            chosen = [
                argument
                for argument in floats
                if argument in marked or argument.spec or not (choosy or argument.in_module)
            ]
        for argument in chosen:
            argument.live = True
        if not chosen and not self.unchecked:
            raise UsageError("there is nothing to differentiate: no argument or parameter is an array of floats")

    def _set_domains(self, bounds: Any, domains: Mapping[str, Any]) -> None:
        given = [
            (argument, parse_domain(each))
            for name, each in domains.items()
            for argument in self._select(name, "domains=")
        ]
        if bounds is not None:
            first = [
                argument for argument in self.arguments if argument.slot == 0 and argument.name in self._positions[:1]
            ]
            if not first or first[0].example.dtype.kind == "c" or not is_inexact(first[0].example.dtype):
                raise UsageError("bounds= needs a first argument that is one array of real floats; see domains=")
            given.append((first[0], parse_bounds(bounds, first[0].example.shape)))
        for argument, domain in given:
            if not domain.fits(argument.example.shape):
                raise UsageError(f"{argument.name} has shape {argument.example.shape}, so it cannot be {domain}")
            if argument.domain.bounded or argument.domain.name != "real":
                raise UsageError(f"{argument.name} is given two domains: {argument.domain}, and {domain}")
            if argument.spec:
                argument.example = domain.conform(argument.example, argument.example.dtype)
            elif not domain.contains(argument.example):
                raise UsageError(f"{argument.name} is not {domain}")
            argument.domain = domain

    def _list_skipped(self, flat: list[tuple[str, Any]], fn: Any, wanted: list[str] | None) -> None:
        if wanted is not None or self.has_jac:
            return
        for argument in self.arguments:
            buffer = argument.in_module and not self.hooks.is_parameter(argument.original)
            if not argument.live and is_inexact(argument.example.dtype) and not buffer:
                self.unchecked[argument.name] = "it does not require a gradient"
        slots = {argument.slot for argument in self.arguments}
        for slot, (name, value) in enumerate(flat):
            if slot not in slots and isinstance(value, float) and self.hooks.differentiates_numbers:
                self.unchecked[name] = "a Python number is held fixed unless wrt= names it"
        for name, value in trees.flatten(owner(fn), "self")[0]:
            if self.hooks.owns(value) and self.hooks.is_output(value):
                self.unchecked[name] = "it is part of the callable; pass that as an argument"
        for name, value in captured(fn).items():
            if self.hooks.wants_gradient(value) and not any(value is argument.original for argument in self.arguments):
                self.unchecked[name] = "it is captured by the function; pass it as an argument"

    def _bind(self, request: Request) -> tuple[FunctionSubject | JacobianSubject, FunctionSubject | None]:
        if self.has_jac:
            parts = derivatives(request.fn, request.jac, request.hess)
            return JacobianSubject(self.hooks, [functools.partial(self._call, part) for part in parts]), None
        names: list[str] = []

        def own(arrays: list[Any]) -> dict[str, Any]:
            names[:] = outputs = self._outputs(self._call(request.fn, arrays))
            return outputs

        def reference(arrays: list[Any]) -> dict[str, Any]:
            """Its outputs stand for the function's in their order, whatever container they come in."""
            return dict(zip(names, self._outputs(self._call(request.reference, arrays)).values(), strict=True))

        originals = [argument.original for argument in self.arguments]
        subject = FunctionSubject(self.hooks, own, originals)
        return subject, FunctionSubject(self.hooks, reference, originals) if request.reference else None

    def _call(self, fn: Any, arrays: Sequence[Any]) -> Any:
        self.calls += 1
        self.rewind()
        values, state = list(self._values), []
        for argument, array in zip(self.arguments, arrays, strict=True):
            if argument.slot is None:
                state.append(array)
            else:
                values[argument.slot] = array
        supply, count = iter(values), len(self._positions)
        roots = [rebuild(supply) for rebuild in self._rebuilds]
        run = functools.partial(fn, *roots[:count], **dict(zip(self._keywords, roots[count:], strict=True)))
        return self._swap(state, run)

    def _outputs(self, result: Any) -> dict[str, Any]:
        if self.hooks.is_output(result):
            return {"out": result}
        outputs = {}
        for name, value in trees.flatten(result, "out")[0]:
            if self.hooks.is_output(value):
                outputs[name] = value
            elif not (value is None or isinstance(value, int | str) or hasattr(value, "dtype")):
                self.unchecked[name] = f"a {type(value).__name__} is not an array or a known container"
        return outputs


def _within(name: str, prefix: str) -> bool:
    return name == prefix or name.startswith((f"{prefix}.", f"{prefix}["))
