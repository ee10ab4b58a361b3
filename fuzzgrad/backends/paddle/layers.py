"""The table for `paddle.nn.functional`."""

from __future__ import annotations

import math
from typing import Any

from fuzzgrad.backends import limited, need, numpy_table, per_axis, renamed
from fuzzgrad.backends.paddle.calls import with_keepdim


def activations(paddle: Any, F: Any) -> dict[str, Any]:
    def both(name: str, **names: str) -> tuple[Any, ...]:
        overwriting = getattr(F, f"{name}_")
        return renamed(getattr(F, name), **names), renamed(lambda x, **attrs: overwriting(x.clone(), **attrs), **names)

    def softplus(x: Any, beta: float = 1.0, threshold: float | None = None) -> Any:
        return F.softplus(x, beta, 700 if threshold is None else threshold)

    return {
        **numpy_table(F, "relu6 selu mish softsign tanhshrink hardswish celu glu log_softmax prelu"),
        **{name: both(name) for name in ("relu", "leaky_relu", "softmax")},
        "elu": (F.elu, limited(both("elu")[1], when=lambda x, alpha=1.0: alpha >= 0)),
        "hardtanh": both("hardtanh", min_val="min", max_val="max"),
        "threshold": both("thresholded_relu"),
        "expit": (F.sigmoid, lambda x: x.clone().sigmoid_()),
        "log_expit": F.log_sigmoid,
        "silu": (F.silu, F.swish),
        "hardsigmoid": F.hardsigmoid,
        "gelu": lambda x, approximate="none": F.gelu(x, approximate == "tanh"),
        "softplus": softplus,
        "rrelu": limited(
            lambda x, **attrs: F.rrelu(x, **attrs, training=False), when=lambda x, lower=0, **_: lower >= 0
        ),
        "hardshrink": renamed(F.hardshrink, lambd="threshold"),
        "softshrink": renamed(F.softshrink, lambd="threshold"),
    }


def losses(paddle: Any, F: Any) -> dict[str, Any]:
    def signed(function: Any, **names: str) -> Any:
        """Paddle wants the labels 1 and -1 as floats."""
        return lambda *xs, **attrs: renamed(function, **names)(*xs[:-1], xs[-1].astype(xs[0].dtype), **attrs)

    def with_logits(x: Any, target: Any, weight: Any = None, pos_weight: Any = None, **attrs: Any) -> Any:
        return F.binary_cross_entropy_with_logits(x, target, weight, pos_weight=pos_weight, **attrs)

    def smooth_l1(x: Any, target: Any, beta: float = 1.0, **attrs: Any) -> Any:
        return need(beta, "it divides by beta") and F.smooth_l1_loss(x, target, delta=beta, is_huber=False, **attrs)

    def cross_entropy(x: Any, target: Any, weight: Any = None, **attrs: Any) -> Any:
        need("int" in str(target.dtype).lower() and x.ndim > 1, "it takes a batch, and no unnormalised labels")
        need(
            x.ndim == 2 or (weight is None and "label_smoothing" not in attrs),
            "with weights or smoothing, the classes come last",
        )
        need(weight is None or "label_smoothing" not in attrs, "it weights smoothed labels in another way")
        loss = F.cross_entropy(x, target, weight, axis=1, **attrs)
        return loss.reshape(target.shape) if attrs.get("reduction") == "none" else loss

    def softmax_cross_entropy(x: Any, labels: Any) -> Any:
        soft = "int" not in str(labels.dtype).lower()
        return F.softmax_with_cross_entropy(x, F.softmax(labels) if soft else labels[..., None], soft)[..., 0]

    def ctc_loss(x: Any, targets: Any, input_lengths: Any, target_lengths: Any, **attrs: Any) -> Any:
        lengths = [paddle.to_tensor(each) for each in (input_lengths, target_lengths)]
        need(min(target_lengths), "a mean would divide by a length of zero")
        return F.ctc_loss(x, targets.astype("int32"), *lengths, **attrs)

    def has_axes(x: Any, *others: Any, **attrs: Any) -> bool:
        """The margin is a vector of one element, which would give a single loss an axis."""
        return x.ndim > 0

    def matrices(function: Any) -> Any:
        return lambda x, *rest, **attrs: need(x.ndim > 1, "it takes a batch") and function(x, *rest, **attrs)

    of_labels = {
        "binary_cross_entropy": F.binary_cross_entropy,
        "binary_cross_entropy_with_logits": with_logits,
        "kl_div_loss": F.kl_div,
        "softmax_cross_entropy": softmax_cross_entropy,
    }
    return {
        **numpy_table(F, "l1_loss mse_loss"),
        **limited(of_labels, constant=(1,)),
        "huber_loss": F.smooth_l1_loss,
        "smooth_l1_loss": smooth_l1,
        "poisson_nll_loss": renamed(F.poisson_nll_loss, eps="epsilon"),
        "gaussian_nll_loss": F.gaussian_nll_loss,
        "soft_margin_loss": signed(F.soft_margin_loss),
        "hinge_embedding_loss": limited(signed(F.hinge_embedding_loss), when=has_axes),
        "margin_ranking_loss": limited(signed(F.margin_ranking_loss), when=has_axes),
        "cosine_embedding_loss": matrices(F.cosine_embedding_loss),
        "triplet_margin_loss": renamed(F.triplet_margin_loss, eps="epsilon"),
        "nll_loss": matrices(F.nll_loss),
        # Smoothing turns the classes into probabilities, after which none is ignored.
        "cross_entropy": limited(
            cross_entropy,
            when=lambda x, target, *_, label_smoothing=0.0, ignore_index=-100, **__: (
                not label_smoothing or target != ignore_index
            ),
        ),
        "multi_margin_loss": matrices(
            lambda x, y, weight=None, **attrs: F.multi_margin_loss(x, y, weight=weight, **attrs)
        ),
        "multilabel_margin_loss": matrices(F.multi_label_margin_loss),
        "multilabel_soft_margin_loss": F.multi_label_soft_margin_loss,
        "ctc_loss": ctc_loss,
    }


def dense_and_norms(paddle: Any, F: Any) -> dict[str, Any]:
    def affine(weight: Any = None, bias: Any = None, bias_only: bool = False, eps: float = 1e-5) -> dict[str, Any]:
        weight, bias = (None, weight) if bias_only else (weight, bias)
        return {"weight": weight, "bias": bias, "epsilon": eps}

    def layer_norm(x: Any, *vectors: Any, rank: int = 1, **attrs: Any) -> Any:
        need(x.ndim > rank and attrs.get("eps", 0) <= 1e-3, "it takes a batch, and a small eps")
        return F.layer_norm(x, list(x.shape[-rank:]), **affine(*[v.flatten() for v in vectors], **attrs))

    def layout(x: Any, axis: int) -> str:
        need(1 < x.ndim < 6 and axis % x.ndim in (1, x.ndim - 1), "channels come first or last")
        return "NCHW" if axis % x.ndim == 1 else "NHWC"

    def batch_norm(x: Any, *vectors: Any, axis: int = 1, **attrs: Any) -> Any:
        need(math.prod(x.shape) > x.shape[axis], "with one value for each channel, it returns its input")
        statistics = [paddle.ones([x.shape[axis]], x.dtype) for _ in range(2)]
        return F.batch_norm(x, *statistics, **affine(*vectors, **attrs), training=True, data_format=layout(x, axis))

    def inference(x: Any, mean: Any, var: Any, *vectors: Any, axis: int = 1, **attrs: Any) -> Any:
        return F.batch_norm(x, mean, var, **affine(*vectors, **attrs), data_format=layout(x, axis))

    def scaled(x: Any, weight: Any, bias: Any = None) -> Any:
        """The operands are divided by the factors, which leaves the catalogue's op."""
        need(x.ndim == 2 and bias is not None, "addmm takes a bias and matrices")
        return paddle.addmm(bias / 2, x * 2, weight.T, beta=2.0, alpha=0.5)

    def bilinear(x: Any, y: Any, weight: Any, bias: Any = None) -> Any:
        return need(x.ndim == 2, "it takes one batch axis") and F.bilinear(
            x, y, weight, bias if bias is None else bias[None]
        )

    def attention(query: Any, key: Any, value: Any, mask: Any = None, **attrs: Any) -> Any:
        """Paddle puts the length before the heads."""
        need(query.ndim == key.ndim == 4, "it takes a batch of heads")
        operands = [x.transpose([0, 2, 1, 3]) for x in (query, key, value)]
        return F.scaled_dot_product_attention(*operands, mask, **attrs).transpose([0, 2, 1, 3])

    return {
        "dense": (lambda x, weight, bias=None: F.linear(x, weight.T, bias), scaled),
        "embedding": lambda weight, indices: F.embedding(indices, weight),
        "bilinear": bilinear,
        "scaled_dot_product_attention": attention,
        "layer_norm": layer_norm,
        "batch_norm": batch_norm,
        "batch_norm_inference": inference,
        "group_norm": lambda x, *vectors, num_groups, **attrs: F.group_norm(x, num_groups, **affine(*vectors, **attrs)),
        "instance_norm": lambda x, *vectors, **attrs: renamed(F.instance_norm, epsilon="eps")(
            x, **affine(*vectors, **attrs)
        ),
        "local_response_norm": F.local_response_norm,
        "normalize": renamed(F.normalize, eps="epsilon"),
        # It takes each norm before the operands broadcast.
        "cosine_similarity": limited(
            F.cosine_similarity, when=lambda x, y, axis: x.ndim == y.ndim and x.shape[axis] == y.shape[axis]
        ),
        "pairwise_distance": with_keepdim(F.pairwise_distance, eps="epsilon"),
        **numpy_table(paddle, "cdist pdist"),
    }


def images(F: Any) -> dict[str, Any]:
    def batched(function: Any, count: int, **names: str) -> Any:
        def entry(x: Any, *rest: Any, **attrs: Any) -> Any:
            need(x.ndim == count + 2, "it takes a batch")
            lists = {key: list(value) if isinstance(value, tuple) else value for key, value in attrs.items()}
            return renamed(function, **names)(x, *rest, **lists)

        return entry

    def pool(function: Any, count: int) -> Any:
        def start_inside(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, **attrs: Any) -> bool:
            """With `ceil_mode`, Paddle keeps a last window that holds no element."""
            sizes = (per_axis(each, count) for each in (kernel_size, stride or kernel_size, padding))
            axes = zip(x.shape[-count:], *sizes, strict=True)
            return not attrs.get("ceil_mode") or all(
                -((k - n - 2 * p) // step) * step < n + p for n, k, step, p in axes
            )

        return limited(batched(function, count), when=start_inside)

    def average(count: int) -> Any:
        def entry(x: Any, count_include_pad: bool = True, **attrs: Any) -> Any:
            if "divisor_override" in attrs:
                need(
                    count > 1 and count_include_pad and not attrs.get("ceil_mode"),
                    "it rescales the mean of a whole window",
                )
            return getattr(F, f"avg_pool{count}d")(x, **attrs, exclusive=not count_include_pad)

        return pool(entry, count)

    def unpool(count: int) -> Any:
        return batched(
            lambda x, indices, **attrs: getattr(F, f"max_unpool{count}d")(x, indices.astype("int32"), **attrs), count
        )

    def interpolate(x: Any, mode: str = "nearest", size: Any = None, scale_factor: Any = None, **attrs: Any) -> Any:
        count = x.ndim - 2
        need(size or mode != "area", "it takes a size for areas")
        need(mode in ("linear", "cubic", "area") or (mode == "nearest" and count > 1), "it has other kernels")
        factors = scale_factor if isinstance(scale_factor, tuple | None) else (scale_factor,) * count
        for n, factor in zip(x.shape[2:], factors or (), strict=False):
            need(factor == 1 or int(n * factor) != n, "it ignores a factor that leaves the size as it is")
        name = ("", "bi", "tri")[count - 1] + mode if mode in ("linear", "cubic") else mode
        return F.interpolate(x, size and list(per_axis(size, count)), factors and list(factors), name, **attrs)

    def grid_sample(x: Any, grid: Any, mode: str = "linear", align_corners: bool = False, **attrs: Any) -> Any:
        need(mode != "cubic", "it has no cubic kernel")
        return F.grid_sample(x, grid, mode.replace("linear", "bilinear"), align_corners=align_corners, **attrs)

    def affine_grid(theta: Any, size: tuple[int, ...], align_corners: bool = False) -> Any:
        return F.affine_grid(theta, [theta.shape[0], 1, *size], align_corners)

    counts = (1, 2, 3)
    plurals = {key: f"{key}s" for key in ("output_size", "kernel_size", "stride", "padding", "dilation")}
    plain = [(f"{name}{n}d", n) for name in ("conv", "adaptive_max_pool", "adaptive_avg_pool") for n in counts]
    return {
        **{name: batched(getattr(F, name), n) for name, n in plain},
        **{f"conv_transpose{n}d": batched(getattr(F, f"conv{n}d_transpose"), n) for n in counts},
        **{f"max_pool{n}d": limited(pool(getattr(F, f"max_pool{n}d"), n), lacks="dilation") for n in counts},
        **{f"avg_pool{n}d": average(n) for n in counts},
        **{f"lp_pool{n}d": limited(batched(getattr(F, f"lp_pool{n}d"), n), lacks="ceil_mode") for n in (1, 2)},
        **{f"max_unpool{n}d": unpool(n) for n in counts},
        **{name: batched(getattr(F, name), 2) for name in ("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")},
        "unfold": batched(F.unfold, 2, **plurals),
        "fold": batched(F.fold, 1, **plurals),
        "interpolate": interpolate,
        "grid_sample": grid_sample,
        "affine_grid": affine_grid,
    }
