"""A library's own suite, unedited, under `--fuzz-gradcheck` and `--fuzz-record`, and then `fuzzgrad run --package`."""

import json
import os
import re
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from runs import summary

from fuzzgrad import FuzzgradError
from fuzzgrad.library import names

SUITE = Path(__file__).parent / "suite"
RUN = ("run", "--package", "toy", "--seed", 0, "--workers", 1, "--json", "summary.json")
framework = pytest.mark.framework


def run_pytest(folder, *options, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-rf", "-p", "no:cacheprovider", "--fuzz-seed=0", *options]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def failed(result):
    return set(re.findall(r"^FAILED \S+::(\w+)", result.stdout, re.MULTILINE))


@pytest.fixture
def suite(tmp_path):
    pytest.importorskip("torch")
    return shutil.copytree(SUITE, tmp_path, dirs_exist_ok=True)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    pytest.importorskip("torch")
    folder = shutil.copytree(SUITE, tmp_path_factory.mktemp("recorded"), dirs_exist_ok=True)
    return folder, run_pytest(folder, "checks.py", "--fuzz-record", "toy", "-vv")


@pytest.fixture
def recorded(recording, tmp_path):
    return shutil.copytree(recording[0], tmp_path, dirs_exist_ok=True)


def examples(folder):
    return {(data := json.loads(path.read_text()))["name"]: data for path in folder.glob("corpus/examples/toy/*.json")}


@framework
def test_a_search_after_each_gradcheck_fails_only_the_test_of_the_wrong_rule_until_it_is_accepted(suite, fuzzgrad_cli):
    options = ("checks.py", "--fuzz-gradcheck", "-k", "not itself")

    result = run_pytest(suite, *options)

    assert failed(result) == {"test_row_norm"} and "row_norm (torch, reverse mode, float64)" in result.stdout
    assert "4 of 4 calls of a checker were searched" in result.stdout and "1 xpassed" in result.stdout
    assert float(re.search(r"a pass was ([\d,.]+) times as sharp", result.stdout)[1].replace(",", "")) > 10
    assert run_pytest(suite, *options, "-k", "row_norm", MENDED="").returncode == 0
    (path,) = suite.glob("corpus/functions/*.json")
    assert fuzzgrad_cli("corpus", "accept", path, "--note", "meant").returncode == 0
    assert run_pytest(suite, *options, "-k", "row_norm").returncode == 0


@framework
def test_check_grads_is_followed_although_jax_is_imported_inside_the_test(tmp_path):
    pytest.importorskip("jax")
    (tmp_path / "test_late.py").write_text(
        "def check(factor):\n"
        "    import jax, jax.numpy as jnp\n"
        "    from jax.test_util import check_grads\n"
        "    sine = jax.custom_vjp(jnp.sin)\n"
        "    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jnp.cos(x) * jnp.where(x < 0, factor, 1),))\n"
        "    assert check_grads(sine, (jnp.array([0.5, 1.0]),), 1, modes=['rev']) is None\n"
        "def test_wrong(): check(2)\n"
        "def test_right(): check(1)\n"
    )

    result = run_pytest(tmp_path, "--fuzz-gradcheck", "--fuzz-time=2s")

    assert failed(result) == {"test_wrong"} and "2 of 2 calls" in result.stdout


@framework
def test_a_function_that_the_suite_calls_only_under_jit_is_searched(tmp_path, fuzzgrad_cli):
    pytest.importorskip("jax")
    (tmp_path / "toy.py").write_text(
        "import dataclasses, typing, jax\n"
        "class Math:\n"
        "    log = staticmethod(jax.numpy.log)\n"
        "@dataclasses.dataclass\n"
        "class Options:\n"
        "    math: Math\n"
        "class Pair(typing.NamedTuple):\n"
        "    x: object\n"
        "    label: object\n"
        "def right(pair, options): return options.math.log(pair.x)[pair.label]\n"
        "def wrong(pair): return right(pair, Options(Math())) * jax.lax.stop_gradient(pair.x[0])\n"
    )
    (tmp_path / "test_toy.py").write_text(
        "import jax, numpy, toy\ndef test_it(): assert jax.jit(toy.wrong)(toy.Pair(numpy.ones(3), 2)) == 0\n"
    )

    assert run_pytest(tmp_path, "--fuzz-record", "toy").returncode == 0
    fuzzgrad_cli(*RUN, "--examples", 13)

    verdicts = {name: each["verdict"] for name, each in summary(tmp_path)["functions"].items()}
    assert verdicts == {"toy.right": "pass", "toy.wrong": "fail"}


@framework
def test_recording_changes_no_result_and_lists_what_it_cannot_store(recording):
    folder, result = recording

    assert result.returncode == 0 and "6 passed, 1 xpassed" in result.stdout, result.stdout
    assert "6 of the 7 functions" in result.stdout and "toy.ops.apply: a function that is not one of" in result.stdout
    found = examples(folder)
    assert "returns no float array" in found["toy.ops.count"]["why"]
    (overwritten,) = found["toy.ops.double_"]["examples"]
    assert overwritten["args"]["tuple"][0]["tensor"]["values"] == [0.5, 1.5]
    assert 1 < len(found["toy.ops.swish"]["examples"]) <= 6


@framework
def test_workers_of_xdist_record_the_same_functions(suite, recording):
    assert run_pytest(suite, "checks.py", "--fuzz-record", "toy", "-n", "2", "-k", "not itself").returncode == 0
    assert examples(suite).keys() == examples(recording[0]).keys()


@framework
def test_a_run_finds_the_wrong_rule_and_says_of_each_function_whether_it_was_searched(recorded, fuzzgrad_cli):
    result = fuzzgrad_cli(*RUN, "--examples", 150, "--html", "out.html", "--junit", "out.xml", "--markdown", "out.md")

    found = summary(recorded)
    verdicts = {name.rpartition(".")[2]: each["verdict"] for name, each in found["functions"].items()}
    assert result.returncode == 1 and {f["op"] for f in found["findings"]} == {"toy.ops.row_norm", "toy.ops.quantise"}
    assert verdicts == {
        **dict.fromkeys(["swish", "scaled", "double_", "Gate"], "pass"),
        **dict.fromkeys(["row_norm", "quantise"], "fail"),
        **dict.fromkeys(["apply", "count"], "not searched"),
    }
    for text in (result.stdout, *((recorded / f"out.{kind}").read_text() for kind in ("html", "xml", "md"))):
        assert "toy.ops.apply" in text and "cannot be stored" in text and "could not be made" not in text
    assert len(ET.parse(recorded / "out.xml").findall(".//failure")) == 2

    paths = {f["op"].rpartition(".")[2]: f["path"] for f in found["findings"]}
    script = subprocess.run(
        [sys.executable, "-c", fuzzgrad_cli("repro", paths["row_norm"]).stdout],
        cwd=recorded,
        capture_output=True,
        text=True,
    )
    assert script.stdout.splitlines()[-1].startswith("BUG:")

    fuzzgrad_cli("corpus", "accept", paths["quantise"], "--note", "straight through")
    again = fuzzgrad_cli(*RUN, "--examples", 40, "--ops", "quantise,row_norm")
    standings = {f["op"]: f["status"] for f in summary(recorded)["findings"]}
    assert again.returncode == 0 and standings == {"toy.ops.row_norm": "still open"}
    assert summary(recorded)["functions"]["toy.ops.quantise"]["verdict"] == "pass"  # Its `scale` is still checked.


@framework
def test_a_run_notices_that_a_rule_is_mended_and_that_it_breaks_again(recorded, fuzzgrad_cli, monkeypatch):
    def standing():
        result = fuzzgrad_cli(*RUN, "--examples", 40, "--ops", "row_norm")
        found = summary(recorded)
        return result.returncode, *(each["status"] for each in found["findings"] + found["now_fixed"])

    assert standing() == (1, "new")
    with monkeypatch.context() as mended:
        mended.setenv("MENDED", "")
        assert standing() == (0, "now fixed")
    fuzzgrad_cli("corpus", "fix", *recorded.glob("corpus/functions/*.json"))
    assert standing() == (1, "regressed")


@framework
def test_the_frozen_examples_of_format_1_are_searched(suite, fuzzgrad_cli):
    shutil.copytree(SUITE.parent.parent / "data/examples1", suite / "corpus/examples/toy")

    assert fuzzgrad_cli(*RUN, "--examples", 24).returncode == 0

    verdicts = {name: each["verdict"] for name, each in summary(suite)["functions"].items()}
    assert verdicts == {"toy.layers.Gate": "pass", "toy.ops.scaled": "pass", "toy.ops.apply": "not searched"}


@framework
def test_a_crash_is_a_finding_and_the_run_goes_on(recorded, fuzzgrad_cli, monkeypatch):
    monkeypatch.setenv("CRASH", "")

    fuzzgrad_cli(*RUN, "--examples", 20, "--ops", "row_norm,swish")

    found = summary(recorded)
    assert [(f["op"], f["kind"]) for f in found["findings"]] == [("toy.ops.row_norm", "crash")]
    assert found["functions"]["toy.ops.swish"]["verdict"] == "pass"


@framework
def test_a_package_that_takes_much_memory_is_imported_once(recorded, fuzzgrad_cli):
    with (recorded / "toy/__init__.py").open("a") as source:
        source.write("TABLE = b'x' * 700_000_000\nprint(file=open('imports', 'a'))\n")

    fuzzgrad_cli(*RUN, "--examples", 30, "--ops", "swish,scaled,double_")

    assert (recorded / "imports").read_text() == "\n"


@framework
def test_a_package_is_searched_on_a_dask_cluster(recorded, fuzzgrad_cli, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.chdir(recorded)
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "dashboard_address": None}

    with distributed.LocalCluster(protocol="tcp", host="127.0.0.1", **options) as cluster:
        result = fuzzgrad_cli(*RUN, "--examples", 10, "--ops", "row_norm", "--scheduler", cluster.scheduler_address)

    assert result.returncode == 1 and list(recorded.glob("corpus/functions/row_norm-*.json")), result.stderr


@framework
def test_a_file_can_name_nothing_outside_the_package(recorded, fuzzgrad_cli):
    (path,) = recorded.glob("corpus/examples/toy/toy.ops.swish.json")
    data = json.loads(path.read_text())
    escape = {"module": ["toy.ops.os.mkdir", {"tuple": ["escaped"]}, {"dict": {}}, {}, True]}
    path.write_text(json.dumps(data | {"examples": [data["examples"][0] | {"module": escape}]}))
    path.with_name("other.json").write_text(json.dumps(data | {"name": "os.mkdir"}))

    fuzzgrad_cli(*RUN, "--examples", 30, "--ops", "swish,scaled")

    found = summary(recorded)
    assert found["functions"]["toy.ops.swish"]["reason"] == "toy has no toy.ops.os.mkdir"
    assert "no name inside toy" in found["problems"][0] and not (recorded / "escaped").exists()


@pytest.mark.parametrize(
    "name", ["json.decoder.re.compile", "json.codecs.open", "os.system", "jsonx.a", "json.loads.__call__"]
)
def test_a_name_that_leads_out_of_a_package_is_refused(name):
    assert names.find("json.decoder.JSONDecoder", "json") is json.JSONDecoder
    with pytest.raises(FuzzgradError, match="json has no"):
        names.find(name, "json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--package", "json"], "pytest --fuzz-record json"),
        (["--package", "no_such_package"], "not installed"),
        (["--package", "../up"], "the name by which"),
        (["--package", "json", "--dtype", "float32"], "--dtype is not allowed"),
        (["--package", "json", "--mode", "jpv"], "unknown mode"),
    ],
)
def test_a_run_that_cannot_start_says_why(arguments, message, fuzzgrad_cli):
    result = fuzzgrad_cli("run", *arguments)

    assert result.returncode == 2 and message in result.stderr


@framework
def test_torch_is_searched_from_its_own_samples(fuzzgrad_cli, tmp_path):
    pytest.importorskip("expecttest")
    # The last reads one triangle, and passes only inside the wrapper that keeps its input symmetric.
    names = ("torch.sin", "torch.nn.Linear", "torch.linalg.cholesky", "torch.linalg.pinv[hermitian]")
    options = ("--ops", ",".join([*names, "argmax"]), "--examples", 48, "--seed", 0, "--workers", 1)

    result = fuzzgrad_cli("run", "--package", "torch", *options, "--json", "summary.json")

    found = summary(tmp_path)["functions"]
    assert {found[name]["verdict"] for name in names} == {"pass"}, result.stdout
    assert found["torch.argmax"]["reason"] == "torch declares no gradient"
