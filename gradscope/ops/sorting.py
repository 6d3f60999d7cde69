"""Sorting. Equal values share their gradients evenly, whatever order a sort leaves them in."""

from typing import Any

import numpy as np

from gradscope.backend import Array, module_of
from gradscope.errors import ArgumentError
from gradscope.ops.masking import may_hold
from gradscope.ops.operands import integers, on_host
from gradscope.ops.reductions import divide_by_count
from gradscope.ops.regions import GETITEM, SCATTER, Region
from gradscope.ops.registry import define, implements
from gradscope.ops.sources import cast


def _flat_order(rows: Array) -> Region:
    """The index that sorts each row, into the flattened rows."""
    starts = module_of(rows).arange(0, rows.size, rows.shape[-1]).reshape((*rows.shape[:-1], 1))
    return Region((np.argsort(rows) + starts).ravel(), advanced=True)


def _shared_among_ties(g: Array, ordered: Array) -> Array:
    """The flat gradient `g` of sorted rows, averaged over each run of equal values."""
    repeats = module_of(g).zeros(ordered.shape, bool)
    repeats[..., 1:] = ordered[..., 1:] == ordered[..., :-1]
    if not may_hold(repeats):
        return g
    runs = Region((~repeats).cumsum() - 1, advanced=True)
    wide = cast(g, np.result_type(g.dtype, np.float32))
    lengths = SCATTER(module_of(g).ones(g.shape, np.float64), region=runs, shape=g.shape)
    means = divide_by_count(SCATTER(wide, region=runs, shape=g.shape), lengths.clip(1, None))
    return cast(GETITEM(means, region=runs), g.dtype)


def _unsort(g: Array, out: Array, x: Array, axis: int, **_: Any) -> Array:
    if not x.size:
        return g
    rows = x.swapaxes(axis, -1)
    shares = _shared_among_ties(g.swapaxes(axis, -1).ravel(), out.swapaxes(axis, -1))
    return SCATTER(shares, region=_flat_order(rows), shape=shares.shape).reshape(rows.shape).swapaxes(axis, -1)


def _unpartition(g: Array, out: Array, x: Array, kth: Any, axis: int) -> Array:
    # `argpartition` may arrange the elements otherwise than `partition` did, so the two are matched by rank.
    ranking = np.argsort(out, axis)
    return _unsort(np.take_along_axis(g, ranking, axis), np.take_along_axis(out, ranking, axis), x, axis)


SORT = define("sort", np.sort, _unsort)
PARTITION = define("partition", np.partition, _unpartition)


def _refuse_fields(order: Any) -> None:
    if order is not None:
        raise ArgumentError("order= names the fields of a structured array, and a tensor has none. Leave it out.")


@implements(np.sort)
def _sort(a: Array, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Array:
    # Every kind of sort gives the same values.
    _refuse_fields(order)
    return SORT(a.ravel(), axis=-1) if axis is None else SORT(a, axis=integers(axis))


@implements(np.partition)
def _partition(a: Array, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None) -> Array:
    _refuse_fields(order)
    a, axis = (a.ravel(), -1) if axis is None else (a, integers(axis))
    return PARTITION(a, kth=on_host(kth).tolist(), axis=axis)


@implements(np.sort_complex)
def _sort_complex(a: Array) -> Array:
    return cast(SORT(a, axis=-1), a.dtype if a.dtype.kind == "c" else complex)
