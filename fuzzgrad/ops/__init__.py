"""The op catalogue by family, the domains of operands, and the float64 reference interpreter."""

from fuzzgrad.ops.domains import Interval
from fuzzgrad.ops.draw import Draw, call
from fuzzgrad.ops.registry import binary, op, unary

# What a plug-in needs to add an op.
__all__ = ["Draw", "Interval", "binary", "call", "op", "unary"]
