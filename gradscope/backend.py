"""The seam between NumPy and CuPy, and the only file that names CuPy."""

import functools
import math
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from gradscope.errors import ArgumentError, DeviceError

# A NumPy array or scalar, a CuPy array or, inside a derivative rule, a Tensor.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

_DEVICES = {"cpu": "cpu", "gpu": "gpu", "cuda": "gpu", "auto": "auto"}
# Up to this size, copying two arrays to bytes is the quicker way to compare them.
_COMPARED_AS_BYTES = 16 << 10
_chosen_device: str | None = None
# Empty until something is put on a GPU. Hot paths test this where a call would cost too much.
GPU_IN_USE: set[ModuleType] = set()
_read_only_copies: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


@functools.cache
def _why_no_gpu() -> str | None:
    try:
        import cupy

        if not cupy.is_available():
            return "CuPy sees no GPU. Check the NVIDIA driver and CUDA_VISIBLE_DEVICES"
        # A driver is enough to see a device. Computing also takes CUDA's compiler and cuBLAS, which load on first use.
        cupy.ones((2, 2)) @ cupy.ones((2, 2))
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return "CuPy is not installed. Install gradscope's cuda12 or cuda13 extra"
        if isinstance(error, MemoryError) or "cudaErrorMemoryAllocation" in str(error):
            return "its memory is full. Stop the other programs or kernels that use it, and restart this one"
        return f"CuPy does not start ({error}). Install the extra that fits your driver, cuda12 or cuda13"
    return None


def resolve_device(device: str | None) -> str:
    """Turn a user's choice, or None for the default, into "cpu" or "gpu"."""
    if device is None:
        device = _chosen_device or os.environ.get("GRADSCOPE_DEVICE") or "auto"
    if not isinstance(device, str) or device not in _DEVICES:
        raise ArgumentError(f'Unknown device {device!r}. Use "cpu", "gpu" or "auto".')
    if device == "cpu":
        return "cpu"
    reason = _why_no_gpu()
    if reason and device != "auto":
        raise DeviceError(f'Cannot use the GPU: {reason}, or use device="cpu".')
    return "cpu" if reason else "gpu"


def set_device(device: str) -> None:
    """Choose where new tensors go: "cpu", "gpu", or "auto" for the GPU when there is one."""
    global _chosen_device
    _chosen_device = resolve_device(device)


def get_device() -> str:
    """Where new tensors go: "cpu" or "gpu"."""
    return resolve_device(None)


def is_gpu_loaded() -> bool:
    """Whether any array can be on a GPU at all."""
    return "cupy" in sys.modules


def is_gpu_array(x: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(x, cupy.ndarray)


def is_array(x: object) -> bool:
    return isinstance(x, np.ndarray) or is_gpu_array(x)


def device_of(x: Array) -> str:
    """The device of an array, a scalar or a tensor."""
    if hasattr(x, "__gradscope_apply__"):
        return str(x.device)
    return "gpu" if is_gpu_array(x) else "cpu"


def module_for(device: str) -> ModuleType:
    if device == "cpu":
        return np
    import cupy

    module: ModuleType = cupy
    GPU_IN_USE.add(module)
    return module


def module_of(x: Array) -> ModuleType:
    """The module that creates arrays beside `x`: CuPy's creation functions do not all honour `like=`."""
    return np if type(x) is np.ndarray else module_for(device_of(x))


def to_host(x: Array) -> Array:
    """`x` as a NumPy array, copied only if it lives on the GPU."""
    if is_gpu_array(x):
        return x.get(order="A")
    try:
        return np.asarray(x)
    except TypeError:
        # CuPy refuses to be converted as an item of a list.
        return np.asarray(map_arrays(to_host, x, is_gpu_array))


def fetch(arrays: Sequence[Array]) -> list[Array]:
    """The arrays, with those on the GPU brought to the host in one transfer."""
    found = list(arrays)
    places = [i for i, x in enumerate(found) if is_gpu_array(x)] if is_gpu_loaded() else []
    if places:
        # The widest come first, so that each starts at a multiple of its item size.
        places.sort(key=lambda i: -found[i].itemsize)
        block, start = module_for("gpu").concatenate([found[i].ravel().view(np.uint8) for i in places]).get(), 0
        for i in places:
            x = found[i]
            found[i], start = block[start : start + x.nbytes].view(x.dtype).reshape(x.shape), start + x.nbytes
    return found


def map_arrays(function: Callable[[Array], Array], x: Any, chosen: Callable[[Any], bool]) -> Any:
    """`x` with `function` applied to the `chosen` things in it, at any depth of lists, tuples and dicts."""
    if type(x) is dict:
        return {key: map_arrays(function, item, chosen) for key, item in x.items()}
    if isinstance(x, list | tuple):
        return getattr(x, "_make", type(x))([map_arrays(function, item, chosen) for item in x])
    return function(x) if chosen(x) else x


def to_device(x: Array, device: str) -> Array:
    """`x` as an array on `device`, copied only if it lives elsewhere."""
    if device == "cpu":
        return to_host(x)
    cupy = module_for(device)
    if isinstance(x, cupy.ndarray):
        return x if type(x) is cupy.ndarray else x.view(type=cupy.ndarray)
    return cupy.asarray(to_host(x))


def linalg_checked(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, raising LinAlgError on the GPU too, where CuPy ignores such errors by default."""

    def checked(*arrays: Array, **params: Any) -> Any:
        if not is_gpu_array(arrays[0]):
            return function(*arrays, **params)
        import cupyx

        with cupyx.errstate(linalg="raise"):
            return function(*arrays, **params)

    return checked


def copy_of(x: Array) -> Array:
    """A writable array with the contents and memory order of `x`, which may be a NumPy scalar."""
    return to_device(x, "gpu").copy("K") if is_gpu_array(x) else np.array(x)


def read_only(x: Array) -> Array:
    """`x` in a form that cannot alter it. CuPy has no read-only flag, so there it is a copy."""
    if is_gpu_array(x):
        copy = copy_of(x)
        _read_only_copies[id(copy)] = copy
        return copy
    view = np.asarray(x).view()
    view.flags.writeable = False
    return view


def is_writable(x: Array) -> bool:
    """Whether a write to a GPU array would count. One to a `read_only` copy, or to a view of it, would be lost."""
    return id(x if x.base is None else x.base) not in _read_only_copies


def same_bits(a: Array, b: Array) -> bool:
    """Whether two arrays are identical, counting NaN as equal to itself and -0.0 as unlike 0.0."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes <= _COMPARED_AS_BYTES and not is_gpu_array(a):
        return bool(a.tobytes() == b.tobytes())
    # The widest unsigned integer, of up to 8 bytes, that divides an element.
    word = f"u{math.gcd(a.itemsize, 8)}"
    return bool((a.ravel().view(word) == b.ravel().view(word)).all())
