"""What rules need at kinks: masks that stop infinities too, safe denominators, and the zero gradient."""

from typing import Any

import numpy as np

from gradscope.backend import Array, is_gpu_array
from gradscope.ops.registry import Op, define
from gradscope.ops.sources import cast

_SAME_WIDTH_INTEGER = {np.dtype(f"f{width}"): np.dtype(f"i{width}") for width in (2, 4, 8)}
# Below the first size `where` is quickest. From the second, widening a mask beats the buffered cast inside a product.
_FEW, _MANY = 512, 32_768


def _mask(x: Array, keep: Array) -> Array:
    integer = _SAME_WIDTH_INTEGER.get(x.dtype)
    if integer is None or type(x) is not np.ndarray or (x.size < _FEW and getattr(keep, "size", 1) < _FEW):
        return np.where(keep, x, 0)
    # Multiplying the bits is exact even for inf and NaN, and several times faster than `where`, which branches.
    if x.size < _MANY or type(keep) is not np.ndarray or keep.shape != x.shape:
        return (x.view(integer) * keep).view(x.dtype)
    bits = keep.view(np.int8).astype(integer)
    bits *= x.view(integer)
    return bits.view(x.dtype)


# `x` where the booleans `keep` hold, and 0 elsewhere.
MASK: Op = define("mask", _mask, lambda g, out, x, keep: MASK(g, keep), None)


def may_hold(condition: Array) -> bool:
    """Whether to handle a rare case. On a GPU always, since looking would wait for the device."""
    return is_gpu_array(condition) or bool(np.count_nonzero(condition))


def replace_where(condition: Array, substitute: Array, x: Array) -> Array:
    """`np.where(condition, substitute, x)` for a condition that seldom holds. The result may be `x` itself."""
    return np.where(condition, substitute, x) if may_hold(condition) else x


def divide_or_zero(x: Array, y: Array) -> Array:
    """`x / y`, and 0 at every order of derivative where `y` is 0."""
    return x / replace_where(y == 0, np.inf, y)


def zero_gradient(g: Array, out: Array, *inputs: Array, **params: Any) -> Array:
    """The rule of a step function. Unlike no rule, it leaves zeros for the diagnosis to find."""
    return np.zeros_like(g)


def in_dtype_of(like: Array, x: Array) -> Array:
    """An input, which may be a Python scalar, in the dtype of `like`."""
    return cast(x, like.dtype) if hasattr(x, "dtype") else like.dtype.type(x)


def is_complex(x: Array) -> bool:
    return bool(x.dtype.kind == "c")


def conjugate_if_complex(x: Array) -> Array:
    return np.conjugate(x) if is_complex(x) else x
