"""Whole runs through the command line: findings and their life, crashes, hangs, signals and full disks."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter

import psutil
import pytest
from cells import floats, one_call
from conftest import HAZARD
from runs import eventually, summary

from fuzzgrad.backends import registry
from fuzzgrad.backends.base import Target
from fuzzgrad.campaign import run as campaign
from fuzzgrad.campaign import sandbox
from fuzzgrad.campaign.job import Job, SliceResult
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.schedule import Schedule
from fuzzgrad.campaign.tasks import Explore, TaskResult
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import Finding, Signature
from fuzzgrad.report.summary import Tally
from fuzzgrad.strategies.profiles import Profile

resource = pytest.importorskip("resource", reason="these tests use POSIX signals and limits")
RUN = ("run", "--backend", "hazard", "--seed", 1, "--workers", 1, "--json", "summary.json")


def findings(folder):
    return [(f["op"], f["kind"], f["status"]) for f in summary(folder)["findings"]]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_script(cli, path, hazards):
    (cli.folder / "script.py").write_text(cli("repro", path, hazards="").stdout)
    env = {**os.environ, "HAZARDS": hazards, "PYTHONPATH": str(HAZARD)}
    return subprocess.run([sys.executable, "script.py"], cwd=cli.folder, env=env, capture_output=True, text=True)


def test_a_clean_run_is_green_repeats_from_its_seed_and_keeps_its_coverage(fuzzgrad_cli, tmp_path):
    def run(corpus):
        done = fuzzgrad_cli(
            "run", "--examples", 60, "--seed", 3, "--workers", 1, "--corpus", corpus, "--json", "summary.json"
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return summary(tmp_path)

    first, same, next_night = run("a"), run("b"), run("a")

    assert first["programs"] == 60 == sum(first[key] for key in ("passed", "failed", "inconclusive", "unsupported"))
    assert first["passed"] >= 54 and first["findings"] == first["errors"] == []
    assert first["selftest"]["rejected"] == first["selftest"]["injected"] > 0
    assert first["mean_ops"] > 3
    covered = [set(s["lanes"][0]["covered"]) for s in (first, same, next_night)]
    assert covered[0] == covered[1]
    missed = len(json.loads((tmp_path / "a/.coverage/numpy-eager-float64").read_text())["ops"]) - len(covered[0])
    assert len(covered[2] - covered[0]) > 0.7 * missed > 0


def test_a_finding_is_new_then_open_then_fixed_then_regressed(fuzzgrad_cli, tmp_path):
    def run(hazards):
        return fuzzgrad_cli(*RUN, "--examples", 40, hazards=hazards)

    found = run("wrong")
    assert (found.returncode, findings(tmp_path)) == (1, [("tanh", "wrong-gradient", "new")])
    path = summary(tmp_path)["findings"][0]["path"]
    saved = store.read(tmp_path / path)
    assert (saved.case.op_count, saved.signature.traits) == (1, {"negative value"})
    assert f"fuzzgrad replay {path}" in found.stdout and "analytic:" in found.stdout

    with_bug, without = (run_script(fuzzgrad_cli, path, hazards) for hazards in ("wrong", ""))
    assert (with_bug.returncode, without.returncode) == (1, 0)
    assert with_bug.stdout.splitlines()[-1].startswith("BUG:")

    assert (run("wrong").returncode, findings(tmp_path)) == (0, [("tanh", "wrong-gradient", "still open")])
    assert run("").returncode == 0
    assert [f["path"] for f in summary(tmp_path)["now_fixed"]] == [path]

    assert [fuzzgrad_cli("replay", "--fail-open", hazards=h).returncode for h in ("wrong", "")] == [1, 0]

    assert fuzzgrad_cli("corpus", "fix", path, "--upstream", "https://example.org/7").returncode == 0
    assert "https://example.org/7" in fuzzgrad_cli("corpus").stdout
    assert fuzzgrad_cli("replay", hazards="killed").returncode == 0 and (tmp_path / "killed").exists()
    assert fuzzgrad_cli("replay", path, hazards="wrong").returncode == 1
    assert (run("wrong").returncode, findings(tmp_path)) == (1, [("tanh", "wrong-gradient", "regressed")])


def test_an_imprecise_op_is_saved_once_listed_apart_and_fails_only_a_strict_run(fuzzgrad_cli, tmp_path):
    def run(*flags):
        reports = ("--junit", "junit.xml", "--markdown", "page.md", "--html", "page.html")
        return fuzzgrad_cli(*RUN, "--examples", 40, *reports, *flags, hazards="rough")

    first = run()
    assert (first.returncode, findings(tmp_path)) == (0, [("cos", "imprecise", "new")])
    counts = summary(tmp_path)
    assert counts["failed"] == 0 and counts["passed"] >= 38
    pages = [first.stdout, *((tmp_path / name).read_text() for name in ("page.md", "page.html"))]
    assert all("Imprecise ops" in page for page in pages) and "NEW:" not in first.stdout
    assert "<failure" not in (tmp_path / "junit.xml").read_text()
    (path,) = tmp_path.glob("corpus/hazard/*.json")
    assert [run_script(fuzzgrad_cli, path, hazards).returncode for hazards in ("rough", "")] == [1, 0]

    assert (run("--strict").returncode, findings(tmp_path)) == (0, [("cos", "imprecise", "still open")])
    assert run("--strict", "--corpus", "empty").returncode == 1
    assert "<failure" in (tmp_path / "junit.xml").read_text()


@pytest.mark.parametrize(("kind", "failed"), [("wrong-gradient", 0), ("imprecise", 1)])
def test_a_finding_that_does_not_repeat_takes_back_only_its_own_failure(kind, failed, tmp_path):
    schedule = Schedule(Plan(Profile(), tmp_path, 1, examples=2))
    finding = Finding(Signature("numpy", "sin", kind, "eager"), one_call("sin", floats(2)), "", "1.0")
    tally = Tally(Counter({"pass": 1, "fail": 1}))
    schedule.done(schedule.next(None), TaskResult(SliceResult(tally, findings=[finding])))

    schedule.done(schedule.next(None), TaskResult(shrunk=None))

    counts = schedule.close().as_json()
    assert (counts["failed"], counts["inconclusive"], counts["findings"]) == (failed, 1 - failed, [])


def test_an_abort_is_shrunk_and_blamed_and_the_run_goes_on(fuzzgrad_cli, tmp_path):
    done = fuzzgrad_cli(*RUN, "--examples", 30, hazards="abort wrong")

    assert done.returncode == 1
    assert sorted(findings(tmp_path)) == [("sin", "crash", "new"), ("tanh", "wrong-gradient", "new")]
    crash = next(f for f in summary(tmp_path)["findings"] if f["kind"] == "crash")
    assert "SIGABRT" in crash["reason"]
    assert store.read(tmp_path / crash["path"]).case.op_count == 1
    assert summary(tmp_path)["programs"] == 30
    assert run_script(fuzzgrad_cli, crash["path"], "abort").returncode == -signal.SIGABRT


def test_a_hang_in_native_code_is_blamed_and_its_children_are_killed(fuzzgrad_cli, tmp_path):
    done = fuzzgrad_cli(*RUN, "--examples", 12, "--timeout", "4s", "--ops", "cos,exp,square", hazards="hang")

    assert (done.returncode, findings(tmp_path)) == (1, [("cos", "timeout", "new")])
    eventually(lambda: all(gone(int(pid)) for pid in (tmp_path / "pids").read_text().split()))


def test_no_worker_or_compiler_outlives_a_killed_run(fuzzgrad_cli, tmp_path):
    with fuzzgrad_cli.start(*RUN, "--time", "5m", "--ops", "cos", hazards="hang") as process:
        eventually(lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text())
        process.kill()

    eventually(lambda: all(gone(int(pid)) for pid in (tmp_path / "pids").read_text().split()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_loses_nothing(number, fuzzgrad_cli, tmp_path):
    def heed_signals():  # Under `nohup`, or in the background, the tests' own process ignores them.
        for ignored in (signal.SIGHUP, signal.SIGINT):
            signal.signal(ignored, signal.SIG_DFL)

    with fuzzgrad_cli.start(*RUN, "--time", "5m", hazards="wrong", preexec_fn=heed_signals) as process:
        eventually(lambda: list(tmp_path.glob("corpus/hazard/*.json")))
        process.send_signal(number)
        process.communicate(timeout=100)

    corpus = store.load(tmp_path / "corpus")
    assert not corpus.problems
    assert {f.signature.op for f in corpus.entries.values()} == {"tanh"}
    if number != signal.SIGKILL:
        assert process.returncode == 1
        assert summary(tmp_path)["interrupted"] and findings(tmp_path) == [("tanh", "wrong-gradient", "new")]
        assert summary(tmp_path)["problems"] == ["the run ended early: it was interrupted"]


def test_a_write_that_fails_midway_leaves_the_old_file_whole(fuzzgrad_cli, tmp_path):
    fuzzgrad_cli(*RUN, "--examples", 10, "--ops", "tanh", hazards="wrong")
    (path,) = tmp_path.glob("corpus/hazard/*")
    before = path.read_bytes()

    done = fuzzgrad_cli("corpus", "fix", path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)))

    assert done.returncode == 2 and "could not be written" in done.stderr
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_a_finding_that_cannot_be_saved_is_still_printed(fuzzgrad_cli, tmp_path):
    done = fuzzgrad_cli(*RUN, "--examples", 10, "--ops", "tanh", hazards="wrong block")

    assert done.returncode == 1
    assert "y0 = tanh(x0)" in done.stdout and "could not be saved" in done.stdout


def test_two_runs_share_a_corpus(fuzzgrad_cli, tmp_path):
    command = ("run", "--backend", "hazard", "--workers", 1, "--examples", 30, "--seed")
    runs = [fuzzgrad_cli.start(*command, seed, hazards="wrong") for seed in (1, 2)]
    for process in runs:
        process.communicate(timeout=300)

    corpus = store.load(tmp_path / "corpus")
    assert 1 in {process.returncode for process in runs} <= {0, 1}
    assert not corpus.problems and [f.signature.traits for f in corpus.entries.values()] == [{"negative value"}]


def test_a_leaking_worker_is_replaced(monkeypatch):
    monkeypatch.syspath_prepend(HAZARD)
    monkeypatch.setattr(sandbox, "_GROWTH_MIB", 40)
    from hazard import leak

    with sandbox.Sandbox(timeout=100) as box:
        pids = [box.call("numpy", leak) for _ in range(6)]

    # Each call leaks 16 MiB.
    assert pids == [pids[0]] * 3 + [pids[3]] * 3 and pids[0] != pids[3]
    assert all(map(gone, pids))


def test_a_worker_that_dies_between_two_tasks_is_replaced():
    with sandbox.Sandbox(timeout=100) as box:
        os.kill(first := box.call("numpy", os.getpid), signal.SIGKILL)
        eventually(lambda: gone(first))

        assert box.call("numpy", os.getpid) != first and "SIGKILL" in box.incident


def test_a_kill_from_outside_is_an_incident_and_no_finding(fuzzgrad_cli, tmp_path):
    done = fuzzgrad_cli(*RUN, "--examples", 10, hazards="killed")

    assert (done.returncode, findings(tmp_path), summary(tmp_path)["passed"]) == (0, [], 10)
    assert "was killed" in summary(tmp_path)["incidents"][0]


@pytest.mark.parametrize("op", ["sin", "exp"], ids=["os._exit", "sys.exit"])
def test_a_rule_that_exits_with_status_0_is_a_crash_and_its_script_says_so(op, fuzzgrad_cli, tmp_path):
    box = sandbox.Sandbox(timeout=100)
    with pytest.MonkeyPatch.context() as patch, box:
        patch.syspath_prepend(HAZARD)
        patch.setenv("HAZARDS", "exit")
        patch.setattr(registry, "_entry_points", registry._entry_points.__wrapped__)
        result = Explore(Job(Target("hazard"), "float64", (op,), Profile(), 1, 5, 60)).perform(box)

    (finding,) = result.found.findings
    assert (finding.signature.kind, finding.reason) == ("crash", "the process died with exit code 0")
    store.write(tmp_path / "entry.json", finding)
    assert [run_script(fuzzgrad_cli, "entry.json", hazards).returncode for hazards in ("exit", "")] == [1, 0]


def test_ops_that_crash_or_hang_do_not_starve_the_others(fuzzgrad_cli, tmp_path):
    for op, kind in (("sin", "crash"), ("cos", "timeout")):
        known = Finding(Signature("hazard", op, kind, "eager"), one_call(op, floats(2)), "", "1.0")
        store.write(tmp_path / f"corpus/{op}.json", known)

    done = fuzzgrad_cli(*RUN, "--examples", 60, "--timeout", "3s", "--ops", "sin,cos,tanh,square", hazards="exit hang")

    assert done.returncode == 0 and summary(tmp_path)["passed"] > 45
    assert "hazard cos sat out" in done.stdout and "hazard sin sat out" in done.stdout


def test_a_lane_that_internal_errors_ate_is_not_green(fuzzgrad_cli, tmp_path):
    flags = ("--dtype", "all", "--ops", "tanh,sin", "--junit", "junit.xml")

    done = fuzzgrad_cli(*RUN, "--examples", 20, *flags, hazards="internal")

    (problem,) = summary(tmp_path)["problems"]
    assert done.returncode == 2 and problem.startswith("hazard eager float32 lost")
    assert f'<error message="{problem}"' in (tmp_path / "junit.xml").read_text()


def test_an_interrupted_run_that_found_nothing_is_not_green(tmp_path):
    stop = threading.Event()

    ended = campaign.run(Plan(Profile(), tmp_path, 1, seconds=600), lambda s: s.total.decided and stop.set(), stop)

    assert (ended.exit_code, ended.conclusion) == (2, "Nothing new, but part of the work was not done.")


def test_excluded_ops_are_neither_drawn_nor_inserted(fuzzgrad_cli, tmp_path):
    flags = ("--ops", "log,sqrt,add,sin", "--exclude-ops", "sin,add")

    assert fuzzgrad_cli("run", "--examples", 40, "--seed", 1, "--workers", 1, *flags).returncode == 0

    counts = json.loads((tmp_path / "corpus/.coverage/numpy-eager-float64").read_text())["ops"]
    assert set(counts) == {"log", "sqrt"} and "after add" not in {*counts["log"], *counts["sqrt"]}


def test_a_back_end_that_decides_nothing_does_not_hide_behind_another(fuzzgrad_cli, tmp_path):
    done = fuzzgrad_cli(*RUN, "--backend", "hazard,numpy", "--examples", 20, hazards="narrow")

    assert (done.returncode, summary(tmp_path)["problems"]) == (
        2,
        ["back end 'hazard' decided none of its 10 programs"],
    )


def test_a_run_that_decides_nothing_is_not_green(fuzzgrad_cli, tmp_path):
    done = fuzzgrad_cli(*RUN, "--examples", 5, hazards="narrow")

    assert done.returncode == 3
    assert summary(tmp_path)["unsupported"] == 5 and "proves nothing" in done.stdout
