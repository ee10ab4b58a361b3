"""A standalone script for a saved case. It needs the framework and the user's module, and nothing of fuzzgrad."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuzzgrad.arrays import layouts
from fuzzgrad.arrays.domains import MATRICES
from fuzzgrad.backends import weights
from fuzzgrad.backends.registry import backend_names, find_backend
from fuzzgrad.corpus.function_format import SavedCall, SavedCase, Template
from fuzzgrad.errors import unknown_name
from fuzzgrad.functions import jacobian, script_parts
from fuzzgrad.functions.checker import FORWARD, MODES, REVERSE
from fuzzgrad.functions.forward import random_tangents
from fuzzgrad.functions.template import stand_in
from fuzzgrad.judge.outcome import FATAL, OF_ONE_INPUT
from fuzzgrad.program.dtypes import epsilon, is_inexact
from fuzzgrad.program.source import Code, array_literal, literal
from fuzzgrad.report.excerpt import excerpt, used_names
from fuzzgrad.report.script import assembled, quoted_driver

# The modules whose primitives replace the driver's for a user's function.
_OVERRIDES = {"torch": "fuzzgrad.backends.torch.training", "jax": "fuzzgrad.backends.jax.training"}
_STEP = re.compile(r"""\[('[^']*'|"[^"]*"|-?\d+)\]|\.?([^.\[#]+)|#\d+""")
# Without stored slopes, an input up to this size is differenced element by element, and a larger one along tangents.
_ONE_BY_ONE, _TANGENTS = 64, 4
# Seconds for all the calls of a script that may hang, besides the timeout of each of its two passes.
_SPARE_SECONDS = 10


def script(saved: SavedCase) -> str:
    """It exits 1 with a last line that starts `BUG:` while the bug is there, then 0, and 2 if it cannot run."""
    return _Script(saved).text()


def _steps(name: str) -> list[Any]:
    """The attributes and keys that make up a name, such as `out.loss[0]`."""
    return [ast.literal_eval(key) if key else word for key, word in _STEP.findall(name) if key or word]


def _picked(root: str, name: str) -> str:
    steps = _steps(name)[1:]
    return f"pick({root}, {', '.join(map(literal, steps))})" if steps else root


def _array(x: np.ndarray, layout: str = "contiguous") -> Code:
    layout = stand_in(layout, x)
    return Code(array_literal(x) if layout == "contiguous" else f"lay_out({array_literal(x)}, {layout!r})")


def _function(head: str, lines: list[str]) -> str:
    return "\n    ".join([f"def {head}:", *lines])


class _Script:
    def __init__(self, saved: SavedCase) -> None:
        self.saved, self.case, self.signature = saved, saved.finding.case, saved.finding.signature
        if self.signature.mode not in MODES:
            raise unknown_name("mode", self.signature.mode, MODES)
        self.outer, self.inner = MODES[self.signature.mode]
        self.call = saved.call or SavedCall.guessed(saved, lambda name: False)
        self.torch, self.has_jac = self.signature.backend == "torch", "jac" in self.call.callables
        self.conjugates = self.signature.backend in backend_names() and find_backend(self.signature.backend).conjugates
        self.live = [self.case.names[i] for i in self.case.live]
        self.inputs = dict(zip(self.case.names, map(_array, self.case.arrays, self.case.layouts), strict=True))
        # What the user must supply, by the name of its variable, and the inputs that have a place among the arguments.
        self.unknown: dict[str, str] = {}
        self.placed: set[str] = set()

    def text(self) -> str:
        functions = [self._call(), *(self._with_jac() if self.has_jac else self._with_framework())]
        data = _function("inputs()", ["return {", *(f"    {k!r}: {x}," for k, x in self.inputs.items()), "}"])
        setup = "\n".join(["sys.excepthook = cannot_run", "use_working_folder()", *self._callables()])
        own = [setup, data, self._cotangents(), *functions, "\n".join([*self._checks(), 'print("OK")'])]
        names = used_names(ast.parse("\n".join(own)))
        parts = [excerpt(module.__name__, names, None) for module in (script_parts, layouts, jacobian, weights)]
        if not self.has_jac:
            backend = find_backend(self.signature.backend)
            names |= {"get_weights", "set_weights"} if "substitute" in names else set()
            parts.append(quoted_driver(backend, names, None, _OVERRIDES.get(backend.name)))
        imports = [
            "import contextlib" * ("UNDO" in names),
            "import random",
            "import sys",
            *(line for statements, _ in parts for line in statements),
        ]
        return assembled(self.saved.finding, imports, [*(part for _, each in parts for part in each), *own])

    def _callables(self) -> Iterator[str]:
        wanted = {"fn": "function", "jac": "jac", "hess": "hess" * bool(self.inner)}
        wanted["reference"] = "reference" * (self.signature.kind == "forward-mismatch")
        unknown = {}
        for key, name in self.call.callables.items():
            if wanted[key] and isinstance(name, str):
                yield f"import {name.partition(':')[0]}"
                yield f"{wanted[key]} = {name.replace(':', '.')}"
            elif wanted[key] and name is None:
                unknown[wanted[key]] = ascii(self.signature.op) if key == "fn" else f"its {key}"
        if unknown := unknown | self.unknown:
            nones, what = ", ".join(["None"] * len(unknown)), "; ".join(unknown.values())
            yield f"{', '.join(unknown)} = {nones}  # FILL IN: {what}"
            yield f"assert all(x is not None for x in [{', '.join(unknown)}]), 'the marked line is still to be written'"

    def _argument(self, template: Template) -> Any:
        kind, value, pattern = template
        if kind == "dict":
            return {key: self._argument(child) for key, child in value.items()}
        if kind in ("list", "tuple"):
            return (list if kind == "list" else tuple)(map(self._argument, value))
        if kind == "missing":
            name = f"argument_{len(self.unknown) + 1}"
            self.unknown[name] = f"a {value!a}" if self.torch else f"a function that makes a {value!a} from inputs()"
            return Code(name if self.torch else f"{name}(t)")
        if kind != "input":
            return value
        self.placed.add(value)
        j = self.case.names.index(value)
        tensor = f"t[{self.case.names[dict(self.case.aliases).get(j, j)]!r}]"
        return Code(f"sparse_tensor(*{literal(tuple(pattern))}, {tensor})" if pattern else tensor)

    def _call(self) -> str:
        arguments = [literal(value) for value in self._argument(self.call.args)]
        arguments += [f"**{literal(kwargs)}"] if (kwargs := self._argument(self.call.kwargs)) else []
        seed = 0 if self.signature.backend == "jax" else self.case.seed
        lines = [f"{name}({seed})" for name in ("random.seed", "np.random.seed", *["torch.manual_seed"] * self.torch)]
        return _function("call(fn, t)", [*lines, f"return fn({', '.join(arguments)})"])

    def _cotangents(self) -> str:
        found = literal([_array(w, self.case.cotangent_layout) for w in self.case.cotangents.values()])
        if self.inner or not self.case.cotangents:
            found = "[np.random.default_rng(0).uniform(0.5, 1.5, y.shape).astype(y.dtype) for y in values(inputs())]"
        return _function("cotangents()", [f"return {found}"])

    def _with_jac(self) -> Iterator[str]:
        both = self.call.callables["jac"] is True
        orders = ["call(function, t)" + "[0]" * both, "call(function, t)[1]" if both else "call(jac, t)"]
        value, derivative = (orders[1], "call(hess, t)") if self.inner else orders
        yield _function("values(t)", [f"return [dense({value})]"])
        lines = ["values(t)", f"result, found = {derivative}, {{}}"]
        for name in self.live:
            block = "result" if name.isidentifier() else _picked("result", name)
            lines += [f"found[{name!r}] = contract(dense({block}), t[{name!r}], cotangents[0])"]
        yield _function("gradients(t, cotangents)", [*lines, "return [found]"])

    def _with_framework(self) -> Iterator[str]:
        case, live = self.case, list(self.live)
        held = [name for name in case.names if name not in self.placed]
        around = f"[{', '.join(self.unknown)}]"
        binding = [f"assign(held(function, {around}, {', '.join(map(literal, _steps(n)))}), t[{n!r}])" for n in held]
        if held and not self.torch:
            yield "UNDO = contextlib.ExitStack()"
            binding = ["substitute(UNDO, driver, named_weights(function, t))"]
        outputs = ", ".join(_picked("result", name) + ".to_dense()" * self.torch for name in case.cotangents)
        call = "allowing_in_place(lambda t: call(fn, t), t)" if self.torch else "call(fn, t)"
        yield _function("outputs(t, fn=function)", [*binding, f"result = {call}", f"return [{outputs}]"])
        lines = list(self._derived(live, binding) if self.inner else self._in_context(live, held))
        yield _function("f(t)", lines)
        yield _function("values(t)", [f"return on_arrays(forward, {'f' if self.inner else 'outputs'}, t, [])"])
        if self.outer == FORWARD:
            live = [self.saved.input] if self.saved.input in live else live
            passes = "on_arrays(jvp"
        elif self.torch:
            passes = "first_that_works([repeated, accumulated]"
        else:
            passes = f"on_arrays({'repeated' if self.signature.backend == 'autograd' else 'eager'}"
        # Forward mode weights its tangents as JAX does.
        given = "[w.conj() for w in cotangents]" if self.outer == FORWARD and not self.conjugates else "cotangents"
        lines = [f"live = {live!r}", f"_, *passes = {passes}, f, t, live, {given})"]
        yield _function("gradients(t, cotangents)", [*lines, "return [dict(zip(live, each)) for each in passes]"])

    def _in_context(self, live: list[str], held: list[str]) -> Iterator[str]:
        """The lines of `f`. The further inputs that they need are added to `live`."""
        case = self.case
        if case.context == "twice":
            yield "return [2 * first - second for first, second in zip(outputs(t), outputs(t))]"
        elif case.context == "fan-out":
            self.inputs |= (
                branches := {f"branch of {n}": _array(np.zeros_like(w)) for n, w in case.cotangents.items()}
            )
            live += branches
            yield f"return [y + t[name] for y, name in zip(outputs(t), {list(branches)!r})]"
        elif case.context == "interleaved":
            others = {name: f"other {name}" for name in live if name not in held}
            self.inputs |= {new: _array(np.flip(case.arrays[case.names.index(n)])) for n, new in others.items()}
            live += others.values()
            yield from ["result = outputs(t)", f"outputs(t | {{n: t[new] for n, new in {others!r}.items()}})"]
            yield "return result"
        else:
            yield "return outputs(t)"

    def _derived(self, live: list[str], binding: list[str]) -> Iterator[str]:
        """The same, where `f` is itself a derivative."""
        case = self.case
        yield from binding
        yield f"g, xs = of_live(outputs, t, {live!r})"
        if self.inner == REVERSE:
            more = {f"cotangent of {name}": _array(w) for name, w in case.cotangents.items()}
            live += more
            yield f"return value_and_vjp(g, xs, differentiable=True)[1]([t[name] for name in {list(more)!r}])"
        else:
            more = {f"tangent of {case.names[i]}": _array(random_tangents(case, i, 1)[0, ...]) for i in case.live}
            push = "nested_jvp" if self.torch and self.outer == FORWARD else "value_and_jvp"
            yield f"return {push}(g, xs, [t[name] for name in {list(more)!r}])[1]"
        self.inputs |= more

    def _checks(self) -> Iterator[str]:
        kind, finding = self.signature.kind, self.saved.finding
        if kind in FATAL:
            yield f"watch_from_outside({_SPARE_SECONDS + 2 * (self.saved.timeout or 60):g})"
        yield "values(inputs())"
        if kind == "forward-mismatch":
            yield from self._against_reference()
        elif self.case.cotangents or self.has_jac:
            yield from ["given, weights = inputs(), cotangents()", "with exceptions_are_bugs():"]
            yield "    passes = gradients(given, weights)"
            if kind == "nondeterministic":
                yield "    passes += [each for _ in range(4) for each in gradients(inputs(), cotangents())]"
            if kind == "mutation":
                yield from self._against_copies()
            yield "for found in passes:"
            yield f"    found = {{name: slopes(name, g, given[name], {self.conjugates}) for name, g in found.items()}}"
            if kind in OF_ONE_INPUT:
                stored = finding.mismatches and not (self.inner or any(d.name in MATRICES for d in self.case.domains))
                yield from (
                    f"    {line}" for line in (self._against_stored() if stored else self._against_differences())
                )

    def _against_reference(self) -> Iterator[str]:
        tolerance = math.sqrt(self._eps())
        yield "exact = {name: wide(x) for name, x in inputs().items()}"
        yield "for got, right in zip(values(inputs()), on_arrays(forward, lambda t: outputs(t, reference), exact, [])):"
        yield f"    allowed = {tolerance:.1e} * np.abs(np.nan_to_num(right)).max(initial=0)"
        yield "    if got.shape != right.shape or not np.allclose(wide(got), right, 0, allowed, equal_nan=True):"
        yield '        bug(f"the function gives {got}, and its reference {right}")'

    def _against_copies(self) -> Iterator[str]:
        names = [*self.live, *[self.saved.input] * (self.saved.input in self.case.names)]
        yield f"pairs = [(name, given[name], inputs()[name]) for name in {list(dict.fromkeys(names))!r}]"
        yield 'for name, after, before in pairs + [("a cotangent", *pair) for pair in zip(weights, cotangents())]:'
        yield "    if after.tobytes() != before.tobytes():"
        yield '        bug(f"{name} is overwritten")'

    def _against_stored(self) -> Iterator[str]:
        yield "# The expected values are the finite differences that were taken when the case was found."
        on_simplex = [name for name, d in zip(self.case.names, self.case.domains, strict=True) if d.name == "simplex"]
        for m in self.saved.finding.mismatches:
            what, got = f"the gradient of {m.input} at {list(m.index)}", f"found[{m.input!r}][{literal(m.index)}]"
            if math.isfinite(gap := abs(m.analytic - m.numeric)):
                if m.input in on_simplex:  # There, a gradient is only defined up to a constant.
                    got += f" - found[{m.input!r}][{literal(m.index[:-1])}].mean()"
                yield f"compare({what!r}, {got}, {literal(m.numeric)}, {gap / 2:.1e})"
            else:
                yield f"if not np.isfinite({got}):"
                yield f"    bug({what + ' is not finite'!r})"

    def _against_differences(self) -> Iterator[str]:
        case, floor = self.case, max(self.saved.floor, math.sqrt(self._eps()) / 4)
        weight = "wide(w)" if self.conjugates else "wide(w).conj()"
        yield f"total = lambda ys: sum(np.sum({weight} * wide(y), where=w != 0).real for w, y in zip(cotangents(), ys))"
        for name in [self.saved.input] if self.saved.input in self.inputs else self.live:
            yield f"x, loss = inputs()[{name!r}], lambda x: total(values(inputs() | {{{name!r}: x}}))"
            if self.signature.kind == "non-finite":
                yield f"if not np.isfinite(found[{name!r}]).all():"
                yield f"    bug({f'the gradient of {name} is not finite'!r})"
                continue
            i = case.names.index(name) if name in case.names else None
            plain = i is None or not (case.domains[i].project or case.arrays[i].dtype.kind == "c")
            if i is None or (plain and case.arrays[i].size <= _ONE_BY_ONE):
                directions = "np.eye(x.size).reshape(x.size, *x.shape)"
            else:
                directions = f"wide({array_literal(random_tangents(case, i, _TANGENTS))})"
            yield f"for direction in {directions}:"
            what = f"a slope in {name}"
            yield f"    compare_with_differences({what!r}, loss, x, found[{name!r}], direction, {floor:.1e})"

    def _eps(self) -> float:
        return max(epsilon(x.dtype) for x in self.case.arrays if is_inexact(x.dtype))
