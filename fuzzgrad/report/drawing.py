"""Where the boxes and lines of a program's drawing go: inputs above, results below."""

from __future__ import annotations

from dataclasses import dataclass

from fuzzgrad.program.graph import Node, Program
from fuzzgrad.program.source import literal

BOX_HEIGHT = 38
_ROW = 74
_GAP = 14
_CHARACTER = 7.3  # The width of one, in a monospace font of 12 pixels.
_MOST_CHARACTERS = 34


@dataclass
class Box:
    """A step, centred on `x`. `role` is variable, constant, op, repair or blamed."""

    title: str
    subtitle: str
    role: str
    x: float = 0.0
    y: float = 0.0

    @property
    def lines(self) -> list[str]:
        return [
            t if len(t) <= _MOST_CHARACTERS else f"{t[: _MOST_CHARACTERS - 1]}…" for t in (self.title, self.subtitle)
        ]

    @property
    def width(self) -> int:
        return round(max(map(len, self.lines)) * _CHARACTER) + 18


@dataclass(frozen=True)
class Drawing:
    """`edges` are SVG paths, one for each operand of each op."""

    boxes: list[Box]
    edges: list[str]
    width: float
    height: float


def draw(program: Program, blamed: str) -> Drawing:
    boxes = {i: _box(program, i, blamed) for i in range(len(program.steps))}
    levels, order = _levels(program), _order(program)
    last = {a: levels[i] for i in sorted(program.nodes, key=levels.__getitem__) for a in program.nodes[i].args}
    places: list[dict[int, float]] = []
    width = 0
    for level in range(max(levels.values()) + 1):
        # A value that is needed further down keeps a place in each row, so that its line crosses no box.
        row = {i: boxes[i].width for i in boxes if levels[i] == level}
        row |= {i: 2 for i in last if levels[i] < level < last[i]}
        places.append(_place(row, order))
        width = max(width, sum(row.values()) + _GAP * len(row))
    places = [{i: x + width / 2 for i, x in row.items()} for row in places]
    for i, box in boxes.items():
        box.x, box.y = places[levels[i]][i], 2 + levels[i] * _ROW
    edges = []
    for i, node in program.nodes.items():
        for k, a in enumerate(node.args):
            port = boxes[i].x + boxes[i].width * 0.7 * ((k + 0.5) / len(node.args) - 0.5)
            edges.append(_path([*(row[a] for row in places[levels[a] : levels[i]]), port], boxes[a].y + BOX_HEIGHT))
    return Drawing(list(boxes.values()), edges, width, (len(places) - 1) * _ROW + BOX_HEIGHT + 4)


def _box(program: Program, i: int, blamed: str) -> Box:
    step = program.steps[i]
    if isinstance(step, Node):
        attrs = ", ".join(f"{key}={literal(value)}" for key, value in step.attrs.items() if key not in step.bodies)
        attrs = ", ".join(inner.op for body in step.bodies.values() for inner in body.nodes) or attrs
        role = "blamed" if step.op == blamed else "repair" if step.repair else "op"
        return Box(f"{program.names[i]} = {step.op}{' →' * (i in program.outputs)}", attrs, role)
    if step.is_scalar:
        return Box(literal(step.value), "scalar", "constant")
    layout = "" if step.layout == "c" else f" {step.layout}"
    role = "variable" if step.variable else "constant"
    return Box(f"{program.names[i]} {step.value.shape}", f"{step.value.dtype.name}{layout}", role)


def _levels(program: Program) -> dict[int, int]:
    """Each op is a row below its lowest operand, and each leaf a row above its first use."""
    levels = dict.fromkeys(program.leaves, 0)
    for i, node in program.nodes.items():
        levels[i] = 1 + max((levels[a] for a in node.args), default=0)
    for leaf in program.leaves:
        levels[leaf] = min((levels[i] for i, node in program.nodes.items() if leaf in node.args), default=1) - 1
    return levels


def _order(program: Program) -> dict[int, int]:
    """Each step's turn in a walk up from the outputs. In that order, the lines of a tree do not cross."""
    order: dict[int, int] = {}
    pending = [*range(len(program.steps)), *reversed(program.outputs)]
    while pending:
        if (i := pending.pop()) not in order:
            order[i] = len(order)
            pending += reversed(program.nodes[i].args) if i in program.nodes else ()
    return order


def _place(widths: dict[int, int], order: dict[int, int]) -> dict[int, float]:
    """The middles of a row's items, about 0."""
    x, places = -(sum(widths.values()) + _GAP * len(widths)) / 2, {}
    for i in sorted(widths, key=order.__getitem__):
        places[i] = x + (widths[i] + _GAP) / 2
        x += widths[i] + _GAP
    return places


def _path(xs: list[float], y: float) -> str:
    """Down from `y`: a curve between each two rows, and straight through each row on the way."""
    parts, rise = [f"M{xs[0]:.0f} {y:.0f}"], _ROW - BOX_HEIGHT
    for k in range(1, len(xs)):
        top = y + (k - 1) * _ROW
        middle = f"{top + rise / 2:.0f}"
        parts.append(f"V{top:.0f}C{xs[k - 1]:.0f} {middle} {xs[k]:.0f} {middle} {xs[k]:.0f} {top + rise:.0f}")
    return "".join(parts)
