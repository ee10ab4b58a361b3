"""The ops that the TVM back end lacks, and why."""

from fuzzgrad.backends.recording import Recorder
from fuzzgrad.backends.tvm.table import table
from fuzzgrad.ops.registry import catalogue

_COVERED = table(*map(Recorder().symbol, ("relax", "emit")))
_REASONS = {"full": "Relax treats the fill value as a constant; full_like covers the op"}

UNSUPPORTED = {
    name: _REASONS.get(name, "Relax has no such op with a gradient rule")
    for name in catalogue()
    if name not in _COVERED
}
