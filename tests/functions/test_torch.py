import dataclasses

import pytest
from checking import custom, rejected

from fuzzgrad import GradientMismatch, Inconclusive, check, fuzz, tensor
from fuzzgrad.errors import UsageError

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.framework


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gate(dx=lambda g, x, w: g * w * x.cos(), dw=lambda g, x, w: (g * x.sin()).sum(0), only=torch.float32):
    op = custom(lambda x, w: x.sin() * w, lambda *saved: (dx(*saved), dw(*saved)), only=only)
    return lambda x, w: op(x, w)


def as_if_contiguous(x):
    return x if x.is_contiguous() else x.as_strided(x.shape, (x.shape[1], 1), 0)


def test_a_right_kernel_that_takes_only_float32_passes_with_tied_shapes():
    shapes = set()

    def recorded(x, w):
        shapes.add((*x.shape, *w.shape))
        return gate()(x, w)

    assert fuzz(recorded, torch.randn(4, 8), torch.randn(8), cases=100).resolution < 0.02
    assert all(columns == width for _, columns, width in shapes)
    for axis in (0, 1):
        assert {1, 31, 32, 33, 63, 64, 65, 127, 128, 129} <= {shape[axis] for shape in shapes}


@pytest.mark.parametrize(
    ("bug", "shape", "change"),
    [
        ({"dx": lambda g, x, w: as_if_contiguous(g) * w * x.cos()}, None, "the cotangent is contiguous"),
        ({"dx": lambda g, x, w: g * w * as_if_contiguous(x).cos()}, None, "x is contiguous"),
        ({"dw": lambda g, x, w: (g * x.sin())[:128].sum(0)}, (129, 1), "axis 0 of x has size 128"),
        ({"dw": lambda g, x, w: (g * x.sin()).sum(0) * (len(x) > 1)}, (1, 1), "axis 0 of x has size 2"),
        ({"dx": lambda g, x, w: g * x.cos()}, (1, 1), "w is 1, as in the example"),
        ({"dx": lambda g, x, w: g * (x.sin() * w) / x.tan()}, (1, 1), "x has no zeros"),
    ],
)
def test_fuzz_finds_what_the_example_hides(bug, shape, change):
    x, w = torch.randn(4, 8), torch.ones(8)
    check(gate(**bug), x, w)
    report = rejected(fuzz, gate(**bug), x, w, cases=100)
    assert report.passes_when == change and shape in (None, report.inputs["x"].shape)
    assert rejected(fuzz, gate(**bug), x, w, cases=1).saved == report.saved


def test_contracts():
    x = torch.randn(3, 4)
    assert rejected(check, custom(torch.sin, lambda g, x: g.mul_(x.cos())), x).kind == "mutation"
    assert rejected(check, custom(torch.sin, lambda g, x: g * x.data.cos_()), x).kind == "mutation"
    assert rejected(check, custom(lambda x: x.data.mul_(2).clone(), lambda g, x: 2 * g), x).kind == "mutation"
    assert rejected(check, custom(torch.sin, lambda g, x: (g * x.cos()).T), x).kind == "wrong-shape"
    assert "no gradient reaches" in rejected(check, custom(torch.sin, lambda g, x: None), x).reason
    check(lambda x: x.tanh_(), x)


def test_a_shared_workspace_shows_when_the_op_is_used_twice():
    workspace = torch.empty(70_000)
    op = custom(torch.sin, lambda g, x: workspace[: x.numel()].view(x.shape).copy_(g * x.cos()))
    check(op, torch.randn(5))
    assert rejected(fuzz, op, torch.randn(5)).passes_when == "the function is used only once in the graph"


def test_a_module_is_checked_by_name_and_left_as_it_was():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout(), torch.nn.Tanh())
    model[1].bias.requires_grad_(False)
    x, weight = torch.randn(4, 4), model[0].weight
    state, random = {name: value.clone() for name, value in model.state_dict().items()}, torch.get_rng_state()
    report = fuzz(model, x, cases=6)
    assert set(report.resolutions) == {"input", "0.weight", "0.bias", "1.weight"}
    assert list(report.unchecked) == ["1.bias"] and "only the example's shapes were tried" not in report.notes
    assert model[0].weight is weight and weight.grad is None and torch.equal(torch.get_rng_state(), random)
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert set(check(lambda x: model(x), x, wrt="model.0").resolutions) == {"model.0.weight", "model.0.bias"}


def test_a_global_module_is_checked_exactly_where_the_function_reads_it(monkeypatch):
    monkeypatch.setitem(globals(), "linear", torch.nn.Linear(3, 3, bias=False))

    class Model:
        def method(self, x):
            return linear(x)  # noqa: F821

    def nested(x):
        return sum(linear(row) for row in x)  # noqa: F821

    x = torch.randn(2, 3)
    assert set(check(nested, x).resolutions) == set(check(Model().method, x).resolutions) == {"x", "linear.weight"}
    assert set(check(lambda x: F.linear(x, x), x).resolutions) == {"x"}


def test_a_parameter_is_moved_away_from_its_initial_value():
    class Gate(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(3))

        def forward(self, x):
            return gate(dw=lambda g, x, w: (g * x.sin() * w).sum(0))(x, self.gain)

    check(Gate(), torch.randn(2, 3))
    assert rejected(fuzz, Gate(), torch.randn(2, 3)).mismatches[0].input == "gain"


def test_a_transformer_block_needs_no_setup():
    block = torch.nn.TransformerEncoderLayer(8, 2, 16)
    assert set(check(block, torch.randn(3, 2, 8)).resolutions) == {"src", *dict(block.named_parameters())}


def test_nested_arguments_and_results():
    @dataclasses.dataclass
    class Pair:
        big: object
        small: object

    def layer(pair, options, *, power, scale):
        small = custom(torch.sin, lambda g, x: g * x.cos() * scale)(pair.small[0])
        return {"pair": Pair(1e9 * pair.small[0] ** power, 1e-9 * small), "rest": (pair.big[options["pick"]], "text")}

    arguments = Pair(torch.randn(4), (torch.randn(3),)), {"pick": torch.tensor([0, 0, 2])}
    assert set(check(layer, *arguments, kwargs={"power": 2, "scale": 1}).resolutions) == {"pair.big", "pair.small[0]"}
    report = rejected(check, layer, *arguments, kwargs={"power": 2, "scale": 1.1})
    assert list(report.cotangents) == ["out.pair.small"] and report.mismatches[0].input == "pair.small[0]"


def test_wrt_and_requires_grad_choose_the_inputs():
    wrong_in_w, x, w = gate(dw=lambda g, x, w: w), torch.randn(2, 3), torch.randn(3)
    check(wrong_in_w, x, w, wrt=0)
    rejected(check, wrong_in_w, x, w, wrt=["w"])
    assert list(check(wrong_in_w, x.requires_grad_(), w).unchecked) == ["w"]
    with pytest.raises(UsageError, match="holds no floats"):
        check(lambda x, n: x * n, x, 2, wrt="n")


def test_labels_follow_the_shapes_and_stay_in_range():
    def loss(logits, labels):
        assert len(labels) == len(logits) and labels.max() < logits.shape[1]
        return F.cross_entropy(logits, labels, reduction="none")

    assert not fuzz(loss, torch.randn(3, 7).double(), torch.tensor([6, 0, 4]), cases=30).notes


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_gradients_are_conjugated(dtype):
    z = torch.randn(3, dtype=dtype)
    check(lambda z: (z.sin(), z.abs()), z, modes=["reverse", "forward"], order=2)
    check(custom(torch.sin, lambda g, z: g * z.cos().conj()), z)
    rejected(check, custom(torch.sin, lambda g, z: g * z.cos()), z)


def test_a_symmetrised_gradient_or_a_checked_sum_tells_the_domain_and_hides_no_wrong_rule():
    b, weights = torch.tensor([[2.0, 0.5], [0.5, 1.0]]).double(), torch.tensor([0.2, 0.3, 0.5]).double()

    def spectrum(x):
        return torch.linalg.eigvalsh(b @ x @ b)

    def cost(p):
        assert abs(p.sum() - 1) < 1e-6
        return p.square().sum() + (p.sum() - p.sum().detach())

    for right, x in ((spectrum, b.flip(0, 1)), (cost, weights / weights.sum())):
        assert "was kept" in fuzz(right, x, cases=10, seed=0).notes[0]
        with pytest.raises(GradientMismatch):
            check(lambda x, right=right: right((x + x.detach()) / 2), x)


def test_symmetry_is_kept_only_where_the_function_assumes_it():
    a = torch.tensor([[2.0, 0.5], [0.5, 1.0]]).double()
    assert "positive definite" in fuzz(torch.linalg.cholesky, a, cases=12).notes[0]
    fuzz(torch.linalg.cholesky, tensor("*batch n n", domain="positive_definite"), backend="torch", cases=8)
    rejected(fuzz, custom(torch.det, lambda g, a: g * a.det() * a.inverse()), a)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_reference_decides_16_bit_kernels(dtype):
    inputs, options = (torch.randn(4, 8).to(dtype), torch.randn(8).to(dtype)), {"reference": lambda x, w: x.sin() * w}
    assert fuzz(gate(only=dtype), *inputs, cases=25, **options).resolution < 0.25
    wrong = gate(dw=lambda g, x, w: 1.2 * (g * x.sin()).sum(0), only=dtype)
    assert rejected(check, wrong, *inputs, **options).mismatches[0].input == "w"
    assert rejected(check, gate(only=dtype), *inputs, reference=lambda x, w: x * w).kind == "forward-mismatch"
    with pytest.raises(UsageError, match="reference fails in double precision"):
        check(gate(only=dtype), *inputs, reference=gate(only=dtype))


@pytest.mark.parametrize("size", [3, 17])
def test_forward_mode_is_checked_on_request(size):
    def rule(t, x):
        return t * x.cos()

    x, both = torch.randn(size).double(), ["reverse", "forward"]
    assert set(check(custom(torch.sin, rule, rule), x, modes=both).resolutions) == {"arg0", "arg0 (forward mode)"}
    wrong = custom(torch.sin, rule, lambda t, x: 1.01 * rule(t, x))
    check(wrong, x)
    assert "forward mode" in rejected(check, wrong, x, modes=both).reason


def test_second_order_is_checked_on_request():
    x, wrong = torch.randn(4).double(), custom(torch.sin, lambda g, x: g * x.detach().cos())
    fuzz(custom(torch.sin, lambda g, x: g * x.cos()), x, order=2, cases=5)
    check(wrong, x)
    assert "second order" in rejected(fuzz, wrong, x, order=2).reason


def test_what_cannot_be_checked_is_listed():
    class Once(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(torch.autograd.function.once_differentiable(lambda ctx, grad: 2 * grad))

    x, sparse = torch.randn(3, 3), torch.eye(3).to_sparse()
    with pytest.warns(UserWarning, match="was not checked"):
        report = check(Once.apply, x, modes=["reverse", "forward"], order=2)
    assert set(report.unchecked) == {"forward mode", "second order"} and "once_differentiable" in str(report)
    with pytest.raises(Inconclusive, match="nothing could be checked"):
        check(Once.apply, x, modes="forward")
    assert list(check(lambda a, x: (a @ x, x.detach()), sparse, x).unchecked) == ["out[1]"]
    assert not check(torch.sparse.sum, sparse, order=2).unchecked


def test_infinite_masks_are_held():
    mask = torch.full((3, 3), -torch.inf).triu(1)
    fuzz(lambda x, mask: (x + mask).log_softmax(-1), torch.randn(3, 3), mask, cases=10)


@pytest.mark.parametrize("fn", [F.relu, F.elu, F.gelu, lambda x: x.amax(-1), lambda x: x.norm(dim=-1), torch.sqrt])
def test_kinks_and_singularities_raise_no_alarm(fn):
    fuzz(fn, torch.rand(3, 5) + 0.1, cases=25)
