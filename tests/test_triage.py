"""Triage: groups, blame that is checked, and behaviour that is accepted."""

from dataclasses import replace

import pytest
from cells import floats, one_call, program
from runs import summary

from fuzzgrad.backends.registry import find_backend, load_backend
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import Finding, Signature
from fuzzgrad.corpus.groups import group_names
from fuzzgrad.generated import evidence
from fuzzgrad.generated.blame import STAND_INS, needed_nodes
from fuzzgrad.oracle import Mismatch
from fuzzgrad.program.graph import Node

RUN = ("run", "--backend", "hazard", "--seed", 1, "--workers", 1, "--json", "summary.json")


def groups(folder):
    found = summary(folder)["findings"]
    return sorted(sorted({f["op"] for f in found if f["group"] == name}) for name in {f["group"] for f in found})


def finding(op, factors, *traits, kind="wrong-gradient", reason="", backend="numpy", **fields):
    mismatches = tuple(Mismatch("x0", (k,), factor * (k + 1), k + 1, 1e-9) for k, factor in enumerate(factors))
    signature = Signature(backend, op, kind, "eager", frozenset(traits))
    return Finding(signature, one_call("sin", floats(2)), reason, "1", mismatches, **fields)


def raising(op, reason):
    return finding(op, [], kind="backward-error", reason=reason)


@pytest.mark.parametrize(
    ("a", "b", "together"),
    [
        (finding("add", [0.5, 0.5], "shapes differ"), finding("divide", [0.25, 0.25], "shapes differ"), True),
        (finding("add", [0.5], "shapes differ"), finding("divide", [-1], "shapes differ"), False),
        (finding("add", [0.5], "shapes differ"), finding("divide", [0.5], "0-d"), False),
        (finding("add", [2, 2], "0-d"), finding("divide", [3, 3], "0-d"), False),
        (finding("add", [2], "0-d"), finding("add", [2], "0-d", backend="torch"), False),
        (finding("sin", [1.001]), finding("cos", [1.001]), True),
        (finding("sin", [1.001]), finding("cos", [1.002]), False),
        (finding("sin", [2, 3]), finding("cos", [2, 3]), False),
        (finding("sin", [0], "exact zero"), finding("cos", [0], "exact zero"), False),
        (finding("sin", [0], also_fails=("tanh",)), finding("cos", [0], "rank 2+", also_fails=("tanh",)), True),
        (raising("tril", "ValueError: shape (2,)"), raising("triu", "ValueError: shape (3, 1)"), True),
        (raising("tril", "ValueError: shape (2,)"), raising("triu", "TypeError: no axis"), False),
        (finding("matmul", [2], rules=("dot",)), finding("dense", [3, 5], rules=("add", "dot")), True),
        (finding("matmul", [2], "0-d", rules=("dot",)), finding("dense", [3, 5], rules=("add", "dot")), False),
        (finding("sum", [2], "axis", rules=("sum",)), finding("sum", [3], "axis", "where", rules=("sum",)), False),
        (finding("sin", [2], cause="helper"), finding("cos", [], kind="crash", cause="helper"), True),
        (finding("sin", [2], cause="its own"), finding("cos", [2]), False),
    ],
)
def test_findings_are_grouped_by_conditions_and_symptom_or_by_rule_or_by_a_person(a, b, together):
    names = group_names([a, b])

    assert (names[0] == names[1]) is together
    assert group_names([b, a]) == names[::-1]


@pytest.mark.framework
@pytest.mark.parametrize("name", ["autograd", "torch", "jax", "mygrad"])
def test_an_op_that_is_made_of_another_has_its_rules(name):
    pytest.importorskip(name)
    calls = one_call("matmul", floats(2, 2), floats(2, 2)), one_call("dense", floats(2, 2), floats(2, 2))

    matmul, dense, sin = (set(evidence.rules(load_backend(name), p)) for p in (*calls, one_call("sin", floats(2))))

    assert matmul and matmul <= dense and len(sin) == 1 and not sin & dense


def test_a_faulty_helper_under_five_ops_is_one_finding_that_a_person_can_split(fuzzgrad_cli, tmp_path):
    binary = ["add", "divide", "hypot", "multiply", "subtract"]

    def run(examples):
        ops = ",".join([*binary, "tanh"])
        return fuzzgrad_cli(*RUN, "--examples", examples, "--ops", ops, hazards="broadcast wrong")

    done = run(60)

    assert groups(tmp_path) == [binary, ["tanh"]] and done.stdout.count("NEW:") == 2
    paths = {found["op"]: found["path"] for found in summary(tmp_path)["findings"]}
    assert "multiply" in store.read(tmp_path / paths["add"]).also_fails
    assert not store.read(tmp_path / paths["tanh"]).also_fails

    assert fuzzgrad_cli("corpus", "group", paths["hypot"], paths["tanh"], "--cause", "a guess").returncode == 0
    run(1)
    assert groups(tmp_path) == [["add", "divide", "multiply", "subtract"], ["hypot", "tanh"]]


def test_blame_stays_only_on_an_op_without_which_the_program_passes():
    case = program(floats(2), Node("cos", (0,)), Node("exp", (1,)), Node("square", (2,)))

    def fails(p):
        ops = [node.op for node in p.nodes.values()]
        return "negative" in ops or (len(ops) == 3 and "exp" in ops)

    assert needed_nodes(case, find_backend("numpy"), STAND_INS, fails) == {2}


def test_a_fault_of_the_engine_is_one_entry_that_blames_no_op(fuzzgrad_cli, tmp_path):
    def run():
        done = fuzzgrad_cli(*RUN, "--examples", 60, "--exclude-ops", "add", hazards="fan-out")
        return done.returncode, [(f["op"], f["traits"], f["status"]) for f in summary(tmp_path)["findings"]]

    assert run() == (1, [("composition", ["fan-out"], "new")])
    assert run() == (0, [("composition", ["fan-out"], "still open")])


def test_an_accepted_entry_never_fails_or_counts_but_is_still_replayed(fuzzgrad_cli, tmp_path):
    meant = replace(finding("tanh", [2], "negative value", backend="hazard"), case=one_call("tanh", -floats(2)))
    store.write(path := tmp_path / "corpus/tanh.json", meant)

    assert fuzzgrad_cli("corpus", "accept", path, "--note", "a surrogate gradient").returncode == 0

    assert (store.read(path).status, store.read(path).note) == ("accepted", "a surrogate gradient")
    done = fuzzgrad_cli(*RUN, "--examples", 100, "--ops", "tanh,sin", "--strict", hazards="wrong")
    counts = summary(tmp_path)
    assert (done.returncode, counts["findings"], counts["failed"]) == (0, [], 0)
    assert 0 < counts["lanes"][0]["undecided"]["inconclusive: accepted"] < 25
    for hazards in ("wrong", ""):
        replayed = fuzzgrad_cli("replay", "--fail-open", hazards=hazards)
        assert replayed.returncode == 0 and replayed.stdout.startswith("accepted")
        assert ("no longer shows" in replayed.stdout) is (not hazards)
