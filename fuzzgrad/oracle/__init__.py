"""Callable in, verdict out: finite differences that estimate their own error. See `docs/checker.md`."""

from fuzzgrad.oracle.compare import compare_gradients
from fuzzgrad.oracle.judgement import examine
from fuzzgrad.oracle.report import Mismatch, Report, Verdict

__all__ = ["Mismatch", "Report", "Verdict", "compare_gradients", "examine"]
