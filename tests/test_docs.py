"""The manual's examples run, its links lead somewhere, and `docs/api.md` is exactly the public surface."""

import argparse
import ast
import dataclasses
import doctest
import importlib.util
import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

import fuzzgrad
from fuzzgrad import pytest_plugin
from fuzzgrad.cli.arguments import parser
from fuzzgrad.functions import session
from fuzzgrad.judge.report import CheckReport
from fuzzgrad.ops.draw import Draw, RandomChoices
from fuzzgrad.ops.registry import Op
from fuzzgrad.oracle import Mismatch
from fuzzgrad.report.summary import Summary
from fuzzgrad.strategies.profiles import tomllib

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "strategies/README.md", ROOT / "corpus/README.md"]
API = (ROOT / "docs/api.md").read_text()
PUBLIC_MODULES = ["fuzzgrad", "fuzzgrad.strategies", "fuzzgrad.compat", "fuzzgrad.backends", "fuzzgrad.ops"]
FRAMEWORKS = {"torch", "jax", "tvm", "autograd", "mygrad", "tinygrad", "mlx"}


def blocks(page, languages):
    return re.findall(rf"```(?:{languages})\n(.*?)```", page.read_text(), re.DOTALL)


def python_examples():
    for page in PAGES:
        for number, block in enumerate(blocks(page, "python|py")):
            # `test_plugin.py` holds these to the files that they quote, which it installs and runs.
            if page.name == "plugins.md" and block.startswith("# tinydiff_fuzz/"):
                continue
            if page.name == "bugs.md":
                continue
            needs = FRAMEWORKS & set(re.findall(r'(?:^import |^from |backend=")(\w+)', block, re.MULTILINE))
            yield pytest.param(block, needs, id=f"{page.stem}-{number}", marks=[pytest.mark.framework] * bool(needs))


def shell_examples(program):
    """The arguments of each call of `program` in a shell block."""
    text = "".join(block for page in PAGES for block in blocks(page, "sh|bash|shell|console")).replace("\\\n", "")
    calls = re.findall(rf"(?:^(?:\$ )?|&& ){program} ([^&|>\n]*)", text, re.MULTILINE)
    assert calls
    return [shlex.split(call, comments=True) for call in calls]


def commands(command=None):
    """Each command, such as "fuzzgrad corpus fix", with its flags and the names of its positional arguments."""
    command = command or parser()
    found = {command.prog: set()}
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for sub in action.choices.values():
                found |= commands(sub)
        elif action.dest != "help":
            found[command.prog].update(action.option_strings or [action.metavar])
    return found


def first_cells(text, heading):
    """The code spans in the first column of the table whose first heading is `heading`."""
    table = re.search(rf"^\| {re.escape(heading)} \|.*?\n(?!\|)", text, re.MULTILINE | re.DOTALL)[0]
    return [span for row in table.splitlines()[2:] for span in re.findall("`(.*?)`", row.split("|")[1])]


def signature(value):
    """As the page writes it: no annotations, and `...` for a default that is no plain value."""
    if not (inspect.isfunction(value) or dataclasses.is_dataclass(value)) or value is fuzzgrad.Report:
        return ""
    parameters = []
    for p in inspect.signature(value).parameters.values():
        plain = p.default is p.empty or isinstance(p.default, str | int | float | tuple | None)
        parameters.append(p.replace(annotation=p.empty, default=p.default if plain else ...))
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...").replace("'", '"')


@pytest.mark.parametrize(("block", "needs"), list(python_examples()))
def test_a_python_example_runs_on_its_own(block, needs, tmp_path, monkeypatch):
    for name in needs:
        pytest.importorskip(name)
    if "torch" in needs:
        importlib.import_module("torch").manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "current", session.Session(seed=0))
    shutil.copytree(ROOT / "corpus", tmp_path / "corpus")
    (tmp_path / "example.py").write_text(block)

    for name, value in runpy.run_path("example.py").items():
        if name.startswith("test_"):
            value()


@pytest.mark.parametrize(
    "path", [path for path in sorted(ROOT.glob("fuzzgrad/**/*.py")) if ">>> " in path.read_text()], ids=lambda p: p.stem
)
def test_the_docstring_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "current", session.Session())

    result = doctest.testmod(importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)))

    assert result.attempted and not result.failed


def test_the_shell_examples_parse():
    for arguments in shell_examples("fuzzgrad"):
        parser().parse_args(arguments)
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {arguments[0] for arguments in shell_examples("make")} <= set(targets)


@pytest.mark.framework
def test_the_dask_examples_parse():
    pytest.importorskip("distributed")
    for name, *arguments in shell_examples("dask"):
        importlib.import_module(f"distributed.cli.dask_{name}").main.make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_in_the_text_exist_with_their_flags(page):
    known = commands()
    for span in re.findall(r"`(fuzzgrad [^`]*)`", page.read_text()):
        name = re.match(r"fuzzgrad( [a-z]+)*", span)[0]
        name = name if name.startswith("fuzzgrad corpus") else " ".join(name.split()[:2])
        assert name in known and set(re.findall(r"--[a-z-]+", span)) <= {*known[name], "--help"}, span


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


@pytest.mark.framework
@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow", "mlx", "paddle"])
def test_the_examples_of_bugs_print_the_wrong_values_that_they_state(name, tmp_path):
    if not importlib.util.find_spec(name):
        pytest.skip(f"{name} is not installed")
    examples = [block for block in blocks(ROOT / "docs/bugs.md", "python") if block.startswith(f"import {name}")]
    stated = [re.search(r"# (.*), should be", block)[1] for block in examples]

    ran = subprocess.run([sys.executable, "-c", "".join(examples)], cwd=tmp_path, capture_output=True, text=True)

    assert examples and ran.stdout.splitlines() == stated, ran.stderr


def test_the_list_of_bugs_is_that_of_the_corpus():
    assert (ROOT / "docs/bugs.md").read_text() == runpy.run_path(str(ROOT / "tools/bugs_page.py"))["page"]()


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_the_api_page_has_exactly_the_exported_names_and_their_arguments(name):
    module = importlib.import_module(name)

    assert set(first_cells(API, f"In `{name}`")) == {n + signature(getattr(module, n)) for n in module.__all__}


def test_the_type_stub_has_every_exported_name():
    stub = ast.parse((ROOT / "fuzzgrad/__init__.pyi").read_text())

    assert {node.asname for node in ast.walk(stub) if isinstance(node, ast.alias)} >= set(fuzzgrad.__all__)


def test_the_api_page_has_exactly_the_fields_of_reports():
    def public(kind):
        return {field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")}

    def listed(row):
        return set(re.findall(r"`(\w+)`", re.search(rf"^\| {row} \|(.*)", API, re.MULTILINE)[1]))

    assert listed("A `Report`") == public(fuzzgrad.Report)
    assert listed("One of its `mismatches`") == public(Mismatch)
    assert listed("The report of `check`, `fuzz` and `check_program`, besides") == public(CheckReport) - public(
        fuzzgrad.Report
    )


def test_the_manual_has_exactly_the_options_of_an_op():
    options = {field.name for field in dataclasses.fields(Op)} - {"name", "forward", "draw"}
    options -= {"on_complex", "mixes", "takes_empty", "expand", "kink_terms"}  # Only the catalogue's own ops have them.

    assert set(first_cells((ROOT / "docs/plugins.md").read_text(), "Keyword")) == options


def test_the_methods_of_draw_that_the_manual_offers_exist():
    for call in first_cells((ROOT / "docs/plugins.md").read_text(), "Call"):
        name, arguments = re.fullmatch(r"d\.(\w+)\((.*)\)", call).groups()
        offered = arguments.replace("*", "").split(", ")
        method = getattr(Draw(RandomChoices(), (), 1, ()), name)
        assert list(inspect.signature(method).parameters)[: len(offered)] == offered, call


def test_the_api_page_has_exactly_the_commands_and_their_flags():
    listed = {
        re.match(r"fuzzgrad( [a-z]+)*", usage)[0]: {
            word.split()[0] for word in re.findall(r"--[a-z-]+(?: [A-Z]+)?|\b(?:PATH|FILE)\b|(?<=\[)NAME", usage)
        }
        for usage in first_cells(API, "Command")
    }
    listed["fuzzgrad run"] = set(first_cells(API, "Flag of `run`"))

    assert listed == commands()


def test_the_api_page_has_exactly_the_pytest_options():
    options = []
    group = SimpleNamespace(
        addoption=lambda flag, **settings: options.append(f"{flag} {settings.get('metavar', '')}".strip())
    )
    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *names: group))

    assert first_cells(API, "Option of pytest") == options


def test_the_manual_has_exactly_the_fields_of_the_json_summary():
    assert set(first_cells((ROOT / "docs/nightly.md").read_text(), "JSON field")) == set(Summary().as_json())


def test_each_extra_asks_for_the_lowest_version_that_the_manual_lists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    asked = [
        needs[-1 if name == "triton" else 0] for name, needs in extras.items() if name not in ("test", "dev", "bench")
    ]
    listed = re.findall(r"^\| `([\w\[\]-]+)` \| (\d\S+) \|", (ROOT / "docs/frameworks.md").read_text(), re.MULTILINE)

    assert {need.partition(";")[0] for need in asked} == {f"{package}>={lowest}" for package, lowest in listed}


def test_a_class_name_has_one_meaning():
    sources = "".join(path.read_text() for path in ROOT.glob("fuzzgrad/**/*.py"))
    names = Counter(re.findall(r"^class _?(\w+)", sources, re.MULTILINE))

    assert [name for name, count in names.items() if count > 1] == []
