"""What a failure says about its place and its cause."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from checking import rejected

from fuzzgrad import check

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.framework


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def failure(*args, **options):
    return rejected(check, *args, **options)


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, wrong):
        ctx.save_for_backward(x)
        ctx.wrong = wrong
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        s = x.sigmoid()
        return grad * (s if ctx.wrong else s + x * s * (1 - s)), None


class Act(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.wrong = wrong

    def forward(self, x):
        return Swish.apply(x, self.wrong)


class Block(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.linear, self.act = nn.Linear(4, 4), Act(wrong)

    def forward(self, x):
        return x + 0.5 * self.act(self.linear(x))


class Net(nn.Module):
    def __init__(self, count, wrong, reentrant=None):
        super().__init__()
        self.blocks, self.reentrant = nn.ModuleList(Block(k == wrong) for k in range(count)), reentrant

    def forward(self, x):
        for block in self.blocks:
            plain = self.reentrant is None
            x = block(x) if plain else torch.utils.checkpoint.checkpoint(block, x, use_reentrant=self.reentrant)
        return x


@pytest.mark.parametrize("wrong", [0, 7])
def test_the_wrong_one_of_16_blocks_is_named_with_every_wrong_input(wrong):
    report = failure(Net(16, wrong).double(), torch.randn(3, 4).double())
    assert report.culprit == f"blocks.{wrong}.act (SwishBackward)"
    names = ["x", *(f"blocks.{k}.linear.{part}" for k in range(16) for part in ("weight", "bias"))]
    assert all(name in str(report) for name in names[: 2 * wrong + 3])
    assert list(report.resolutions) == names[2 * wrong + 3 :]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_step_inside_a_checkpoint_is_named(reentrant):
    importlib.import_module("torch.utils.checkpoint")
    assert failure(Net(2, 1, reentrant).double(), torch.randn(3, 4).double()).culprit == "blocks.1.act (SwishBackward)"


def test_no_step_is_named_if_none_is_wrong_alone():
    report = failure(lambda x: Swish.apply(x, False) * x.detach(), torch.randn(3))
    assert report.culprit is None and "detach stops the gradient" in str(report) and "wrt=" in str(report)


def test_the_output_that_the_failure_needs_is_named():
    report = failure(lambda x: {"loss": x.sum(), "aux": Swish.apply(x, True)}, torch.randn(3))
    assert list(report.cotangents) == ["out.aux"] and "through        out.aux" in str(report)


def test_padding_is_pointed_out():
    model = nn.Sequential(nn.Embedding(5, 3, padding_idx=0), nn.Linear(3, 2))
    tokens = torch.tensor([0, 1, 4])
    assert "padding_idx in 0 gets no gradient by design" in str(failure(model, tokens))
    assert check(model, tokens, wrt="1").verdict == "pass"


def test_a_sampler_is_pointed_out():
    report = failure(lambda a: torch.distributions.Gamma(a, 1.0).rsample(), torch.rand(4).double() + 1)
    assert "is a sampler" in str(report)


def test_a_solvers_tolerance_is_pointed_out_with_a_floor_that_passes():
    class FixedPoint(torch.autograd.Function):
        """Of y = x + tanh(y) / 2. The backward pass stops after a few rounds."""

        @staticmethod
        def forward(ctx, x):
            y = x
            for _ in range(60):
                y = x + y.tanh() / 2
            ctx.slope = (1 - y.tanh() ** 2) / 2
            return y

        @staticmethod
        def backward(ctx, grad):
            return grad * sum(ctx.slope**k for k in range(8))

    x = torch.tensor([0.1, -0.3, 0.2]).double()
    floor = str(failure(FixedPoint.apply, x)).partition("floor=")[2].split()[0]
    assert check(FixedPoint.apply, x, floor=float(floor)).verdict == "pass"


def test_leaving_the_simplex_is_pointed_out():
    entropy, p = (lambda p: np.sum(p * np.log(p))), np.array([0.2, 0.3, 0.5])
    assert "domains={'p': 'simplex'}" in str(failure(entropy, p, jac=np.log))
    assert check(entropy, p, jac=np.log, domains={"p": "simplex"}).verdict == "pass"
    assert "simplex" not in str(failure(entropy, p, jac=lambda p: 2 * np.log(p)))


def test_jax_names_the_custom_rule_and_points_out_stop_gradient(monkeypatch):
    jax = pytest.importorskip("jax")
    monkeypatch.syspath_prepend(Path(__file__).parent / "users")
    sine, x = importlib.import_module("jax_ops").sine, jax.numpy.array([0.3, -1.2])

    @jax.custom_jvp
    def square(x):
        return x * x

    square.defjvp(lambda xs, ts: (xs[0] ** 2, 2 * xs[0] * ts[0]))
    assert failure(lambda x: square(jax.jit(sine)(square(x))), x).culprit == "sine (sine_backward)"
    report = failure(lambda x: square(x) * jax.lax.stop_gradient(x), x)
    assert report.culprit is None and "stop_gradient stops the gradient" in str(report)
