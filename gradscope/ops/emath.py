"""The functions of `np.emath`, whose result turns complex if any element has no real one."""

from collections.abc import Callable

import numpy as np

from gradscope.backend import Array
from gradscope.ops.masking import is_complex
from gradscope.ops.operands import as_array
from gradscope.ops.registry import implements
from gradscope.ops.sources import cast


def _complex_if(x: Array, leaves_reals: Callable[[Array], Array]) -> Array:
    x = as_array(x)
    if is_complex(x) or not np.any(leaves_reals(x)):
        return x
    is_narrow = x.dtype == np.float32 or (x.dtype.kind in "iu" and x.itemsize <= 2)
    return cast(x, np.complex64 if is_narrow else np.complex128)


def _complex_if_negative(x: Array) -> Array:
    return _complex_if(x, lambda x: x < 0)


def _complex_if_beyond_one(x: Array) -> Array:
    return _complex_if(x, lambda x: (x < -1) | (x > 1))


def _register(name: str, widen: Callable[[Array], Array]) -> None:
    implements(getattr(np.emath, name))(lambda x: getattr(np, name)(widen(x)))


for _name in ("sqrt", "log", "log2", "log10"):
    _register(_name, _complex_if_negative)
for _name in ("arccos", "arcsin", "arctanh"):
    _register(_name, _complex_if_beyond_one)


@implements(np.emath.logn)
def _logn(n: Array, x: Array) -> Array:
    return np.log(_complex_if_negative(x)) / np.log(_complex_if_negative(n))


@implements(np.emath.power)
def _power(x: Array, p: Array) -> Array:
    p = as_array(p)
    return np.power(_complex_if_negative(x), p * 1.0 if np.any(p < 0) else p)
