"""The table for ops that move elements: shapes and indexing."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuzzgrad.backends.limits import limited
from fuzzgrad.backends.statements import view_writes
from fuzzgrad.backends.tables import OpTable, Spelling, need, pad_pairs, row_major
from fuzzgrad.backends.torch.calls import in_place, listed, one_axis, renamed, same_name
from fuzzgrad.ops.arrays import unchanged

_PAD_MODES = {"edge": "replicate", "reflect": "reflect", "wrap": "circular"}


def _pad(F: Any) -> Spelling:
    def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: float = 0.0) -> Any:
        widths = pad_pairs(pad_width, x.ndim)
        if mode == "constant":
            return F.pad(x, [n for pair in widths[::-1] for n in pair], value=constant_values)
        lead = 2 if x.ndim > 2 and not any(widths[1]) else 1
        need(mode in _PAD_MODES and 1 <= x.ndim - lead <= 3 and not any(widths[0]), "only spatial axes, not symmetric")
        for n, pair in zip(x.shape, widths, strict=True):
            need(mode == "edge" or max(pair) <= n - (mode == "reflect"), "the padding may go round only once")
        return F.pad(x, [n for pair in widths[lead:][::-1] for n in pair], _PAD_MODES[mode])

    return pad


def shapes(torch: Any, F: Any) -> OpTable:
    def by_rows(function: Spelling) -> Spelling:
        return lambda x, order="C", **attrs: row_major(order) and function(x, **attrs)

    def joining(function: Spelling) -> Spelling:
        def entry(*arrays: Any, **attrs: Any) -> Any:
            return need(attrs.get("axis", 0) is not None, "it needs an axis") and renamed(function)(arrays, **attrs)

        return entry

    def splitting(function: Spelling) -> Spelling:
        return lambda x, sections, pick, **attrs: renamed(function)(x, sections, **attrs)[pick]

    def split(x: Any, sections: Any, pick: int, axis: int = 0) -> Any:
        if isinstance(sections, int):
            return torch.split(x, x.shape[axis] // sections, axis)[pick]
        ends = (0, *sections, x.shape[axis])
        return torch.split(x, [ends[k + 1] - ends[k] for k in range(len(sections) + 1)], axis)[pick]

    def triangle(function: Spelling) -> Spelling:
        return lambda x, k=0: need(x.ndim > 1, "only matrices") and function(x, k)

    def repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
        if isinstance(repeats, int):
            return torch.repeat_interleave(x, repeats, axis)
        return torch.repeat_interleave(x, torch.tensor(repeats, device=x.device), axis)

    def trace(x: Any, offset: int = 0, **axes: int) -> Any:
        return need(x.ndim == 2 and not offset, "only the main diagonal of one matrix") and torch.trace(x)

    return {
        **same_name(torch, "squeeze atleast_1d atleast_2d atleast_3d moveaxis flipud fliplr diagonal"),
        **{name: joining(getattr(torch, name)) for name in ("stack", "hstack", "vstack", "dstack", "column_stack")},
        **{name: splitting(getattr(torch, name)) for name in ("vsplit", "hsplit", "dsplit")},
        "concatenate": joining(torch.cat),
        "split": (split, splitting(torch.tensor_split)),
        "array_split": splitting(torch.tensor_split),
        "reshape": by_rows(torch.reshape),
        "ravel": by_rows(torch.ravel),
        "reshape_like": lambda x, like: x.reshape_as(like),
        "batch_flatten": lambda x: x.flatten(1) if x.ndim > 1 else x.reshape(-1, 1),
        "expand_dims": lambda x, axis: one_axis(axis) and torch.unsqueeze(x, axis),
        "transpose": lambda x, axes=None: torch.permute(x, axes or tuple(range(x.ndim))[::-1]),
        "swapaxes": lambda x, axis1, axis2: torch.swapaxes(x, axis1, axis2),
        "flip": lambda x, axis=None: torch.flip(x, tuple(range(x.ndim)) if axis is None else listed(axis)),
        "rot90": renamed(torch.rot90, axes="dims"),
        "roll": renamed(torch.roll, shift="shifts", axis="dims"),
        "broadcast_to": (lambda x, shape: torch.broadcast_to(x, shape), lambda x, shape: x.new_empty(shape).copy_(x)),
        "full": lambda x, shape: x.new_empty(shape).fill_(x),
        "tile": lambda x, reps: torch.tile(x, listed(reps)),
        "repeat": repeat,
        "pad": _pad(F),
        "tril": (triangle(torch.tril), triangle(in_place("tril"))),
        "triu": (triangle(torch.triu), triangle(in_place("triu"))),
        "diag": renamed(torch.diag, k="diagonal"),
        "diagflat": renamed(torch.diagflat, k="offset"),
        "trace": trace,
        "sliding_window_view": lambda x, window, axis, step=1: x.unfold(axis, window, step),
    }


def _key(torch: Any, key: tuple[Any, ...]) -> tuple[Any, ...]:
    need(all((k.step or 1) > 0 for k in key if isinstance(k, slice)), "torch has no negative step")
    places = [i for i, k in enumerate(key) if isinstance(k, (int, np.ndarray))]
    mixed = any(isinstance(k, np.ndarray) for k in key) and any(isinstance(k, int) for k in key)
    need(not mixed or places[-1] - places[0] < len(places), "torch applies integers before index arrays")
    return tuple(torch.as_tensor(k) if isinstance(k, np.ndarray) else k for k in key)


def indexing(torch: Any) -> OpTable:
    def setitem(x: Any, values: Any, key: tuple[Any, ...]) -> Any:
        out = x.clone()
        out[_key(torch, key)] = values
        return out

    def take(x: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Any:
        need(mode == "raise", "torch neither wraps nor clips an index")
        return torch.take(x, indices.long()) if axis is None else x[(slice(None),) * (axis % x.ndim) + (indices,)]

    def index_select(x: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Any:
        need(axis is not None and indices.ndim == 1 and mode != "clip", "index_select takes an axis and a vector")
        return torch.index_select(x, axis, indices % x.shape[axis])

    def writing(name: str) -> tuple[Spelling, ...]:
        def spelled(function: Spelling) -> Spelling:
            return lambda x, indices, values, axis, **attrs: function(x, axis, indices, values, **attrs)

        return (
            spelled(getattr(torch, name)),
            spelled(lambda x, *rest, **attrs: getattr(x.clone(), f"{name}_")(*rest, **attrs)),
        )

    return {
        "getitem": lambda x, key: x[_key(torch, key)],
        "setitem": limited(setitem, open_winner=True),
        "take": (take, index_select),
        "take_along_axis": (
            lambda x, indices, axis: torch.take_along_dim(x, indices.long(), axis),
            lambda x, indices, axis: torch.gather(x, axis, indices % x.shape[axis]),
        ),
        "put_along_axis": writing("scatter"),
        **{name: writing(name) for name in ("scatter_add", "scatter_reduce", "index_add")},
        "masked_fill": (torch.masked_fill, in_place("masked_fill")),
    }


def scatters(torch: Any) -> OpTable:
    def contiguous(x: Any) -> Any:
        return x.clone(memory_format=torch.contiguous_format)

    def strided(x: Any, values: Any, stride: tuple[int, ...], offset: int = 0) -> Any:
        return torch.as_strided_scatter(contiguous(x), values, values.shape, stride, offset)

    return {
        **same_name(torch, "slice_scatter select_scatter diagonal_scatter"),
        **view_writes(contiguous),
        "masked_scatter": (torch.masked_scatter, lambda x, mask, source: x.clone().masked_scatter_(mask, source)),
        "as_strided_scatter": strided,
        "alias": (unchanged, lambda x: x.view_as(x)),
    }
