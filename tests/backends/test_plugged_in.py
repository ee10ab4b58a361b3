"""The back ends that stand on the public plug-in interface alone, on the real frameworks."""

import ast
from pathlib import Path

import numpy as np
import pytest
from cells import X, floats, judge_with, one_call, program, verdict

from fuzzgrad import backends
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.program.graph import Leaf, Node

LEAST_OPS = {"tensorflow": 200, "mlx": 150, "paddle": 240}
CELLS = [(name, mode) for name in LEAST_OPS for mode in find_backend(name).modes]
framework = pytest.mark.framework


def sources(name):
    return {path.name: path.read_text() for path in (Path(backends.__file__).parent / name).glob("*.py")}


@pytest.mark.parametrize("name", LEAST_OPS)
def test_it_imports_only_public_names(name):
    for text in sources(name).values():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("fuzzgrad") for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module == "fuzzgrad.backends":
                assert {alias.name for alias in node.names} <= set(backends.__all__)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("fuzzgrad"):
                assert node.module.startswith(f"fuzzgrad.backends.{name}")
    assert type(find_backend(name)) is backends.Backend and "hooks.py" not in sources(name)


@pytest.mark.parametrize("name", LEAST_OPS)
def test_it_is_a_large_table_and_a_short_driver(name):
    assert len(find_backend(name).spellings) >= LEAST_OPS[name]
    assert len(sources(name)["driver.py"].splitlines()) < 100


def composition(dtype):
    x = X.astype(dtype) * (1 - 0.5j if "complex" in dtype else 1)
    return program(x, x[0] / 2, Node("subtract", (0, 1)), Node("sin", (2,)), Node("tanh", (3,)), outputs=(3, 4))


@framework
@pytest.mark.parametrize(("name", "mode"), CELLS)
def test_right_rules_pass_in_each_mode(name, mode):
    pytest.importorskip(name)

    assert verdict(composition("float64"), backend=name, mode=mode) == "pass"


@framework
@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name in LEAST_OPS for dtype in find_backend(name).dtypes]
)
def test_right_rules_pass_in_each_dtype(name, dtype):
    pytest.importorskip(name)

    assert verdict(composition(dtype), backend=name) == "pass"


@framework
@pytest.mark.parametrize(("name", "mode"), CELLS)
def test_a_rule_that_is_one_percent_off_fails_in_each_mode(name, mode):
    pytest.importorskip(name)
    driver = find_backend(name).module
    xp, constant = {
        "tensorflow": lambda: (driver.tf, driver.tf.stop_gradient),
        "mlx": lambda: (driver.mx, driver.mx.stop_gradient),
        "paddle": lambda: (driver.paddle, lambda x: x.detach()),
    }[name]()
    skewed = judge_with(find_backend(name), mode, sin=lambda x: xp.sin(x) + (x - constant(x)) / 128)

    assert skewed(one_call("sin", X)).kind == "wrong-gradient"


@framework
def test_mlx_losing_a_cotangent_is_blamed_on_the_array_that_is_returned_twice():
    pytest.importorskip("mlx")

    def twice(op):
        return verdict(program(X, Node("sin", (0,)), Node(op, (1,)), outputs=(1, 2)), backend="mlx")

    assert (twice("alias"), twice("atleast_1d")) == ("wrong-gradient", "pass")


@framework
def test_a_negative_index_reaches_tensorflow_which_refuses_it():
    pytest.importorskip("tensorflow")
    taken = [verdict(one_call("take", X, np.array([k]), axis=1), backend="tensorflow") for k in (2, -1)]

    assert taken == ["pass", "unsupported"]


@framework
def test_paddle_may_refuse_a_second_derivative_but_not_stumble_over_one():
    pytest.importorskip("paddle")
    x = np.arange(1.0, 9.0).reshape(2, 2, 2)
    pooled = program(x, Node("max_pool1d", (0,), {"kernel_size": (2,)}), Node("sqrt", (1,)))
    put = program(
        x[0, 0], np.array([0]), x[0, 1, :1], Node("put_along_axis", (0, 1, 2), {"axis": 0}), Node("celu", (3,))
    )
    cases = pooled, put, one_call("matmul", x[0, 0], x)

    found = [verdict(case, backend="paddle", mode="second_order") for case in cases]

    assert found == ["unsupported", "unsupported", "backward-error"]


@framework
def test_only_a_backward_pass_that_does_not_compile_is_a_finding_on_tensorflow():
    tf = pytest.importorskip("tensorflow")

    def eager_only(x):
        return x * float(tf.ones(()).numpy())

    @tf.custom_gradient
    def broken_backward(x):
        return tf.identity(x), eager_only

    outcomes = [
        judge_with(find_backend("tensorflow"), "function", copy=f)(one_call("copy", X))
        for f in (eager_only, broken_backward)
    ]

    assert [outcome.kind or outcome.verdict for outcome in outcomes] == ["unsupported", "backward-error"]


@framework
def test_a_parameter_that_tensorflow_holds_constant_is_declared_and_the_other_is_judged():
    pytest.importorskip("tensorflow")
    x, q = floats(2, low=2), floats(2)

    assert verdict(one_call("zeta", x, q), backend="tensorflow") == "unsupported"
    assert verdict(program(Leaf(x), q, Node("zeta", (0, 1))), backend="tensorflow") == "pass"


@framework
def test_paddle_still_has_gradients_after_an_exception_has_switched_them_off():
    paddle = pytest.importorskip("paddle")

    with paddle.no_grad():
        assert verdict(one_call("sin", X), backend="paddle") == "pass"


@framework
def test_a_crash_of_paddle_is_filed_once_under_eager_and_costs_no_new_import(fuzzgrad_cli, tmp_path):
    pytest.importorskip("paddle")

    result = fuzzgrad_cli(
        "run", "--backend", "paddle", "--mode", "static", "--ops", "lu", "--examples", 4, "--seed", 0, "--workers", 1
    )

    assert result.returncode == 1 and "(eager, float64)" in result.stdout and "(static" not in result.stdout
    assert "ccache" not in result.stderr


@framework
def test_a_gradient_with_float32_inside_is_no_reference_for_its_own_derivative_on_mlx():
    mx = pytest.importorskip("mlx.core")

    def bent(x):
        """The same values and slopes, with a second derivative that is off by 2."""
        return mx.fast.layer_norm(x, None, None, 1e-5) + mx.square(x - mx.stop_gradient(x))

    case = one_call("layer_norm", np.array([1.0, 2.0]))

    assert verdict(case, backend="mlx", mode="second_order") == "inconclusive"
    single = one_call("rms_norm", np.array([1.4], "float32"))
    assert verdict(single, backend="mlx", mode="second_order") == "inconclusive"
    assert judge_with(find_backend("mlx"), "second_order", layer_norm=bent)(case).kind == "wrong-gradient"


@framework
def test_complex64_has_no_wider_dtype_to_turn_to_on_mlx():
    pytest.importorskip("mlx")

    assert verdict(composition("complex64"), backend="mlx", mode="second_order") == "pass"
