"""A plug-in back end: the built-in tape, with the real faults that the HAZARDS environment variable names."""

import ctypes
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from fuzzgrad.autodiff import tape
from fuzzgrad.backends import Backend, Mode

FAULTS = os.environ.get("HAZARDS", "").split()
LEAKED = []


def spoil(op, x, g, shares):
    if op == "sin" and "abort" in FAULTS and x.ndim >= 2:
        os.abort()
    if op == "sin" and "exit" in FAULTS:
        os._exit(0)
    if op == "exp" and "exit" in FAULTS:
        sys.exit(0)
    if "killed" in FAULTS and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if "block" in FAULTS:
        Path("corpus/hazard").touch()
    if op == "cos" and "hang" in FAULTS:
        compiler = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        with Path("pids").open("a") as file:
            print(os.getpid(), compiler.pid, file=file)
        ctypes.PyDLL(None).sleep(600)  # Native code that holds the interpreter's lock.
    if op == "tanh" and "wrong" in FAULTS and (x < 0).any():
        return [2 * shares[0]]
    if "corrupt" in FAULTS or ("corrupt-once" in FAULTS and not Path("corrupted").exists()):
        Path("corrupted").touch()
        np.isfinite = None  # Damage outside the framework, which the checker meets later.
    if op == "cos" and "rough" in FAULTS:
        return [shares[0].astype(np.float32)]
    if op == "exp" and "mutate" in FAULTS and g.ndim:
        g[...] = 0
    if op == "exp" and "random" in FAULTS:
        return [shares[0] + np.random.default_rng().random()]
    return shares


def leak():
    LEAKED.append(np.ones(2**21))
    return os.getpid()


def apply(op, *operands, **attrs):
    result = tape.apply(op, *operands, **attrs)
    pullback, x = result.pullback, getattr(operands[0], "value", operands[0])
    result.pullback = lambda g: spoil(op, x, g, pullback(g))
    if "fan-out" in FAULTS and isinstance(first := operands[0], tape.Tensor):
        if hasattr(first, "used"):  # The engine forgets every use of a tensor but the first.
            result.parents = (None, *operands[1:])
        first.used = True
    if op == "square" and "forward" in FAULTS:
        result.value = np.asarray(result.value * 1.01)
    if op == "square" and "approximate" in FAULTS:
        result.value = np.asarray(result.value * (1 + 1e-8))
    if "narrow" in FAULTS:
        result.value = result.value.astype(np.float32)
    return result


def averaged(g, shape):
    """The mean over the broadcast axes, where the sum is right."""
    return UNBROADCAST(g, shape) * min(1, np.prod(shape) / g.size)


def fails_to_record(x):
    """An entry that cannot be written down for float32, which is no verdict on a program but an internal error."""
    return {"float64": x}[str(x.dtype)] if hasattr(x, "_recorder") else x


def table(apply):
    ops = ("add", "negative", "square", "sin", "cos", "tanh", "exp")
    ops += ("subtract", "multiply", "divide", "hypot") * ("broadcast" in FAULTS)
    entries = {op: partial(apply, op) for op in ops}
    return entries | {"tanh": lambda x: apply("tanh", fails_to_record(x))} if "internal" in FAULTS else entries


if "broadcast" in FAULTS:
    UNBROADCAST, tape._unbroadcast = tape._unbroadcast, averaged


def forward(f):
    return lambda variables, constants: [y.value for y in f(*variables, *constants)]


def eager(f, mode="eager"):
    def run(variables, constants, cotangents):
        if "twin-log" in FAULTS:
            with Path(f"{mode}.log").open("a") as file:
                print(cotangents[0].sum(), file=file)
        xs = [tape.Tensor(x) for x in variables]
        ys = f(*xs, *constants)
        return [y.value for y in ys], tape.backward(ys, cotangents, xs)

    return run


def twin(f):
    def run(*arguments):
        if "twin-abort" in FAULTS:
            os.abort()
        outputs, gradients = eager(f, "twin")(*arguments)
        return outputs, [g * (1.5 if "twin-wrong" in FAULTS else 1) for g in gradients]

    return run


def compiled(f):
    def run(*arguments):
        outputs, gradients = eager(f)(*arguments)
        return outputs, [g * (1.5 if "miscompile" in FAULTS else 1) for g in gradients]

    return run


BACKEND = Backend(
    name="hazard",
    table=table,
    driver="hazard",
    package="hazard",
    requirement="hazard",
    modes={"eager": Mode(), "twin": Mode(), "compiled": Mode(compiled=True)},
)
