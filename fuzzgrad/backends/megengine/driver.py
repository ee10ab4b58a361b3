"""Runs a program on MegEngine, on the CPU."""

from __future__ import annotations

from typing import Any

import megengine as mge
import megengine.functional as F
import numpy as np

__all__ = ["F", "classes", "eager", "forward", "mge", "trace"]

# The default device looks for CUDA first, and prints a banner if there is none.
mge.set_default_device("cpux")
# Otherwise an error surfaces at some later op, perhaps in the next program.
mge.config.async_level = 0


def tensors(arrays: Any) -> Any:
    return [mge.Tensor(array) for array in arrays]


def to_numpy(ts: Any) -> Any:
    return [np.array(t.numpy()) for t in ts]


def naming_causes(run: Any) -> Any:
    """`run`, but raising the error itself in place of the `AsyncError` that only points to it."""

    def call(*groups: Any) -> Any:
        try:
            return run(*groups)
        except Exception as error:
            raise error.__cause__ or error from None

    return call


def pull_back(f: Any, xs: Any, constants: Any, ws: Any) -> Any:
    with mge.autodiff.GradManager().attach(xs) as manager:
        ys = f(*xs, *constants)
        # `backward` drops the cotangent of a tensor that is attached itself, or that is listed twice.
        manager.backward([F.copy(y) for y in ys], ws)
    return ys, [x.grad for x in xs]


def filled(gradients: Any, variables: Any) -> Any:
    """Arrays, with zeros where no gradient arrived. A scalar is a marked vector of length 1, and may lose its mark."""
    arrays = [np.zeros_like(x) if g is None else np.array(g.numpy()) for g, x in zip(gradients, variables, strict=True)]
    return [g.reshape(()) if (g.shape, x.shape) == ((1,), ()) else g for g, x in zip(arrays, variables, strict=True)]


def classes(target: Any) -> Any:
    """`target`, unless it marks a sample as ignored, which MegEngine's losses have no way to do."""
    if target.numpy().min() < 0:
        raise NotImplementedError("a loss cannot ignore a sample")
    return target


def forward(f: Any) -> Any:
    def run(variables: Any, constants: Any) -> Any:
        return to_numpy(f(*tensors(variables), *tensors(constants)))

    return naming_causes(run)


def eager(f: Any) -> Any:
    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        ys, gradients = pull_back(f, tensors(variables), tensors(constants), tensors(cotangents))
        return to_numpy(ys), filled(gradients, variables)

    return naming_causes(run)


def trace(f: Any) -> Any:
    """The first call of a trace runs eagerly and only records, so it gets other values and its results are dropped."""
    replays = []

    @mge.jit.trace(symbolic_shape=False)
    def step(xs: Any, constants: Any, ws: Any) -> Any:
        replays.append(step._trace.compiled())
        return pull_back(f, xs, constants, ws)

    def call(variables: Any, constants: Any, cotangents: Any) -> Any:
        ys, gradients = step(tensors(variables), tensors(constants), tensors(cotangents))
        return to_numpy(ys), filled(gradients, variables)

    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        if not replays:
            call([x * x.dtype.type(0.75) for x in variables], constants, [-w for w in cotangents])
        results = call(variables, constants, cotangents)
        if not replays[-1]:
            raise NotImplementedError("the trace ran eagerly instead of replaying its compiled graph")
        return results

    return naming_causes(run)
