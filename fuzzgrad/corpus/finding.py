"""A failure as it is kept: its signature, its case, and the evidence."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from fuzzgrad.backends.base import Target
from fuzzgrad.judge.outcome import FATAL, IMPRECISE, Outcome, severity
from fuzzgrad.observe.case import Case
from fuzzgrad.ops.reference import evaluate
from fuzzgrad.ops.traits import essential, traits
from fuzzgrad.oracle import Mismatch
from fuzzgrad.program.dtypes import HALVES, precision_of
from fuzzgrad.program.graph import Program

C = TypeVar("C", Program, Case)
_RAISES = "raises "
# In the place of the op, where the failure stays whichever ops make up the program.
COMPOSITION = "composition"
# The status of an entry whose behaviour is meant.
ACCEPTED = "accepted"
STATUSES = ("open", "fixed", ACCEPTED)


@dataclass(frozen=True)
class Signature:
    """One bug. `traits` are the classes of attribute and value that its shrunk case still needs."""

    backend: str
    op: str
    kind: str
    mode: str
    traits: frozenset[str] = frozenset()

    @property
    def place(self) -> tuple[str, str, str, str]:
        return self.backend, self.op, self.kind, self.mode

    @property
    def digest(self) -> str:
        text = "\n".join([*self.place, *sorted(self.traits)])
        return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]

    @property
    def by_message(self) -> bool:
        """Whether the exception's message identifies the bug. Where only a composition raises, the op is a guess."""
        return any(trait.startswith(_RAISES) for trait in self.traits)

    def covers(self, other: Signature) -> bool:
        """Whether `other` meets every condition of this bug, and so is taken for the same.

        One mistake may raise for some shapes and be silent for others, so a bug that has conditions also covers the
        kinds that are less severe than its own. An op is imprecise only once, and not if its gradient is wrong too.
        """
        if other.kind == IMPRECISE:
            return (self.backend, self.op) == (other.backend, other.op) and self.kind in (IMPRECISE, "wrong-gradient")
        same_op = self.op == other.op or self.by_message
        if not (same_op and (self.backend, self.mode) == (other.backend, other.mode)):
            return False
        more_severe = bool(self.traits) and other.kind not in FATAL and severity(self.kind) > severity(other.kind)
        return (more_severe or self.kind == other.kind) and self.traits <= other.traits


@dataclass(frozen=True, eq=False)
class Evidence:
    """The gradient of one variable as the back end gave it, if it did, and as differences give it."""

    analytic: np.ndarray | None
    numeric: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Finding(Generic[C]):
    """The `case` is a generated program, or the inputs of a user's function, which then is the signature's `op`.

    `version` is the framework's. `status` is one of `STATUSES`, and `upstream` links to the framework's tracker.

    Triage adds the `cause`, which entries of one bug share word for word, and the method that `confirmed` it.

    `rules` are what the framework differentiates the op by, and `also_fails` the ops that fail alike in its place.
    """

    signature: Signature
    case: C
    reason: str
    version: str
    mismatches: tuple[Mismatch, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    device: str | None = None
    agreement: dict[str, tuple[float, float]] = field(default_factory=dict)
    status: str = "open"
    upstream: str = ""
    note: str = ""
    cause: str = ""
    confirmed: str = ""
    rules: tuple[str, ...] = ()
    also_fails: tuple[str, ...] = ()
    # The version of the file that it was read from. It is written back in the same version.
    format_version: int | None = None

    @property
    def target(self) -> Target:
        return Target(self.signature.backend, self.signature.mode, self.device, self.agreement)

    @property
    def outcome(self) -> Outcome:
        verdict = "pass" if self.signature.kind == IMPRECISE else "fail"
        return Outcome(verdict, self.reason, self.signature.kind, self.signature.mode, mismatches=self.mismatches)


def settled(signature: Signature, first: Signature) -> Signature:
    """The signature of a shrunk case, less the traits that the `first` case lacked: the bug does not need them."""
    if signature.kind == IMPRECISE:
        return replace(signature, traits=frozenset())
    if signature.by_message:
        kept = {"in composition", *dtype_traits("float16"), *dtype_traits("bfloat16")}
        return replace(signature, traits=frozenset(t for t in signature.traits if t in kept or t.startswith(_RAISES)))
    needed = signature.traits & first.traits if signature.place == first.place else signature.traits
    return replace(signature, traits=essential(needed))


def dtype_traits(dtype: str) -> set[str]:
    """The traits of a dtype below the back end's best. They nest, so a bug of float32 covers the 16-bit floats too."""
    return {"low precision", "16-bit floats", dtype} if dtype in HALVES else {"low precision"}


def _shared_traits(program: Program, best_dtype: str) -> set[str]:
    shared = dtype_traits(program.dtype) if precision_of(program.dtype) != precision_of(best_dtype) else set()
    if any(w.layout != "c" for w in program.cotangents):
        shared.add("cotangent not contiguous")
    return shared


def composition_signature(program: Program, backend: str, best_dtype: str, outcome: Outcome) -> Signature:
    """The signature of a failure for which no op is to blame."""
    uses = Counter([*program.outputs, *(a for node in program.nodes.values() for a in node.args)])
    found = _shared_traits(program, best_dtype) | ({"fan-out"} if max(uses.values()) > 1 else set())
    return Signature(backend, COMPOSITION, outcome.kind, outcome.mode, frozenset(found))


def _is_composition(program: Program) -> bool:
    """A loop or a branch counts as one op, whatever its body holds."""
    return sum(not node.repair for node in program.nodes.values()) > 1


def program_traits(program: Program, best_dtype: str) -> dict[int, frozenset[str]]:
    """The traits of each node, with those of the whole program."""
    shared = _shared_traits(program, best_dtype) | ({"in composition"} if _is_composition(program) else set())
    values = evaluate(program.steps)
    return {i: traits(node, program.steps, values) | shared for i, node in program.nodes.items()}


def signatures(program: Program, backend: str, best_dtype: str, outcome: Outcome) -> list[Signature]:
    """The signature that a failure would have if each node in turn were to blame."""
    found = program_traits(program, best_dtype)
    if outcome.kind == "backward-error" and _is_composition(program):
        message = {_RAISES + re.sub(r"\d+", "#", outcome.reason)[:60].rstrip()}
        found = {i: own | message for i, own in found.items()}
    return [Signature(backend, node.op, outcome.kind, outcome.mode, found[i]) for i, node in program.nodes.items()]
