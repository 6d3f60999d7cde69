"""Nested dicts, lists and tuples of arrays. `None` is an empty place in them, and anything else is a leaf."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any


def named_leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf in order, with its dotted path below `path`."""
    if isinstance(tree, Mapping | list | tuple):
        keys = tree.keys() if isinstance(tree, Mapping) else getattr(tree, "_fields", range(len(tree)))
        for key, branch in zip(keys, tree.values() if isinstance(tree, Mapping) else tree, strict=True):
            yield from named_leaves(branch, f"{path}.{key}" if path else str(key))
    elif tree is not None:
        yield path, tree


def leaves(tree: Any) -> list[Any]:
    return [leaf for _, leaf in named_leaves(tree)]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A new structure like `tree`, with `function` applied to each leaf in order."""
    if isinstance(tree, Mapping):
        mapped = copy.copy(tree) if isinstance(tree, dict) else {}
        for key, branch in tree.items():
            mapped[key] = map_leaves(function, branch)
        return mapped
    if isinstance(tree, list | tuple):
        branches = [map_leaves(function, branch) for branch in tree]
        if isinstance(tree, list):
            return branches
        return type(tree)(*branches) if hasattr(tree, "_fields") else tuple(branches)
    return None if tree is None else function(tree)


def with_leaves(tree: Any, replacements: Iterable[Any]) -> Any:
    """A new structure like `tree` that holds `replacements` in place of its leaves."""
    remaining = iter(replacements)
    return map_leaves(lambda _: next(remaining), tree)
