"""Print docs/bugs.md from the corpus: python tools/bugs_page.py > docs/bugs.md"""

from __future__ import annotations

from pathlib import Path

from fuzzgrad.corpus import store
from fuzzgrad.judge.finding import Finding
from fuzzgrad.judge.outcome import KINDS

ROOT = Path(__file__).resolve().parent.parent
INTRODUCTION = """\
# Bugs found

`python tools/bugs_page.py` writes this page from `corpus/`. Silent wrong gradients come first in each table.
`fuzzgrad replay --known` says which entries affect your versions, and `fuzzgrad repro FILE` prints a script for one.

Each entry was raised by the checker, and confirmed by its standalone script against `scipy.differentiate`. Where the
note says that results vary, a script may pass by luck, as those of MyGrad's `max_pool1d` and `max_pool3d` on a Fortran
array did. One cause can have several entries, so the count of ops is the nearer guide to the number of causes.
Trackers were not searched: an entry with no link may be known upstream.
"""


def row(path: Path, finding: Finding) -> str:
    signature = finding.signature
    links = f"[{signature.op}](../{path.relative_to(ROOT).as_posix()})"
    remarks = [
        finding.note,
        f"[upstream]({finding.upstream})" * bool(finding.upstream),
        "fixed" * (finding.status == "fixed"),
    ]
    needs = ", ".join(sorted(signature.traits))
    return f"| {links} | {signature.kind} | {signature.mode} | {needs} | {' '.join(filter(None, remarks))} |"


def page() -> str:
    entries = store.load(ROOT / "corpus").entries
    groups: dict[str, dict[Path, Finding]] = {}
    for path, finding in entries.items():
        groups.setdefault(f"{finding.signature.backend} {finding.version}", {})[path] = finding
    lines = [INTRODUCTION, "| Framework | Entries | Ops | Ops with a silent wrong gradient |", "|---|---|---|---|"]
    for name, group in (*groups.items(), ("All", entries)):
        ops = {f.signature.place[:2] for f in group.values()}
        silent = {f.signature.place[:2] for f in group.values() if f.signature.kind in list(KINDS)[:3]}
        lines.append(f"| {name} | {len(group)} | {len(ops)} | {len(silent)} |")
    for name, group in groups.items():
        lines += ["", f"## {name}", "", "| Op | Kind | Mode | Needs | Note |", "|---|---|---|---|---|"]
        lines += [
            row(*item) for item in sorted(group.items(), key=lambda item: list(KINDS).index(item[1].signature.kind))
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
