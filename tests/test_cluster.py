"""`--scheduler`, on a real dask scheduler and real workers on loopback."""

import contextlib
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from conftest import HAZARD
from runs import eventually

from fuzzgrad.campaign import cluster, remote, run, tasks
from fuzzgrad.campaign.plan import Plan
from fuzzgrad.campaign.schedule import Schedule
from fuzzgrad.cli import main
from fuzzgrad.corpus import store
from fuzzgrad.corpus.finding import Finding, Signature
from fuzzgrad.program.graph import Leaf, Node, Program
from fuzzgrad.strategies.profiles import Profile

RUN = ("run", "--backend", "hazard", "--seed", 1, "--json", "summary.json")


def sandboxes(worker):
    """The worker's descendants that lead a session of their own."""
    found = []
    for child in psutil.Process(worker.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(child.pid) == child.pid and child.status() != psutil.STATUS_ZOMBIE:
                found.append(child.pid)
    return found


class Dask:
    """A scheduler, and the workers that a test adds. They have a folder of their own, like other machines."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        folder.mkdir()

    def start(self, role, *arguments, hazards=None):
        env = {**os.environ, "TMPDIR": str(self.folder)}
        if hazards is not None:
            env.update(HAZARDS=hazards, PYTHONPATH=str(HAZARD))
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments, "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with (self.folder / f"{len(self.processes)}.log").open("w") as log:
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log))
        return self.processes[-1]

    def wait_for(self, process, words):
        eventually(lambda: words in (self.folder / f"{self.processes.index(process)}.log").read_text())

    def start_scheduler(self):
        self.scheduler = self.start("scheduler", "--port", "0", "--scheduler-file", "address.json")
        self.wait_for(self.scheduler, "Scheduler at")
        file = self.folder / "address.json"
        eventually(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def workers(self, count, hazards="", nanny="--no-nanny"):
        started = [self.start("worker", self.address, nanny, "--nthreads", "1", hazards=hazards) for _ in range(count)]
        for worker in started:
            self.wait_for(worker, "Registered to")
        return started


@pytest.fixture
def dask(tmp_path):
    pytest.importorskip("distributed")
    started = Dask(tmp_path / "cluster")
    try:
        started.start_scheduler()
        yield started
    finally:
        for process in started.processes:
            process.kill()
            process.wait()


@contextlib.contextmanager
def running(cli, *arguments):
    with cli.start(*RUN, *arguments, hazards="") as process:
        try:
            yield process
        finally:
            process.kill()


def sin_crash(backend):
    program = Program((Leaf(np.ones((1, 1)), variable=True), Node("sin", (0,))), (1,), (Leaf(np.ones((1, 1))),))
    return Finding(Signature(backend, "sin", "crash", "eager", frozenset(["rank 2+"])), program, "SIGABRT", "1.0")


def refusal(capsys, tmp_path, address, *arguments):
    assert main(["run", "--examples", "1", "--corpus", str(tmp_path / "c"), "--scheduler", address, *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.framework
def test_a_run_on_a_cluster_outlives_a_crash_and_a_killed_worker(dask, fuzzgrad_cli, tmp_path):
    victim, survivor = dask.workers(2, "abort wrong")
    (tmp_path / "small.toml").write_text('ops = ["sin", "tanh"]\nmax_ops = 1\nmax_size = 2')
    store.write(tmp_path / "corpus/sin.json", sin_crash("hazard"))

    with running(fuzzgrad_cli, "--profile", "small.toml", "--examples", 20, "--scheduler", dask.address) as process:
        eventually(lambda: sandboxes(victim))
        victim.kill()
        _, errors = process.communicate(timeout=400)

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (process.returncode, summary["programs"], summary["errors"]) == (1, 20, [])
    found = [(f["op"], f["kind"], f["status"]) for f in summary["findings"]]
    assert found == [("tanh", "wrong-gradient", "new"), ("sin", "crash", "still open")]
    assert len(store.load(tmp_path / "corpus").entries) == 2
    assert len(summary["incidents"]) == 1 and "was lost" in summary["incidents"][0]
    assert "Traceback" not in errors and not (dask.folder / "corpus").exists()
    assert survivor.poll() is None
    eventually(lambda: not sandboxes(survivor))


@pytest.mark.framework
def test_a_new_worker_takes_over_and_ctrl_c_ends_its_hanging_task(dask, fuzzgrad_cli, tmp_path):
    (first,) = dask.workers(1)

    with running(fuzzgrad_cli, "--time", "1h", "--timeout", "1h", "--scheduler", dask.address) as process:
        eventually(lambda: sandboxes(first))
        first.kill()
        (second,) = dask.workers(1, "hang")
        eventually((dask.folder / "pids").exists)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=100)

    assert json.loads((tmp_path / "summary.json").read_text())["interrupted"]
    eventually(lambda: not sandboxes(second))


@pytest.mark.framework
def test_a_sandbox_is_kept_between_tasks_and_the_time_holds_when_every_worker_dies(dask, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "REPLACEMENT_SECONDS", 3600)
    (worker,) = dask.workers(1)
    plan = Plan(Profile(ops=("sin",)), tmp_path / "corpus", 1, 0, 3600, scheduler=dask.address)
    schedules, seen, counts = [], set(), set()

    def schedule_of(plan):
        schedules.append(Schedule(plan))
        return schedules[0]

    def progress(summary):
        counts.add(summary.total.programs)
        if len(counts) < 3:
            seen.update(sandboxes(worker))
        elif worker.poll() is None:
            worker.kill()
            worker.wait()
            schedules[0].start = time.monotonic() - 3598  # The hour is nearly over.

    summary = run.run(plan, progress, schedule_of=schedule_of)

    assert len(seen) == 1
    assert summary.total.programs > 0 and not summary.interrupted and not summary.problems


@pytest.mark.framework
def test_a_run_that_loses_its_scheduler_ends_with_what_it_has(dask, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "REPLACEMENT_SECONDS", 0.5)
    dask.workers(1)
    plan = Plan(Profile(ops=("sin",)), tmp_path / "corpus", 1, 0, examples=10**6, scheduler=dask.address)

    summary = run.run(plan, lambda summary: summary.total.programs and dask.scheduler.kill())

    assert summary.problems == ["the run ended early: no dask worker was left"]
    assert (summary.exit_code, summary.errors) == (2, [])


@pytest.mark.framework
def test_a_cluster_that_cannot_serve_is_refused_in_one_line(dask, capsys, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "WORKER_SECONDS", 0.2)
        assert "has no workers" in refusal(capsys, tmp_path, dask.address)

    dask.workers(1, nanny="--nanny")
    assert "DASK_DISTRIBUTED__WORKER__DAEMON=False" in refusal(capsys, tmp_path, dask.address)


@pytest.mark.framework
def test_a_worker_without_the_back_end_is_refused(dask, fuzzgrad_cli):
    dask.workers(1, hazards=None)

    done = fuzzgrad_cli(*RUN, "--scheduler", dask.address, hazards="")

    assert done.returncode == 2 and done.stderr.endswith("has no hazard, but this machine has 1.0\n")


@pytest.mark.framework
def test_an_unreachable_scheduler_is_one_line(capsys, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for scheme in ("tcp", "tpc"):
            address = f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}"
            assert f"cannot reach the dask scheduler at {address}" in refusal(capsys, tmp_path, address)
    assert "needs an address" in refusal(capsys, tmp_path, "")


def test_the_missing_extra_is_named(capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)

    assert "pip install distributed" in refusal(capsys, tmp_path, "")


def test_a_lost_replay_is_handed_out_again(tmp_path):
    store.write(tmp_path / "sin.json", sin_crash("numpy"))
    schedule = Schedule(Plan(Profile(), tmp_path, 1, examples=1))

    schedule.give_back(lost := schedule.next(None))

    assert isinstance(lost.task, tasks.Replay) and not schedule.waiting
    assert schedule.next(None).task == lost.task


def test_the_sandbox_of_a_run_that_vanished_ends_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "IDLE_SECONDS", 0.1)
    task = Schedule(Plan(Profile(ops=("sin",)), tmp_path, 1, examples=1)).next(None).task
    before = set(sandboxes(psutil.Process()))

    result = pickle.loads(remote.perform("a run", 0, 200, pickle.dumps(task), 200))

    assert result.found.tally.programs == 1 and result.memory > 0
    eventually(lambda: set(sandboxes(psutil.Process())) <= before)
