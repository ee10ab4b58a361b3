"""Search profiles: named TOML files that say what to generate and for how long."""

from __future__ import annotations

import re
import reprlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fuzzgrad.errors import UsageError, unknown_name
from fuzzgrad.program.files import read_text, shipped

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_MAX_BYTES = 100_000
# tomllib takes memory with the square of the number of parts in a key such as `a.b.c`.
_MAX_DOTS = 2000
_LARGEST = 1e30


@dataclass(frozen=True)
class Profile:
    """The keys of a profile, with their defaults. `strategies/README.md` explains each."""

    name: str = "default"
    backends: tuple[str, ...] = ("numpy",)
    modes: tuple[str, ...] = ("eager",)
    dtypes: tuple[str, ...] = ("best",)
    ops: tuple[str, ...] = ()
    time: float = 60.0
    timeout: float = 60.0
    min_ops: int = 1
    max_ops: int = 8
    max_size: int = 300
    values: tuple[float, float] | None = None
    agreement: dict[str, tuple[float, float]] = field(default_factory=dict)
    test_examples: int = 150
    function_examples: int = 100
    function_time: float = 120.0


def parse_duration(text: object) -> float:
    """Seconds, from `2s`, `10m`, `8h` or a plain number.

    >>> parse_duration("1.5m")
    90.0
    """
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?|\.\d+) ?([smh]?)", str(text).strip().lower())
    if not match or float(match[1]) <= 0:
        raise UsageError(
            f"a duration is a positive number with s, m or h, such as 90s or 10m; got {reprlib.repr(text)}"
        )
    return float(match[1]) * _UNITS[match[2]]


def _names(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not value or not all(isinstance(name, str) for name in value):
        raise UsageError(f'expected a list of names, such as ["a", "b"]; got {reprlib.repr(value)}')
    return tuple(value)


def _count(most: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if type(value) is not int or not 1 <= value <= most:
            raise UsageError(f"expected a whole number from 1 to {most}; got {reprlib.repr(value)}")
        return value

    return parse


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _LARGEST


def _range(value: Any) -> tuple[float, float]:
    if not (isinstance(value, list) and len(value) == 2 and all(map(_is_number, value)) and value[0] < value[1]):
        raise UsageError(f"expected [low, high] with low < high, both within ±{_LARGEST:g}; got {reprlib.repr(value)}")
    return float(value[0]), float(value[1])


def _agreement(value: Any) -> dict[str, tuple[float, float]]:
    from fuzzgrad.program.dtypes import FLOATS

    if not isinstance(value, dict):
        raise UsageError(f"expected a table with a line for each dtype; got {reprlib.repr(value)}")
    for dtype, limits in value.items():
        if dtype not in FLOATS:
            raise unknown_name("dtype", dtype, FLOATS)
        complete = isinstance(limits, dict) and set(limits) == {"atol", "rtol"}
        if not complete or not all(_is_number(limit) and limit >= 0 for limit in limits.values()):
            expected = f"{dtype} = {{ atol = 1e-5, rtol = 1e-3 }}, each up to {_LARGEST:g}"
            raise UsageError(f"expected {expected}; got {reprlib.repr(limits)}")
    return {dtype: (limits["atol"], limits["rtol"]) for dtype, limits in value.items()}


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "backends": _names,
    "modes": _names,
    "dtypes": _names,
    "ops": _names,
    "time": parse_duration,
    "timeout": parse_duration,
    "min_ops": _count(200),
    "max_ops": _count(200),
    "max_size": _count(20_000),
    "values": _range,
    "agreement": _agreement,
    "test_examples": _count(10**9),
    "function_examples": _count(10**9),
    "function_time": parse_duration,
}


def load_profile(name_or_path: str | Path) -> Profile:
    """The shipped profile of that name, or the profile in that TOML file."""
    named = {path.stem: path for path in shipped("strategies").glob("*.toml")}
    path = named.get(str(name_or_path), Path(name_or_path))
    if path.suffix != ".toml" and len(path.parts) <= 1 and not path.is_file():
        raise unknown_name("profile", str(name_or_path), named)
    text = read_text(path, _MAX_BYTES)
    if text.count(".") > _MAX_DOTS:
        raise UsageError(f"{path}: has more dots than the limit of {_MAX_DOTS:,}")
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    values = {}
    for key, value in table.items():
        if key not in _PARSERS:
            raise UsageError(f"{path}: {unknown_name('key', key[:80], _PARSERS)}")
        try:
            values[key] = _PARSERS[key](value)
        except (ValueError, RecursionError) as error:  # Ours, or Python's for a value that is too large to print.
            raise UsageError(f"{path}: key {key!r}: {error}") from None
    profile = Profile(name=path.stem, **values)
    if profile.min_ops > profile.max_ops:
        raise UsageError(f"{path}: key 'min_ops' is {profile.min_ops}, above 'max_ops' ({profile.max_ops})")
    return profile
