"""Back ends: a table of ops and a driver for each framework. `docs/plugins.md` shows how to write one."""

from fuzzgrad.backends.base import Backend, Mode
from fuzzgrad.backends.tables import need

# What a plug-in needs to add a back end.
__all__ = ["Backend", "Mode", "need"]
