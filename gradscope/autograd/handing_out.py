"""The plain arrays that users get from GPU tensors: gradients, masks, labels.

CuPy's own refuse to meet NumPy arrays, so `np.argmax(logits, 1) == labels` and `plt.imshow(W.grad)` would work on the
CPU only. These are CuPy arrays that move what they meet, come to the host when NumPy asks, and give NumPy's answers.
"""

import functools
import operator
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gradscope.backend import (
    Array,
    is_array,
    is_gpu_array,
    is_gpu_loaded,
    is_writable,
    linalg_checked,
    map_arrays,
    module_for,
    same_bits,
    to_device,
    to_host,
)
from gradscope.ops.regions import Region

# CuPy's methods whose results would otherwise be its own arrays, or which refuse some of NumPy's arguments.
_METHODS = """
    all any argmax argmin argpartition argsort astype clip compress copy cumprod cumsum dot fill flatten item max mean
    min nonzero partition prod put ravel repeat reshape round searchsorted sort squeeze std sum take trace transpose var
"""
# CuPy answers these otherwise than NumPy: it wraps indices, lets repeated ones race, or spreads an infinity.
_ONLY_ON_HOST = frozenset(["at", "put", "put_along_axis", "reduceat", "take", "take_along_axis"])
_WRITE_TO_FIRST = frozenset(["copyto", "fill", "fill_diagonal", "partition", "place", "putmask", "sort"])
# How CuPy turns down a keyword, a list or a dtype that NumPy takes. NumPy then gives the answer, or its own error.
_REFUSALS = (TypeError, ValueError, NotImplementedError, AttributeError)
# By the id of the array that each keeps alive, so that `t.grad is t.grad` as on the CPU.
_handed: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def hand_out(x: Any) -> Any:
    """`x`, or the same memory as a `GpuArray` if it is on the GPU. Also for each of a tuple of arrays."""
    if type(x) is np.ndarray or not is_gpu_loaded():
        return x
    return map_arrays(_as_gpu_array, x, is_gpu_array)


def _as_gpu_array(array: Array) -> Array:
    if array.base is not None:
        return array.view(type=_gpu_array_type())
    return _handed.setdefault(id(array), array.view(type=_gpu_array_type()))


def is_whole_of(x: Any, array: Array | None) -> bool:
    """Whether `x` is `array` as it was handed out, which is what `t.data -= step` assigns back."""
    if x is array:
        return True
    return (
        is_gpu_array(x)
        and array is not None
        and x.base is array
        and (x.shape, x.strides) == (array.shape, array.strides)
    )


def _is_on_host(x: object) -> bool:
    return isinstance(x, np.ndarray)


def _moved(x: Any) -> Any:
    """An operand as CuPy takes it. Scalars stay as they are."""
    return to_device(x, "gpu") if isinstance(x, list | tuple) or is_array(x) else x


def _on_host(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call NumPy on copies, and carry back what it writes to them."""
    lent: list[tuple[Array, Array, Array]] = []

    def lend(x: Array) -> Array:
        copy = to_host(x)
        copy.flags.writeable = is_writable(x)
        lent.append((x, copy, copy.copy()))
        return copy

    host_args, host_kwargs = map_arrays(lend, (args, kwargs), is_gpu_array)
    result = function(*host_args, **host_kwargs)
    for x, copy, before in lent:
        if not same_bits(copy, before):
            _moved(x)[...] = _moved(copy)
    if (out := kwargs.get("out")) is not None:
        return out[0] if type(out) is tuple and len(out) == 1 else out
    return hand_out(map_arrays(_moved, result, lambda x: _is_on_host(x) and x.dtype.kind in "biufc"))


def _served(name: str, on_gpu: Callable[[], Any], function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """What `on_gpu` gives, or else NumPy's `function` where CuPy refuses the call or would answer otherwise."""
    out = kwargs.get("out")
    targets = [*(out if type(out) is tuple else [out]), *args[: name in _WRITE_TO_FIRST]]
    if name not in _ONLY_ON_HOST and all(x is None or (is_gpu_array(x) and is_writable(x)) for x in targets):
        with suppress(*_REFUSALS):
            if (result := on_gpu()) is not NotImplemented:
                return hand_out(result) if out is None else targets[0]
    return _on_host(function, args, kwargs)


def _method(name: str) -> Callable[..., Any]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        def on_gpu() -> Any:
            moved_args, moved_kwargs = map_arrays(_moved, (args, kwargs), is_array)
            return getattr(_moved(self), name)(*moved_args, **moved_kwargs)

        return _served(name, on_gpu, getattr(np.ndarray, name), (self, *args), kwargs)

    return method


def _index_part(part: Any) -> Any:
    """An integer, a slice, None or an ellipsis as it is, and anything else as an array on the host."""
    if type(part) in (int, slice) or part is None or part is ...:
        return part
    array = to_host(part)
    if not array.ndim and array.dtype.kind in "iu":
        return int(array)
    return array if array.size or is_array(part) else array.astype(np.intp)


def _region(index: Any, x: Array) -> Region:
    """An index into `x`, checked as NumPy would check it."""
    if is_gpu_array(index) and index.dtype == bool:
        return Region(_moved(index), advanced=True)
    parts = tuple(map(_index_part, index if type(index) is tuple else (index,)))
    if not any(map(_is_on_host, parts)):
        return Region(parts)
    # Elements of no bytes let NumPy raise its own error at no cost in memory.
    np.empty(x.shape, [])[parts]
    return Region(tuple(map(_moved, parts)), advanced=True)


@functools.cache
def _gpu_array_type() -> type:
    plain = module_for("gpu").ndarray

    class GpuArray(NDArrayOperatorsMixin, plain):  # type: ignore[misc, valid-type]
        def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
            if copy is False:
                raise ValueError("An array on the GPU comes to the host only as a copy.")
            return np.asarray(self.get(), dtype)

        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
            if any(hasattr(x, "__gradscope_apply__") for x in (*inputs, *kwargs.get("out", ()))):
                return NotImplemented

            def on_gpu() -> Any:
                options = map_arrays(_moved, kwargs, is_gpu_array)
                return plain.__array_ufunc__(self, ufunc, method, *map(_moved, inputs), **options)

            return _served(method, on_gpu, getattr(ufunc, method), inputs, kwargs)

        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
            if any(hasattr(kind, "__gradscope_apply__") for kind in types):
                return NotImplemented
            if function is np.copyto and is_gpu_array(args[0]):
                args = (args[0], _moved(args[1]), *args[2:])
            elif any(issubclass(kind, np.ndarray) for kind in types):
                return _on_host(function, args, kwargs)

            def on_gpu() -> Any:
                operands = map_arrays(_moved, (args, kwargs), is_gpu_array)
                return linalg_checked(plain.__array_function__)(self, function, (), *operands)

            return _served(function.__name__, on_gpu, function, args, kwargs)

        def __getitem__(self, index: Any) -> Any:
            selected = _region(index, self).get(_moved(self))
            is_view = any(part is ... for part in (index if type(index) is tuple else (index,)))
            # CuPy gives an element as a view, which a later write would change.
            return hand_out(selected) if selected.ndim or is_view else selected.get()[()]

        def __setitem__(self, index: Any, value: Any) -> None:
            if not is_writable(self):
                raise ValueError("assignment destination is read-only")
            _region(index, self).set(_moved(self), value if np.isscalar(value) else to_device(value, "gpu"))

        def __iter__(self) -> Any:
            return iter(self.get()) if self.ndim < 2 else map(self.__getitem__, range(len(self)))

        # The result of a reduction stays on the device, and serves as the scalar that NumPy would give.
        def __hash__(self) -> int:
            return hash(self.get()[()])

        def __index__(self) -> int:
            return operator.index(self.get())

        def __round__(self, digits: int | None = None) -> Any:
            return round(self.get()[()], digits)

    for name in _METHODS.split():
        setattr(GpuArray, name, _method(name))
    return GpuArray
