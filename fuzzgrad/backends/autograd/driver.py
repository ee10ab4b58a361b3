"""The primitives of HIPS autograd."""

from __future__ import annotations

from typing import Any

import autograd
import autograd.numpy as anp
import autograd.scipy.linalg as scipy_linalg
import autograd.scipy.signal as signal
import autograd.scipy.special as special
from autograd.builtins import tuple as traced_tuple

__all__ = ["anp", "scipy_linalg", "signal", "special"]


def on_numpy(step: Any) -> Any:
    """autograd works on NumPy's own arrays."""
    return step


def value_and_vjp(f: Any, xs: Any, retain: bool = False, differentiable: bool = False) -> Any:
    def traced(argnum: Any) -> Any:
        return autograd.make_vjp(lambda *xs: traced_tuple(f(*xs)), argnum)(*xs)

    def pullback(ws: Any) -> Any:
        try:
            return vjp(traced_tuple(ws)) if argnum else [vjp(traced_tuple(ws))]
        except ValueError:
            # A gradient of the wrong shape cannot be gathered in a tuple, but plain `grad` returns it without a word.
            alone = [traced(k)[0](traced_tuple(ws)) for k in range(len(xs))]
            if list(map(anp.shape, alone)) == list(map(anp.shape, xs)):
                raise
            return alone

    # Gathered in a tuple, a gradient of the wrong shape may be broadcast out of sight, so a lone one is not.
    argnum = 0 if retain and len(xs) == 1 else tuple(range(len(xs)))
    vjp, ys = traced(argnum)
    return ys, pullback


def rules_used(f: Any, variables: Any, constants: Any) -> set[str]:
    names = set()

    class Call(autograd.tracer.Node):
        def __init__(self, value: Any, primitive: Any, *rest: Any) -> None:
            names.add(primitive.__name__)

        def initialize_root(self) -> None:
            pass

    autograd.tracer.trace(Call.new_root(), lambda xs: f(*xs, *constants)[0], tuple(variables))
    return names - {"container_take"}  # That takes each variable from the tuple.


def value_and_jvp(f: Any, xs: Any, tangents: Any) -> Any:
    argnum, tangent = (0, tangents[0]) if len(xs) == 1 else (tuple(range(len(xs))), tuple(tangents))
    return autograd.make_jvp(lambda *xs: traced_tuple(f(*xs)), argnum)(*xs)(tangent)


def rematerialised(f: Any) -> Any:
    return autograd.checkpoint(lambda *xs: traced_tuple(f(*xs)))
