"""`make gpu` on a machine that has none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(os.name != "posix" or not shutil.which("make"), reason="the Makefile needs make and a POSIX shell")
def test_without_a_gpu_it_fails_in_one_line():
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    command = ["make", "gpu", f"GPU_PYTHON={sys.executable}"]

    done = subprocess.run(
        command,
        cwd=Path(__file__).parent.parent,
        env=env | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )

    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode and "No GPU" in line
