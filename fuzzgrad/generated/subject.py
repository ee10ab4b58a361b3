"""A generated program as something to put on trial."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fuzzgrad.arrays.domains import ANYWHERE
from fuzzgrad.backends.base import Backend, Run
from fuzzgrad.errors import Unsupported
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import FrameworkSubject, Observation, Overwritten
from fuzzgrad.program.dtypes import COMPLEX, NAMES, is_complex, of_kind
from fuzzgrad.program.graph import Leaf, Node, Program


def as_case(program: Program) -> Case:
    """The variables come first, and then the constants."""
    leaves = {**program.variables, **program.constants}
    return Case(
        tuple([leaf.value for leaf in leaves.values()]),
        {program.names[i]: w.value for i, w in zip(program.outputs, program.cotangents, strict=True)},
        tuple(range(len(program.variables))),
        tuple([program.names[i] for i in leaves]),
        tuple([leaf.layout for leaf in leaves.values()]),
        (ANYWHERE,) * len(leaves),
    )


def directions(program: Program) -> list[np.ndarray]:
    """The vectors that a second-order mode multiplies the Hessian by. They depend on the shapes alone."""
    rng = np.random.default_rng(0)

    def part(x: np.ndarray) -> np.ndarray:
        return rng.integers(4, 13, x.shape) / 8 * rng.choice((-1, 1), x.shape)

    arrays = [leaf.value for leaf in program.variables.values()]
    return [np.asarray(part(x) + 1j * part(x) if is_complex(x) else part(x)).astype(x.dtype) for x in arrays]


@dataclass
class Meter:
    """`on_call` is told before each call of the back end. `seconds` is its processor time, compilers included."""

    on_call: Callable[[], None] | None = None
    seconds: float = field(default=0.0, init=False)

    def time(self, call: Callable[[], Any]) -> Any:
        if self.on_call:
            self.on_call()
        start = time.process_time() + os.times().children_user
        try:
            return call()
        finally:
            self.seconds += time.process_time() + os.times().children_user - start


class ProgramSubject(FrameworkSubject):
    """The calls of `program` in one mode. The values come from each case, so one compilation serves many.

    Its complex cotangents and gradients have torch's convention, whichever the back end has.
    """

    regular = True

    def __init__(
        self,
        backend: Backend,
        program: Program,
        mode: str,
        dtypes: Mapping[str, str],
        device: str | None,
        meter: Meter,
        shortcut: bool = False,
    ) -> None:
        """`dtypes` gives, by name, the dtype that each output should have."""
        super().__init__(backend)
        self.program, self.mode, self.dtypes, self.device, self.meter = program, mode, dtypes, device, meter
        self.shortcut, self._complex = shortcut, program.dtype in COMPLEX

    def prepare(self, case: Case, mode: str) -> Run:
        self.backend.begin_program(self.device)
        driver = self.backend.shortcut if self.shortcut else None
        return self.backend.prepare(self.backend.function(self.program), mode, driver)

    def arguments(self, case: Case) -> tuple[list[np.ndarray], list[np.ndarray]]:
        cotangents = zip(case.cotangents.values(), self.program.cotangents, strict=False)
        arrays = [
            Leaf(np.asarray(x), layout=layout).array() for x, layout in zip(case.arrays, case.layouts, strict=True)
        ]
        return arrays, [Leaf(w, layout=leaf.layout).array() for w, leaf in cotangents]

    def run(self, case: Case, mode: str, *more: Any) -> tuple[Any, Overwritten]:
        return self.meter.time(lambda: FrameworkSubject.run(self, case, mode, *more))

    def values(self, case: Case) -> dict[str, np.ndarray]:
        outputs = [np.array(y) for y in self.run(case, "forward")[0]]
        return dict(zip(self.dtypes, self.typed(outputs), strict=True))

    def observe_in(self, mode: str, case: Case, *more: Any) -> Observation:
        if not (self._complex and self.backend.conjugates_in(mode)):
            return super().observe_in(mode, case, *more)
        cotangents = {name: np.asarray(w.conj()) for name, w in case.cotangents.items()}
        seen = super().observe_in(mode, replace(case, cotangents=cotangents), *more)
        outputs = _conjugated(seen.outputs) if self.backend.modes[mode].order == 2 else seen.outputs
        return Observation(outputs, _conjugated(seen.gradients))

    def observe(self, case: Case, *more: Any) -> Observation:
        seen = self.observe_in(self.mode, case, *more)
        self.typed(seen.outputs)
        return seen

    def typed(self, outputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        for y, dtype in zip(outputs, self.dtypes.values(), strict=True):
            if NAMES.get(y.dtype) != dtype:
                raise Unsupported(f"it returned {y.dtype} where {dtype} was asked for")
        return outputs

    def in_float64(self) -> ProgramSubject | None:
        return self._in("float64")

    def in_float32(self) -> ProgramSubject | None:
        return self._in("float32")

    def _in(self, precision: str) -> ProgramSubject | None:
        if of_kind(precision, self._complex) not in self.backend.dtypes:
            return None
        cast = partial(_with_precision, precision)
        program = self.program.with_steps({i: node.mapped(cast) for i, node in self.program.nodes.items()})
        dtypes = {name: of_kind(precision, dtype in COMPLEX) for name, dtype in self.dtypes.items()}
        return ProgramSubject(self.backend, program, self.mode, dtypes, self.device, self.meter, self.shortcut)


def _with_precision(precision: str, node: Node) -> Node:
    if "dtype" not in node.attrs:
        return node
    return replace(node, attrs={**node.attrs, "dtype": of_kind(precision, node.attrs["dtype"] in COMPLEX)})


def _conjugated(arrays: Sequence[Any]) -> list[Any]:
    return [None if x is None else np.asarray(x.conj()) for x in arrays]
