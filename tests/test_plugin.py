"""The example plug-in, really installed, is fuzzed as `docs/plugins.md` says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from runs import summary

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "plugin"
RUN = ("run", "--backend", "tinydiff", "--examples", 80, "--seed", 0, "--workers", 1, "--json", "summary.json")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder, EXAMPLE], check=True)
    return folder


@pytest.fixture
def library(installed, tmp_path, monkeypatch):
    """The source of tinydiff, in a copy of the installation that subprocesses import."""
    site = shutil.copytree(installed, tmp_path / "site", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    return site / "tinydiff.py"


def mend(library):
    library.write_text(library.read_text().replace("x.value.size", "x.value.size // np.size(g)"))


def test_the_fuzzer_blames_the_wrong_rule_and_its_script_passes_once_that_is_mended(library, fuzzgrad_cli, tmp_path):
    result = fuzzgrad_cli(*RUN)

    assert result.returncode == 1, result.stdout + result.stderr
    findings = summary(tmp_path)["findings"]
    assert {(f["backend"], f["op"], f["kind"]) for f in findings} == {("tinydiff", "mean", "wrong-gradient")}

    script = fuzzgrad_cli("repro", findings[0]["path"]).stdout
    assert "td.mean(x0, dim=" in script
    assert not re.search(r"(import|from) (fuzzgrad|tinydiff_fuzz)", script)
    broken = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (broken.returncode, broken.stdout.splitlines()[-1][:4]) == (1, "BUG:")
    mend(library)
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_the_mended_library_has_no_findings(library, fuzzgrad_cli, tmp_path):
    mend(library)

    result = fuzzgrad_cli(*RUN)

    assert result.returncode == 0, result.stdout + result.stderr
    assert summary(tmp_path)["passed"] > 0.9 * summary(tmp_path)["programs"]


def test_the_added_op_is_fuzzed_with_its_attribute(library, fuzzgrad_cli, tmp_path):
    library.write_text(library.read_text().replace("np.sin(2 * frequency * x.value)", "np.sin(2 * x.value)"))

    fuzzgrad_cli(*RUN, "--ops", "snake,sin")

    assert {finding["op"] for finding in summary(tmp_path)["findings"]} == {"snake"}


def test_the_manual_quotes_the_example_as_it_is():
    page = (ROOT / "docs" / "plugins.md").read_text()
    quoted = re.findall(r"```(?:python|toml)\n# (\S+)\n(.*?)```", page, re.DOTALL)

    assert len(quoted) == 4
    for name, text in quoted:
        assert text in (EXAMPLE / name).read_text(), name
