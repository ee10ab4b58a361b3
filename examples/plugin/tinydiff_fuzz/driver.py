"""Runs a program on tinydiff."""

import tinydiff as td


def forward(f):
    def run(variables, constants):
        return [y.value for y in f(*map(td.Tensor, variables + constants))]

    return run


def eager(f):
    def run(variables, constants, cotangents):
        xs = [td.Tensor(x) for x in variables]
        ys = f(*xs, *map(td.Tensor, constants))
        return [y.value for y in ys], td.grad(ys, xs, cotangents)

    return run
