"""Failing cases on disk, as JSON data under `<corpus>/functions/`."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fuzzgrad.errors import UsageError
from fuzzgrad.functions.arrays import as_real
from fuzzgrad.functions.cases import Case, Failure
from fuzzgrad.functions.space import Space
from fuzzgrad.program.files import read_text, write_text
from fuzzgrad.strategies.spec_domains import is_inexact, widen

FORMAT = 1
# Far above the limit for a finding, since a case holds every parameter of a module.
_MAX_BYTES = 10**9


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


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


class Shelf:
    """The saved cases of one function. Its file is no part of its name, so that moving the code keeps them."""

    def __init__(self, corpus: Path, space: Space) -> None:
        self.space, subject = space, space.subject
        self.folder = corpus / "functions"
        inputs = [(leaf.name, leaf.example.dtype.name, leaf.example.ndim) for leaf in subject.leaves]
        name = re.sub(r"[^A-Za-z0-9_]+", "", subject.name)[:60] or "function"
        self.prefix = f"{name}-{_digest(subject.identity, subject.adapter.name, inputs)[:8]}"

    def save(self, case: Case, failure: Failure) -> Path:
        """One file for each kind of failure of each input."""
        setup = case.setup
        entry = {
            "format": FORMAT,
            "function": self.space.subject.identity,
            "framework": self.space.subject.adapter.name,
            "kind": failure.kind,
            "mode": failure.mode,
            "reason": failure.reason,
            "seed": setup.seed,
            "context": setup.context,
            "cotangent_layout": setup.cotangent_layout,
            "sizes": case.sizes,
            "layouts": dict(zip(setup.names, setup.layouts, strict=True)),
            "inputs": dict(zip(setup.names, map(encode, case.arrays), strict=True)),
            "cotangents": {name: encode(c) for name, c in case.cotangents.items()},
        }
        lines = [f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in entry.items()]
        path = self.folder / f"{self.prefix}-{_digest(failure.kind, failure.mode, failure.input)[:4]}.json"
        write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")
        return path

    def load(self) -> Iterator[tuple[Path, Case | None]]:
        """None stands for a case that the present call rules out, as when its bounds have changed."""
        for path in sorted(self.folder.glob(f"{self.prefix}-*.json")):
            text = read_text(path, _MAX_BYTES)
            try:
                case = self._read(json.loads(text))
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                raise UsageError(f"the saved case {path} cannot be read: {cause}; repair or delete it") from None
            yield path, case if self.space.admits(case) else None

    def _read(self, entry: dict[str, Any]) -> Case:
        if entry["format"] != FORMAT:
            raise ValueError(f"its format is {entry['format']!r}, and this fuzzgrad reads {FORMAT}")
        adapter, names = self.space.subject.adapter, self.space.example.setup.names
        layouts = tuple(entry["layouts"][name] for name in names)
        for value, known in (
            *((layout, ("contiguous", "given", *adapter.layouts)) for layout in layouts),
            (entry["cotangent_layout"], ("contiguous", *adapter.cotangent_layouts)),
            (entry["context"], ("alone", *adapter.contexts)),
        ):
            if value not in known:
                raise ValueError(f"{value!r} is not one of {', '.join(known)}")
        if type(seed := entry["seed"]) is not int or not 0 <= seed < 2**32:
            raise ValueError(f"its seed is {seed!r}")
        if not entry["cotangents"]:
            raise ValueError("it has no cotangent")
        case = Case(
            tuple(decode(entry["inputs"][name]) for name in names),
            {name: decode(c) for name, c in entry["cotangents"].items()},
            self.space.example.setup,
            {name: tuple(map(int, size)) for name, size in entry["sizes"].items()},
        )
        return case.with_setup(
            seed=seed, layouts=layouts, context=entry["context"], cotangent_layout=entry["cotangent_layout"]
        )
