"""A failing case of a user's function, to and from the text of its file. Nothing that is read is executed."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzgrad.arrays.domains import ANYWHERE
from fuzzgrad.arrays.values import as_real
from fuzzgrad.corpus.finding import Finding, Signature
from fuzzgrad.errors import UsageError
from fuzzgrad.observe.case import Case
from fuzzgrad.program.dtypes import is_inexact, widen

FORMAT = 1
_LAYOUTS = ("contiguous", "given", "transposed", "strided", "broadcast")
_CONTEXTS = ("alone", "fan-out", "twice", "interleaved")


def encode(x: np.ndarray) -> dict[str, Any]:
    """Exact, in strict JSON: infinities and NaN are strings, and a complex number is two in a row."""
    flat = (as_real(widen(x)) if is_inexact(x.dtype) else x).ravel().tolist()
    return {"dtype": x.dtype.name, "shape": list(x.shape), "values": [v if math.isfinite(v) else str(v) for v in flat]}


def decode(data: dict[str, Any]) -> np.ndarray:
    dtype = np.dtype(str(data["dtype"]))
    if dtype.kind in "iub":
        return np.array(data["values"], dtype).reshape(data["shape"])
    if not is_inexact(dtype):
        raise ValueError(f"{dtype} is not a numeric dtype")
    flat = np.array([float(v) for v in data["values"]])
    return (flat.view(np.complex128) if dtype.kind == "c" else flat).astype(dtype).reshape(data["shape"])


def dumps(finding: Finding[Case]) -> str:
    signature, case = finding.signature, finding.case
    entry = {
        "format": FORMAT,
        "function": signature.op,
        "framework": signature.backend,
        "kind": signature.kind,
        "mode": signature.mode,
        "reason": finding.reason,
        **{key: getattr(case, key) for key in ("seed", "context", "cotangent_layout", "sizes")},
        "layouts": dict(zip(case.names, case.layouts, strict=True)),
        "inputs": dict(zip(case.names, map(encode, case.arrays), strict=True)),
        "cotangents": {name: encode(w) for name, w in case.cotangents.items()},
    }
    lines = [f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in entry.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def loads(text: str, names: Sequence[str] | None = None) -> Finding[Case]:
    """With the inputs in the order of `names`, if given. Only the function knows which are live, so none is here."""
    try:
        return _read(json.loads(text), names)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"this saved case cannot be read: {cause}; repair or delete it") from None


def _read(entry: dict[str, Any], names: Sequence[str] | None) -> Finding[Case]:
    if entry["format"] != FORMAT:
        raise ValueError(f"its format is {entry['format']!r}, and this fuzzgrad reads {FORMAT}")
    names = tuple(names or entry["inputs"])
    case = Case(
        arrays=tuple(decode(entry["inputs"][name]) for name in names),
        cotangents={name: decode(w) for name, w in entry["cotangents"].items()},
        live=(),
        names=names,
        layouts=tuple(entry["layouts"][name] for name in names),
        domains=(ANYWHERE,) * len(names),
        sizes={name: tuple(map(int, size)) for name, size in entry["sizes"].items()},
        **{key: entry[key] for key in ("seed", "context", "cotangent_layout")},
    )
    for value, known in (*((x, _LAYOUTS) for x in (*case.layouts, case.cotangent_layout)), (case.context, _CONTEXTS)):
        if value not in known:
            raise ValueError(f"{value!r} is not one of {', '.join(known)}")
    if type(case.seed) is not int or not 0 <= case.seed < 2**32:
        raise ValueError(f"its seed is {case.seed!r}")
    if not case.cotangents:
        raise ValueError("it has no cotangent")
    signature = Signature(*(str(entry.get(key, "")) for key in ("framework", "function", "kind", "mode")))  # type: ignore[arg-type]
    return Finding(signature, case, str(entry.get("reason", "")), "unknown")
