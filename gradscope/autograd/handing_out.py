"""The plain arrays that users get from GPU tensors: gradients, masks, labels.

CuPy's own refuse to meet NumPy arrays, so `np.argmax(logits, 1) == labels` and `plt.imshow(W.grad)` would work on the
CPU only. These are CuPy arrays that move what they meet, and come to the host when NumPy asks.
"""

import functools
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from gradscope.backend import Array, is_gpu_array, is_gpu_loaded, map_arrays, module_for, read_only, to_device

# CuPy's methods whose results would otherwise be its own arrays, or which would refuse a NumPy argument.
_METHODS = """
    __getitem__ all any argmax argmin argsort astype clip copy cumprod cumsum dot flatten max mean min nonzero prod
    ravel repeat reshape round squeeze std sum take trace transpose var
"""
_IN_PLACE: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}
_IN_PLACE |= {"pow": np.power, "mod": np.remainder, "and": np.bitwise_and, "or": np.bitwise_or}
# How CuPy turns down a keyword, a list or a dtype that NumPy takes. NumPy then gives the answer, or its own error.
_REFUSALS = (TypeError, NotImplementedError, AttributeError)


def hand_out(x: Any) -> Any:
    """`x`, or the same memory as a `GpuArray` if it is on the GPU. Also for each of a tuple of arrays."""
    if type(x) is np.ndarray or not is_gpu_loaded():
        return x
    return map_arrays(lambda array: array.view(type=_gpu_array_type()), x, is_gpu_array)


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
    """An operand as CuPy takes it. Scalars and tensors stay as they are."""
    return to_device(x, "gpu") if isinstance(x, np.ndarray | list | tuple) or is_gpu_array(x) else x


def _on_host(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call NumPy on copies, which are read-only so that a write to one is an error and is not lost."""
    args, kwargs = map_arrays(lambda x: read_only(x.get()), (args, kwargs), is_gpu_array)
    result = function(*args, **kwargs)
    if kwargs.get("out") is not None:
        return result
    return hand_out(map_arrays(_moved, result, lambda x: _is_on_host(x) and x.dtype.kind in "biufc"))


def _method(name: str) -> Callable[..., Any]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        return hand_out(getattr(_moved(self), name)(*map_arrays(_moved, args, _is_on_host), **kwargs))

    return method


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    """The operator through NumPy's dispatch, which CuPy's own leaves out."""
    return lambda self, other: ufunc(self, other, out=self)


@functools.cache
def _gpu_array_type() -> type:
    class GpuArray(module_for("gpu").ndarray):  # type: ignore[misc]
        def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
            if copy is False:
                raise ValueError("An array on the GPU comes to the host only as a copy.")
            return np.asarray(self.get(), dtype)

        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
            outputs = kwargs.get("out", inputs[:1] if method == "at" else ())
            if any(hasattr(x, "__gradscope_apply__") for x in (*inputs, *outputs)):
                return NotImplemented
            if not any(map(_is_on_host, outputs)):
                with suppress(*_REFUSALS):
                    result = super().__array_ufunc__(ufunc, method, *map(_moved, inputs), **kwargs)
                    if result is not NotImplemented:
                        return kwargs["out"][0] if "out" in kwargs else hand_out(result)
            return _on_host(getattr(ufunc, method), inputs, kwargs)

        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
            if any(hasattr(kind, "__gradscope_apply__") for kind in types):
                return NotImplemented
            if function is np.copyto and is_gpu_array(args[0]):
                args, types = (args[0], _moved(args[1]), *args[2:]), ()
            if not any(issubclass(kind, np.ndarray) for kind in types):
                with suppress(*_REFUSALS):
                    result = super().__array_function__(function, (), *map_arrays(_moved, (args, kwargs), is_gpu_array))
                    if result is not NotImplemented:
                        return hand_out(result)
            return _on_host(function, args, kwargs)

        def __setitem__(self, index: Any, value: Any) -> None:
            _moved(self)[index] = _moved(value)

        def __index__(self) -> int:
            return operator.index(self.get())

        def __round__(self, digits: int | None = None) -> Any:
            return round(self.get()[()], digits)

    for name in _METHODS.split():
        setattr(GpuArray, name, _method(name))
    for name, ufunc in _IN_PLACE.items():
        setattr(GpuArray, f"__i{name}__", _in_place(ufunc))
    return GpuArray
