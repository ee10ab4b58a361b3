"""JUnit XML, Markdown and the HTML page, each read back by a parser of its format."""

import itertools
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from markdown_it import MarkdownIt

from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import Evidence
from fuzzgrad.oracle import Mismatch
from fuzzgrad.report import drawing, elements, html, issue, junit, markdown, text
from fuzzgrad.report.script import script
from fuzzgrad.report.summary import STANDINGS, CurvePoint, Entry, Lane, Summary, Tally
from fuzzgrad.strategies import programs

# `sum` with a mask, whose gradient is wrong at 1, 4 and 5.
FINDING = store.read(Path(__file__).parent / "data/version1.json")
AWKWARD = "<u>a</u> ]]> & \"' | ``` [b](c) ![d](e) *f* {{ 7 * 7 }} \x00\x1b[0m\ud800\uffff\n# g"
SHOWN = "<u>a</u> ]]> & \"' | ``` [b](c) ![d](e) *f* {{ 7 * 7 }} \\x00\\x1b[0m\\ud800\\uffff\\n# g"
CURVE = [CurvePoint("compare_gradients", "float64", "element", size, n, 4) for size, n in ((1.0, 4), (1e-10, 1))]


def summary_of(*entries, verdict="pass", rejected=2, **fields):
    tally = Tally(Counter({verdict: 9}), Counter(sum=7, sin=20), injected=2, rejected=rejected, escaped=2 - rejected)
    lanes = {Lane("autograd", "eager", "float64"): tally}
    available = {"autograd": ["cos", "sin", "sum"], "numpy": ["exp"]}
    fields = {"profile": "quick", "versions": {"autograd": "1.9.1"}, "memory": [(1, 90), (2, 0), (3, 95)], **fields}
    return Summary(lanes=lanes, available=available, entries=list(entries), **fields)


def entry(standing="new", name="sum", **changes):
    return Entry(replace(FINDING, **changes), Path(f"corpus/{name}.json"), standing)


def awkward_summary():
    signature = replace(FINDING.signature, traits=frozenset([AWKWARD]))
    found = entry(
        name=AWKWARD, signature=signature, **dict.fromkeys(("reason", "version", "note", "upstream"), AWKWARD)
    )
    found.detail = AWKWARD
    lists = {key: [AWKWARD] for key in ("notes", "problems", "incidents", "errors")}
    return summary_of(found, profile=AWKWARD, versions={"autograd": AWKWARD}, **lists)


def parse(page):
    builder = ElementTree.TreeBuilder()

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            builder.start(tag, dict(attributes))
            if tag in ("meta", "link", "img"):
                builder.end(tag)

        def handle_endtag(self, tag):
            builder.end(tag)

        def handle_data(self, data):
            builder.data(data)

    Parser().feed(f"<root>{page}</root>")
    return builder.close()


def texts(root, path):
    return ["".join(node.itertext()).strip() for node in root.findall(path)]


def parse_markdown(summary):
    return parse(MarkdownIt().enable(["table", "strikethrough"]).render(markdown.render(summary)))


@pytest.mark.parametrize(
    "summary",
    [
        *(summary_of(entry(standing)) for standing in STANDINGS),
        summary_of(verdict="inconclusive"),
        summary_of(rejected=1),
        summary_of(problems=["a.json: the file is empty"]),
        summary_of(incidents=["a worker ended"]),
    ],
)
def test_junit_is_red_exactly_when_the_exit_code_is(summary):
    root = ElementTree.fromstring(junit.render(summary).encode())

    assert int(root.get("failures")) == (summary.exit_code == 1)
    assert int(root.get("errors")) == (summary.exit_code > 1)
    assert int(root.get("tests")) == 4 + len(summary.entries)
    assert set(root.attrib) == {"name", "time", "tests", "failures", "errors"}


def test_junit_stays_valid_with_markup_and_control_characters():
    root = ElementTree.fromstring(junit.render(awkward_summary()).encode())

    assert SHOWN in root.find(".//failure").text and SHOWN in root.find(".//failure").get("message")
    assert root.find(".//error").text == SHOWN


def test_markdown_shows_awkward_text_as_it_is():
    root = parse_markdown(awkward_summary())

    assert not [node.tag for node in root.iter() if node.tag in ("u", "a", "img", "em", "h1")]
    assert texts(root, "table[1]/tbody/tr/td")[2:] == [f"corpus/{SHOWN}.json", SHOWN]
    assert f"incident: {SHOWN}" in texts(root, "ul/li")
    assert len(root.findall("pre")) == 1 and "y0 = sum(x0" in texts(root, "pre")[0]


def test_markdown_fits_a_job_summary_however_much_was_found():
    page = markdown.render(summary_of(*[entry(reason="long " * 20_000, cause=str(k)) for k in range(1000)]))

    assert len(page.encode()) < 2**20 and "700 more findings" in page


def test_the_page_shows_awkward_text_as_it_is():
    root = parse(html.render(awkward_summary()).encode().decode())

    assert not root.findall(".//u")
    assert texts(root, ".//*[@id='incidents']//li") == [SHOWN]
    assert f"Note: {SHOWN}" in texts(root, ".//p")


@pytest.mark.parametrize(
    ("upstream", "links"),
    [
        ("https://example.org/7?a=1&b=2", ["https://example.org/7?a=1&b=2"]),
        ('http://example.org/a>("|', ["http://example.org/a%3E%28%22%7C"]),
        ("javascript:void(0)", []),
        ("//example.org", []),
        ("see https://example.org", []),
    ],
)
def test_only_a_web_address_becomes_a_link(upstream, links):
    summary = summary_of(entry(upstream=upstream))

    for root in (parse(html.render(summary)), parse_markdown(summary)):
        assert [a.get("href") for a in root.iter("a") if not a.get("href").startswith("#")] == links


def test_a_finding_has_its_drawing_its_wrong_elements_and_its_script():
    root = parse(html.render(summary_of(entry())))

    assert texts(root, ".//g[@class='blamed']/text")[0] == "y0 = sum →"
    assert texts(root, ".//tr[@class='wrong']/td[1]") == ["x0[1]", "x0[4]", "x0[5]"]
    assert len(root.findall(".//table[@class='data gradients']/tr")) == 1 + 8
    assert texts(root, ".//pre[@class='script']") == [script(FINDING).strip()]


def test_each_report_shows_a_group_as_one_item_with_its_ops():
    def of(op, standing, kind="wrong-gradient"):
        return entry(standing, op + kind, signature=replace(FINDING.signature, op=op, kind=kind))

    summary = summary_of(of("cos", "new", "crash"), of("mean", "still open"), of("sum", "new"), of("prod", "new"))

    crash, *alike = sorted(summary.as_json()["findings"], key=lambda found: found["op"])
    assert len({found["group"] for found in alike} - {crash["group"]}) == 1
    assert summary.conclusion == "2 new or regressed findings, in 3 entries."
    assert text.render(summary).count("NEW:") == 2 and "; also sum, mean" in text.render(summary)
    assert ElementTree.fromstring(junit.render(summary).encode()).get("failures") == "2"
    assert len(parse_markdown(summary).findall("table[1]/tbody/tr")) == 2
    page = parse(html.render(summary))
    assert page.find(".//table").get("class") == "data overview"
    assert texts(page, ".//table[@class='data overview']//a") == ["prod, sum, mean", "cos"]
    assert len(page.findall(".//pre[@class='script']")) == 4


@pytest.mark.parametrize(
    ("reason", "sentence"),
    [("the gradient of x0 is wrong", "The gradient of x0 is wrong."), ("y1[0] is 6, not 2", "y1[0] is 6, not 2.")],
)
def test_a_reason_becomes_a_sentence_and_its_names_keep_their_case(reason, sentence):
    assert text.explanation(replace(FINDING, reason=reason))[0] == sentence


def test_numeric_values_have_the_digits_that_their_error_bars_support():
    numeric = np.array([-1.2952602e-12, 0.3333333333, 1234.56789012, *[1.0] * 5])
    proven = Mismatch("x0", (1,), 1.0, 0.3333333333, 2e-4)

    root = parse(html.render(summary_of(entry(mismatches=(proven,), evidence=(Evidence(np.ones(8), numeric),)))))

    assert texts(root, ".//table[@class='data gradients']/tr/td[3]")[:3] == ["0", "0.333", "1234.5679"]


def test_a_bug_report_has_the_fault_the_script_the_values_and_the_versions():
    root = parse(MarkdownIt().enable("table").render(issue.render(replace(FINDING, note=AWKWARD), script(FINDING))))

    assert texts(root, "h1") == [text.headline(FINDING)] and f"Note: {SHOWN}" in texts(root, "p")
    assert texts(root, "pre") == [script(FINDING).strip()]
    assert [texts(row, "td") for row in root.findall("table/tbody/tr")] == [
        [f"d/dx0[{k}]", "1", "0"] for k in (1, 4, 5)
    ]
    assert f"autograd {FINDING.version}" in texts(root, "p")[-2] and np.__version__ in texts(root, "p")[-1]


def test_a_script_that_cannot_be_made_costs_nothing_else():
    broken = entry(name="a", signature=replace(FINDING.signature, mode="retired"))

    root = parse(html.render(summary_of(broken, entry(name="b"))))

    assert "retired" in texts(root, ".//p[@class='fault']")[0]
    assert (len(root.findall(".//svg[@class='graph']")), len(root.findall(".//pre[@class='script']"))) == (2, 1)


def test_elements_are_marked_beyond_the_mismatches_that_were_kept():
    (found,) = elements.comparisons(replace(FINDING, mismatches=FINDING.mismatches[:1]))

    assert [element.position for element in found.shown if element.wrong] == [(1,), (4,), (5,)]


@pytest.mark.parametrize(
    ("analytic", "wrong", "remark"),
    [(np.array([np.nan, *[1.0] * 7]), 1, ""), (np.ones(2), 0, "has shape (2,), not (8,)"), (None, 0, "No gradient")],
)
def test_a_gradient_that_is_nan_misshapen_or_missing_is_shown(analytic, wrong, remark):
    found = entry(mismatches=(), evidence=(Evidence(analytic, np.ones(8)),))

    root = parse(html.render(summary_of(found)))

    assert len(root.findall(".//tr[@class='wrong']")) == wrong
    assert remark in texts(root, ".//caption")[0]


def test_the_map_tells_covered_missed_absent_and_failing_apart():
    root = parse(html.render(summary_of(entry())))

    rows = root.findall(".//div[@class='map']//tr")[1:]
    assert {row[0].text: [cell.get("class") for cell in row[1:]] for row in rows} == {
        "cos": ["missed", "absent"],
        "exp": ["absent", "missed"],
        "sin": ["heat1", "absent"],
        "sum": ["failing", "absent"],
    }
    assert root.find(f".//*[@id='{rows[-1].find('td/a').get('href')[1:]}']") is not None


def test_the_charts_plot_what_was_measured():
    root = parse(html.render(summary_of(), CURVE))

    assert root.find(".//*[@id='selftest']//polyline").get("points").split() == ["0.0,127.5", "440.0,0.0"]
    assert root.find(".//*[@id='memory']//polyline").get("points").split() == ["146.7,17.0", "440.0,8.5"]


@settings(max_examples=30)
@given(programs())
def test_a_drawing_holds_every_step_and_operand_without_overlap(program):
    drawn = drawing.draw(program, "")

    assert len(drawn.boxes) == len(program.steps)
    assert len(drawn.edges) == sum(len(node.args) for node in program.nodes.values())
    assert all(box.width / 2 <= box.x <= drawn.width - box.width / 2 for box in drawn.boxes)
    assert all(drawn.boxes[a].y < drawn.boxes[i].y for i, node in program.nodes.items() for a in node.args)
    for a, b in itertools.combinations(drawn.boxes, 2):
        assert a.y != b.y or abs(a.x - b.x) > (a.width + b.width) / 2


def test_a_run_writes_all_four_reports(fuzzgrad_cli, tmp_path):
    flags = [word for name in ("json", "junit", "markdown", "html") for word in (f"--{name}", f"out/{name}")]
    run = ["run", "--backend", "hazard", "--ops", "tanh", "--examples", "10", "--seed", "1", "--workers", "1"]

    done = fuzzgrad_cli(*run, *flags, hazards="wrong")

    assert (done.returncode, done.stderr) == (1, "")
    (found,) = json.loads((tmp_path / "out/json").read_text())["findings"]
    assert found["path"] in ElementTree.parse(tmp_path / "out/junit").find(".//failure").text
    assert found["path"] in (tmp_path / "out/markdown").read_text()
    root = parse((tmp_path / "out/html").read_text(encoding="utf-8"))
    assert root.findall(".//tr[@class='wrong']") and not root.findall(".//p[@class='fault']")
    assert len(root.findall(".//*[@id='selftest']//polyline")) == 3


# The page forbids scripts, so a page beside it does the measuring.
FRAME = """<iframe src="report.html" width="800" height="600"></iframe><output></output><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const visible = all(".finding").filter((node) => node.checkVisibility()).length;
  all("details").forEach((node) => node.open = true);
  const colour = (selector) => frames[0].getComputedStyle(all(selector)[0]).backgroundColor;
  document.querySelector("output").textContent = JSON.stringify({
    findings: [visible, all(".finding").length],
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    spilt: all(".graph text").filter((t) => t.getBBox().width > t.parentNode.children[1].getBBox().width).length,
    marked: colour(".wrong td") !== colour(".gradients tr:not(.wrong) td"),
    references: all("script, [src], link:not([href^='data:'])").length,
  });
};
</script>"""


@pytest.mark.framework
def test_a_large_page_is_laid_out_in_chromium(tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    summary = awkward_summary()
    summary.entries += [entry("still open", name=k, reason="x" * 400, cause=str(k)) for k in range(149)]
    summary.available = {f"backend{k}": [f"a_rather_long_name_of_op_{n}" for n in range(330)] for k in range(8)}
    summary.lanes = {Lane(f"backend{k % 8}", f"mode{k}", "float64"): summary.total for k in range(60)}
    summary.versions = dict.fromkeys(summary.available, "1.0")
    page = html.render(summary, CURVE)
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    (tmp_path / "frame.html").write_text(FRAME)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "frame.html").as_uri()]

    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)

    measured = json.loads(re.search("<output>(.*)</output>", done.stdout)[1])
    assert measured == {"findings": [1, 150], "overflow": 0, "spilt": 0, "marked": True, "references": 0}
    assert not re.search(r"url\(|@import", page)
