"""Functions that only move elements about. NumPy's own runs on the elements' positions, on the host.

That one array of positions gives the result on any device and the gradient too, for the function's whole signature.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradscope.backend import Array, module_of
from gradscope.errors import ArgumentTypeError
from gradscope.ops.host import via_host
from gradscope.ops.operands import along, as_array, integers, on_host, own_order, promoted
from gradscope.ops.regions import SCATTER, Region
from gradscope.ops.registry import Op, define, implements
from gradscope.ops.sources import cast


def _numbered(x: Array, start: int) -> Array:
    return np.asarray(np.arange(start, start + x.size).reshape(x.shape), order=own_order(x))


def _gathering(name: str, function: Callable[..., Array]) -> Op:
    """The op for `function(*arrays, **params)`. Position 0 stands for the zeros that it may fill in."""

    def sources(arrays: Sequence[Array], params: dict[str, Any]) -> Array:
        starts = itertools.accumulate((x.size for x in arrays), initial=1)
        return module_of(arrays[0]).asarray(function(*map(_numbered, arrays, starts), **params))

    def forward(*arrays: Array, **params: Any) -> tuple[Array, Array]:
        index, zero = sources(arrays, params), module_of(arrays[0]).zeros(1, arrays[0].dtype)
        return np.concatenate([zero, *(x.ravel() for x in arrays)])[index], index

    def rule(g: Array, out: Array, *arrays: Array, needs: Sequence[bool], cache: Array, **params: Any) -> list[Array]:
        index = sources(arrays, params) if cache is None else cache
        bounds = list(itertools.accumulate((x.size for x in arrays), initial=1))
        flat = SCATTER(g.reshape(-1), region=Region(index.reshape(-1), True), shape=(bounds[-1],))
        return [
            flat[start : start + x.size].reshape(x.shape) if needed else None
            for x, start, needed in zip(arrays, bounds, needs, strict=False)
        ]

    return define(name, forward, joint=rule, caches=True)


def _leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, tuple):
        raise ArgumentTypeError("np.block arranges its blocks in lists, and got a tuple. Use square brackets.")
    if isinstance(nested, list):
        for item in nested:
            yield from _leaves(item)
    else:
        yield nested


def _refill(nested: Any, leaves: Iterator[Any]) -> Any:
    return [_refill(item, leaves) for item in nested] if isinstance(nested, list) else next(leaves)


BLOCK = _gathering("block", lambda *blocks, layout: np.block(_refill(layout, iter(blocks))))
INSERT = _gathering("insert", lambda arr, values, obj, axis: np.insert(arr, obj, values, axis))
DELETE = _gathering("delete", np.delete)
RESIZE = _gathering("resize", np.resize)
CHOOSE = _gathering("choose", lambda *choices, a, mode: np.choose(a, choices, mode=mode))


def _places(obj: Any) -> Any:
    if isinstance(obj, slice):
        return obj
    places = on_host(obj)
    return places if places.size or places.dtype == bool else places.astype(np.intp)


@implements(np.block)
def _block(arrays: Any) -> Array:
    return BLOCK(*map(as_array, _leaves(arrays)), layout=_refill(arrays, itertools.count()))


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    arr = as_array(arr)
    return INSERT(arr, cast(as_array(values), arr.dtype), obj=_places(obj), axis=integers(axis))


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    return DELETE(as_array(arr), obj=_places(obj), axis=integers(axis))


@implements(np.resize)
def _resize(a: Array, new_shape: Any) -> Array:
    return RESIZE(a, new_shape=integers(new_shape))


@implements(np.choose)
def _choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Array:
    return CHOOSE(*promoted(choices), a=on_host(a), mode=mode)


def _least_of_each(x: Array, first: Array, axis: int | None, inverse: Array, counts: Array) -> Array:
    """One of each group of equal elements. Taking the least, not the first, lets a check see a tie as a kink."""
    rows = x.reshape(-1) if axis is None else np.moveaxis(x, axis, 0)
    values = rows[first]
    if len(values) < len(rows):
        with np.errstate(invalid="ignore"):
            np.minimum.at(values, inverse.reshape(-1), rows)
    return np.moveaxis(values, 0, axis or 0)


def _unique_rule(g: Array, out: Array, x: Array, axis: int | None, inverse: Array, counts: Array, **_: Any) -> Array:
    """Equal elements share their gradient evenly."""
    xp, axis = module_of(g), (axis or 0) % g.ndim
    shares = g / xp.asarray(counts.reshape((-1,) + (1,) * (g.ndim - 1 - axis)), g.dtype)
    return shares[along(axis, xp.asarray(inverse.reshape(-1)))].reshape(x.shape)


UNIQUE = define("unique", partial(via_host, _least_of_each), _unique_rule)


@implements(np.unique)
def _unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    axis = integers(axis)
    _, first, inverse, counts = np.unique(on_host(ar), True, True, True, axis, equal_nan=equal_nan)
    values = UNIQUE(ar, first=first, axis=axis, inverse=inverse, counts=counts)
    extras = list(itertools.compress((first, inverse, counts), (return_index, return_inverse, return_counts)))
    return (values, *extras) if extras else values


def _implement_unique(function: Callable[..., Any], *wanted: bool) -> None:
    result_type = type(function([0]))
    implements(function)(lambda x: result_type(*_unique(x, *wanted, equal_nan=False)))


implements(np.unique_values)(lambda x: _unique(x, equal_nan=False))
_implement_unique(np.unique_all, True, True, True)
_implement_unique(np.unique_inverse, False, True, False)
_implement_unique(np.unique_counts, False, False, True)
