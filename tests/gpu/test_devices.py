"""`--device`, TF32, and users' functions whose tensors are on a device."""

import json
import shutil

import numpy as np
import pytest
from cells import floats, judge_with, observed, one_call, program
from checking import custom

import fuzzgrad
from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import load_backend
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.program.files import shipped
from fuzzgrad.program.graph import Leaf, Node


@pytest.fixture
def torch(device):
    """With its own default for TF32, which is on in convolutions. A run changes that for the whole process."""
    import torch

    before = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
    torch.backends.cudnn.allow_tf32 = True
    torch.manual_seed(0)
    yield torch
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = before


def require(backend, device):
    """Only torch must reach the GPU: JAX and TVM need builds of their own."""
    module = pytest.importorskip(backend)
    if device == "cuda" and backend == "jax" and module.default_backend() != "gpu":
        pytest.skip("this build of JAX has no GPU")
    if device == "cuda" and backend == "tvm" and not module.device(device).exist:
        pytest.skip("this build of TVM has no GPU")


def kind_of(function, *inputs):
    try:
        report = fuzzgrad.check(function, *inputs, seed=0)
    except fuzzgrad.GradientMismatch as error:
        return error.report.kind
    return report.verdict


@pytest.mark.parametrize(
    ("backend", "flags", "count"),
    [
        ("torch", "--dtype all", 400),
        ("torch", "--mode jvp,second_order,vmap", 90),
        ("torch", "--mode inductor --dtype float32 --ops tanh,multiply,sum", 2),
        ("jax", "--dtype float32 --ops tanh,multiply,matmul", 4),
        ("tvm", "--dtype float32 --ops tanh,multiply,sum", 4),
    ],
)
def test_a_run_finds_no_new_bug(device, fuzzgrad_cli, tmp_path, monkeypatch, backend, flags, count):
    # Asking JAX for its devices would take most of the GPU's memory from the tests that follow.
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    require(backend, device)
    shutil.copytree(shipped("corpus") / backend, tmp_path / "corpus" / backend)
    command = f"run --backend {backend} --device {device} {flags} --examples {count} --workers 1 --seed 0 --json s.json"

    done = fuzzgrad_cli(*command.split())

    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((tmp_path / "s.json").read_text())["passed"] > count / 2


@pytest.mark.parametrize(("layout", "strides"), [("c", (3, 1)), ("fortran", (1, 2)), ("strided", (6, 2))])
def test_an_input_reaches_the_device_with_its_strides(torch, device, layout, strides):
    seen = []
    checker = judge_with(load_backend("torch"), sin=lambda x: seen.append((x.device.type, x.stride())) or x.sin())
    checker.target = Target("torch", device=device)

    assert checker(program(Leaf(floats(2, 3), True, layout), Node("sin", (0,)))).passed
    assert set(seen) == {(torch.device(device).type, strides)}


@pytest.mark.parametrize(
    ("op", "shapes"), [("conv2d", [(2, 32, 8, 8), (32, 32, 3, 3)]), ("matmul", [(64, 64), (64, 64)])]
)
def test_a_run_keeps_float32_out_of_tf32(torch, device, op, shapes):
    """The operands are large enough for tensor cores. TF32 would round this one by 2.4e-4."""
    case = one_call(op, np.full(shapes[0], 1 + 2**-12, "float32"), np.ones(shapes[1], "float32"))
    exact = (1 + 2**-12) * (np.prod(shapes[1][1:]))

    (y,) = observed(ProgramChecker(Target("torch", device=device)), case).outputs

    np.testing.assert_allclose(y, exact, rtol=3e-5)
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("factor", "expected"), [(1.0, "pass"), (1.2, "wrong-gradient")])
def test_a_users_product_in_tf32_passes_unless_it_is_wrong(torch, device, factor, expected):
    def product(a, b):
        if a.is_cpu and a.dtype == torch.float32:  # Where there is no TF32, round to its ten bits by hand.
            a, b = (((x.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32) for x in (a, b))
        return a @ b

    torch.backends.cuda.matmul.allow_tf32 = True
    function = custom(product, lambda g, a, b: (factor * product(g, b.T), product(a.T, g)))

    assert kind_of(function, torch.randn(32, 64, device=device), torch.randn(64, 48, device=device)) == expected


def test_a_module_with_dropout_passes_and_leaves_the_generator_as_it_was(torch, device):
    model = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Dropout(), torch.nn.Tanh()).to(device)
    x, state = torch.randn(4, 3, device=device), torch.cuda.get_rng_state if device == "cuda" else torch.get_rng_state
    before = state()

    report = fuzzgrad.fuzz(model, x, cases=20, seed=0, corpus=False)

    assert set(report.resolutions) >= {"0.weight", "0.bias"}
    assert torch.equal(state(), before)


def test_a_backward_pass_that_overwrites_its_cotangent_fails(torch, device):
    function = custom(torch.sin, lambda g, x: g.mul_(x.cos()))

    assert kind_of(function, torch.randn(5, device=device)) == "mutation"
