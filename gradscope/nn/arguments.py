"""What layers and losses do with their arguments before any op runs."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from gradscope.autograd.handle import Handle, node_of
from gradscope.autograd.record import mark_inner_steps, numeric_array, tape_length
from gradscope.backend import Array, Shape, fetch
from gradscope.errors import ArgumentError, ArgumentTypeError, IndexRangeError
from gradscope.ops.operands import as_array, has_tensor
from gradscope.ops.sources import cast
from gradscope.settings import checked_count

P = ParamSpec("P")
R = TypeVar("R")


def one_step(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function of several ops, so that only its result takes the name of the variable assigned."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        start = tape_length()
        result = function(*args, **kwargs)
        mark_inner_steps(start, result)
        return result

    return call


def array_or_tensor(x: Any) -> Array:
    return as_array(x) if has_tensor(x) else numeric_array(x)


def floating(x: Any, like: Array | None = None) -> Array:
    """`x` as a real floating array or tensor. Integers take the dtype of `like`, or else float64."""
    x = x if isinstance(x, Handle) else array_or_tensor(x)
    if x.dtype.kind == "c":
        raise ArgumentTypeError("gs.nn works with real numbers. Pass z.real and z.imag, or np.abs(z).")
    return x if x.dtype.kind == "f" else cast(x, np.float64 if like is None else like.dtype)


def value_of(x: Any) -> Array:
    """The plain value of `x`, to look at and not to change. No gradient is meant to flow through this use of it."""
    return node_of(x).value if isinstance(x, Handle) else x


def indices(x: Any, noun: str) -> Array:
    """`x` as a plain integer array."""
    array = value_of(array_or_tensor(x))
    if array.dtype.kind not in "iu" and array.size:
        raise ArgumentTypeError(f"Each {noun} must be an integer, and these are {array.dtype}. Use .astype(int).")
    return array.astype(np.intp, copy=False)


def require_below(array: Array, limit: int, noun: str) -> None:
    low, high = fetch([array.min(), array.max()]) if array.size else (0, -1)
    if low < 0 or high >= limit:
        stray = int(low if low < 0 else high)
        raise IndexRangeError(f"The {noun} {stray} is out of range: there are {limit:,}, from 0 to {limit - 1:,}.")


def require_shape(name: str, x: Array | None, *allowed: Shape) -> None:
    if x is not None and x.shape not in allowed:
        raise ArgumentError(f"{name} must have shape {' or '.join(map(str, allowed))}, not {x.shape}.")


def broadcasts_to(shape: Shape, whole: Shape) -> bool:
    return len(shape) <= len(whole) and all(n in (1, m) for n, m in zip(shape[::-1], whole[::-1], strict=False))


def size(name: str, value: Any, least: int = 1) -> int:
    # Layers check their settings at every call, so the usual case is kept short.
    return value if type(value) is int and value >= least else checked_count(name, value, least=least)


def per_axis(name: str, value: Any, count: int, least: int = 1) -> Shape:
    """One whole number for each of `count` axes, from a number for all or a sequence."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * count
    if len(values) != count:
        raise ArgumentError(f"{name} must be a number or {count} of them, not {value}.")
    return tuple([size(name, n, least) for n in values])
