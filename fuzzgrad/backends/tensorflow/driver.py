"""The primitives of TensorFlow."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

tnp = tf.experimental.numpy
PARTIAL_COMPILER = True


def on_numpy(step: Any) -> Any:
    def run(*groups: Any) -> Any:
        results = step(*[[tf.constant(array) for array in group] for group in groups])
        return [[np.array(tf.convert_to_tensor(x).numpy()) for x in group] for group in results]

    return run


def value_and_vjp(f: Any, xs: Any, differentiable: bool = False) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(xs)
        ys = list(f(*xs))

    def pullback(ws: Any) -> Any:
        gradients = tape.gradient(ys, list(xs), list(ws), unconnected_gradients="zero")
        return [tf.convert_to_tensor(g) for g in gradients]  # That of `gather` is sparse.

    return ys, pullback


def value_and_jvp(f: Any, xs: Any, tangents: Any) -> Any:
    with tf.autodiff.ForwardAccumulator(list(xs), list(tangents)) as accumulator:
        ys = list(f(*xs))
    return ys, accumulator.jvp(ys, unconnected_gradients="zero")


def compile_pass(pass_of: Any, f: Any, mode: str) -> Any:
    if tf.config.functions_run_eagerly():
        raise NotImplementedError("tf.function is switched off")
    return tf.function(pass_of(f), autograph=False, jit_compile=mode == "xla")
