"""Back ends: a table of ops and a driver for each framework. `docs/plugins.md` shows how to write one."""

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.limits import limited
from fuzzgrad.backends.numpy_like import numpy_table
from fuzzgrad.backends.recording import named
from fuzzgrad.backends.statements import python_control, view_writes
from fuzzgrad.backends.tables import merged, need, renamed
from fuzzgrad.ops.windows import per_axis

# What a plug-in needs to add a back end.
__all__ = [
    "Backend",
    "Mode",
    "limited",
    "merged",
    "named",
    "need",
    "numpy_table",
    "per_axis",
    "python_control",
    "renamed",
    "view_writes",
]
