"""Ways to make a program simpler. Each yields thunks, since most edits give a malformed program, which is dropped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from fuzzgrad.generated.blame import as_leaf, with_outputs
from fuzzgrad.ops.draw import Draw, RandomChoices
from fuzzgrad.ops.reference import apply, evaluate, step_dtypes
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.dtypes import DTYPES, INEXACT, is_complex, is_float, narrowed, of_kind, widen
from fuzzgrad.program.graph import LAYOUTS, Leaf, Node, Program, Step

Edits = Iterator[Callable[[], Program]]
# So many calls of an op are drawn to learn which of its operands can vary.
_DRAWS = 40


def changed(program: Program, changes: Mapping[int, Step]) -> Program:
    return with_outputs(program.with_steps(changes), program.outputs)


def _revalued(program: Program, arrays: Mapping[int, Any]) -> Program:
    leaves = program.leaves
    new = {i: replace(leaves[i], value=np.array(x).astype(leaves[i].value.dtype)) for i, x in arrays.items()}
    return changed(program, new)


def in_dtype(program: Program, dtype: str) -> Program:
    """With the precision of `dtype` in the place of its own. What is complex stays so."""
    old = [DTYPES[of_kind(program.dtype, complex)] for complex in (False, True)]
    arrays = {i: leaf for i, leaf in program.leaves.items() if not leaf.is_scalar and leaf.value.dtype in old}
    return changed(program, {i: replace(leaf, value=narrowed(leaf.value, dtype)) for i, leaf in arrays.items()})


def _with_kind(program: Program, chosen: Sequence[int], complex: bool) -> Program:
    """With these inputs real, or else complex."""
    leaves = program.leaves
    new = {i: leaves[i].value + 0j if complex else leaves[i].value.real for i in chosen}
    arrays = {i: x if leaves[i].is_scalar else narrowed(x, program.dtype) for i, x in new.items()}
    return changed(program, {i: replace(leaves[i], value=x) for i, x in arrays.items()})


@cache
def _varying(op: str) -> set[int]:
    """The operands that the generator ever differentiates. A framework may treat any other as a constant."""
    choices = RandomChoices()
    calls = [catalogue()[op].draw(Draw(choices, (), 24, tuple(INEXACT)))[0] for _ in range(_DRAWS)]
    return {k for slots in calls for k, slot in enumerate(slots) if not slot.fixed}


def as_plain_as(program: Program | None, model: Program) -> Program:
    """A one-op program with the spelling of `model`, and without the attributes and layouts that `model` lacks."""
    if program is None:
        raise ValueError("there is no program")
    ((i, node),), (other,) = program.nodes.items(), model.nodes.values()
    attrs = {key: value for key, value in node.attrs.items() if key in other.attrs}
    changes: dict[int, Step] = {i: replace(node, attrs=attrs, spelling=other.spelling)}
    if all(leaf.layout == "c" for leaf in model.leaves.values()):
        changes.update({k: replace(leaf, layout="c") for k, leaf in program.leaves.items()})
    return changed(replace(program, cotangents=model.cotangents), changes)


def reached_by(program: Program, name: str | int) -> Edits:
    """Keep only the outputs that depend on the variable `name`."""
    reached = program.downstream(i for i in program.variables if program.names[i] == name)
    yield partial(with_outputs, program, [i for i in program.outputs if i in reached])


def around(program: Program, name: str | int, index: tuple[int, ...]) -> Edits:
    """Keep one element of the variable `name`, and a neighbour. That is all that an elementwise op needs."""
    shape = next(leaf.value.shape for i, leaf in program.variables.items() if program.names[i] == name)
    alike = {i: leaf.value for i, leaf in program.leaves.items() if np.shape(leaf.value) == shape}
    if len(index) >= len(shape) > 0:  # A complex element's index ends in its part.
        position = int(np.ravel_multi_index(index[: len(shape)], shape))
        yield partial(_revalued, program, {i: x.ravel()[[position, position - 1]] for i, x in alike.items()})


def structure(program: Program) -> Edits:
    """Keep one result, drop one, turn a result into an input, or skip an op."""
    if len(program.nodes) == 1:
        return
    for i in program.nodes:
        yield partial(with_outputs, program, [i])
    for i in program.outputs if len(program.outputs) > 2 else ():
        yield partial(with_outputs, program, [k for k in program.outputs if k != i])
    values = evaluate(program.steps)
    dtypes = step_dtypes(program.steps, values)
    for i, node in reversed(program.nodes.items()):
        if i not in program.outputs:
            yield partial(changed, program, {i: as_leaf(program, i, values, dtypes)})
            for a in node.args:
                users = {k: n for k, n in program.nodes.items() if i in n.args}
                rewired = {k: replace(n, args=tuple(a if b == i else b for b in n.args)) for k, n in users.items()}
                if dtypes[a] == dtypes[i]:
                    yield partial(changed, program, rewired)
        else:
            # The op may only have handed on a cotangent, whose layout is what the bug needs.
            for a in set(node.args).intersection(program.nodes).difference(program.outputs):
                for layout in LAYOUTS:
                    yield partial(_handed_on, program, i, a, layout)


def _handed_on(program: Program, i: int, operand: int, layout: str) -> Program:
    cotangent = replace(program.cotangents[program.outputs.index(i)], layout=layout)
    return with_outputs(Program(program.steps, (operand,), (cotangent,)), [operand])


def settings(program: Program, dtypes: Sequence[str]) -> Edits:
    """A more precise dtype, real inputs, plain layouts, the first spelling, and one variable for each slot."""
    for dtype in dtypes[:2]:
        yield partial(in_dtype, program, dtype)
    if complex_inputs := [i for i, leaf in program.leaves.items() if is_complex(leaf.value)]:
        yield partial(_with_kind, program, complex_inputs, False)
        yield partial(_with_kind, program, [i for i, leaf in program.leaves.items() if is_float(leaf.value)], True)
    arrays = {i: leaf for i, leaf in program.leaves.items() if not leaf.is_scalar}
    plain = replace(program, cotangents=tuple(replace(w, layout="c") for w in program.cotangents))
    yield partial(plain.with_steps, {i: replace(leaf, layout="c") for i, leaf in arrays.items()})
    yield lambda: plain
    for i, leaf in arrays.items():
        yield partial(program.with_steps, {i: replace(leaf, layout="c")})
    for i, node in program.nodes.items():
        yield partial(program.with_steps, {i: replace(node, spelling=0)})
        for position, a in enumerate(node.args):
            if a in program.leaves and (program.leaves[a].is_scalar or a in node.args[:position]):
                yield partial(_own_tensor, program, i, position)
            elif a in program.constants and is_float(arrays[a].value) and position in _varying(node.op):
                yield partial(program.with_steps, {a: replace(arrays[a], variable=True)})


def _own_tensor(program: Program, i: int, position: int) -> Program:
    """Give one slot of node `i` a new leaf, placed first."""
    leaf = program.leaves[program.nodes[i].args[position]]
    value = leaf.value if leaf.is_scalar else widen(leaf.value) * 0.75
    steps = [replace(s, args=tuple(a + 1 for a in s.args)) if isinstance(s, Node) else s for s in program.steps]
    args = [0 if k == position else a + 1 for k, a in enumerate(program.nodes[i].args)]
    steps[i] = replace(program.nodes[i], args=tuple(args))
    variable = leaf.variable or position in _varying(program.nodes[i].op)
    new = replace(leaf, value=narrowed(value, program.dtype), variable=variable)
    return Program((new, *steps), tuple(k + 1 for k in program.outputs), program.cotangents).pruned()


def attributes(program: Program) -> Edits:
    """Leave an attribute or the last operand out, or write the same call more plainly."""
    values = evaluate(program.steps)
    for i, node in program.nodes.items():
        for key, value in node.attrs.items():
            yield partial(changed, program, {i: replace(node, attrs={k: v for k, v in node.attrs.items() if k != key})})
            ranks = {np.ndim(values[a]) + extra for a in (i, *node.args) for extra in (0, 1)}
            for plainer in _plainer(value, sorted(ranks)):
                yield partial(_same_call, program, i, replace(node, attrs={**node.attrs, key: plainer}), values)
        if len(node.args) > 2:
            yield partial(changed, program, {i: replace(node, args=node.args[:-1])})


def _plainer(value: Any, ranks: list[int]) -> Iterator[Any]:
    if isinstance(value, tuple) and len(value) == 1:
        yield value[0]
    items = value if isinstance(value, tuple) else (value,)
    if any(type(item) is int and item < 0 for item in items):
        for rank in ranks:
            moved = tuple(item + rank if type(item) is int and item < 0 else item for item in items)
            yield moved if isinstance(value, tuple) else moved[0]


def _same_call(program: Program, i: int, node: Node, values: list[Any]) -> Program:
    return program.with_steps({i: node}) if np.array_equal(apply(node, values), values[i]) else program


def shapes(program: Program) -> Edits:
    """Drop or shorten an axis: in every input at once, since sizes are tied, and then in each."""
    arrays = {i: leaf.value for i, leaf in program.leaves.items() if not leaf.is_scalar and leaf.value.ndim}
    groups = [arrays, *({i: x} for i, x in arrays.items())] if len(arrays) > 1 else [arrays]
    yield partial(_revalued, program, {i: x.ravel() for i, x in arrays.items()})
    for axis in range(max((x.ndim for x in arrays.values()), default=0)):
        yield partial(_without_axis, program, arrays, axis)
    for group in groups:
        rank = max((x.ndim for x in group.values()), default=0)
        for axis in (*range(rank), *range(-rank, 0 if len(group) > 1 else -rank)):
            reached = {i: x for i, x in group.items() if -x.ndim <= axis < x.ndim}
            longest = max(x.shape[axis] for x in reached.values())
            for end in (0, -1)[:longest]:
                yield partial(
                    _revalued, program, {i: np.take(x, end, axis) for i, x in reached.items() if x.shape[axis]}
                )
            for cut in _cuts(longest):
                kept = {i: x.swapaxes(0, axis)[cut].swapaxes(0, axis) for i, x in reached.items() if x.shape[axis] > 1}
                yield partial(_revalued, program, kept)
    for side in sorted({n for x in arrays.values() for n in x.shape}, reverse=True):
        for cut in _cuts(side):
            yield partial(_shortened, program, side, cut)
    # Traits count before elements, so growing an axis of length 1 can make a program simpler.
    for group in groups:
        yield partial(_revalued, program, {i: _lengthened(x) for i, x in group.items()})


def _without_axis(program: Program, arrays: Mapping[int, np.ndarray], axis: int) -> Program:
    """Drop an axis of the inputs of highest rank, and renumber the attributes that name axes."""
    rank = max(x.ndim for x in arrays.values())

    def renumbered(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(renumbered(k) for k in value if k % rank != axis)
        return value if value is None else value - (value > axis) + (-rank <= value < axis - rank)

    nodes = {
        i: replace(node, attrs={key: renumbered(v) if key.startswith("ax") else v for key, v in node.attrs.items()})
        for i, node in program.nodes.items()
    }
    return _revalued(program.with_steps(nodes), {i: np.take(x, 0, axis) for i, x in arrays.items() if x.ndim == rank})


def _shortened(program: Program, side: int, cut: slice) -> Program:
    """Cut every axis of length `side`, in inputs and in masks that are attributes."""

    def short(x: Any) -> Any:
        return x[tuple(cut if n == side else slice(None) for n in x.shape)] if side in getattr(x, "shape", ()) else x

    nodes = {i: replace(n, attrs={key: short(v) for key, v in n.attrs.items()}) for i, n in program.nodes.items()}
    arrays = {i: short(leaf.value) for i, leaf in program.leaves.items() if not leaf.is_scalar}
    return _revalued(program.with_steps(nodes), arrays)


def _lengthened(x: np.ndarray) -> np.ndarray:
    """`x` with each axis of length 1 doubled, and no new equal values."""
    for axis in (k for k, n in enumerate(x.shape) if n == 1):
        x = np.concatenate([x, widen(x) * (1 + 0.5 ** (axis + 2)) if is_float(x) else x], axis)
    return x


def _cuts(n: int) -> Iterator[slice]:
    for length in sorted({m for m in (1, 2, n // 2, n * 3 // 4, n - 1) if 0 < m < n}):
        yield slice(length)
        yield slice(-length, None)


def numbers(program: Program) -> Edits:
    """Plain, different, positive values: for all inputs, for each, and then for each element."""
    floats = {i: widen(leaf.value) for i, leaf in program.leaves.items() if is_float(leaf.value)}
    starts = np.cumsum([1, *(x.size for x in floats.values())])
    counted = {
        i: start + np.arange(x.size).reshape(x.shape) for (i, x), start in zip(floats.items(), starts, strict=False)
    }
    units = [unit for unit in (1, 0.5, 0.1, 0.05, 0.01) if unit * (starts[-1] - 1) <= 10][:3]
    styles: list[Callable[[int], Any]] = [
        partial(lambda i, unit: np.round(counted[i] * unit, 2), unit=u) for u in units
    ]
    styles += [partial(lambda i, digits: np.round(floats[i], digits) + 0.0, digits=digits) for digits in (0, 1, 2)]
    styles.append(lambda i: np.abs(floats[i].real) + (floats[i] - floats[i].real))
    if any(map(is_complex, floats.values())):
        styles.insert(0, lambda i: counted[i] + 1j if is_complex(floats[i]) else counted[i])
    for group in [list(floats), *([i] for i in floats if len(floats) > 1)]:
        for style in styles:
            yield partial(_revalued, program, {i: style(i) for i in group})
    for i, x in floats.items():
        for position in range(x.size if x.size <= 16 else 0):
            for style in styles:
                edited = x.copy()
                edited.flat[position] = np.ravel(style(i))[position]
                yield partial(_revalued, program, {i: edited})
    for i, leaf in program.leaves.items():
        if isinstance(leaf.value, complex):
            yield partial(program.with_steps, {i: Leaf(complex(np.round(leaf.value, 1)))})
        elif isinstance(leaf.value, float):
            for simple in (2.0, 0.5, float(round(leaf.value)), round(leaf.value, 1)):
                yield partial(program.with_steps, {i: Leaf(simple)})
        elif not leaf.is_scalar and leaf.value.dtype.kind == "i":
            yield partial(program.with_steps, {i: Leaf(leaf.value.astype(np.int64))})
            yield partial(_revalued, program, {i: np.arange(leaf.value.size).reshape(leaf.value.shape)})
            yield partial(_revalued, program, {i: np.maximum(leaf.value, -1 - leaf.value)})
    for make in (np.ones_like, lambda w: 1 + np.arange(w.size).reshape(w.shape), lambda w: np.round(widen(w), 1)):
        new = tuple(replace(w, value=np.asarray(make(w.value)).astype(w.value.dtype)) for w in program.cotangents)
        yield partial(replace, program, cotangents=new)
