"""The Triton example passes, and fails with a bug planted in it.

Triton chooses between its interpreter and its compiler as it is imported, so each test has a process of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = (ROOT / "examples/triton_kernel.py").read_text()
SEEDED = "from fuzzgrad.functions import session; session.current = session.Session(seed=0)"


@pytest.fixture
def run(device, tmp_path):
    """Runs `code` after the example's own definitions."""
    if device != "cuda":  # With a GPU, a missing Triton must fail.
        pytest.importorskip("triton")

    def run(code, source=SOURCE, **variables):
        (tmp_path / "kernel.py").write_text(source)
        env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
        env["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [env.get("PYTHONPATH")])])
        env |= variables if device == "cuda" else {"CUDA_VISIBLE_DEVICES": "", **variables}
        script = f"{SEEDED}\nfrom kernel import *\nassert DEVICE == {device.partition(':')[0]!r}\n{code}"
        command = [sys.executable, "-c", script]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=400)

    return run


def test_the_example_passes(run):
    done = run("import runpy; runpy.run_path('kernel.py', run_name='__main__')")

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("would have caught errors above") == 2


def test_the_kernels_are_right_beyond_the_examples_search(run):
    done = run("""
torch.manual_seed(0)
for shape, size in [((0, 8), 1), ((4, 0), 1), ((2, 4097), 1), ((1025, 3), 1), ((33, 129), 1e4)]:
    x, weight, dy = (size * torch.randn(s, device=DEVICE) for s in (shape, shape[1], shape))
    found = torch.autograd.functional.vjp(RMSNorm.apply, (x, weight), dy)
    exact = torch.autograd.functional.vjp(reference, (x.double(), weight.double()), dy.double())
    for ours, theirs in zip([found[0], *found[1]], [exact[0], *exact[1]]):
        assert ours.shape == theirs.shape and (ours - theirs).norm() <= 1e-5 * theirs.norm(), shape
""")

    assert done.returncode == 0, done.stderr


def test_the_kernels_compile_for_a_gpu(run, tmp_path):
    """The interpreter takes Python that the compiler refuses. Compiling needs no GPU.

    A launch turns each integer argument that is 1 into a constant, so that form is compiled too.
    """
    code = """
from triton.backends.compiler import GPUTarget
for kernel in (forward_kernel, backward_kernel):
    for pointer, integer in [("*fp16", "i32"), ("*fp32", "constexpr")]:
        others = {"SCALE": "*fp32", "DW": "*fp32", "eps": "fp32", **dict.fromkeys(TILE, "constexpr")}
        types = {name: others.get(name, pointer if name.isupper() else integer) for name in kernel.arg_names}
        constants = {name: TILE.get(name, 1) for name in types if types[name] == "constexpr"}
        source = triton.compiler.ASTSource(kernel, types, constants)
        print(len(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]) > 0)
"""

    done = run(code, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path / "cache"))

    assert done.stdout == "True\n" * 4, done.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        pytest.param("products += u", "products = u", ["of x is wrong", "129)"], id="a tile is dropped"),
        pytest.param("partial_dw.sum(0)", "partial_dw[0]", ["of weight is wrong", "(33,"], id="a program is dropped"),
        pytest.param("*dy.stride()", "n, 1", ["is wrong", "contiguous"], id="a stride is ignored"),
    ],
)
def test_a_bug_that_hides_at_the_example_is_found(run, right, wrong, words):
    assert SOURCE.count(right) == 1
    at_one_point = "x = torch.linspace(-1, 2, 32).to(DEVICE, torch.half).view(4, 8)\n"
    at_one_point += "print(fuzzgrad.check(RMSNorm.apply, x, x[0].clone(), reference=reference).verdict)"

    done = run(f"{at_one_point}\ntest_float16()", SOURCE.replace(right, wrong))

    assert done.stdout == "pass\n", done.stderr
    _, _, report = done.stderr.partition("GradientMismatch: ")
    assert all(word in report for word in words), done.stderr
