"""Faults that a norm, a doubt or a rough gradient could hide, each beside its twin with the right rule."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from checking import custom

from fuzzgrad import GradientMismatch, Inconclusive, check, fuzz
from fuzzgrad.functions.arguments import Request
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import REVERSE, FunctionChecker

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.framework, pytest.mark.filterwarnings("error::UserWarning")]


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def kind(run, *arguments, **options):
    try:
        return run(*arguments, **options).kind or "pass"
    except GradientMismatch as error:
        return error.report.kind
    except Inconclusive:
        return "inconclusive"


def sine(factor):
    return custom(torch.sin, lambda g, x: g * x.cos() * factor)


@pytest.mark.parametrize("run", [check, lambda *arguments: fuzz(*arguments, cases=10)], ids=["check", "fuzz"])
def test_a_backward_pass_in_half_precision_is_imprecise_and_a_steady_error_of_that_size_is_wrong(run):
    rough = custom(torch.sin, lambda g, x: (g * x.cos()).bfloat16().float())

    assert kind(run, sine(1), normal(12)) == "pass"
    with pytest.warns(UserWarning, match="imprecise"):
        assert kind(run, rough, normal(12)) == "imprecise"
    assert kind(run, sine(1.003), normal(12)) == "wrong-gradient"


def test_rounding_is_told_from_a_steady_error_whichever_direction_showed_it():
    """The gradient is a multiple of one vector, so some random directions lie almost across its error."""
    x, weights = torch.tensor([[0.5, -0.8, -1.5], [0.3, 0.9, -1.1]], dtype=torch.float64)
    rough = custom(torch.sin, lambda g, y: (g * y.cos()).half().double())

    def kinds(op):
        return {kind(check, lambda x: op(x @ weights), x, seed=seed) for seed in range(60)}

    with pytest.warns(UserWarning, match="imprecise"):
        assert kinds(rough) == {"imprecise"}
    assert kinds(sine(1.0003)) == {"wrong-gradient"}


def test_a_float32_constant_is_imprecise_without_a_warning():
    report = check(torch.nn.functional.hardsigmoid, normal(5, dtype=torch.float64))

    assert (report.verdict, report.kind) == ("pass", "imprecise")


def test_a_sum_that_is_kept_in_bfloat16_is_wrong_though_float64_cures_it():
    def running(g, b):
        total = torch.zeros_like(b)
        for row in g.abs():
            total += row
        return total

    def broadcast(backward):
        return lambda b: custom(lambda b: b.expand(2000, -1).clone(), backward)(b).sum(0)

    b = normal(1, dtype=torch.bfloat16)
    signed = broadcast(lambda g, b: running(g, b) * g[0].sign())

    assert kind(check, broadcast(lambda g, b: g.sum(0)), b, reference=lambda b: 2000 * b) == "pass"
    assert kind(check, signed, b, reference=lambda b: 2000 * b) == "wrong-gradient"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("sign", "expected"), [(1, "pass"), (-1, "wrong-gradient")])
def test_a_sign_that_is_flipped_in_a_tail(sign, expected, dtype):
    op = custom(torch.exp, lambda g, x: g * x.exp() * torch.where(x < -16, sign, 1))

    assert kind(fuzz, op, normal(6, dtype=dtype), cases=100) == expected


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("tail", "sign", "expected"), [(1e-17, 1, "pass"), (1e-10, 1, "pass"), (1e-10, -1, "wrong-gradient")]
)
def test_a_tail_that_is_rounded_away_inside_a_residual(tail, sign, expected, seed):
    same = custom(torch.clone, lambda g, x: sign * g)

    def residual(x):
        return (1 + 1e7 * tail * x[0].sin() + tail * same(x[1])) - 1 + tail * same(x[1])

    assert kind(check, residual, torch.tensor([0.5, 1.3], dtype=torch.float64), seed=seed) == expected


SURROUNDINGS = {
    "a masked logit": lambda op: (
        lambda x, mask: (op(x) + mask).log_softmax(0),
        normal(3),
        torch.tensor([0, 0, -torch.inf]),
    ),
    "a kink in another input": lambda op: (lambda a, b: op(a).sum() + b.abs().sum(), normal(3), torch.zeros(2)),
    "a large float16 value": lambda op: (lambda x: op(x / 300) * 300, torch.tensor([300, 150, 10]).half()),
}


@pytest.mark.parametrize("call", SURROUNDINGS.values(), ids=SURROUNDINGS)
def test_nan_is_reported_whatever_else_is_singular(call):
    assert kind(check, *call(sine(1))) in ("pass", "inconclusive")
    assert kind(check, *call(sine(torch.nan))) == "non-finite"


def test_nan_that_comes_from_a_singular_point_of_another_input_is_no_failure():
    assert kind(check, lambda a, b: (a * b).sqrt(), normal(3).abs() + 1, torch.zeros(3)) == "inconclusive"


def test_nan_is_excused_only_where_it_can_come_from_an_overflow():
    x, always_nan = torch.tensor([0, 0, 300.0, 300.0]).half(), custom(torch.prod, lambda g, x: g * x * torch.nan)

    assert kind(check, lambda x: x.prod(), x) in ("pass", "inconclusive")
    assert kind(check, lambda x: x.prod(), x / 200) == "pass"
    assert kind(check, always_nan, x / 200) == "non-finite"


def test_a_double_backward_that_raises_is_a_failure():
    def twice(rule):
        return custom(torch.sin, lambda g, x: g * custom(torch.cos, rule)(x))

    x = normal(3, dtype=torch.float64)

    assert kind(check, twice(lambda g, x: -g * x.sin()), x, order=2) == "pass"
    assert kind(check, twice(lambda g, x: g[7]), x, order=2) == "backward-error"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(custom(torch.sin, lambda g, x: torch.from_numpy((g * x.cos()).numpy())), x, order=2)
    assert "second order was not checked" in str(caught[0].message)


def test_many_small_kinks_in_float32_raise_no_alarm_and_hide_no_wrong_rule():
    weight = normal(400, 6)

    def network(op):
        return lambda x: (op(x) @ weight.T.to(x.dtype)).relu().sum(-1)

    assert kind(check, network(sine(1)), normal(20, 6)) == "pass"
    assert kind(check, network(sine(1.02)), normal(20, 6)) == "wrong-gradient"


@pytest.mark.parametrize(("sign", "expected"), [(1, range(1)), (-1, range(10, 21))])
def test_noise_that_drives_the_steps_beyond_a_bend_raises_no_alarm(sign, expected):
    def fails(seed, offset):
        start = np.random.default_rng(seed).normal(size=6).astype(np.float32)

        def f(x):
            x = x.astype(np.float32)
            return np.tanh(30 * (x - start)) + ((1237.77 * x + offset) - offset - 1237.77 * x)

        try:
            check(f, start, jac=lambda x: np.diag(sign * 30 / np.cosh(30 * (x - start)) ** 2), seed=seed)
        except (GradientMismatch, Inconclusive) as error:
            return isinstance(error, GradientMismatch)
        return False

    assert sum(fails(seed, offset) for seed in range(20) for offset in [1e5, *[4e6] * (sign > 0)]) in expected


def test_an_output_that_torch_holds_constant_is_not_differentiated_alone():
    def with_mean(op):
        return lambda x: (op(x), x.mean().detach())

    def counting(x, calls):
        calls.data += 1
        return with_mean(torch.sin)(x)

    assert list(fuzz(with_mean(sine(1)), normal(3), cases=20, seed=0).unchecked) == ["out[1]"]
    assert list(check(with_mean(torch.sin), normal(3), modes=["reverse", "forward"], order=2).unchecked) == ["out[1]"]
    assert "out[1]" in check(counting, normal(3).requires_grad_(), args=(torch.zeros(1),)).unchecked
    with pytest.raises(GradientMismatch) as caught:
        fuzz(with_mean(custom(torch.sin, lambda g, x: g * x.cos() * x.sign())), normal(3).abs(), seed=0)
    assert list(caught.value.report.cotangents) == ["out[0]"]


@pytest.mark.parametrize("scale", [1e3, 1e6])
def test_a_term_that_the_first_derivative_rounds_away_is_no_fault_of_the_second(scale):
    def softmax(x):
        return x.softmax(0)

    half_curved = custom(torch.log, lambda g, x: g * (1 / x + 1 / x.detach()) / 2)
    x = torch.linspace(1, 2, 5, dtype=torch.float64)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kinds = {kind(check, softmax, x * gap, order=2, seed=seed) for gap in (90, 150, 200) for seed in range(4)}
    assert "wrong-gradient" not in kinds
    assert kind(check, half_curved, x * scale, order=2) == "wrong-gradient"


def test_an_input_with_no_finite_element_leaves_the_others_checked():
    mask = torch.full((3,), -torch.inf)

    assert kind(check, lambda x, m: sine(1)(x) + m.exp(), normal(3), args=(mask,)) == "pass"
    assert kind(check, lambda x, m: sine(2)(x) + m.exp(), normal(3), args=(mask,)) == "wrong-gradient"


def test_equal_cotangents_do_not_make_a_kink_smooth():
    def failure(op):
        call = UserCall(Request(lambda x: torch.stack([op(x), -op(x)]), (torch.zeros(3).double(),)), seed=0)
        with call.running():
            call.discover()
            call.choose_live()
            case = replace(call.example(), cotangents={"out": np.ones((2, 3))})
            return FunctionChecker(call, [REVERSE], 1e-6)(case).failure

    assert failure(lambda x: x.square().sqrt()) is None
    assert failure(custom(torch.sin, lambda g, x: g * x.cos() * x / x)).kind == "non-finite"


def test_a_second_derivative_that_is_only_rounding_is_no_failure():
    """The solution is the identity for every matrix."""
    a = torch.tensor([[0.4, 0.1, -0.7], [-0.1, 0.2, -1.2], [0.6, -0.1, -0.2]], dtype=torch.float64)

    def kinds(f):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return {kind(check, f, a, order=2, seed=seed) for seed in range(4)}

    assert "wrong-gradient" not in kinds(lambda a: torch.linalg.lstsq(a, a, driver="gelsd")[0])
    assert kinds(lambda a: custom(torch.sin, lambda g, x: g * x.detach().cos())(a) - a.sin()) == {"wrong-gradient"}


def test_an_error_of_its_own_at_a_kink_is_not_blamed_for_another_nearby():
    def backward(g, x):
        raise KeyError if x.all() else ZeroDivisionError

    assert kind(check, custom(torch.abs, backward), torch.zeros(2)) == "inconclusive"
    assert kind(check, custom(torch.abs, backward), torch.ones(2)) == "backward-error"


def test_a_result_that_is_cast_to_bfloat16_is_differenced_as_such():
    """Small steps move only the zeros, so the slope seems to be that of a few elements."""
    x = torch.tensor([3.77, 0, 0, 0, -0.562, 0], dtype=torch.float64)

    assert "wrong-gradient" not in {kind(check, torch.Tensor.bfloat16, x, seed=seed) for seed in range(12)}
    assert kind(check, lambda x: custom(torch.clone, lambda g, x: -g)(x).bfloat16(), x) == "wrong-gradient"


def test_a_second_derivative_of_zero_may_keep_the_last_digits_of_the_first():
    def line(curvature):
        slope = custom(torch.ones_like, lambda g, x: g * curvature)
        return custom(torch.clone, lambda g, x: g * slope(x))

    x = torch.tensor([1.0, 0.5], dtype=torch.float64)

    with pytest.warns(UserWarning, match="rounding of the first derivative"):
        assert kind(check, line(1e-12), x, order=2) == "imprecise"
    assert kind(check, line(1e-8), x, order=2) == "wrong-gradient"


def test_a_huge_gradient_that_changes_with_each_rounding_is_not_taken_for_a_rounded_zero():
    def scrambled(g, x):
        return g * 1e6 * torch.sin(1e4 * g.float()).to(g.dtype)

    x = normal(20, dtype=torch.bfloat16)

    assert kind(check, custom(torch.tanh, scrambled, only=torch.bfloat16), x, reference=torch.tanh) == "wrong-gradient"
