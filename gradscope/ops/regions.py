"""Reading and writing part of an array.

The engine runs these ops in place, at the cost of the region. The forwards and rules here cost the whole array, and
serve higher orders and node checks.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gradscope.backend import Array, Shape, copy_of, is_array, is_gpu_array, module_of
from gradscope.ops.registry import Op, Params, define

Step = tuple[Op, Params]

# Below this many elements, working out flat positions costs more than it saves.
_FEW_CELLS = 256


class Region(NamedTuple):
    """The elements `view[index]`, where `view` is an array taken through the view ops in `steps`."""

    index: Any
    # The index holds arrays, so it selects a copy and may repeat an element.
    advanced: bool = False
    steps: tuple[Step, ...] = ()

    @property
    def parts(self) -> tuple[Any, ...]:
        """The index as a tuple."""
        return self.index if type(self.index) is tuple else (self.index,)

    def view(self, array: Array) -> Array:
        for op, params in self.steps:
            array = op.forward(array, **params)
        return array

    def get(self, array: Array) -> Array:
        return (self.view(array) if self.steps else array)[self.index]

    def copy(self, array: Array) -> Array:
        """The region's elements, safe from later writes to `array`."""
        piece = self.get(array)
        return piece if self.advanced or isinstance(piece, np.generic) else copy_of(piece)

    def set(self, array: Array, value: Array) -> None:
        if self.advanced and is_gpu_array(array) and np.size(value) > 1 and not _is_mask(self.index):
            # Repeated indices race on a GPU, so all of them are given the value of the last.
            _, last = self._writers(array.shape, array)
            value = np.broadcast_to(value.reshape(value.shape[max(value.ndim - last.ndim, 0) :]), last.shape).take(last)
        self._edit(array, lambda view: view.__setitem__(self.index, value))

    def add(self, array: Array, value: Array) -> None:
        """Add `value` to the region, once for each time that the index names an element."""
        if self.advanced:
            self._edit(array, lambda view: _add_at(view, self.index, value))
        elif self.steps:
            self._edit(array, lambda view: view.__setitem__(self.index, view[self.index] + value))
        else:
            array[self.index] += value

    def _edit(self, array: Array, change: Callable[[Array], None]) -> None:
        if not self.steps:
            change(array)
            return
        views = [array]
        for op, params in self.steps:
            views.append(op.forward(views[-1], **params))
        change(views[-1])
        # A reshape that was a view of the user's array copies a gradient that has another memory order.
        for (_, params), source, view in reversed(list(zip(self.steps, views, views[1:], strict=False))):
            if view.size and not np.may_share_memory(source, view):
                source[...] = view.reshape(source.shape, order=params.get("order", "C"))

    def last_writes(self, shape: Shape, like: Array) -> Array | None:
        """Which of the selected positions survive an assignment, or None if all do."""
        if not self.advanced or _is_mask(self.index):
            return None
        order, last = self._writers(shape, like)
        survives = order == last
        return survives if is_gpu_array(survives) or not survives.all() else None

    def _writers(self, shape: Shape, like: Array) -> tuple[Array, Array]:
        """The number of each selected position, and that of the last one to name the same element."""
        xp = module_of(like)
        # Elements of no bytes give the view's shape for free, and only the indexed cells of the scratch are touched.
        scratch = xp.empty(self.view(np.empty(shape, [])).shape, np.uint64)
        selected = scratch[self.index]
        order = xp.arange(selected.size, dtype=np.uint64).reshape(selected.shape)
        scratch[self.index] = order
        if xp is not np:
            xp.maximum.at(scratch, self.index, order)
        return order, scratch[self.index]


def _add_at(array: Array, index: Any, value: Array) -> None:
    if is_gpu_array(array):
        # np.add.at does not reach CuPy with a tuple for an index, and CuPy has no complex form of it.
        for part in (np.real, np.imag)[: 1 + (array.dtype.kind == "c")]:
            module_of(array).add.at(part(array), index, part(value))
        return
    cells = _cells(array, index, getattr(value, "size", 1))
    if cells is not None:
        # `add.at` is an order of magnitude faster in one dimension.
        np.add.at(array.reshape(-1), cells.reshape(-1), np.broadcast_to(value, cells.shape).reshape(-1))
    elif _is_mask(index):
        array[index] += value
    else:
        np.add.at(array, index, value)


def _cells(array: Array, index: Any, count: int) -> Array | None:
    """The flat positions of about `count` indexed elements, if they come at no more than the cost of the region."""
    if count < _FEW_CELLS or not array.size or not array.flags.c_contiguous:
        return None
    xp = module_of(array)
    if _is_mask(index):
        return np.flatnonzero(index) if index.shape == array.shape else None
    if is_array(index):
        if array.ndim == 1:
            return index
        width = array.size // len(array)
        cells = index.astype(np.intp)[..., None] * width + xp.arange(width)
        return cells.reshape(index.shape + array.shape[1:])
    return xp.arange(array.size).reshape(array.shape)[index] if array.size <= 8 * count else None


def _is_mask(index: Any) -> bool:
    return is_array(index) and index.dtype.kind == "b"


def _scatter(piece: Array, region: Region, shape: Shape) -> Array:
    whole = module_of(piece).zeros(shape, piece.dtype)
    region.add(whole, piece)
    return whole


def _setitem(base: Array, value: Array, region: Region) -> Array:
    result = copy_of(base)
    region.set(result, value)
    return result


def _add_to(base: Array, value: Array, region: Region) -> Array:
    result = copy_of(base)
    region.add(result, value)
    return result


def surviving(piece: Array, region: Region, shape: Shape) -> Array:
    """The gradient of an assigned value, from the gradient of its region: overwritten repeats get none."""
    survives = region.last_writes(shape, piece)
    return piece if survives is None else np.where(survives, piece, 0)


GETITEM: Op = define(
    "getitem",
    lambda x, region: region.get(x),
    lambda g, out, x, region: SCATTER(g, region=region, shape=x.shape),
    view="writable",
)
SCATTER: Op = define("scatter", _scatter, lambda g, out, piece, region, shape: GETITEM(g, region=region))
SETITEM: Op = define(
    "setitem",
    _setitem,
    lambda g, out, base, value, region: SETITEM(g, 0, region=region),
    lambda g, out, base, value, region: surviving(GETITEM(g, region=region), region, base.shape),
)
ADD_AT: Op = define(
    "add.at",
    _add_to,
    lambda g, out, base, value, region: g,
    lambda g, out, base, value, region: GETITEM(g, region=region),
)
