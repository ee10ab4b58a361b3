"""Callable in, verdict out: finite differences that estimate their own error. See `docs/checker.md`."""

from fuzzgrad.oracle.compare import compare_gradients
from fuzzgrad.oracle.decide import Agreed
from fuzzgrad.oracle.directions import SENSITIVITY, random_entries
from fuzzgrad.oracle.examination import Answer, Doubted, Examination, examine
from fuzzgrad.oracle.precision import goal, limits, norm
from fuzzgrad.oracle.report import Mismatch, Name, Report, Verdict, label
from fuzzgrad.oracle.screen import DIRECTIONS
from fuzzgrad.oracle.witness import Witness

__all__ = [
    "DIRECTIONS",
    "SENSITIVITY",
    "Agreed",
    "Answer",
    "Doubted",
    "Examination",
    "Mismatch",
    "Name",
    "Report",
    "Verdict",
    "Witness",
    "compare_gradients",
    "examine",
    "goal",
    "label",
    "limits",
    "norm",
    "random_entries",
]
