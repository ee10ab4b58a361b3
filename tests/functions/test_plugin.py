"""The plugin as a user's project meets it: in a pytest process of its own."""

import subprocess
import sys

import pytest

PROJECT = """
import numpy as np
import fuzzgrad

def square(x):
    return x @ x

def test_right():
    fuzzgrad.fuzz(square, np.ones(3), jac=lambda x: 2 * x, cases=10, corpus=False)

def test_wrong():
    fuzzgrad.fuzz(square, np.ones(3), jac=lambda x: 2 * abs(x))

def test_unrelated():
    pass
"""


@pytest.fixture
def run(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")

    def run(*options, source=PROJECT):
        (project / "test_ops.py").write_text(source)
        done = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=project, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    run.project = project
    return run


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_selection_options_summary_and_traceback(run, workers):
    if workers:
        pytest.importorskip("xdist")
    code, output = run("-k", "fuzz", "--fuzz-seed=7", "--fuzz-corpus=kept", "--fuzz-time=1m", *workers)
    assert code == 1 and "1 failed, 1 passed" in output
    assert "test_right: square passed 10 cases" in output
    assert "1 right (0 with parts not checked), 1 wrong, 0 inconclusive" in output and "--fuzz-seed=7" in output
    assert "x has no negative elements" in output and "api.py" not in output
    assert len(list(run.project.glob("kept/functions/square-*.json"))) == 1


def test_a_project_that_does_not_use_it_pays_nothing(run):
    source = "import sys\ndef test_imports():\n    assert 'fuzzgrad.pytest_plugin' in sys.modules\n"
    source += "    assert not {'numpy', 'scipy', 'torch', 'jax', 'autograd'} & set(sys.modules)\n"
    code, output = run("--disable-plugin-autoload", "-p", "fuzzgrad.pytest_plugin", source=source)
    assert code == 0 and "repeat with" not in output


@pytest.mark.parametrize(("option", "words"), [("--fuzz-profile=nightlyy", "'nightly'"), ("--fuzz-time=soon", "90s")])
def test_a_bad_option_is_a_usage_error(run, option, words):
    code, output = run(option)
    assert code == 4 and words in output and "Traceback" not in output


def test_an_imported_fuzz_is_selected_and_a_file_named_like_the_profile_is_not_read(run):
    (run.project / "quick").write_text("#!/bin/sh\nmake test\n")
    source = PROJECT.replace("import fuzzgrad", "from fuzzgrad import fuzz as search").replace(
        "fuzzgrad.fuzz", "search"
    )
    code, output = run("-m", "fuzz", "-k", "not wrong", source=source)
    assert code == 0 and "1 passed, 2 deselected" in output
