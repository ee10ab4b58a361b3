"""Print docs/bugs.md from the corpus: python tools/bugs_page.py > docs/bugs.md"""

from __future__ import annotations

import math
import re
from collections import Counter
from pathlib import Path

from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import ACCEPTED, Finding
from fuzzgrad.judge.outcome import FATAL, IMPRECISE

ROOT = Path(__file__).resolve().parent.parent
OPENING = """\
# Bugs found

`python tools/bugs_page.py` writes this page from `corpus/`. `fuzzgrad replay --known` says which entries affect your
versions, and `fuzzgrad repro FILE` prints a script for one. [The count](#the-count) follows ten examples.
"""
METHOD = """\
## The count

A row is one cause, which one fix would remove; it links to an entry for each op and condition that shows it. Each
entry was raised by the judge, and has a standalone script. That compares a gradient with `scipy.differentiate` at one
fixed step, or with mpmath where the row says so, and a forward value with NumPy's. The right value was then confirmed
by the *second method*: a closed form, mpmath, another framework, or reverse mode for a bug of forward mode.
`python tools/second_method.py FILE` runs an entry on another framework. Where results vary, a script may pass by luck.

Causes are model-labelled from the frameworks' source; where the faulty line was not found, the row gives the symptom.
Except on TensorFlow, MLX and Paddle, most were looked for in a stored, incomplete copy of the framework's tracker. So
a row with no link may still be known upstream.

A cause is counted once, in the first of these classes that one of its entries has. Only the first three are gradient
bugs.

| Class | Meaning |
|---|---|
| Silent | A finite gradient with wrong values or a wrong shape |
| NaN | NaN or infinity where the function is finite and smooth |
| Raises | Differentiating raises something that is no refusal, or the process crashes or hangs |
| Precision | The formula is right, and loses digits |
| Forward | The function's own value is wrong |
| Disputable | A true mismatch that is documented, or that the maintainers may not call their bug. The note says why |

A tie inside a function that is smooth there counts, as that of `elu` at 0 does. A tie that the caller makes, by giving
`maximum` one array twice or `clip` equal bounds, is disputable.
"""
Cause = dict[Path, Finding]
_GRADIENT_BUGS, _OTHERS = ("Silent", "NaN", "Raises"), ("Precision", "Forward", "Disputable")
_CLASSES = (*_GRADIENT_BUGS, *_OTHERS)
_COUNTS = ("Entries", "Gradient bugs", *_CLASSES, "Found upstream")
_BY_KIND = dict.fromkeys(("backward-error", *FATAL), "Raises") | {
    "non-finite": "NaN",
    IMPRECISE: "Precision",
    "forward-mismatch": "Forward",
}


def class_of(finding: Finding) -> str:
    """Triage overrules the kind by the first words of the note."""
    if finding.status == ACCEPTED or finding.note.startswith("Disputable"):
        return "Disputable"
    if finding.note.startswith("Lost precision"):
        return "Precision"
    kind = finding.signature.kind
    if kind == "mode-mismatch" and not finding.mismatches:
        return "Forward"
    if kind == "mode-mismatch" and not all(math.isfinite(m.analytic) for m in finding.mismatches):
        return "NaN"
    return _BY_KIND.get(kind, "Silent")


def rank(cause: Cause) -> int:
    return min(_CLASSES.index(class_of(finding)) for finding in cause.values())


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_|<\[\]])", r"\\\1", text)


def row(cause: Cause) -> str:
    def distinct(texts: list[str]) -> list[str]:
        return list(filter(None, dict.fromkeys(texts)))

    def label(finding: Finding) -> str:
        where = [word for word in (finding.signature.mode, finding.device) if word and word != "eager"]
        return finding.signature.op + (f" ({', '.join(where)})" if where else "")

    findings = list(cause.values())
    links = [f"[{label(f)}](../{path.relative_to(ROOT).as_posix()})" for path, f in cause.items()]
    words = [escaped(text) for text in distinct([findings[0].cause or "Not triaged.", *(f.note for f in findings)])]
    words += [f"[Upstream]({url})" for url in distinct([f.upstream for f in findings])]
    words += ["Fixed."] * all(f.status == "fixed" for f in findings)
    words += ["Accepted as meant."] * all(f.status == ACCEPTED for f in findings)
    methods = ", ".join(distinct([f.confirmed for f in findings]))
    return f"| {', '.join(links)} | {_CLASSES[rank(cause)]} | {' '.join(words)} | {methods} |"


def counts(causes: list[Cause]) -> Counter[str]:
    triaged = [cause for cause in causes if all(finding.cause for finding in cause.values())]
    bugs = [cause for cause in triaged if _CLASSES[rank(cause)] in _GRADIENT_BUGS]
    known = sum(any(finding.upstream for finding in cause.values()) for cause in bugs)
    totals = {"Entries": sum(map(len, causes)), "Gradient bugs": len(bugs), "Found upstream": known}
    return Counter(totals) + Counter(_CLASSES[rank(cause)] for cause in triaged)


def page() -> str:
    grouped: dict[str, dict[object, Cause]] = {}
    for path, f in store.load(ROOT / "corpus").entries.items():
        grouped.setdefault(f"{f.signature.backend} {f.version}", {}).setdefault(f.cause or path, {})[path] = f
    frameworks = {name: list(grouped[name].values()) for name in sorted(grouped)}
    totals = {name: counts(causes) for name, causes in frameworks.items()}
    lines = [OPENING, (ROOT / "tools/ten_bugs.md").read_text(), METHOD]
    lines += [f"| Framework | {' | '.join(_COUNTS)} |", "|---" * (1 + len(_COUNTS)) + "|"]
    for name, total in (*totals.items(), ("All", sum(totals.values(), Counter()))):
        lines.append(f"| {name} | {' | '.join(str(total[key]) for key in _COUNTS)} |")
    for name, causes in frameworks.items():
        lines += ["", f"## {name}", "", "| Entries | Class | Cause | Second method |", "|---|---|---|---|"]
        lines += map(row, sorted(causes, key=rank))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
