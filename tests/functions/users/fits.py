"""A user's NumPy functions, each with one fault in its derivatives."""

import ctypes
import os
import time

import numpy as np
from fault import wrong


def loss(p, data, *, power=2):
    return np.sum((p[0] * data - p[1]) ** power)


def loss_jac(p, data, *, power=2):
    slope = power * (p[0] * data - p[1]) ** (power - 1)
    return np.array([slope @ data, (1 if wrong() else -1) * slope.sum()])


def both(x):
    return np.sum(x**3), (2 if wrong() else 3) * x**2


def cube(x):
    return np.sum(x**3)


def cube_jac(x):
    return 3 * x**2


def cube_hess(x):
    return np.diag((5 if wrong() else 6) * x)


def short_jac(x):
    return cube_jac(x)[: -1 if wrong() else None]


def crashing_jac(x):
    if wrong() and len(x) > 4:
        ctypes.string_at(0)
    return cube_jac(x)


def hanging_jac(x):
    if wrong() and len(x) > 4:
        time.sleep(1000)
    return cube_jac(x)


def exiting(x):
    if wrong() and len(x) > 4:
        os._exit(0)
    return cube(x)
