"""What a release offered still works, and what it saved still opens.

`data/release1/` was made with the first release. `data/release2/` has what the second added to its files.
"""

import dataclasses
import functools
import importlib
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from cells import X, one_call, verdict
from test_docs import commands

from fuzzgrad import GradientMismatch, check
from fuzzgrad.backends.registry import load_backend, load_hooks
from fuzzgrad.campaign import coverage
from fuzzgrad.cli import main
from fuzzgrad.corpus import format, function_format, store
from fuzzgrad.library import examples
from fuzzgrad.ops.draw import Draw, RandomChoices
from fuzzgrad.report.summary import Lane
from fuzzgrad.strategies.profiles import Profile, load_profile

DATA = Path(__file__).parent / "data/release1"
RELEASE2 = DATA.parent / "release2"
SURFACE = json.loads((DATA / "surface.json").read_text())
# None now stands for the back end's best dtype, and without a back end that is still float64.
SAME_MEANING = {("fuzzgrad.strategies:programs", "dtype"): "None"}


@pytest.mark.parametrize(("name", "old"), SURFACE["names"].items(), ids=SURFACE["names"])
def test_each_name_takes_its_old_arguments_with_their_old_defaults(name, old):
    module, path = name.split(":")
    if path.startswith("Draw."):  # A plug-in is handed an instance.
        value, old = getattr(Draw(RandomChoices(), (), 1, ()), path.removeprefix("Draw.")), old[1:]
    else:
        value = getattr(importlib.import_module(module), path)
    now = inspect.signature(value).parameters if old else {}

    positional = [key for key, kind, _ in old if kind.startswith("POSITIONAL")]
    assert list(now)[: len(positional)] == positional
    for key, kind, default in old:
        assert now[key].kind.name == kind
        assert default in ("", "...") or repr(now[key].default) == SAME_MEANING.get((name, key), default)
    assert all(now[key].default is not now[key].empty for key in now.keys() - {key for key, _, _ in old})


def test_reports_commands_and_the_summary_keep_their_fields(tmp_path):
    report = check(np.sum, X, jac=np.ones_like)
    main(["run", "--examples", "2", "--workers", "1", "--corpus", str(tmp_path), "--json", str(tmp_path / "run.txt")])
    summary = json.loads((tmp_path / "run.txt").read_text())

    assert set(SURFACE["report"]) <= {field.name for field in dataclasses.fields(report)}
    assert all(set(flags) <= commands()[command] for command, flags in SURFACE["commands"].items())
    for part, fields in (("summary", summary), ("lane", summary["lanes"][0]), ("selftest", summary["selftest"])):
        assert set(SURFACE[part]) <= set(fields)


@pytest.fixture
def released(install_backend):
    install_backend("released", "driver", DATA)
    return importlib.import_module("driver")


@pytest.mark.parametrize("mode", ["eager", "jvp", "jit", "second_order"])
def test_a_driver_with_a_function_for_each_mode_is_still_judged_in_each(mode, released, monkeypatch):
    assert verdict(one_call("square", X), backend="released", mode=mode) == "pass"

    monkeypatch.setattr(released, "WRONG", {mode})

    expected = "mode-mismatch" if mode == "jit" else "wrong-gradient"
    assert verdict(one_call("square", X), backend="released", mode=mode) == expected


@pytest.mark.parametrize(("mode", "words"), [("eager", "reverse mode"), ("jvp", "forward"), ("second_order", "second")])
def test_such_a_driver_serves_check_in_each_mode(mode, words, released, monkeypatch):
    run = functools.partial(check, released.square, X, backend="released", modes=["reverse", "forward"], order=2)
    assert len(run().resolutions) == 3

    monkeypatch.setattr(released, "WRONG", {mode})

    with pytest.raises(GradientMismatch, match=words):
        run()


@pytest.mark.parametrize("name", ["numpy", pytest.param("torch", marks=pytest.mark.framework)])
def test_a_saved_function_case_is_found_and_tried_first(name, tmp_path, monkeypatch):
    pytest.importorskip(name)
    monkeypatch.syspath_prepend(DATA)
    corpus = shutil.copytree(DATA / "corpus", tmp_path / "corpus")
    before = {path: path.read_text() for path in corpus.glob("functions/*")}

    with pytest.raises(GradientMismatch, match="saved case") as caught:
        getattr(importlib.import_module("functions"), f"fuzz_{name}")(cases=1, corpus=corpus)

    assert caught.value.report.saved in before
    assert {path: path.read_text() for path in corpus.glob("functions/*")} == before


def test_a_saved_case_with_its_call_is_tried_first_and_replays_by_name(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(RELEASE2)
    corpus = shutil.copytree(RELEASE2 / "corpus", tmp_path / "corpus")
    (path,) = corpus.glob("functions/*")

    with pytest.raises(GradientMismatch, match="saved case") as caught:
        importlib.import_module("fitting").fuzz_loss(cases=1, corpus=corpus)

    assert caught.value.report.saved == path
    assert main(["replay", str(path), "--function", "fitting:loss", "--fail-open"]) == 1
    assert capsys.readouterr().out.startswith("still open")


@pytest.mark.parametrize("pattern", ["corpus/functions/*.json", "every_key.json", "journal.json"])
def test_a_saved_function_case_is_read_and_written_back_whole(pattern):
    (path,) = RELEASE2.glob(pattern)

    text = function_format.dumps(store.read_function_case(path), binary=path.stem == "journal")

    assert json.loads(text) == json.loads(path.read_text())


@pytest.mark.parametrize(("folder", "package"), [("examples1", "toy"), ("release2/corpus/examples/fitting", "fitting")])
def test_recorded_examples_are_read_and_written_back_whole(folder, package, tmp_path):
    paths = list((DATA.parent / folder).iterdir())

    for path in paths:
        examples.save(tmp_path, package, examples.read(path, package))

    written = {path.name: json.loads(path.read_text()) for path in examples.folder_of(tmp_path, package).iterdir()}
    assert written == {path.name: json.loads(path.read_text()) for path in paths} != {}


def test_a_recorded_example_gives_back_the_objects_of_its_call(monkeypatch):
    monkeypatch.syspath_prepend(RELEASE2)
    fitting, hooks = importlib.import_module("fitting"), load_hooks(load_backend("numpy"))
    (example,) = examples.read(RELEASE2 / "corpus/examples/fitting/fitting.loss.json", "fitting").examples

    (x, window), kwargs = (examples.build(example[key], "fitting", hooks) for key in ("args", "kwargs"))

    assert (x.tolist(), window.low, window.high) == ([1.0, 2.5], 0.0, np.inf)
    assert kwargs == {"options": fitting.Options(fitting.Norm.L2, 3), "jac": fitting.slope}


@pytest.mark.parametrize("name", ["version1.json", "version2.json", "release2/entry.json"])
def test_a_corpus_entry_is_read_and_written_back_whole(name):
    path = DATA.parent / name

    assert json.loads(format.dumps(store.read(path))) == json.loads(path.read_text())


def test_a_profile_and_a_coverage_file_open(tmp_path):
    (tmp_path / ".coverage").mkdir()
    shutil.copy(DATA / "coverage.json", tmp_path / ".coverage/numpy-eager-float64")

    assert (
        coverage.load(tmp_path, Lane("numpy", "eager", "float64"))
        == json.loads((DATA / "coverage.json").read_text())["ops"]
    )
    assert load_profile(DATA / "profile.toml") == Profile(
        name="profile",
        backends=("all",),
        modes=("compiled",),
        dtypes=("float32", "float16"),
        ops=("conv2d",),
        time=120,
        timeout=120,
        max_ops=1,
        max_size=1200,
        values=(0, 0.1),
        agreement={"float32": (1e-5, 1e-7), "float16": (1e-5, 5e-3)},
    )
