"""Every mode, composed once from a driver's primitives. Standalone scripts quote these functions.

A *step* takes lists of the framework's tensors and returns lists of them. `docs/plugins.md` describes the primitives.
A built-in driver may also have `nested_jvp`: a `value_and_jvp` that can be nested and compiled, if its own cannot.

Forward mode pairs a cotangent with a tangent by their plain product, so a complex gradient that is gathered from it has
JAX's convention on any framework.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

# The functions that gather their result from forward passes.
GATHERING = ("jvp", "compiled_jvp", "jvp_of_jvp")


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
    both = driver.on_numpy(driver.compile_pass(functools.partial(reverse_pass, driver), f, mode))

    def run(variables: Any, constants: Any, cotangents: Any) -> Any:
        try:
            return both(variables, constants, cotangents)
        except Exception:
            if getattr(driver, "PARTIAL_COMPILER", False):
                require_forward(driver, f, mode, variables, constants)
            raise

    return run


def require_forward(driver: Any, f: Any, mode: str, variables: Any, constants: Any) -> None:
    try:
        step = driver.compile_pass(lambda f: lambda xs, constants: [f(*xs, *constants)], f, mode)
        driver.on_numpy(step)(variables, constants)
    except Exception as error:
        raise NotImplementedError(f"the forward pass does not compile: {type(error).__name__}: {error}") from error


def checkpoint(driver: Any, f: Any) -> Any:
    return driver.on_numpy(reverse_pass(driver, driver.rematerialised(f)))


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


def along_tangents(driver: Any, f: Any, value_and_jvp: Any, compiler: str | None) -> Any:
    """Forward mode, with one pass for each of the `directions`: the tangents of some variables, by their positions."""

    @functools.cache
    def push(moving: tuple[int, ...]) -> Any:
        def step(xs: Any, constants: Any, tangents: Any) -> Any:
            def partial(*moved: Any) -> Any:
                return f(*[moved[moving.index(k)] if k in moving else x for k, x in enumerate(xs)], *constants)

            return value_and_jvp(partial, [xs[k] for k in moving], tangents)

        return driver.on_numpy(driver.compile_pass(lambda whole: whole, step, compiler) if compiler else step)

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


def jvp(driver: Any, f: Any, value_and_jvp: Any = None, compiler: str | None = None) -> Any:
    """Forward mode, with one pass for each input element. Given `directions`, only the slopes along those."""
    along = along_tangents(driver, f, value_and_jvp or driver.value_and_jvp, compiler)

    def units(variables: Any, k: int, unit: complex) -> Any:
        """Rules branch on which operands have a tangent, so at every other element the rest have one of zeros."""
        for j in range(max(1, variables[k].size)):
            direction = {i: np.zeros(x.shape, x.dtype) for i, x in enumerate(variables) if i == k or j % 2}
            direction[k].flat[j : j + 1] = unit
            yield direction

    def run(variables: Any, constants: Any, cotangents: Any, directions: Any = None) -> Any:
        if directions is not None:
            outputs, found = along(variables, constants, cotangents, directions)
            return outputs, [np.array(found)]
        gradients = []
        for k, x in enumerate(variables):
            outputs, found = along(variables, constants, cotangents, units(variables, k, 1))
            if x.dtype.kind == "c":
                found = found - 1j * np.array(along(variables, constants, cotangents, units(variables, k, 1j))[1])
            gradients.append(np.reshape(found[: x.size], x.shape))
        return outputs, gradients

    return run


def compiled_jvp(driver: Any, f: Any, mode: str) -> Any:
    return jvp(driver, f, getattr(driver, "nested_jvp", None), mode.removesuffix("_jvp"))


# At second order, `run` takes a direction for each variable. It returns the gradients, if they come by the way, and
# the product of the Hessian with the directions.


def gradient_function(driver: Any, f: Any, constants: Any, cotangents: Any) -> Any:
    return lambda *xs: reverse_pass(driver, f, differentiable=True)(xs, constants, cotangents)[1]


def vjp_of_vjp(driver: Any, f: Any) -> Any:
    def step(xs: Any, constants: Any, cotangents: Any, directions: Any) -> Any:
        return reverse_pass(driver, gradient_function(driver, f, constants, cotangents))(xs, [], directions)

    return driver.on_numpy(step)


def jvp_of_vjp(driver: Any, f: Any) -> Any:
    def step(xs: Any, constants: Any, cotangents: Any, directions: Any) -> Any:
        return driver.value_and_jvp(gradient_function(driver, f, constants, cotangents), xs, directions)

    return driver.on_numpy(step)


def vjp_of_jvp(driver: Any, f: Any) -> Any:
    def step(xs: Any, constants: Any, cotangents: Any, directions: Any) -> Any:
        def tangents(*xs: Any) -> Any:
            return driver.value_and_jvp(lambda *xs: f(*xs, *constants), xs, tuple(directions))[1]

        return [], reverse_pass(driver, tangents)(xs, [], cotangents)[1]

    return driver.on_numpy(step)


def jvp_of_jvp(driver: Any, f: Any) -> Any:
    value_and_jvp = getattr(driver, "nested_jvp", driver.value_and_jvp)

    @functools.cache
    def outer(count: int) -> Any:
        def tangents(*given: Any) -> Any:
            xs, directions, constants = given[:count], given[count : 2 * count], given[2 * count :]
            return value_and_jvp(lambda *xs: f(*xs, *constants), xs, directions)[1]

        return jvp(driver, tangents, value_and_jvp)

    def run(variables: Any, constants: Any, cotangents: Any, directions: Any, *more: Any) -> Any:
        return [], outer(len(variables))(variables, [*directions, *constants], cotangents, *more)[1]

    return run


def second_order(driver: Any, f: Any) -> Any:
    """The nesting that the framework's users get by default."""
    return (jvp_of_vjp if getattr(driver, "FORWARD_OVER_REVERSE", False) else vjp_of_vjp)(driver, f)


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
