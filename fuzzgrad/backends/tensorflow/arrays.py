"""The table for `tf.math` and `tf`: elementwise ops, reductions, shapes, loops and branches."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fuzzgrad.backends import limited, merged, named, need, numpy_table, python_control, renamed
from fuzzgrad.backends.tensorflow.calls import is_complex, last_axis, tensors

_ELEMENTWISE = """negative conj real imag angle square reciprocal sqrt rsqrt abs exp expm1 log log1p sin cos tan asin
acos atan sinh cosh tanh asinh acosh atanh sign floor ceil subtract multiply divide maximum minimum atan2 pow
greater less less_equal greater_equal equal not_equal"""


def elementwise(tf: Any) -> dict[str, Any]:
    math = tf.math

    def add_n(x: Any, y: Any) -> Any:
        return need(x.shape == y.shape, "it does not broadcast") and tf.add_n([x, y])

    def clip(x: Any, low: Any, high: Any) -> Any:
        need(hasattr(x, "shape"), "it clips a tensor")
        return tf.clip_by_value(x, low, high)

    def fit(x: Any, low: Any, high: Any) -> bool:
        """Where the bounds cross, TensorFlow lets `low` win."""
        return bool(np.all(low <= high)) and np.broadcast(x, low, high).shape == np.shape(x)

    others = {
        "negative": operator.neg,
        "abs": abs,
        "reciprocal": math.reciprocal_no_nan,
        "rint": (tf.round, limited(math.rint, dtypes="float64 float32")),
        "add": (operator.add, tensors(tf.add), tensors(add_n)),
        "subtract": operator.sub,
        "multiply": (operator.mul, tensors(math.multiply_no_nan)),
        "divide": (operator.truediv, tensors(math.divide_no_nan), tensors(math.xdivy), tf.realdiv),
        "power": operator.pow,
        "square": lambda x: need(not is_complex(x), "it conjugates") and math.squared_difference(x, 0),
        "remainder": (math.floormod, operator.mod),
        "floor_divide": math.floordiv,
        "fmod": tf.truncatemod,
        "where": tensors(tf.where),
        "clip": limited(clip, when=fit),
        "copy": tf.identity,
        "alias": lambda x: x,
        "cast": tf.cast,
        "cast_like": lambda x, like: tf.cast(x, like.dtype),
        "zeros_like": tf.zeros_like,
        "ones_like": tf.ones_like,
    }
    return merged(numpy_table(math, _ELEMENTWISE), others)


def reductions(tf: Any) -> dict[str, Any]:
    math = tf.math

    def scans(function: Any) -> tuple[Any, ...]:
        """The options that only TensorFlow has are undone by moves, which leaves the catalogue's op."""

        def forwards(x: Any, axis: int | None = None, **options: bool) -> Any:
            return function(tf.reshape(x, [-1]), **options) if axis is None else function(x, axis, **options)

        def backwards(x: Any, axis: int | None = None, **options: bool) -> Any:
            need(axis is not None, "it needs an axis")
            return tf.reverse(function(tf.reverse(x, [axis]), axis, reverse=True, **options), [axis])

        def exclusive(x: Any, axis: int | None = None) -> Any:
            need(axis is not None and x.shape[axis] > 0, "it needs an axis with elements")
            longer = tf.concat([x, tf.ones_like(tf.gather(x, [0], axis=axis))], axis)
            return tf.split(function(longer, axis, exclusive=True), [1, -1], axis)[1]

        return forwards, backwards, exclusive

    def topk(x: Any, k: int, axis: int = -1) -> Any:
        return last_axis(x, axis) and math.top_k(x, k)[0]

    def partition(x: Any, kth: int, axis: int = -1) -> Any:
        return last_axis(x, axis) and tf.raw_ops.NthElement(input=x, n=kth)

    def moment(k: int) -> Any:
        def entry(x: Any, axis: Any = None, **attrs: Any) -> Any:
            need(not is_complex(x), "only real values")
            axes = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
            return tf.nn.moments(x, list(axes), **attrs)[k]

        return entry

    def average(x: Any, weights: Any, axis: Any = None, **attrs: Any) -> Any:
        need(x.shape == weights.shape and isinstance(axis, int), "it takes one axis, and a weight for each element")
        return tf.nn.weighted_moments(x, [axis], weights, **attrs)[0]

    def logsumexp(a: Any, b: Any = None, **attrs: Any) -> Any:
        return need(b is None, "it takes no weights") and tf.reduce_logsumexp(a, **attrs)

    def segments(sorted_ids: bool) -> Any:
        def entry(x: Any, lengths: tuple[int, ...], reduce: str) -> Any:
            ids = [k for k, n in enumerate(lengths) for _ in range(n)]
            if sorted_ids:
                need(lengths[-1], "the last index gives the count")
                # A graph does not know that count.
                return tf.ensure_shape(getattr(math, f"segment_{reduce}")(x, ids), [len(lengths), *x.shape[1:]])
            return getattr(math, f"unsorted_segment_{reduce}")(x, ids, len(lengths))

        return entry

    def sparse_segments(x: Any, lengths: tuple[int, ...], reduce: str) -> Any:
        need(reduce in ("sum", "mean"), "only a sum or a mean")
        ids = [k for k, n in enumerate(lengths) for _ in range(n)]
        return getattr(tf.sparse, f"segment_{reduce}")(x, list(range(len(ids))), ids, len(lengths))

    plain = {"sum": tf.reduce_sum, "prod": tf.reduce_prod, "mean": (tf.reduce_mean, moment(0))}
    spreads = {"var": (math.reduce_variance, moment(1)), "std": math.reduce_std}
    return {
        **limited(plain, lacks="where initial"),
        **limited(spreads, lacks="ddof"),
        **limited({"max": tf.reduce_max, "min": tf.reduce_min}, lacks="exclude"),
        "cumsum": scans(tf.cumsum),
        "cumprod": scans(math.cumprod),
        "logcumsumexp": scans(math.cumulative_logsumexp),
        "exclusive_cumsum": tuple(
            lambda x, entry=entry, **attrs: entry(x, **attrs, exclusive=True) for entry in scans(tf.cumsum)[:2]
        ),
        "sort": tf.sort,
        "topk": limited(topk, lacks="largest"),
        "partition": partition,
        "average": average,
        "logsumexp": logsumexp,
        "segment_reduce": (
            limited(segments(False), when=lambda x, lengths, reduce: reduce != "mean" or x.dtype.kind != "c"),
            segments(True),
            limited(sparse_segments, dtypes="float64 float32 float16 bfloat16"),
        ),
    }


def shapes(tf: Any) -> dict[str, Any]:
    def listed(value: Any) -> list[int]:
        return list(value) if isinstance(value, tuple) else [value]

    def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: float = 0.0) -> Any:
        pairs = [[pad_width] * 2] * x.ndim if isinstance(pad_width, int) else [list(pair) for pair in pad_width]
        need(mode in ("constant", "reflect", "symmetric"), "it has no such mode")
        for n, pair in zip(x.shape, pairs, strict=True):
            need(mode == "constant" or max(pair) <= n - (mode == "reflect"), "the padding may go round only once")
        return tf.pad(x, pairs, mode.upper(), constant_values)

    def roll(x: Any, shift: Any, axis: Any = None) -> Any:
        need(axis is not None and len(listed(shift)) == len(listed(axis)), "it takes an axis for each shift")
        return tf.roll(x, shift, axis)

    def tile(x: Any, reps: Any) -> Any:
        return need(len(listed(reps)) == x.ndim, "it takes a count for each axis") and tf.tile(x, listed(reps))

    def split(x: Any, sections: Any, pick: int, axis: int = 0) -> Any:
        if isinstance(sections, int):
            return tf.split(x, sections, axis)[pick]
        ends = (0, *sections, x.shape[axis])
        return tf.split(x, [ends[k + 1] - ends[k] for k in range(len(sections) + 1)], axis)[pick]

    def concatenate(*xs: Any, axis: int | None = 0) -> Any:
        return need(axis is not None, "it needs an axis") and tf.concat(list(xs), axis)

    def band(upper: bool) -> Any:
        def entry(x: Any, k: int = 0) -> Any:
            need(x.ndim > 1 and (k <= 0 if upper else k >= 0), "a band of a matrix holds the main diagonal")
            return tf.linalg.band_part(x, -k, -1) if upper else tf.linalg.band_part(x, -1, k)

        return entry

    def innermost(ndim: int, axis1: int, axis2: int) -> bool:
        return need((axis1 % ndim, axis2 % ndim) == (ndim - 2, ndim - 1), "only the last two axes")

    def diag(x: Any, k: int = 0) -> Any:
        return (tf.linalg.diag if x.ndim == 1 else tf.linalg.diag_part)(x, k=k)

    def tensor_diag(x: Any) -> Any:
        need(x.ndim == 1 or x.shape[0] == x.shape[1], "only square matrices")
        return (tf.linalg.tensor_diag if x.ndim == 1 else tf.linalg.tensor_diag_part)(x)

    def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
        return innermost(x.ndim, axis1, axis2) and tf.linalg.diag_part(x, k=offset)

    def diag_embed(x: Any, offset: int = 0, axis1: int = -2, axis2: int = -1) -> Any:
        return innermost(x.ndim + 1, axis1, axis2) and tf.linalg.diag(x, k=offset)

    def diagonal_scatter(x: Any, values: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
        return innermost(x.ndim, axis1, axis2) and tf.linalg.set_diag(x, values, k=offset)

    def trace(x: Any, axis1: int = 0, axis2: int = 1) -> Any:
        return innermost(x.ndim, axis1, axis2) and tf.linalg.trace(x)

    def windows(x: Any, window: int, axis: int, step: int = 1) -> Any:
        return last_axis(x, axis) and tf.signal.frame(x, window, step, axis=axis)

    flat = {"reshape": lambda x, shape: tf.reshape(x, shape), "ravel": lambda x: tf.reshape(x, [-1])}
    return {
        **numpy_table(tf, "squeeze broadcast_to stack repeat"),
        **limited(flat, lacks="order"),
        "reshape_like": lambda x, like: tf.reshape(x, tf.shape(like)),
        "batch_flatten": lambda x: tf.reshape(x, [x.shape[0], -1]),
        "expand_dims": lambda x, axis: need(isinstance(axis, int), "it takes one axis") and tf.expand_dims(x, axis),
        "transpose": renamed(tf.transpose, axes="perm"),
        "flip": lambda x, axis=None: tf.reverse(x, list(range(x.ndim)) if axis is None else listed(axis)),
        "full": lambda x, shape: tf.fill(shape, x),
        "roll": roll,
        "tile": tile,
        "pad": pad,
        "split": split,
        "concatenate": concatenate,
        "tril": band(False),
        "triu": band(True),
        "diag": (diag, limited(tensor_diag, lacks="k")),
        "diagonal": diagonal,
        "diag_embed": diag_embed,
        "diagonal_scatter": diagonal_scatter,
        "trace": limited(trace, lacks="offset"),
        "sliding_window_view": windows,
        "linspace": limited(tensors(tf.linspace), lacks="endpoint"),
    }


def control(tf: Any) -> dict[str, Any]:
    def scan(state: Any, rows: Any, body: Any, reverse: bool = False, part: str = "state") -> Any:
        """It keeps every state, and wants the result's shape before the first trip."""
        first = (state, tf.zeros_like(body(state, rows[0])[1]))
        ends = named("ends", tf.scan(lambda both, row: body(both[0], row), rows, first, reverse=reverse))
        last = ends[0][0 if reverse else -1]
        return ends[1] + last if part == "both" else last if part == "state" else ends[1]

    def while_loop(x: Any, body: Any, trips: int, limit: float) -> Any:
        return tf.while_loop(lambda s: tf.reduce_sum(s) < limit, lambda s: [body(s)], [x], maximum_iterations=trips)[0]

    def if_else(x: Any, then: Any, otherwise: Any, limit: float) -> Any:
        return tf.cond(tf.reduce_sum(x) < limit, lambda: then(x), lambda: otherwise(x))

    return {
        "scan": (python_control(tf.stack)["scan"], scan),
        "while_loop": while_loop,
        "if_else": if_else,
    }
