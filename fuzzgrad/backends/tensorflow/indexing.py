"""The table for reads and writes at chosen positions. An index reaches TensorFlow as it was drawn, negative or not."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.backends import limited, need


def _is_array(k: Any) -> bool:
    return isinstance(k, np.ndarray)


def _leading_arrays(key: tuple[Any, ...]) -> np.ndarray:
    """The key as the index of a `*_nd` op."""
    need(all(isinstance(k, int) or (_is_array(k) and k.dtype != bool) for k in key), "only indices of leading axes")
    return np.stack(np.broadcast_arrays(*key), -1)


def table(tf: Any) -> dict[str, Any]:
    def sliced(x: Any, key: tuple[Any, ...]) -> Any:
        return need(not any(map(_is_array, key)), "a subscript holds no arrays") and x[key]

    def masked(x: Any, key: tuple[Any, ...]) -> Any:
        *before, mask = key
        need(all(k == slice(None) for k in before if not _is_array(k)) and not any(map(_is_array, before)), "one mask")
        return need(_is_array(mask) and mask.dtype == bool, "one mask") and tf.boolean_mask(x, mask, axis=len(before))

    def spread(x: Any, values: Any, index: np.ndarray) -> Any:
        return tf.broadcast_to(values, [*index.shape[:-1], *x.shape[index.shape[-1] :]])

    def setitem(x: Any, values: Any, key: tuple[Any, ...]) -> Any:
        index = _leading_arrays(key)
        need(index.ndim > 1, "it takes a list of positions")
        return tf.tensor_scatter_nd_update(x, index, spread(x, values, index))

    def stitched(x: Any, values: Any, key: tuple[Any, ...]) -> Any:
        """Only the rows that stay are taken from `x`, so an index comes twice only if the key has it twice."""
        index = _leading_arrays(key)
        need(len(key) == 1, "only rows")
        rest = np.setdiff1d(np.arange(x.shape[0]), index % x.shape[0]).astype("int32")
        return tf.dynamic_stitch([rest, index[..., 0].astype("int32")], [tf.gather(x, rest), spread(x, values, index)])

    def take(x: Any, indices: Any, axis: int | None = None) -> Any:
        return tf.gather(tf.reshape(x, [-1]), indices) if axis is None else tf.gather(x, indices, axis=axis)

    def take_along_axis(x: Any, indices: Any, axis: int) -> Any:
        need(axis in (-1, x.ndim - 1), "the axes before are the batch")
        return tf.gather(x, indices, axis=axis, batch_dims=x.ndim - 1)

    def positions(indices: Any, axis: int) -> Any:
        grid = np.indices(tuple(indices.shape), "int32" if "32" in str(indices.dtype) else "int64")
        return tf.stack([indices if k == axis % indices.ndim else each for k, each in enumerate(grid)], -1)

    def scattering(function: Any) -> Any:
        return lambda x, indices, values, axis: function(x, positions(indices, axis), values)

    def scatter_reduce(x: Any, indices: Any, values: Any, axis: int, reduce: str) -> Any:
        name = {"sum": "add", "amax": "max", "amin": "min"}.get(reduce)
        need(name, "there is no product and no mean")
        return scattering(getattr(tf, f"tensor_scatter_nd_{name}"))(x, indices, values, axis)

    def index_add(x: Any, indices: Any, values: Any, axis: int) -> Any:
        return need(axis in (0, -x.ndim), "only rows") and tf.tensor_scatter_nd_add(x, indices[:, None], values)

    def slice_scatter(x: Any, values: Any, axis: int, start: Any = None, end: Any = None, step: int = 1) -> Any:
        lead = axis % x.ndim
        bounds = {"begin": [0] * lead + [start or 0], "end": [*x.shape[:lead], end or x.shape[axis]]}
        return tf.raw_ops.TensorStridedSliceUpdate(input=x, **bounds, strides=[1] * lead + [step], value=values)

    def embedding_bag(weight: Any, indices: Any, scales: Any = None, mode: str = "mean") -> Any:
        need(mode != "max", "only a sum or a mean")
        places, shape = np.argwhere(np.ones(tuple(indices.shape))), list(indices.shape)
        ids, factors = (
            x if x is None else tf.SparseTensor(places, tf.reshape(x, [-1]), shape) for x in (indices, scales)
        )
        return tf.nn.embedding_lookup_sparse(weight, ids, factors, mode)

    return {
        "getitem": (sliced, lambda x, key: tf.gather_nd(x, _leading_arrays(key)), masked),
        "setitem": (limited(setitem, open_winner=True), stitched),
        "take": limited(take, lacks="mode"),
        "take_along_axis": take_along_axis,
        "put_along_axis": scattering(tf.tensor_scatter_nd_update),
        "scatter_add": (
            scattering(tf.tensor_scatter_nd_add),
            scattering(lambda x, index, values: tf.tensor_scatter_nd_sub(x, index, -values)),
            scattering(lambda x, index, values: x + tf.scatter_nd(index, values, tf.shape(x, index.dtype))),
        ),
        "scatter_reduce": limited(scatter_reduce, lacks="include_self"),
        "index_add": index_add,
        "slice_scatter": slice_scatter,
        "masked_fill": lambda x, mask, value: tf.where(mask, tf.convert_to_tensor(value, x.dtype), x),
        "embedding": tf.nn.embedding_lookup,
        "embedding_bag": embedding_bag,
    }
