"""A user's call, taken apart into named arrays and a function of them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from fuzzgrad.arrays.domains import parse_domain
from fuzzgrad.backends.hooks import Hooks, Reached
from fuzzgrad.errors import Unsupported, UsageError, unknown_name
from fuzzgrad.functions import recognise, trees
from fuzzgrad.functions.arguments import Argument, Request, differentiated_by_default, wanted_names, within
from fuzzgrad.functions.callables import argument_names, captured, identify, owner, paths_from
from fuzzgrad.functions.jacobian import JacobianSubject, derivatives, first_argument, parse_bounds
from fuzzgrad.functions.subject import FunctionSubject
from fuzzgrad.judge.trial import quietly
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Refused, Subject
from fuzzgrad.program.dtypes import is_inexact
from fuzzgrad.strategies.specs import Spec, dimensions

T = TypeVar("T")


class UserCall:
    """`subject` and `reference` take one NumPy array for each of `arguments`. Use them inside `running`.

    `unchecked` gives the reason for each input or output that is left out, and `missed` names those of them that need
    a gradient. `on_call` is told of each call of the function, and `on_case` of each case before it is run.
    """

    # The seconds that one call may take, where that can be enforced.
    timeout: float | None = None

    def __init__(self, request: Request, seed: int) -> None:
        self.request, self.seed = request, seed
        fn, args = request.fn, request.args
        if request.jac is not None:
            args = (first_argument(args), *args[1:])
        self.name, self.identity = identify(fn)
        # A finding that was accepted under any of these names applies to this function.
        self.identities = {self.identity, f"{getattr(owner(fn), '__module__', '')}.{self.identity}"}
        if request.identity:
            self.name, self.identity = request.identity.rpartition(".")[2], request.identity
            self.identities.add(self.identity)
        self.unchecked: dict[str, str] = {}
        self.missed: set[str] = set()
        self.notes: list[str] = []
        self.calls = 0
        self.on_call: Callable[[], None] = lambda: None
        self.on_case: Callable[[Case], None] = lambda case: None
        self.positions = argument_names(fn, len(args))
        roots = list(zip([*self.positions, *request.kwargs], [*args, *request.kwargs.values()], strict=True))
        parts = [trees.flatten(value, name) for name, value in roots]
        self._taken: set[str] = set()
        self._flat = [(trees.unique(name, self._taken), value) for leaves, _ in parts for name, value in leaves]
        self._rebuilds = [rebuild for _, rebuild in parts]
        self.values = [value for _, value in self._flat]
        self.has_jac = request.jac is not None
        self.hooks: Hooks = recognise.choose(fn, self.values, request.backend, request.jac, request.hess)
        self._wanted = wanted_names(request.wrt, self.positions)
        self.fixed_integers = {int(v) for v in self.values if isinstance(v, int | np.integer)}
        # Unequal sizes, so that the first case already tells the axes apart.
        specs = [value for value in self.values if isinstance(value, Spec)]
        self.spec_sizes = {name: (3 + i % 4,) for i, name in enumerate(dimensions(specs))}

        self.arguments: list[Argument] = []
        # What the user passed for each argument: the framework's own array, a number or a spec.
        self.originals: list[Any] = []
        # As in SciPy, `jac` is the derivative in the first argument, and the others are data.
        self._add_arguments(len(parts[0][0]) if self.has_jac else len(self._flat))
        self._around = {**captured(fn), **dict(self._flat)}
        self.modules = self.hooks.modules({"": owner(fn), **self._around})
        self._add_state(self.modules)
        self._domains = dict(request.domains)
        self._confine(request.bounds)

        attributes = getattr(owner(fn), "__dict__", {})
        nearby = [*self._around.values(), *attributes.values(), *captured(request.jac).values()]
        self._rewinds = [rewind for value in nearby if (rewind := self.hooks.rewind(value))]
        self.subject, self.reference = self._bind()

    @property
    def live(self) -> tuple[int, ...]:
        return tuple(i for i, argument in enumerate(self.arguments) if argument.live)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Afterwards, the function's modules, tensors and random generators are as the caller left them."""
        with self.hooks.scope(), quietly():
            self._hold(self.modules, 0)
            try:
                yield
            finally:
                self._rewind()

    def apply(self, function: Callable[..., T], *args: Any) -> T:
        """`function(self, *args)`, in the process in which the user's function runs."""
        return function(self, *args)

    def example(self, seed: int = 0) -> Case:
        """The call as the user gave it, as yet without cotangents."""
        arrays, names, layouts, domains = (
            tuple(getattr(each, key) for each in self.arguments) for key in ("example", "name", "layout", "domain")
        )
        first: dict[int, int] = {}
        given = [i for i, each in enumerate(self.arguments) if each.is_float and not (each.held or each.sparse)]
        twice = [(j, first.setdefault(id(self.originals[j]), j)) for j in given if self.hooks.owns(self.originals[j])]
        case = Case(arrays, {}, self.live, names, layouts, domains, seed, sizes=dict(self.spec_sizes))
        return case.aliased([(j, i) for j, i in twice if i != j and self.hooks.has_identity])

    def leave_out(self, name: str, why: str, *, needed: bool) -> None:
        self.unchecked[name] = why
        if needed:
            self.missed.add(name)

    def discover(self) -> None:
        """Call the function, and add the modules and tensors that it turns out to hold."""
        for chosen in (differentiated_by_default(self.arguments), [a for a in self.arguments if a.marked]):
            for argument in self.arguments:
                argument.live = argument in chosen
            self.on_case(case := self.example())
            with contextlib.suppress(Refused, Unsupported):  # The example's own trial will report that.
                return self._add_reached(self.hooks.reached(functools.partial(self.subject.evaluate, case)))

    def choose_live(self) -> None:
        """Settle which arguments are differentiated, and list the others."""
        for name, domain in self._domains.items():
            for argument in self._select(name, "domains="):
                argument.confine(parse_domain(domain))
        if self._wanted is None:
            chosen = differentiated_by_default(self.arguments)
        else:
            chosen = [argument for prefix in self._wanted for argument in self._select(prefix, "wrt=")]
            self.missed = {name for name in self.missed if any(within(name, prefix) for prefix in self._wanted)}
        for argument in self.arguments:
            argument.live = argument in chosen and argument.name not in self.unchecked
        for pair in self.example().aliases:
            first, second = (self.arguments[i] for i in pair)
            first.live = second.live = first.live or second.live
        if not chosen and not self.unchecked:
            raise UsageError("there is nothing to differentiate: no argument or parameter is an array of floats")
        if self._wanted is None and not self.has_jac:
            self._list_skipped()

    def _rewind(self) -> None:
        for rewind in self._rewinds:
            rewind()

    def _add_arguments(self, count: int) -> None:
        """Only the first `count` leaves may be differentiated."""
        hooks, rng = self.hooks, np.random.default_rng([self.seed, 1])
        native = any(isinstance(value, Spec) or hooks.owns(value) for value in self.values[:count])
        arrays = native or any(isinstance(value, np.ndarray) for value in self.values[:count])
        for slot, (name, value) in enumerate(self._flat):
            named = any(within(name, prefix) for prefix in self._wanted or ())
            if slot >= count:
                if isinstance(value, Spec):
                    raise UsageError(f"with jac=, only the first argument can be a spec, and {name} is one")
            elif isinstance(value, Spec):
                example = value.sample(rng, self.spec_sizes)
                self.arguments.append(Argument(name, example, slot, spec=value, domain=value.domain))
                self.originals.append(value)
            elif (
                hooks.owns(value)
                or (isinstance(value, np.ndarray) and not native)
                or (isinstance(value, float | complex) and (named or not arrays or self.has_jac))
            ):
                self._add(name, value, slot)

    def _add(self, name: str, value: Any, slot: int | None, **traits: Any) -> None:
        marked, sparse = self.hooks.wants_gradient(value), self.hooks.is_sparse(value)
        try:
            if sparse and slot is None:
                raise Unsupported("a sparse tensor is checked only as an argument")
            example = self.hooks.to_numpy(value)
        except Unsupported as error:
            return self.leave_out(name, str(error), needed=marked)
        if is_inexact(example.dtype) or example.dtype.kind in "iub":
            layout, pattern = self.hooks.layout_of(value), self.hooks.pattern(value) if sparse else None
            self.arguments.append(Argument(name, example, slot, layout, marked=marked, sparse=pattern, **traits))
            self.originals.append(value)

    def _held(self) -> dict[int, Argument]:
        """By the id of the user's tensor."""
        return {id(x): argument for x, argument in zip(self.originals, self.arguments, strict=True) if argument.held}

    def _add_state(self, modules: Mapping[str, Any], discovered: bool = False) -> None:
        seen = set(self._held())
        for prefix, module in modules.items():
            for path, x in self.hooks.state(module):
                if id(x) not in seen:
                    seen.add(id(x))
                    name = trees.unique(f"{prefix}.{path}".lstrip("."), self._taken)
                    self._add(name, x, None, buffer=not self.hooks.is_parameter(x), discovered=discovered)

    def _add_reached(self, reached: Reached) -> None:
        count, known = len(self.arguments), self.hooks.paths(self.modules)
        new = [module for module in reached.modules if id(module) not in known]
        held, fn, prefixes = self._held(), self.request.fn, set(self.modules)
        things = [*new, *(x for x in reached.tensors if id(x) not in held)]
        paths = paths_from({"self": owner(fn), **self._around}, things) if things else {}
        modules = {trees.unique(paths.get(id(m), type(m).__name__), prefixes): m for m in new}
        self.modules |= modules
        self._add_state(modules, discovered=True)
        for x in reached.tensors:
            if id(x) not in self._held():
                self._add(trees.unique(paths.get(id(x), "captured"), self._taken), x, None, discovered=True)
        with_gradient, stale = set(map(id, reached.tensors)), set(map(id, reached.stale))
        for key, argument in self._held().items():
            if key in stale:
                why = "it reaches the result through a tensor that was computed before the call"
                self.leave_out(argument.name, why, needed=True)
            elif argument.discovered and argument.marked and key not in with_gradient:
                self.leave_out(argument.name, "the call's graph does not reach it", needed=True)
        self._hold(modules, count)

    def _hold(self, modules: Mapping[str, Any], start: int) -> None:
        held = {i: self.originals[i] for i in range(start, len(self.arguments)) if self.arguments[i].held}
        self.hooks.hold(list(modules.values()), held)

    def _select(self, prefix: str, what: str) -> list[Argument]:
        floats = [argument for argument in self.arguments if argument.is_float]
        if found := [argument for argument in floats if within(argument.name, prefix)]:
            return found
        if any(within(name, prefix) for name in self.unchecked):
            return []
        if prefix in (*self.positions, *self.request.kwargs, *(argument.name for argument in self.arguments)):
            raise UsageError(f"{what} names {prefix}, which holds no floats that can be differentiated")
        raise unknown_name(f"input in {what}", prefix, [argument.name for argument in floats])

    def _confine(self, bounds: Any) -> None:
        """Before the first call. The domains of tensors that are not yet known stay in `_domains`."""
        for name in [name for name in self._domains if any(within(each.name, name) for each in self.arguments)]:
            domain = parse_domain(self._domains.pop(name))
            for argument in self._select(name, "domains="):
                argument.confine(domain)
        if bounds is not None:
            first = [each for each in self.arguments if each.slot == 0 and each.name in self.positions[:1]]
            if not first or first[0].example.dtype.kind == "c" or not first[0].is_float:
                raise UsageError("bounds= needs a first argument that is one array of real floats; see domains=")
            first[0].confine(parse_bounds(bounds, first[0].example.shape))

    def _list_skipped(self) -> None:
        hooks, slots = self.hooks, {argument.slot for argument in self.arguments}
        for argument in self.arguments:
            if argument.is_float and not (argument.live or argument.buffer):
                self.unchecked.setdefault(argument.name, "it does not require a gradient")
        for slot, (name, value) in enumerate(self._flat):
            if slot not in slots and isinstance(value, float) and hooks.differentiates_numbers:
                self.unchecked[name] = "a Python number is held fixed unless wrt= names it"
        layers = set(map(id, self.modules.values()))
        for name, value in {"self": owner(self.request.fn), **self._around}.items():
            if id(value) not in layers and isinstance(getattr(value, "trainable_variables", None), tuple):
                self.leave_out(name, "a tf.Module's variables cannot be replaced; use a Keras layer", needed=True)
        names = {argument.name for argument in self.arguments}
        for name, value in trees.flatten(owner(self.request.fn), "self")[0]:
            if hooks.owns(value) and hooks.is_output(value) and name not in names:
                # Without marks, a framework's own array in a callable is most likely a parameter.
                needed = not (hooks.has_identity or isinstance(value, np.ndarray | np.generic))
                self.leave_out(name, "it is part of the callable; pass that as an argument", needed=needed)

    def _bind(self) -> tuple[Subject, Subject | None]:
        request = self.request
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

        subject = FunctionSubject(self.hooks, own, self.originals, self.arguments)
        return subject, request.reference and FunctionSubject(self.hooks, reference, self.originals, self.arguments)

    def with_leaves(self, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments, with `values` for their leaves."""
        supply, count = iter(values), len(self.positions)
        roots = [rebuild(supply) for rebuild in self._rebuilds]
        return roots[:count], dict(zip(self.request.kwargs, roots[count:], strict=True))

    def _call(self, fn: Any, arrays: Sequence[Any]) -> Any:
        self.calls += 1
        self.on_call()
        self._rewind()
        values = list(self.values)
        for argument, array in zip(self.arguments, arrays, strict=True):
            if argument.slot is not None:
                values[argument.slot] = self.hooks.with_values(argument.sparse, array) if argument.sparse else array
        args, kwargs = self.with_leaves(values)
        return fn(*args, **kwargs)

    def _outputs(self, result: Any) -> dict[str, Any]:
        if self.hooks.is_output(result):
            return {"out": result}
        outputs = {}
        for name, value in trees.flatten(result, "out")[0]:
            if self.hooks.is_output(value):
                outputs[name] = value
            elif not (value is None or isinstance(value, int | str) or hasattr(value, "dtype")):
                needed = any(map(self.hooks.wants_gradient, getattr(value, "__dict__", {}).values()))
                self.leave_out(name, f"a {type(value).__name__} is not an array or a known container", needed=needed)
        return outputs
