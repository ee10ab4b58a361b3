"""Usage errors, profiles, listings and exit codes."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from fuzzgrad.backends.registry import backend_names, find_backend
from fuzzgrad.cli import main
from fuzzgrad.errors import UsageError
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program.files import shipped
from fuzzgrad.report.summary import Lane, Summary, Tally
from fuzzgrad.strategies.profiles import load_profile


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run --backend torhc", "did you mean 'torch'"),
        ("run --ops tahn", "or 'tanh'"),
        ("run --ops det", "does not support det"),
        ("run --mode jit", "'jit'"),
        ("run --dtype float46", "did you mean 'float"),
        ("run --profile nigthly", "did you mean 'nightly'"),
        ("run --time soon", "such as 90s"),
        ("run --time 0s", "positive"),
        ("run --workers 0", "--workers"),
        (f"run --workers {'0' * 29}1000000", "from 1 to 1024"),
        ("run --device cuda", "only on the CPU"),
        ("run --json .", "--json"),
        (f"run --json {'x' * 300}", "x" * 300),
        ("run --ops sin --exclude-ops sin", "leaves numpy no op"),
        ("run --exclude-ops tahn", "or 'tanh'"),
        ("corpus accept a.json", "--note"),
        ("replay --known --fail-open", "not allowed with"),
        ("replay nowhere", "no such file"),
        ("repro nowhere.json", "no such file"),
        ("replay somewhere --known", "not allowed with"),
        ("corpus", "corpus: no such file"),
        ("corpus fix a.json --upstream https:///7", "http or https link"),
        ("ops --backend tf", "unknown back end"),
        ("", "COMMAND"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(command, words, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert main(command.split()) == 2

    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", ["--corpus file/corpus", "--corpus .", "--json file/a/summary.json"])
def test_what_cannot_be_written_is_refused_at_the_start(flags, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("file", "numpy"):
        (tmp_path / name).touch()

    assert main(["run", "--time", "1h", *flags.split()]) == 2

    (line,) = capsys.readouterr().err.splitlines()
    assert f"{flags.split()[0]}: cannot write" in line


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no device that is always full")
def test_a_full_log_is_one_line_and_exit_2():
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-m", "fuzzgrad", "backends"], stdout=full, stderr=subprocess.PIPE)

    assert (done.returncode, done.stderr) == (2, b"fuzzgrad: input or output failed: No space left on device\n")


def test_a_missing_framework_comes_with_its_install_command(capsys):
    # MegEngine needs NumPy 1 and JAX needs NumPy 2, so one of them is always missing.
    missing = next(backend for backend in map(find_backend, backend_names()) if backend.version() is None)

    assert main(["run", "--backend", missing.name]) == 2
    assert missing.install in capsys.readouterr().err
    assert main(["backends"]) == 0
    assert missing.install in capsys.readouterr().out


def test_ops_prints_a_row_for_each_op_and_the_reasons(capsys):
    assert main(["ops"]) == 0

    out = capsys.readouterr().out
    assert {line.split()[0] for line in out.splitlines()} >= set(catalogue())
    assert find_backend("numpy").why_not("det") in out


def test_importing_help_and_listings_load_no_framework():
    code = """
import contextlib, sys
import fuzzgrad
from fuzzgrad.cli import main
frameworks = {"torch", "jax", "tvm", "autograd", "mygrad", "tinygrad", "megengine", "tensorflow", "mlx", "paddle"}
with contextlib.suppress(SystemExit):
    main(["--help"])
assert not {"numpy", *frameworks} & set(sys.modules)
assert main(["ops"]) == main(["backends"]) == 0
from fuzzgrad import *
from fuzzgrad.compat import *
from fuzzgrad.strategies import *
assert not frameworks & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_fuzz_selftest_passes(capsys):
    assert main(["selftest"]) == 0
    assert "lost fan-out" in capsys.readouterr().out


def test_escaped_noise_outranks_everything():
    def code(rejected, escaped=0):
        tally = Tally(Counter({"pass": 5000}), injected=1000, rejected=rejected, escaped=escaped)
        return Summary(lanes={Lane("numpy", "eager", "float64"): tally}, problems=["a file"]).exit_code

    assert (code(1000), code(950), code(999, escaped=1), code(800)) == (2, 2, 3, 3)


@pytest.mark.parametrize("path", sorted(shipped("strategies").glob("*.toml")), ids=lambda path: path.stem)
def test_a_profile_reads_the_same_with_a_bom_and_crlf(path, tmp_path):
    copy = tmp_path / path.name
    copy.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))

    assert load_profile(copy) == load_profile(path.stem)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_op = 3", "unknown key 'max_op'; did you mean 'max_ops'"),
        ("max_ops = true", "key 'max_ops'"),
        ('backends = "torch"', "key 'backends'"),
        ("min_ops = 9", "above 'max_ops'"),
        ("values = [1, 0]", "key 'values'"),
        ("[agreement]\nfloat16 = 1", "key 'agreement'"),
        ("time = ", "not valid TOML"),
    ],
)
def test_a_bad_profile_names_the_file_and_the_key(text, words, tmp_path):
    (path := tmp_path / "mine.toml").write_text(text)

    with pytest.raises(UsageError, match=f"mine.toml: .*{words}"):
        load_profile(path)
