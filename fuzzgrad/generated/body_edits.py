"""Ways to make a loop or a branch simpler. As in `edits.py`, a thunk may raise or give a malformed program."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from fuzzgrad.generated.blame import STAND_INS, with_outputs
from fuzzgrad.generated.edits import Edits, changed
from fuzzgrad.ops.reference import unrolled
from fuzzgrad.program.graph import Body, Node, Program

# The stand-ins that are tried for an op of a body, whose own attributes would otherwise pin its shapes.
_SIMPLE = ("multiply", "sin")


def bodies(program: Program) -> Edits:
    """Do without the constructs, make fewer trips, or skip or replace an op of a body."""
    if not program.has_bodies:
        return
    yield lambda: with_outputs(flat := unrolled(program), flat.outputs)
    for i, node in program.nodes.items():
        for trips in range(1, node.attrs.get("trips", 0)):
            yield partial(_with_attribute, program, i, "trips", trips)
        for key, body in node.bodies.items():
            for other in _simpler(body):
                yield partial(_with_attribute, program, i, key, other)


def _simpler(body: Body) -> list[Body]:
    positions, found = range(body.arity + len(body.nodes)), []
    for k in range(len(body.results)):
        found += [replace(body, results=(*body.results[:k], a, *body.results[k + 1 :])) for a in positions]
    for k, node in enumerate(body.nodes):
        found += [
            _renumbered(body, {body.arity + k: a}) for a in dict.fromkeys([*node.args, *range(len(body.results))])
        ]
        stand_ins = [Node(op, node.args[: STAND_INS[op]]) for op in _SIMPLE if STAND_INS[op] <= len(node.args)]
        for other in (*stand_ins, replace(node, spelling=0)):
            found.append(replace(body, nodes=(*body.nodes[:k], other, *body.nodes[k + 1 :])))
    return found


def _renumbered(body: Body, moves: dict[int, int]) -> Body:
    nodes = tuple(replace(node, args=tuple(moves.get(a, a) for a in node.args)) for node in body.nodes)
    return replace(body, nodes=nodes, results=tuple(moves.get(a, a) for a in body.results))


def _with_attribute(program: Program, i: int, key: str, value: Body | int) -> Program:
    node = program.nodes[i]
    return changed(program, {i: _pruned(replace(node, attrs={**node.attrs, key: value}))})


def _pruned(node: Node) -> Node:
    """Without the ops and the operands that no result needs."""
    needed = {key: _needed(body) for key, body in node.bodies.items()}
    operands = sorted({a for each in needed.values() for a in each if a < len(node.args)})
    attrs = dict(node.attrs)
    for key, body in node.bodies.items():
        kept = sorted(a for a in needed[key] if a >= body.arity)
        shorter = Body(len(operands), tuple(body.nodes[a - body.arity] for a in kept), body.results)
        attrs[key] = _renumbered(shorter, {old: new for new, old in enumerate([*operands, *kept])})
    return replace(node, args=tuple(node.args[a] for a in operands), attrs=attrs)


def _needed(body: Body) -> set[int]:
    needed = {*body.results, *range(len(body.results))}
    for position, node in reversed(list(enumerate(body.nodes, body.arity))):
        needed.update(node.args if position in needed else ())
    return needed
