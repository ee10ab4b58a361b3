"""A `jax.custom_vjp` rule over a dict of parameters, with two outputs.

Run it with `python examples/jax_rule.py` or `pytest examples/jax_rule.py`.
"""

import jax
import jax.numpy as jnp

import fuzzgrad


def forward(params, x):
    y = jnp.tanh(x @ params["w"] + params["b"])
    return {"y": y, "energy": jnp.sum(y**2)}, (params, x, y)


def backward(saved, cotangent):
    params, x, y = saved
    dz = (cotangent["y"] + 2 * y * cotangent["energy"]) * (1 - y**2)
    return {"w": x.T @ dz, "b": dz.sum(0)}, dz @ params["w"].T


@jax.custom_vjp
def layer(params, x):
    return forward(params, x)[0]


layer.defvjp(forward, backward)


def test_layer():
    keys = jax.random.split(jax.random.key(0))
    params = {"w": jax.random.normal(keys[0], (5, 4)) / 2, "b": jnp.zeros(4)}
    # Each new shape costs a compilation, so this search is kept short.
    print(fuzzgrad.fuzz(layer, params, jax.random.normal(keys[1], (3, 5)), cases=8))


if __name__ == "__main__":
    test_layer()
