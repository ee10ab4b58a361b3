"""A program: a list of leaves and op calls, each of which refers to earlier steps by position."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from fuzzgrad.program.dtypes import DTYPES, NAMES, is_complex, of_kind
from fuzzgrad.program.source import describe, literal

T = TypeVar("T")
LAYOUTS = ("c", "fortran", "strided")


@dataclass(frozen=True, eq=False)
class Leaf:
    """An input. A `variable` is differentiated; any other is a fixed array or a Python scalar."""

    value: Any
    variable: bool = False
    layout: str = "c"

    def __reduce__(self) -> tuple[Any, ...]:
        """A search pickles each program, and NumPy's own way takes four times as long."""
        x = self.value
        if isinstance(x, np.ndarray) and x.dtype in NAMES:
            return _unpickled, (x.tobytes(), NAMES[x.dtype], x.shape, self.variable, self.layout)
        return Leaf, (x, self.variable, self.layout)

    @property
    def is_scalar(self) -> bool:
        return not isinstance(self.value, np.ndarray)

    def array(self) -> np.ndarray:
        """A new copy of the value, laid out in memory as `layout` says."""
        if self.layout == "strided" and self.value.ndim:
            return np.repeat(self.value, 2, axis=-1)[..., ::2]
        return self.value.copy(order="F" if self.layout == "fortran" else "C")


def _unpickled(data: bytes, dtype: str, shape: tuple[int, ...], variable: bool, layout: str) -> Leaf:
    return Leaf(np.frombuffer(data, DTYPES[dtype]).reshape(shape).copy(), variable, layout)


@dataclass(frozen=True, eq=False)
class Node:
    """A call of a catalogue op. Attributes at their default are left out.

    `spelling` chooses among a back end's ways to write the op. A `repair` was inserted to make an operand fit.
    """

    op: str
    args: tuple[int, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    spelling: int = 0
    repair: bool = False

    @property
    def bodies(self) -> dict[str, Body]:
        """The attributes that are code. Only a loop or a branch has any."""
        return {key: value for key, value in self.attrs.items() if type(value) is Body}

    def mapped(self, change: Callable[[Node], Node]) -> Node:
        """This call after `change`, which is made to each call in its bodies too."""
        bodies = {key: replace(body, nodes=tuple(map(change, body.nodes))) for key, body in self.bodies.items()}
        return change(replace(self, attrs={**self.attrs, **bodies}))


@dataclass(frozen=True, eq=False)
class Body:
    """The code inside a loop or a branch. Its values are the call's `arity` operands, and then those of its `nodes`.

    It has a parameter for each of its `results`. These take the places of the first operands, and it closes over
    the rest.
    """

    arity: int
    nodes: tuple[Node, ...]
    results: tuple[int, ...]

    def run(self, values: Sequence[T], apply: Callable[[int, Node, list[T]], T]) -> list[T]:
        """Its results. `apply` is that of `interpret`, with the nodes counted from zero."""
        if len(values) != self.arity:
            raise ValueError(f"the body takes {self.arity} operands, and is given {len(values)}")
        known = list(values)
        for k, node in enumerate(self.nodes):
            known.append(apply(k, node, [known[a] for a in node.args]))
        return [known[i] for i in self.results]

    def written(
        self, name: str, operands: Sequence[str], write: Callable[[int, Node, list[str]], list[str]]
    ) -> list[str]:
        """As a Python function, given the operands' names. `write` gives a call's lines; the last is an expression."""
        parameters, lines = ["state", "row"][: len(self.results)], []

        def apply(k: int, node: Node, names: list[str]) -> str:
            *statements, result = write(k, node, names)
            lines.extend([*statements, f"z{k} = {result}"])
            return f"z{k}"

        results = self.run([*parameters, *operands[len(parameters) :]], apply)
        head, tail = f"def {name}({', '.join(parameters)}):", f"return {', '.join(results)}"
        return [head, *(f"    {line}" for line in (*lines, tail))]


Step = Leaf | Node


def interpret(nodes: Iterable[tuple[int, Node]], values: list[T], apply: Callable[[int, Node, list[T]], T]) -> list[T]:
    """Run `nodes` in order. `values` has a place for each step, and `apply(i, node, operands)` fills place `i`.

    The values may be NumPy arrays, a framework's tensors, or anything else that flows along the program's edges.
    """
    for i, node in nodes:
        values[i] = apply(i, node, [values[a] for a in node.args])
    return values


@dataclass(frozen=True, eq=False)
class Program:
    """The function under test is the sum over `outputs` of each value times its cotangent."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    cotangents: tuple[Leaf, ...]

    @cached_property
    def leaves(self) -> dict[int, Leaf]:
        return {i: step for i, step in enumerate(self.steps) if isinstance(step, Leaf)}

    @cached_property
    def nodes(self) -> dict[int, Node]:
        return {i: step for i, step in enumerate(self.steps) if isinstance(step, Node)}

    @cached_property
    def variables(self) -> dict[int, Leaf]:
        return {i: leaf for i, leaf in self.leaves.items() if leaf.variable}

    @cached_property
    def constants(self) -> dict[int, Leaf]:
        """The fixed arrays. Python scalars are part of the code instead."""
        return {i: leaf for i, leaf in self.leaves.items() if not leaf.variable and not leaf.is_scalar}

    @cached_property
    def names(self) -> dict[int, str]:
        """What messages and scripts call each step: x0 for variables, c0 for constants, y0 for results."""
        groups = (("x", self.variables), ("c", self.constants), ("y", self.nodes))
        return {i: f"{letter}{k}" for letter, group in groups for k, i in enumerate(group)}

    @cached_property
    def calls(self) -> list[Node]:
        """Every call, with those inside loops and branches."""
        nodes = self.nodes.values()
        return [*nodes, *(inner for node in nodes for body in node.bodies.values() for inner in body.nodes)]

    @cached_property
    def has_bodies(self) -> bool:
        return any(node.bodies for node in self.nodes.values())

    @cached_property
    def dtype(self) -> str:
        """That of the first variable, made complex if any input or cotangent is."""
        first = NAMES[next(iter(self.variables.values())).value.dtype]
        return of_kind(first, any(is_complex(leaf.value) for leaf in (*self.leaves.values(), *self.cotangents)))

    @property
    def op_count(self) -> int:
        """The number of ops, without repairs. One in a loop counts once."""
        return sum(not node.repair for node in self.calls)

    def downstream(self, sources: Iterable[int]) -> set[int]:
        """`sources`, and every step that depends on one of them."""
        reached = set(sources)
        for i, node in self.nodes.items():
            if not reached.isdisjoint(node.args):
                reached.add(i)
        return reached

    def upstream(self, results: Iterable[int]) -> set[int]:
        """`results`, and every step that one of them depends on."""
        needed = set(results)
        for i, node in reversed(self.nodes.items()):
            if i in needed:
                needed.update(node.args)
        return needed

    def with_steps(self, changes: Mapping[int, Step]) -> Program:
        return replace(self, steps=tuple(changes.get(i, step) for i, step in enumerate(self.steps)))

    def pruned(self) -> Program:
        """The same program without the steps that no output needs."""
        moved = {old: new for new, old in enumerate(sorted(self.upstream(self.outputs)))}
        steps = (self.steps[old] for old in moved)
        return Program(
            tuple(replace(s, args=tuple(moved[a] for a in s.args)) if isinstance(s, Node) else s for s in steps),
            tuple(moved[i] for i in self.outputs),
            self.cotangents,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.steps, self.outputs, self.cotangents)

    def __repr__(self) -> str:
        return "\n".join(self.listing())

    def listing(self, most: int | None = 40) -> list[str]:
        """The program as people read it. Arrays of more than `most` elements show only their shape."""
        lines = [
            f"{self.names[i]} = {describe(x.value, x.layout, most)}" for i, x in self.leaves.items() if not x.is_scalar
        ]
        for i, node in self.nodes.items():
            args = [self.names.get(a) or literal(self.leaves[a].value) for a in node.args]
            for key, body in node.bodies.items():
                lines += body.written(key, args, lambda _, inner, names: [_written(inner, names)])
            lines.append(f"{self.names[i]} = {_written(node, args)}")
        pairs = zip(self.outputs, self.cotangents, strict=True)
        return lines + [f"cotangent of {self.names[i]} = {describe(w.value, w.layout, most)}" for i, w in pairs]


def _written(node: Node, args: Sequence[str]) -> str:
    """A body is written above its call, under the name of its attribute."""
    own = min((len(body.results) for body in node.bodies.values()), default=len(args))
    attrs = [f"{key}={key if type(value) is Body else literal(value)}" for key, value in node.attrs.items()]
    return f"{node.op}({', '.join([*args[:own], *attrs])})"
