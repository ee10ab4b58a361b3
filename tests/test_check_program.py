"""`check_program`: what it returns, what a corpus explains, and the Hypothesis tests of `pytest -k fuzz`."""

import os
from dataclasses import replace

import pytest
from cells import floats, one_call, plant, program
from hypothesis import given, settings

from fuzzgrad import FuzzgradError, GradientMismatch, Report, check_program
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import Finding, Signature
from fuzzgrad.program.files import shipped
from fuzzgrad.program.graph import Node
from fuzzgrad.strategies import programs

BOTH = program(floats(3), Node("sin", (0,)), Node("cos", (1,)))


@pytest.mark.filterwarnings("ignore:.*imprecise")
@pytest.mark.parametrize(
    "name", ["numpy", *(pytest.param(name, marks=pytest.mark.framework) for name in ("torch", "autograd"))]
)
def test_fuzz_gradients(name):
    pytest.importorskip(find_backend(name).package)
    verdicts = []

    @settings(max_examples=100)
    @given(programs(backend=name))
    def judged(case):
        verdicts.append(check_program(case, backend=name, corpus=shipped("corpus")).verdict)

    judged()

    assert verdicts.count("pass") >= (0.9 if name == "numpy" else 0.5) * len(verdicts)


def test_a_pass_is_a_report_with_a_resolution_for_each_variable():
    report = check_program(one_call("multiply", floats(3), floats(2, 3)))

    assert isinstance(report, Report) and (report.verdict, report.kind) == ("pass", None)
    assert set(report.resolutions) == set(report.scales) == {"x0", "x1"}
    assert report.resolution == max(report.resolutions.values()) < 1e-6


def test_an_op_that_the_back_end_lacks_is_unsupported():
    report = check_program(one_call("det", floats(2, 2)))

    assert report.verdict == "unsupported" and not report.resolutions and report.undecided == 1


def save(folder, op, **changes):
    finding = Finding(Signature("numpy", op, "wrong-gradient", "eager"), one_call(op, floats(2)), "", "1")
    store.write(store.path_for(folder, finding), replace(finding, **changes))


def test_only_an_open_entry_of_the_failing_op_explains_a_failure(tmp_path, monkeypatch):
    plant(monkeypatch, "sin", lambda g, x: -g)

    def raises():
        with pytest.raises(GradientMismatch):
            check_program(BOTH, corpus=tmp_path / "corpus")

    raises()
    save(tmp_path / "corpus", "cos")
    raises()
    save(tmp_path / "corpus", "sin")
    report = check_program(BOTH, corpus=tmp_path / "corpus")
    assert (report.verdict, report.kind) == ("fail", "wrong-gradient")
    assert "an entry in the corpus explains" in str(report)
    save(tmp_path / "corpus", "sin", status="fixed")
    raises()


def test_a_known_bug_does_not_hide_a_new_one_in_the_same_program(tmp_path, monkeypatch):
    save(tmp_path, "sin")
    plant(monkeypatch, "sin", lambda g, x: -g)
    plant(monkeypatch, "cos", lambda g, x: 2 * g)

    with pytest.raises(GradientMismatch, match=r"y0 = cos\(x0\)"):
        check_program(BOTH, corpus=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"program": [1.0]}, "drawn from programs"),
        ({"backend": "nunpy"}, "did you mean 'numpy'"),
        ({"backend": None}, "must be names"),
        ({"mode": "jit"}, "unknown mode of numpy"),
        ({"corpus": __file__}, "must be a folder"),
        ({"corpus": 3}, "must be a folder"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    with pytest.raises(FuzzgradError, match=message):
        check_program(**{"program": BOTH, **arguments})


def test_a_damaged_entry_is_named(tmp_path):
    (tmp_path / "broken.json").write_text("{")

    with pytest.raises(ValueError, match=r"broken\.json"):
        check_program(BOTH, corpus=tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="links need a privilege")
def test_an_entry_that_is_a_broken_link_is_named(tmp_path):
    (tmp_path / "gone.json").symlink_to(tmp_path / "nowhere")
    with pytest.raises(FuzzgradError, match=r"gone\.json: cannot be read"):
        check_program(BOTH, corpus=tmp_path)
