"""A saved case on the command line: `corpus`, `repro` and `replay`."""

import importlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checking import rejected

from fuzzgrad import GradientMismatch, fuzz
from fuzzgrad.cli import main

USERS = Path(__file__).parent / "users"
X = np.array([0.4, -0.9, 1.3])
framework = pytest.mark.framework


@pytest.fixture(autouse=True)
def users(monkeypatch):
    monkeypatch.syspath_prepend(USERS)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        code = main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, code, *capsys.readouterr())

    return run


@pytest.fixture
def fits():
    return importlib.import_module("fits")


def saved(*args, **options):
    return rejected(fuzz, *args, **options).saved


def execute(source, capsys):
    """The exit code and the last line of a script."""
    code = 0
    try:
        exec(source, {"__name__": "__main__"})
    except SystemExit as stop:
        code = stop.code
    return code, capsys.readouterr().out.splitlines()[-1]


def alone(source, folder, **environment):
    """In a process that cannot import fuzzgrad, or what only fuzzgrad needs."""
    for name in ("fuzzgrad", "ml_dtypes"):
        (folder / f"{name}.py").write_text("raise ImportError")
    (folder / "script.py").write_text(source)
    done = subprocess.run(
        [sys.executable, folder / "script.py"], cwd=USERS, env=os.environ | environment, capture_output=True, text=True
    )
    return done.returncode, (done.stdout or done.stderr).splitlines()[-1]


def shows_until_mended(source, capsys, monkeypatch):
    code, line = execute(source, capsys)
    assert code == 1 and line.startswith("BUG:"), source
    monkeypatch.setenv("MENDED", "")
    assert execute(source, capsys) == (0, "OK"), source


NUMPY = {
    "data": lambda m: saved(m.loss, X[:2], args=(X,), kwargs={"power": 4}, jac=m.loss_jac),
    "one function": lambda m: saved(m.both, X, jac=True),
    "hessian": lambda m: saved(m.cube, X, jac=m.cube_jac, hess=m.cube_hess),
    "shape": lambda m: saved(m.cube, X, jac=m.short_jac),
}


@pytest.mark.parametrize("case", NUMPY)
def test_the_script_of_a_jacobian_shows_the_bug_until_it_is_mended(case, fits, cli, capsys, monkeypatch):
    shows_until_mended(cli("repro", NUMPY[case](fits)).stdout, capsys, monkeypatch)


TORCH = {
    "float32": lambda m, x: saved(m.doubled, x.float()),
    "bfloat16": lambda m, x: saved(m.doubled, x.bfloat16(), reference=m.torch.sin),
    "complex": lambda m, x: saved(m.unconjugated, x + 1j * x.flip(0)),
    "not finite": lambda m, x: saved(m.not_finite, x),
    "raises": lambda m, x: saved(m.raising, x),
    "overwrites": lambda m, x: saved(m.overwriting, x),
    "strides": lambda m, x: saved(m.ignoring_strides, x),
    "second order": lambda m, x: saved(m.flat, x, order=2),
    "forward mode": lambda m, x: saved(m.bad_tangent, x, modes="forward"),
    "one tensor twice": lambda m, x: saved(m.product, x, x + 1),
    "called again": lambda m, x: saved(m.Stateful.apply, x),
    "containers": lambda m, x: saved(m.nested, {"a": x, "b'": [x + 1]}, 2.5, kwargs={"shift": 1}),
    "sparse": lambda m, x: saved(m.sparse, x[:, :2].triu().to_sparse_csr().requires_grad_(), x),
    "symmetric": lambda m, x: saved(m.doubled, x @ x.T, domains={"arg0": "symmetric"}),
    "edge of a simplex": lambda m, x: saved(m.tripled_at_zero, x.new([0.25, 0, 0.75]), domains={"arg0": "simplex"}),
    "reference": lambda m, x: saved(m.approximate, x, reference=m.torch.sin),
    "module": lambda m, x: saved(m.model, x.float().repeat(2, 1) + m.torch.rand(4, 3)),
    "checkpoint": lambda m, x: saved(m.checkpointed, x.float().repeat(2, 1) + m.torch.rand(4, 3)),
}


@pytest.fixture
def torch_ops():
    pytest.importorskip("torch").manual_seed(0)
    sys.modules.pop("torch_ops", None)  # A script leaves its values in the model.
    return importlib.import_module("torch_ops")


@framework
@pytest.mark.parametrize("case", TORCH)
def test_the_script_of_a_torch_function_shows_the_bug_until_it_is_mended(case, torch_ops, cli, capsys, monkeypatch):
    path = TORCH[case](torch_ops, torch_ops.torch.randn(2, 3).double())
    source = cli("repro", path).stdout
    assert "FILL IN" not in source
    shows_until_mended(source, capsys, monkeypatch)


@framework
@pytest.mark.parametrize("case", ["containers", "checkpoint", "one tensor twice"])
def test_a_torch_case_is_replayed(case, torch_ops, cli, monkeypatch):
    path = TORCH[case](torch_ops, torch_ops.torch.randn(2, 3).double())
    command = "replay", path, "--function", json.loads(path.read_text())["call"][0]["fn"]
    assert cli(*command).stdout.startswith("still open")
    monkeypatch.setenv("MENDED", "")
    assert cli(*command).stdout.startswith("now fixed")


@framework
def test_a_script_needs_only_the_framework_and_the_module(torch_ops, cli, tmp_path):
    source = cli("repro", saved(torch_ops.model, torch_ops.torch.randn(4, 3))).stdout
    code, line = alone(source, tmp_path)
    assert code == 1 and line.startswith("BUG: the gradient of 3.gain")
    assert alone(source, tmp_path, MENDED="") == (0, "OK")


@framework
def test_a_module_that_is_an_argument_is_left_to_fill_in(torch_ops, cli, capsys, monkeypatch):
    path = saved(torch_ops.given, torch_ops.Gate(), torch_ops.torch.randn(2, 3))
    source = cli("repro", path).stdout
    (line,) = [line for line in source.splitlines() if "FILL IN" in line]
    assert "could not be saved" in cli("replay", path, "--function", "torch_ops:given").stderr
    shows_until_mended(source.replace(line, line.replace("None", "torch_ops.Gate()")), capsys, monkeypatch)


@framework
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_jax_function_gets_a_script_and_a_replay(dtype, cli, capsys, monkeypatch):
    pytest.importorskip("jax")
    layer = importlib.import_module("jax_ops").layer
    path = saved(layer, {"w": np.outer(X, X[:2]).astype(dtype)}, X.astype(dtype), backend="jax")
    assert cli("replay", path, "--function", "jax_ops:layer", "--fail-open").returncode == 1
    shows_until_mended(cli("repro", path).stdout, capsys, monkeypatch)


@framework
def test_an_autograd_function_gets_a_script(cli, capsys, monkeypatch):
    extend = pytest.importorskip("autograd.extend")
    sine, wrong = extend.primitive(lambda x: np.sin(x)), importlib.import_module("fault").wrong
    extend.defvjp(sine, lambda y, x: lambda g: g * np.cos(x) * (1 + wrong()))
    source = cli("repro", saved(sine, X)).stdout
    monkeypatch.setattr(np, "sine", sine, raising=False)
    shows_until_mended(source.replace("function = None", "function = np.sine"), capsys, monkeypatch)


@framework
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["tensorflow", "mlx", "paddle"])
def test_a_custom_rule_is_recognised_by_its_arrays_and_gets_a_script(name, dtype, cli, capsys, monkeypatch):
    pytest.importorskip(name)
    ops = importlib.import_module(f"{name}_ops")
    x = ops.tensor(X.astype(dtype))

    path = saved(ops.sine, x)

    shows_until_mended(cli("repro", path).stdout, capsys, monkeypatch)
    assert fuzz(ops.sine, x, cases=20).resolution < (1e-5 if dtype == "float64" else 1e-3)


@framework
@pytest.mark.parametrize("name", ["mlx", "paddle"])
def test_the_weights_of_a_layer_are_checked_and_put_back(name, cli, capsys, monkeypatch):
    pytest.importorskip(name)
    ops = importlib.import_module(f"{name}_ops")
    x, angle = ops.tensor(X.astype("float32")), ops.gate.angle

    with pytest.raises(GradientMismatch) as caught:
        fuzz(ops.gate, x)

    assert {m.input for m in caught.value.report.mismatches} == {"angle"} and ops.gate.angle is angle
    monkeypatch.setenv("MENDED", "")
    gate = ops.gate
    report = fuzz(lambda x: gate(x), x, cases=10)
    assert set(report.resolutions) == {"x", "gate.angle", "gate.inner.weight", "gate.inner.bias"}
    monkeypatch.delenv("MENDED")
    source = cli("repro", caught.value.report.saved).stdout
    assert run_beside_users(source)[0] == 1 and run_beside_users(source, MENDED="") == (0, "OK")


def run_beside_users(source, **environment):
    environment = os.environ | environment
    done = subprocess.run([sys.executable, "-c", source], cwd=USERS, env=environment, capture_output=True, text=True)
    return done.returncode, (done.stdout or done.stderr).splitlines()[-1]


@framework
@pytest.mark.parametrize("name", ["tensorflow", "jax", "torch"])
def test_a_keras_layer_is_checked_with_its_weights_on_each_framework(name, cli, tmp_path):
    pytest.importorskip(name)
    if importlib.util.find_spec("keras") is None:
        pytest.skip("keras is not installed")
    environment = os.environ | {"KERAS_BACKEND": name}

    done = subprocess.run(
        [sys.executable, USERS / "keras_checks.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["wrong"] == ["angle"] and found["restored"] and "not built" in found["unbuilt"]
    assert found["passed"] == ["angle", "bias", "kernel", "x"] and found["training"] == 6
    source = cli("repro", tmp_path / found["saved"]).stdout
    assert run_beside_users(source, KERAS_BACKEND=name)[0] == 1
    assert run_beside_users(source, KERAS_BACKEND=name, MENDED="") == (0, "OK")


@framework
def test_the_variables_of_a_tensorflow_module_are_not_passed_over_in_silence():
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.scale = tf.Variable(2.0)

    with pytest.warns(UserWarning, match=r"module was not checked: a tf\.Module"):
        fuzz(lambda x: module.scale * x, tf.constant([0.5, 1.5]), cases=3)


def test_functions_without_a_name_leave_one_marked_line(fits, cli, tmp_path):
    source = cli("repro", saved(lambda x: fits.cube(x), X, jac=lambda x: fits.both(x)[1])).stdout
    (line,) = [line for line in source.splitlines() if "FILL IN" in line]
    code, last = alone(source, tmp_path)
    assert code == 2 and "marked line" in last
    source = source.replace(line, "import fits; function, jac = fits.cube, lambda x: fits.both(x)[1]")
    assert alone(source, tmp_path)[0] == 1 and alone(source, tmp_path, MENDED="") == (0, "OK")


@pytest.mark.parametrize(("function", "jac"), [("cube", "crashing_jac"), ("exiting", "cube_jac")])
def test_a_crash_gets_a_script_and_a_replay(function, jac, fits, cli, tmp_path):
    path = saved(getattr(fits, function), X, jac=getattr(fits, jac), isolate=True)
    source = cli("repro", path).stdout
    code, line = alone(source, tmp_path)
    assert code == 1 and line.startswith("BUG: the process dies")
    assert alone(source, tmp_path, MENDED="") == (0, "OK")
    assert cli("replay", path, "--function", f"fits:{function}", "--fail-open").returncode == 1


def test_a_case_is_listed_shown_replayed_and_marked(fits, cli, monkeypatch):
    path = NUMPY["data"](fits)
    corpus, replay = path.parent.parent, ("replay", path, "--function", "fits:loss")
    assert cli("corpus", "list", corpus).stdout.startswith("open  loss has a wrong gradient on numpy")
    shown = cli("corpus", "show", path).stdout
    assert "d/dp[1]" in shown and "--function fits:loss" in shown
    assert "## To reproduce" in cli("repro", path, "--issue").stdout
    assert cli(*replay).stdout.startswith("still open") and cli(*replay).returncode == 0
    assert cli(*replay, "--fail-open").returncode == 1
    assert cli("corpus", "fix", path, "--note", "the sign").returncode == 0
    assert cli(*replay).stdout.startswith("regressed") and cli(*replay).returncode == 1
    monkeypatch.setenv("MENDED", "")
    assert cli(*replay, "--fail-open").returncode == 0 and "the sign" in cli("corpus", "show", path).stdout


def test_an_accepted_input_is_left_out_until_its_case_is_opened_again(cli):
    def product(p):
        return np.sum(p["a"] * p["b"])

    def search(b):
        return fuzz(product, {"a": X, "b": X + 1}, jac=lambda p: {"a": 2 * p["b"], "b": b * p["a"]}, cases=5)

    with pytest.raises(GradientMismatch) as caught:
        search(1)
    assert cli("corpus", "accept", caught.value.report.saved, "--note", "doubled on purpose").returncode == 0

    assert search(1).unchecked == {"p.a": "accepted as meant: doubled on purpose"}
    with pytest.raises(GradientMismatch, match=r"gradient of p\.b is wrong"):
        search(3)
    cli("corpus", "open", caught.value.report.saved)
    with pytest.raises(GradientMismatch, match=r"gradient of p\.a is wrong"):
        search(1)


def test_of_a_folder_only_the_named_functions_cases_are_run(fits, cli):
    corpus = NUMPY["data"](fits).parent.parent
    NUMPY["one function"](fits)
    done = cli("replay", corpus, "--function", "fits:both", "--fail-open")
    assert done.returncode == 1 and done.stdout.endswith("1 still open, 1 not run\n")
    assert cli("replay", corpus).returncode == 3


def test_a_file_imports_nothing_and_its_words_stay_data(fits, cli, tmp_path, monkeypatch, capsys):
    path = shutil.copy(NUMPY["data"](fits), tmp_path / "copy.json")
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    entry = json.loads(path.read_text())
    hostile = "x\nraise SystemExit('run')  # '\"\r"
    path.write_text(json.dumps(entry | {"function": hostile, "reason": hostile, "version": hostile}))
    assert execute(cli("repro", path).stdout, capsys)[1].startswith("BUG:")
    entry["call"][0] = {"fn": "planted:f", "jac": "planted:g"}
    path.write_text(json.dumps(entry))
    assert cli("corpus", "show", path).returncode == cli("repro", path).returncode == 0
    assert "--function planted:f" in cli("replay", path).stderr
    assert "--jac" in cli("replay", path, "--function", "fits:loss").stderr
    assert cli("replay", path, "--function", "fits:loss", "--jac", "fits:loss_jac").stdout.startswith("still open")
    entry["call"][0]["fn"] = "os; print(1):f"
    path.write_text(json.dumps(entry))
    assert cli("repro", path).returncode == 2


def test_a_case_of_the_first_release_gets_a_script_and_a_replay(fits, cli, capsys, monkeypatch):
    path = saved(fits.cube, X, jac=lambda x: fits.both(x)[1])
    entry = json.loads(path.read_text())
    path.write_text(json.dumps({key: entry[key] for key in list(entry)[: list(entry).index("cotangents") + 1]}))
    assert cli("replay", path, "--function", "fits:cube", "--jac", "fits:cube_jac").stdout.startswith("now fixed")
    filled = "import fits; function, jac = fits.cube, lambda x: fits.both(x)[1]  #"
    shows_until_mended(cli("repro", path).stdout.replace("function, jac = ", filled), capsys, monkeypatch)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("fits", "module:name"),
        ("nowhere:f", "cannot be imported"),
        ("fits:nothing", "no function"),
        ("fits:cube", "power"),
    ],
)
def test_a_function_that_does_not_fit_is_refused(function, cause, fits, cli):
    done = cli("replay", NUMPY["data"](fits), "--function", function)
    assert done.returncode == 2 and cause in done.stderr and len(done.stderr.splitlines()) == 1
