"""One set of inputs, as plain data, whichever source it came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fuzzgrad.arrays.domains import ANYWHERE, InputDomain
from fuzzgrad.arrays.values import rms
from fuzzgrad.program.dtypes import is_inexact, narrowed, widen

# Up to this size, a value neither overflows nor saturates anything.
TAME = 2.0


@dataclass(frozen=True, eq=False)
class Case:
    """`names`, `layouts` and `domains` go with `arrays`, and `live` lists the arrays that are differentiated.

    An output that `cotangents` leaves out is unused. The layouts and the `context` should make no difference:
    "fan-out" adds a residual branch, "twice" uses the function twice in one graph, and "interleaved" calls it on
    other values between the forward and the backward pass. For each pair (j, i) in `aliases`, the function gets the
    tensor of array i in the place of array j too.
    """

    arrays: tuple[np.ndarray, ...]
    cotangents: dict[str, np.ndarray]
    live: tuple[int, ...]
    names: tuple[str, ...]
    layouts: tuple[str, ...]
    domains: tuple[InputDomain, ...]
    seed: int = 0
    cotangent_layout: str = "contiguous"
    context: str = "alone"
    # The size of each named dimension that the shapes were made from.
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    aliases: tuple[tuple[int, int], ...] = ()

    @property
    def dtype(self) -> str:
        return "/".join(dict.fromkeys(self.arrays[i].dtype.name for i in self.live))

    def aliased(self, aliases: Sequence[tuple[int, int]]) -> Case:
        """With these aliases in place of its own. An array that is no alias any more keeps the values that it had."""
        live = {*self.live, *(j for j, i in self.aliases if i in self.live)} - {j for j, _ in aliases}
        case = self.with_arrays({j: self.arrays[i] for j, i in (*self.aliases, *aliases)})
        return replace(case, live=tuple(sorted(live)), aliases=tuple(aliases))

    def with_arrays(self, changes: Mapping[int, np.ndarray]) -> Case:
        return replace(self, arrays=tuple([changes.get(i, x) for i, x in enumerate(self.arrays)]))

    def with_layout(self, index: int, layout: str) -> Case:
        return replace(self, layouts=(*self.layouts[:index], layout, *self.layouts[index + 1 :]))

    def extended(self, named: Sequence[tuple[str, np.ndarray]], live: Sequence[int]) -> Case:
        """With more arrays at the end, of which those at the positions `live` among them are differentiated."""
        return replace(
            self,
            arrays=(*self.arrays, *(x for _, x in named)),
            live=(*self.live, *(len(self.arrays) + k for k in live)),
            names=(*self.names, *(name for name, _ in named)),
            layouts=(*self.layouts, *["contiguous"] * len(named)),
            domains=(*self.domains, *[ANYWHERE] * len(named)),
        )

    def in_float64(self) -> Case:
        cotangents = {name: widen(w) for name, w in self.cotangents.items()}
        return replace(self, arrays=tuple(map(widen, self.arrays)), cotangents=cotangents)

    def in_float32(self) -> Case:
        arrays = tuple(narrowed(x, "float32") if is_inexact(x.dtype) else x for x in self.arrays)
        return replace(self, arrays=arrays, cotangents={k: narrowed(w, "float32") for k, w in self.cotangents.items()})

    def nearby(self, share: float, rng: np.random.Generator) -> Case:
        """With each live element moved by up to `share` of itself, within its domain. A negative share mirrors it."""
        changes = {}
        for i in self.live:
            x, domain = self.arrays[i], self.domains[i]
            # Zeros move too, so that a gradient that jumps there shows its kink.
            reach = np.where(x == 0, rms(x) or 1.0, widen(x))
            step = np.where(np.isfinite(x), reach, 0) * share * rng.uniform(-1, 1, x.shape)
            moved = np.asarray(widen(x) + (step if domain.project is None else domain.project(step))).astype(x.dtype)
            changes[i] = np.where(domain.holds(moved), moved, x) if domain.bounded else moved
        return self.with_arrays(changes)

    def tamed(self, rng: np.random.Generator) -> Case:
        """With a value near 1 or -1 in the place of each one beyond `TAME`, as far as its domain allows."""
        changes = {}
        for i, x in enumerate(self.arrays):
            if is_inexact(x.dtype):
                wide = widen(x)
                small = np.where(np.abs(wide) <= TAME, wide, np.sign(wide.real) * rng.uniform(0.5, 1, x.shape))
                changes[i] = self.domains[i].conform(small, x.dtype)
        return self.with_arrays(changes)

    def perturbed(self, share: float, rng: np.random.Generator, factor: float = 1.0) -> Case:
        """As `nearby`, with the cotangents moved too, and multiplied by `factor`."""
        cotangents = {
            name: np.asarray(widen(w) * factor * (1 + share * rng.uniform(-1, 1, w.shape))).astype(w.dtype)
            for name, w in self.cotangents.items()
        }
        return replace(self.nearby(share, rng), cotangents=cotangents, cotangent_layout="contiguous")


def random_cotangents(outputs: Mapping[str, np.ndarray], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Random, because a sum hides errors that cancel, and clear of zero, so that no output hides."""

    def part(shape: tuple[int, ...]) -> np.ndarray:
        return np.asarray(np.copysign(0.5, x := rng.uniform(-1, 1, shape)) + x)

    return {
        name: np.asarray(part(y.shape) + 1j * part(y.shape) if y.dtype.kind == "c" else part(y.shape)).astype(y.dtype)
        for name, y in outputs.items()
        if is_inexact(y.dtype)
    }
