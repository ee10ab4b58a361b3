"""The table for `mlx.nn`, `mlx.core.fast` and convolutions. MLX puts channels last."""

from __future__ import annotations

import math
from typing import Any

from fuzzgrad.backends import limited, need, numpy_table, per_axis


def activations(mx: Any, nn: Any) -> dict[str, Any]:
    def leaky_relu(x: Any, **attrs: Any) -> Any:
        return need(attrs.get("negative_slope", 0) <= 1, "it is defined as a maximum") and nn.leaky_relu(x, **attrs)

    def prelu(x: Any, weight: Any) -> Any:
        return nn.prelu(x, weight.reshape((-1,) + (1,) * (x.ndim - 2) if x.ndim > 1 else x.shape[:0]))

    return {
        **numpy_table(nn, "relu relu6 selu silu mish softsign hardswish elu celu glu softmin softshrink log_softmax"),
        "leaky_relu": leaky_relu,
        "softmax": (mx.softmax, lambda x, axis: mx.softmax(x, axis, precise=True)),
        "expit": mx.sigmoid,
        "log_expit": nn.log_sigmoid,
        "softplus": limited(nn.softplus, lacks="beta threshold"),
        "gelu": lambda x, approximate="none": (nn.gelu_approx if approximate == "tanh" else nn.gelu)(x),
        "quick_gelu": nn.gelu_fast_approx,
        "hardtanh": nn.hard_tanh,
        "hardshrink": nn.hard_shrink,
        "prelu": prelu,
    }


def losses(mx: Any, nn: Any) -> dict[str, Any]:
    def mean_by_default(function: Any) -> Any:
        return lambda *operands, reduction="mean", **attrs: function(*operands, reduction=reduction, **attrs)

    def binary(logits: bool) -> Any:
        def entry(x: Any, target: Any, weight: Any = None, pos_weight: Any = None, reduction: str = "mean") -> Any:
            need(pos_weight is None and (weight is None or weight.shape == x.shape), "only one weight for each element")
            return nn.losses.binary_cross_entropy(x, target, weight, logits, reduction)

        return entry

    def over_classes(function: Any) -> Any:
        def entry(x: Any, target: Any, *weight: Any, reduction: str = "mean", **attrs: Any) -> Any:
            need(not weight and "int" in str(target.dtype), "it takes no class weights, and no unnormalised labels")
            need(attrs.get("label_smoothing") != 1, "the smoothing must be below 1")
            return function(x, target, axis=min(1, x.ndim - 1), reduction=reduction, **attrs)

        return limited(entry, lacks="ignore_index", when=lambda x, target, *_, **__: target >= 0)

    def softmax_cross_entropy(x: Any, labels: Any) -> Any:
        return nn.losses.cross_entropy(x, labels if "int" in str(labels.dtype) else mx.softmax(labels, -1))

    def divergence(x: Any, target: Any, reduction: str = "mean", log_target: bool = False) -> Any:
        need(log_target and reduction == "sum" and x.ndim, "it sums over an axis, and takes logarithms")
        return nn.losses.kl_div_loss(x, target, reduction="sum")

    def gaussian(x: Any, target: Any, var: Any, **attrs: Any) -> Any:
        need(x.shape == target.shape == var.shape, "the shapes must agree")
        return nn.losses.gaussian_nll_loss(x, target, var, **attrs)

    def similarity(x: Any, y: Any, axis: int) -> Any:
        return need(x.shape == y.shape, "the shapes must agree") and nn.losses.cosine_similarity_loss(x, y, axis)

    names = "l1_loss mse_loss huber_loss smooth_l1_loss margin_ranking_loss"
    return {
        **{name: mean_by_default(getattr(nn.losses, name)) for name in names.split()},
        "binary_cross_entropy": binary(False),
        "binary_cross_entropy_with_logits": binary(True),
        "kl_div_loss": divergence,
        "gaussian_nll_loss": gaussian,
        "cosine_similarity": similarity,
        "softmax_cross_entropy": softmax_cross_entropy,
        "nll_loss": over_classes(nn.losses.nll_loss),
        "cross_entropy": over_classes(nn.losses.cross_entropy),
    }


def _holding(layer: Any, **weights: Any) -> Any:
    """A new layer with these weights. One that is None is left as the layer made it."""
    return layer.update({name: x for name, x in weights.items() if x is not None})


def dense_and_norms(mx: Any, nn: Any) -> dict[str, Any]:
    def scaled(alpha: float, beta: float) -> Any:
        """The operands are divided by the factors, which leaves the catalogue's op."""

        def entry(x: Any, weight: Any, bias: Any = None) -> Any:
            need(bias is not None, "addmm takes a bias")
            return mx.addmm(bias / beta, x / alpha, weight.T, alpha=alpha, beta=beta)

        return entry

    def dense(x: Any, weight: Any, bias: Any = None) -> Any:
        return x @ weight.T if bias is None else mx.addmm(bias, x, weight.T)

    def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, bias_only: bool = False) -> Any:
        return mx.fast.layer_norm(x, *((None, weight) if bias_only else (weight, bias)), eps)

    def by_channel(make: Any) -> Any:
        def entry(x: Any, weight: Any = None, bias: Any = None, bias_only: bool = False, **attrs: Any) -> Any:
            weight, bias = (None, weight) if bias_only else (weight, bias)
            ones = mx.ones(x.shape[1], x.dtype)
            weights = {"weight": ones if weight is None else weight, "bias": 0 * ones if bias is None else bias}
            return mx.moveaxis(_holding(make(x, **attrs), **weights)(mx.moveaxis(x, 1, -1)), -1, 1)

        return entry

    def group_norm(x: Any, num_groups: int, eps: float = 1e-5) -> Any:
        return nn.GroupNorm(num_groups, x.shape[1], eps, pytorch_compatible=True)

    def batch_norm(x: Any, eps: float = 1e-5) -> Any:
        need(x.ndim < 5, "it takes at most four axes")
        return nn.BatchNorm(x.shape[1], eps, track_running_stats=False)

    def bilinear(x: Any, y: Any, weight: Any, bias: Any = None) -> Any:
        layer = nn.Bilinear(x.shape[-1], y.shape[-1], weight.shape[0], bias is not None)
        return _holding(layer, weight=weight.swapaxes(1, 2), bias=bias)(x, y)

    def attention(query: Any, key: Any, value: Any, mask: Any = None, is_causal: bool = False, **attrs: Any) -> Any:
        need(query.ndim == key.ndim == 4, "it takes a batch of heads")
        need(not is_causal or query.shape[-2] == key.shape[-2], "its causal mask ends at the last key")
        scale = attrs.get("scale", 1 / math.sqrt(query.shape[-1]))
        return mx.fast.scaled_dot_product_attention(
            query, key, value, scale=scale, mask="causal" if is_causal else mask
        )

    def recurrent(x: Any, states: Any, weights: Any, make: Any, batch_first: bool = False, part: str = "output") -> Any:
        need(states[0].shape[0] == 1, "a layer has one level and one direction")
        of_input, of_state, *biases = weights
        layer = make(of_input, of_state, *(biases or (None, None)))
        results = layer(x if batch_first else x.swapaxes(0, 1), *(state[0] for state in states))
        rows = results[part == "cell"] if len(states) == 2 else results
        return (rows if batch_first else rows.swapaxes(0, 1)) if part == "output" else rows[None, :, -1]

    def rnn(x: Any, hidden: Any, *weights: Any, nonlinearity: str = "tanh", **attrs: Any) -> Any:
        def make(w: Any, u: Any, b: Any, c: Any) -> Any:
            layer = nn.RNN(w.shape[1], u.shape[1], b is not None, getattr(nn, nonlinearity))
            return _holding(layer, Wxh=w, Whh=u, bias=None if b is None else b + c)

        return recurrent(x, [hidden], weights, make, **attrs)

    def lstm(x: Any, hidden: Any, cell: Any, *weights: Any, **attrs: Any) -> Any:
        def make(w: Any, u: Any, b: Any, c: Any) -> Any:
            layer = nn.LSTM(w.shape[1], u.shape[1], b is not None)
            return _holding(layer, Wx=w, Wh=u, bias=None if b is None else b + c)

        return recurrent(x, [hidden, cell], weights, make, **attrs)

    def gru(x: Any, hidden: Any, *weights: Any, **attrs: Any) -> Any:
        def make(w: Any, u: Any, b: Any, c: Any) -> Any:
            layer, n = nn.GRU(w.shape[1], u.shape[1], b is not None), u.shape[1]
            if b is None:
                return _holding(layer, Wx=w, Wh=u)
            return _holding(layer, Wx=w, Wh=u, b=b + mx.pad(c[: 2 * n], (0, n)), bhn=c[2 * n :])

        return recurrent(x, [hidden], weights, make, **attrs)

    return {
        "dense": (dense, scaled(0.5, 2.0)),
        "bias_add": lambda x, bias, axis: x + bias.reshape((-1,) + (1,) * (x.ndim - 1 - axis % x.ndim)),
        "layer_norm": limited(layer_norm, lacks="rank"),
        "rms_norm": limited(lambda x, weight=None, eps=1e-5: mx.fast.rms_norm(x, weight, eps), lacks="rank"),
        "group_norm": by_channel(group_norm),
        "instance_norm": by_channel(lambda x, eps=1e-5: nn.InstanceNorm(x.shape[1], eps, affine=True)),
        "batch_norm": limited(by_channel(batch_norm), lacks="axis"),
        "bilinear": bilinear,
        "scaled_dot_product_attention": attention,
        **limited({"rnn": rnn, "lstm": lstm, "gru": gru}, lacks="bidirectional"),
    }


def images(mx: Any, nn: Any) -> dict[str, Any]:
    def convolution(function: Any, count: int, transposed: bool = False) -> Any:
        def entry(x: Any, weight: Any, bias: Any = None, groups: int = 1, **attrs: Any) -> Any:
            need(groups == 1 or (count < 3 and not transposed), "it has no groups here")
            sizes = {key: per_axis(v, count)[0] if count == 1 else per_axis(v, count) for key, v in attrs.items()}
            kernel = mx.moveaxis(weight, 0 if transposed else 1, -1)
            y = function(mx.moveaxis(x, 1, -1), kernel, groups=groups, **sizes)
            return mx.moveaxis(y if bias is None else y + bias, -1, 1)

        return entry

    def flipped(count: int) -> Any:
        """A true convolution, with a kernel that was flipped before."""
        return lambda x, weight, dilation=1, **attrs: mx.conv_general(
            x, mx.flip(weight, list(range(1, count + 1))), kernel_dilation=dilation, flip=True, **attrs
        )

    def pool(layer: Any, count: int) -> Any:
        def entry(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
            need(x.ndim == count + 2, "it takes a batch")
            sizes = [per_axis(each, count) for each in (kernel_size, stride or kernel_size, padding)]
            return mx.moveaxis(layer(*sizes)(mx.moveaxis(x, 1, -1)), -1, 1)

        return limited(
            entry, modes="eager jvp second_order compile", lacks="dilation ceil_mode count_include_pad divisor_override"
        )

    def interpolate(x: Any, scale_factor: Any, mode: str = "nearest", **attrs: Any) -> Any:
        factors = scale_factor if isinstance(scale_factor, tuple) else (scale_factor,) * (x.ndim - 2)
        need(mode in ("nearest", "linear", "cubic"), "it has other kernels")
        need(all(n * f == int(n * f) for n, f in zip(x.shape[2:], factors, strict=True)), "it centres a rounded size")
        need(mode != "nearest" or all(f == int(f) for f in factors), "it rounds to the nearest pixel")
        return mx.moveaxis(nn.Upsample(factors, mode, **attrs)(mx.moveaxis(x, 1, -1)), -1, 1)

    counts = (1, 2, 3)
    convolutions = {
        **{f"conv{n}d": (convolution(getattr(mx, f"conv{n}d"), n), convolution(flipped(n), n)) for n in counts},
        **{f"conv_transpose{n}d": convolution(getattr(mx, f"conv_transpose{n}d"), n, True) for n in counts},
    }
    return {
        **limited(convolutions, dtypes="float32 float16 bfloat16", modes="eager second_order compile"),
        **{f"max_pool{n}d": pool(getattr(nn, f"MaxPool{n}d"), n) for n in counts},
        **{f"avg_pool{n}d": pool(getattr(nn, f"AvgPool{n}d"), n) for n in counts},
        "interpolate": limited(interpolate, dtypes="float64 float32", lacks="size recompute_scale_factor"),
    }
