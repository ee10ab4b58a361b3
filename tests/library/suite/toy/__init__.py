"""A small library of torch functions, for its own suite to call. MENDED in the environment corrects its bug."""

from toy.layers import Gate, Style
from toy.ops import apply, count, double_, quantise, row_norm, scaled, swish

__all__ = ["Gate", "Style", "apply", "count", "double_", "quantise", "row_norm", "scaled", "swish"]
