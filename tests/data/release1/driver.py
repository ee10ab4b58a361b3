"""A back end as the first release's plug-in page describes one: a function for each mode, and no primitives."""

import numpy as np

from fuzzgrad.backends import Backend, Mode

WRONG = set()


def square(x):
    return x * x


def forward(f):
    return lambda variables, constants: list(f(*variables, *constants))


def mode(name):
    """The gradient of the only program that this table allows: one square."""

    def prepare(f):
        def run(variables, constants, cotangents):
            return list(f(*variables)), [(3 if name in WRONG else 2) * variables[0] * cotangents[0]]

        return run

    return prepare


eager, jvp, jit = mode("eager"), mode("jvp"), mode("jit")


def second_order(f):
    def run(variables, constants, cotangents, directions):
        gradients = eager(f)(variables, constants, cotangents)[1]
        return gradients, [np.asarray((3 if "second_order" in WRONG else 2) * cotangents[0] * directions[0])]

    return run


BACKEND = Backend(
    name="released",
    table=lambda square: {"square": square},
    driver="driver",
    package="driver",
    requirement="driver",
    modes={"eager": Mode(), "jvp": Mode(), "jit": Mode(compiled=True), "second_order": Mode(order=2)},
)
