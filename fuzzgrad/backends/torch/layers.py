"""The table for `torch.nn.functional`."""

from __future__ import annotations

import math
from typing import Any

from fuzzgrad.backends.recording import named
from fuzzgrad.backends.tables import OpTable, Spelling, bias_add, channels_first, need
from fuzzgrad.backends.torch.calls import in_place, same_name
from fuzzgrad.ops.norms import weight_and_bias
from fuzzgrad.ops.resampling import resized_axes
from fuzzgrad.ops.windows import per_axis

_OVERWRITING = "relu relu6 selu silu mish hardsigmoid hardswish hardtanh threshold"
_LOSSES = """l1_loss mse_loss huber_loss smooth_l1_loss binary_cross_entropy poisson_nll_loss gaussian_nll_loss
hinge_embedding_loss margin_ranking_loss nll_loss cross_entropy multilabel_margin_loss multilabel_soft_margin_loss
cosine_embedding_loss triplet_margin_loss"""
_POOLS = ("max_pool", "avg_pool", "lp_pool", "adaptive_max_pool", "adaptive_avg_pool")


def activations(torch: Any, F: Any) -> OpTable:
    def both(function: Spelling, slope: str = "") -> tuple[Spelling, ...]:
        def overwriting(x: Any, **attrs: Any) -> Any:
            need(attrs.get(slope, 0) >= 0, "in place, the sign of the result must tell the sign of the input")
            return function(x.clone(), **attrs, inplace=True)

        return function, overwriting

    return {
        **same_name(F, "gelu softplus softsign tanhshrink hardshrink softshrink prelu glu softmin softmax log_softmax"),
        **{name: both(getattr(F, name)) for name in _OVERWRITING.split()},
        "elu": both(F.elu, "alpha"),
        "celu": both(F.celu, "alpha"),
        "leaky_relu": both(F.leaky_relu, "negative_slope"),
        "rrelu": both(F.rrelu, "lower"),
        "expit": (torch.sigmoid, in_place("sigmoid")),
        "log_expit": F.logsigmoid,
    }


def losses(F: Any) -> OpTable:
    def with_logits(x: Any, target: Any, weight: Any = None, pos_weight: Any = None, **attrs: Any) -> Any:
        return F.binary_cross_entropy_with_logits(x, target, weight, pos_weight=pos_weight, **attrs)

    return {
        **same_name(F, _LOSSES),
        "binary_cross_entropy_with_logits": with_logits,
        "kl_div_loss": F.kl_div,
        "soft_margin_loss": lambda x, target, **attrs: F.soft_margin_loss(x, target.to(x.dtype), **attrs),
        "multi_margin_loss": lambda x, y, weight=None, **attrs: F.multi_margin_loss(x, y, weight=weight, **attrs),
        "ctc_loss": lambda x, targets, **attrs: F.ctc_loss(x.log_softmax(2), targets, **attrs),
    }


def norms(F: Any) -> OpTable:
    def affine(weight: Any = None, bias: Any = None, bias_only: bool = False, **attrs: Any) -> dict[str, Any]:
        weight, bias = weight_and_bias(weight, bias, bias_only)
        return {key: v for key, v in {"weight": weight, "bias": bias, **attrs}.items() if v is not None}

    def several(count: int) -> bool:
        return need(count > 1, "torch will not take statistics of one value")

    def batch_norm(x: Any, *rest: Any, axis: int = 1, **attrs: Any) -> Any:
        channels_first(x, axis)
        several(math.prod(x.shape) // x.shape[1])
        return F.batch_norm(x, None, None, **affine(*rest, **attrs), training=True)

    def batch_norm_inference(x: Any, mean: Any, var: Any, *rest: Any, axis: int = 1, **attrs: Any) -> Any:
        channels_first(x, axis)
        return F.batch_norm(x, mean, var, **affine(*rest, **attrs))

    def group_norm(x: Any, *rest: Any, num_groups: int, **attrs: Any) -> Any:
        return several(math.prod(x.shape) // num_groups) and F.group_norm(x, num_groups, **affine(*rest, **attrs))

    def instance_norm(x: Any, *rest: Any, **attrs: Any) -> Any:
        return several(math.prod(x.shape[2:])) and F.instance_norm(x, **affine(*rest, **attrs))

    return {
        **same_name(F, "normalize local_response_norm"),
        "layer_norm": lambda x, *rest, rank=1, **attrs: F.layer_norm(x, x.shape[-rank:], **affine(*rest, **attrs)),
        "rms_norm": lambda x, *weight, rank=1, eps=1e-5: F.rms_norm(x, x.shape[-rank:], *weight, eps=eps),
        "batch_norm": batch_norm,
        "batch_norm_inference": batch_norm_inference,
        "group_norm": group_norm,
        "instance_norm": instance_norm,
    }


def layers(torch: Any, F: Any) -> OpTable:
    def addmm(x: Any, weight: Any, bias: Any = None) -> Any:
        need(x.ndim < 3 and bias is not None, "addmm and addmv take a bias, and no batch of matrices")
        return torch.addmm(bias, x, weight.T) if x.ndim == 2 else torch.addmv(bias, weight, x)

    def embedding_bag(weight: Any, indices: Any, scales: Any = None, **attrs: Any) -> Any:
        return F.embedding_bag(indices, weight, per_sample_weights=scales, **attrs)

    return {
        **same_name(F, "bilinear scaled_dot_product_attention cosine_similarity pairwise_distance pdist"),
        "dense": (F.linear, addmm),
        "bias_add": bias_add,
        "embedding": lambda weight, indices: F.embedding(indices, weight),
        "embedding_bag": embedding_bag,
        "cdist": (torch.cdist, lambda x, y, **attrs: torch.cdist(x, y, **attrs, compute_mode="use_mm_for_euclid_dist")),
    }


def _interpolate(F: Any) -> Spelling:
    def interpolate(x: Any, mode: str = "nearest", align_corners: bool = False, **attrs: Any) -> Any:
        sizing = {key: value for key, value in attrs.items() if key != "antialias"}
        for n, m, step in resized_axes(tuple(x.shape[2:]), **sizing):
            # Kernels differ over whether a factor counts when the length comes out the same, or exactly double.
            shortcut = m in (n, 2 * n) and step != n / m
            need(not (shortcut and mode == "nearest" and x.ndim == 4), "the 2-d kernel would ignore the factor")
        if mode in ("linear", "cubic"):
            mode, attrs = ("", "bi", "tri")[x.ndim - 3] + mode, {**attrs, "align_corners": align_corners}
        return F.interpolate(x, mode=mode, **attrs)

    return interpolate


def images(torch: Any, F: Any) -> OpTable:
    def convolutions(function: Spelling, count: int) -> tuple[Spelling, ...]:
        def named_padding(x: Any, weight: Any, *bias: Any, padding: Any = 0, **attrs: Any) -> Any:
            gaps, pads = per_axis(attrs.get("dilation", 1), count), per_axis(padding, count)
            same = all(2 * p == gap * (k - 1) for p, gap, k in zip(pads, gaps, weight.shape[2:], strict=True))
            same = same and max(per_axis(attrs.get("stride", 1), count)) == 1
            return function(x, weight, *bias, padding="same" if same else padding if any(pads) else "valid", **attrs)

        return function, named_padding

    def grid_sample(x: Any, grid: Any, mode: str = "linear", align_corners: bool = False, **attrs: Any) -> Any:
        return F.grid_sample(x, grid, mode if mode == "nearest" else f"bi{mode}", align_corners=align_corners, **attrs)

    def affine_grid(theta: Any, size: tuple[int, ...], align_corners: bool = False) -> Any:
        return F.affine_grid(theta, [theta.shape[0], 1, *size], align_corners)

    def lp_pool1d(x: Any, kernel_size: Any, **attrs: Any) -> Any:
        return F.lp_pool1d(x, kernel_size=per_axis(kernel_size, 1)[0], **attrs)

    def avg_pool3d(x: Any, **attrs: Any) -> Any:
        pairs = zip(x.shape[-3:], per_axis(attrs["kernel_size"], 3), strict=True)
        return need(all(n >= k for n, k in pairs), "the kernel must fit without padding") and F.avg_pool3d(x, **attrs)

    ranked = [f"{name}{n}d" for name in (*_POOLS, "max_unpool", "conv_transpose") for n in (1, 2, 3)]
    return {
        **same_name(F, " ".join(ranked)),
        **same_name(F, "unfold fold pixel_shuffle pixel_unshuffle channel_shuffle"),
        **{f"conv{n}d": convolutions(getattr(F, f"conv{n}d"), n) for n in (1, 2, 3)},
        "lp_pool1d": lp_pool1d,
        "avg_pool3d": avg_pool3d,
        "interpolate": _interpolate(F),
        "grid_sample": grid_sample,
        "affine_grid": affine_grid,
    }


def dropouts(torch: Any, F: Any, seeded: Any) -> OpTable:
    def keyed(x: Any, p: float, key: int) -> Any:
        dropped = named("dropped", seeded(key, lambda: F.dropout(x, p)))
        return torch.where(dropped.ne(0), dropped * (1 - p), x)

    return {
        # Of torch's dropouts, only the backward pass takes a mask. It is the same map as the forward pass.
        "dropout": lambda x, mask, p: torch.ops.aten.native_dropout_backward(x, mask, 1 / (1 - p)),
        "keyed_dropout": keyed,
    }
