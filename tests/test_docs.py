"""The manual's examples run, its links lead somewhere, and it lists the public surface."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import pytest

import fuzzgrad
from fuzzgrad.cli.arguments import parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "strategies/README.md", ROOT / "corpus/README.md"]


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (tmp_path / "example.py").write_text("\n".join(blocks))

    assert blocks
    runpy.run_path("example.py")


@pytest.mark.parametrize("module", ["strategies.recipes", "strategies.profiles"])
def test_the_docstring_examples_run(module):
    result = doctest.testmod(importlib.import_module(f"fuzzgrad.{module}"))

    assert result.attempted and not result.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_the_list_of_bugs_is_that_of_the_corpus():
    assert (ROOT / "docs/bugs.md").read_text() == runpy.run_path(str(ROOT / "tools/bugs_page.py"))["page"]()


def test_the_api_page_lists_every_public_name_and_flag(capsys):
    page = (ROOT / "docs/api.md").read_text()
    with pytest.raises(SystemExit):
        parser().parse_args(["run", "--help"])
    flags = set(re.findall(r"--[a-z]+", capsys.readouterr().out)) - {"--help"}

    assert [name for name in (*(f"fuzzgrad.{name}" for name in fuzzgrad.__all__), *flags) if name not in page] == []
