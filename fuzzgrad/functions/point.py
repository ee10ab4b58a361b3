"""A program at one case, seen as the oracle needs it: real arrays in, one weighted sum out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from fuzzgrad.errors import FuzzgradError
from fuzzgrad.functions.adapters.base import Broken, Program, Pulled
from fuzzgrad.functions.arrays import as_complex, as_real, finite_part, norm, rms
from fuzzgrad.functions.cases import Case
from fuzzgrad.oracle import Mismatch, Report, Verdict, examine
from fuzzgrad.strategies.spec_domains import Domain, epsilon, is_inexact, widen

Gradients = dict[int, np.ndarray]

# An uncertainty that admits any gradient.
_ANYTHING = 1e100


class Refused(Exception):
    """The forward pass does not take this case. The cause is the function's own exception."""


def evaluate(program: Program, case: Case) -> dict[str, np.ndarray]:
    try:
        return program.values(case.arrays, case.setup)
    except FuzzgradError:
        raise
    except Exception as error:
        raise Refused(describe(error)) from error


def describe(error: BaseException) -> str:
    first = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first[:300]}".rstrip(": ")


class Point:
    """Evaluates when it is built, and raises `Refused` if the function does."""

    def __init__(self, program: Program, case: Case, domains: Sequence[Domain]) -> None:
        self.program, self.domains = program, domains
        self.outputs = evaluate(program, case)
        self.finite = all(np.isfinite(y).all() for y in self.outputs.values())
        if any(name not in self.outputs or self.outputs[name].shape != c.shape for name, c in case.cotangents.items()):
            raise Refused("the shape of the result is not what it was")
        # An infinite output, such as a masked logit, has no slope. The rest of the result is still checked.
        cotangents = {
            name: np.asarray(c if self.finite else np.where(np.isfinite(y), c, c.dtype.type(0))).astype(y.dtype)
            for name, y in self.outputs.items()
            if (c := case.cotangents.get(name)) is not None
        }
        if not self.finite:
            case = case.with_setup(cotangent_layout="contiguous")
        self.case = replace(case, cotangents=cotangents)
        self.setup = case.setup
        floats = [x.dtype for x in (*case.arrays, *self.outputs.values()) if is_inexact(x.dtype)]
        self.epsilon = max(map(epsilon, floats))

    def repeats(self) -> bool:
        """Whether a second forward pass gives the same result, give or take the order of its additions."""
        again = evaluate(self.program, self.case)
        return again.keys() == self.outputs.keys() and all(
            y.shape == again[name].shape and not self.differ(y, again[name]) for name, y in self.outputs.items()
        )

    def differ(self, a: np.ndarray, b: np.ndarray) -> bool:
        if a.tobytes() == b.tobytes():
            return False
        gap = norm(widen(a) - widen(b))
        return gap > max(math.sqrt(self.epsilon), 1e-5) * norm(a) or bool(np.any(np.isfinite(a) != np.isfinite(b)))

    @cached_property
    def pulled(self) -> Pulled:
        return self.program.pull(self.case.arrays, [self.case.cotangents.get(n) for n in self.outputs], self.setup)

    @cached_property
    def gradients(self) -> Gradients:
        return self.real_gradients(self.pulled.grads)

    def real_gradients(self, grads: Sequence[np.ndarray | None]) -> Gradients:
        """The slopes in the real and imaginary parts, whatever the framework's convention."""
        found = {}
        for i, g in zip(self.setup.live, grads, strict=True):
            x = self.case.arrays[i]
            if g is not None and g.shape != x.shape:
                name = self.setup.names[i]
                raise Broken("wrong-shape", f"{name} has shape {x.shape}, and its gradient {g.shape}", name)
            g = np.zeros(x.shape) if g is None else widen(g)
            if x.dtype.kind == "c":
                g = (g.conj() if self.program.adapter.conjugates else g) + 0j
            slopes = as_real(np.asarray(g)) if x.dtype.kind == "c" else g.real
            found[i] = np.where(np.isfinite(as_real(x)), slopes, 0.0)
        return found

    @cached_property
    def used(self) -> list[str]:
        """Outputs that the framework holds constant are left out, unless there are no others."""
        try:
            detached = self.pulled.detached
        except Exception:
            detached = []
        return [name for name in self.case.cotangents if name not in detached or len(detached) == len(self.outputs)]

    def _flat(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        parts = [as_real(arrays[name]).ravel() for name in self.used] or [np.zeros(1)]
        if len(parts) > 1 and len({part.dtype for part in parts}) > 1:
            parts = [part.astype(np.float64) for part in parts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @cached_property
    def _kept(self) -> np.ndarray | slice:
        return slice(None) if self.finite else np.isfinite(self._flat(self.outputs))

    @cached_property
    def weights(self) -> np.ndarray:
        flip = self.program.adapter.conjugates
        weights = self._flat({name: widen(c).conj() if flip else widen(c) for name, c in self.case.cotangents.items()})
        return weights[self._kept]

    def examine(
        self,
        i: int,
        claim: np.ndarray,
        uncertainty: np.ndarray,
        locate: bool,
        company: Sequence[int] = (),
        attempt: int = 0,
        smooth: bool = False,
    ) -> Report:
        """The oracle's verdict on `claim` as the gradient in leaf `i`.

        The leaves in `company` are not judged, but may move too, which shows a tie that spans several inputs.
        """
        ask = partial(self._ask, [i, *company], claim, uncertainty, locate, smooth, self.setup.seed + 2 * i + attempt)
        plain, units = ask(None), self._units(i)
        if units is None or plain.verdict is Verdict.FAIL:
            return plain
        scaled = ask(units)
        if scaled.verdict is Verdict.FAIL:
            found = [
                Mismatch(m.input, m.index, *(float(v / units[m.index]) for v in (m.analytic, m.numeric, m.error)))
                for m in scaled.mismatches
            ]
            return replace(scaled, mismatches=tuple(found))
        if scaled.verdict is not Verdict.PASS or not (scale := norm(claim)):
            return plain
        name = self.setup.names[i]
        share = scaled.resolution * scaled.scales[name] / float(units.min()) / scale
        return plain if plain.resolution < share else Report(Verdict.PASS, share, {name: share}, {name: scale})

    def _units(self, i: int) -> np.ndarray | None:
        """For parameters of very different sizes, a unit for each: a power of two, so that nothing is rounded."""
        x = self.case.arrays[i]
        if not self.program.adapter.elements_have_units or self.domains[i].project or x.dtype.kind == "c":
            return None
        sizes = np.where(np.isfinite(x) & (x != 0), np.abs(widen(x)), 1.0)
        return np.exp2(np.round(np.log2(sizes))) if sizes.max() > 100 * sizes.min() else None

    def _ask(
        self,
        leaves: Sequence[int],
        claim: np.ndarray,
        uncertainty: np.ndarray,
        locate: bool,
        smooth: bool,
        seed: int,
        units: np.ndarray | None,
    ) -> Report:
        starts = [as_real(self.case.arrays[k]) for k in leaves]
        bounds = [(d.low, d.high) if (d := self.domains[k]).bounded else None for k in leaves]
        if units is not None:
            starts[0], claim, uncertainty = (
                (starts[0] / units).astype(starts[0].dtype),
                claim * units,
                uncertainty * units,
            )
            bounds[0] = bounds[0] and (bounds[0][0] / units, bounds[0][1] / units)
        known = [self._flat(self.outputs)[self._kept]]

        def f(moved: list[np.ndarray]) -> np.ndarray:
            if known and all(new is old for new, old in zip(moved, starts, strict=True)):
                return known.pop()
            arrays = list(self.case.arrays)
            if units is not None:
                moved = [(moved[0] * units).astype(moved[0].dtype), *moved[1:]]
            for k, new in zip(leaves, moved, strict=True):
                arrays[k] = as_complex(new).astype(arrays[k].dtype) if arrays[k].dtype.kind == "c" else new
            # An exception tells the oracle that the step has left the function's domain.
            return self._flat(self.program.values(arrays, self.setup))[self._kept]

        return examine(
            f,
            starts,
            [claim, *(np.zeros(x.shape) for x in starts[1:])],
            names=[self.setup.names[k] for k in leaves],
            weights=self.weights,
            seed=seed,
            uncertainty=[uncertainty, *[_ANYTHING] * len(starts[1:])],
            bounds=bounds,
            project=[self.projection(k) for k in leaves],
            locate=locate,
            smooth=smooth,
        )

    def projection(self, i: int) -> Callable[[np.ndarray], np.ndarray] | None:
        project = self.domains[i].project
        if project is None or self.case.arrays[i].dtype.kind != "c":
            return project
        return lambda d: as_real(project(as_complex(d)))

    def shaken(self, size: float, rng: np.random.Generator) -> tuple[Case, Case]:
        """The case with each live element moved by up to `size` of itself, one way and the other."""
        up, down = list(self.case.arrays), list(self.case.arrays)
        for i in self.setup.live:
            if (x := self.case.arrays[i]).size:
                # Zeros move too, so that a gradient that jumps there shows its kink.
                reach = np.where(x == 0, rms(x) or 1.0, widen(x))
                step = np.where(np.isfinite(x), reach, 0) * rng.uniform(-size, size, x.shape)
                domain = self.domains[i]
                step = step if domain.project is None else domain.project(step)
                for arrays, moved in ((up, widen(x) + step), (down, widen(x) - step)):
                    moved = np.asarray(moved).astype(x.dtype)
                    arrays[i] = moved if not domain.bounded else np.where(domain.holds(moved), moved, x)
        return replace(self.case, arrays=tuple(up)), replace(self.case, arrays=tuple(down))

    def gradients_at(self, case: Case, factor: float = 1.0) -> Gradients | None:
        """The gradients at a nearby case, found with the cotangents multiplied by `factor`."""
        given = [case.cotangents.get(name) for name in self.outputs]
        scaled = [None if c is None else np.asarray(widen(c) * factor).astype(c.dtype) for c in given]
        try:
            grads = self.real_gradients(self.program.pull(case.arrays, scaled, replace(case.setup, repeat=False)).grads)
        except Exception:
            return None
        return {i: g / factor for i, g in grads.items()}

    @cached_property
    def jitter(self) -> Gradients:
        """How far rounding moves each element of each gradient, measured by making it round differently.

        The point itself is not among the samples, or a fault at an exact value would pass for rounding.
        """
        rng = np.random.default_rng(self.setup.seed)
        cases = [*self.shaken(4 * self.epsilon, rng), self.shaken(4 * self.epsilon, rng)[0]]
        samples = [found for case in cases if (found := self.gradients_at(case, rng.uniform(0.7, 1.4)))]
        spreads = {}
        for i, g in self.gradients.items():
            spread = finite_part(np.ptp([sample[i] for sample in samples] or [g], axis=0))
            # Three samples of one element may agree by luck, but not those of all its neighbours.
            alike = not self.program.adapter.elements_have_units
            spreads[i] = spread + rms(spread) if alike else 4 * spread
        return spreads
