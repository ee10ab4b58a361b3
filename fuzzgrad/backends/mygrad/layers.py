"""The catalogue's activations, layers and losses in the words of `mygrad.nnet`."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.tables import OpTable, Spelling, channels_first, need
from fuzzgrad.ops.arrays import bias_shape
from fuzzgrad.ops.norms import weight_and_bias
from fuzzgrad.ops.windows import per_axis


def activations(nnet: Any) -> OpTable:
    return {
        "relu": nnet.relu,
        "selu": nnet.selu,
        "expit": nnet.sigmoid,
        "softsign": nnet.soft_sign,
        "softmax": nnet.softmax,
        "log_softmax": nnet.logsoftmax,
        "glu": nnet.glu,
        "elu": lambda x, alpha=1.0: nnet.elu(x, alpha),
        "leaky_relu": lambda x, negative_slope=0.01: nnet.leaky_relu(x, negative_slope),
        "hardtanh": lambda x, min_val=-1.0, max_val=1.0: nnet.hard_tanh(x, lower_bound=min_val, upper_bound=max_val),
    }


def _tiles(sides: Any, kernel: Any, stride: Any, padding: Any = 0, dilation: Any = 1) -> None:
    axes = list(zip(sides, kernel, *(per_axis(v, len(kernel)) for v in (stride, padding, dilation)), strict=True))
    need(all((n + 2 * p - (k - 1) * gap - 1) % s == 0 for n, k, s, p, gap in axes), "windows must tile the input")
    need(all(k * gap <= n + 2 * p for n, k, _, p, gap in axes), "a dilated window needs room after its last tap")


def layers(nnet: Any) -> OpTable:
    def conv(x: Any, weight: Any, bias: Any = None, *, stride: Any = 1, groups: int = 1, **attrs: Any) -> Any:
        need(groups == 1, "no groups")
        _tiles(x.shape[2:], weight.shape[2:], stride, **attrs)
        y = nnet.conv_nd(x, weight, stride=stride, **attrs)
        return y if bias is None else y + bias.reshape(bias_shape(x.ndim, 1))

    def max_pool(count: int) -> Spelling:
        def entry(x: Any, kernel_size: Any, stride: Any = None, ceil_mode: bool = False, **attrs: Any) -> Any:
            plain = {"padding": 0, "dilation": 1}
            need(all(set(per_axis(v, count)) == {plain[key]} for key, v in attrs.items()), "no padding or dilation")
            kernel = per_axis(kernel_size, count)
            _tiles(x.shape[-count:], kernel, stride or kernel)  # Then `ceil_mode` makes no difference.
            return nnet.max_pool(x, kernel, stride or kernel)

        return entry

    def batch_norm(
        x: Any, weight: Any = None, bias: Any = None, axis: int = 1, eps: float = 1e-5, bias_only: bool = False
    ) -> Any:
        channels_first(x, axis)
        gamma, beta = weight_and_bias(weight, bias, bias_only)
        return nnet.batchnorm(x, gamma=gamma, beta=beta, eps=eps)

    return {
        **{f"conv{count}d": conv for count in (1, 2, 3)},
        **{f"max_pool{count}d": max_pool(count) for count in (1, 2, 3)},
        "batch_norm": batch_norm,
        "embedding": lambda weight, indices: weight[indices],
    }


def losses(nnet: Any, classes: Any) -> OpTable:
    def plain(x: Any, target: Any, *weight: Any, **options: Any) -> bool:
        need(x.ndim == 2 and target.ndim == 1, "takes rows of scores, and a class for each")
        return need(not weight and not options, "takes the plain mean over all rows")

    def mean_of(loss: Spelling) -> Spelling:
        return lambda x, target, *weight, **attrs: plain(x, target, *weight, **attrs) and loss(x, classes(target))

    def multi_margin(x: Any, *labels: Any, margin: float = 1.0, **options: Any) -> Any:
        # MyGrad sums over the classes.
        return plain(x, *labels, **options) and nnet.multiclass_hinge(x, labels[0], margin) / x.shape[1]

    def margin_ranking(x: Any, y: Any, target: Any, margin: float = 0.0, reduction: str = "mean") -> Any:
        need(reduction == "mean" and (x.ndim == 1 or x.shape[1:] == (1,)), "takes a mean, with one target for each row")
        return nnet.margin_ranking_loss(x, y, target.ravel(), margin)

    return {
        "cross_entropy": mean_of(nnet.softmax_crossentropy),
        "nll_loss": mean_of(nnet.negative_log_likelihood),
        "focal_loss": nnet.focal_loss,
        "softmax_focal_loss": nnet.softmax_focal_loss,
        "multi_margin_loss": multi_margin,
        "margin_ranking_loss": margin_ranking,
    }
