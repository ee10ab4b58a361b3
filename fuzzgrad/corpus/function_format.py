"""A failing case of a user's function, to and from the text of its file. Nothing that is read is executed.

Only the keys up to "cotangents" are required. The first release wrote no others.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np

from fuzzgrad.arrays.domains import ANYWHERE, InputDomain, box, parse_domain
from fuzzgrad.arrays.values import as_real
from fuzzgrad.backends.hooks import Pattern
from fuzzgrad.corpus.finding import STATUSES, Finding, Signature
from fuzzgrad.errors import UsageError
from fuzzgrad.judge.outcome import FATAL, KINDS
from fuzzgrad.judge.trial import FLOOR
from fuzzgrad.observe.case import Case
from fuzzgrad.oracle import Mismatch
from fuzzgrad.program.codec import encode_number
from fuzzgrad.program.dtypes import is_inexact, widen
from fuzzgrad.program.imports import NAME

FORMAT = 1
_LAYOUTS = ("contiguous", "given", "transposed", "strided", "broadcast")
_CONTEXTS = ("alone", "fan-out", "twice", "interleaved")
_SPARSE = ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")
_NOTES = ("status", "upstream", "note")
# An array that is no input, such as the observations of a fit, is kept if it has at most this many elements.
_MOST_KEPT = 100_000


class Template(NamedTuple):
    """An argument of the call. It is a "value", the name of an "input", or "missing", with the name of its type.

    A "list", a "tuple" or a "dict" holds further templates. A sparse input has a `pattern`.
    """

    kind: str
    value: Any
    pattern: Pattern | None = None

    @staticmethod
    def of(value: Any) -> Template:
        if isinstance(value, Template):
            return value
        if type(value) in (list, tuple):
            return Template(type(value).__name__, [Template.of(child) for child in value])
        if type(value) is dict and all(type(key) is str for key in value):
            return Template("dict", {key: Template.of(child) for key, child in value.items()})
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fciub" and value.size <= _MOST_KEPT:
            return Template("value", np.asarray(value))
        plain = value is None or type(value) in (bool, int, float, str)
        return Template("value", value) if plain else Template("missing", type(value).__name__)


class SavedCall(NamedTuple):
    """`callables` has "fn" and perhaps "jac", "hess" and "reference": each a `NAME`, None for no name, or True."""

    callables: dict[str, str | bool | None]
    args: Template
    kwargs: Template

    @staticmethod
    def guessed(saved: SavedCase, is_held: Callable[[str], bool]) -> SavedCall:
        """For a file without a call: each input with a plain name is a positional argument."""
        names = [name for name in saved.finding.case.names if name.isidentifier() and not is_held(name)]
        callables = dict.fromkeys(["fn", "jac"] if saved.finding.signature.backend == "numpy" else ["fn"])
        return SavedCall(callables, Template("tuple", [Template("input", n) for n in names]), Template("dict", {}))


@dataclass(frozen=True)
class SavedCase:
    """A finding, with the `input` at fault and what else it takes to run it again."""

    finding: Finding[Case]
    input: str | None = None
    floor: float = FLOOR
    culprit: str | None = None
    call: SavedCall | None = None
    # The seconds that one call had, if the function was isolated.
    timeout: float | None = None

    @property
    def import_name(self) -> str:
        """The function's, or a placeholder for it."""
        return str((self.call and self.call.callables["fn"]) or "MODULE:NAME")


def encode(x: np.ndarray, binary: bool = False) -> dict[str, Any]:
    """Exact, in strict JSON: infinities and NaN are strings, and a complex number is two in a row.

    The `binary` form is for files that are written often.
    """
    head = {"dtype": x.dtype.name, "shape": list(x.shape)}
    if binary:
        return head | {"base64": base64.b64encode(x.tobytes()).decode()}
    values = (as_real(widen(x)) if is_inexact(x.dtype) else x).ravel().tolist()
    return head | {"values": list(map(encode_number, values))}


def decode(data: dict[str, Any]) -> np.ndarray:
    dtype, shape = np.dtype(str(data["dtype"])), data["shape"]
    if not (dtype.kind in "iub" or is_inexact(dtype)):
        raise ValueError(f"{dtype} is not a numeric dtype")
    if "base64" in data:
        return np.frombuffer(base64.b64decode(data["base64"]), dtype).reshape(shape).copy()
    if dtype.kind in "iub":
        return np.array(data["values"], dtype).reshape(shape)
    flat = np.array([float(v) for v in data["values"]])
    return (flat.view(np.complex128) if dtype.kind == "c" else flat).astype(dtype).reshape(shape)


def dumps(saved: SavedCase, binary: bool = False) -> str:
    finding = saved.finding
    signature, case, names = finding.signature, finding.case, finding.case.names
    domains = {name: each for name, each in zip(names, case.domains, strict=True) if each.bounded or each.project}
    entry = {
        "format": FORMAT,
        "function": signature.op,
        "framework": signature.backend,
        "kind": signature.kind,
        "mode": signature.mode,
        "reason": finding.reason,
        **{key: getattr(case, key) for key in ("seed", "context", "cotangent_layout", "sizes")},
        "layouts": dict(zip(names, case.layouts, strict=True)),
        "inputs": {name: encode(x, binary) for name, x in zip(names, case.arrays, strict=True)},
        "cotangents": {name: encode(w, binary) for name, w in case.cotangents.items()},
        "live": [names[i] for i in case.live],
        "aliases": {names[j]: names[i] for j, i in case.aliases},
        "domains": {name: _write_domain(domain) for name, domain in domains.items()},
        **{key: getattr(saved, key) for key in ("input", "floor", "culprit", "timeout")},
        **{key: getattr(finding, key) for key in ("version", *_NOTES)},
        "mismatches": [[m.input, m.index, *map(encode_number, astuple(m)[2:])] for m in finding.mismatches],
        "call": saved.call and [saved.call.callables, *map(_write_template, saved.call[1:])],
    }
    return _text(entry)


def amended(text: str, changes: dict[str, str]) -> str:
    return _text(json.loads(text) | changes)


def _text(entry: dict[str, Any]) -> str:
    lines = [f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in entry.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _write_domain(domain: InputDomain) -> Any:
    return [encode(np.asarray(end)) for end in (domain.low, domain.high)] if domain.name == "real" else domain.name


def _write_template(template: Any) -> Any:
    kind, value, pattern = template
    if kind == "dict":
        return {kind: {key: _write_template(child) for key, child in value.items()}}
    if kind in ("list", "tuple"):
        return {kind: list(map(_write_template, value))}
    if isinstance(value, np.ndarray) or (isinstance(value, float) and not math.isfinite(value)):
        return {"array": encode(value)} if isinstance(value, np.ndarray) else {"float": str(value)}
    if pattern:
        return {kind: value, "pattern": [pattern.layout, pattern.shape, list(map(encode, pattern.indices))]}
    return {kind: value}


def loads(text: str) -> SavedCase:
    try:
        return _read(json.loads(text))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"this saved case cannot be read: {cause}; repair or delete it") from None


def _known(value: Any, choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"{value!r} is not one of {', '.join(choices)}")
    return value


def _read(entry: dict[str, Any]) -> SavedCase:
    if entry["format"] != FORMAT:
        raise ValueError(f"its format is {entry['format']!r}, and this fuzzgrad reads {FORMAT}")
    case = _read_case(entry)
    kind = _known(entry["kind"], KINDS)
    if not (case.cotangents or kind in FATAL):
        raise ValueError("it has no cotangent")
    signature = Signature(str(entry["framework"]), str(entry["function"]), kind, str(entry["mode"]))
    mismatches = tuple(
        Mismatch(str(name), tuple(map(int, index)), *map(float, numbers))
        for name, index, *numbers in entry.get("mismatches", ())
    )
    notes = {key: str(entry[key]) for key in _NOTES if key in entry}
    _known(notes.get("status", "open"), STATUSES)
    version = str(entry.get("version", "unknown"))
    finding = Finding(signature, case, str(entry.get("reason", "")), version, mismatches, **notes)  # type: ignore[arg-type]
    words = (entry.get(key) and str(entry[key]) for key in ("input", "culprit"))
    call = entry.get("call") and _read_call(entry["call"], case)
    floor, timeout = float(entry.get("floor", FLOOR)), entry.get("timeout") and float(entry["timeout"])
    if not (0 <= floor < 1 and 0 <= (timeout or 0) < math.inf):
        raise ValueError(f"its floor is {floor} and its timeout {timeout}")
    return SavedCase(finding, next(words), floor, next(words), call or None, timeout)


def _read_case(entry: dict[str, Any]) -> Case:
    names, arrays = tuple(entry["inputs"]), tuple(map(decode, entry["inputs"].values()))
    floats = [name for name, x in zip(names, arrays, strict=True) if is_inexact(x.dtype)]
    domains = [entry.get("domains", {}).get(name) for name in names]
    if type(seed := entry["seed"]) is not int or not 0 <= seed < 2**32:
        raise ValueError(f"its seed is {seed!r}")
    return Case(
        arrays=arrays,
        cotangents={name: decode(w) for name, w in entry["cotangents"].items()},
        live=tuple(sorted({names.index(_known(name, floats)) for name in entry.get("live", floats)})),
        names=names,
        layouts=tuple(_known(entry["layouts"][name], _LAYOUTS) for name in names),
        domains=tuple(
            box(*map(decode, d)) if isinstance(d, list) else parse_domain(d) if d else ANYWHERE for d in domains
        ),
        seed=seed,
        cotangent_layout=_known(entry["cotangent_layout"], _LAYOUTS),
        context=_known(entry["context"], _CONTEXTS),
        sizes={name: tuple(map(int, size)) for name, size in entry["sizes"].items()},
        aliases=tuple(
            (names.index(_known(j, floats)), names.index(_known(i, floats)))
            for j, i in entry.get("aliases", {}).items()
        ),
    )


def _read_call(data: Any, case: Case) -> SavedCall:
    callables, args, kwargs = data
    for key, name in callables.items():
        _known(key, ("fn", "jac", "hess", "reference"))
        if not (name is None or (name is True and key == "jac") or NAME.fullmatch(name)):
            raise ValueError(f"{name!r} is not the name of a function")
    if list(args) != ["tuple"] or list(kwargs) != ["dict"]:
        raise ValueError("its call is not a tuple and a dict of arguments")
    return SavedCall({"fn": None} | callables, _read_template(args, case), _read_template(kwargs, case))


def _read_template(data: dict[str, Any], case: Case) -> Template:
    ((kind, value),) = (item for item in data.items() if item[0] != "pattern")
    _known(kind, ("dict", "list", "tuple", "input", "missing", "array", "float", "value"))
    if kind == "dict":
        return Template(kind, {key: _read_template(child, case) for key, child in value.items()})
    if kind in ("list", "tuple"):
        return Template(kind, [_read_template(child, case) for child in value])
    if kind == "input" and "pattern" in data:
        layout, shape, indices = data["pattern"]
        pattern = Pattern(_known(layout, _SPARSE), tuple(map(int, shape)), tuple(map(decode, indices)))
        return Template(kind, _known(value, case.names), pattern)
    if kind in ("input", "missing"):
        return Template(kind, _known(value, case.names) if kind == "input" else str(value))
    return Template("value", decode(value) if kind == "array" else float(value) if kind == "float" else value)
