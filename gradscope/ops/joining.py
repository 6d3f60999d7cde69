"""Joining arrays and splitting them."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gradscope.backend import Array
from gradscope.errors import ArgumentError
from gradscope.ops.operands import along, as_array, cast_by_rule, integers, promoted
from gradscope.ops.registry import Op, define, implements


def _pieces(g: Array, parts: Sequence[Array], needs: Sequence[bool], axis: int | None) -> list[Array | None]:
    """Cut the gradient of joined parts apart again. A part of fewer dimensions was joined as a single layer."""
    shares: list[Array | None] = []
    start, ndim = 0, g.ndim
    before = (slice(None),) * ((axis or 0) % ndim)
    for part, needed in zip(parts, needs, strict=True):
        shape = part.shape
        stop = start + (part.size if axis is None else shape[axis] if len(shape) == ndim else 1)
        piece = g[(*before, slice(start, stop))] if needed else None
        shares.append(piece if piece is None or piece.shape == shape else piece.reshape(shape))
        start = stop
    return shares


def _joining_along(name: str) -> Op:
    return define(
        name,
        lambda *parts, axis: np.concatenate(parts, axis),
        joint=lambda g, out, *parts, needs, axis: _pieces(g, parts, needs, axis),
    )


def _joining(function: Callable[..., Array], axis: int) -> Op:
    return define(
        function.__name__,
        lambda *parts: function(parts),
        joint=lambda g, out, *parts, needs: _pieces(g, parts, needs, min(axis, g.ndim - 1)),
    )


def column_stack(parts: Sequence[Array]) -> Array:
    """As NumPy's. CuPy's takes only vectors and matrices."""
    return np.concatenate([part if part.ndim > 1 else part.reshape(-1, 1) for part in parts], 1)


def _layers(g: Array, out: Array, *parts: Array, needs: Sequence[bool], axis: int) -> list[Array | None]:
    layers = np.moveaxis(g, axis, 0) if axis else g
    return [layers[i] if needed else None for i, needed in enumerate(needs)]


CONCATENATE, APPEND = _joining_along("concatenate"), _joining_along("append")
VSTACK, HSTACK, DSTACK = _joining(np.vstack, 0), _joining(np.hstack, 1), _joining(np.dstack, 2)
COLUMN_STACK = _joining(column_stack, 1)
STACK = define("stack", lambda *parts, axis: np.stack(parts, axis), joint=_layers)


def _parts(arrays: Any, dtype: Any = None, casting: Any = "same_kind") -> list[Array]:
    parts = [as_array(part) for part in arrays]
    if dtype is None and casting == "same_kind":
        return parts
    dtype = np.result_type(*{part.dtype for part in parts}) if dtype is None else dtype
    return [cast_by_rule(part, dtype, casting) for part in parts]


@implements(np.concatenate)
def _concatenate(
    arrays: Any, /, axis: int | None = 0, out: None = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    if axis is None and dtype is None and casting == "same_kind":
        arrays = promoted(arrays)
    return CONCATENATE(*_parts(arrays, dtype, casting), axis=integers(axis))


@implements(np.stack)
def _stack(arrays: Any, axis: int = 0, out: None = None, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    return STACK(*_parts(arrays, dtype, casting), axis=integers(axis))


@implements(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    return VSTACK(*_parts(tup, dtype, casting))


@implements(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    return HSTACK(*_parts(tup, dtype, casting))


@implements(np.dstack)
def _dstack(tup: Any) -> Array:
    return DSTACK(*_parts(tup))


@implements(np.column_stack)
def _column_stack(tup: Any) -> Array:
    return COLUMN_STACK(*_parts(tup))


@implements(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return APPEND(*_parts((arr, values)), axis=integers(axis))


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    ary = as_array(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    cuts = integers(indices_or_sections) if np.iterable(indices_or_sections) else int(indices_or_sections)
    if isinstance(cuts, int):
        if cuts <= 0:
            raise ArgumentError(f"Cannot split an array into {cuts} sections. Ask for at least one.")
        each, longer = divmod(ary.shape[axis], cuts)
        cuts = [i * each + min(i, longer) for i in range(1, cuts)]
    return [ary[along(axis, slice(start, stop))] for start, stop in itertools.pairwise([0, *cuts, None])]


@implements(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    ary = as_array(ary)
    length = ary.shape[normalize_axis_index(axis, ary.ndim)]
    if not np.iterable(indices_or_sections) and indices_or_sections > 0 and length % indices_or_sections:
        raise ArgumentError(
            f"An axis of length {length} does not split into {indices_or_sections} equal sections. "
            "Use np.array_split for sections that differ by one."
        )
    return _array_split(ary, indices_or_sections, axis)


def _implement_split(function: Callable[..., Any], axis: int, least_ndim: int) -> None:
    @implements(function)
    def split(ary: Any, indices_or_sections: Any) -> list[Array]:
        ary = as_array(ary)
        if ary.ndim < least_ndim:
            raise ArgumentError(f"np.{function.__name__} needs {least_ndim} or more dimensions, and got {ary.ndim}.")
        return _split(ary, indices_or_sections, min(axis, ary.ndim - 1))


_implement_split(np.vsplit, 0, 2)
_implement_split(np.hsplit, 1, 1)
_implement_split(np.dsplit, 2, 3)


def _unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(x[along(axis, i)] for i in range(x.shape[axis]))


if hasattr(np, "unstack"):  # NumPy 2.1
    implements(np.unstack)(_unstack)
