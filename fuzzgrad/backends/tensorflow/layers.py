"""The table for `tf.nn` and `tf.image`. On a CPU, channels come last."""

from __future__ import annotations

import math
from typing import Any

from fuzzgrad.backends import limited, named, need, numpy_table, per_axis


def activations(tf: Any) -> dict[str, Any]:
    nn = tf.nn

    def keyed_dropout(x: Any, p: float, key: int) -> Any:
        dropped = named("dropped", nn.experimental.stateless_dropout(x, p, [key, 0]))
        return tf.where(tf.not_equal(dropped, 0), dropped * (1 - p), x)

    def bias_add(x: Any, bias: Any, axis: int) -> Any:
        need(x.ndim > 1 and axis % x.ndim in (1, x.ndim - 1), "channels come first or last")
        return nn.bias_add(x, bias, "N...C" if axis % x.ndim == x.ndim - 1 else "NC...")

    def dense(x: Any, weight: Any, bias: Any = None) -> Any:
        need(x.ndim > 1, "it takes matrices")
        y = tf.matmul(x, weight, transpose_b=True)
        return y if bias is None else nn.bias_add(y, bias)

    return {
        **numpy_table(nn, "relu relu6 selu silu softsign softmax log_softmax"),
        "expit": tf.sigmoid,
        "log_expit": tf.math.log_sigmoid,
        "quick_gelu": lambda x: nn.silu(x, tf.constant(1.702, x.dtype)),
        "elu": limited(nn.elu, lacks="alpha"),
        "softplus": limited(nn.softplus, lacks="beta threshold"),
        "gelu": lambda x, approximate="none": nn.gelu(x, approximate == "tanh"),
        "leaky_relu": lambda x, negative_slope=0.01: nn.leaky_relu(x, negative_slope),
        "keyed_dropout": keyed_dropout,
        "bias_add": bias_add,
        "dense": dense,
    }


def losses(tf: Any) -> dict[str, Any]:
    nn = tf.nn

    def reduced(loss: Any, reduction: str) -> Any:
        return loss if reduction == "none" else getattr(tf, f"reduce_{reduction}")(loss)

    def with_logits(x: Any, target: Any, weight: Any = None, pos_weight: Any = None, reduction: str = "mean") -> Any:
        if pos_weight is None:
            loss = nn.sigmoid_cross_entropy_with_logits(target, x)
        else:
            loss = nn.weighted_cross_entropy_with_logits(target, x, pos_weight)
        return reduced(loss if weight is None else loss * weight, reduction)

    def softmax_cross_entropy(x: Any, labels: Any) -> Any:
        if "int" in str(labels.dtype):
            return nn.sparse_softmax_cross_entropy_with_logits(labels, x)
        return nn.softmax_cross_entropy_with_logits(nn.softmax(labels), x)

    def poisson(x: Any, target: Any, full: bool = False, reduction: str = "mean", eps: float = 0.0) -> Any:
        return reduced(nn.log_poisson_loss(target, x, full), reduction)

    def squared(x: Any, target: Any, reduction: str = "mean") -> Any:
        return reduced(tf.math.squared_difference(x, target), reduction)

    def halved(x: Any, target: Any, reduction: str = "mean") -> Any:
        return need(reduction == "sum", "it sums") and 2 * nn.l2_loss(x - target)

    return {
        "binary_cross_entropy_with_logits": with_logits,
        "softmax_cross_entropy": softmax_cross_entropy,
        "poisson_nll_loss": limited(poisson, lacks="log_input"),
        "mse_loss": (squared, halved),
    }


def norms(tf: Any) -> dict[str, Any]:
    nn = tf.nn

    def normalised(x: Any, mean: Any, var: Any, affine: Any, eps: float = 1e-5, bias_only: bool = False) -> Any:
        weight, bias = (None, *affine) if bias_only else (*affine, None, None)[:2]
        return nn.batch_normalization(x, mean, var, bias, weight, eps)

    def along(x: Any, axis: int, vectors: Any) -> list[Any]:
        return [tf.reshape(v, [-1] + [1] * (x.ndim - 1 - axis % x.ndim)) for v in vectors]

    def over(x: Any, axes: list[int], affine: Any, **attrs: Any) -> Any:
        moments = named("moments", nn.moments(x, axes, keepdims=True))
        return normalised(x, moments[0], moments[1], affine, **attrs)

    def batch_norm(x: Any, *affine: Any, axis: int = 1, **attrs: Any) -> Any:
        return over(x, [k for k in range(x.ndim) if k != axis % x.ndim], along(x, axis, affine), **attrs)

    def inference(x: Any, *vectors: Any, axis: int = 1, **attrs: Any) -> Any:
        mean, var, *affine = along(x, axis, vectors)
        return normalised(x, mean, var, affine, **attrs)

    def fused(x: Any, *vectors: Any, axis: int = 1, eps: float = 1e-5, training: bool = True) -> Any:
        need(
            x.ndim == 4 and axis % 4 in (1, 3) and len(vectors) == 4 - 2 * training, "it takes images, and both vectors"
        )
        mean, var, weight, bias = (None, None, *vectors)[-4:]
        layout = "NCHW" if axis % 4 == 1 else "NHWC"
        need(eps > 1e-5, "it raises a smaller eps")
        return tf.compat.v1.nn.fused_batch_norm(x, weight, bias, mean, var, eps, layout, training)[0]

    def response(x: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Any:
        need(x.ndim == 4 and size % 2, "it takes images, and a radius")
        return tf.transpose(nn.lrn(tf.transpose(x, [0, 2, 3, 1]), size // 2, k, alpha / size, beta), [0, 3, 1, 2])

    def normalize(x: Any, axis: int, p: float = 2.0, eps: float = 1e-12) -> Any:
        return need(p == 2, "only the Euclidean norm") and tf.math.l2_normalize(x, axis, eps**2)

    of_fused: dict[str, Any] = {"dtypes": "float32", "lacks": "bias_only"}
    return {
        "batch_norm": (batch_norm, limited(fused, **of_fused)),
        "batch_norm_inference": (
            inference,
            limited(lambda *operands, **attrs: fused(*operands, **attrs, training=False), **of_fused),
        ),
        "layer_norm": lambda x, *affine, rank=1, **attrs: over(x, list(range(-rank, 0)), affine, **attrs),
        "local_response_norm": limited(response, dtypes="float32 float16"),
        "normalize": normalize,
    }


def _padding(sides: Any, kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> str:
    """The name of the padding that has the same effect."""
    axes = list(zip(sides, *(per_axis(each, len(sides)) for each in (kernel, stride, padding, dilation)), strict=True))
    if not any(p for _, _, _, p, _ in axes):
        return "VALID"
    for n, k, step, p, gap in axes:
        span, count = gap * (k - 1) + 1, math.ceil(n / step)
        same = count == (n + 2 * p - span) // step + 1 and max((count - 1) * step + span - n, 0) // 2 == p
        need(same, "the padding is neither none nor the same")
    return "SAME"


def images(tf: Any) -> dict[str, Any]:
    nn = tf.nn

    def channels_last(function: Any) -> Any:
        """`function` gets the image in TensorFlow's layout, and its spatial sides."""

        def entry(x: Any, *others: Any, **attrs: Any) -> Any:
            y = function(tf.transpose(x, [0, *range(2, x.ndim), 1]), tuple(x.shape), *others, **attrs)
            return tf.transpose(y, [0, x.ndim - 1, *range(1, x.ndim - 1)])

        return entry

    def kernel_of(weight: Any) -> Any:
        return tf.transpose(weight, [*range(2, weight.ndim), 1, 0])

    def biased(y: Any, bias: Any) -> Any:
        return y if bias is None else nn.bias_add(y, bias)

    def conv(function: Any) -> Any:
        def entry(
            x: Any, shape: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1
        ) -> Any:
            count = len(shape) - 2
            steps, gaps = per_axis(stride, count), per_axis(dilation, count)
            if function is None:
                pads = [[0, 0], *([p, p] for p in per_axis(padding, 2)), [0, 0]]
                return biased(nn.conv2d(x, kernel_of(weight), steps, pads, dilations=gaps), bias)
            need(max(steps) == 1 or max(gaps) == 1, "it does not both stride and dilate")
            name = _padding(shape[2:], tuple(weight.shape[2:]), stride, padding, dilation)
            return biased(function(x, kernel_of(weight), steps, name, dilations=gaps), bias)

        return limited(channels_last(entry), lacks="groups")

    def conv3d(x: Any, kernel: Any, steps: Any, padding: str, dilations: Any) -> Any:
        return nn.conv3d(x, kernel, [1, *steps, 1], padding, dilations=[1, *dilations, 1])

    def depthwise(
        x: Any, shape: Any, weight: Any, bias: Any = None, groups: int = 1, stride: Any = 1, **attrs: Any
    ) -> Any:
        steps, padding, gaps = (per_axis(v, 2) for v in (stride, attrs.get("padding", 0), attrs.get("dilation", 1)))
        need(groups == shape[1] and steps[0] == steps[1], "each channel is a group, and the strides are equal")
        need(max(steps) == 1 or max(gaps) == 1, "it does not both stride and dilate")
        kernel = tf.reshape(kernel_of(weight), [*weight.shape[2:], groups, -1])
        name = _padding(shape[2:], tuple(weight.shape[2:]), steps, padding, gaps)
        return biased(nn.depthwise_conv2d(x, kernel, [1, *steps, 1], name, dilations=gaps), bias)

    def transposed(x: Any, shape: Any, weight: Any, bias: Any = None, stride: Any = 1, **attrs: Any) -> Any:
        count, kernel = len(shape) - 2, tuple(weight.shape[2:])
        steps, padding, extra = (
            per_axis(v, count) for v in (stride, attrs.get("padding", 0), attrs.get("output_padding", 0))
        )
        axes = zip(shape[2:], kernel, steps, padding, extra, strict=True)
        sides = [(n - 1) * step + k - 2 * p + more for n, k, step, p, more in axes]
        name = _padding(sides, kernel, steps, padding)
        return biased(nn.conv_transpose(x, kernel_of(weight), [shape[0], *sides, weight.shape[1]], steps, name), bias)

    def pool(count: int, kind: str, general: bool = False) -> Any:
        def entry(x: Any, shape: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, **attrs: Any) -> Any:
            need(len(shape) == count + 2, "it takes a batch")
            window, steps, gaps = (
                per_axis(v, count) for v in (kernel_size, stride or kernel_size, attrs.get("dilation", 1))
            )
            name = _padding(shape[2:], window, steps, padding, gaps)
            need(kind == "max" or name == "VALID" or attrs.get("count_include_pad") is False, "padding is not counted")
            if not general:
                return need(max(gaps) == 1, "it does not dilate") and getattr(nn, f"{kind}_pool{count}d")(
                    x, window, steps, name
                )
            need(max(gaps) == 1 or (max(steps) == 1 and name == "VALID"), "it dilates only without stride and padding")
            need(all(step <= k for step, k in zip(steps, window, strict=True)), "a stride may not skip elements")
            return nn.pool(x, window, kind.upper(), steps, name, dilations=gaps)

        dtypes = "float32 bfloat16" if count == 3 else None
        return limited(channels_last(entry), dtypes=dtypes, lacks="ceil_mode divisor_override")

    def with_argmax(x: Any, shape: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
        need(len(shape) == 4, "it takes a batch")
        window, steps = per_axis(kernel_size, 2), per_axis(stride or kernel_size, 2)
        return nn.max_pool_with_argmax(x, window, steps, _padding(shape[2:], window, steps, padding))[0]

    def unfold(x: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
        window, steps, gaps = ([1, *per_axis(v, 2), 1] for v in (kernel_size, stride, dilation))
        name = _padding(tuple(x.shape[2:]), kernel_size, stride, padding, dilation)
        patches = tf.image.extract_patches(tf.transpose(x, [0, 2, 3, 1]), window, steps, gaps, name)
        columns = tf.transpose(tf.reshape(patches, [x.shape[0], -1, math.prod(window), x.shape[1]]), [0, 3, 2, 1])
        return tf.reshape(columns, [x.shape[0], x.shape[1] * math.prod(window), -1])

    def shuffle(x: Any, shape: Any, upscale_factor: int) -> Any:
        need(len(shape) == 4 and shape[1] == upscale_factor**2 > 1, "it orders several channels in another way")
        return nn.depth_to_space(x, upscale_factor)

    def unshuffle(x: Any, shape: Any, downscale_factor: int) -> Any:
        need(len(shape) == 4 and shape[1] == 1 < downscale_factor, "it orders several channels in another way")
        return nn.space_to_depth(x, downscale_factor)

    def resize(x: Any, shape: Any, size: Any = None, mode: str = "nearest", antialias: bool = False) -> Any:
        smoothing = {"cubic": "bicubic", "lanczos": "lanczos3"} if antialias else {}
        method = {"nearest-exact": "nearest", "linear": "bilinear", **smoothing}.get(mode)
        need(len(shape) == 4 and method, "it takes images, and has other kernels")
        return tf.image.resize(x, per_axis(size, 2), method, antialias=antialias)

    counts = (1, 2, 3)
    return {
        "conv1d": conv(nn.convolution),
        "conv3d": (conv(conv3d), conv(nn.convolution)),
        "conv2d": (conv(nn.convolution), conv(None), channels_last(depthwise)),
        **{f"conv_transpose{n}d": limited(channels_last(transposed), lacks="groups dilation") for n in counts},
        **{f"{kind}_pool{n}d": (pool(n, kind), pool(n, kind, True)) for kind in ("max", "avg") for n in counts},
        "max_pool2d": (
            pool(2, "max"),
            pool(2, "max", True),
            limited(channels_last(with_argmax), lacks="ceil_mode dilation"),
        ),
        "unfold": unfold,
        "pixel_shuffle": channels_last(shuffle),
        "pixel_unshuffle": channels_last(unshuffle),
        "interpolate": limited(channels_last(resize), dtypes="float32", lacks="scale_factor align_corners"),
    }
