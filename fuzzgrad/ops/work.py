"""What a call would cost, told from shapes and attributes alone, so that a file can be refused before it is evaluated.

The *work* of a call is about the number of elements in the largest array that its forward makes on the way, or the
number of terms that it adds up if that takes longer. It may be too high, but not many times too low.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from fuzzgrad.ops.arrays import Array
from fuzzgrad.ops.resampling import resized_axes
from fuzzgrad.ops.windows import per_axis

# A tight loop in C does about this many multiplications in the time that NumPy takes for one element.
_TIGHT_LOOP = 8
# A Python object, such as a slice, takes the time and room of about this many elements.
_OBJECT = 16


def work(op: str, operands: Sequence[Any], attrs: dict[str, Any]) -> float:
    """A malformed call may raise any exception."""
    arrays = [np.asarray(x) for x in operands]
    own = _WORK[op](*arrays, **attrs) if op in _WORK else _broadcast_size(*(x.shape for x in arrays))
    return abs(own) + sum(x.size + _OBJECT for x in arrays)


def _product(numbers: Any) -> float:
    return math.prod(max(abs(float(n)), 1.0) for n in np.ravel(numbers))


def _broadcast_size(*shapes: Sequence[int]) -> float:
    """The size to which these shapes broadcast, if they do."""
    return _product([max(sides) for sides in zip_longest(*map(reversed, shapes), fillvalue=1)])


def _largest_size(*operands: Array, **_: Any) -> float:
    return max(x.size for x in operands)


def _matmul(x: Array, y: Array) -> float:
    columns = y.shape[-1] if y.ndim > 1 else 1
    return _broadcast_size(x.shape[:-2], y.shape[:-2]) * _product(x.shape[-2:-1]) * columns


def _contracted(x: Array, y: Array, *_: Array) -> float:
    """Of a product that sums over the last axis of `x`."""
    return _product(x.shape) * _product(y.shape) / (_product(x.shape[-1:]) ** 2 if y.ndim else 1)


def _tensordot(x: Array, y: Array, axes: Any = 2) -> float:
    summed = x.shape[x.ndim - axes :] if isinstance(axes, int) else np.take(x.shape, np.array(axes[0], int))
    return _product(x.shape) * _product(y.shape) / _product(summed) ** 2


def _einsum(*operands: Array, subscripts: str) -> float:
    sides: dict[str, int] = {}
    unnamed = []
    for term, x in zip(subscripts.replace(" ", "").partition("->")[0].split(","), operands, strict=True):
        head, _, tail = term.partition("...")
        unnamed.append(x.shape[len(head) : x.ndim - len(tail)])
        for letter, n in (*zip(head, x.shape, strict=False), *zip(tail[::-1], x.shape[::-1], strict=False)):
            sides[letter] = max(n, sides.get(letter, 1))
    return _product([*sides.values()]) * _broadcast_size(*unnamed)


def _indexed(x: Array, *_: Array, key: Any) -> float:
    """The result is what one index of each array selects, times the number of indices."""
    single, shapes = [], []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, tuple | np.ndarray):
            item = np.asarray(item)
            shapes.append((np.count_nonzero(item),) if item.dtype == bool else item.shape)
            single += [0] * (item.ndim if item.dtype == bool else 1)
        else:
            single.append(item)
    return x[tuple(single)].size * _broadcast_size(*shapes)


def _taken(x: Array, indices: Array, *others: Array, axis: int | None = None, mode: str = "") -> float:
    # NumPy wraps an index by taking the length off again and again.
    laps = np.abs(indices).max(initial=0) / _product(x.size if axis is None else x.shape[axis]) if mode == "wrap" else 0
    return (
        indices.size * (1 if axis is None else _product(x.shape) / _product(x.shape[axis])) * (1 + laps / _TIGHT_LOOP)
    )


def _pieces(x: Array, sections: Any, **_: Any) -> float:
    return _OBJECT * (abs(sections) if isinstance(sections, int) else len(sections))


def _one_hot(x: Array, target: Array, *_: Array, **__: Any) -> float:
    """Of a loss that spreads each target over the classes, which lie along the last axis or along axis 1."""
    return target.size * max(x.shape[-1], x.shape[min(1, x.ndim - 1)])


def _padded(x: Array, pad_width: Any, **_: Any) -> float:
    widths = np.broadcast_to(np.abs(np.array(pad_width, float)), (x.ndim, 2))
    return _product(widths.sum(1) + x.shape)


def _grid(sides: Sequence[int], kernel: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, **_: Any) -> float:
    """The places that all the windows read, in one channel."""
    axes = zip(sides, *(per_axis(v, len(sides)) for v in (kernel, stride, padding, dilation)), strict=True)
    reads = [k * max(1, (n + 2 * p - gap * (k - 1) - 1) / s + 1) for n, k, s, p, gap in axes]
    return _product(reads) + _OBJECT * sum(map(abs, reads))


def _conv(x: Array, weight: Array, *_: Array, **attrs: Any) -> float:
    channels = x.shape[1] + len(weight) / _product(weight.shape[2:])
    return len(x) * channels * _grid(x.shape[2:], weight.shape[2:], **attrs)


def _conv_transpose(x: Array, weight: Array, *_: Array, groups: int = 1, **attrs: Any) -> float:
    stride, dilation, padding = (np.abs(attrs.get(key, 1)) for key in ("stride", "dilation", "padding"))
    kernel = np.array(weight.shape[2:])
    sides = (np.array(x.shape[2:]) - 1) * stride + dilation * kernel + np.maximum(stride, dilation) + 2 * padding
    channels = len(x) * weight.shape[1] * abs(groups)
    return channels * (_product(sides) + _product([*x.shape[2:], *kernel])) + _OBJECT * sides.sum()


def _fold(x: Array, output_size: Any, kernel_size: Any, **attrs: Any) -> float:
    sides, channels = per_axis(output_size, 2), len(x) * x.shape[1] / _product(per_axis(kernel_size, 2))
    return _grid(sides, kernel_size, **attrs) + channels * _product(sides)


def _pool(count: int, x: Array, kernel_size: Any, stride: Any = None, **attrs: Any) -> float:
    return _product(x.shape[:-count]) * _grid(x.shape[-count:], kernel_size, stride or kernel_size, **attrs)


def _adaptive(count: int, x: Array, output_size: Any) -> float:
    reads = [n + 2 * abs(m) for n, m in zip(x.shape[-count:], per_axis(output_size, count), strict=True)]
    return _product([*x.shape[:-count], *reads]) + _OBJECT * sum(reads)


def _interpolate(x: Array, size: Any = None, scale_factor: Any = None, **_: Any) -> float:
    sides = [(n, abs(m)) for n, m, _ in resized_axes(x.shape[2:], size, scale_factor)]
    return _product([*x.shape[:2], *map(max, sides)]) + sum(n * (n + 4 * m) + _OBJECT * m for n, m in sides)


def _grid_sample(x: Array, grid: Array, mode: str = "linear", **_: Any) -> float:
    return grid.size * x.shape[1] * {"nearest": 1, "linear": 2}.get(mode, 4) ** (x.ndim - 2)


def _factored(*matrices: Array, full_matrices: bool = True, n: int = 1, **_: Any) -> float:
    """A factorisation of each matrix in the stack, or its power `n`, with a system solved by it."""
    if not all(np.isfinite(x).all() for x in matrices):
        raise ValueError("a matrix is not finite")  # LAPACK may loop for ever.
    shapes = [x.shape[-2:] for x in matrices]
    stack, longest = _broadcast_size(*(x.shape[:-2] for x in matrices)), max(map(max, shapes))
    side = max(shapes[0]) if full_matrices else min(shapes[0])
    columns, products = max([side, *(shape[-1] for shape in shapes[1:])]), 1 + math.log2(max(abs(n), 1))
    return stack * longest * columns * (1 + products * side / _TIGHT_LOOP)


def _series(*operands: Array, **orders: Any) -> float:
    """SciPy sums a series, or runs a recurrence, that is as long as an argument or the order is large."""
    numbers = [np.abs(x).max() for x in (*operands, *orders.values()) if not isinstance(x, str)]
    return _broadcast_size(*(x.shape for x in operands)) * (_OBJECT + np.max(numbers))


def _gauss(a: Array, b: Array, c: Array, x: Array) -> float:
    reach, growth = np.clip(np.abs(x).max(), 0.1, 0.999), sum(np.abs(v).max() for v in (a, b, c))
    return _broadcast_size(a.shape, b.shape, c.shape, x.shape) * (30 + min(2000, (42 + 3 * growth) / -math.log(reach)))


def _attention(query: Array, key: Array, value: Array, *mask: Array, **_: Any) -> float:
    scores = _broadcast_size((*query.shape[:-1], key.shape[-2]), *(x.shape for x in mask))
    return scores + _product(query.shape[:-2]) * (query.shape[-2] + key.shape[-2]) * (key.shape[-1] + value.shape[-1])


def _recurrent(x: Array, hidden: Array, *_: Array, **__: Any) -> float:
    """Each step is a turn of a loop in Python, with a few calls in it."""
    return len(hidden) * _product(x.shape[:2]) * (4 * hidden.shape[-1] + _OBJECT**2)


def _each(names: str, rule: Callable[..., float]) -> dict[str, Callable[..., float]]:
    """A `#` in a name stands for the number of spatial axes, which is then the rule's first argument."""
    if "#" in names:
        return {name.replace("#", str(count)): partial(rule, count) for name in names.split() for count in (1, 2, 3)}
    return dict.fromkeys(names.split(), rule)


# The ops whose work can be far from the size to which their operands broadcast.
_WORK: dict[str, Callable[..., float]] = {
    **_each("reshape_like cast_like vdot append concatenate hstack vstack dstack column_stack", _largest_size),
    **_each("prelu group_norm instance_norm batch_norm batch_norm_inference interp", _largest_size),
    **_each("broadcast_to full", lambda x, shape: _product(shape)),
    "tile": lambda x, reps: x.size * _product(reps),
    "repeat": lambda x, repeats, **_: x.size * np.abs(np.array(repeats, float)).max(),
    "pad": _padded,
    "sliding_window_view": lambda x, window, axis, **_: x.size / x.shape[axis] * window * (x.shape[axis] - window + 1),
    "diag": lambda x, k=0: (x.size + abs(k)) ** 2 if x.ndim < 2 else x.size,
    "diagflat": lambda x, k=0: (x.size + abs(k)) ** 2,
    "diag_embed": lambda x, offset=0, **_: _product(x.shape[:-1]) * (x.shape[-1] + abs(offset)) ** 2,
    **_each("tril triu", lambda x, **_: x.size ** (2 if x.ndim < 2 else 1)),
    **_each("split array_split vsplit hsplit dsplit", _pieces),
    **_each("getitem setitem", _indexed),
    **_each("take index_add", _taken),
    **_each("embedding embedding_bag", lambda x, indices, *_, **__: _taken(x, indices, axis=0)),
    "partition": lambda x, kth, **_: x.size * np.size(kth),
    "topk": lambda x, k, axis=-1, **_: x.size / x.shape[axis] * abs(k),
    "diff": lambda x, n=1, **_: (x.size + _OBJECT) * abs(n),
    "trapezoid": lambda *xs, axis=-1, **_: _broadcast_size(*(np.moveaxis(x, axis, -1).shape for x in xs)),
    "cross": lambda *xs, axis=-1: _broadcast_size(*(np.moveaxis(x, axis, -1).shape for x in xs)),
    "matmul": _matmul,
    **_each("dot inner", _contracted),
    "dense": lambda x, w, *bias: max(
        _contracted(x, w), _broadcast_size((*x.shape[:-1], *w.shape[:-1]), *map(np.shape, bias))
    ),
    **_each("outer kron", lambda x, y: x.size * y.size),
    **_each("convolve correlate", lambda x, y, **_: x.size * y.size / _TIGHT_LOOP),
    "polyval": lambda c, x: len(c) * (_broadcast_size(c.shape[1:], x.shape) + _OBJECT),
    "tensordot": _tensordot,
    "einsum": _einsum,
    "vander": lambda x, N, **_: x.size * abs(N),
    "cov": lambda x, rowvar=True, **_: len(np.atleast_2d(x if rowvar else x.T)) ** 2,
    "bilinear": lambda x, y, weight, *_: _product(x.shape[:-1]) * weight.size,
    "bias_add": lambda x, bias, axis: x.size / _product(x.shape[axis]) * max(bias.size, x.shape[axis]),
    "linspace": lambda *xs, num, **_: abs(num) * _broadcast_size(*(x.shape for x in xs)),
    **_each("fftn ifftn", lambda x, s=None, **_: 2 * x.size * _product(s or ())),
    **_each(
        "fft ifft rfft irfft", lambda x, *_, n=None, axis=-1, **__: 2 * x.size * max(1, abs(n or 0) / x.shape[axis])
    ),
    **_each("det inv expm sqrtm slogdet matrix_power solve solve_triangular cho_solve", _factored),
    **_each("cholesky eigvalsh eigh eigvals eig svd lu", _factored),
    **_each("pinv lstsq cond svdvals qr", partial(_factored, full_matrices=False)),
    "norm": lambda x, **_: _factored(x.reshape(-1, 1), full_matrices=False) * (1 + math.sqrt(x.size) / _OBJECT),
    "solve_sylvester": lambda a, b, q: q.size**2 * (1 + q.size / _OBJECT**2),
    **_each("polygamma multigammaln jn yn iv ive expn hyp1f1 sph_harm_y", _series),
    "hyp2f1": _gauss,
    **_each("conv1d conv2d conv3d", _conv),
    **_each("conv_transpose1d conv_transpose2d conv_transpose3d", _conv_transpose),
    "unfold": lambda x, kernel_size, **attrs: _product(x.shape[:-2]) * _grid(x.shape[-2:], kernel_size, **attrs),
    "fold": _fold,
    **_each("max_pool#d avg_pool#d lp_pool#d", _pool),
    **_each("adaptive_max_pool#d adaptive_avg_pool#d", _adaptive),
    **_each("max_unpool#d", lambda count, x, _, kernel_size: x.size * _product(per_axis(kernel_size, count))),
    "local_response_norm": lambda x, size, **_: x.size / x.shape[1] * _grid(x.shape[1:2], size, 1, size // 2),
    "interpolate": _interpolate,
    "grid_sample": _grid_sample,
    "affine_grid": lambda theta, size, **_: len(theta) * _product(size) * (len(size) + 1),
    "cdist": lambda x, y, **_: _broadcast_size(x[..., None, :].shape, y[..., None, :, :].shape),
    "pdist": lambda x, **_: len(x) * x.size,
    "scaled_dot_product_attention": _attention,
    "multi_head_attention": lambda q, k, *_, heads, **__: (
        (q.size + k.size) * q.shape[-1] + q.size * len(k) * abs(heads)
    ),
    **_each("rnn lstm gru", _recurrent),
    **_each("slice_scatter select_scatter diagonal_scatter masked_scatter write_view", _largest_size),
    "as_strided_scatter": lambda x, values, **_: values.size * values.ndim,
    "segment_reduce": lambda x, lengths, **_: len(lengths) * (x.size / len(x) + _OBJECT),
    "sparse_matmul": lambda values, dense, pattern, **_: (
        np.size(pattern) + len(pattern) * dense.size / _product(len(dense))
    ),
    "cross_entropy": lambda x, target, *_, **__: _one_hot(x, target) if target.dtype.kind == "i" else x.size,
    "softmax_cross_entropy": lambda x, labels: labels.size * (x.shape[-1] if labels.dtype.kind == "i" else 1) + x.size,
    **_each("nll_loss focal_loss softmax_focal_loss multi_margin_loss", _one_hot),
    "multilabel_margin_loss": lambda x, target, **_: x.size * x.shape[-1],
    "ctc_loss": lambda x, targets, **_: (len(x) + 1) * (2 * targets.size + 3 * len(targets) + 4 * _OBJECT),
}
