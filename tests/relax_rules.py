"""Wrong gradient rules for Relax, put in TVM's own registry for the length of a test."""

from contextlib import contextmanager

import pytest

tvm = pytest.importorskip("tvm")
relax = pytest.importorskip("tvm.relax")


@contextmanager
def rule_of(name, make_rule):
    """Puts `make_rule(rule)` in the place of an op's gradient rule."""
    entry = tvm.ir.Op.get(name)
    rule = entry.get_attr("FPrimalGradient")
    entry.reset_attr("FPrimalGradient")
    relax.op.register_gradient(name, make_rule(rule))
    try:
        yield
    finally:
        entry.reset_attr("FPrimalGradient")
        relax.op.register_gradient(name, rule)


def scaled(factor, dtype):
    return lambda rule: lambda *args: [g * relax.const(factor, dtype) for g in rule(*args)]
