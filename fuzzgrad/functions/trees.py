"""Nested arguments and results as named leaves."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import optree

from fuzzgrad.functions.callables import step
from fuzzgrad.strategies.specs import Spec

# Takes as many leaves from the iterator as the tree had.
Rebuild = Callable[[Iterator[Any]], Any]


def flatten(tree: Any, name: str) -> tuple[list[tuple[str, Any]], Rebuild]:
    """The leaves of `tree`, named like `name.key[0]`, and the way back."""
    node = _open(tree)
    if node is None:
        return [(name, tree)], next
    children, close = node
    parts = [flatten(child, name + way) for way, child in children]
    return [leaf for leaves, _ in parts for leaf in leaves], lambda new: close([rebuild(new) for _, rebuild in parts])


def _open(node: Any) -> tuple[list[tuple[str, Any]], Callable[[list[Any]], Any]] | None:
    """One level of a container, or None for a leaf."""
    if isinstance(node, Spec | type):
        return None
    if not optree.tree_is_leaf(node, none_is_leaf=True):
        paths, children, spec = optree.tree_flatten_with_path(node, lambda child: child is not node, none_is_leaf=True)
        fields = getattr(node, "_fields", None)
        keys = fields if isinstance(fields, tuple) else [path[0] for path in paths]
        return list(zip(map(step, keys), children, strict=True)), spec.unflatten
    # A class that is registered with JAX knows best which of its fields are static.
    if (
        (trees := getattr(sys.modules.get("jax"), "tree_util", None))
        and not trees.all_leaves([node])
        and node is not None
    ):
        pairs, structure = trees.tree_flatten_with_path(node)
        return [(trees.keystr(path), child) for path, child in pairs], structure.unflatten
    if dataclasses.is_dataclass(node) and not _is_module(node):
        names = [field.name for field in dataclasses.fields(node) if hasattr(node, field.name)]

        def close(values: list[Any]) -> Any:
            # Not `replace`, which would run `__post_init__` a second time on its own results.
            clone = copy.copy(node)
            for name, value in zip(names, values, strict=True):
                object.__setattr__(clone, name, value)
                if isinstance(clone, dict) and name in clone:
                    clone[name] = value
            return clone

        return [(f".{name}", getattr(node, name)) for name in names], close
    return None


def _is_module(node: Any) -> bool:
    return hasattr(node, "named_parameters")


def unique(name: str, taken: set[str]) -> str:
    """`name`, or a variant of it that is not yet in `taken`, to which it is added."""
    name = next(n for n in itertools.chain([name], (f"{name}#{i}" for i in itertools.count(2))) if n not in taken)
    taken.add(name)
    return name
