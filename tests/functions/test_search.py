"""Where the search reaches, and what a failure costs."""

import io
import math
import sys
import time

import numpy as np
import pytest
from checking import rejected

from fuzzgrad import FuzzgradError, check, fuzz
from fuzzgrad.functions import api, progress
from fuzzgrad.functions.arguments import Request
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import REVERSE
from fuzzgrad.functions.search import Budget

X = np.array([0.4, -0.9, 1.3])
# A rule is wrong where one of these holds of its two square matrices, its mask and its input without a gradient.
WRONG_AT = {
    "empty": lambda a, b, mask, shift: not a.numel(),
    "aliases": lambda a, b, mask, shift: a.data_ptr() == b.data_ptr() and a.numel(),
    "zeros": lambda a, b, mask, shift: a.numel() > 4 and not a.any(),
    "matrices": lambda a, b, mask, shift: len(a) > 2 and a.diag().all() and a.equal(a.diag().diag()),
    "masks": lambda a, b, mask, shift: mask.numel() > 4 and mask.all(),
    "constants": lambda a, b, mask, shift: (shift < 0).any(),
    "tails": lambda a, b, mask, shift: a.numel() > 4 and ((a > 15) & (a < 70)).all(),
    "overflow": lambda a, b, mask, shift: (a > 800).any(),
}


@pytest.mark.framework
@pytest.mark.parametrize("name", WRONG_AT)
def test_each_class_of_input_is_reached_named_and_can_be_left_out(name):
    torch = pytest.importorskip("torch")

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b, mask, shift):
            ctx.wrong = WRONG_AT[name](a, b, mask, shift)
            return a + b + mask + shift

        @staticmethod
        def backward(ctx, grad):
            if ctx.wrong and not grad.numel():
                raise IndexError
            return grad * (2 if ctx.wrong else 1), grad, None, None

    torch.manual_seed(0)
    a, b = (torch.randn(3, 3).double().requires_grad_() for _ in range(2))
    call = Op.apply, a, b, torch.eye(3).bool(), torch.rand(3, 3).double()
    assert f"exclude={name!r}" in str(rejected(fuzz, *call))
    assert fuzz(*call, exclude=name).verdict == "pass"


@pytest.mark.parametrize("limit", [1024, 4096, 65536])
def test_a_cheap_function_gets_long_axes(limit):
    call = {"jac": lambda x: 2 * x * (np.arange(len(x)) < limit)}
    report = rejected(fuzz, lambda x: np.sum(x**2), X, **call)
    assert report.inputs["x"].size > limit and "exclude='long'" in str(report)
    assert fuzz(lambda x: np.sum(x**2), X, exclude=["long"], **call).verdict == "pass"


def test_a_hessian_gets_no_axis_that_it_cannot_afford():
    lengths = []

    def hess(x):
        lengths.append(len(x))
        return np.diag(6 * x)

    fuzz(lambda x: np.sum(x**3), X, jac=lambda x: 3 * x**2, hess=hess, cases=40)
    assert 128 < max(lengths) < 5000


def test_an_unknown_class_is_refused():
    with pytest.raises(FuzzgradError, match="tails"):
        fuzz(np.sum, X, jac=np.ones_like, exclude="tail")


@pytest.mark.parametrize("run", [check, fuzz])
def test_a_failure_of_two_elements_takes_300_calls(run):
    assert rejected(run, lambda x: np.sum(x**3), X[:2], jac=lambda x: 2 * x**2).calls <= 300


def test_a_case_is_saved_before_it_is_shrunk(tmp_path):
    def loss(x):
        if any(tmp_path.glob("functions/*.json")):
            raise KeyboardInterrupt
        return np.sum(x**3)

    with pytest.raises(KeyboardInterrupt):
        fuzz(loss, X, jac=lambda x: 2 * x**2, corpus=tmp_path)
    (path,) = tmp_path.glob("functions/*")
    assert "-0.9" in path.read_text()


def test_a_time_limit_that_was_reached_is_mentioned():
    assert "limit of 1e-09 s, after 2 of 50 cases" in str(fuzz(np.sum, X, jac=np.ones_like, cases=50, time=1e-9))


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_only_on_a_terminal_and_is_cleared(terminal, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.setattr(progress, "_QUIET", 0)
    fuzz(np.sum, X, jac=np.ones_like, cases=3)
    assert ("checking the example" in stream.getvalue()) == terminal == stream.getvalue().endswith(" \r")


@pytest.mark.framework
def test_unsigned_indices_are_cut_to_a_shorter_axis():
    anp = pytest.importorskip("autograd.numpy")

    report = fuzz(lambda x, k: anp.sin(x)[k], X, np.array([2, 0], np.uint32), backend="autograd", cases=20, seed=0)

    assert report.cases == 20


def test_a_case_beyond_its_time_is_dropped_and_such_an_example_ends_the_search():
    def search(is_slow):
        def f(x):
            time.sleep(0.3 * is_slow(x))
            return np.sin(x).sum()

        call = UserCall(Request(f, (X,), jac=np.cos), seed=0)
        return api.fuzz_call(call, [REVERSE], 1e-6, Budget(4, math.inf, case_seconds=1), None)[1]

    report = search(lambda x: len(x) == 1)
    assert report.cases == 4 and any("it would take too long" in note for note in report.notes)
    with pytest.raises(progress.TooSlow):
        search(lambda x: True)


def test_a_smaller_case_that_takes_too_long_is_dropped_and_the_failure_is_kept():
    def smallest(pause):
        def solver(x):
            time.sleep(pause if x.size == 1 and failed else 0)
            return np.sin(x).sum()

        failed = []
        call = UserCall(Request(solver, (X,), jac=lambda x: failed.append(x) or -np.cos(x)), 0)
        report = api.fuzz_call(call, [REVERSE], 1e-6, Budget(4, math.inf, case_seconds=1, explains=False), None)[1]
        assert report.verdict == "fail"
        return report.inputs["x"].size

    assert smallest(pause=0) == 1
    assert smallest(pause=0.6) > 1
