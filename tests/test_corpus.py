"""Corpus files: the frozen sample, ordinary variants, damage, and text that must stay data."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzgrad.backends.registry import find_backend
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.schedule import Schedule
from fuzzgrad.cli import main
from fuzzgrad.corpus import format, store
from fuzzgrad.errors import UsageError
from fuzzgrad.program.files import shipped
from fuzzgrad.report.script import script
from fuzzgrad.report.text import describe
from fuzzgrad.strategies.profiles import Profile

# Written in version 1 of the format. Never change it: every release must read it.
SAMPLE = Path(__file__).parent / "data" / "version1.json"
TEXT = SAMPLE.read_text()
SHIPPED = store.load(shipped("corpus")).entries


def edited(change):
    data = json.loads(TEXT)
    change(data)
    return json.dumps(data)


def test_the_frozen_sample_opens_whole():
    finding = store.read(SAMPLE)

    assert finding.signature.place == ("autograd", "sum", "wrong-gradient", "eager")
    assert finding.case.variables[0].value.tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    assert finding.case.nodes[1].attrs["where"].dtype == np.bool_
    assert json.loads(format.dumps(finding)) == json.loads(TEXT)


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        json.dumps(json.loads(TEXT), sort_keys=True).encode(),
        TEXT.replace(".0,", ",").encode(),
    ],
    ids=["BOM", "CRLF", "UTF-16", "reordered", "whole floats"],
)
def test_ordinary_variants_read_the_same(data, tmp_path):
    (path := tmp_path / "entry.json").write_bytes(data)

    assert format.dumps(store.read(path)) == format.dumps(store.read(SAMPLE))


DAMAGE = {
    "not valid JSON": TEXT[:200],
    "empty": "",
    "not a corpus entry": '{"name": "package"}',
    "upgrade fuzzgrad": edited(lambda d: d.update(version=3)),
    "nested too deeply": "[" * 100_000,
    "larger than the limit": " " * store.MAX_BYTES + TEXT,
    "unknown op": edited(lambda d: d["program"]["steps"][1].update(op="os.system")),
    "earlier steps": edited(lambda d: d["program"]["steps"][1].update(args=[1])),
    "unknown attribute": edited(lambda d: d["program"]["steps"][1].update(attrs={"x=1); print(": 1})),
    "cannot be evaluated": edited(lambda d: d["program"]["steps"][1].update(attrs={"axis": 5})),
    "the limit is 4,000,000": edited(lambda d: d["program"]["steps"][1].update(op="tile", attrs={"reps": [9999] * 3})),
    "holds 8 values": edited(lambda d: d["program"]["steps"][0].update(shape=[3])),
    "the limit is 2,000": edited(lambda d: d["program"]["steps"].extend([{"scalar": 1}] * 2000)),
    "the limit is 32": TEXT.replace("{", '{"mine": ' + "[" * 40 + "]" * 40 + ",", 1),
    "'note' is given twice": TEXT.replace("{", '{"note": "mine",', 1),
    "too large for it": edited(lambda d: d["program"]["steps"][0].update(dtype="float16", data=[1e9] * 8)),
    "must be finite": edited(lambda d: d.update(agreement={"float32": ["nan", 0]})),
    "plain name": edited(lambda d: d.update(backend="../up")),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_file_is_named_with_its_cause_and_the_rest_are_read(cause, tmp_path, capsys):
    (tmp_path / "bad.json").write_text(DAMAGE[cause])
    (tmp_path / "good.json").write_text(TEXT)

    assert main(["corpus", "list", str(tmp_path)]) == 2

    out, err = capsys.readouterr()
    assert "good.json" in out
    assert "bad.json" in err and cause in err and len(err.splitlines()) == 1


@pytest.mark.skipif(os.name != "posix", reason="links need a privilege")
def test_each_part_of_a_corpus_that_is_skipped_is_named_unless_by_design(tmp_path, monkeypatch):
    for name in ("closed", "functions", ".coverage"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "entry.json").write_text(TEXT)
    (tmp_path / "linked").symlink_to(tmp_path / "functions")
    (tmp_path / "dangling").symlink_to(tmp_path / "nowhere")
    (tmp_path / "linked.json").symlink_to(SAMPLE)
    scandir = os.scandir

    def refusing(path):  # Permissions do not hold for root.
        if Path(path).name in ("closed", "functions"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)

    corpus = store.load(tmp_path)

    assert [path.name for path in corpus.entries] == ["linked.json"]
    assert {path.name for path in corpus.problems} == {"closed", "linked", "dangling"}
    assert list(store.function_cases(tmp_path / "functions")[1]) == [tmp_path / "functions"]


@pytest.mark.parametrize(
    ("change", "listed", "words"),
    [
        ({"backend": "Numpy"}, "problems", "did you mean 'numpy'"),
        ({"backend": "numpy", "mode": "Eager"}, "problems", "did you mean 'eager'"),
        ({"backend": "numpy", "op": "summ"}, "problems", "did you mean 'sum'"),
        ({"backend": "absent_plugin"}, "notes", "unknown back end"),
    ],
)
def test_a_run_names_an_entry_that_it_could_never_replay(change, listed, words, tmp_path):
    (tmp_path / "typo.json").write_text(edited(lambda d: d.update(change)))
    (tmp_path / "of_another_back_end.json").write_text(TEXT)

    summary = Schedule(Plan(Profile(), tmp_path, 1)).summary

    (line,) = summary.problems + summary.notes
    assert line in getattr(summary, listed) and "typo.json" in line and words in line


@pytest.mark.parametrize(
    ("change", "code"),
    [({"backend": "nunpy"}, 2), ({"backend": "numpy", "mode": "eagre"}, 2), ({"backend": "tinydiff"}, 0)],
    ids=["misspelt back end", "misspelt mode", "absent plug-in"],
)
def test_an_entry_that_no_machine_could_replay_does_not_hide_behind_one_that_runs(change, code, tmp_path, capsys):
    (tmp_path / "typo.json").write_text(edited(lambda d: d.update(change)))
    (tmp_path / "sound.json").write_text(edited(lambda d: d.update(backend="numpy", mode="eager")))

    assert main(["replay", str(tmp_path)]) == code
    assert "fixed, 1 not run" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["fix", "open", "accept --note meant", "group --cause helper"])
def test_marking_an_entry_keeps_keys_that_are_not_ours(command, tmp_path):
    mine = json.loads(edited(lambda d: (d.update(notes=["mine"]), d["program"]["steps"][1].update(why="masked"))))
    (path := tmp_path / "entry.json").write_text(json.dumps(mine))

    assert main(["corpus", *command.split(), str(path)]) == 0

    now = json.loads(path.read_text())
    assert {key for key in now if now[key] != mine.get(key)} <= {"status", "note", "cause"}
    assert now.keys() >= mine.keys()


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.pop("evidence"),
        lambda d: d["evidence"][0].update(numeric=None),
        lambda d: d["evidence"][0]["numeric"].update(data=["nan"] * 8),
        lambda d: d.update(kind="non-finite", evidence=[], mismatches=[]),
    ],
)
def test_repro_refuses_a_script_that_would_compare_nothing(change, tmp_path, capsys):
    (path := tmp_path / "entry.json").write_text(edited(change))

    assert main(["repro", str(path)]) == 2

    out, err = capsys.readouterr()
    assert not out and "would compare nothing" in err


def places(data):
    keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    return [place for key in keys for place in [(data, key), *places(data[key])]]


@settings(max_examples=200)
@given(
    st.integers(0, len(places(json.loads(TEXT))) - 1),
    st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5), st.lists, max_leaves=3),
)
def test_any_one_wrong_value_is_read_or_refused_never_a_traceback(position, value):
    data = json.loads(TEXT)
    parent, key = places(data)[position]
    parent[key] = value

    try:
        finding = format.loads(json.dumps(data))
    except UsageError:
        return
    assert describe(finding, SAMPLE) and format.dumps(finding)


def test_text_from_a_file_stays_data():
    evil = "x\nimport os; os.remove('f')\r\x1b[2J'''\"\"\""
    finding = format.loads(edited(lambda d: d.update(reason=evil, framework_version=evil, note=evil, traits=[evil])))

    assert ast.dump(ast.parse(script(finding))) == ast.dump(ast.parse(script(store.read(SAMPLE))))
    shown = describe(finding, Path("a b; rm x.json"))
    assert "\x1b" not in shown and "replay 'a b; rm x.json'" in shown


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_script_imports_only_numpy_and_its_framework(path):
    tree = ast.parse(script(SHIPPED[path]))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    roots = {(getattr(node, "module", None) or node.names[0].name).split(".")[0] for node in imports}

    assert roots - sys.stdlib_module_names <= {"numpy", "ml_dtypes", SHIPPED[path].signature.backend}


def one_for_each_mode():
    chosen = {
        (f.signature.backend, f.signature.mode): path for path, f in SHIPPED.items() if f.signature.kind != "crash"
    }
    return [pytest.param(path, id="-".join(key)) for key, path in chosen.items()]


@pytest.mark.framework
@pytest.mark.parametrize("path", one_for_each_mode())
def test_a_script_shows_its_bug(path, tmp_path):
    finding = SHIPPED[path]
    if find_backend(finding.signature.backend).version() != finding.version:
        pytest.skip(f"{finding.signature.backend} {finding.version} is not installed")
    (tmp_path / "bug.py").write_text(script(finding))

    done = subprocess.run([sys.executable, "bug.py"], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 1 and done.stdout.splitlines()[-1].startswith("BUG:"), done.stdout + done.stderr
