"""The examples pass as they are written, and fail with a wrong rule. `tests/gpu` has the Triton example."""

import importlib
import runpy
from pathlib import Path

import pytest

from fuzzgrad import GradientMismatch

ROOT = Path(__file__).parents[2]
NEEDS = {"scipy_fit": "scipy", "torch_op": "torch", "jax_rule": "jax"}


def example(name, *values):
    return pytest.param(name, *values, marks=[] if name == "scipy_fit" else [pytest.mark.framework])


@pytest.fixture
def source(name, tmp_path, monkeypatch):
    pytest.importorskip(NEEDS[name])
    if NEEDS[name] == "torch":
        importlib.import_module("torch").manual_seed(0)
    monkeypatch.chdir(tmp_path)
    return (ROOT / "examples" / f"{name}.py").read_text()


def run(source):
    Path("example.py").write_text(source)
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("name", [example(name) for name in NEEDS])
def test_an_example_passes(source, capsys):
    run(source)

    assert capsys.readouterr().out.count("would have caught errors above") == source.count("fuzzgrad.fuzz(")


@pytest.mark.parametrize(
    ("name", "right", "wrong", "words"),
    [
        example("scipy_fit", "bend * steepness / half", "bend / half", "is wrong"),
        example("torch_op", "beta * bend", "bend", "of x is wrong"),
        example("torch_op", "sum_to_size(beta.shape)", "reshape(-1, len(beta)).sum(0)", "an empty axis"),
        example("jax_rule", "2 * y", "y", "is wrong"),
    ],
)
def test_an_example_fails_with_a_wrong_rule(source, right, wrong, words):
    assert source.count(right) == 1

    with pytest.raises(GradientMismatch, match=words):
        run(source.replace(right, wrong))
