"""The frameworks' own gradient checkers, and what a call of each asks for in fuzzgrad's terms."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzgrad.functions.arguments import Request
from fuzzgrad.functions.checker import FORWARD, FORWARD_OVER_REVERSE, MODES, REVERSE, SECOND

# A peer's arguments by name, with its defaults filled in.
Arguments = Mapping[str, Any]


@dataclass(frozen=True)
class Peer:
    """A framework's own checker. From its arguments, `translate` gives the function with its example, and the modes.

    `tolerance` is the largest error in one element that the peer lets through, given an input and its gradient's norm.
    """

    module: str
    name: str
    translate: Callable[[Arguments], tuple[Request, list[str]]]
    tolerance: Callable[[Arguments, np.ndarray, float], float]

    @property
    def function(self) -> Any:
        return getattr(importlib.import_module(self.module), self.name)


def _of_torch(modes: dict[str, str]) -> Callable[[Arguments], tuple[Request, list[str]]]:
    """`modes` gives the mode that each switch turns on."""

    def translate(given: Arguments) -> tuple[Request, list[str]]:
        inputs = given["inputs"]
        request = Request(
            given["func"], tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), backend="torch"
        )
        return request, [mode for switch, mode in modes.items() if given[switch]]

    return translate


def _tolerance_of_torch(given: Arguments, x: np.ndarray, norm: float) -> float:
    """torch compares element by element."""
    return given["atol"] + given["rtol"] * norm / math.sqrt(max(1, x.size))


def _of_jax(given: Arguments) -> tuple[Request, list[str]]:
    """JAX's mode "lin" runs the rules of forward mode."""
    asked = {REVERSE if name == "rev" else FORWARD for name in ("fwd", "rev", "lin") if name in given["modes"]}
    modes = [name for name, (outer, inner) in MODES.items() if {outer, inner or outer} <= asked]
    args = tuple(given["args"])
    request = Request(given["f"], args, wrt=range(len(args)) if args else None, backend="jax")
    return request, [mode for mode in modes if given["order"] > 1 or MODES[mode][1] is None]


def _tolerance_of_jax(given: Arguments, x: np.ndarray, norm: float) -> float:
    """JAX compares one projection of the whole gradient."""
    default = importlib.import_module(CHECK_GRADS.module).default_gradient_tolerance.get(x.dtype, 0.0)
    atol, rtol = (each.get(x.dtype.type) if isinstance(each, dict) else each for each in (given["atol"], given["rtol"]))
    return (default if atol is None else atol) + (default if rtol is None else rtol) * norm


GRADCHECK = Peer(
    "torch.autograd.gradcheck",
    "gradcheck",
    _of_torch({"check_backward_ad": REVERSE, "check_forward_ad": FORWARD}),
    _tolerance_of_torch,
)
GRADGRADCHECK = Peer(
    "torch.autograd.gradcheck",
    "gradgradcheck",
    _of_torch({"check_rev_over_rev": SECOND, "check_fwd_over_rev": FORWARD_OVER_REVERSE}),
    _tolerance_of_torch,
)
CHECK_GRADS = Peer("jax._src.public_test_util", "check_grads", _of_jax, _tolerance_of_jax)
PEERS = (GRADCHECK, GRADGRADCHECK, CHECK_GRADS)
