"""HIPS autograd, whose arrays are NumPy's."""

from __future__ import annotations

from typing import Any

from autograd.tracer import getval

from fuzzgrad.backends.hooks import Hooks


class AutogradHooks(Hooks):
    one_input_a_pass = True
    reverse_modes = ("repeated",)
    layouts = cotangent_layouts = ("transposed", "strided")

    def is_output(self, value: Any) -> bool:
        return super().is_output(getval(value))


HOOKS = AutogradHooks
