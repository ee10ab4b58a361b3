"""Ops that move, repeat, join or drop elements, as the attributes say."""

from fuzzgrad.ops.shapes import axes, copies, diagonals, pieces

__all__ = ["axes", "copies", "diagonals", "pieces"]
