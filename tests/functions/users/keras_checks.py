"""Keras takes its framework at import, so this runs in a process of its own and prints what it found."""

import json
import os

import keras
import numpy as np
from keras_ops import gate

import fuzzgrad


def short(name):
    """On torch, a layer is a Module, whose parameters have whole paths for names."""
    return name.rpartition("/")[2]


X = np.array([[0.4, -0.9, 1.3], [1.1, 0.2, -0.6], [-0.3, 0.8, 0.5]], "float32")
found = {}
before = gate.get_weights()
try:
    fuzzgrad.fuzz(gate, X, seed=0, cases=5, corpus="corpus")
except fuzzgrad.GradientMismatch as error:
    found["wrong"], found["saved"] = sorted({short(m.input) for m in error.report.mismatches}), str(error.report.saved)
found["restored"] = all(map(np.array_equal, before, gate.get_weights()))

os.environ["MENDED"] = ""
found["passed"] = sorted(map(short, fuzzgrad.check(gate, keras.ops.array(X), seed=0).resolutions))
model = keras.Sequential([keras.Input((3,)), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3), gate])
before = model.get_weights()
found["training"] = len(fuzzgrad.check(lambda x: model(x, training=True), X, seed=0).resolutions)
found["restored"] &= all(map(np.array_equal, before, model.get_weights()))
try:
    fuzzgrad.check(keras.layers.Dense(2), X)
except fuzzgrad.FuzzgradError as error:
    found["unbuilt"] = str(error)
print(json.dumps(found))
