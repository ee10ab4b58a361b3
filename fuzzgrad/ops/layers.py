"""Embeddings, bilinear layers and attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import CLEAR, Array, lower_triangle, mean_of, same_shape
from fuzzgrad.ops.domains import neighbour_gaps
from fuzzgrad.ops.draw import Call, Draw, Slot, call
from fuzzgrad.ops.nn import softmax
from fuzzgrad.ops.registry import op


def _embedding(d: Draw) -> Call:
    weight = d.array(2, 2)
    shape = tuple(d.integer(1, 4) for _ in range(d.choice(0, 1, 1, 2, 2, 3)))
    return call(weight, d.constant(d.indices(weight.shape[0], shape, negative=False)))


@op(_embedding)
def embedding(weight: Array, indices: Array) -> Array:
    """The rows of the weight that the indices name."""
    return weight[indices, :]


def _embedding_bag(d: Draw) -> Call:
    weight, shape, mode = d.array(2, 2), (d.side(), d.side()), d.choice("mean", "sum", "sum", "max")
    indices = d.constant(d.indices(weight.shape[0], shape, negative=False))
    return call(weight, indices, d.shaped(*shape) if mode == "sum" and d.chance() else None, mode=mode)


def _bag_ties(weight: Array, indices: Array, *_: Array, mode: str = "mean") -> Array:
    return neighbour_gaps(weight[indices], 1) if mode == "max" else CLEAR


@op(_embedding_bag, kinks=_bag_ties)
def embedding_bag(weight: Array, indices: Array, per_sample_weights: Any = None, *, mode: str = "mean") -> Array:
    """Each row of the indices is one bag. Only a sum takes weights."""
    if mode not in ("mean", "sum", "max"):
        raise ValueError(f"the mode must be mean, sum or max, got {mode!r}")
    rows = embedding(weight, indices)
    if per_sample_weights is not None:
        if mode != "sum" or per_sample_weights.shape != indices.shape:
            raise ValueError("weights need a sum, and the shape of the indices")
        rows = rows * per_sample_weights[..., None]
    return mean_of(rows, 1) if mode == "mean" else getattr(rows, mode)(1)


def _bilinear(d: Draw) -> Call:
    x, units = d.array(1, 3), d.integer(1, 3)
    y = x if d.chance(0.15) and x.shape[-1] < 7 else d.shaped(*x.shape[:-1], d.integer(1, 3))
    return call(x, y, d.shaped(units, x.shape[-1], y.shape[-1]), d.shaped(units) if d.chance() else None)


@op(_bilinear)
def bilinear(x: Array, y: Array, weight: Array, bias: Array | None = None) -> Array:
    if x.shape[:-1] != y.shape[:-1] or weight.shape[1:] != (x.shape[-1], y.shape[-1]):
        raise ValueError("the weight does not fit the operands")
    out = np.einsum("...i,kij,...j->...k", x, weight, y)
    return out if bias is None else out + bias.reshape(len(weight))


def _attention(d: Draw) -> Call:
    heads = d.choice((), (2,), (1, 1), (1, 2), (2, 2), (2, 1), (1, 4))
    query = d.reuse(lambda s: 2 <= len(s) <= 4) or Slot((*heads, d.integer(1, 4), d.integer(1, 4)))
    *outer, rows, width = query.shape
    grouped = bool(outer) and outer[-1] % 2 == 0 and d.chance(0.3)
    shared = (*outer[:-1], outer[-1] // 2) if grouped else outer
    if not grouped and d.chance(0.15):
        key = value = query
    else:
        key = d.shaped(*shared, d.integer(1, 4), width)
        value = d.shaped(*key.shape[:-1], d.choice(width, width, d.integer(1, 3)))
    shape = (*d.choice((), outer, [d.choice(1, n) for n in outer]), rows, key.shape[-2])
    allowed = d.mask(shape)
    allowed[..., d.integer(0, shape[-1] - 1)] |= ~allowed.any(-1)
    mask = d.choice(None, None, d.constant(allowed), d.shaped(*shape))
    causal, scale = mask is None and d.chance(), d.choice(None, None, 0.5, 2.0, -1.0)
    return call(query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=grouped)


@op(_attention)
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    """Operands have shape (..., heads, length, width). A bool mask says what may be seen; a float one is added.

    With `enable_gqa`, consecutive heads of the query share one head of the key and the value.
    """
    if enable_gqa:
        key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        raise ValueError("the leading axes differ")
    scores = query @ key.swapaxes(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = np.where(lower_triangle(scores.shape[-2:]), scores, -np.inf)
    if mask is not None:
        masked = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        same_shape(masked, scores)
        scores = masked
    return softmax(scores, axis=-1) @ value


def _multi_head(d: Draw) -> Call:
    query = d.reuse(lambda s: len(s) == 3 and max(s) <= 4) or Slot(
        (d.integer(1, 3), d.integer(1, 2), d.choice(2, 1, 4))
    )
    rows, batch, width = query.shape
    # torch projects with one product, two or three, as these are the same tensor or not.
    key = query if d.chance(0.4) else d.shaped(d.integer(1, 3), batch, width)
    value = key if d.chance(0.6) else d.shaped(*key.shape)
    seen = d.integer(0, key.shape[0] - 1)
    masks = {"mask": d.mask((rows, key.shape[0])), "padding": d.mask((batch, key.shape[0]))}
    for mask in masks.values():
        mask[:, seen] = True
    weights = [d.shaped(3 * width, width), d.shaped(width, width)]
    weights += [d.shaped(3 * width), d.shaped(width)] if d.chance() else []
    attrs = {name: mask for name, mask in masks.items() if d.chance()}
    heads = d.choice(*(n for n in (1, 2, 4) if width % n == 0))
    return call(query, key, value, *weights, heads=heads, part=d.choice("output", "output", "weights"), **attrs)


@op(_multi_head)
def multi_head_attention(
    query: Array,
    key: Array,
    value: Array,
    in_weight: Array,
    out_weight: Array,
    *biases: Array,
    heads: int,
    mask: Any = None,
    padding: Any = None,
    part: str = "output",
) -> Array:
    """Operands are (length, batch, width). `part` is the "output", or the "weights" as a mean over the heads.

    `mask` says which keys each query may see, and `padding` which keys each member of the batch has.
    """
    (rows, batch, width), keys = query.shape, len(key)
    in_bias, out_bias = biases or (np.zeros(3 * width), np.zeros(width))
    given = [key, value, in_weight, out_weight, in_bias, out_bias, mask, padding]
    right = [(keys, batch, width)] * 2 + [
        (3 * width, width),
        (width, width),
        (3 * width,),
        (width,),
        (rows, keys),
        (batch, keys),
    ]
    if any(x is not None and x.shape != shape for x, shape in zip(given, right, strict=True)):
        raise ValueError("an operand or a mask has the wrong shape")
    triples = zip((query, key, value), in_weight.reshape(3, width, width), in_bias.reshape(3, width), strict=True)
    q, k, v = ((x @ w.T + b).reshape(len(x), batch, heads, -1).transpose(1, 2, 0, 3) for x, w, b in triples)
    allowed = (True if mask is None else mask) & (True if padding is None else padding[:, None, None])
    weights = softmax(np.where(allowed, q @ k.swapaxes(-1, -2) * (width / heads) ** -0.5, -np.inf), axis=-1)
    output = (weights @ v).transpose(2, 0, 1, 3).reshape(query.shape) @ out_weight.T + out_bias
    return {"output": output, "weights": mean_of(weights, 1)}[part]
