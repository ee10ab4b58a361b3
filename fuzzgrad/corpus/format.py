"""A finding to and from the text of its file. Nothing that is read is executed or imported."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from typing import Any

from fuzzgrad.arrays.values import as_real
from fuzzgrad.corpus.calls import check_calls
from fuzzgrad.corpus.finding import STATUSES, Evidence, Finding, Signature
from fuzzgrad.errors import UsageError
from fuzzgrad.judge.outcome import KINDS
from fuzzgrad.oracle import Mismatch
from fuzzgrad.program import codec
from fuzzgrad.program.codec import field, one_of
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.program.graph import Program

FORMAT = "fuzzgrad-corpus"
VERSION = 2
_NAME = re.compile(r"[A-Za-z_][\w.:-]{0,63}", re.ASCII)
_WIDTH = 116
_MAX_DEPTH = 32
_OPTIONAL = ("cause", "confirmed", "rules", "also_fails")


def dumps(finding: Finding) -> str:
    signature = finding.signature
    data = {
        "format": FORMAT,
        "version": finding.format_version or VERSION,
        "backend": signature.backend,
        "framework_version": finding.version,
        "op": signature.op,
        "kind": signature.kind,
        "mode": signature.mode,
        "traits": sorted(signature.traits),
        "status": finding.status,
        "upstream": finding.upstream,
        "note": finding.note,
        **{key: getattr(finding, key) for key in _OPTIONAL if getattr(finding, key)},
        "reason": finding.reason,
        "device": finding.device,
        "agreement": finding.agreement,
        "program": codec.encode_program(finding.case),
        "mismatches": [_encode_mismatch(m) for m in finding.mismatches],
        "evidence": [
            {key: None if x is None else codec.encode_array(x) for key, x in vars(item).items()}
            for item in finding.evidence
        ],
    }
    return _readable(data, "") + "\n"


def amended(text: str, changes: dict[str, str]) -> str:
    """The text of an entry with new values for some keys. All else stays, also what this release does not know."""
    return _readable(_parsed(text) | changes, "") + "\n"


def _readable(data: Any, indent: str) -> str:
    """JSON with a line for each item, except that what is short, and a list of numbers, stays on one."""
    flat, inner = json.dumps(data), indent + "  "
    if isinstance(data, dict) and len(inner + flat) > _WIDTH:
        items = [f"{inner}{json.dumps(key)}: {_readable(value, inner)}" for key, value in data.items()]
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(data, list) and data and isinstance(data[0], dict):
        return "[\n" + ",\n".join(inner + _readable(item, inner) for item in data) + f"\n{indent}]"
    return flat


def _encode_mismatch(m: Mismatch) -> dict[str, Any]:
    numbers = {key: codec.encode_number(float(getattr(m, key))) for key in ("analytic", "numeric", "error")}
    return {"input": m.input, "index": list(map(int, m.index)), **numbers}


def _parsed(text: str) -> Any:
    try:
        level = [data := json.loads(text, object_pairs_hook=_without_repeats)]
    except RecursionError:
        raise UsageError(f"nested too deeply; the limit is {_MAX_DEPTH}") from None
    except ValueError as error:
        raise UsageError(f"not valid JSON: {error}" if text.strip() else "the file is empty") from None
    for _ in range(_MAX_DEPTH):
        groups = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [item for group in groups for item in group]
    if level:
        raise UsageError(f"nested too deeply; the limit is {_MAX_DEPTH}")
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would keep the last of two values, and silently drop the one that a person has added above it."""
    if len(data := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0][:80]!r} is given twice")
    return data


def loads(text: str) -> Finding:
    """Raises a `UsageError` that names the cause."""
    data = _parsed(text)
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise UsageError(f'not a corpus entry: it lacks "format": "{FORMAT}"')
    version = field(data, "version", int)
    if not 1 <= version <= VERSION:
        advice = "; upgrade fuzzgrad" if version > VERSION else ""
        raise UsageError(f"format version {version}, but this release reads versions 1 to {VERSION}{advice}")
    program = codec.decode_program(field(data, "program", dict))
    check_calls(program)
    backend, op, mode = (_name(data, key) for key in ("backend", "op", "mode"))
    return Finding(
        Signature(backend, op, one_of(data, "kind", KINDS), mode, frozenset(_strings(data, "traits"))),
        program,
        reason=field(data, "reason", str, ""),
        version=field(data, "framework_version", str, "unknown"),
        mismatches=tuple(map(_decode_mismatch, field(data, "mismatches", list, []))),
        evidence=_decode_evidence(field(data, "evidence", list, []), program),
        device=_name(data, "device") if data.get("device") is not None else None,
        agreement=_decode_agreement(field(data, "agreement", dict, {})),
        status=one_of(data, "status", STATUSES),
        upstream=field(data, "upstream", str, ""),
        note=field(data, "note", str, ""),
        cause=field(data, "cause", str, ""),
        confirmed=field(data, "confirmed", str, ""),
        rules=_strings(data, "rules"),
        also_fails=_strings(data, "also_fails"),
        format_version=version,
    )


def _strings(data: dict[str, Any], key: str) -> tuple[str, ...]:
    if not all(isinstance(item, str) for item in field(data, key, list, [])):
        raise UsageError(f"{key!r} must list strings")
    return tuple(field(data, key, list, []))


def _name(data: dict[str, Any], key: str) -> str:
    if not _NAME.fullmatch(field(data, key, str)):
        raise UsageError(f"{key!r} must be a plain name, got {data[key][:80]!r}")
    return data[key]


def _decode_mismatch(data: Any) -> Mismatch:
    index = field(data, "index", list)
    if not all(type(k) is int for k in index):
        raise UsageError("'index' must list whole numbers")
    numbers = (codec.decode_number(data.get(key)) for key in ("analytic", "numeric", "error"))
    return Mismatch(field(data, "input", str), tuple(index), *numbers)


def _decode_evidence(listed: list[Any], program: Program) -> tuple[Evidence, ...]:
    def array(item: Any, key: str) -> Any:
        return codec.decode_array(item[key]).real.astype(float) if field(item, key, dict, {}) else None

    found = tuple(Evidence(array(item, "analytic"), array(item, "numeric")) for item in listed)
    shapes = [as_real(leaf.value).shape for leaf in program.variables.values()]
    fitting = (e.numeric is None or e.numeric.shape == shape for e, shape in zip(found, shapes, strict=False))
    if found and not (len(found) == len(shapes) and all(fitting)):
        raise UsageError("'evidence' must have an item of the right shape for each variable")
    return found


def _decode_agreement(data: dict[str, Any]) -> dict[str, tuple[float, float]]:
    if not all(key in FLOATS and isinstance(pair, list) and len(pair) == 2 for key, pair in data.items()):
        raise UsageError("'agreement' must map dtypes to [atol, rtol]")
    limits = {key: (codec.decode_number(atol), codec.decode_number(rtol)) for key, (atol, rtol) in data.items()}
    if not all(0 <= limit < math.inf for pair in limits.values() for limit in pair):
        raise UsageError("the tolerances in 'agreement' must be finite and not negative")
    return limits
