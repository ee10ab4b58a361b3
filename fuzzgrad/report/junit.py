"""A summary as JUnit XML, which has a failure or an error exactly when the run's exit code is not 0."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fuzzgrad.errors import printable
from fuzzgrad.report.summary import Group, Lane, Summary, Tally
from fuzzgrad.report.text import describe_group, remarks, title


def render(summary: Summary) -> str:
    """A suite for each back end, with a case for each lane and each group, and a suite for the run itself."""
    groups, failing = summary.groups(), summary.failing
    root = Element("testsuites", name="fuzzgrad", time=f"{summary.seconds:.3f}")
    for backend in dict.fromkeys(lane.backend for lane in summary.lanes):
        suite = SubElement(root, "testsuite", name=printable(f"fuzzgrad.{backend}"))
        for lane, tally in summary.lanes.items():
            if lane.backend == backend:
                _lane(suite, lane, tally)
        for group in groups:
            if group.first.finding.signature.backend == backend:
                _group(suite, group, group.first in failing)
    if summary.package:
        suite = SubElement(root, "testsuite", name=printable(f"fuzzgrad.package.{summary.package}"))
        for name, function in sorted(summary.functions.items()):
            case = _case(suite, name)
            if function.verdict != "pass":  # A failure is that of its group, above.
                SubElement(case, "skipped", message=printable(f"{function.verdict}: {function.reason}".rstrip(": ")))
    _run(SubElement(root, "testsuite", name="fuzzgrad.run"), summary)
    for parent in (root, *root):
        for key, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            parent.set(key, str(len(parent.findall(f".//{tag}"))))
    del root.attrib["skipped"]  # The schema has it only for one suite.
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _case(suite: Element, name: str, seconds: float = 0.0) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name), time=f"{seconds:.3f}")


def _lane(suite: Element, lane: Lane, tally: Tally) -> None:
    case = _case(suite, f"search {lane.mode} {lane.dtype}", tally.seconds)
    if not tally.decided:
        SubElement(case, "skipped", message="no program was decided")
    counts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(tally.verdicts.items()))
    SubElement(case, "system-out").text = counts or "no programs"


def _group(suite: Element, group: Group, failing: bool) -> None:
    # The name holds no version or standing, so that a CI server can follow one bug from night to night.
    named = min(group.entries, key=lambda entry: entry.path)
    signature = named.finding.signature
    case = _case(suite, f"{signature.op} {signature.kind} {signature.mode} [{named.path.stem}]")
    if group.standing not in ("now fixed", "fixed"):
        tag = "failure" if failing else "skipped"
        result = SubElement(case, tag, message=f"{group.standing}: {title(group)}")
        if tag == "failure":
            result.set("type", group.first.finding.signature.kind)
            result.text = describe_group(group)
    if group.first.detail:
        SubElement(case, "system-out").text = printable(group.first.detail)


def _run(suite: Element, summary: Summary) -> None:
    total = summary.total
    checks = {
        "programs were decided": [] if total.decided else ["no program was decided"],
        "corrupted gradients were rejected": [summary.conclusion] if total.self_test_failed else [],
        "all of the work was done": summary.problems,
    }
    for name, faults in checks.items():
        case = _case(suite, name)
        if faults:
            SubElement(case, "error", message=printable(faults[0])).text = "\n".join(map(printable, faults))
    SubElement(suite, "system-out").text = "\n".join(map(printable, [*remarks(summary), summary.conclusion]))
