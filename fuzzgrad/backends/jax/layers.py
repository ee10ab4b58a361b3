"""The part of JAX's table for neural networks: `jax.nn`, and convolution, pooling and resampling."""

from __future__ import annotations

import math
from typing import Any

from fuzzgrad.backends.numpy_like import numpy_table
from fuzzgrad.backends.recording import named
from fuzzgrad.backends.tables import OpTable, need
from fuzzgrad.ops.arrays import Ints, bias_shape
from fuzzgrad.ops.resampling import resized_axes
from fuzzgrad.ops.windows import per_axis

_SAME = "relu relu6 selu silu mish sparse_sigmoid sparse_plus log1mexp elu celu squareplus leaky_relu glu logmeanexp"


def activations(nn: Any, special: Any) -> OpTable:
    def standardize(x: Any, eps: float = 1e-5, **attrs: Any) -> Any:
        return nn.standardize(x, epsilon=eps, **attrs)

    def attention(query: Any, key: Any, value: Any, mask: Any = None, enable_gqa: bool = False, **attrs: Any) -> Any:
        need(query.ndim > 2 and value.shape == key.shape, "it needs heads, and values of the keys' shape")
        need(str(query.dtype) != "float64", "its softmax is always computed in float32")
        if mask is not None:
            attrs["mask" if str(mask.dtype) == "bool" else "bias"] = mask
        # JAX puts the length before the heads.
        return nn.dot_product_attention(*(x.swapaxes(-2, -3) for x in (query, key, value)), **attrs).swapaxes(-2, -3)

    return {
        **numpy_table(nn, _SAME),
        "expit": (special.expit, nn.sigmoid),
        "softmax": (nn.softmax, special.softmax),
        "log_softmax": (nn.log_softmax, special.log_softmax),
        "log_expit": nn.log_sigmoid,
        "softsign": nn.soft_sign,
        "hardsigmoid": nn.hard_sigmoid,
        "hardswish": nn.hard_swish,
        "gelu": lambda x, approximate="none": nn.gelu(x, approximate=approximate == "tanh"),
        "softplus": lambda x, **attrs: need(not attrs, "softplus has no options") and nn.softplus(x),
        "hardtanh": lambda x, **attrs: need(not attrs, "the bounds are -1 and 1") and nn.hard_tanh(x),
        "standardize": (standardize, lambda x, **attrs: standardize(x, algorithm="stable", **attrs)),
        "embedding": lambda weight, indices: weight[indices],
        "scaled_dot_product_attention": attention,
    }


def _biased(y: Any, bias: Any, ndim: int) -> Any:
    if bias is None:
        return y
    if str(bias.dtype).endswith("16"):
        # JAX's convolution has no bias of its own. Like the convolution, this sums its gradient in float32.
        return (y.astype("float32") + bias.astype("float32").reshape(bias_shape(ndim, 1))).astype(bias.dtype)
    return y + bias.reshape(bias_shape(ndim, 1))


def _both_sides(padding: Ints, count: int) -> tuple[tuple[int, int], ...]:
    return tuple((p, p) for p in per_axis(padding, count))


def convolutions(lax: Any) -> OpTable:
    def conv(
        x: Any, weight: Any, bias: Any = None, stride: Ints = 1, padding: Ints = 0, dilation: Ints = 1, groups: int = 1
    ) -> Any:
        count = x.ndim - 2
        options = {"rhs_dilation": per_axis(dilation, count), "feature_group_count": groups}
        y = lax.conv_general_dilated(x, weight, per_axis(stride, count), _both_sides(padding, count), **options)
        return _biased(y, bias, x.ndim)

    def transposed(x: Any, weight: Any, bias: Any = None, groups: int = 1, **attrs: Ints) -> Any:
        need(groups == 1, "conv_transpose has no groups")
        count = x.ndim - 2
        defaults = {"stride": 1, "dilation": 1, "padding": 0, "output_padding": 0}
        stride, dilation, padding, extra = (per_axis(attrs.get(key, v), count) for key, v in defaults.items())
        # JAX pads the stretched input, where the catalogue crops the output.
        widths = [gap * (k - 1) - p for gap, k, p in zip(dilation, weight.shape[2:], padding, strict=True)]
        pads = [(w, w + more) for w, more in zip(widths, extra, strict=True)]
        layouts = tuple(lead + "DHW"[-count:] for lead in ("NC", "OI", "NC"))
        return _biased(lax.conv_transpose(x, weight, stride, pads, dilation, layouts, True), bias, x.ndim)

    def unfold(x: Any, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Any:
        kernel = per_axis(kernel_size, 2)
        patches = lax.conv_general_dilated_patches(
            x, kernel, per_axis(stride, 2), _both_sides(padding, 2), rhs_dilation=per_axis(dilation, 2)
        )
        return patches.reshape(x.shape[0], x.shape[1] * math.prod(kernel), -1)

    return {
        **{f"conv{count}d": conv for count in (1, 2, 3)},
        **{f"conv_transpose{count}d": transposed for count in (1, 2, 3)},
        "unfold": unfold,
    }


def pools(lax: Any, count: int) -> OpTable:
    def window(
        x: Any, kernel_size: Ints, stride: Any = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False
    ) -> dict[str, Any]:
        need(not ceil_mode, "reduce_window has no ceil mode")
        lead = (1,) * (x.ndim - count)
        return {
            "window_dimensions": lead + per_axis(kernel_size, count),
            "window_strides": lead + per_axis(stride or kernel_size, count),
            "padding": _both_sides(0, len(lead)) + _both_sides(padding, count),
            "window_dilation": lead + per_axis(dilation, count),
        }

    def average(x: Any, count_include_pad: bool = True, divisor_override: int | None = None, **attrs: Any) -> Any:
        need(count_include_pad or divisor_override, "reduce_window does not count the elements")
        options = window(x, **attrs)
        divisor = divisor_override or math.prod(options["window_dimensions"])
        return lax.reduce_window(x, 0.0, lax.add, **options) / divisor

    return {
        f"max_pool{count}d": lambda x, **attrs: lax.reduce_window(x, -math.inf, lax.max, **window(x, **attrs)),
        f"avg_pool{count}d": average,
    }


def resampling(image: Any, ndimage: Any) -> OpTable:
    def interpolate(
        x: Any, mode: str = "nearest", align_corners: bool = False, antialias: bool = False, **sizes: Any
    ) -> Any:
        axes = resized_axes(x.shape[2:], **sizes)
        need(not align_corners and all(m and n / m == step for n, m, step in axes), "samples lie at pixel centres")
        need(mode in ("nearest-exact", "linear") or (mode == "cubic" and antialias), "resize has other kernels")
        return image.resize(x, (*x.shape[:2], *(m for _, m, _ in axes)), mode.removesuffix("-exact"), antialias)

    def grid_sample(
        x: Any, grid: Any, mode: str = "linear", padding_mode: str = "zeros", align_corners: bool = False
    ) -> Any:
        need(x.shape[:2] == (1, 1) and mode != "cubic", "map_coordinates reads one image, at most linearly")
        sides = x.shape[2:]
        pixels = [grid[0, ..., -1 - k] * ((n - align_corners) / 2) + (n - 1) / 2 for k, n in enumerate(sides)]
        edge = {"zeros": "constant", "border": "nearest"}.get(padding_mode, "mirror" if align_corners else "reflect")
        return ndimage.map_coordinates(x[0, 0], pixels, int(mode == "linear"), edge)[None, None]

    return {"interpolate": interpolate, "grid_sample": grid_sample}


def dropouts(jax: Any, lax: Any) -> OpTable:
    """JAX has no dropout, so these are the lines that the libraries on top of it have."""

    def dropout(x: Any, mask: Any, p: float) -> Any:
        return lax.select(mask, x / (1 - p), lax.full_like(x, 0))

    def keyed(x: Any, p: float, key: int) -> Any:
        mask = named("mask", jax.random.bernoulli(jax.random.key(key), 1 - p, x.shape))
        return lax.select(mask, dropout(x, mask, p) * (1 - p), x)

    return {"dropout": dropout, "keyed_dropout": keyed}
