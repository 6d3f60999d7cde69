"""Ops that start a graph, cut it, or pass a value through unchanged."""

import numpy as np

from gradscope.backend import Array, device_of, to_device
from gradscope.ops.registry import Op, define, implements


def _same(x: Array, **_: object) -> Array:
    return x


LEAF = define("leaf", _same)
CONSTANT_ARRAY = define("constant", _same)
DETACH = define("detach", _same)
IDENTITY = define("identity", _same, lambda g, out, x: g)
TO_DEVICE: Op = define("to", to_device, lambda g, out, x, device: TO_DEVICE(g, device=device_of(x)))


def _astype(x: Array, dtype: np.dtype[np.generic]) -> Array:
    return x.astype(dtype)


ASTYPE = define("astype", _astype, lambda g, out, x, dtype: g)
# Integers and booleans carry no gradient.
TRUNCATE = define("truncate", _astype)
COPY = define("copy", lambda x, order: x.copy(order=order), lambda g, out, x, order: g)


def cast(x: Array, dtype: np.typing.DTypeLike) -> Array:
    """`x` in `dtype`; `x` itself if it is already."""
    dtype = np.dtype(dtype)
    return x if x.dtype == dtype else (ASTYPE if dtype.kind in "fc" else TRUNCATE)(x, dtype=dtype)


@implements(np.astype)
def _np_astype(x: Array, dtype: np.typing.DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Array:
    result = cast(x if device is None else x.to(device), dtype)
    return COPY(x, order="K") if copy and result is x else result


@implements(np.copy)
def _np_copy(a: Array, order: str = "K", subok: bool = False) -> Array:
    return COPY(a, order=order)
