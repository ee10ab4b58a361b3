"""The primitives of MegEngine, on the CPU."""

from __future__ import annotations

from typing import Any

import megengine as mge
import megengine.functional as F
import megengine.module
import numpy as np

__all__ = ["F", "classes", "holding", "mge", "total"]

# The default device looks for CUDA first, and prints a banner if there is none.
mge.set_default_device("cpux")
# Otherwise an error surfaces at some later op, perhaps in the next program.
mge.config.async_level = 0


def classes(target: Any) -> Any:
    """`target`, unless it marks a sample as ignored, which MegEngine's losses have no way to do."""
    if target.numpy().min() < 0:
        raise NotImplementedError("a loss cannot ignore a sample")
    return target


def holding(layer: Any, weights: Any) -> Any:
    """A recurrent Module keeps all its weights in one matrix."""
    flat = F.concat([F.flatten(w) for w in weights])
    vars(layer)["_flatten_weights"] = flat.reshape(weights[0].shape[0], -1)
    return layer


def total(t: Any) -> float:
    """The sum, for Python to branch on. A trace would replay the branch that it first saw."""
    if mge.jit.tracing.active_trace is not None:
        raise NotImplementedError("a trace cannot branch on a value")
    return float(t.numpy().sum())


def to_numpy(groups: Any) -> Any:
    return [[None if t is None else np.array(t.numpy()) for t in group] for group in groups]


def on_numpy(step: Any) -> Any:
    def run(variables: Any, *groups: Any) -> Any:
        try:
            results = to_numpy(step(*[[mge.Tensor(x) for x in group] for group in (variables, *groups)]))
        except Exception as error:
            raise error.__cause__ or error from None  # An `AsyncError` only points to the error itself.
        # A scalar is a marked vector of length 1, and its gradient may lose the mark.
        for gradients in results[1:]:
            for k, (g, x) in enumerate(zip(gradients, variables, strict=True)):
                gradients[k] = g.reshape(()) if (np.shape(g), x.shape) == ((1,), ()) else g
        return results

    return run


def value_and_vjp(f: Any, xs: Any) -> Any:
    manager = mge.autodiff.GradManager().attach(xs)
    manager.record()
    try:
        # `backward` drops the cotangent of a tensor that is attached itself, or that is listed twice.
        ys = f(*xs)
        copies = [F.copy(y) for y in ys]
    except BaseException:
        manager.release()
        raise

    def pullback(ws: Any) -> Any:
        manager.backward(copies, ws)
        return [x.grad for x in xs]

    return ys, pullback


def compile_pass(pass_of: Any, f: Any, mode: str) -> Any:
    """The first call of a trace runs eagerly and only records, so it gets other values and its results are dropped."""
    replays = []

    @mge.jit.trace(symbolic_shape=False)
    def traced(xs: Any, constants: Any, ws: Any) -> Any:
        replays.append(traced._trace.compiled())
        return pass_of(f)(xs, constants, ws)

    def step(xs: Any, constants: Any, ws: Any) -> Any:
        if not replays:
            pairs = (0.75, xs), (-1, ws)
            others = [[mge.Tensor(np.asarray(k * t.numpy(), t.dtype)) for t in group] for k, group in pairs]
            to_numpy(traced(others[0], [mge.Tensor(c.numpy()) for c in constants], others[1]))
        results = traced(xs, constants, ws)
        if not replays[-1]:
            raise NotImplementedError("the trace ran eagerly instead of replaying its compiled graph")
        return results

    return step
