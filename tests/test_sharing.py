"""Modes that search together, the gradients that one proves for the others, and the time that replay may take."""

import json
from dataclasses import replace

import numpy as np
import pytest
from cells import floats, one_call, plant
from conftest import HAZARD
from hypothesis import assume, given
from hypothesis import strategies as st

from fuzzgrad.backends import registry
from fuzzgrad.backends.base import Target
from fuzzgrad.campaign.child import TaskError
from fuzzgrad.campaign.job import Job
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.sandbox import Sandbox
from fuzzgrad.campaign.schedule import Schedule
from fuzzgrad.campaign.tasks import Explore, Replay, TaskResult
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import Finding, Signature
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.judge.trial import quietly
from fuzzgrad.strategies import programs
from fuzzgrad.strategies.profiles import Profile

RUN = ("run", "--backend", "hazard", "--mode", "eager,twin", "--seed", 1, "--workers", 1, "--json", "summary.json")


def judged(reference):
    with quietly():
        return ProgramChecker(Target("numpy")).at(reference, False)


@given(programs(backend="numpy", max_ops=4))
def test_a_gradient_that_has_passed_is_not_differenced_again(program):
    reference = ProgramReference(program, np.random.default_rng(0))
    first = judged(reference)
    assume(first.passed and not first.kind and reference.precision == "float64")
    reference.at_each = reference.outputs_with = None

    assert judged(reference) == first


@pytest.mark.parametrize(
    ("dtype", "fault", "kind"),
    [
        ("float64", lambda g, x: g * (1 + 1e-15), ""),
        ("float64", lambda g, x: g * (1 + 1e-7), "imprecise"),
        ("float64", lambda g, x: g * (1 + 1e-5), "wrong-gradient"),
        ("float64", lambda g, x: np.where(x < -20, -g, g), "wrong-gradient"),
        ("float32", lambda g, x: g * np.float32(1.001), "wrong-gradient"),
    ],
    ids=["a rounding", "under the floor", "a factor", "the sign of a tail", "a factor in float32"],
)
def test_a_proven_gradient_vouches_for_no_other(dtype, fault, kind, monkeypatch):
    reference = ProgramReference(one_call("exp", np.array([-25, 0.5, 1.2], dtype)), np.random.default_rng(0))
    assert judged(reference).passed

    plant(monkeypatch, "exp", fault)

    assert judged(reference).kind == kind


def test_modes_judge_the_same_programs_and_split_the_time(fuzzgrad_cli, tmp_path):
    done = fuzzgrad_cli(*RUN, "--time", "6s", hazards="twin-log")

    summary = json.loads((tmp_path / "summary.json").read_text())
    eager, twin = ({*(tmp_path / f"{mode}.log").read_text().split()} for mode in ("eager", "twin"))
    assert done.returncode == 0 and len(eager & twin) > min(len(eager), len(twin)) / 2
    assert sum(lane["seconds"] for lane in summary["lanes"]) <= summary["seconds"]


@pytest.mark.parametrize(("hazard", "kind"), [("twin-wrong", "wrong-gradient"), ("twin-abort", "crash")])
def test_a_bug_of_one_mode_is_filed_under_that_mode(hazard, kind, fuzzgrad_cli, tmp_path):
    done = fuzzgrad_cli(*RUN, "--time", "5m", "--examples", 6, "--ops", "sin", hazards=hazard)

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert done.returncode == 1 and {(f["mode"], f["kind"]) for f in summary["findings"]} == {("twin", kind)}
    assert {lane["mode"] for lane in summary["lanes"] if lane["failed"]} == {"twin"}


def saved(op, status="open", backend="numpy"):
    signature = Signature(backend, op, "wrong-gradient", "eager")
    return Finding(signature, one_call(op, -floats(2)), "", "1.0", status=status)


def course(folder, seed=0, **limits):
    """The tasks of a run in which each takes two seconds."""
    schedule, tasks = Schedule(Plan(Profile(), folder, seed, **limits)), []
    while len(tasks) < 12 and (assignment := schedule.next(None)):
        schedule.start, assignment.started = schedule.start - 2, assignment.started - 2
        schedule.done(assignment, TaskResult())
        tasks.append("search" if isinstance(assignment.task, Explore) else assignment.task.finding.signature.op)
    return tasks, schedule.close().notes


@given(seed=st.integers(0, 100))
def test_a_short_run_searches_first_and_replays_for_a_tenth_of_its_time(seed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for op in ("sin", "cos", "tanh", "exp", "square"):
        store.write(folder / f"{op}.json", saved(op, "fixed" if op == "exp" else "open"))

    tasks, notes = course(folder, seed, seconds=55)

    assert tasks[:2] == ["search", "exp"] and tasks.count("search") == len(tasks) - 3
    assert notes == ["there was no time to replay 2 saved entries"]
    assert set(course(folder, seed, examples=10)[0][:5]) == {"sin", "cos", "tanh", "exp", "square"}


@pytest.fixture
def fragile_hazard(monkeypatch):
    monkeypatch.syspath_prepend(HAZARD)
    monkeypatch.setattr(registry, "_entry_points", registry._entry_points.__wrapped__)
    fragile = replace(registry.find_backend("hazard"), fragile=True)
    monkeypatch.setattr("fuzzgrad.campaign.tasks.find_backend", lambda name: fragile)


def test_an_exception_in_the_worker_is_put_down_to_corrupt_memory_only_for_a_known_crash(
    fragile_hazard, tmp_path, monkeypatch
):
    monkeypatch.setenv("HAZARDS", "corrupt")
    monkeypatch.chdir(tmp_path)
    wrong = saved("tanh", backend="hazard")
    crash = replace(wrong, signature=replace(wrong.signature, kind="crash"))

    with Sandbox(timeout=100) as box:
        assert Replay(tmp_path, crash).perform(box).outcome.doubt == "corrupt memory"
        assert box.backend is None
        with pytest.raises(TaskError):
            Replay(tmp_path, wrong).perform(box)


@pytest.mark.parametrize("fault", ["corrupt-once", "corrupt"])
def test_an_internal_error_on_a_fragile_back_end_must_repeat(fault, fragile_hazard, tmp_path, monkeypatch):
    monkeypatch.setenv("HAZARDS", fault)
    monkeypatch.chdir(tmp_path)

    with Sandbox(timeout=100) as box:
        result = Explore(Job(Target("hazard"), "float64", ("sin",), Profile(), 0, 3, 60, ())).perform(box)

    once = fault == "corrupt-once"
    assert ("seems corrupt" in result.incident, result.found.tally.verdicts["pass"] == 3) == (once, once)
    assert bool(result.errors) != once


def test_replays_share_a_process_that_may_be_corrupt_until_one_brings_news(fragile_hazard, tmp_path, monkeypatch):
    monkeypatch.setenv("HAZARDS", "wrong")
    seen = []

    with Sandbox(timeout=100) as box:
        for op in ("tanh", "tanh", "sin"):
            outcome = Replay(tmp_path, saved(op, backend="hazard")).perform(box).outcome
            seen.append((outcome.verdict, box.calls, box.tainted))

    assert seen == [("fail", 1, True), ("fail", 2, True), ("pass", 1, False)]
