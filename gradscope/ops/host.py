"""Running what CuPy lacks, or computes otherwise than NumPy, on the host."""

from collections.abc import Callable
from typing import Any

from gradscope.backend import Array, is_gpu_array, map_arrays, to_device, to_host


def via_host(function: Callable[..., Array], *arrays: Array, **params: Any) -> Array:
    """`function(*arrays, **params)` computed by NumPy, on the device that the arrays came from."""
    if not any(map(is_gpu_array, (*arrays, *params.values()))):
        return function(*arrays, **params)
    arrays, params = map_arrays(to_host, (arrays, params), is_gpu_array)
    return to_device(function(*arrays, **params), "gpu")
