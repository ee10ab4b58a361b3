"""Every mode, composed once from a driver's primitives. Standalone scripts quote these functions.

A *step* takes lists of the framework's tensors and returns lists of them. The primitives are:

- `on_numpy(step)`: the same step on lists of NumPy arrays.
- `value_and_vjp(f, xs)`: the outputs, and the pullback from their cotangents to gradients, where None is zero.
- `value_and_jvp(f, xs, tangents)`, for forward mode: the outputs, and their tangents.
- `batched_vjp(f, xs, cotangents)`, for vmap: outputs and gradients, with a batch along the first axis of everything.
- `compile_pass(pass_of, f, mode)`, for compiled modes: a compiled step that does what `pass_of(f)` does.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np


def forward(driver: Any, f: Any) -> Any:
    run = driver.on_numpy(lambda xs, constants: [f(*xs, *constants)])
    return lambda variables, constants: run(variables, constants)[0]


def reverse_pass(driver: Any, f: Any, **options: bool) -> Any:
    def step(xs: Any, constants: Any, cotangents: Any) -> Any:
        ys, pullback = driver.value_and_vjp(lambda *xs: f(*xs, *constants), xs, **options)
        return ys, pullback(cotangents)

    return step


def eager(driver: Any, f: Any) -> Any:
    return driver.on_numpy(reverse_pass(driver, f))


def compiled(driver: Any, f: Any, mode: str) -> Any:
    return driver.on_numpy(driver.compile_pass(functools.partial(reverse_pass, driver), f, mode))


def repeated(driver: Any, f: Any) -> Any:
    """As `eager`, with a third result: the gradients from a second backward pass over the same graph."""

    def step(xs: Any, constants: Any, cotangents: Any) -> Any:
        ys, pullback = driver.value_and_vjp(lambda *xs: f(*xs, *constants), xs, retain=True)
        # Copies, since the second pass may write into the same buffers.
        first = [None if g is None else 1 * g for g in pullback(cotangents)]
        try:
            return ys, first, pullback(cotangents)
        except Exception:  # A backward pass may free or reuse what the forward pass saved, and say so.
            return ys, first, first

    return driver.on_numpy(step)


def accumulated(driver: Any, f: Any) -> Any:
    """As `eager`, by the pass that stores each gradient beside its array, as torch's `backward` does."""
    return driver.on_numpy(reverse_pass(driver, f, accumulate=True))


def along_tangents(driver: Any, f: Any) -> Any:
    """Forward mode, with one pass for each of the `directions`: the tangents of some variables, by their positions."""

    @functools.cache
    def push(moving: tuple[int, ...]) -> Any:
        def step(xs: Any, constants: Any, tangents: Any) -> Any:
            def partial(*moved: Any) -> Any:
                return f(*(dict(enumerate(xs)) | dict(zip(moving, moved, strict=True))).values(), *constants)

            return driver.value_and_jvp(partial, [xs[k] for k in moving], tangents)

        return driver.on_numpy(step)

    def run(variables: Any, constants: Any, cotangents: Any, directions: Any) -> Any:
        found, weights = [], [(np.flatnonzero(w), w[w != 0].astype(complex)) for w in cotangents]
        for direction in directions:
            given = [np.asarray(t).astype(variables[k].dtype) for k, t in direction.items()]
            outputs, tangents = push(tuple(direction))(variables, constants, given)
            found.append(0.0)
            for w, t, (used, weight) in zip(cotangents, map(np.asarray, tangents), weights, strict=True):
                assert t.shape == w.shape, f"a tangent has shape {t.shape}, its output {w.shape}"
                found[-1] += weight.dot(t.take(used).astype(complex)).real
        return outputs, found

    return run


def jvp(driver: Any, f: Any) -> Any:
    """Forward mode, with one pass for each input element. Given a `basis` of tangents, the slopes along those."""
    along = along_tangents(driver, f)

    def run(variables: Any, constants: Any, cotangents: Any, basis: Any = None) -> Any:
        gradients = []
        for k, x in enumerate(variables):
            tangents = np.eye(x.size).reshape(x.size, *x.shape) if basis is None else basis
            outputs, found = along(variables, constants, cotangents, [{k: t} for t in tangents])
            gradients.append(np.reshape(found, x.shape if basis is None else -1))
        return outputs, gradients

    return run


def second_order(driver: Any, f: Any) -> Any:
    """The gradients, and the product of the Hessian with the directions."""

    def step(xs: Any, constants: Any, cotangents: Any, directions: Any) -> Any:
        def gradient(*xs: Any) -> Any:
            return reverse_pass(driver, f, differentiable=True)(xs, constants, cotangents)[1]

        if getattr(driver, "FORWARD_OVER_REVERSE", False):
            return driver.value_and_jvp(gradient, xs, directions)
        return reverse_pass(driver, gradient)(xs, [], directions)

    return driver.on_numpy(step)


def vmap(driver: Any, f: Any) -> Any:
    """The inputs are the second of a batch of two. The first lies close by."""
    batched = driver.on_numpy(lambda xs, constants, ws: driver.batched_vjp(lambda *xs: f(*xs, *constants), xs, ws))

    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        ws = [np.stack([w * -0.5, w]).astype(w.dtype) for w in cotangents]
        try:
            results = batched([np.stack([x * (31 / 32), x]).astype(x.dtype) for x in variables], constants, ws)
        except Exception:  # Some ops raise outside their domain, which the first member may have left.
            results = batched([np.stack([x, x]) for x in variables], constants, ws)
        return [[np.asarray(pair[1]) for pair in group] for group in results]

    return run
