import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from fuzzgrad.backends import registry
from fuzzgrad.campaign.sandbox import Sandbox

HAZARD = Path(__file__).parent / "hazard"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws constants from the modules imported so far, which depend on the order of the tests. No setting
# turns that off.
providers._get_local_constants = providers.Constants


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="a skipped test fails: every framework must be installed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and item.config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr[-1]}"
    return report


class CommandLine:
    """Runs `fuzzgrad` in a folder of its own, with the hazard plug-in on the path if `hazards` names its faults."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *arguments, hazards=None, **options):
        env = dict(os.environ)
        if hazards is not None:
            env.update(HAZARDS=hazards, PYTHONPATH=os.pathsep.join(filter(None, [str(HAZARD), env.get("PYTHONPATH")])))
        command = [sys.executable, "-m", "fuzzgrad", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=env, **pipes, **options)

    def __call__(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=400)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(timeout=300) as sandbox:
        yield sandbox


@pytest.fixture
def fuzzgrad_cli(tmp_path):
    return CommandLine(tmp_path)


@pytest.fixture
def install_backend(tmp_path, monkeypatch):
    """Register the `BACKEND` of a module in `folder` under `name`, as installing a plug-in would."""

    def install(name, module, folder):
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[fuzzgrad.backends]\n{name} = {module}:BACKEND\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.syspath_prepend(folder)
        registry._entry_points.cache_clear()

    yield install
    registry._entry_points.cache_clear()
