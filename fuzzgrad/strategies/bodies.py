"""The bodies of a loop or a branch. A second builder grows each, and the inputs that it makes move outside."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzgrad.ops import reference
from fuzzgrad.ops.registry import Op, catalogue
from fuzzgrad.program.dtypes import is_complex, of_kind
from fuzzgrad.program.graph import Body, Leaf, Node, Program

if TYPE_CHECKING:
    from fuzzgrad.strategies.builder import Builder

# The ops of a body when none of the requested ops can be used in one.
_PLAIN = ("multiply", "add", "sin", "tanh", "subtract", "matmul")
_LENGTHS = (1, 1, 2, 2, 3)
# A body is small, since it must keep clear of kinks on every trip. It may close over so many earlier values.
_LARGEST, _MOST_CLOSED = 24, 2
# The chance that a loop's state goes through tanh, which keeps it in range.
_SQUASHED = 0.3
# How far a threshold lies from a sum of the state, as a share of its terms.
_CLEARANCES = (0.25, 0.5, 1.0)


def complete(builder: Builder, op: Op, own: Sequence[int], attrs: dict[str, Any]) -> Node | None:
    """The call of a construct on its `own` operands, with new bodies and a threshold. None if it is not regular."""
    args, grown = list(own), dict[str, Draft]()
    for key in ("body", "then", "otherwise"):
        if key in op.parameters:
            if not (body := _grow(builder, op, own, attrs.get("part"))):
                return None
            grown[key] = _moved_out(builder, *body, args)
    bodies = {key: _numbered(nodes, results, len(args)) for key, (nodes, results) in grown.items()}
    node = Node(op.name, tuple(args), {**attrs, **bodies})
    if "limit" in op.parameters:
        node = replace(node, attrs={**node.attrs, "limit": _threshold(builder, node)})
    try:
        result = Leaf(reference.apply(node, builder.values))
    except (ValueError, IndexError):  # A later trip has left some op's domain.
        return None
    return node if reference.is_regular(Program((*builder.steps, node), (len(builder.steps),), (result,))) else None


def _grow(builder: Builder, op: Op, own: Sequence[int], part: str | None) -> tuple[Builder, int, list[int]] | None:
    """A copy of the builder that has gone on with the first trip; where its parameters start; and its results."""
    choices, state, space = builder.choices, builder.values[own[0]], builder.space
    dtype = of_kind(space.dtype, is_complex(state))
    inner = builder.fork(replace(space, dtype=dtype, max_size=min(_LARGEST, space.max_size)))
    start, firsts = len(inner.steps), [state, *(builder.values[a][0, ...] for a in own[1:])]
    parameters = [inner.push(Leaf(x, variable=True), x, builder.dtypes[a]) for x, a in zip(firsts, own, strict=True)]
    outer = [
        (i, shape) for i, shape in builder.pool if builder.dtypes[i] == dtype and builder.values[i].size <= _LARGEST
    ]
    inner.pool = [*outer[-_MOST_CLOSED:], *((i, inner.values[i].shape) for i in reversed(parameters))]
    ops = [catalogue()[name] for name in space.inner if _fits_in_a_body(catalogue()[name])]
    ops = ops or [catalogue()[name] for name in _PLAIN if name in (space.spellings or _PLAIN)]
    for _ in range(choices.choice(*_LENGTHS)):
        inner.add(choices.choice(*ops))
    # The next state takes in every result, and each parameter that no op took.
    used = {a for step in inner.steps[start:] if isinstance(step, Node) for a in step.args}
    terms = [_fitted(inner, i, state) for i in (*inner.sinks, *(i for i in parameters if i not in used))]
    result = terms[0]
    for term in terms[1:]:
        result = inner.join(choices.choice("add", "multiply"), result, term)
    if (inner.values[result].shape, inner.dtypes[result]) != (state.shape, dtype):
        result = inner.join("add", result, parameters[0])
    if choices.chance(_SQUASHED) and not is_complex(state):
        result = inner.join("tanh", result)
    others = [i for i in (*parameters, *inner.sinks) if part != "both" or inner.values[i].shape == state.shape]
    results = [result, choices.choice(result, *others)][: len(own)]
    return (inner, start, results) if inner.sinks else None


def _fits_in_a_body(op: Op) -> bool:
    """A state keeps its dtype, and a body holds no other."""
    return not (op.expand or op.name in ("cast", "cast_like", "alias"))


def _fitted(inner: Builder, i: int, state: np.ndarray) -> int:
    """Step `i` if it broadcasts to the state, and else its mean."""
    shape = inner.values[i].shape
    fits = len(shape) <= state.ndim and all(n in (1, m) for n, m in zip(shape[::-1], state.shape[::-1], strict=False))
    return i if fits else inner.join("mean", i)


# Until all its operands are known, a body numbers them from 0, and its own nodes from -1 downwards.
Draft = tuple[list[Node], list[int]]


def _moved_out(builder: Builder, inner: Builder, start: int, results: list[int], args: list[int]) -> Draft:
    """The body's inputs join the builder's steps, and whatever it closes over joins `args`."""
    places = {start + k: k for k in range(len(results))}
    needed, nodes = Program(tuple(inner.steps), (), ()).upstream(results), list[Node]()

    def place(i: int) -> int:
        if i not in places:
            outer = i if i < start else builder.push(inner.steps[i], inner.values[i], inner.dtypes[i])
            args.extend([outer] * (outer not in args[len(results) :]))
            places[i] = args.index(outer, len(results))
        return places[i]

    for i, step in enumerate(inner.steps):
        if i >= start and i in needed and isinstance(step, Node):
            nodes.append(replace(step, args=tuple(map(place, step.args))))
            places[i] = -len(nodes)
    return nodes, list(map(place, results))


def _numbered(nodes: list[Node], results: list[int], arity: int) -> Body:
    def position(k: int) -> int:
        return k if k >= 0 else arity - 1 - k

    return Body(
        arity, tuple(replace(n, args=tuple(map(position, n.args))) for n in nodes), tuple(map(position, results))
    )


def _threshold(builder: Builder, node: Node) -> float:
    """Clear of the first sum. A loop's is mostly above it, so that it makes a trip, and may stop after any other."""
    state, choices = builder.values[node.args[0]], builder.choices
    gap = choices.choice(*_CLEARANCES) * max(1.0, float(np.abs(state).sum()))
    above = choices.chance(0.9 if node.op == "while_loop" else 0.5)
    return round(4 * (float(state.sum()) + (gap if above else -gap))) / 4 + 0.125
