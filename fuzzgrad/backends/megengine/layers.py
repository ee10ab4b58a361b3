"""The catalogue's activations, layers and losses in MegEngine's words."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.backends.megengine.arrays import accumulation
from fuzzgrad.backends.numpy_like import numpy_table
from fuzzgrad.backends.tables import OpTable, Spelling, bias_add, channels_first, need
from fuzzgrad.ops.norms import weight_and_bias
from fuzzgrad.ops.resampling import resized_axes
from fuzzgrad.ops.windows import per_axis


def _image(x: Any) -> bool:
    return need(x.ndim == 4, "takes a batch of images")


def activations(F: Any) -> OpTable:
    return {
        **numpy_table(F, "relu relu6 silu leaky_relu softmax"),
        "expit": F.sigmoid,
        "log_expit": F.logsigmoid,
        "hardsigmoid": F.hsigmoid,
        "hardswish": F.hswish,
        "log_softmax": F.logsoftmax,
        "gelu": lambda x, **attrs: need(not attrs, "only the exact form") and F.gelu(x),
        "softplus": lambda x, **attrs: need(not attrs, "no beta and no threshold") and F.softplus(x),
        "hardtanh": lambda x, min_val=-1.0, max_val=1.0: F.clip(x, min_val, max_val),
        "prelu": lambda x, weight: need(x.ndim, "no scalars") and F.prelu(x, weight.reshape(-1, *[1] * (x.ndim - 2))),
    }


def convolutions(F: Any) -> OpTable:
    def convolution(name: str, count: int) -> Spelling:
        def entry(x: Any, weight: Any, bias: Any = None, *, groups: int = 1, **attrs: Any) -> Any:
            if groups > 1:
                need(count > 1, "no groups")
                weight = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:])
            if count == 1:
                attrs = {key: per_axis(value, 1)[0] for key, value in attrs.items()}
            if "output_padding" in attrs:  # With it, each setting must be a tuple.
                attrs = {k: per_axis(v, count) for k, v in {"stride": 1, "padding": 0, "dilation": 1, **attrs}.items()}
                pairs = zip(attrs["output_padding"], attrs["stride"], strict=True)
                need(all(extra < s for extra, s in pairs), "the output padding must be under the stride")
            bias = None if bias is None else bias.reshape(1, -1, *[1] * count)
            return getattr(F, name)(x, weight, bias, groups=groups, **attrs, **(accumulation(x) if count == 2 else {}))

        return entry

    return {
        **{f"conv{count}d": convolution(f"conv{count}d", count) for count in (1, 2, 3)},
        **{f"conv_transpose{count}d": convolution(f"conv_transpose{count}d", count) for count in (2, 3)},
        "bias_add": bias_add,
        "dense": lambda x, *parameters: F.linear(x, *parameters, **accumulation(x)),
        "embedding": lambda weight, indices: F.embedding(indices, weight),
    }


def pooling(F: Any) -> OpTable:
    def plain(x: Any, dilation: Any = 1, ceil_mode: bool = False, divisor_override: int | None = None) -> bool:
        need(per_axis(dilation, 2) == (1, 1) and not ceil_mode and not divisor_override, "only plain windows")
        return _image(x)

    def max_pool(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, **rest: Any) -> Any:
        return plain(x, **rest) and F.max_pool2d(x, kernel_size, stride, padding)

    def avg_pool(
        x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, count_include_pad: bool = True, **rest: Any
    ) -> Any:
        mode = "average" if count_include_pad else "average_count_exclude_padding"
        return plain(x, **rest) and F.avg_pool2d(x, kernel_size, stride, padding, mode)

    def adaptive(name: str) -> Spelling:
        def entry(x: Any, output_size: Any) -> Any:
            pairs = zip(x.shape[-2:], per_axis(output_size, 2), strict=True)
            need(all(n % m == 0 for n, m in pairs), "uneven windows are placed by another rule")
            return _image(x) and getattr(F, name)(x, output_size)

        return entry

    def unfold(x: Any, kernel_size: Any, **attrs: Any) -> Any:
        rows = x.shape[1] * int(np.prod(per_axis(kernel_size, 2)))
        return F.sliding_window(x, kernel_size, **attrs).transpose(0, 1, 4, 5, 2, 3).reshape(x.shape[0], rows, -1)

    def fold(x: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
        axes = zip(*(per_axis(v, 2) for v in (output_size, kernel_size, dilation, padding, stride)), strict=True)
        positions = [(n + 2 * p - gap * (k - 1) - 1) // s + 1 for n, k, gap, p, s in axes]
        patches = x.reshape(x.shape[0], -1, *per_axis(kernel_size, 2), *positions).transpose(0, 1, 4, 5, 2, 3)
        return F.sliding_window_transpose(patches, output_size, kernel_size, padding, stride, dilation)

    return {
        "max_pool2d": max_pool,
        "avg_pool2d": avg_pool,
        **{name: adaptive(name) for name in ("adaptive_max_pool2d", "adaptive_avg_pool2d")},
        "unfold": unfold,
        "fold": fold,
        "pixel_shuffle": F.pixel_shuffle,
    }


def resampling(F: Any) -> OpTable:
    def interpolate(
        x: Any, mode: str = "nearest", align_corners: bool = False, antialias: bool = False, **attrs: Any
    ) -> Any:
        names = {("linear", 3): "linear", ("linear", 4): "bilinear", ("linear", 5): "trilinear"}
        names |= {("nearest", 4): "nearest", ("cubic", 4): "bicubic"}
        need((mode, x.ndim) in names and not antialias, "no such mode for this rank")
        axes = resized_axes(x.shape[2:], **attrs)
        need(all(m and step == n / m for n, m, step in axes), "the ratio of the lengths spaces the samples")
        size = tuple(m for _, m, _ in axes)
        need(not align_corners or (mode == "linear" and min(size) > 1), "aligns only the two ends of a linear resize")
        return F.nn.interpolate(x, size if x.ndim > 3 else size[0], None, names[mode, x.ndim], align_corners or None)

    def grid_sample(
        x: Any, grid: Any, mode: str = "linear", padding_mode: str = "zeros", align_corners: bool = False
    ) -> Any:
        """`remap` takes positions in pixels."""
        need(_image(x) and mode != "cubic", "no cubic sampling")
        sides = np.array(x.shape[:1:-1], "float32")
        pixels = grid * ((sides - align_corners) / 2) + (sides - 1) / 2
        borders = {"zeros": "constant", "border": "replicate", "reflection": "reflect" + "_101" * align_corners}
        return F.remap(x, pixels, borders[padding_mode], interp_mode=mode)

    return {"interpolate": interpolate, "grid_sample": grid_sample}


def norms(F: Any) -> OpTable:
    def affine(parameters: tuple[Any, ...]) -> tuple[Any, ...]:
        need(len(parameters) != 1, "takes a weight and a bias, or neither")
        return bool(parameters), *parameters

    def layer_norm(x: Any, *parameters: Any, rank: int = 1, eps: float = 1e-5, bias_only: bool = False) -> Any:
        need(rank < x.ndim, "one axis must be left")
        return F.layer_norm(x, x.shape[-rank:], *affine(parameters), eps=eps)

    def standardize(x: Any, axis: Any = -1, eps: float = 1e-5) -> Any:
        need(axis is not None and np.size(axis) < x.ndim, "one axis must be left")
        need(np.all(np.diff(np.atleast_1d(axis) % x.ndim) == 1), "the axes must be adjacent and in order")
        return F.general_norm(x, axis, False, eps=eps)

    def batch_norm(given: int) -> Spelling:
        def entry(x: Any, *rest: Any, axis: int = 1, eps: float = 1e-5, bias_only: bool = False) -> Any:
            _image(x)
            channels_first(x, axis)
            mean, var, weight, bias = (*[None] * (2 - given), *(v.reshape(1, -1, 1, 1) for v in rest), None, None)[:4]
            return F.batch_norm(x, mean, var, *weight_and_bias(weight, bias, bias_only), training=not given, eps=eps)

        return entry

    def response(x: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Any:
        need(_image(x) and size % 2, "the size is odd")
        return F.local_response_norm(x, size, k, alpha / size, beta)

    return {
        "layer_norm": layer_norm,
        "group_norm": lambda x, *parameters, num_groups, eps=1e-5, bias_only=False: (
            _image(x) and F.group_norm(x, num_groups, *affine(parameters), eps=eps)
        ),
        "instance_norm": lambda x, *parameters, eps=1e-5, bias_only=False: (
            _image(x) and F.instance_norm(x, *affine(parameters), eps=eps)
        ),
        "standardize": standardize,
        "batch_norm": batch_norm(0),
        "batch_norm_inference": batch_norm(2),
        "local_response_norm": response,
        "normalize": lambda x, axis, p=2.0, eps=1e-12: F.normalize(x, p, axis, eps),
    }


def losses(mge: Any, F: Any, classes: Any) -> OpTable:
    def binary(with_logits: bool) -> Spelling:
        return lambda x, target, *weights, **attrs: (
            need(not weights, "no weights") and F.nn.binary_cross_entropy(x, target, with_logits, **attrs)
        )

    def cross_entropy(x: Any, target: Any, *weight: Any, label_smoothing: float = 0.0, **attrs: Any) -> Any:
        need(x.ndim > 1 and target.ndim < x.ndim, "takes a batch, and a class for each sample")
        need(not weight and "ignore_index" not in attrs, "no weights, and no class to ignore")
        return F.nn.cross_entropy(x, classes(target), label_smooth=label_smoothing, **attrs)

    def ctc(
        x: Any, targets: Any, input_lengths: Any, target_lengths: Any, zero_infinity: bool = False, **attrs: Any
    ) -> Any:
        need(min(target_lengths) and not zero_infinity, "no empty target, and no zero for an infinite loss")
        return F.nn.ctc_loss(F.softmax(x, 2), mge.Tensor(input_lengths), targets, mge.Tensor(target_lengths), **attrs)

    return {
        "l1_loss": F.nn.l1_loss,
        "mse_loss": F.nn.square_loss,
        "binary_cross_entropy": binary(False),
        "binary_cross_entropy_with_logits": binary(True),
        "cross_entropy": cross_entropy,
        "ctc_loss": ctc,
    }


def recurrent(mge: Any, holding: Any) -> OpTable:
    def layer(kind: Any, x: Any, hidden: Any, weights: Any, bidirectional: bool = False, **attrs: Any) -> Any:
        count, _, units = hidden.shape
        options = {"bias": len(weights) == 4 * count, "bidirectional": bidirectional, **attrs}
        return holding(kind(x.shape[2], units, count // (1 + bidirectional), **options), list(weights))

    def rnn(x: Any, hidden: Any, *weights: Any, part: str = "output", **attrs: Any) -> Any:
        return layer(mge.module.RNN, x, hidden, weights, **attrs)(x, hidden)[0 if part == "output" else 1]

    def lstm(x: Any, hidden: Any, cell: Any, *weights: Any, part: str = "output", **attrs: Any) -> Any:
        results = layer(mge.module.LSTM, x, hidden, weights, **attrs)(x, (hidden, cell))
        return results[0] if part == "output" else results[1][0 if part == "hidden" else 1]

    return {"rnn": rnn, "lstm": lstm}
