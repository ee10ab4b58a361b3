"""What is judged before any slope: exceptions, shapes, and the forward values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuzzgrad.arrays.values import as_real, flatten
from fuzzgrad.judge.outcome import Outcome, doubted, failure
from fuzzgrad.judge.point import Point, Reference
from fuzzgrad.observe.case import Case
from fuzzgrad.observe.subject import Breach, Subject
from fuzzgrad.oracle import Mismatch, Witness
from fuzzgrad.program.dtypes import widen

# How far the inputs move to leave a singular point, such as a singular matrix.
ASIDE = 0.03


def real_gradients(subject: Subject, case: Case, gradients: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """The slopes in the real and imaginary parts, whatever the framework's convention. Raises `Breach`."""
    found = []
    for i, g in zip(case.live, gradients, strict=True):
        x, name = case.arrays[i], case.names[i]
        if g is not None and g.shape != x.shape:
            raise Breach("wrong-shape", f"{name} has shape {x.shape}, but its gradient has shape {g.shape}", name)
        g = np.zeros(x.shape) if g is None else widen(g)
        g = as_real(np.asarray((g.conj() if subject.conjugates else g) + 0j)) if x.dtype.kind == "c" else g.real
        # An infinite element, such as a mask of -inf, does not move and so has no slope.
        found.append(g if np.isfinite(x).all() else np.where(np.isfinite(as_real(x)), g, 0.0))
    return found


def of_no_elements(names: Sequence[str], claims: Sequence[np.ndarray]) -> Outcome:
    """Where every input or every output is empty, each gradient is exactly zero."""
    for name, g in zip(names, claims, strict=True):
        if g.any():
            index = tuple(map(int, np.argwhere(g != 0)[0]))
            kind = "wrong-gradient" if np.isfinite(g).all() else "non-finite"
            reason = f"the gradient of {name} is not zero, though every output is empty"
            return Outcome(
                "fail", reason, kind, input=name, mismatches=(Mismatch(name, index, float(g[index]), 0.0, 0.0),)
            )
    return Outcome("pass", resolution=0.0)


def may_raise(own: Point, error: Exception, rng: np.random.Generator) -> bool:
    """Whether the backward pass has a right to its `error`: there is no derivative here, and nearby it is gone."""
    try:
        own.subject.evaluate(nearby := own.case.nearby(ASIDE, rng))
    except Exception:  # Such a point is no example of anything.
        pass
    else:
        try:
            own.subject.observe(nearby)
        except Exception as other:
            if type(other) is type(error):
                return False
    # The oracle rejects a NaN exactly where the function is smooth.
    claims, each = [np.full(x.shape, np.nan) for x in own.inputs], range(len(own.inputs))
    return not all(isinstance(answer, Witness) for _, answer in own.examine(claims, [0.0 for _ in each], each, rng))


def compare_outputs(reference: Reference, outputs: Sequence[np.ndarray]) -> Outcome:
    """A pass, which may be `approximate`; a forward mismatch; or the doubt that a partial result overflowed."""
    names = list(reference.case.cotangents)
    for name, y in zip(names, outputs, strict=True):
        if y.shape != (shape := reference.outputs[name].shape):
            return failure("forward-mismatch", f"{name} has shape {y.shape}, but the reference gives {shape}")
    got = widen(flatten(outputs))[reference.kept]
    gap = np.abs(got - reference.value)
    for tolerance in reference.output_tolerances():
        if (gap <= tolerance).all():
            return Outcome("pass")
    wrong = np.flatnonzero(~(gap <= tolerance + reference.approximation()))
    if not wrong.size:
        return Outcome("pass", approximate=True)
    sizes = [as_real(y).size for y in outputs]
    owners = np.repeat(np.arange(len(sizes)), sizes)[reference.kept]
    places = np.concatenate([np.arange(size) for size in sizes])[reference.kept]
    # In a regular case all results are in range, so an overflow inside an op shows as NaN or infinity.
    suspect = np.unique(owners[wrong if not reference.regular else wrong[~np.isfinite(got[wrong])]])
    wrong = wrong[~np.isin(owners[wrong], [k for k in suspect if reference.may_overflow(names[k])])]
    if not wrong.size:
        return doubted("overflow", "a partial result may have overflowed")
    worst = wrong[np.argmax(np.nan_to_num(gap / tolerance, nan=np.inf)[wrong])]
    index = list(map(int, np.unravel_index(places[worst], as_real(outputs[owners[worst]]).shape)))
    values = f"is {got[worst]:.9g}, but the reference gives {reference.value[worst]:.9g}"
    return failure("forward-mismatch", f"{names[owners[worst]]}{index or ''} {values}")
