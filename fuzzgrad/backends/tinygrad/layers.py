"""The catalogue's activations, layers and losses in tinygrad's words."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.recording import named
from fuzzgrad.backends.tables import OpTable, Spelling, bias_add, channels_first, need
from fuzzgrad.backends.tinygrad.arrays import method
from fuzzgrad.ops.norms import weight_and_bias
from fuzzgrad.ops.resampling import resized_axes
from fuzzgrad.ops.windows import per_axis

_SAME = "relu relu6 quick_gelu mish softsign hardsigmoid hardswish elu celu hardtanh softmax log_softmax softmin erf"


def activations() -> OpTable:
    return {
        **{name: method(name) for name in _SAME.split()},
        "expit": method("sigmoid"),
        "log_expit": method("logsigmoid"),
        "silu": (method("silu"), method("swish")),
        # The default constants have six digits.
        "selu": method("selu", alpha=1.6732632423543772, gamma=1.0507009873554805),
        "gelu": lambda x, approximate="none": x.gelu(approximate),
        "leaky_relu": lambda x, negative_slope=0.01: x.leaky_relu(negative_slope),
        "softplus": lambda x, beta=1.0, threshold=None: need(threshold is None, "no threshold") and x.softplus(beta),
    }


def layers() -> OpTable:
    def pool(name: str, count: int) -> Spelling:
        """The methods named 2d pool over as many axes as the kernel has."""

        def entry(x: Any, kernel_size: Any, divisor_override: int | None = None, **attrs: Any) -> Any:
            need(divisor_override is None, "no divisor")
            return getattr(x, name)(per_axis(kernel_size, count), **attrs)

        return entry

    def interpolate(
        x: Any, mode: str = "nearest", align_corners: bool = False, antialias: bool = False, **attrs: Any
    ) -> Any:
        need(mode in ("nearest", "nearest-exact", "linear") and not antialias, "only nearest and plain linear")
        axes = resized_axes(x.shape[2:], **attrs)
        need(all(m and step == n / m for n, m, step in axes), "takes a size, and no factor")
        return x.interpolate(tuple(m for _, m, _ in axes), mode, align_corners)

    def attention(query: Any, *operands: Any, scale: float | None = None, **attrs: Any) -> Any:
        return need(scale is None, "no scale") and query.scaled_dot_product_attention(*operands, **attrs)

    entries: OpTable = {
        "bias_add": bias_add,
        "dense": lambda x, weight, bias=None: x.linear(weight.T, bias),
        "interpolate": interpolate,
        "scaled_dot_product_attention": attention,
    }
    for count in (1, 2, 3):
        entries[f"conv{count}d"] = method("conv2d")
        entries[f"conv_transpose{count}d"] = method("conv_transpose2d")
        entries[f"max_pool{count}d"] = pool("max_pool2d", count)
        entries[f"avg_pool{count}d"] = pool("avg_pool2d", count)
        entries[f"max_unpool{count}d"] = method("max_unpool2d")
    return entries


def modules(nn: Any, holding: Any) -> OpTable:
    """Ops that tinygrad has as classes. `holding` is the driver's way to give one its parameters."""

    def affine(make: Spelling) -> Spelling:
        def entry(x: Any, weight: Any = None, bias: Any = None, bias_only: bool = False, **attrs: Any) -> Any:
            need((weight is None) == (bias is None), "takes a weight and a bias, or neither")
            return holding(make(x, **attrs), weight=weight, bias=bias)(x)

        return entry

    def batch_norm(
        x: Any, weight: Any = None, bias: Any = None, axis: int = 1, eps: float = 1e-5, bias_only: bool = False
    ) -> Any:
        channels_first(x, axis)
        weight, bias = weight_and_bias(weight, bias, bias_only)
        return holding(nn.BatchNorm(x.shape[1], eps, track_running_stats=False), weight=weight, bias=bias)(x)

    def inference(
        x: Any,
        mean: Any,
        var: Any,
        weight: Any = None,
        bias: Any = None,
        axis: int = 1,
        eps: float = 1e-5,
        bias_only: bool = False,
    ) -> Any:
        need(axis >= 0, "no negative axis")
        return x.batchnorm(*weight_and_bias(weight, bias, bias_only), mean, (var + eps).rsqrt(), axis)

    def rms_norm(x: Any, weight: Any = None, rank: int = 1, eps: float = 1e-5) -> Any:
        return need(rank == 1, "only the last axis") and holding(nn.RMSNorm(x.shape[-1], eps), weight=weight)(x)

    return {
        "layer_norm": affine(lambda x, rank=1, **attrs: nn.LayerNorm(x.shape[-rank:], **attrs)),
        "group_norm": affine(lambda x, num_groups, **attrs: nn.GroupNorm(num_groups, x.shape[1], **attrs)),
        "instance_norm": affine(lambda x, **attrs: nn.InstanceNorm(x.shape[1], **attrs)),
        "batch_norm": batch_norm,
        "batch_norm_inference": inference,
        "rms_norm": rms_norm,
        "standardize": method("layernorm"),
        "normalize": lambda x, axis, p=2.0, eps=1e-12: (
            need(p < float("inf"), "p is finite") and x.normalize(p, axis, eps)
        ),
        "embedding": lambda weight, indices: holding(nn.Embedding(*weight.shape), weight=weight)(indices),
    }


def losses() -> OpTable:
    def unweighted(weight: Any) -> bool:
        return need(weight is None, "no weight")

    def with_logits(x: Any, target: Any, weight: Any = None, pos_weight: Any = None, reduction: str = "mean") -> Any:
        if pos_weight is None:
            return unweighted(weight) and x.binary_crossentropy_logits(target, reduction)
        # A positive weight never comes alone, so the other one is applied here.
        need(reduction == "none", "no weight")
        return x.binary_crossentropy_logits(target, reduction, pos_weight) * weight

    def cross_entropy(x: Any, target: Any, weight: Any = None, ignore_index: int = -100, **attrs: Any) -> Any:
        unweighted(weight)
        if target.shape == x.shape:
            return x.cross_entropy(target, **attrs)
        need(x.ndim < 3 and ignore_index != -1, "classes lie along the last axis, and -1 means that none is ignored")
        return x.sparse_categorical_crossentropy(target, ignore_index, **attrs)

    def nll_loss(x: Any, target: Any, weight: Any = None, ignore_index: int = -100, reduction: str = "mean") -> Any:
        return need(x.ndim > 1, "needs a batch") and x.nll_loss(target, weight, ignore_index, reduction)

    return {
        "binary_cross_entropy": lambda x, target, weight=None, **attrs: (
            unweighted(weight) and x.binary_crossentropy(target, **attrs)
        ),
        "binary_cross_entropy_with_logits": with_logits,
        "cross_entropy": cross_entropy,
        "nll_loss": nll_loss,
    }


def recurrent(Tensor: Any, nn: Any, holding: Any) -> OpTable:
    def lstm(x: Any, hidden: Any, cell: Any, *weights: Any, part: str = "output", **attrs: Any) -> Any:
        need(not attrs and hidden.shape[0] == 1, "LSTMCell is one layer in one direction, with time first")
        parameters = dict(zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), (*weights, None, None), strict=False))
        layer = named("layer", holding(nn.LSTMCell(x.shape[2], hidden.shape[2]), **parameters))
        states = [(hidden[0], cell[0])]
        for t in range(x.shape[0]):
            states.append(named(f"state{t}", layer(x[t], states[-1])))
        return Tensor.stack(
            [state[0] for state in states[1:]] if part == "output" else [states[-1][int(part == "cell")]]
        )

    return {"lstm": lstm}
