"""The code that the saved cases and the recorded example in this folder name."""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np

import fuzzgrad


def loss(x, data, scale=1.0):
    return scale * np.sum((x - data["target"]) ** 2)


def slope(x, data, scale=1.0):
    return scale * (x - data["target"])  # The factor of 2 is missing.


def fuzz_loss(**options):
    extra = {"args": ({"target": np.array([0.5, 1.5])},), "kwargs": {"scale": 3.0}}
    return fuzzgrad.fuzz(loss, np.ones(2), jac=slope, bounds=[(0, 4), (0, np.inf)], **extra, **options)


class Window(NamedTuple):
    low: float
    high: float


class Norm(enum.Enum):
    L2 = 2


@dataclasses.dataclass
class Options:
    norm: Norm
    steps: int
