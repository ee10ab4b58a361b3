"""The torch back end against the real framework."""

import tempfile
from dataclasses import replace

import numpy as np
import pytest
from cells import X, floats, observed, one_call, program, single_op_programs

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.torch import BACKEND, table
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.ops.reference import is_regular
from fuzzgrad.program.dtypes import FLOATS
from fuzzgrad.program.graph import Leaf, Node, Program

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.framework


def judge(case, mode="eager", backend=BACKEND):
    return ProgramChecker(Target("torch", mode), backend)(case)


def with_op(name, function):
    return replace(BACKEND, table=lambda torch, F, seeded: {**table(torch, F, seeded), name: function})


def sine(backward=torch.cos, forward_mode=torch.cos):
    """A sine with these slopes in its two rules."""

    class Sine(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return torch.sin(x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, g):
            return g * backward(*ctx.saved_tensors)

        @staticmethod
        def jvp(ctx, t):
            return t * forward_mode(*ctx.saved_tensors)

    return with_op("sin", Sine.apply)


@pytest.mark.parametrize("mode", ["eager", "jvp", "second_order", "vmap", "aot_eager"])
def test_each_mode_passes_right_programs(mode):
    for op in ("layer_norm", "getitem", "cross_entropy"):
        (case,) = single_op_programs(BACKEND, op, "float64", 1, max_size=12)

        assert judge(case, mode).verdict == "pass", case


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_dtype_is_used_and_passes(dtype):
    (case,) = single_op_programs(BACKEND, "conv2d", dtype, 1)
    checker = ProgramChecker(Target("torch"))

    assert observed(checker, case, "eager").outputs[0].dtype == FLOATS[dtype]
    assert checker(case).verdict == "pass"


@pytest.mark.parametrize("layout", ["fortran", "strided"])
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_tensor_keeps_the_strides_of_its_array(layout, dtype):
    array = Leaf(X.astype(FLOATS[dtype]), layout=layout).array()

    assert BACKEND.module.tensor(array, "cpu").stride() == tuple(n // array.itemsize for n in array.strides)


def triplet(dtype, anchor):
    operands = (np.array(x).astype(FLOATS[dtype]) for x in ([anchor, 2.0], [1.0, 4.0], [0.0, 6.0]))
    return one_call("triplet_margin_loss", *operands, margin=0.5)


def test_a_hinge_within_the_rounding_of_its_distances_is_no_regular_point():
    assert not is_regular(triplet("bfloat16", 828.0))


@pytest.mark.parametrize(("dtype", "anchor"), [("float32", -828.0), ("bfloat16", -20.0)])
def test_a_hinge_clear_of_that_rounding_passes_and_its_wrong_rule_fails(dtype, anchor):
    def doubled(*operands, **attrs):
        loss = torch.nn.functional.triplet_margin_loss(*operands, **attrs)
        return 2 * loss - loss.detach()

    case, wrong = triplet(dtype, anchor), with_op("triplet_margin_loss", doubled)

    assert is_regular(case) and judge(case).verdict == "pass"
    assert judge(case, backend=wrong).kind == "wrong-gradient"


def test_a_wrong_backward_rule_fails():
    outcome = judge(one_call("sin", X), backend=sine(backward=lambda x: 1.01 * torch.cos(x)))

    assert (outcome.kind, outcome.mode) == ("wrong-gradient", "eager")


@pytest.mark.parametrize(
    ("mode", "rules"),
    [
        ("jvp", {"forward_mode": lambda x: 1.01 * torch.cos(x)}),
        ("second_order", {"backward": lambda x: torch.cos(x.detach())}),
    ],
)
def test_a_rule_that_is_wrong_in_one_mode_fails_there(mode, rules):
    case, backend = one_call("sin", X), sine(**rules)

    outcome = judge(case, mode, backend)

    assert (outcome.kind, outcome.mode) == ("wrong-gradient", mode)
    assert judge(case, "eager", backend).verdict == "pass"


def test_vmap_catches_a_batching_rule_that_mixes_up_members():
    class Reversing(torch.autograd.Function):
        forward = staticmethod(lambda g: g.clone())
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        vmap = staticmethod(lambda info, axes, g: (g.flip(axes[0]), axes[0]))

    backend = sine(backward=lambda x: Reversing.apply(torch.cos(x)))

    outcome = judge(one_call("sin", X), "vmap", backend)

    assert (outcome.kind, outcome.mode) == ("wrong-gradient", "vmap")


def test_a_gradient_that_is_wrong_only_when_compiled_is_a_mode_mismatch():
    def drifting(x):
        return torch.sin(x) + 0.01 * (x - x.detach()) if torch.compiler.is_compiling() else torch.sin(x)

    outcome = judge(one_call("sin", X), "aot_eager", with_op("sin", drifting))

    assert (outcome.kind, outcome.mode) == ("mode-mismatch", "aot_eager")


def test_programs_past_the_recompile_limit_are_still_compiled():
    with torch._dynamo.config.patch(recompile_limit=1):
        verdicts = [judge(one_call(op, X), "aot_eager").verdict for op in ("sin", "cos", "tanh")]

    assert verdicts == ["pass"] * 3


def test_a_silent_fallback_to_eager_is_no_pass():
    with torch.compiler.set_stance("force_eager"):
        outcome = judge(one_call("sin", X), "aot_eager")

    assert outcome.verdict == "unsupported"
    assert "eagerly" in outcome.reason


@pytest.mark.skipif(bool(BACKEND.modes["inductor"].obstacle()), reason="no C++ compiler")
def test_inductor_builds_its_kernels_in_the_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inherited"))

    # Probing for vector instructions and precompiling headers pay off only over many programs.
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}):
        outcome = judge(one_call("sin", X), "inductor")

    assert outcome.verdict == "pass"
    assert list(tmp_path.glob("torchinductor_*/*/*.so"))


def test_inductor_is_unavailable_without_a_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")

    assert "no-such-compiler" in BACKEND.modes["inductor"].obstacle()


@pytest.mark.parametrize(
    ("mode", "case"),
    [
        ("eager", one_call("gammainc", np.abs(X), np.abs(X) + 1)),
        ("eager", one_call("setitem", X[0], X[1], key=(np.array([0, 0, 1]),))),
        ("jvp", one_call("pdist", X)),
        ("second_order", one_call("pdist", X)),
        ("second_order", one_call("scatter_reduce", X[0], np.array([1, 1]), np.zeros(2), axis=0, reduce="prod")),
        ("vmap", one_call("gaussian_nll_loss", X, X + 1, np.abs(X))),
        ("aot_eager", one_call("gaussian_nll_loss", X, X + 1, np.abs(X))),
    ],
)
def test_a_refusal_is_unsupported(mode, case):
    assert judge(case, mode).verdict == "unsupported"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_terms_that_cancel_inside_a_rule_are_no_finding(dtype):
    # The cosine of two vectors of one element is constant, and its rule subtracts terms of size 1 / |x|.
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x, y = (Leaf(rng.uniform(0.025, 0.06, (3, 1)).astype(dtype), variable=True) for _ in range(2))
        case = Program((x, y, Node("cosine_similarity", (0, 1), {"axis": 1})), (2,), (Leaf(np.ones(3, dtype)),))

        assert is_regular(case)
        assert judge(case).passed


def test_an_in_place_op_on_a_constant_is_unsupported_under_vmap():
    constant, x = Leaf(np.array([3.0, 4.0])), Leaf(np.array([1.0, 2.0]), variable=True)
    case = Program((constant, x, Node("arctan2", (0, 1), spelling=1)), (2,), (constant,))

    assert ProgramChecker(Target("torch", "vmap"))(case).verdict == "unsupported"
    assert ProgramChecker(Target("torch"))(case).verdict == "pass"


def single(values):
    return np.array(values, np.float32)


MASKED = np.array([1.0, 38.0], np.float16)
IMPRECISE = {
    "a group of one, whose scale and shift cancel": one_call(
        "group_norm", single([[0.1, 2.0], [3.0, 0.4]]), single([1.0, 799.0]), eps=0.001, num_groups=2
    ),
    "a factor beyond float16, times an exact zero": program(MASKED, Node("kl_div_loss", (0, 0), {"log_target": True})),
    "a float32 constant in a rule, beside a term that cancels it": program(
        np.array(-0.2), np.array(2.0), Node("multiply", (0, 1)), Node("hardsigmoid", (1,)), outputs=(2, 3)
    ),
    "two cotangents that overflow when they are cast to float16": program(
        np.array(61, np.float16),
        *[Node("cast", (0,), {"dtype": "float32"})] * 2,
        Node("kl_div_loss", (1, 2), {"log_target": True}),
    ),
    "sinc near zero": one_call("sinc", single([0.011, -0.017, 0.02])),
    "logcumsumexp of large values": one_call("logcumsumexp", single([790.0, 800.0, 801.5, 799.0]), axis=0),
}


@pytest.mark.parametrize("case", IMPRECISE.values(), ids=IMPRECISE)
def test_an_imprecise_formula_is_no_failure_and_a_wrong_rule_beside_it_is(case):
    count = len(case.steps)
    both = program(*case.steps, X.astype(case.dtype), Node("sin", (count,)), outputs=(*case.outputs, count + 1))

    assert not any(ProgramChecker(Target("torch"))(case, seed).failed for seed in range(50))
    assert judge(both, backend=sine(backward=lambda x: -torch.cos(x))).kind == "wrong-gradient"


def test_a_member_of_a_batch_that_leaves_the_domain_is_no_finding():
    case = program(
        np.array([30.0]), Leaf(-29.5), np.array([0.5]), Node("add", (0, 1)), Node("binary_cross_entropy", (3, 2))
    )

    assert judge(case, "vmap").verdict == "pass"


def test_a_float32_constant_in_a_rule_is_imprecise():
    assert judge(one_call("hardsigmoid", X)).kind == "imprecise"


def test_a_second_derivative_of_zeros_without_memory_is_read_as_zeros():
    parts = [floats(2, 2) * k for k in (1, 2, 3)]
    case = program(*parts, Node("stack", (0, 1, 2), {"axis": 2}), Node("norm", (3,), {"axis": (0, 1), "ord": -1}))

    assert ProgramChecker(Target("torch", "second_order"))(case).verdict == "pass"
