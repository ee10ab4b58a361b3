"""The GitHub Actions workflows: their syntax, their matrix, and their shell steps, run for real."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fuzzgrad import backends
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.cli.arguments import parser

WORKFLOWS = sorted(Path(__file__).parent.parent.glob(".github/workflows/*.yml"))
JOBS = {path.stem: yaml.safe_load(path.read_text())["jobs"]["fuzz"] for path in WORKFLOWS}


def step(workflow, name):
    return next(step for step in JOBS[workflow]["steps"] if step.get("name", "").startswith(name))


@pytest.mark.framework
def test_actionlint_accepts_the_workflows():
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")

    done = subprocess.run(["actionlint", *WORKFLOWS], capture_output=True, text=True)

    assert (len(WORKFLOWS), done.returncode, done.stdout) == (2, 0, "")


def test_each_back_end_has_a_nightly_job_that_installs_its_framework():
    matrix = {row["backend"]: row for row in JOBS["nightly"]["strategy"]["matrix"]["include"]}

    assert set(matrix) == {path.parent.name for path in Path(backends.__file__).parent.glob("*/__init__.py")}
    for name, row in matrix.items():
        assert row["packages"].split() == shlex.split(find_backend(name).requirement)
    assert matrix["megengine"]["python"] == "3.10"


def test_a_night_restores_the_coverage_that_the_last_one_saved():
    restore, save = (step("nightly", name) for name in ("Restore coverage", "Save coverage"))

    assert restore["with"]["path"] == save["with"]["path"] == "corpus/.coverage"
    assert save["with"]["key"].startswith(restore["with"]["restore-keys"])
    assert "run_id" in save["with"]["key"] and "always()" in save["if"]


@pytest.mark.parametrize("workflow", JOBS)
def test_the_command_line_is_valid_and_writes_the_summary_that_is_gathered(workflow):
    words = shlex.split(step(workflow, "Fuzz")["run"].replace("$TIME", "1h"))

    arguments = parser().parse_args(words[words.index("fuzzgrad") + 1 :])

    assert f"cat {arguments.markdown} " in step(workflow, "Gather")["run"]


@pytest.mark.skipif(sys.platform != "linux", reason="the steps use GNU cp and xargs")
@pytest.mark.parametrize("workflow", JOBS)
def test_only_new_findings_are_gathered_even_if_the_run_was_killed(workflow, tmp_path):
    for name in ("jax/old.json", "jax/new one.json", ".coverage/jax-eager-float64"):
        (tmp_path / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "corpus" / name).write_text("{}")
    script = f"git init -q; git add corpus/jax/old.json\n{step(workflow, 'Gather')['run']}"
    env = {key: value for key, value in os.environ.items() if not key.startswith("GIT")}

    subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=env, check=True)

    gathered = [path for path in (tmp_path / "reports").rglob("*") if path.is_file()]
    assert gathered == [tmp_path / "reports/corpus/jax/new one.json"]
