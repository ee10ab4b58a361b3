"""Print docs/bugs.md from the corpus: python tools/bugs_page.py > docs/bugs.md"""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import ACCEPTED, Finding
from fuzzgrad.judge.outcome import IMPRECISE, gravity

ROOT = Path(__file__).resolve().parent.parent
INTRODUCTION = """\
# Bugs found

`python tools/bugs_page.py` writes this page from `corpus/`. `fuzzgrad replay --known` says which entries affect your
versions, and `fuzzgrad repro FILE` prints a script for one.

A row is one cause, which one fix would remove; it links to an entry for each op and condition that shows it. Silent
wrong gradients come first. Each entry was raised by the judge, and has a standalone script. That compares a gradient
with `scipy.differentiate` at one fixed step, or with mpmath where the row says so, and a forward value with NumPy's.
The right value was then confirmed in the plain framework by the *second method*: a closed form, mpmath, another
framework, or reverse mode for a bug of forward mode. Where results vary, a script may pass by luck.

Causes are model-labelled from the frameworks' source; where the faulty line was not found, the row gives the symptom.
Most were looked for in a stored, incomplete copy of the framework's tracker, so a row with no link may still be known
upstream. A row whose note starts with *Disputable* is a true mismatch that the maintainers may not call their bug, and
is left out of the counts of causes, as is an imprecise op.
"""
Cause = dict[Path, Finding]
_SILENT = ("wrong-gradient", "mode-mismatch", "nondeterministic")
_COUNTS = ("Entries", "Causes", "Silent wrong gradients", "Found upstream")


def gravest(cause: Cause) -> Finding:
    return max(cause.values(), key=lambda finding: gravity(finding.signature.kind))


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_|<\[\]])", r"\\\1", text)


def row(cause: Cause) -> str:
    def distinct(texts: list[str]) -> list[str]:
        return list(filter(None, dict.fromkeys(texts)))

    def label(finding: Finding) -> str:
        where = [word for word in (finding.signature.mode, finding.device) if word and word != "eager"]
        return finding.signature.op + (f" ({', '.join(where)})" if where else "")

    findings, worst = list(cause.values()), gravest(cause)
    links = [f"[{label(f)}](../{path.relative_to(ROOT).as_posix()})" for path, f in cause.items()]
    words = [escaped(text) for text in distinct([worst.cause or "Not triaged.", *(f.note for f in findings)])]
    words += [f"[Upstream]({url})" for url in distinct([f.upstream for f in findings])]
    words += ["Fixed."] * all(f.status == "fixed" for f in findings)
    words += ["Accepted as meant."] * all(f.status == ACCEPTED for f in findings)
    methods = ", ".join(distinct([f.confirmed for f in findings]))
    return f"| {', '.join(links)} | {worst.signature.kind} | {' '.join(words)} | {methods} |"


def counts(causes: list[Cause]) -> Counter[str]:
    failing = [c for c in causes if gravest(c).signature.kind != IMPRECISE and gravest(c).status != ACCEPTED]
    counted = [c for c in failing if gravest(c).cause and not gravest(c).note.startswith("Disputable")]
    silent = sum(gravest(c).signature.kind in _SILENT and bool(gravest(c).mismatches) for c in counted)
    known = sum(any(f.upstream for f in c.values()) for c in counted)
    return Counter(dict(zip(_COUNTS, (sum(map(len, causes)), len(counted), silent, known), strict=True)))


def page() -> str:
    grouped: dict[str, dict[object, Cause]] = {}
    for path, f in store.load(ROOT / "corpus").entries.items():
        grouped.setdefault(f"{f.signature.backend} {f.version}", {}).setdefault(f.cause or path, {})[path] = f
    frameworks = {name: list(grouped[name].values()) for name in sorted(grouped)}
    totals = {name: counts(causes) for name, causes in frameworks.items()}
    lines = [INTRODUCTION, f"| Framework | {' | '.join(_COUNTS)} |", "|---|---|---|---|---|"]
    for name, total in (*totals.items(), ("All", sum(totals.values(), Counter()))):
        lines.append(f"| {name} | {' | '.join(str(total[key]) for key in _COUNTS)} |")
    for name, causes in frameworks.items():
        lines += ["", f"## {name}", "", "| Entries | Kind | Cause | Second method |", "|---|---|---|---|"]
        lines += map(row, sorted(causes, key=lambda cause: -gravity(gravest(cause).signature.kind)))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
