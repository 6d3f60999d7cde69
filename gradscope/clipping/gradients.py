"""Finding the gradients in what a user hands over, and making sure that each can be changed in place, once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gradscope.autograd.handle import node_of
from gradscope.autograd.leaves import owner_of
from gradscope.autograd.parameters import named_items
from gradscope.autograd.tensor import Tensor
from gradscope.backend import Array, device_of, is_array, to_device
from gradscope.errors import ArgumentError, ArgumentTypeError


class Gradients(NamedTuple):
    """Parallel lists. `weights` is empty unless the strategy needs them."""

    arrays: Sequence[Array]
    weights: Sequence[Array]
    ids: Sequence[int]
    names: Sequence[str | None]

    def describe(self, i: int) -> str:
        return self.names[i] or f"tensor {self.ids[i]}"


def _are_flat(items: Iterable[Any]) -> bool:
    return all(issubclass(kind, Tensor | np.ndarray) for kind in set(map(type, items)))


def _flattened(params: Any) -> tuple[Sequence[str | None], Sequence[Any]]:
    if isinstance(params, Iterator):
        params = list(params)
    # With hundreds of small tensors, the general walk would cost more than clipping them.
    if type(params) in (list, tuple) and _are_flat(params):
        return [None] * len(params), params
    if type(params) is dict and _are_flat(params.values()):
        return list(map(str, params)), list(params.values())
    items = list(named_items(params))
    return [name for name, _ in items], [item for _, item in items]


def _of_leaves(names: Sequence[str | None], items: Sequence[Any]) -> Gradients | None:
    """The usual case, a column at a time: distinct leaves that all have a gradient."""
    try:
        nodes = [item._node for item in items]
        arrays = [node.params["owner"].grad for node in nodes]
    except (AttributeError, KeyError):
        return None
    distinct = set(map(id, arrays))
    if len(distinct) < len(arrays) or id(None) in distinct:
        return None
    names = [name or node.label for name, node in zip(names, nodes, strict=True)]
    return Gradients(arrays, [], [node.tensor_id for node in nodes], names)


def _of_any(names: Sequence[str | None], items: Sequence[Any]) -> tuple[Gradients, Sequence[Tensor | int]]:
    """The gradients, and the tensor or position that each came from."""
    found: dict[int, tuple[Array, Tensor | int, int, str | None]] = {}
    has_views = False
    for position, (name, item) in enumerate(zip(names, items, strict=True)):
        if isinstance(item, Tensor):
            owner = owner_of(item._node)
            if (g := owner.grad if owner else item.grad) is not None:
                found.setdefault(id(g), (g, item, item.id, name or item.name))
        elif item is not None:
            label = name or f"array {position}"
            _require_changeable(item, label)
            has_views |= item.base is not None
            found.setdefault(id(item), (item, position, position, label))
    arrays, origins, ids, labels = zip(*found.values(), strict=True) if found else ((),) * 4
    gradients = Gradients(arrays, [], ids, labels)
    if has_views:
        _refuse_overlap(gradients)
    return gradients, origins


def gather(params: Any, weights: Any, *, needs_weights: bool) -> Gradients:
    """Each distinct gradient in `params`: the `.grad` of tensors that have one, and plain arrays themselves."""
    if params is None:
        raise ArgumentTypeError("clip() needs parameters or their gradients: a module, a dict or a list, not None.")
    names, origins = _flattened(params)
    if (gradients := _of_leaves(names, origins)) is None:
        gradients, origins = _of_any(names, origins)
    return gradients._replace(weights=_weights_of(gradients, origins, weights)) if needs_weights else gradients


def _require_changeable(g: Any, name: str | None) -> None:
    if not is_array(g):
        raise ArgumentTypeError(
            f"Cannot clip {name} in place: it is a {type(g).__name__}, not a tensor or an array. "
            "Wrap it with np.array(...), and use that array afterwards."
        )
    if g.dtype.kind not in "fc":
        raise ArgumentTypeError(f"Cannot clip {name} in place: it holds {g.dtype}. Convert it with .astype(float).")
    if isinstance(g, np.ndarray) and not g.flags.writeable:
        raise ArgumentError(f"Cannot clip {name} in place: it is read-only. Pass a .copy(), and use that afterwards.")


def _refuse_overlap(gradients: Gradients) -> None:
    """Elements that two views share would be scaled twice."""
    arrays = gradients.arrays
    families = defaultdict(list)
    for i, g in enumerate(arrays):
        if isinstance(g, np.ndarray):
            families[id(g if g.base is None else g.base)].append(i)
    for family in (family for family in families.values() if len(family) > 1):
        reaching: list[tuple[int, int]] = []
        for (start, end), i in sorted((byte_bounds(arrays[i]), i) for i in family):
            reaching = [(other_end, other) for other_end, other in reaching if other_end > start]
            for _, other in reaching:
                if np.shares_memory(arrays[i], arrays[other]):
                    raise ArgumentError(
                        f"Cannot clip {gradients.describe(other)} and {gradients.describe(i)} in place: they share "
                        "memory. Pass one of them, or give one its own memory with .copy()."
                    )
            reaching.append((end, i))


def _weights_of(gradients: Gradients, origins: Sequence[Tensor | int], weights: Any) -> list[Array]:
    """The value behind each gradient. A plain array's is found in `weights`, by name or else by position."""
    names, values = _flattened(() if weights is None else weights)
    by_key: dict[Any, Any] = {name or position: values[position] for position, name in enumerate(names)}
    found = []
    for g, origin, name in zip(gradients.arrays, origins, gradients.names, strict=True):
        weight = origin if isinstance(origin, Tensor) else by_key.get(name, by_key.get(origin))
        if weight is None or np.shape(weight) != g.shape:
            raise ArgumentError(
                f"This strategy compares {name} with its weights, of shape {g.shape}. "
                "Pass them as weights=, arranged like the gradients."
            )
        found.append(node_of(weight).value if isinstance(weight, Tensor) else to_device(weight, device_of(g)))
    return found
