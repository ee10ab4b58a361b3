"""Check a user's own function: `check` at one point, `fuzz` at many.

The pytest plugin imports `session` and `callables` in every pytest run, so neither they nor this file import NumPy.
"""
