"""Programs for the tests of back ends: written out, or drawn for each cell of the matrix of op by back end."""

from dataclasses import replace

import numpy as np
import pytest

from fuzzgrad import GradientMismatch, check_program
from fuzzgrad.autodiff.rules import RULES
from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import find_backend, load_backend
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.ops.reference import evaluate, step_dtypes
from fuzzgrad.program.dtypes import DTYPES, is_complex, is_float
from fuzzgrad.program.graph import Leaf, Node, Program
from fuzzgrad.strategies import single

X = np.array([[0.5, -1.25, 2.0], [0.75, 1.5, -0.25]])


def installed(name):
    """The back end, or else a skip of the test."""
    pytest.importorskip(find_backend(name).package)
    return find_backend(name)


def floats(*shape, dtype="float64", low=0.5):
    """Values from `low` to `low + 1`, the same ones for the same shape."""
    return np.asarray(np.random.default_rng(shape).uniform(low, low + 1, shape)).astype(dtype)


def program(*steps, outputs=None):
    """Float arrays are variables and others are constants. The last step is the output, unless told otherwise."""
    steps = tuple(Leaf(step, is_float(step)) if isinstance(step, np.ndarray) else step for step in steps)
    outputs, values = outputs or (len(steps) - 1,), evaluate(steps)
    dtypes = step_dtypes(steps, values)
    weights = [floats(*values[i].shape) * (1 - 2j if is_complex(values[i]) else 1) for i in outputs]
    weights = [np.asarray(w).astype(DTYPES[dtypes[i]]) for w, i in zip(weights, outputs, strict=True)]
    return Program(steps, outputs, tuple(map(Leaf, weights)))


def one_call(op, *operands, **attrs):
    return program(*operands, Node(op, tuple(range(len(operands))), attrs))


def plant(monkeypatch, op, fault, forward=None):
    """Pass the built-in gradient of an op through `fault(gradient, x)`, and its value through `forward`."""
    rule, entries = RULES[op], load_backend("numpy").ops
    monkeypatch.setitem(
        RULES, op, lambda g, y, x, *xs, **attrs: [fault(np.asarray(d), x) for d in rule(g, y, x, *xs, **attrs)]
    )
    (honest,) = entries[op]

    def shifted(x):
        y = honest(x)
        y.value = forward(y.value).astype(y.value.dtype)
        return y

    monkeypatch.setitem(entries, op, (shifted if forward else honest,))


def verdict(case, **options):
    """The kind of finding that `check_program` reports, or else its verdict."""
    try:
        report = check_program(case, **options)
    except GradientMismatch as error:
        report = error.report
    return report.kind or report.verdict


def trial(checker, case, mode="eager"):
    return checker.begin(ProgramReference(case, np.random.default_rng(0)), mode)


def observed(checker, case, mode="eager"):
    """What the back end returns."""
    return trial(checker, case, mode).observation


def judge_with(backend, mode="eager", **table):
    """A judge of `backend` with `table` in place of its own."""
    return ProgramChecker(Target(backend.name, mode), replace(backend, table=lambda: table))


def single_op_programs(backend, op, dtype, count, max_size=40):
    """Up to `count` programs of `op` alone that the back end's table accepts."""
    if backend.version():
        backend.tune()
    return single.single_op_programs(backend, op, dtype, count, max_size)
