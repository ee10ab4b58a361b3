"""A user's call, taken apart into named arrays and a function of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzgrad.errors import Unsupported, UsageError, unknown_name
from fuzzgrad.functions import adapters, trees
from fuzzgrad.functions.adapters.base import Adapter, Program
from fuzzgrad.functions.adapters.scipy import Scipy, first_argument, parse_bounds
from fuzzgrad.functions.callables import argument_names, captured, identify, owner
from fuzzgrad.strategies.spec_domains import Domain, is_inexact, parse_domain
from fuzzgrad.strategies.specs import Spec, dimensions


@dataclass(eq=False)
class Leaf:
    """One array among the arguments, or a parameter or buffer of a module."""

    name: str
    example: np.ndarray
    # What the user passed: the framework's own array, a number or a spec.
    like: Any
    # The place among the flattened arguments, or None for what a module holds.
    slot: int | None
    live: bool = False
    domain: Domain = field(default_factory=Domain)

    @property
    def spec(self) -> Spec | None:
        return self.like if isinstance(self.like, Spec) else None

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


class Subject:
    """`program` maps one NumPy array for each of `leaves` to the function's outputs and gradients."""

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
        self.adapter: Adapter = adapters.choose(fn, self._values, request.backend, request.jac, request.hess)
        wanted = self._wanted(request.wrt)

        specs = [value for value in self._values if isinstance(value, Spec)]
        # Unequal sizes, so that the first case already tells the axes apart.
        self.spec_sizes = {name: (3 + i % 4,) for i, name in enumerate(dimensions(specs))}
        # As in SciPy, `jac` is the derivative in the first argument, and the others are data.
        open_to_us = flat[: len(parts[0][0])] if isinstance(self.adapter, Scipy) else flat
        self.leaves = self._arguments(flat, len(open_to_us), wanted, rng)
        around = {**captured(fn), **dict(flat)}
        modules = self._add_modules({"": owner(fn), **around}, taken)
        self._lend = self.adapter.lender(modules, [leaf.like for leaf in self.leaves if leaf.in_module])
        self._choose_live(wanted)
        self._set_domains(request.bounds, request.domains)
        self._list_skipped(flat, fn, wanted)

        attributes = getattr(owner(fn), "__dict__", {})
        nearby = [*around.values(), *attributes.values(), *captured(request.jac).values()]
        self._rewinds = [rewind for value in nearby if (rewind := self.adapter.rewind(value))]
        self.fixed_integers = {int(v) for v in self._values if isinstance(v, int | np.integer)}
        self.program = self._bind(fn)
        self.reference = None if request.reference is None else self._bind(request.reference)

    @property
    def live(self) -> tuple[int, ...]:
        return tuple(i for i, leaf in enumerate(self.leaves) if leaf.live)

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
    ) -> list[Leaf]:
        adapter = self.adapter
        native = any(isinstance(value, Spec) or adapter.owns(value) for _, value in flat[:count])
        arrays = native or any(isinstance(value, np.ndarray) for _, value in flat[:count])
        leaves = []
        for slot, (name, value) in enumerate(flat):
            named = any(_within(name, prefix) for prefix in wanted or ())
            if slot >= count:
                if isinstance(value, Spec):
                    raise UsageError(f"with jac=, only the first argument can be a spec, and {name} is one")
            elif isinstance(value, Spec):
                leaves.append(Leaf(name, value.sample(rng, self.spec_sizes), value, slot, domain=value.domain))
            elif (
                adapter.owns(value)
                or (isinstance(value, np.ndarray) and not native)
                or (isinstance(value, float | complex) and (named or not arrays or isinstance(adapter, Scipy)))
            ):
                leaves += self._leaf(name, value, slot)
        return leaves

    def _leaf(self, name: str, value: Any, slot: int | None) -> list[Leaf]:
        try:
            example = self.adapter.to_numpy(value)
        except Unsupported as error:
            self.unchecked[name] = str(error)
            return []
        return [Leaf(name, example, value, slot)] if is_inexact(example.dtype) or example.dtype.kind in "iub" else []

    def _add_modules(self, around: dict[str, Any], taken: set[str]) -> list[Any]:
        modules = self.adapter.modules(around)
        seen: set[int] = set()
        for prefix, module in modules.items():
            for name, value in self.adapter.state(module):
                if id(value) not in seen:
                    seen.add(id(value))
                    self.leaves += self._leaf(trees.unique(f"{prefix}.{name}".lstrip("."), taken), value, None)
        return list(modules.values())

    def _select(self, prefix: str, what: str) -> list[Leaf]:
        floats = [leaf for leaf in self.leaves if is_inexact(leaf.example.dtype)]
        if found := [leaf for leaf in floats if _within(leaf.name, prefix)]:
            return found
        if any(_within(name, prefix) for name in self.unchecked):
            return []
        if prefix in (*self._positions, *self._keywords, *(leaf.name for leaf in self.leaves)):
            raise UsageError(f"{what} names {prefix}, which holds no floats that can be differentiated")
        raise unknown_name(f"input in {what}", prefix, [leaf.name for leaf in floats])

    def _choose_live(self, wanted: list[str] | None) -> None:
        floats = [leaf for leaf in self.leaves if is_inexact(leaf.example.dtype)]
        if wanted is not None:
            chosen = [leaf for prefix in wanted for leaf in self._select(prefix, "wrt=")]
        else:
            marked = [leaf for leaf in floats if self.adapter.wants_gradient(leaf.like)]
            # Whoever marks one argument has said which ones have gradients.
            choosy = any(not leaf.in_module for leaf in marked)
            chosen = [leaf for leaf in floats if leaf in marked or leaf.spec or not (choosy or leaf.in_module)]
        for leaf in chosen:
            leaf.live = True
        if not chosen and not self.unchecked:
            raise UsageError("there is nothing to differentiate: no argument or parameter is an array of floats")

    def _set_domains(self, bounds: Any, domains: Mapping[str, Any]) -> None:
        given = [
            (leaf, parse_domain(each)) for name, each in domains.items() for leaf in self._select(name, "domains=")
        ]
        if bounds is not None:
            first = [leaf for leaf in self.leaves if leaf.slot == 0 and leaf.name in self._positions[:1]]
            if not first or first[0].example.dtype.kind == "c" or not is_inexact(first[0].example.dtype):
                raise UsageError("bounds= needs a first argument that is one array of real floats; see domains=")
            given.append((first[0], parse_bounds(bounds, first[0].example.shape)))
        for leaf, domain in given:
            if not domain.fits(leaf.example.shape):
                raise UsageError(f"{leaf.name} has shape {leaf.example.shape}, so it cannot be {domain}")
            if leaf.domain.bounded or leaf.domain.name != "real":
                raise UsageError(f"{leaf.name} is given two domains: {leaf.domain}, and {domain}")
            if leaf.spec:
                leaf.example = domain.conform(leaf.example, leaf.example.dtype)
            elif not domain.contains(leaf.example):
                raise UsageError(f"{leaf.name} is not {domain}")
            leaf.domain = domain

    def _list_skipped(self, flat: list[tuple[str, Any]], fn: Any, wanted: list[str] | None) -> None:
        if wanted is not None or isinstance(self.adapter, Scipy):
            return
        for leaf in self.leaves:
            buffer = leaf.in_module and not self.adapter.is_parameter(leaf.like)
            if not leaf.live and is_inexact(leaf.example.dtype) and not buffer:
                self.unchecked[leaf.name] = "it does not require a gradient"
        slots = {leaf.slot for leaf in self.leaves}
        for slot, (name, value) in enumerate(flat):
            if slot not in slots and isinstance(value, float) and self.adapter.differentiates_numbers:
                self.unchecked[name] = "a Python number is held fixed unless wrt= names it"
        for name, value in trees.flatten(owner(fn), "self")[0]:
            if self.adapter.owns(value) and self.adapter.is_output(value):
                self.unchecked[name] = "it is part of the callable; pass that as an argument"
        for name, value in captured(fn).items():
            if self.adapter.wants_gradient(value) and not any(value is leaf.like for leaf in self.leaves):
                self.unchecked[name] = "it is captured by the function; pass it as an argument"

    def _bind(self, fn: Callable[..., Any]) -> Program:
        likes = [leaf.like for leaf in self.leaves]
        if isinstance(self.adapter, Scipy):
            return self.adapter.bind_parts([functools.partial(self._call, f) for f in self.adapter.parts(fn)], likes)
        return self.adapter.bind(lambda arrays: self._outputs(self._call(fn, arrays)), likes)

    def _call(self, fn: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        self.calls += 1
        self.rewind()
        values, state = list(self._values), []
        for leaf, array in zip(self.leaves, arrays, strict=True):
            if leaf.slot is None:
                state.append(array)
            else:
                values[leaf.slot] = array
        supply, count = iter(values), len(self._positions)
        roots = [rebuild(supply) for rebuild in self._rebuilds]
        run = functools.partial(fn, *roots[:count], **dict(zip(self._keywords, roots[count:], strict=True)))
        return self._lend(state, run)

    def _outputs(self, result: Any) -> dict[str, Any]:
        if self.adapter.is_output(result):
            return {"out": result}
        outputs = {}
        for name, value in trees.flatten(result, "out")[0]:
            if self.adapter.is_output(value):
                outputs[name] = value
            elif not (value is None or isinstance(value, int | str) or hasattr(value, "dtype")):
                self.unchecked[name] = f"a {type(value).__name__} is not an array or a known container"
        return outputs


def _within(name: str, prefix: str) -> bool:
    return name == prefix or name.startswith((f"{prefix}.", f"{prefix}["))
