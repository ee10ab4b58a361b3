"""A user's JAX code with a wrong rule."""

import jax
import jax.numpy as jnp
from fault import wrong


@jax.custom_vjp
def sine(x):
    return jnp.sin(x)


def sine_backward(x, grad):
    return (grad * jnp.cos(x) * (2 if wrong() else 1),)


sine.defvjp(lambda x: (jnp.sin(x), x), sine_backward)


def layer(params, x):
    return sine(x @ params["w"]) + jnp.ones(1)
