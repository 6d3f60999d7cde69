"""Nested dicts, lists and tuples of arrays. `None` is an empty place in them, and anything else is a leaf."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any


@functools.lru_cache(maxsize=256)
def _is_branch(kind: type) -> bool:
    # Cached, since asking an abstract class costs more than the rest of a visit.
    return issubclass(kind, Mapping | list | tuple)


def named_leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf in order, with its dotted path below `path`."""
    if _is_branch(tree.__class__):
        keys = tree.keys() if isinstance(tree, Mapping) else getattr(tree, "_fields", range(len(tree)))
        for key, branch in zip(keys, tree.values() if isinstance(tree, Mapping) else tree, strict=True):
            yield from named_leaves(branch, f"{path}.{key}" if path else str(key))
    elif tree is not None:
        yield path, tree


def leaves(tree: Any) -> list[Any]:
    if not _is_branch(tree.__class__):
        return [] if tree is None else [tree]
    return [leaf for branch in (tree.values() if isinstance(tree, Mapping) else tree) for leaf in leaves(branch)]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A new structure like `tree`, with `function` applied to each leaf in order."""
    if not _is_branch(tree.__class__):
        return None if tree is None else function(tree)
    if isinstance(tree, Mapping):
        mapped = copy.copy(tree) if isinstance(tree, dict) else {}
        for key, branch in tree.items():
            mapped[key] = map_leaves(function, branch)
        return mapped
    branches = [map_leaves(function, branch) for branch in tree]
    if isinstance(tree, list):
        return branches
    return type(tree)(*branches) if hasattr(tree, "_fields") else tuple(branches)


def with_leaves(tree: Any, replacements: Iterable[Any]) -> Any:
    """A new structure like `tree` that holds `replacements` in place of its leaves."""
    remaining = iter(replacements)
    return map_leaves(lambda _: next(remaining), tree)
