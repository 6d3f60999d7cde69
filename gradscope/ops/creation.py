"""New arrays from values that may be tensors: `like=` forms, filled arrays and evenly spaced numbers."""

from functools import partial
from typing import Any

import numpy as np

from gradscope.backend import Array, Shape, module_of
from gradscope.errors import ArgumentError
from gradscope.ops.host import via_host
from gradscope.ops.operands import as_array, as_tuple, has_tensor, integers
from gradscope.ops.registry import CREATORS, define, implements
from gradscope.ops.shapes import memory_axes, order_letter
from gradscope.ops.sources import COPY, cast

CREATORS.update([np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.full, np.full_like])


def _filled(value: Array, shape: Shape, axes: Shape) -> Array:
    filled = module_of(value).empty([shape[axis] for axis in axes], value.dtype).transpose(np.argsort(axes).tolist())
    filled[...] = value
    return filled


FULL = define("full", _filled, lambda g, out, value, shape, axes: g)


@implements(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: None = None) -> Array:
    shape = as_tuple(shape)
    axes = tuple(range(len(shape)))
    return FULL(
        _array(fill_value, dtype, copy=None), shape=shape, axes=axes[::-1] if order_letter(order) == "F" else axes
    )


@implements(np.full_like)
def _full_like(
    a: Array,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: None = None,
) -> Array:
    shape, dtype = a.shape if shape is None else as_tuple(shape), a.dtype if dtype is None else dtype
    if len(shape) != a.ndim:
        return _full(shape, fill_value, dtype, order)
    return FULL(_array(fill_value, dtype, copy=None), shape=shape, axes=memory_axes(a, order))


def in_order(x: Array, order: str) -> Array:
    """`x`, copied if `order` is "C" or "F" and its memory is not in that order."""
    return COPY(x, order=order) if order in "CF" and not getattr(x.flags, f"{order.lower()}_contiguous") else x


@implements(np.array)
def _array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Array:
    if not has_tensor(object):
        return module_of(object).array(object, dtype, order=order or "K", ndmin=ndmin)
    x = as_array(object)
    x = x if dtype is None else cast(x, dtype)
    order = order_letter(order or "K")
    x = COPY(x, order=order) if copy and x is object else in_order(x, order)
    if copy is False and x is not object:
        raise ArgumentError("This array cannot be made without a copy. Pass copy=None to copy only where needed.")
    return x if x.ndim >= ndmin else x[(None,) * (ndmin - x.ndim)]


@implements(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, device: None = None, copy: bool | None = None) -> Array:
    return _array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def _asfortranarray(a: Any, dtype: Any = None) -> Array:
    return _array(a, dtype, copy=None, order="F", ndmin=1)


def _share_of_end(g: Array, *, stop: bool, num: int, endpoint: bool, axis: int) -> Array:
    """The gradient that reaches one end of evenly spaced numbers."""
    along_the_way = module_of(g).linspace(0, 1, num, endpoint).astype(np.finfo(g.dtype).dtype)
    return np.sum(np.moveaxis(g, axis, -1) * (along_the_way if stop else 1 - along_the_way), -1)


def _geometric(start: Array, stop: Array, num: int, endpoint: bool, axis: int) -> Array:
    # Spelled out, since CuPy lacks it. The ends are exact, which a power of a logarithm is not.
    sign = start / abs(start)
    series = sign * 10.0 ** np.linspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    series[:1] = start
    if num > 1 and endpoint:
        series[-1] = stop
    return np.moveaxis(series, 0, axis)


def _powers(start: Array, stop: Array, base: Array, num: int, endpoint: bool, axis: int) -> Array:
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(start, stop, base)
        base = np.expand_dims(base, axis)
    return np.power(base, np.linspace(start, stop, num, endpoint, axis=axis))


LINSPACE = define(
    "linspace",
    np.linspace,
    lambda g, out, start, stop, **spacing: _share_of_end(g, stop=False, **spacing),
    lambda g, out, start, stop, **spacing: _share_of_end(g, stop=True, **spacing),
)
GEOMSPACE = define(
    "geomspace",
    _geometric,
    lambda g, out, start, stop, **spacing: _share_of_end(g * out, stop=False, **spacing) / start,
    lambda g, out, start, stop, **spacing: _share_of_end(g * out, stop=True, **spacing) / stop,
)
LOGSPACE = define("logspace", partial(via_host, _powers), expand=_powers)


@implements(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: None = None,
) -> Any:
    start, stop = (x if np.isscalar(x) else as_array(x) for x in (start, stop))
    numbers = LINSPACE(start, stop, num=integers(num), endpoint=bool(endpoint), axis=integers(axis))
    if dtype is not None:
        numbers = cast(np.floor(numbers) if np.issubdtype(dtype, np.integer) else numbers, dtype)
    if not retstep:
        return numbers
    intervals = integers(num) - bool(endpoint)
    return numbers, (stop - start) / intervals if intervals > 0 else np.nan


@implements(np.logspace)
def _logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Array:
    numbers = LOGSPACE(start, stop, base, num=integers(num), endpoint=bool(endpoint), axis=integers(axis))
    return numbers if dtype is None else cast(numbers, dtype)


@implements(np.geomspace)
def _geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Array:
    start, stop = as_array(start), as_array(stop)
    if np.any(start == 0) or np.any(stop == 0):
        raise ArgumentError("A geometric sequence cannot start or stop at zero. Use a small number, or np.linspace.")
    working = np.result_type(start.dtype, stop.dtype, 1.0, np.dtype(dtype))
    ends = cast(start, working), cast(stop, working)
    numbers = GEOMSPACE(*ends, num=integers(num), endpoint=bool(endpoint), axis=integers(axis))
    return numbers if dtype is None else cast(numbers, dtype)
