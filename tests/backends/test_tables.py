"""What makes a table cheap to write: limits, entries from a namespace, and the commands that help."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from cells import X, floats, one_call, program, single_op_programs

from fuzzgrad import FuzzgradError
from fuzzgrad.backends import Mode, limited, merged, numpy_table
from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.campaign.explore import explore
from fuzzgrad.campaign.job import Job
from fuzzgrad.cli import main
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.ops.reference import evaluate, varies
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.ops.traits import traits
from fuzzgrad.program.graph import Leaf, Node
from fuzzgrad.strategies.profiles import load_profile

NUMPY = find_backend("numpy")
Z = X * (1 + 0.5j)


def with_limit(op, **limit):
    def table(apply):
        entries = NUMPY.table(apply)
        return entries | {op: limited(entries[op], **limit)}

    return replace(NUMPY, table=table, modes={"eager": Mode(), "repeated": Mode()})


LIMITS = {
    "dtypes": ("sin", {"dtypes": "float32"}, one_call("sin", X.astype("float32")), one_call("sin", X)),
    "lacks": ("sum", {"lacks": "axis"}, one_call("sum", X, keepdims=True), one_call("sum", X, axis=0)),
    "constant": (
        "multiply",
        {"constant": [1]},
        program(X, Leaf(X), Node("multiply", (0, 1))),
        one_call("multiply", X, X + 1),
    ),
    "winner": (
        "setitem",
        {"open_winner": True},
        one_call("setitem", floats(3), floats(2), key=(np.array([1, -1]),)),
        one_call("setitem", floats(3), floats(2), key=(np.array([1, -2]),)),
    ),
    "promotes": ("add", {"promotes": False}, one_call("add", Z, Z + 1), one_call("add", Z, X)),
    "when": ("sin", {"when": lambda x: x > 0}, one_call("sin", abs(X)), one_call("sin", X)),
}


@pytest.mark.parametrize(("op", "limit", "inside", "outside"), LIMITS.values(), ids=LIMITS)
def test_a_limit_declines_only_the_calls_outside_it(op, limit, inside, outside):
    backend = with_limit(op, **limit)
    verdicts = [
        ProgramChecker(Target("numpy"), each)(case).verdict for each in (backend, NUMPY) for case in (inside, outside)
    ]

    assert verdicts == ["pass", "unsupported", "pass", "pass"]


@pytest.mark.parametrize(("op", "limit", "inside", "outside"), LIMITS.values(), ids=LIMITS)
def test_calls_outside_a_limit_are_not_drawn(op, limit, inside, outside):
    backend = with_limit(op, **limit)

    def declined(drawer):
        cases = [
            case for dtype in {inside.dtype, outside.dtype} for case in single_op_programs(drawer, op, dtype, 40, 12)
        ]
        return [ProgramChecker(Target("numpy"), backend)(case).verdict == "unsupported" for case in cases]

    assert set(declined(backend)) == {False} and any(declined(NUMPY))


@pytest.mark.parametrize("variable", [False, True])
def test_a_constant_operand_is_told_behind_a_long_chain_that_uses_each_value_twice(variable):
    steps = [Leaf(X, variable), *(Node("maximum", (k, k)) for k in range(1500))]
    assert varies(steps, 1500) == variable
    assert not varies([*steps, Node("floor", (1500,))], 1501)


def test_an_op_is_drawn_only_in_its_modes():
    backend = with_limit("sin", modes="repeated")
    job = Job(Target("numpy"), "float64", ("sin", "cos", "add"), load_profile("quick"), 0, 20, 60.0)

    tally = explore(job, backend).tally

    assert set(tally.covered) == {"cos", "add"} and tally.verdicts["pass"] == tally.programs
    assert ProgramChecker(Target("numpy"), backend)(one_call("sin", X)).verdict == "unsupported"


def test_a_limit_holds_inside_a_loop():
    backend, cases = with_limit("multiply", when=lambda x, y: False), single_op_programs(NUMPY, "scan", "float64", 10)
    multiplies = [any(node.op == "multiply" for node in case.calls) for case in cases]

    assert [ProgramChecker(Target("numpy"), backend)(case).verdict == "unsupported" for case in cases] == multiplies
    assert set(multiplies) == {True, False}


@pytest.mark.parametrize(("limit", "message"), [({"dtypes": "flaot32"}, "float32"), ({"modes": "eagre"}, "eager")])
def test_a_misspelt_limit_is_named(limit, message):
    with pytest.raises(FuzzgradError, match=f"did you mean '{message}'"):
        assert with_limit("sin", **limit).spellings


def test_merged_keeps_the_spellings_in_order():
    assert merged({"a": 1, "b": (2, 3)}, {"b": 4}) == {"a": (1,), "b": (2, 3, 4)}


@pytest.mark.parametrize(
    "case",
    [
        one_call("getitem", floats(3), key=(np.array([1, -1, -2]),)),
        one_call("setitem", floats(3), floats(3) + 1, key=(np.array([1, -1, -2]),)),
        one_call("take", floats(2, 3), np.array([1, -1, -2]), axis=1),
    ],
)
def test_one_position_counted_from_both_ends_is_a_repeated_index(case):
    (node,) = case.nodes.values()
    longer = [np.concatenate([x, x], -1) if k == 0 else x for k, x in enumerate(evaluate(case.steps))]

    assert {"repeated index", "negative index"} <= traits(node, case.steps, evaluate(case.steps))
    assert "repeated index" not in traits(node, case.steps, longer)


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "key", "right", "wrong"),
    [
        ("embedding_bag", (X, np.array([[0, 1]])), {}, "mode", "max", "prod"),
        ("wofz", (X, X), {}, "part", "real", "T"),
        ("sph_harm_y", (floats(2), floats(2)), {"n": 1, "m": 1}, "part", "imag", "T"),
    ],
)
def test_an_attribute_cannot_name_just_any_member_of_an_array(op, operands, attrs, key, right, wrong):
    forward = catalogue()[op].forward
    assert forward(*operands, **attrs, **{key: right}).dtype == float
    with pytest.raises((KeyError, ValueError), match=wrong):
        forward(*operands, **attrs, **{key: wrong})


def test_a_version_is_found_whatever_the_requirement_adds_to_the_name():
    for requirement in ("scipy[doc]", "scipy>=1.0", "a-distribution-that-is-not-installed"):
        backend = replace(NUMPY, package="scipy", requirement=requirement)
        assert backend.version() == sys.modules["scipy"].__version__
    assert replace(NUMPY, requirement="scipy[doc]").install == "pip install 'scipy[doc]'"


def array_api():
    """NumPy under the array API's names alone, where `ddof` is `correction`."""
    renames = {
        "acos": np.arccos,
        "pow": np.power,
        "concat": np.concatenate,
        "permute_dims": np.transpose,
        "conj": np.conj,
    }
    return SimpleNamespace(**renames, var=lambda x, correction=0, **others: np.var(x, ddof=correction, **others))


@pytest.mark.parametrize(("xp", "least"), [(np, 170), (array_api(), 6)], ids=["numpy", "array API"])
def test_the_table_of_a_namespace_computes_the_catalogue(xp, least):
    table = numpy_table(xp)

    anything = replace(NUMPY, table=lambda apply: dict.fromkeys(table, apply), dtypes=("float64", "float32"))

    assert len(table) >= least
    for op, entry in table.items():
        cases = single_op_programs(anything, op, "float64", 3, 12)
        assert cases, op
        for case in cases:
            values = evaluate(case.steps)
            i, node = next((i, node) for i, node in case.nodes.items() if node.op == op)
            assert np.allclose(entry(*(values[a] for a in node.args), **node.attrs), values[i], 1e-6), op


@pytest.mark.parametrize("op", ["setitem", "hypot", "scan", "conv2d"])
def test_ops_shows_the_signature_the_attributes_and_a_call(op, capsys):
    assert main(["ops", op, "--backend", "torch"]) == 0

    shown = capsys.readouterr().out
    assert shown.startswith(f"{op}(") and f"y0 = {op}(x0" in shown and "In torch:" in shown
    assert all(re.search(f"^{key} ", shown, re.MULTILINE) for key in catalogue()[op].parameters)
    assert ("is a NumPy array" in shown) == (op == "setitem")


def test_ops_names_the_near_matches(capsys):
    assert main(["ops", "sofmax"]) == 2 and "'softmax'" in capsys.readouterr().err


PLUGIN = """
import numpy as np

from fuzzgrad.backends import Backend


def on_numpy(step):
    return lambda *groups: [[np.asarray(x) for x in group] for group in step(*groups)]


def value_and_jvp(f, xs, tangents):
    ys = f(*(x + 1e-30j * t for x, t in zip(xs, tangents)))
    return [np.real(y) for y in ys], [np.imag(y) * 1e30 for y in ys]


def value_and_vjp(f, xs):
    def pullback(ws):
        found = [np.zeros(x.shape) for x in xs]
        for k, x in enumerate(xs):
            for index in np.ndindex(x.shape):
                tangents = [np.zeros(each.shape) for each in xs]
                tangents[k][index] = 1
                found[k][index] = sum(np.sum(w * t) for w, t in zip(ws, value_and_jvp(f, xs, tangents)[1]))
        return found

    return f(*xs), pullback


def table(np):
    return {ENTRIES}


BACKEND = Backend(
    name="step", table=table, driver=__name__, package="numpy", requirement="numpy", dtypes=("float64",), max_size=8
)
"""


def plugin(folder, entries):
    """A framework of one file, which differentiates by a complex step."""
    (folder / "mine.py").write_text(PLUGIN.replace("ENTRIES", entries))
    return "mine:BACKEND"


def test_a_module_in_the_working_folder_is_a_back_end(fuzzgrad_cli, tmp_path):
    name = plugin(tmp_path, '"add": np.add, "sin": np.sin, "cos": lambda x: np.cos(np.conj(x))')

    result = fuzzgrad_cli("run", "--backend", name, "--examples", 10, "--seed", 0, "--workers", 1, "--json", "out.json")

    (finding,) = json.loads((tmp_path / "out.json").read_text())["findings"]
    assert (result.returncode, finding["backend"], finding["op"]) == (1, "step", "cos")
    replay, repro = (line.split()[2:] for line in result.stdout.splitlines() if line.startswith(("Replay:", "Script:")))
    assert fuzzgrad_cli(*replay, "--fail-open").returncode == 1
    script = subprocess.run([sys.executable, "-c", fuzzgrad_cli(*repro).stdout], capture_output=True, text=True)
    assert script.stdout.splitlines()[-1].startswith("BUG:")


def test_no_file_can_have_a_module_imported(fuzzgrad_cli, tmp_path):
    (tmp_path / "mine.py").write_text("open('imported', 'w')")
    (tmp_path / "profile.toml").write_text('backends = ["mine:BACKEND"]')

    result = fuzzgrad_cli("run", "--profile", "profile.toml", "--examples", 1)

    assert result.returncode == 2 and not (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "must name a fuzzgrad.backends.Backend"),
        ("1 / 0", "ZeroDivisionError"),
        (PLUGIN.replace('"step"', '"../up"'), "a name of its own"),
    ],
    ids=["absent", "raises", "name"],
)
def test_a_module_that_is_no_back_end_gets_one_line(source, message, fuzzgrad_cli, tmp_path):
    (tmp_path / "mine.py").write_text(source)

    result = fuzzgrad_cli("run", "--backend", "mine:BACKEND")

    assert result.returncode == 2 and message in result.stderr and len(result.stderr.splitlines()) == 1


def test_check_says_what_to_mend_in_each_faulty_entry_and_nothing_of_the_others(fuzzgrad_cli, tmp_path):
    faulty = {
        '"cos": np.sin': "the reference gives",
        '"var": lambda x, axis=None, keepdims=False: np.var(x, axis, keepdims=keepdims)': "lacks=",
        '"tan": lambda x: np.float32(np.tan(x))': "it returned float32 where float64",
        '"abs": lambda x: x if x > 0 else -x': "may not branch",
        '"exp": np.exponential': "numpy.exponential",
        '"sofmax": np.exp': "'softmax'",
        '"log": lambda x: np.ctypeslib.ctypes.string_at(0)': "the process died",
    }

    result = fuzzgrad_cli("backends", "--check", plugin(tmp_path, ", ".join(['"sin": np.sin', *faulty])))

    parts = {re.match(r"\w+", part)[0]: part for part in result.stdout.split("MEND ")[1:]}
    assert result.returncode == 1 and set(parts) == {"add", *(entry.split('"')[1] for entry in faulty)}
    for entry, text in faulty.items():
        assert text in parts[entry.split('"')[1]]


def test_check_passes_a_right_table(fuzzgrad_cli, tmp_path):
    result = fuzzgrad_cli("backends", "--check", plugin(tmp_path, '"add": np.add, "sum": np.sum'))

    assert (result.returncode, result.stdout) == (0, "step: 2 ops in 2 spellings, nothing to mend\n")


@pytest.mark.framework
def test_a_namespace_alone_makes_a_table_that_finds_a_bug(fuzzgrad_cli, tmp_path):
    pytest.importorskip("autograd")
    (tmp_path / "mine.py").write_text(
        "from fuzzgrad.backends import Backend, numpy_table\n"
        "BACKEND = Backend(name='free', table=lambda anp: numpy_table(anp), package='autograd',"
        " driver='fuzzgrad.backends.autograd.driver', requirement='autograd')"
    )

    listed = fuzzgrad_cli("ops", "--backend", "mine:BACKEND").stdout
    result = fuzzgrad_cli(
        "run", "--backend", "mine:BACKEND", "--ops", "sin,add,kron", "--examples", 60, "--seed", 0, "--workers", 1
    )

    assert int(re.search(r"^\d+ ops +(\d+)", listed, re.MULTILINE)[1]) > 150
    assert result.returncode == 1 and "NEW: kron" in result.stdout and "NEW: sin" not in result.stdout
