"""Functions that write into an array. Each is one `x[index] = values`, and costs what it writes."""

from typing import Any

import numpy as np

from gradscope.backend import Array
from gradscope.errors import ArgumentError
from gradscope.ops.operands import as_array, cast_by_rule, on_host
from gradscope.ops.registry import implements
from gradscope.ops.selecting import index_along_axis, positions, unravelled


def _write_flat(a: Array, flat: Array, values: Any) -> None:
    """`a.flat[flat] = values`, which repeats the values as often as needed."""
    values, flat = as_array(values), flat.reshape(-1)
    if not values.size:
        return
    if values.size > 1 and values.shape != flat.shape:
        values = np.take(values, np.arange(flat.size) % values.size)
    elif values.ndim > 1:
        values = values.reshape(())
    a = a if a.ndim else a[None]
    a[unravelled(flat, a.shape)] = values


def _where_true(mask: Any, a: Array) -> Array:
    mask = on_host(mask)
    if mask.size != a.size:
        raise ArgumentError(f"A mask of {mask.size} elements does not fit an array of {a.size}.")
    return np.flatnonzero(mask)


@implements(np.put)
def _put(a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    _write_flat(a, positions(ind, a.size, mode), v)


@implements(np.putmask)
def _putmask(a: Array, /, mask: Any, values: Any) -> None:
    flat, values = _where_true(mask, a), as_array(values)
    _write_flat(a, flat, np.take(values, flat % values.size) if values.size > 1 else values)


@implements(np.place)
def _place(arr: Array, mask: Any, vals: Any) -> None:
    flat, vals = _where_true(mask, arr), as_array(vals)
    if flat.size and not vals.size:
        raise ArgumentError("np.place has no values to put where the mask is true.")
    _write_flat(arr, flat, vals)


@implements(np.fill_diagonal)
def _fill_diagonal(a: Array, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ArgumentError(f"Shape {a.shape} has no diagonal to fill. It needs two axes, or more of one length.")
    width = a.shape[1]
    end = a.size if wrap else min(a.size, width**a.ndim)
    _write_flat(a, np.arange(0, end, sum(width**power for power in range(a.ndim))), val)


@implements(np.put_along_axis)
def _put_along_axis(arr: Array, indices: Array, values: Any, axis: int | None) -> None:
    arr[index_along_axis(arr.shape, indices, axis)] = values


@implements(np.copyto)
def _copyto(dst: Array, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if type(src) in (bool, int, float, complex):
        scalar, src = src, np.empty((), dst.dtype)
        np.copyto(src, scalar, casting)
    src = cast_by_rule(as_array(src), dst.dtype, casting)
    if where is True:
        dst[...] = src
    else:
        mask = np.broadcast_to(
            cast_by_rule(on_host(where), bool, "safe" if hasattr(where, "dtype") else "unsafe"), dst.shape
        )
        dst[mask] = np.broadcast_to(src, (1,) * (src.ndim - dst.ndim) + dst.shape)[..., mask] if src.ndim else src
