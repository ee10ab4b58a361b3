"""Ordinary training code: the right rule passes with all its inputs checked, and a wrong one fails."""

import warnings

import numpy as np
import pytest

from fuzzgrad import GradientMismatch, Inconclusive, check, fuzz

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
nn = torch.nn
pytestmark = pytest.mark.framework
twins = pytest.mark.parametrize("factor", [1.0, 1.2], ids=["right", "wrong"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Scaled(torch.autograd.Function):
    """The identity, whose rule is right if `factor` is 1."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor, None


def expect(factor, names, *args, run=check, imprecise=False, **options):
    """A pass of exactly these inputs without a warning, or else a failure."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*is imprecise" if imprecise else "$^")
        if factor == 1:
            assert set(run(*args, **options).resolutions) == set(names)
        else:
            with pytest.raises(GradientMismatch) as caught:
                run(*args, **options)
            assert caught.value.report.kind == "wrong-gradient"


@twins
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(factor, reentrant):
    layer = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.2), nn.Tanh())

    def model(x):
        return checkpoint(lambda x: Scaled.apply(layer(x), factor), x, use_reentrant=reentrant)

    expect(factor, ["x", "layer.0.weight", "layer.0.bias"], model, torch.randn(4, 3), run=fuzz, cases=8)


@twins
def test_a_tensor_outside_any_module_is_found_inside_a_reentrant_checkpoint(factor):
    gain = torch.randn(3, requires_grad=True)

    def model(x):
        return checkpoint(lambda x: x * Scaled.apply(gain, factor), x, use_reentrant=True)

    expect(factor, ["x", "gain"], model, torch.randn(3))


@pytest.mark.parametrize("factor", [1.0, 2.0], ids=["right", "wrong"])
def test_autocast(factor):
    layer = nn.Sequential(nn.Linear(4, 8), nn.Tanh())

    def model(x):
        with torch.autocast("cpu", torch.bfloat16):
            return layer(Scaled.apply(x, factor))

    expect(factor, ["x", "layer.0.weight", "layer.0.bias"], model, torch.randn(5, 4))


@twins
def test_a_reversible_layer(factor):
    inner = nn.Linear(3, 3).double()

    class Coupling(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(b)
            return a + inner(b).tanh()

        @staticmethod
        def backward(ctx, grad):
            with torch.enable_grad():
                b = ctx.saved_tensors[0].detach().requires_grad_()
                inner(b).tanh().backward(grad * factor)
            return grad, b.grad

    a, b = torch.randn(2, 2, 3).double()
    expect(factor, ["a", "b", "inner.weight", "inner.bias"], lambda a, b: Coupling.apply(a, b), a, b)
    assert inner.weight.grad is None


@twins
def test_an_adaptive_adjoint_solver(factor):
    odeint = pytest.importorskip("torchdiffeq").odeint_adjoint

    class Field(nn.Linear):
        def forward(self, t, y):
            return Scaled.apply(super().forward(y).tanh(), factor)

    field = Field(2, 2, bias=False).double()

    def solve(y):
        return odeint(field, y, torch.tensor([0.0, 0.5], dtype=y.dtype))[-1]

    expect(factor, ["y", "field.weight"], solve, torch.randn(2).double(), imprecise=True)


@pytest.mark.parametrize("clips", [False, True])
def test_a_small_offset_or_a_clip_that_barely_bites_is_no_solver(clips):
    limits = []

    class Slip(Scaled):
        @staticmethod
        def backward(ctx, grad):
            limits.append(grad.abs().max() - 1e-4)
            return grad.clamp(-limits[0], limits[0]) if clips else grad + 1e-4, None

    for seed in range(60 if clips else 1):
        limits.clear()
        expect(0, [], lambda x: Slip.apply(x, 1.0), torch.randn(3).double(), seed=seed)


@twins
def test_a_compiled_function_that_has_been_trained(factor):
    layer = nn.Linear(3, 3)
    compiled = torch.compile(lambda x: Scaled.apply(layer(x).sin().sin(), factor), backend="aot_eager")
    compiled(torch.randn(2, 3, requires_grad=True)).sum().backward()
    expect(factor, ["x", "layer.weight", "layer.bias"], lambda x: compiled(x), torch.randn(2, 3))


@twins
def test_an_empty_batch(factor):
    layer = nn.Linear(3, 2)
    call = (lambda x: Scaled.apply(layer(x), factor)), torch.randn(0, 3)
    expect(factor, ["x", "layer.weight", "layer.bias"], *call, run=fuzz, cases=20)


@pytest.mark.parametrize("offset", [0, 1e-3])
def test_a_bias_before_a_batch_norm_has_a_gradient_of_zero(offset):
    class Shifted(torch.autograd.Function):
        """Float64 cures this error too, but rounding is far smaller."""

        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad + offset * (grad.dtype == torch.float32)

    norm, x = nn.BatchNorm1d(3, affine=False), torch.randn(16, 3)
    call = (lambda bias: norm(x.to(bias.dtype) + Shifted.apply(bias))), torch.randn(3)
    expect(1 + offset, ["bias"], *call, run=fuzz, cases=30)


@twins
def test_an_attention_layer_with_every_weight_in_a_tail(factor):
    """Its norm takes nearly equal numbers, whose rounding is far above that of the inputs."""
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)
    with torch.no_grad():
        for p in layer.parameters():
            p.normal_().abs_().add_(20)
    weight = layer.self_attn.out_proj.weight.detach()

    def model(weight):
        own = {name: p.to(weight.dtype) for name, p in layer.named_parameters()}
        own["self_attn.out_proj.weight"] = Scaled.apply(weight, 1 + 10 * (factor - 1))
        return torch.func.functional_call(layer, own, (x.to(weight.dtype),))

    x = torch.randn(5, 2, 8).abs() + 17
    expect(factor, ["weight"], model, weight, wrt="weight", imprecise=True)


@twins
@pytest.mark.parametrize("where", ["registry", "attribute", "bare"])
def test_parameters_are_found_from_the_graph(factor, where):
    class Holder:
        pass

    layer, holder, gain = nn.Linear(3, 2), Holder(), torch.randn(3, requires_grad=True)
    holder.parts, registry = [layer], {"net": {"head": layer}}

    def scaled(module, x):
        return nn.functional.linear(x, Scaled.apply(module.weight, factor))

    function, name = {
        "registry": (lambda x: scaled(registry["net"]["head"], x), "registry.net.head.weight"),
        "attribute": (lambda x: scaled(holder.parts[0], x), "holder.parts[0].weight"),
        "bare": (lambda x: x * Scaled.apply(gain, factor), "gain"),
    }[where]
    expect(factor, ["x", name], function, torch.randn(4, 3))


def test_a_saved_case_is_found_after_its_function_gains_inputs():
    gain = torch.randn(3)

    def function(x):
        return gain * Scaled.apply(x, 2.0 if len(x) > 8 else 1.0)

    with pytest.raises(GradientMismatch):
        fuzz(function, torch.randn(2, 3))
    gain.requires_grad_()
    with pytest.raises(GradientMismatch, match="saved case") as caught:
        fuzz(function, torch.randn(2, 3), cases=1)
    assert "gain" in caught.value.report.inputs


def test_what_needs_a_gradient_and_goes_unchecked_gives_a_warning():
    weight = torch.randn(3, requires_grad=True)
    earlier = weight.exp()
    with pytest.warns(UserWarning, match="was not checked.*computed before the call"):
        assert list(check(lambda x: x * earlier, torch.randn(3)).resolutions) == ["x"]


@twins
@pytest.mark.parametrize("layout", ["to_sparse_coo", "to_sparse_csr"])
def test_a_sparse_input_is_checked_on_its_pattern(factor, layout):
    def product(a, x):
        return Scaled.apply(torch.sparse.mm(a, x), factor)

    a = getattr(torch.randn(3, 4).double().triu(), layout)().requires_grad_()
    expect(factor, ["a", "x"], product, a, torch.randn(4, 2).double(), run=fuzz, cases=6)


@twins
@pytest.mark.parametrize("layout", ["to_sparse_coo", "to_sparse_csr", "to_sparse_csc"])
def test_a_sparse_input_is_checked_at_second_order(factor, layout):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            return grad * Scaled.apply(ctx.saved_tensors[0].cos(), factor)

    a = getattr(torch.randn(3, 4).double().triu(), layout)().requires_grad_()
    names = ["a", "a (second order)", "cotangent of out (second order)"]
    expect(factor, names, lambda a: Sine.apply(a.to_dense()), a, order=2)


@twins
def test_one_tensor_given_twice_stays_one(factor):
    x = torch.randn(3)
    expect(factor, ["a", "b"], lambda a, b: Scaled.apply(a * b, factor if a is b else 1.0), x, x)


@pytest.mark.parametrize("wrong", [None, "backward", "jvp"])
def test_second_order_covers_every_nesting(wrong):
    class Sine(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x.sin()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return grad * (x.detach() if wrong == "backward" else x).cos()

        @staticmethod
        def jvp(ctx, tangent):
            (x,) = ctx.saved_tensors
            return tangent * (x.detach() if wrong == "jvp" else x).cos()

    options = {"modes": ["reverse", "forward"], "order": 2}
    if wrong is None:
        names = check(torch.sin, torch.randn(3).double(), **options).resolutions
        assert len([name for name in names if name.startswith("arg0 (second order")]) == 4
    else:
        with pytest.raises(GradientMismatch, match="reverse over forward" if wrong == "jvp" else "second order, f"):
            check(Sine.apply, torch.randn(3).double(), **options)


def test_a_mode_that_raises_is_a_failure_and_one_that_is_refused_is_a_warning():
    class Broken(Scaled):
        @staticmethod
        def jvp(ctx, tangent, _):
            return tangent[99]

    with pytest.raises(GradientMismatch, match="IndexError"):
        check(lambda x: Broken.apply(x, 1.0), torch.randn(3), modes="forward")
    with pytest.warns(UserWarning, match="forward mode was not checked"):
        check(lambda x: Scaled.apply(x, 1.0), torch.randn(3), modes=["reverse", "forward"])


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_result_with_no_finite_value_decides_nothing(value):
    with pytest.raises(Inconclusive):
        check(lambda x: x + value, torch.randn(3))


def linear_stack(factors):
    """Five inputs, and a gradient that is off by the factor for its dtype."""
    torch.manual_seed(0)
    first, second = nn.Linear(16, 32), nn.Linear(32, 16)
    return lambda x: Scaled.apply(second(first(x).relu()), factors.get(x.dtype, 1.0)), torch.randn(8, 16)


def test_the_inputs_of_a_float32_module_pass_together():
    report = check(*linear_stack({}))

    assert len(report.resolutions) == 5 and report.resolution <= 5e-4 and report.calls < 90


@pytest.mark.parametrize("factors", [{torch.float32: 1.002, torch.float64: 1.002}, {torch.float32: 1.1}])
def test_a_float32_module_fails_whether_or_not_float64_shares_its_fault(factors):
    with pytest.raises(GradientMismatch):
        check(*linear_stack(factors))


def test_a_gap_to_float64_that_float32_is_too_coarse_to_prove_is_a_warning():
    torch.manual_seed(0)
    block, x = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), torch.randn(2, 8, 32)

    def off_in_float32(factor):
        return lambda x: block(Scaled.apply(x, factor if x.dtype == torch.float32 else 1.0))

    # Whether float32 can prove the largest of these gaps depends on the processor's kernels.
    with pytest.warns(UserWarning) as warned:
        assert {check(off_in_float32(factor), x).kind for factor in (1.0002, 1.0003, 1.0005)} == {"imprecise"}
    assert any("from that in float64" in str(each.message) for each in warned)
    assert check(off_in_float32(1.0), x).kind is None
