"""The ops that the built-in back end lacks, and why."""

from fuzzgrad.autodiff.rules import RULES
from fuzzgrad.ops.registry import catalogue

UNSUPPORTED = {
    name: "the built-in tape has rules only for the common ops"
    for name, op in catalogue().items()
    if not (name in RULES or op.expand or name == "alias")
}
