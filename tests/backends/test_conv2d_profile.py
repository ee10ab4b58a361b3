"""The conv2d profile: compiled against eager, for y, dx, dw and db, on MegEngine, JAX and torch."""

from dataclasses import fields

import numpy as np
import pytest
from cells import observed

from fuzzgrad.backends.base import Target
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.generated.checker import ProgramChecker
from fuzzgrad.ops.reference import evaluate
from fuzzgrad.program.graph import Leaf, Node, Program
from fuzzgrad.strategies.builder import Space, build
from fuzzgrad.strategies.profiles import load_profile

PROFILE = load_profile("conv2d")
QUICK = [("megengine", "trace"), ("jax", "jit"), ("torch", "aot_eager")]
# Stride, padding, groups and bias. Every pair of their values occurs.
SETTINGS = [(1, 0, 1, False), (1, 1, 2, True), (2, 0, 2, True), (2, 1, 1, True), (2, 1, 2, False)]


def convolutions(settings, dtype, channels=4, side=7):
    """One program with a convolution for each setting, so that one compile serves them all."""
    rng, steps, outputs = np.random.default_rng(0), [], []

    def drawn(shape):
        return rng.uniform(*PROFILE.values, shape).astype(dtype)

    for stride, padding, groups, bias in settings:
        shapes = [(2, channels, side, side), (channels, channels // groups, 3, 3), *[(channels,)] * bias]
        args = tuple(range(len(steps), len(steps) + len(shapes)))
        steps += [Leaf(drawn(shape), variable=True) for shape in shapes]
        steps.append(Node("conv2d", args, {"stride": stride, "padding": padding, "groups": groups}))
        outputs.append(len(steps) - 1)
    values = evaluate(steps)
    return Program(tuple(steps), tuple(outputs), tuple(Leaf(drawn(values[i].shape)) for i in outputs))


def target(name, mode, agreement=PROFILE.agreement):
    pytest.importorskip(name)
    if obstacle := find_backend(name).modes[mode].obstacle():
        pytest.skip(obstacle)
    return Target(name, mode, agreement=agreement)


def skewed(target, position, factor):
    """A checker whose back end scales one of y, dx, dw and db, in the compiled mode only."""
    backend = find_backend(target.backend)

    class Skewed(type(backend)):
        def prepare(self, f, mode, driver=None):
            run = backend.prepare(f, mode)

            def scaled(*groups):
                outputs, gradients = ([np.array(x) for x in group] for group in run(*groups))
                [*outputs, *gradients][position] *= factor
                return outputs, gradients

            return scaled if mode == target.mode else run

    return ProgramChecker(target, Skewed(**{field.name: getattr(backend, field.name) for field in fields(backend)}))


def test_the_profile_is_as_strict_as_megengines_own_test():
    assert set(PROFILE.dtypes) == set(PROFILE.agreement) == {"float32", "float16"}
    assert np.less_equal(PROFILE.agreement["float16"], (1e-5, 5e-3)).all()
    assert np.less_equal(PROFILE.agreement["float32"], (1e-5, 1e-7)).all()


def test_the_profile_draws_every_setting_with_values_under_a_tenth():
    space = Space(dtype="float32", max_size=PROFILE.max_size, values=PROFILE.values)
    programs = [build([(op, seed)], space) for op in PROFILE.ops for seed in range(40)]
    nodes = [node for program in programs for node in program.nodes.values()]
    leaves = [leaf for program in programs for leaf in (*program.leaves.values(), *program.cotangents)]

    for key in ("stride", "padding", "groups"):
        assert {key in node.attrs for node in nodes} == {False, True}
    assert {len(node.args) for node in nodes} == {2, 3}
    assert all(leaf.value.min() >= 0 and leaf.value.max() < 0.1 for leaf in leaves)


@pytest.mark.framework
@pytest.mark.parametrize("dtype", PROFILE.dtypes)
@pytest.mark.parametrize(("name", "mode"), [*QUICK, ("torch", "inductor")])
def test_compiled_agrees_with_eager(name, mode, dtype):
    outcome = ProgramChecker(target(name, mode))(convolutions(SETTINGS, dtype))

    assert outcome.verdict == "pass", outcome.reason
    assert outcome.mode == mode


@pytest.mark.framework
@pytest.mark.parametrize(("name", "mode"), QUICK)
def test_float16_accumulates_in_float32(name, mode):
    # Each element is a sum of some 300 terms. Summed in float16, the worst would be well beyond the tolerance.
    program = convolutions([(1, 1, 1, True)], "float16", channels=32, side=12)
    judge = ProgramChecker(target(name, mode))
    wide = program.with_steps({i: Leaf(x.value.astype(float), True) for i, x in program.variables.items()})
    wide = Program(wide.steps, wide.outputs, tuple(Leaf(w.value.astype(float)) for w in program.cotangents))
    exact = observed(ProgramChecker(Target("numpy")), wide, "eager")

    for result in (observed(judge, program, "eager"), observed(judge, program, mode)):
        assert result.outputs[0].dtype == np.float16
        pairs = zip([*result.outputs, *result.gradients], [*exact.outputs, *exact.gradients], strict=True)
        for label, (got, right) in zip(("y", "dx", "dw", "db"), pairs, strict=True):
            np.testing.assert_allclose(got, right, rtol=2.5e-3, err_msg=label)


@pytest.mark.framework
@pytest.mark.parametrize(("position", "label"), [(0, "y0"), (1, "x0"), (2, "x1"), (3, "x2")])
@pytest.mark.parametrize(("name", "mode"), QUICK)
def test_each_result_that_is_one_percent_from_eager_fails(name, mode, position, label):
    outcome = skewed(target(name, mode), position, 1.01)(convolutions([(2, 1, 2, True)], "float16"))

    assert outcome.kind == "mode-mismatch"
    assert label in outcome.reason


@pytest.mark.framework
@pytest.mark.parametrize(("name", "mode"), QUICK)
def test_the_agreement_catches_what_the_numeric_check_lets_through(name, mode):
    program = convolutions([(2, 1, 2, True)], "float16")

    assert not skewed(target(name, mode, agreement={}), 0, 1.01)(program).failed
    assert "beyond atol 1e-05 and rtol 0.005" in skewed(target(name, mode), 0, 1.01)(program).reason
