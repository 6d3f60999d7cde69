"""Running what CuPy lacks on the host."""

from collections.abc import Callable
from typing import Any

from gradscope.backend import Array, is_gpu_array, module_of, to_host


def via_host(function: Callable[..., Array], *arrays: Array, **params: Any) -> Array:
    """`function(*arrays, **params)` computed by NumPy, on the device that the arrays came from."""
    on_gpu = [x for x in arrays if is_gpu_array(x)]
    if not on_gpu:
        return function(*arrays, **params)
    params = {keyword: to_host(x) if is_gpu_array(x) else x for keyword, x in params.items()}
    return module_of(on_gpu[0]).asarray(function(*(to_host(x) if is_gpu_array(x) else x for x in arrays), **params))
