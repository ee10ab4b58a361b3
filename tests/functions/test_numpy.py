"""NumPy functions with `jac=`, which also serve to test whatever needs no framework."""

import itertools

import numpy as np
import pytest
from checking import rejected
from scipy import optimize, sparse
from scipy.sparse.linalg import aslinearoperator

from fuzzgrad import Inconclusive, Report, check, fuzz, tensor
from fuzzgrad.errors import UsageError
from fuzzgrad.judge import trial

X = np.array([0.7, -1.3, 2.1])


def cubes(x):
    return np.sum(x**3)


def slope(x):
    return 3 * x**2


def test_a_pass_is_a_report_whose_resolution_is_true():
    report = check(cubes, X, jac=slope)
    assert isinstance(report, Report) and str(report.verdict) == "pass"
    assert 0 < report.resolution < 1e-4 and "would have caught errors above: x" in str(report)
    for element in np.eye(3):
        error = report.resolutions["x"] * report.scales["x"] * element
        assert rejected(check, cubes, X, jac=lambda x, error=error: slope(x) + error).kind == "wrong-gradient"


def test_a_pass_with_its_confirmation_takes_few_calls():
    assert check(cubes, np.linspace(1, 2, 4096), jac=slope).calls <= 60


def test_a_confirmation_that_catches_nothing_is_no_pass(monkeypatch):
    monkeypatch.setattr(trial, "corrupt", lambda grad, size, kind, rng: grad)
    with pytest.raises(Inconclusive, match="went unnoticed"):
        check(cubes, X, jac=slope)


def test_a_failure_names_the_element_and_both_values():
    report = rejected(check, cubes, X, jac=lambda x: slope(x) * [1, 1.01, 1])
    worst = report.mismatches[0]
    assert (worst.input, worst.index) == ("x", (1,))
    assert worst.numeric == pytest.approx(5.07, abs=1e-5) and worst.analytic == pytest.approx(5.07 * 1.01)
    assert "x[1]" in str(report)


@pytest.mark.parametrize("size", [3, 300])
def test_an_error_under_the_floor_is_noted_and_one_over_it_is_raised(size):
    x = np.linspace(1, 2, size)
    report = check(lambda x: x**3, x, jac=lambda x: sparse.diags(slope(x) * (1 + 1e-7)))
    assert any("floor" in note for note in report.notes)
    rejected(check, lambda x: x**3, x, jac=lambda x: sparse.diags(slope(x) * (1 + 1e-7)), floor=0)
    rejected(check, lambda x: x**3, x, jac=lambda x: sparse.diags(slope(x) * (1 + 1e-5)))


def test_scipys_own_derivatives_pass():
    report = fuzz(optimize.rosen, [1.3, 0.7, 0.8], jac=optimize.rosen_der, hess=optimize.rosen_hess, cases=25)
    assert set(report.resolutions) == {"x", "x (second order)"}


def test_a_wrong_hessian_is_told_from_a_wrong_gradient():
    report = rejected(check, cubes, X, jac=slope, hess=lambda x: np.diag(5 * x))
    assert "second order" in report.reason


@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, sparse.csr_matrix, aslinearoperator])
def test_residuals_take_every_form_of_jacobian(wrap):
    t = np.linspace(0, 1, 5)

    def jac(p, t, *, sign):
        return wrap(np.column_stack([np.exp(p[1] * t), sign * p[0] * t * np.exp(p[1] * t)]))

    def residuals(p, t, *, sign):
        return p[0] * np.exp(p[1] * t)

    check(residuals, [2, 1], jac=jac, args=(t,), kwargs={"sign": 1})
    assert rejected(check, residuals, [2, 1], t, jac=jac, kwargs={"sign": -1}).mismatches[0].index == (1,)


def test_jac_true_takes_a_pair():
    check(lambda x: (cubes(x), slope(x)), X, jac=True)
    rejected(check, lambda x: (cubes(x), -slope(x)), X, jac=True)


def test_a_dict_of_parameters_takes_a_dict_of_gradients():
    def jac(p):
        return {"a": p["b"], "b": 2 * p["a"]}

    assert rejected(check, lambda p: p["a"] @ p["b"], {"a": X, "b": X + 1}, jac=jac).mismatches[0].input == "p.b"


@pytest.mark.parametrize(
    "bounds", [[(0, 1), (2, None)], ([0, 2], [1, np.inf]), optimize.Bounds([0, 2], [1, np.inf])], ids=type
)
def test_bounds_are_never_left(bounds):
    seen = []

    def recorded(x):
        seen.append(x.copy())
        return cubes(x)

    fuzz(recorded, [1.0, 2.0], jac=slope, bounds=bounds, cases=30)
    rejected(fuzz, recorded, [1.0, 2.0], jac=lambda x: slope(x) * (x < 5), bounds=bounds)
    assert np.all((np.min(seen, 0) >= [0, 2]) & (np.max(seen, 0) <= [1, np.inf]))


@pytest.mark.parametrize("units", [[1e-9, 1e6], [1e7, 1e-4]])
def test_units_make_no_difference(units):
    def fun(p):
        return np.sum(np.sin(p / units))

    fuzz(fun, np.array(units), jac=lambda p: np.cos(p / units) / units, cases=20)
    for wrong in ([1.01, 1], [1, 1.01]):
        rejected(check, fun, np.array(units), jac=lambda p, wrong=wrong: np.cos(p / units) / units * wrong)


def test_a_jacobian_for_one_length_is_not_blamed_at_another():
    report = fuzz(lambda p: p[0] * p[1], [1.0, 2.0], jac=lambda p: [p[1], p[0]], cases=20)
    assert "only the example's shapes were tried" in report.notes


@pytest.mark.parametrize(
    ("jac", "change"),
    [
        (lambda x: slope(x) * np.sign(x), "x has no negative elements"),
        (lambda x: np.where(x == 0, 1.0, slope(x)), "x has no zeros"),
        (lambda x: np.minimum(slope(x), 300), "smaller"),
        (lambda x: slope(x) * (np.arange(len(x)) < 64), "axis 0 of x has size 64"),
    ],
)
def test_fuzz_finds_what_the_example_hides_and_says_what_matters(jac, change):
    check(cubes, np.abs(X), jac=jac)
    report = rejected(fuzz, cubes, np.abs(X), jac=jac)
    assert report.inputs["x"].shape == ((65,) if "64" in change else (1,))
    assert change in report.passes_when


def test_an_unstated_domain_costs_no_cases():
    report = fuzz(lambda x: np.sum(np.log(x)), np.abs(X), jac=lambda x: 1 / x, cases=30)
    assert report.cases == 30 and not report.notes


def test_contracts():
    def scribbles(x):
        x *= x
        return 3 * x

    turns = itertools.cycle([1.0, 1.1])
    assert rejected(check, cubes, X, jac=scribbles).kind == "mutation"
    assert rejected(check, cubes, X, jac=lambda x: slope(x)[:2]).kind == "wrong-shape"
    assert rejected(check, lambda x: x[:2], X, jac=lambda x: np.eye(3, 2)).kind == "wrong-shape"
    assert rejected(check, cubes, X * [1, 0, 1], jac=lambda x: 3 * x**3 / x).kind == "non-finite"
    assert rejected(check, cubes, X, jac=lambda x: slope(x) * next(turns)).kind == "nondeterministic"
    assert rejected(check, cubes, X, jac=lambda x: x[7]).kind == "backward-error"
    assert X.tolist() == [0.7, -1.3, 2.1]


def test_jitter_in_the_last_bits_is_no_failure():
    noise = np.random.SeedSequence(0)

    def jitter():
        return 1 + 1e-15 * np.random.default_rng(noise.spawn(1)[0]).standard_normal()

    fuzz(lambda x: cubes(x) * jitter(), X, jac=lambda x: slope(x) * jitter(), cases=20)


@pytest.mark.parametrize(
    ("fun", "jac", "x", "why"),
    [
        (lambda x: np.abs(x).sum(), np.sign, X * [1, 0, 1], "undecided"),
        (np.linalg.norm, lambda x: x / np.linalg.norm(x), 0 * X, "undecided"),
        (lambda x: np.sqrt(x).sum(), lambda x: 0.5 / np.sqrt(x), X, "NaN"),
        (lambda x: cubes(x) + np.random.default_rng().random(), slope, X, "do not repeat"),
    ],
)
def test_what_cannot_be_decided_is_inconclusive(fun, jac, x, why):
    with pytest.raises(Inconclusive, match=why):
        check(fun, x, jac=jac)


def test_a_search_that_decides_too_little_is_inconclusive():
    with pytest.raises(Inconclusive, match="too little"):
        fuzz(lambda x: cubes(x) + np.random.default_rng().random() * (1 + abs(cubes(x))), X, jac=slope, cases=10)


def test_random_state_is_replayed_and_handed_back():
    rng = np.random.default_rng(0)
    before = rng.bit_generator.state, np.random.get_state()[1].copy()
    check(lambda x: (rng.random(3) + np.random.rand(3)) @ x, X, jac=lambda x: rng.random(3) + np.random.rand(3))
    assert rng.bit_generator.state == before[0] and np.array_equal(np.random.get_state()[1], before[1])


def test_a_domain_constrains_the_directions():
    def entropy(p):
        assert p.min() >= 0 and p.sum() == pytest.approx(1)
        return -p @ np.log(p)

    # Right on the simplex, where a constant makes no difference, and nowhere else.
    fuzz(entropy, tensor("5", domain="simplex"), jac=lambda p: -np.log(p), cases=20)
    check(entropy, [0.2, 0.3, 0.5], jac=lambda p: -np.log(p), domains={"p": "simplex"})
    rejected(check, entropy, [0.2, 0.3, 0.5], jac=np.log, domains={"p": "simplex"})


def test_a_seed_repeats_the_search():
    first, second, third = (fuzz(cubes, X, jac=slope, cases=10, seed=seed) for seed in (5, 5, 6))
    assert first.scales == second.scales != third.scales


def test_a_time_limit_ends_the_search():
    assert "limit" in fuzz(cubes, X, jac=slope, time=1e-9).notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modes": ["rev"]}, "did you mean 'reverse'"),
        ({"modes": []}, "modes must be"),
        ({"order": 3}, "order must be"),
        ({"wrt": "y"}, "unknown input in wrt="),
        ({"wrt": 4}, "not a position"),
        ({"wrt": []}, "wrt is empty"),
        ({"jac": "2-point"}, "jac must be"),
        ({"jac": True}, r"returns \(value, gradient\)"),
        ({"jac": None}, "cannot tell where the gradient comes from"),
        ({"jac": None, "backend": "numpy"}, "needs jac="),
        ({"backend": "pytorch"}, "did you mean 'torch'"),
        ({"bounds": [(0, 1)] * 3}, "x is not between"),
        ({"bounds": [(0, 1)] * 4}, "4 entries"),
        ({"bounds": (1, 0)}, "not below"),
        ({"domains": {"x": "symmetric"}}, "cannot be symmetric"),
        ({"reference": cubes}, "not with jac="),
        ({"kwargs": {"scale": 2}}, "raises on the arguments given: TypeError"),
        ({"floor": -1}, "floor"),
        ({"seed": 1.5}, "seed"),
        ({"cases": 0}, "cases"),
        ({"time": -1}, "time"),
        ({"profile": "quik"}, "quick"),
        ({"corpus": __file__}, "not a folder"),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises(UsageError, match=message):
        fuzz(cubes, X, **{"jac": slope, **options})
